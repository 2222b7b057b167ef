//! `RedisLimiter` beside a plain `INCR` through the same client library, on a server of its own.

#[path = "../tests/support/redis_server.rs"]
mod redis_server;
mod support;

use std::time::Instant;

use redis::{IntoConnectionInfo, io::tcp::TcpSettings};
use redis_server::Server;
use support::{Group, Suite, keep};
use tickgate::{RedisClient, RedisLimiter};
use tokio::{runtime::Runtime, task::JoinSet};

const BATCH: u64 = 1_000;

/// Adds a row in which `callers` tasks share the calls.
fn row<F: Future<Output = ()> + Send>(
    (group, runtime, callers): (&mut Group, &'static Runtime, u64),
    name: &str,
    call: impl Fn() -> F + Sync + 'static,
) {
    let call = keep(call);
    group.timed(name, move |calls| {
        let (each, start) = (calls.div_ceil(callers), Instant::now());
        let caller = |_| async move {
            for _ in 0..each {
                call().await;
            }
        };
        runtime
            .block_on(async { (0..callers).map(caller).collect::<JoinSet<_>>().join_all().await });
        start.elapsed().mul_f64(calls as f64 / (each * callers) as f64)
    });
}

fn main() {
    let (mut suite, server) = (Suite::new(), Server::start());
    let runtime = keep(tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let node = server.url().into_connection_info().unwrap();
    let plain =
        redis::Client::open(node.set_tcp_settings(TcpSettings::default().set_nodelay(true)));
    let plain = keep(runtime.block_on(plain.unwrap().get_multiplexed_async_connection()).unwrap());

    let client = RedisClient::new(&server.url()).unwrap();
    let builder =
        |name, policy: &str| RedisLimiter::<str>::builder(&client, name, policy.parse().unwrap());
    let leased = keep(builder("leased", "1_000_000_000/s").lease(BATCH).build().unwrap());
    let limiters = [
        ("token-bucket", keep(builder("exact", "1_000_000/s").build().unwrap())),
        ("fixed-window", keep(builder("exact", "fixed-window 1_000_000/s").build().unwrap())),
        ("sliding-window", keep(builder("exact", "sliding-window 1_000_000/s").build().unwrap())),
        ("token-bucket-leased", leased),
    ];
    for callers in [1, 32] {
        let mut group = Group::new(&format!("{callers}-callers"), 1);
        row((&mut group, runtime, callers), "INCR", || async {
            redis::cmd("INCR").arg("counter").exec_async(&mut plain.clone()).await.unwrap();
        });
        for (name, limiter) in limiters {
            row((&mut group, runtime, callers), name, || async {
                limiter.try_acquire("key").await.unwrap();
            });
        }
        suite.run(group);
    }
    suite.finish();

    server.tell("CONFIG RESETSTAT");
    runtime.block_on(async {
        for _ in 0..1_000_000 {
            leased.try_acquire("key").await.unwrap();
        }
    });
    println!("\nleased: {} round trips for 1,000,000 decisions", server.calls("evalsha"));
    assert!(limiters.iter().all(|(_, limiter)| limiter.stats().degraded() == 0));
}
