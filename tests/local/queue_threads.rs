//! The queue on real threads and in real time. No test here asserts that something is fast.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use tickgate::{Clock, Combined, Limiter, OsClock};

use crate::*;

fn until(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < secs(30), "it did not happen");
        thread::yield_now();
    }
}

fn spent(text: &str) -> Limiter {
    Limiter::builder(policy(text)).initial_level(0).build()
}

#[test]
fn a_change_and_a_refund_wake_a_thread_that_is_blocked() {
    let limiter = spent("1/d");
    thread::scope(|scope| {
        let [first, second] = [1, 2].map(|count| {
            let blocked = scope.spawn(|| limiter.check_within_blocking(1, FOREVER).verdict());
            until(|| limiter.waiting() == count);
            blocked
        });
        limiter.refund(1);
        assert_eq!(first.join().unwrap(), Ok(()));
        limiter.set_policy(Policy::closed()).unwrap();
        assert_eq!(wait(second.join().unwrap()), None);
    });
}

#[test]
fn a_wait_ends_on_its_own_clocks_time() {
    struct Slow(OsClock);

    impl Clock for Slow {
        fn now_nanos(&self) -> u64 {
            self.0.now_nanos() / 4
        }
    }

    let clock = Arc::new(Slow(OsClock::new()));
    let limiter = Limiter::with_clock(policy("100/s burst=1"), Arc::clone(&clock));
    (0..2).try_for_each(|_| limiter.acquire_blocking()).unwrap();
    assert!(clock.now_nanos() >= 10_000_000);
    #[cfg(feature = "async")]
    {
        futures::executor::block_on(limiter.acquire()).unwrap();
        assert!(clock.now_nanos() >= 20_000_000);
    }
}

#[cfg(feature = "async")]
#[test]
fn threads_and_tasks_of_any_executor_share_one_queue() {
    let (limiter, order) = (&spent("1/d"), &Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for place in 0..6 {
            scope.spawn(move || {
                match place % 2 {
                    0 => limiter.acquire_blocking().unwrap(),
                    _ => futures::executor::block_on(limiter.acquire()).unwrap(),
                }
                order.lock().unwrap().push(place);
            });
            until(|| limiter.waiting() == place + 1);
        }
        for gone in 1..=6 {
            limiter.refund(1);
            until(|| order.lock().unwrap().len() == gone);
        }
    });
    assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3, 4, 5]);
}

/// Every kind of caller at once. All of them end, and by no time have more gone than is allowed.
#[test]
fn a_crowd_of_threads_neither_hangs_nor_overdraws() {
    for text in [
        "4000/s burst=8",
        "leaky-bucket 4000/s capacity=40",
        "fixed-window 8/2ms",
        "sliding-window 8/2ms",
    ] {
        let (start, gone) = (Instant::now(), Mutex::new(Vec::new()));
        let [limiter, other] = [text, "9000/s burst=3"].map(|text| Limiter::new(policy(text)));
        let call = |kind, cost| match kind {
            0 => limiter.acquire_n_blocking(cost).is_ok(),
            1 => limiter.acquire_within_blocking(cost, millis(2)).is_ok(),
            2 => Combined::new([limiter.claim(cost), other.claim(1)]).acquire_blocking().is_ok(),
            3 => Combined::new([other.claim(3), limiter.claim(cost)]).acquire_blocking().is_ok(),
            4 => limiter.reserve(cost, millis(5)).map(|place| thread::sleep(place.delay())).is_ok(),
            _ => limiter.try_acquire_n(cost).is_ok(),
        };
        thread::scope(|scope| {
            for first in 0..8 {
                let (call, gone) = (&call, &gone);
                scope.spawn(move || {
                    for (kind, cost) in (first..first + 60).map(|n| (n % 6, 1 + n % 5)) {
                        if call(kind, cost) {
                            gone.lock().unwrap().push((start.elapsed(), cost));
                        }
                    }
                });
            }
        });
        let mut total = 0;
        for (time, cost) in gone.into_inner().unwrap() {
            total += cost;
            assert!(u128::from(total) <= 8 + time.as_micros() / 249, "{text}: {total} by {time:?}");
        }
        assert!(total > 400, "{text}: {total}");
        assert_eq!((limiter.waiting(), other.waiting()), (0, 0));
    }
}
