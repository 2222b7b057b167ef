//! One healthy server.

use std::sync::Arc;

use tokio::{task::JoinSet, time::timeout};

use crate::*;

#[tokio::test]
async fn a_crowd_shares_scripts_of_bounded_size() {
    let server = Server::start();
    let limiter = Arc::new(limiter(&server.client(), "100/d"));
    assert_eq!(limiter.key("k").available().await, Ok(100));
    server.tell("CONFIG RESETSTAT");
    let callers = (0..400).map(|_| Arc::clone(&limiter));
    let calls: JoinSet<_> =
        callers.map(|limiter| async move { passes(&limiter, "k", 1).await }).collect();
    assert_eq!(calls.join_all().await.iter().sum::<usize>(), 100);
    assert_eq!((server.calls("evalsha"), server.calls("eval"), server.calls("set")), (7, 0, 2));
    let stats = limiter.stats();
    assert_eq!((stats.admitted(), stats.refused(), stats.degraded()), (100, 300, 0));
}

#[tokio::test]
async fn a_lost_script_cache_is_no_error() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "5/d");
    assert_eq!(passes(&limiter, "k", 2).await, 2);
    server.tell("SCRIPT FLUSH");
    assert_eq!(passes(&limiter, "k", 10).await, 3);
}

#[tokio::test]
async fn costs_refunds_and_resets() {
    let server = Server::start();
    for algorithm in ALGORITHMS {
        let limiter = limiter(&server.client(), &format!("{algorithm} 10/300d"));
        let key = limiter.key("k");
        for never in [11, u64::MAX] {
            assert_eq!(key.try_acquire_n(never).await.unwrap_err().retry_after(), None);
        }
        assert_eq!((key.try_acquire_n(0).await, key.try_acquire_n(7).await), (Ok(()), Ok(())));
        assert_eq!(key.check(11).await.remaining(), 3);
        key.refund(2).await.unwrap();
        assert_eq!(key.available().await, Ok(5));
        key.refund(u64::MAX).await.unwrap();
        assert_eq!(passes(&limiter, "k", 12).await, 10);
        limiter.reset("k").await.unwrap();
        assert_eq!(key.available().await, Ok(10));
    }
    assert_eq!(server.keys(), [""; 0]);
}

#[tokio::test]
async fn the_switches_never_call_redis() {
    let server = Server::start();
    let [open, closed] = ["unlimited", "closed"].map(|policy| limiter(&server.client(), policy));
    assert_eq!((passes(&open, "k", 3).await, passes(&closed, "k", 3).await), (3, 0));
    assert_eq!(open.key("k").available().await, Ok(u64::MAX));
    assert_eq!(closed.key("k").acquire().await.unwrap_err().retry_after(), None);
    assert_eq!((closed.reset("k").await, closed.key("k").refund(1).await), (Ok(()), Ok(())));
    assert_eq!(server.calls("eval") + server.calls("del"), 0);
}

#[tokio::test]
async fn a_wait_ends_no_earlier_than_the_policy_allows() {
    let server = Server::start();
    for algorithm in ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"] {
        let (limiter, start) =
            (limiter(&server.client(), &format!("{algorithm} 2/50ms")), Instant::now());
        for _ in 0..8 {
            limiter.key("k").acquire().await.unwrap();
        }
        assert!(start.elapsed() >= Duration::from_millis(100), "{algorithm}");
        assert_eq!((limiter.stats().admitted(), limiter.stats().degraded()), (8, 0));
    }
}

#[tokio::test]
async fn a_dropped_wait_gives_its_place_back() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "1/h");
    let key = limiter.key("k");
    key.acquire().await.unwrap();
    assert!(key.acquire_within(1, Duration::from_secs(60)).await.is_err());
    let hours_owed = || async { key.check(0).await.reset_after().as_secs().div_ceil(3_600) };
    let until_owed = |hours| async move { while hours_owed().await != hours {} };
    tokio::select! {
        _ = key.acquire() => panic!("it went an hour early"),
        () = async { until_owed(2).await; until_owed(2).await } => {}
    }
    timeout(PATIENCE, until_owed(1)).await.unwrap();
}

#[tokio::test]
async fn keys_are_data() {
    let server = Server::start();
    let limiter = builder(&server.client(), "1/d").prefix("app:limits").build().unwrap();
    let (long, longer) = ("x".repeat(1 << 20), "x".repeat((1 << 20) + 1));
    let keys = ["", "!", "a:b", "a%3Ab", "{tag}", "é\r\nFLUSHALL\r\n", "#", &long, &longer];
    for key in keys {
        assert_eq!(passes(&limiter, key, 2).await, 1);
    }
    let stored = server.keys();
    let names =
        stored.iter().map(|key| key.strip_prefix("app:limits:v1:test:token-bucket:").unwrap());
    let (digests, escaped): (Vec<_>, Vec<_>) = names.partition(|name| name.starts_with('#'));
    assert_eq!(
        escaped,
        ["", "%21", "%23", "%7Btag%7D", "%C3%A9%0D%0AFLUSHALL%0D%0A", "a%253Ab", "a%3Ab"]
    );
    assert_eq!(digests.iter().map(|name| name.len()).collect::<Vec<_>>(), [41, 41]);
}

#[tokio::test]
async fn a_foreign_value_degrades_only_its_own_key() {
    let server = Server::start();
    let (client, prefix) = (server.client(), "tickgate:v1:test:token-bucket");
    let limiter = limiter(&client, "1/d");
    server.tell(&format!("SET {prefix}:short x"));
    server.tell(&format!("LPUSH {prefix}:list x"));
    for key in ["short", "list"] {
        assert!(limiter.key(key).check(1).await.is_degraded());
    }
    assert!(client.last_error().unwrap().to_string().contains("WRONGTYPE"));
    assert_eq!(passes(&limiter, "k", 2).await, 1);
}

#[test]
fn bad_options_are_named() {
    let client = RedisClient::new("redis://127.0.0.1:1").unwrap();
    let named = |name| RedisLimiter::<str>::builder(&client, name, "1/s".parse().unwrap());
    for (builder, cause) in [
        (named("a:b"), "\"a:b\" cannot be the name"),
        (named(""), "\"\" cannot be the name"),
        (named("a").prefix("{tag}"), "\"{tag}\" cannot be the prefix"),
        (named("a").lease(0), "a lease of 0 units"),
        (named("a").lease(1_000_001), "a lease of 1000001 units"),
        (named("a").max_keys(usize::MAX), "max_keys="),
        (builder(&client, "fixed-window 1/1.0005ms"), "whole microseconds"),
    ] {
        let error = builder.build().unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.kind(), RedisErrorKind::InvalidInput);
    }
    for client in [
        RedisClient::new("localhost:6379"),
        RedisClient::new("http://user:secret@127.0.0.1"),
        RedisClient::cluster([""; 0]),
        RedisClient::builder("redis://:secret@127.0.0.1:1").root_certificates("/ca.pem").build(),
        RedisClient::builder("redis://127.0.0.1:1").timeout(Duration::MAX).build(),
        RedisClient::builder("redis://127.0.0.1:1").timeout(Duration::ZERO).build(),
    ] {
        assert!(!client.unwrap_err().to_string().contains("secret"));
    }
}

#[test]
fn a_password_that_would_be_read_as_a_host_is_refused_unprinted() {
    for url in [
        "redis://:secret?x@127.0.0.1:1",
        "redis://127.0.0.1:1?secret@127.0.0.1:1",
        "redis://:secret#@127.0.0.1:1",
    ] {
        let message = RedisClient::new(url).unwrap_err().to_string();
        assert!(message.contains("`?` as %3F") && !message.contains("secret"), "{message}");
    }
}

#[tokio::test]
async fn a_bad_key_in_a_crowd_fails_alone_and_nothing_is_charged_twice() {
    let server = Server::start();
    server.tell("LPUSH tickgate:v1:test:token-bucket:list x");
    server.tell("SET tickgate:v1:test:token-bucket:short x");
    let limiter = limiter(&server.client(), "10/300d");
    let keys = ["a", "list", "a", "b", "short", "a"];
    let decisions = join_all(keys.map(|key| limiter.key(key).check(1))).await;
    let degraded: Vec<_> = decisions.iter().map(Decision::is_degraded).collect();
    assert_eq!(degraded, [false, true, false, false, true, false]);
    assert_eq!(
        (limiter.key("a").available().await, limiter.key("b").available().await),
        (Ok(7), Ok(9))
    );
}

#[tokio::test]
async fn the_parts_of_a_tuple_stay_apart_and_a_clone_shares_all() {
    let server = Server::start();
    let builder = RedisLimiter::tuple_builder(&server.client(), "test", "1/d".parse().unwrap());
    let limiter = builder.build().unwrap();
    for key in [("a:b", "c"), ("a", "b:c")] {
        assert!(
            limiter.clone().try_acquire(&key).await.is_ok()
                && limiter.try_acquire(&key).await.is_err()
        );
    }
    assert_eq!(
        server.keys(),
        ["a%3Ab:c", "a:b%3Ac"].map(|key| format!("tickgate:v1:test:token-bucket:{key}"))
    );
    assert_eq!((limiter.stats().admitted(), limiter.stats().refused()), (2, 2));
}

#[tokio::test]
async fn a_keys_policy_must_suit_the_limiter() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "1/d");
    let with = |policy: &str| limiter.key_with("k", policy.parse().unwrap());
    assert!(with("fixed-window 1/d").unwrap_err().to_string().contains("algorithm"));
    assert_eq!(with("unlimited").unwrap().try_acquire_up_to(99).await, 99);
    assert_eq!(with("closed").unwrap().charge(1).await, Ok(Duration::MAX));
    let open = crate::limiter(&server.client(), "unlimited");
    assert_eq!(open.key_with("k", "3/d".parse().unwrap()).unwrap().try_acquire_up_to(9).await, 3);
    assert_eq!(
        open.key("k").pause(PATIENCE).await.unwrap_err().kind(),
        RedisErrorKind::InvalidInput
    );
}

#[tokio::test]
async fn a_refusal_has_its_reason_and_a_look_is_not_counted() {
    use tickgate::{Reason, WhenDown};

    let mut server = Server::start();
    let queue = limiter(&server.client(), "leaky-bucket 1/d capacity=1");
    let limiter = builder(&server.client(), "5/d").when_down(WhenDown::Refuse).build().unwrap();
    let (key, hour) = (limiter.key("k"), Duration::from_secs(3_600));
    assert_eq!((key.check(0).await.reason(), limiter.stats().admitted()), (None, 0));
    assert_eq!(key.check(4).await.reason(), None);
    assert_eq!(key.check(2).await.reason(), Some(Reason::Limit));
    assert_eq!(key.check(6).await.reason(), Some(Reason::TooLarge));
    let usage = limiter.usage("k").await.unwrap();
    assert_eq!(
        (usage.policy(), usage.remaining(), usage.paused_for()),
        (limiter.policy(), 1, None)
    );

    key.pause(hour).await.unwrap();
    assert_eq!(key.try_acquire().await.unwrap_err().reason(), Reason::Paused);
    assert_eq!(key.acquire_within(1, hour / 2).await.unwrap_err().reason(), Reason::Paused);
    assert_eq!(key.reserve(1, hour / 2).await.unwrap_err().reason(), Reason::Paused);
    assert!(key.usage().await.unwrap().paused_for().is_some_and(|left| left > hour / 2));
    let closed = limiter.key_with("k", tickgate::Policy::closed()).unwrap();
    assert_eq!(closed.try_acquire().await.unwrap_err().reason(), Reason::Closed);
    queue.try_acquire("q").await.unwrap();
    assert_eq!(queue.key("q").acquire().await.unwrap_err().reason(), Reason::QueueFull);

    server.kill();
    assert_eq!(limiter.key("new").check(1).await.reason(), Some(Reason::Outage));
}
