//! Waiting for a key in Redis. A busy machine can only make a wait longer, so these bound times from below,
//! and counts from above or with a wide margin.

use std::sync::Mutex;

use tokio::{task::JoinSet, time::timeout};

use crate::*;

#[tokio::test]
async fn waiters_go_in_order_under_every_algorithm() {
    let server = Server::start();
    let policies = [
        "500/s burst=10",
        "leaky-bucket 500/s capacity=200",
        "fixed-window 10/20ms",
        "fixed-window 10/20ms start=first",
        "sliding-window 10/20ms",
        "rolling-window 10/20ms",
    ];
    for policy in policies {
        let (limiter, order) = (limiter(&server.client(), policy), Mutex::new(Vec::new()));
        limiter.key("k").charge(30).await.unwrap();
        let start = Instant::now();
        join_all((0..24).map(async |index| {
            limiter.key("k").acquire_n([1, 5, 9][index % 3]).await.unwrap();
            order.lock().unwrap().push(index);
        }))
        .await;
        assert!(order.into_inner().unwrap().is_sorted() && start.elapsed() >= ms(200), "{policy}");
        assert_eq!((limiter.stats().admitted(), limiter.key("k").waiting()), (24, 0));
    }
}

#[tokio::test]
async fn timeouts_do_not_starve_the_limit_in_one_process_or_in_several() {
    let server = Server::start();
    let run = async |key: &'static str, processes: usize, callers: usize, patience| {
        let (mut all, start) = (JoinSet::new(), Instant::now());
        for _ in 0..processes {
            let limiter = limiter(&server.client(), "20/s burst=1");
            for limiter in vec![limiter; callers] {
                all.spawn(async move {
                    let mut served = 0;
                    while start.elapsed() < ms(2_000) {
                        served +=
                            u32::from(timeout(patience, limiter.key(key).acquire()).await.is_ok());
                    }
                    served
                });
            }
        }
        let served: u32 = all.join_all().await.iter().sum();
        assert!(
            served >= 20 && ms(50) * (served - 1) <= start.elapsed() + ms(2),
            "{key}: {served}"
        );
        let owed = limiter(&server.client(), "20/s burst=1").key(key).check(0).await.reset_after();
        assert!(owed <= ms(50) * (processes as u32 + 1), "{key}: {owed:?}");
    };
    tokio::join!(
        run("one", 1, 20, ms(200)),
        run("three", 3, 20, ms(200)),
        run("lone callers", 3, 1, ms(30))
    );
}

#[tokio::test]
async fn a_refund_a_reset_and_a_new_policy_reach_those_who_wait() {
    let server = Server::start();
    for algorithm in ["token-bucket", "fixed-window", "sliding-window", "rolling-window"] {
        let policy = |count| format!("{algorithm} {count}/300d");
        let limiter = limiter(&server.client(), &policy(2));
        let with = |text: &str| limiter.key_with("k", text.parse().unwrap()).unwrap();
        let key = limiter.key("k");
        key.try_acquire_n(2).await.unwrap();
        let waiter = || {
            let limiter = limiter.clone();
            tokio::spawn(async move { limiter.key("k").acquire().await })
        };
        let mut waiters = [(); 5].map(|()| waiter()).into_iter();
        let mut next = async || timeout(PATIENCE, waiters.next().unwrap()).await.unwrap().unwrap();
        until(async || key.waiting() == 5).await;

        key.refund(1).await.unwrap();
        assert!(key.try_acquire().await.is_err(), "{algorithm}: it overtook the queue");
        assert_eq!((next().await, key.waiting()), (Ok(()), 4));
        // Another process's change is heard of a little later.
        crate::limiter(&server.client(), &policy(2)).reset("k").await.unwrap();
        assert_eq!((next().await, next().await, key.waiting()), (Ok(()), Ok(()), 2));
        assert!(with("closed").try_acquire().await.is_err());
        assert_eq!([next().await, next().await].map(|it| it.unwrap_err().retry_after()), [None; 2]);

        until(async || key.check(0).await.reset_after() <= Duration::from_secs(600 * 86_400)).await;
        let last = waiter();
        until(async || key.waiting() == 1).await;
        _ = with(&policy(50)).check(0).await;
        assert_eq!(timeout(PATIENCE, last).await.unwrap().unwrap(), Ok(()));
    }
}

#[tokio::test]
async fn a_pause_holds_the_queue_and_fails_those_who_cannot_make_it() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "2/s burst=1");
    let key = limiter.key("k");
    key.try_acquire().await.unwrap();
    let start = Instant::now();
    let pause = async {
        until(async || key.waiting() == 2).await;
        key.pause(ms(1_300)).await.unwrap();
    };
    let (patient, hasty, ()) = tokio::join!(key.acquire(), key.acquire_within(1, ms(1_200)), pause);
    assert!(patient.is_ok() && hasty.is_err() && start.elapsed() >= ms(1_300));
}

#[tokio::test]
async fn a_crowd_that_cannot_make_it_or_has_no_room_is_refused_at_once() {
    let server = Server::start();
    for (policy, max_wait) in
        [("1/h burst=1", 4 * 3_600 + 60), ("leaky-bucket 1/h capacity=5", 86_400)]
    {
        let limiter = limiter(&server.client(), policy);
        let wait = |limiter: RedisLimiter<str>| async move {
            limiter.key("k").acquire_within(1, Duration::from_secs(max_wait)).await
        };
        let _crowd: JoinSet<_> = vec![limiter.clone(); 20].into_iter().map(wait).collect();
        until(async || limiter.stats().refused() >= 15).await;
        assert_eq!((limiter.stats().admitted(), limiter.key("k").waiting()), (1, 4), "{policy}");
        assert!(
            wait(limiter.clone()).await.unwrap_err().retry_after()
                > Some(Duration::from_secs(3_000))
        );
    }
}

#[tokio::test]
async fn a_stall_releases_no_crowd_and_a_neglected_waiter_holds_nobody_up() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "10/s burst=1");
    let key = limiter.key("k");
    key.try_acquire().await.unwrap();
    let mut neglected = pin!(key.acquire());
    until(async || timeout(ms(0), &mut neglected).await.is_ok() || key.waiting() == 1).await;
    let stall = async {
        until(async || key.waiting() >= 3).await;
        sleep(ms(20)).await;
        std::thread::sleep(ms(600));
        Instant::now()
    };
    let (verdicts, resumed) = tokio::join!(join_all((0..3).map(|_| key.acquire())), stall);
    assert!(verdicts.iter().all(Result::is_ok) && resumed.elapsed() >= ms(196));
}

#[tokio::test]
async fn other_processes_do_not_starve_a_large_cost() {
    let server = Server::start();
    let [waiter, other] = [(); 2].map(|()| limiter(&server.client(), "1000/s burst=200"));
    other.try_acquire_n("k", 200).await.unwrap();
    tokio::select! {
        verdict = waiter.key("k").acquire_within(200, PATIENCE) => verdict.unwrap(),
        () = async { loop { _ = other.try_acquire("k").await; } } => {}
    }
}

#[tokio::test]
async fn a_new_rate_does_not_charge_the_first_waiter_twice() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "1/d burst=1");
    limiter.try_acquire("k").await.unwrap();
    let owed_in_hours = async |policy: &str| {
        let other = crate::limiter(&server.client(), policy);
        other.key("k").check(0).await.reset_after().as_secs().div_ceil(3_600)
    };
    let raise = async {
        until(async || owed_in_hours("1/d burst=1").await == 48).await;
        let raised = limiter.key_with("k", "1/h burst=1".parse().unwrap()).unwrap();
        let other = crate::limiter(&server.client(), "1/h burst=1");
        other.try_acquire("k").await.unwrap_err();
        _ = raised.check(0).await;
        sleep(ms(200)).await;
        owed_in_hours("1/h burst=1").await
    };
    tokio::select! {
        _ = limiter.key("k").acquire() => panic!("it went"),
        hours = raise => assert!(hours <= 2, "{hours}"),
    }
}

#[tokio::test]
async fn a_small_cost_behind_a_large_one_is_judged_by_its_own_time() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "100/s burst=100");
    let key = limiter.key("k");
    key.try_acquire_n(100).await.unwrap();
    // Its turn is 10 ms after the first waiter's, and a refund makes the queue look at everybody.
    let (large, small, ()) =
        tokio::join!(key.acquire_n(100), key.acquire_within(1, ms(1_700)), async {
            until(async || key.waiting() == 2).await;
            key.refund(1).await.unwrap();
        });
    assert_eq!((large, small), (Ok(()), Ok(())));
}

#[test]
fn a_runtime_that_is_no_longer_run_holds_up_no_other() {
    let server = Server::start();
    let limiter = limiter(&server.client(), "2/s burst=1");
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (idle, busy, key) = (runtime(), runtime(), limiter.key("k"));
    let mut first = Box::pin(key.acquire());
    idle.block_on(async {
        key.try_acquire().await.unwrap();
        until(async || timeout(ms(0), &mut first).await.is_ok() || key.waiting() == 1).await;
    });
    assert_eq!(busy.block_on(async { timeout(PATIENCE, key.acquire()).await }), Ok(Ok(())));
}
