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
