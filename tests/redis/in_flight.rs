//! A cap on calls under way, in several processes.

use std::{
    env,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use tickgate::{Reason, RedisInFlight, WhenDown};
use tokio::time::timeout;

use crate::*;

fn calls(client: &RedisClient, limit: u64) -> RedisInFlight<str> {
    RedisInFlight::new(client, "calls", limit).unwrap()
}

#[tokio::test]
async fn a_killed_process_loses_its_permits_and_a_live_one_keeps_them() {
    const NAME: &str = "in_flight::a_killed_process_loses_its_permits_and_a_live_one_keeps_them";
    const URL: &str = "TICKGATE_TEST_HOLDER";
    if let Ok(url) = env::var(URL) {
        let calls = calls(&RedisClient::builder(&url).timeout(PATIENCE).build().unwrap(), 3);
        let _permit = calls.key("k").try_acquire_n(2).await.unwrap();
        println!("holding");
        // Its runtime stands still, as in a long computation.
        return std::thread::sleep(ms(60_000));
    }
    let server = Server::start();
    let hold = |prefix: &str| {
        let mut holder = Command::new(env::current_exe().unwrap());
        holder
            .args([NAME, "--exact", "--nocapture"])
            .env(URL, format!("{}/{prefix}", server.url()));
        let mut holder = holder.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(holder.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("holding")));
        let client = RedisClient::new(&format!("{}/{prefix}", server.url())).unwrap();
        (holder, calls(&client, 3))
    };
    // Each has a database of its own.
    let [(mut live, beside_live), (mut killed, beside_killed)] = ["0", "1"].map(hold);
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert!(beside_killed.key("k").try_acquire_n(2).await.is_err());
    sleep(ms(10_000)).await;
    let ends = [
        beside_killed.key("k").try_acquire_n(3).await,
        beside_live.key("k").try_acquire_n(2).await,
    ];
    live.kill().unwrap();
    live.wait().unwrap();
    assert_eq!(ends.map(|end| end.is_ok()), [true, false]);
}

#[tokio::test]
async fn processes_never_have_more_than_the_limit_also_when_callers_give_up() {
    let (server, now) = (Server::start(), AtomicU64::new(0));
    let all = [(); 3].map(|()| calls(&server.client(), 4));
    let served = join_all((0..18).map(async |caller: usize| {
        let (key, mut served) = (all[caller % 3].key("k"), 0);
        for round in 0..10 {
            let patience = if (caller + round).is_multiple_of(3) { ms(1) } else { PATIENCE };
            if let Ok(permit) = timeout(patience, key.acquire()).await {
                assert!(!permit.as_ref().unwrap().is_degraded() && now.fetch_add(1, Relaxed) < 4);
                sleep(ms(1)).await;
                served += now.fetch_sub(1, Relaxed).min(1);
            }
        }
        served
    }));
    assert!(served.await.iter().sum::<u64>() >= 120);
    assert!(all[0].key("k").acquire_within(4, ms(2_000)).await.is_ok());
}

#[tokio::test]
async fn waiters_go_in_order_under_a_limit_that_changes() {
    let server = Server::start();
    let (calls, order) = (calls(&server.client(), 1), std::sync::Mutex::new(Vec::new()));
    calls.set_max_waiting(3);
    let (key, _out) = (calls.key("k"), calls.key("k").try_acquire().await.unwrap());
    assert_eq!(key.try_acquire().await.unwrap_err().retry_after(), Some(ms(1_000)));
    assert!(calls.key_with("own", 2).try_acquire_n(2).await.is_ok());
    let waiters = join_all((0..3).map(async |index| {
        let _permit = key.acquire().await.unwrap();
        order.lock().unwrap().push(index);
    }));
    tokio::join!(waiters, async {
        until(async || key.waiting() == 3).await;
        assert_eq!(key.acquire().await.unwrap_err().reason(), Reason::QueueFull);
        calls.set_limit(2);
    });
    assert_eq!(order.into_inner().unwrap(), [0, 1, 2]);
}

#[tokio::test]
async fn an_outage_follows_when_down() {
    let mut server = Server::start();
    let client = server.client();
    let with = |name, when_down| {
        RedisInFlight::<str>::builder(&client, name, 2).when_down(when_down).build().unwrap()
    };
    let all = [with("a", WhenDown::Local), with("b", WhenDown::Allow), with("c", WhenDown::Refuse)];
    let before = join_all(all.iter().map(|calls| calls.key("k").try_acquire())).await;
    server.kill();
    for (calls, expected) in all.iter().zip([1, 5, 0]) {
        let mut out = Vec::new();
        for _ in 0..5 {
            out.extend(calls.key("k").try_acquire().await);
        }
        assert!(out.len() == expected && out.iter().all(|permit| permit.is_degraded()), "{out:?}");
    }
    // A server that has lost them hears of the permits again.
    server.restart();
    let other = RedisInFlight::<str>::new(&server.client(), "a", 2).unwrap();
    until(async || other.key("k").try_acquire_n(2).await.is_err()).await;
    drop(before);
    assert!(other.key("k").acquire_within(2, PATIENCE).await.is_ok());
}

#[tokio::test]
async fn keys_that_print_alike_share_their_permits() {
    #[derive(Hash)]
    struct Session(u8);

    impl std::fmt::Display for Session {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("one user")
        }
    }

    let server = Server::start();
    let calls = RedisInFlight::new(&server.client(), "calls", 1).unwrap();
    let _out = calls.key(&Session(1)).try_acquire().await.unwrap();
    assert!(calls.key(&Session(2)).try_acquire().await.is_err());
}

#[tokio::test]
async fn one_refusal_does_not_answer_for_a_smaller_cost() {
    let server = Server::start();
    let calls = calls(&server.client(), 10);
    let (key, _out) = (calls.key("k"), calls.key("k").try_acquire_n(7).await.unwrap());
    let (large, small) = tokio::join!(biased; key.try_acquire_n(5), key.try_acquire());
    assert_eq!((large.is_ok(), small.is_ok()), (false, true));
}

#[tokio::test]
async fn available_counts_the_permits_of_every_process() {
    let server = Server::start();
    let [here, there] = [(); 2].map(|()| calls(&server.client(), 5));
    let (here, there) = (here.key("k"), there.key("k"));
    assert_eq!(here.available().await, Ok(5));

    let two = here.try_acquire_n(2).await.unwrap();
    assert_eq!([here.available().await, there.available().await], [Ok(3), Ok(3)]);
    let _three = there.try_acquire_n(3).await.unwrap();
    assert_eq!([here.available().await, there.available().await], [Ok(0), Ok(0)]);

    // Once this process has seen its own drop, Redis knows of it, and so the other process sees it too.
    drop(two);
    assert_eq!([here.available().await, there.available().await], [Ok(2), Ok(2)]);
}

#[tokio::test]
async fn available_sees_a_drop_or_a_refusal_of_this_process_at_once() {
    let server = Server::start();
    let calls = calls(&server.client(), 5);
    let key = calls.key("k");
    // With no other permit held, the driver ends after each drop. With one, it goes on.
    for kept in [0, 1] {
        let _kept = key.try_acquire_n(kept).await.unwrap();
        for round in 0..200 {
            let permit = key.try_acquire_n(2).await.unwrap();
            if round % 2 == 0 {
                assert!(key.try_acquire_n(4).await.is_err());
                assert_eq!(key.available().await, Ok(3 - kept), "round {round}");
            }
            drop(permit);
            assert_eq!(key.available().await, Ok(5 - kept), "round {round}");
        }
    }
}

#[tokio::test]
async fn available_goes_by_the_limit_that_a_key_comes_with() {
    let server = Server::start();
    let calls = calls(&server.client(), 2);
    let own = calls.key_with("k", 7);
    assert_eq!(own.available().await, Ok(7));
    let permit = own.try_acquire_n(3).await.unwrap();
    assert_eq!(own.available().await, Ok(4));
    assert_eq!(calls.key_with("k", 0).available().await, Ok(0));
    drop(permit);
    assert_eq!([own.available().await, calls.key("k").available().await], [Ok(7), Ok(2)]);
}

#[tokio::test]
async fn nothing_is_available_under_a_limit_of_0() {
    let server = Server::start();
    let calls = calls(&server.client(), 0);
    assert_eq!(calls.key("k").available().await, Ok(0));
    calls.set_limit(3);
    assert_eq!(calls.key("k").available().await, Ok(3));
}

#[tokio::test]
async fn available_is_an_error_in_an_outage() {
    let mut server = Server::start();
    let calls = calls(&server.client(), 2);
    let key = calls.key("k");
    let permit = key.try_acquire().await.unwrap();
    server.kill();
    assert_eq!(key.available().await.unwrap_err().kind(), RedisErrorKind::Connection);
    drop(permit);
    assert_eq!(key.available().await.unwrap_err().kind(), RedisErrorKind::Connection);
}
