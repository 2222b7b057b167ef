//! What waiting costs, and how much is served under overload when callers give up.

mod support;

use std::{
    collections::VecDeque,
    num::NonZeroU32,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use governor::{Quota, RateLimiter};
use support::{Group, Suite, keep};
use tickgate::{Denied, KeyedLimiter, Limiter, ShardedLimiter};
use tokio::{runtime::Builder, task::JoinSet, time};

/// The limit under overload, with a burst of 1.
const RATE: u32 = 200;
const TIMEOUT: Duration = Duration::from_millis(200);
const SPAN: Duration = Duration::from_secs(4);

#[inline(always)]
fn at_once(future: impl Future<Output = Result<(), Denied>>) -> Result<(), ()> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(())) => Ok(()),
        _ => Err(()),
    }
}

fn passing_at_once(suite: &mut Suite) {
    let policy = "1_000_000_000/s burst=100_000".parse().unwrap();
    macro_rules! compare {
        ($name:literal, $limit:expr) => {
            let (mut group, limit) = (Group::new(concat!("at once/", $name), 1), $limit);
            group.decide("try_acquire", inlined!(limit.try_acquire()));
            group.decide("acquire", inlined!(at_once(limit.acquire())));
            suite.run(group);
        };
    }
    compare!("plain", keep(Limiter::new(policy)));
    compare!("sharded", keep(ShardedLimiter::new(policy)));
    compare!("key", keep(KeyedLimiter::<u64>::new(policy, 1_000).unwrap()).key(&1));
}

/// What one key's pause and queue cost the decisions of the others.
fn beside_a_pause(suite: &mut Suite) {
    let mut group = Group::new("beside a pause", 1);
    let runtime = keep(Builder::new_current_thread().enable_time().build().unwrap());
    let _timers = runtime.enter();
    for (name, pause, waiters) in [
        ("no pause", Duration::ZERO, 0),
        ("another key paused", Duration::MAX, 0),
        ("and waited for", Duration::from_secs(3_600), 100),
    ] {
        let table = keep(KeyedLimiter::<u64>::new("1G/s".parse().unwrap(), 1_000).unwrap());
        table.key(&0).pause(pause);
        for waiter in (0..waiters).map(|_| Box::leak(Box::new(table.key(&0).acquire()))) {
            assert!(Pin::new(waiter).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        let key = table.key(&1);
        group.decide(name, inlined!(key.try_acquire()));
    }
    suite.run(group);
}

/// A newcomer joins at the back, and one leaves from the front or the middle. Each has a timer.
fn joining_and_leaving(suite: &mut Suite) {
    let runtime = keep(Builder::new_current_thread().enable_time().build().unwrap());
    let _timers = runtime.enter();
    for place in ["front", "middle"] {
        let mut group = Group::new(&format!("join and leave/{place}"), 1);
        for len in [100, 100_000] {
            let limiter = keep(Limiter::builder("1/min".parse().unwrap()).initial_level(0).build());
            let join = || {
                let mut waiter: Pin<Box<dyn Future<Output = _>>> = Box::pin(limiter.acquire());
                assert!(waiter.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
                waiter
            };
            let staying = if place == "front" { 0 } else { len / 2 };
            keep((0..staying).map(|_| join()).collect::<Vec<_>>());
            let mut line: VecDeque<_> = (staying..len).map(|_| join()).collect();
            group.timed(&format!("{len} waiters"), move |calls| {
                let start = Instant::now();
                for _ in 0..calls {
                    line.pop_front();
                    line.push_back(join());
                }
                start.elapsed()
            });
        }
        suite.run(group);
    }
}

/// The share of the limit that reaches callers, when `load` times the limit is offered.
async fn served<F>(load: f64, wait: impl Fn() -> F) -> f64
where
    F: Future<Output: Send> + Send + 'static,
{
    let (start, mut callers) = (time::Instant::now(), JoinSet::new());
    let gap = Duration::from_secs_f64(1.0 / (load * f64::from(RATE)));
    for arrival in (0..).map(|n| gap * n).take_while(|arrival| *arrival < SPAN) {
        time::sleep_until(start + arrival).await;
        let call = time::timeout(TIMEOUT, wait());
        callers.spawn(async move { call.await.is_ok() && start.elapsed() < SPAN });
    }
    let served = callers.join_all().await.into_iter().filter(|served| *served).count();
    100.0 * served as f64 / (f64::from(RATE) * SPAN.as_secs_f64())
}

async fn overload() {
    println!("\nserved, of {RATE}/s with a burst of 1, when callers give up after {TIMEOUT:?}");
    println!("  {:>8} {:>9} {:>9} {:>13}", "offered", "tickgate", "governor", "leaky-bucket");
    for load in [0.5, 1.0, 2.0, 10.0] {
        let ours = Arc::new(Limiter::new(format!("{RATE}/s burst=1").parse().unwrap()));
        let quota = Quota::per_second(NonZeroU32::new(RATE).unwrap()).allow_burst(NonZeroU32::MIN);
        let governor = Arc::new(RateLimiter::direct(quota));
        let mut leaky = leaky_bucket::RateLimiter::builder();
        let leaky = leaky.max(1).initial(1).refill(1).interval(Duration::from_secs(1) / RATE);
        let leaky = Arc::new(leaky.build());
        let ours = served(load, || {
            let ours = Arc::clone(&ours);
            async move { ours.acquire().await.unwrap() }
        });
        let governor = served(load, || {
            let governor = Arc::clone(&governor);
            async move { governor.until_ready().await }
        });
        let leaky = served(load, || Arc::clone(&leaky).acquire_owned(1));
        let (ours, governor, leaky) = (ours.await, governor.await, leaky.await);
        println!("  {:>7}% {ours:>8.1}% {governor:>8.1}% {leaky:>12.1}%", 100.0 * load);
    }
}

fn main() {
    let mut suite = Suite::new();
    passing_at_once(&mut suite);
    beside_a_pause(&mut suite);
    joining_and_leaving(&mut suite);
    suite.finish();
    Builder::new_current_thread().enable_time().build().unwrap().block_on(overload());
}
