//! Reservations and blocking waits. A blocking wait moves the manual clock to its end.

use crate::*;

#[test]
fn waiting_does_not_overfill_a_window() {
    on_each_limiter!("fixed-window 3/10s", |limiter, _| {
        let delay = || limiter.reserve(1, secs(12)).map(|place| place.delay().as_secs()).ok();
        let delays: Vec<_> = (0..7).map(|_| delay()).collect();
        assert_eq!(delays, [Some(0), Some(0), Some(0), Some(10), Some(10), Some(10), None]);
    });
}

#[test]
fn a_reservation_moves_whole_to_the_next_window_and_closes_the_one_before() {
    on_each_limiter!("fixed-window 3/10s", |limiter, clock| {
        limiter.try_acquire_n(2).unwrap();
        assert_eq!(limiter.reserve(2, FOREVER).unwrap().delay(), secs(10));
        assert_eq!(wait(limiter.try_acquire()), Some(secs(10)));
        assert_eq!(wait(limiter.try_acquire_n(2)), Some(secs(20)));
        clock.set(secs(10));
        assert_eq!(limiter.available(), 1);
    });
}

#[test]
fn a_leaky_bucket_spaces_its_queue_and_refuses_when_full() {
    on_each_limiter!("leaky-bucket 5/s capacity=10", |limiter, clock| {
        for (cost, delay) in [(1, 0), (3, 200), (1, 800), (5, 1_000)] {
            assert_eq!(limiter.reserve(cost, FOREVER).unwrap().delay(), millis(delay));
        }
        assert_eq!(wait(limiter.acquire_n_blocking(2)), Some(millis(400)));
        assert_eq!(wait(limiter.reserve(2, secs(1))), Some(secs(1)));
        clock.set(millis(400));
        assert_eq!(limiter.reserve(2, FOREVER).unwrap().delay(), millis(1_600));
    });
}

#[test]
fn the_longest_wait_is_inclusive_and_a_longer_one_fails_at_once() {
    for algorithm in ["token-bucket", "leaky-bucket", "fixed-window"] {
        on_each_limiter!(&format!("{algorithm} 2/2s"), |limiter, clock| {
            limiter.charge(2);
            let due = wait(limiter.try_acquire()).unwrap();
            clock.set(due - secs(1));
            let refused = limiter.acquire_within_blocking(1, secs(1) - nanos(1));
            assert_eq!((wait(refused), clock.now()), (Some(nanos(1)), due - secs(1)));
            assert_eq!(limiter.acquire_within_blocking(1, secs(1)), Ok(()));
            assert_eq!(clock.now(), due);
        });
    }
}

#[test]
fn a_sliding_window_asks_again_within_the_longest_wait() {
    on_each_limiter!("sliding-window 4/s", |limiter, clock| {
        limiter.try_acquire_n(4).unwrap();
        assert_eq!(wait(limiter.reserve(1, FOREVER)), Some(millis(1_000)));
        assert!(limiter.acquire_within_blocking(1, millis(999)).is_err());
        assert_eq!(clock.now(), ZERO);
        limiter.acquire_within_blocking(1, millis(1_000)).unwrap();
        limiter.acquire_blocking().unwrap();
        assert_eq!(clock.now(), millis(1_250));
    });
}

#[test]
fn a_cancel_in_the_middle_creates_no_tokens() {
    for text in ["1/s burst=1", "leaky-bucket 1/s capacity=9", "fixed-window 1/s"] {
        on_each_limiter!(text, |limiter, _| {
            let [_a, b, c] = [(); 3].map(|()| limiter.reserve(1, FOREVER).unwrap());
            assert!(!b.cancel());
            let d = limiter.reserve(1, FOREVER).unwrap();
            assert_eq!((c.delay(), d.delay()), (secs(2), secs(3)));
            assert!(d.cancel() && c.cancel());
            assert_eq!(limiter.reserve(1, FOREVER).unwrap().delay(), secs(2));
        });
    }
}

#[test]
fn a_place_that_is_due_is_not_given_back() {
    on_each_limiter!("1/s burst=1", |limiter, clock| {
        assert!(!limiter.reserve(1, FOREVER).unwrap().cancel());
        let second = limiter.reserve(1, FOREVER).unwrap();
        clock.set(secs(1));
        assert!(!second.cancel());
        assert_eq!(limiter.available(), 0);
    });
}

#[test]
fn a_large_cost_is_not_starved() {
    on_each_limiter!("10/s burst=10", |limiter, clock| {
        limiter.try_acquire_n(10).unwrap();
        assert_eq!(limiter.reserve(10, FOREVER).unwrap().delay(), secs(1));
        for time in 0..1_100 {
            clock.set(millis(time));
            assert!(limiter.try_acquire().is_err());
        }
    });
}

#[test]
fn a_reservation_beyond_four_years_is_refused() {
    on_each_limiter!("1/366d", |limiter, _| {
        assert_eq!(drain(|| limiter.reserve(1, FOREVER).map(drop)), 5);
    });
}
