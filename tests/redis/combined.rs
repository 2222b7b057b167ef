//! Several limits on one request, and the limiter that is local or in Redis.

use tickgate::{AnyCombined, AnyLimiter, KeyedLimiter, Limiter};

use crate::*;

pub(crate) fn named(client: &RedisClient, name: &str, policy: &str) -> RedisLimiter<str> {
    RedisLimiter::new(client, name, policy.parse().unwrap()).unwrap()
}

/// Those who lose the race for the second limit have been charged to the first, and must get that back.
pub(crate) async fn a_crowd_gets_the_smallest_limit(clients: [&RedisClient; 2]) {
    for algorithm in ["token-bucket", "fixed-window", "sliding-window", "rolling-window"] {
        let large = named(clients[0], "large", &format!("{algorithm} 100/300d"));
        let small = named(clients[1], "small", &format!("{algorithm} 10/300d"));
        let call = AnyCombined::new([large.key("k").claim(2), small.key("k").claim(1)]);
        let verdicts = join_all((0..30).map(|_| call.try_acquire())).await;
        assert_eq!(verdicts.iter().filter(|verdict| verdict.is_ok()).count(), 10);
        assert_eq!(call.try_acquire().await.unwrap_err().index(), 1);
        // A bucket keeps what it might have spilled meanwhile, which is a sliver of a unit.
        let least = if algorithm == "token-bucket" { 79 } else { 80 };
        assert!((least..=80).contains(&large.key("k").available().await.unwrap()), "{algorithm}");
        let counts =
            [large.stats(), small.stats()].map(|it| (it.admitted(), it.refused(), it.degraded()));
        assert_eq!(counts, [(10, 0, 0), (10, 21, 0)]);
    }
}

#[tokio::test]
async fn limits_on_one_server_or_on_two_are_charged_all_or_none() {
    let servers = [(); 3].map(|()| Server::start());
    let [first, second, third] = servers.each_ref().map(Server::client);
    a_crowd_gets_the_smallest_limit([&first, &first]).await;
    a_crowd_gets_the_smallest_limit([&second, &third]).await;
}

#[tokio::test]
async fn one_server_takes_one_round_trip_and_claims_on_one_key_add_up() {
    let server = Server::start();
    let client = server.client();
    let (requests, tokens) =
        (named(&client, "requests", "5/300d"), named(&client, "tokens", "fixed-window 1000/month"));
    client.ping().await.unwrap();
    server.tell("CONFIG RESETSTAT");
    let call = AnyCombined::new([
        requests.key("k").claim(1),
        tokens.key("k").claim(300),
        tokens.key("k").claim(300),
    ]);
    let shown = |all: Vec<Decision>| {
        all.iter().map(|it| (it.is_admitted(), it.remaining())).collect::<Vec<_>>()
    };
    assert_eq!(shown(call.check().await), [(true, 4), (true, 400), (true, 400)]);
    assert_eq!(shown(call.check().await), [(false, 4), (false, 400), (false, 400)]);
    assert_eq!(server.calls("evalsha"), 2);
    let never = AnyCombined::new([requests.key("k").claim(1), tokens.key("k").claim(1_001)]);
    assert_eq!(never.acquire().await.map_err(|it| (it.index(), it.retry_after())), Err((1, None)));
    assert_eq!(requests.key("k").available().await, Ok(4));
}

#[tokio::test]
async fn local_limits_and_an_outage_are_charged_all_or_none_too() {
    let mut server = Server::start();
    let remote = named(&server.client(), "remote", "5/300d");
    let local: AnyLimiter<str> = KeyedLimiter::new("3/300d".parse().unwrap(), 10).unwrap().into();
    let global = Limiter::new("4/300d".parse().unwrap());
    let refuser = async |key, cost| {
        let claims = [remote.key("k").claim(cost), local.key(key).claim(1), global.claim(1).into()];
        AnyCombined::new(claims).try_acquire().await.err().map(|denied| denied.index())
    };
    assert_eq!(
        [refuser("a", 1).await, refuser("a", 5).await, refuser("a", 1).await],
        [None, Some(0), None]
    );
    server.kill();
    assert_eq!(
        [refuser("a", 1).await, refuser("a", 1).await, refuser("b", 3).await],
        [None, Some(1), Some(0)]
    );
    assert_eq!((global.available(), remote.key("k").try_acquire_up_to(9).await), (1, 2));
}

#[tokio::test]
async fn combined_waiters_take_a_few_round_trips_each() {
    let server = Server::start();
    let client = server.client();
    let (slow, wide) =
        (named(&client, "slow", "200/s burst=1"), named(&client, "wide", "1000/300d"));
    let (call, start) =
        (AnyCombined::new([wide.key("k").claim(1), slow.key("k").claim(1)]), Instant::now());
    assert!(join_all((0..40).map(|_| call.acquire())).await.iter().all(Result::is_ok));
    assert!(start.elapsed() >= ms(195) && server.calls("evalsha") < 4 * 40);
    assert_eq!(wide.key("k").available().await, Ok(960));
}

#[tokio::test]
async fn a_refusal_counts_on_the_limit_that_it_names_and_a_pass_on_each() {
    let server = Server::start();
    let client = server.client();
    let local = || AnyLimiter::from(KeyedLimiter::new("10/300d".parse().unwrap(), 10).unwrap());
    let remote = |name| AnyLimiter::from(named(&client, name, "10/300d"));
    let limiters: [AnyLimiter<str>; 4] = [local(), remote("first"), local(), remote("second")];
    let refuser = async |costs: [u64; 4]| {
        let claims = limiters.iter().zip(costs).map(|(it, cost)| it.key("k").claim(cost));
        AnyCombined::new(claims).try_acquire().await.err().map(|denied| denied.index())
    };
    let admitted = || limiters.each_ref().map(|it| it.stats().admitted());
    let refused = || limiters.each_ref().map(|it| it.stats().refused());

    assert_eq!(refuser([5; 4]).await, None);
    assert_eq!((admitted(), refused()), ([1; 4], [0; 4]));

    // No limit has room for 6 more, and the one that is asked for 9 has the longest wait.
    let mut expected = [0; 4];
    for named in 0..4 {
        for others in [1, 6] {
            let mut costs = [others; 4];
            costs[named] = 9;
            assert_eq!(refuser(costs).await, Some(named));
            expected[named] += 1;
            assert_eq!((admitted(), refused()), ([1; 4], expected), "{costs:?}");
        }
    }
}

#[tokio::test]
async fn a_request_that_has_waited_counts_once_on_each_limit() {
    let server = Server::start();
    let remote = named(&server.client(), "remote", "1/h burst=1");
    let local: AnyLimiter<str> = KeyedLimiter::new("9/300d".parse().unwrap(), 10).unwrap().into();
    let call = AnyCombined::new([local.key("k").claim(1), remote.key("k").claim(1)]);
    call.try_acquire().await.unwrap();
    let (waited, ()) = tokio::join!(call.acquire(), async {
        until(async || remote.key("k").waiting() == 1).await;
        remote.key("k").refund(1).await.unwrap();
    });
    assert!(waited.is_ok());
    for stats in [local.stats(), remote.stats()] {
        assert_eq!((stats.admitted(), stats.delayed(), stats.refused()), (2, 1, 0));
    }
}

#[tokio::test]
async fn a_refusal_counts_also_if_the_claim_that_it_names_costs_nothing() {
    let server = Server::start();
    let remote = named(&server.client(), "remote", "5/300d");
    let call = AnyCombined::new([remote.key("k").claim(0), remote.key("k").claim(3)]);
    assert!(call.try_acquire().await.is_ok() && call.try_acquire().await.is_err());
    assert_eq!((remote.stats().admitted(), remote.stats().refused()), (1, 1));
}
