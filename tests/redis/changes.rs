//! Requests, queues and leases that outlast a change of policy.

use tickgate::{AnyCombined, Policy, Reason};
use tokio::time::timeout;

use crate::*;

fn set(limiter: &RedisLimiter<str>, policy: &str) {
    limiter.set_policy(policy.parse().unwrap()).unwrap();
}

#[tokio::test]
async fn a_request_that_is_kept_goes_by_the_policy_of_the_moment() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "1/300d");
    let call = AnyCombined::new([limiter.key("k").claim(1)]);
    for (policy, passes) in
        [("closed", false), ("1/300d", true), ("1/300d", false), ("3/300d", true)]
    {
        set(&limiter, policy);
        assert_eq!(call.try_acquire().await.is_ok(), passes, "{policy}");
    }
}

#[tokio::test]
async fn waiters_hear_of_a_switch_and_then_redis_is_left_alone() {
    for (policy, end) in [("unlimited", Ok(())), ("closed", Err(Reason::Closed))] {
        let server = Server::start();
        let limiter = limiter(&server.client(), "1/h");
        let (key, call) = (limiter.key("k"), AnyCombined::new([limiter.key("k").claim(1)]));
        key.try_acquire().await.unwrap();
        let (alone, combined, ()) = tokio::join!(key.acquire(), call.acquire(), async {
            until(async || key.waiting() == 2).await;
            set(&limiter, policy);
        });
        assert_eq!([alone.map_err(|it| it.reason()), combined.map_err(|it| it.reason())], [end; 2]);
        let before = server.calls("evalsha");
        sleep(ms(200)).await;
        assert!(server.calls("evalsha") <= before + 4);
    }
}

#[tokio::test]
async fn a_key_without_a_limit_takes_any_cost_and_keeps_what_it_had_used() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "5/300d");
    limiter.key("k").try_acquire_n(2).await.unwrap();
    let free = limiter.key_with("k", Policy::unlimited()).unwrap();
    assert!(free.check(u64::MAX).await.is_admitted() && free.acquire_n(u64::MAX).await.is_ok());
    assert_eq!(limiter.key_with("k", "5/300d".parse().unwrap()).unwrap().available().await, Ok(3));
}

#[tokio::test]
async fn a_lease_outlives_no_pause_and_no_closing() {
    let server = Server::start();
    let limiter = builder(&server.client(), "10_000/300d").lease(100).build().unwrap();
    assert_eq!(passes(&limiter, "k", 20).await, 20);
    assert_eq!(
        limiter.key("k").try_acquire_n(10_001).await.unwrap_err().reason(),
        Reason::TooLarge
    );
    set(&limiter, "closed");
    assert_eq!(passes(&limiter, "k", 5).await, 0);
    set(&limiter, "10_000/300d");
    assert_eq!(passes(&limiter, "k", 20).await, 20);
    limiter.key("k").pause(ms(60_000)).await.unwrap();
    assert_eq!(passes(&limiter, "k", 5).await, 0);
}

#[tokio::test]
async fn a_large_combined_waiter_keeps_its_place_before_another_process() {
    let server = Server::start();
    let [here, there] = [(); 2].map(|()| limiter(&server.client(), "50/s burst=10"));
    let other = crate::combined::named(&server.client(), "other", "1000/s");
    here.key("k").try_acquire_n(10).await.unwrap();
    let large = AnyCombined::new([here.key("k").claim(10), other.key("k").claim(1)]);
    let small = async |limiter: &RedisLimiter<str>| loop {
        limiter.key("k").acquire().await.unwrap();
    };
    tokio::select! {
        biased;
        end = timeout(PATIENCE, large.acquire()) => end.unwrap().unwrap(),
        _ = join_all([&here, &there].map(small)) => {}
    }
}
