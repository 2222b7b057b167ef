//! Waiting under Tokio's paused time.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex},
};

use tickgate::{Combined, KeyedLimiter, Limiter, TokioClock};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::*;

fn limiter(text: &str) -> Arc<Limiter<TokioClock>> {
    Arc::new(Limiter::with_clock(policy(text), TokioClock::new()))
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_waiters_finish_in_order_with_two_polls_each() {
    let (limiter, start) = (limiter("1/ms burst=1"), Instant::now());
    let (arrived, finished) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(Vec::new())));
    let mut tasks = JoinSet::new();
    for _ in 0..10_000 {
        let (limiter, arrived, finished) = (limiter.clone(), arrived.clone(), finished.clone());
        tasks.spawn(async move {
            let place = {
                let mut arrived = arrived.lock().unwrap();
                *arrived += 1;
                *arrived - 1
            };
            let (mut waiting, mut polls) = (pin!(limiter.acquire()), 0);
            let counted = poll_fn(|context| {
                polls += 1;
                waiting.as_mut().poll(context)
            });
            counted.await.unwrap();
            assert!(polls <= 2);
            assert_eq!(start.elapsed(), millis(place));
            finished.lock().unwrap().push(place);
        });
    }
    tasks.join_all().await;
    assert!(finished.lock().unwrap().iter().copied().eq(0..10_000));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_future_gives_the_last_place_back() {
    let (limiter, start) = (limiter("1/s burst=1"), Instant::now());
    limiter.acquire().await.unwrap();
    assert!(timeout(millis(100), limiter.acquire()).await.is_err());
    limiter.acquire().await.unwrap();
    assert_eq!((start.elapsed(), limiter.available()), (secs(1), 0));
}

#[tokio::test(start_paused = true)]
async fn a_large_cost_goes_on_time_among_small_ones() {
    let (limiter, start) = (limiter("10/s burst=10"), Instant::now());
    limiter.try_acquire_n(10).unwrap();
    let small = async {
        loop {
            sleep(millis(10)).await;
            assert!(limiter.try_acquire().is_err());
        }
    };
    tokio::select! { large = limiter.acquire_n(10) => large.unwrap(), () = small => {} }
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_hopeless_wait_fails_at_once_and_charges_nothing() {
    let (limiter, start) = (limiter("1/s burst=2"), Instant::now());
    limiter.try_acquire().unwrap();
    assert_eq!(wait(limiter.acquire_n(3).await), None);
    assert_eq!(wait(limiter.acquire_within(2, millis(400)).await), Some(millis(600)));
    assert_eq!((start.elapsed(), limiter.available()), (ZERO, 1));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_who_keeps_losing_gives_up_within_the_longest_wait() {
    let clock = TokioClock::new();
    let keyed = KeyedLimiter::<str>::with_clock(policy("sliding-window 1/s"), 1, clock).unwrap();
    let start = Instant::now();
    let waiter = || keyed.key("alice").acquire_within(1, millis(1_500));
    let (a, b, c) = tokio::join!(waiter(), waiter(), waiter());
    assert_eq!([a, b, c].iter().filter(|verdict| verdict.is_ok()).count(), 2);
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_combined_wait_releases_no_crowd() {
    let (second, minute) = (limiter("1/s burst=1"), limiter("fixed-window 100/min"));
    minute.try_acquire_n(100).unwrap();
    let start = Instant::now();
    let waiter = |_| {
        let (second, minute) = (second.clone(), minute.clone());
        async move {
            Combined::new([second.claim(1), minute.claim(1)]).acquire().await.unwrap();
            start.elapsed()
        }
    };
    let mut times = (0..60).map(waiter).collect::<JoinSet<_>>().join_all().await;
    times.sort();
    assert!(times.into_iter().eq((60..120).map(secs)));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_was_let_go_and_leaves_gets_its_units_back_behind_another() {
    use futures::FutureExt;

    for text in [
        "fixed-window 10/min",
        "fixed-window 10/min start=utc",
        "fixed-window 10/min start=first",
        "rolling-window 10/min",
        "sliding-window 10/min",
        "10/min",
    ] {
        let clock = ManualClock::new();
        let limiter = Limiter::with_clock(policy(text), clock.clone());
        limiter.try_acquire_n(10).unwrap();
        let (mut first, mut second) = (limiter.acquire_n(9), limiter.acquire_n(1));
        assert!((&mut first).now_or_never().or((&mut second).now_or_never()).is_none());
        clock.advance(secs(if text.starts_with("sliding") { 120 } else { 60 }));
        assert_eq!(second.now_or_never(), Some(Ok(())), "{text}");
        drop(first);
        // The bucket was charged 2 ms ago, and would have spilled nothing since.
        assert_eq!(limiter.available(), 9, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn combined_waiters_get_the_whole_rate_of_a_fast_pacer() {
    for roomy_is_first in [false, true] {
        let (pacer, roomy, start) = (limiter("5000/s burst=1"), limiter("1G/s"), Instant::now());
        let mut callers = JoinSet::new();
        for _ in 0..64 {
            let (pacer, roomy) = (pacer.clone(), roomy.clone());
            callers.spawn(async move {
                let mut claims = [pacer.claim(1), roomy.claim(1)];
                claims.rotate_left(roomy_is_first.into());
                let mut passed = 0;
                while Combined::new(claims).acquire().await.is_ok() && start.elapsed() <= secs(1) {
                    passed += 1;
                }
                passed
            });
        }
        let passed: u32 = callers.join_all().await.into_iter().sum();
        assert!((4_990..=5_001).contains(&passed), "{passed}");
    }
}

#[tokio::test]
async fn a_manual_clock_wakes_those_whose_time_it_has_reached() {
    let clock = ManualClock::new();
    let limiter = Arc::new(Limiter::with_clock(policy("1/min"), Arc::new(clock.clone())));
    limiter.try_acquire().unwrap();
    let wait = |limiter: Arc<Limiter<_>>| tokio::spawn(async move { limiter.acquire().await });
    let waiters = [(); 2].map(|()| wait(limiter.clone()));
    for (seconds, have_gone) in
        [(0, [false; 2]), (59, [false; 2]), (1, [true, false]), (60, [true; 2])]
    {
        clock.advance(secs(seconds));
        for _ in 0..5 {
            tokio::task::yield_now().await;
        }
        assert_eq!(waiters.each_ref().map(|it| it.is_finished()), have_gone);
    }
}

#[tokio::test]
async fn a_loop_of_waits_that_all_pass_lets_other_tasks_run() {
    use futures::StreamExt;

    let limiter = Limiter::new(Policy::unlimited());
    let calls = tickgate::InFlight::<()>::new(1, 1).unwrap();
    let mut items = tickgate::Throttled::new(futures::stream::repeat(()), &limiter);
    for kind in 0..5 {
        let other = tokio::spawn(async {});
        for _ in 0..1_000 {
            match kind {
                0 => limiter.acquire().await.unwrap(),
                1 => limiter.check_within(1, FOREVER).await.verdict().unwrap(),
                2 => Combined::new([limiter.claim(1)]).acquire().await.unwrap(),
                3 => drop(calls.key(&()).acquire().await.unwrap()),
                _ => items.next().await.unwrap(),
            }
        }
        assert!(other.is_finished(), "{kind}");
    }
}

#[tokio::test]
async fn those_who_wait_for_a_slot_go_in_order_as_soon_as_one_is_free() {
    let calls = tickgate::InFlight::<u8>::new(1, 1).unwrap();
    let mut permits: Vec<_> = (0..4).map(|key| calls.key(&key).try_acquire().unwrap()).collect();
    let wait = |key: u8, calls: tickgate::InFlight<u8>| {
        tokio::spawn(async move { calls.key(&key).acquire().await.unwrap() })
    };
    let waiters = [9, 8].map(|key| wait(key, calls.clone()));
    for have_gone in [[false; 2], [true, false], [true; 2]] {
        for _ in 0..5 {
            tokio::task::yield_now().await;
        }
        assert_eq!(waiters.each_ref().map(|it| it.is_finished()), have_gone);
        permits.pop();
    }
}
