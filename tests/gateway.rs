//! `examples/gateway.rs`, as a process of its own that is called over TCP.

#![cfg(all(feature = "redis", feature = "tower"))]

#[allow(dead_code, reason = "its `main`")]
#[path = "../examples/gateway.rs"]
mod example;
#[path = "support/redis_server.rs"]
mod redis_server;

use std::{
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use tempfile::NamedTempFile;
use tickgate::RedisClient;

const ARGUMENTS: &str = "GATEWAY_ARGUMENTS";

#[tokio::test]
#[ignore = "the other tests start it as their server"]
async fn process() {
    if let Ok(arguments) = env::var(ARGUMENTS) {
        example::setup::serve(example::setup::Options::parse_from(arguments.lines()))
            .await
            .unwrap();
    }
}

struct Gateway {
    process: Child,
    address: String,
    plans: NamedTempFile,
}

/// In lower case.
struct Answer(String);

impl Gateway {
    fn start(plans_text: &str, options: &[&str]) -> Self {
        let plans = NamedTempFile::new().unwrap();
        fs::write(&plans, plans_text).unwrap();
        let arguments = ["gateway", plans.path().to_str().unwrap(), "--listen", "127.0.0.1:0"];
        let mut process = Command::new(env::current_exe().unwrap())
            .args(["process", "--exact", "--ignored", "--nocapture"])
            .env(ARGUMENTS, [&arguments, options].concat().join("\n"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let address = lines.find_map(|line| Some(line.ok()?.split_once("http://")?.1.to_owned()));
        Self { address: address.unwrap(), process, plans }
    }

    fn call(&self, key: &str, estimate: u64) -> Answer {
        let (mut socket, mut text) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let head = format!("x-api-key: {key}\r\nx-max-tokens: {estimate}\r\nconnection: close");
        write!(socket, "POST /complete HTTP/1.1\r\nhost: test\r\n{head}\r\n\r\n").unwrap();
        socket.read_to_string(&mut text).unwrap();
        Answer(text.to_lowercase())
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Answer {
    fn number_after(&self, text: &str) -> u64 {
        let (_, rest) = self.0.split_once(text).unwrap_or_else(|| panic!("{}", self.0));
        rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
    }

    fn status(&self) -> u64 {
        self.number_after("http/1.1 ")
    }

    fn remaining(&self) -> [u64; 3] {
        ["requests", "tokens", "quota"].map(|name| self.number_after(&format!("\"{name}\";r=")))
    }
}

/// The buckets are so slow that nothing refills during a test.
const PLANS: &str = "a | acme | 5/300d | 1000/300d | fixed-window 5000/month | 9
                     b | beta | 9/300d | 1000/300d | fixed-window 100/month | 9";

#[test]
fn each_tenant_is_charged_its_true_tokens_under_all_its_limits_or_none() {
    let gateway = Gateway::start(PLANS, &[]);
    let first = gateway.call("a", 500);
    assert_eq!((first.remaining(), first.0.matches("word").count()), ([4, 500, 4_500], 40));
    assert_eq!(gateway.call("a", 10).remaining(), [3, 950, 4_950]);
    let refused = gateway.call("a", 921);
    assert_eq!((refused.status(), refused.remaining()), (429, [3, 920, 4_920]));

    assert_eq!([(); 3].map(|()| gateway.call("b", 40).status()), [200, 200, 429]);
    assert_eq!(gateway.call("b", 20).remaining(), [6, 900, 0]);
}

#[test]
fn a_new_plan_applies_to_what_was_used_and_a_faulty_file_changes_nothing() {
    let gateway = Gateway::start(PLANS, &[]);
    assert_eq!([(); 3].map(|()| gateway.call("b", 40).status()), [200, 200, 429]);
    fs::write(&gateway.plans, "b | beta | nonsense").unwrap();
    thread::sleep(Duration::from_millis(1_200));
    assert_eq!(gateway.call("b", 40).remaining(), [7, 920, 20]);

    fs::write(&gateway.plans, PLANS.replace(" 100/month", " 300/month")).unwrap();
    let calls = (0..3_000).map(|_| {
        thread::sleep(Duration::from_millis(10));
        gateway.call("b", 40)
    });
    let passed = calls.into_iter().find(|answer| answer.status() == 200);
    assert_eq!(passed.unwrap().remaining(), [6, 880, 180]);
}

#[test]
fn a_tenant_has_so_many_streams_at_once() {
    // The second call is held for two seconds at the model's limit, and so stays open.
    let gateway = Gateway::start(&PLANS.replacen("| 9\n", "| 1\n", 1), &["--model-limit", "1/2s"]);
    assert!(gateway.call("a", 1).0.contains(r#""streams";q=1;qu="concurrent-requests""#));
    let mut statuses = thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| gateway.call("a", 1))).map(|it| it.join().unwrap().status())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 429]);
    assert_eq!(gateway.call("a", 1).remaining()[0], 2);
}

#[test]
fn five_bad_keys_lock_an_address_out_for_an_hour() {
    let gateway = Gateway::start(PLANS, &[]);
    assert_eq!([(); 4].map(|()| gateway.call("guess", 1).status()), [401; 4]);
    assert_eq!([gateway.call("a", 1).status(), gateway.call("guess", 1).status()], [200, 401]);
    let locked = gateway.call("a", 1);
    assert_eq!(locked.status(), 429);
    assert!((3_500..=3_600).contains(&locked.number_after("retry-after: ")));
}

#[test]
fn the_models_retry_after_holds_a_call_or_turns_it_away_uncharged() {
    let (gateway, start) =
        (Gateway::start(PLANS, &["--model-limit", "2/s burst=1"]), Instant::now());
    assert_eq!([(); 2].map(|()| gateway.call("a", 1).status()), [200; 2]);
    assert!(start.elapsed() >= Duration::from_millis(500));

    let gateway = Gateway::start(PLANS, &["--model-limit", "1/h"]);
    assert_eq!(gateway.call("a", 100).status(), 200);
    for requests_left in [3, 2] {
        let away = gateway.call("a", 100);
        assert_eq!((away.status(), away.remaining()), (503, [requests_left, 860, 4_860]));
        assert!(away.number_after("retry-after: ") > 3_500);
    }
}

#[test]
fn two_gateways_on_one_redis_share_a_quota_and_a_lockout() {
    let server = redis_server::Server::start();
    let plans = "a | acme | 500/300d | 90000/300d | fixed-window 800/month | 99";
    let gateways = [(); 2].map(|()| Gateway::start(plans, &["--redis", &server.url()]));
    assert_eq!(gateways[0].call("a", 700).remaining()[2], 100);
    // A cost that can never fit shows the figures, and charges nothing.
    redis_server::eventually(|| gateways[1].call("a", 801).remaining()[2] == 760);

    let served = thread::scope(|scope| {
        let callers = [0, 1, 0, 1].map(|which| {
            let gateway = &gateways[which];
            scope.spawn(move || (0..10).filter(|_| gateway.call("a", 40).status() == 200).count())
        });
        callers.map(|caller| caller.join().unwrap())
    });
    assert_eq!(served.iter().sum::<usize>(), 19);
    assert_eq!(gateways[1].call("a", 1).remaining(), [480, 89_200, 0]);

    assert_eq!(
        [0, 1, 0, 1, 0, 1].map(|at| gateways[at].call("guess", 1).status())[4..],
        [401, 429]
    );
}
