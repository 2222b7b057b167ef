//! Changing a policy while the limiter runs.

use crate::*;

#[test]
fn a_change_grants_no_burst() {
    on_each_limiter!("10/s burst=10", |limiter, clock, owner| {
        limiter.try_acquire_n(10).unwrap();
        owner.set_policy(policy("20/s burst=10")).unwrap();
        assert_eq!((owner.policy(), limiter.available()), (policy("20/s burst=10"), 0));
        clock.advance(millis(100));
        assert_eq!(limiter.available(), 2);
    });
}

#[test]
fn the_new_limit_less_what_was_used_is_available() {
    for algorithm in ["token-bucket", "fixed-window", "sliding-window"] {
        for (limit, left) in [(100, 94), (7, 1), (4, 0)] {
            on_each_limiter!(&format!("{algorithm} 10/s"), |limiter, clock, owner| {
                clock.set(millis(5_300));
                limiter.try_acquire_n(6).unwrap();
                owner.set_policy(policy(&format!("{algorithm} {limit}/s"))).unwrap();
                assert_eq!(drain(|| limiter.try_acquire()), left, "{algorithm} {limit}");
                clock.advance(secs(2));
                assert_eq!(drain(|| limiter.try_acquire()), limit, "{algorithm} {limit}");
            });
        }
    }
}

#[test]
fn the_previous_window_fades_on_time_across_a_change() {
    on_each_limiter!("sliding-window 10/s", |limiter, clock, owner| {
        limiter.try_acquire_n(10).unwrap();
        clock.set(millis(1_200));
        owner.set_policy(policy("sliding-window 20/s")).unwrap();
        for (time, left) in [(1_200, 12), (1_700, 17), (2_000, 20)] {
            clock.set(millis(time));
            assert_eq!(limiter.available(), left);
        }
    });
}

#[test]
fn use_is_remembered_across_unlimited_and_closed() {
    for algorithm in ["token-bucket", "fixed-window", "sliding-window"] {
        let text = format!("{algorithm} 10/s");
        on_each_limiter!(&text, |limiter, _, owner| {
            limiter.try_acquire_n(6).unwrap();
            owner.set_policy(Policy::unlimited()).unwrap();
            assert_eq!(limiter.try_acquire_n(u64::MAX), Ok(()));
            assert_eq!(limiter.reserve(99, ZERO).unwrap().delay(), ZERO);
            assert_eq!(limiter.charge(99), ZERO);
            limiter.refund(99);
            owner.set_policy(Policy::closed()).unwrap();
            assert_eq!(wait(limiter.try_acquire()), None);
            owner.set_policy(policy(&text)).unwrap();
            assert_eq!(limiter.available(), 4);
        });
    }
}

#[test]
fn a_switch_leads_to_any_algorithm() {
    for (from, to) in ALGORITHMS.iter().flat_map(|from| ALGORITHMS.map(|to| (from, to))) {
        on_each_limiter!(&format!("{from} 10/s"), |limiter, clock, owner| {
            clock.set(secs(7));
            limiter.try_acquire_n(6).unwrap();
            owner.set_policy(Policy::closed()).unwrap();
            owner.set_policy(policy(&format!("{to} 20/min"))).unwrap();
            assert_eq!(limiter.available(), if to == "leaky-bucket" { 0 } else { 14 });
            clock.advance(secs(120));
            assert_eq!(limiter.available(), 20);
        });
    }
}

#[test]
fn an_impossible_change_leaves_the_old_policy() {
    for (old, new, cause) in [
        ("10/s", "leaky-bucket 10/s", "keep the algorithm"),
        ("fixed-window 10/s", "fixed-window 10/min", "keep the window period"),
        ("sliding-window 10/s", "sliding-window 10/2s", "keep the window period"),
    ] {
        on_each_limiter!(old, |limiter, _, owner| {
            let error = owner.set_policy(policy(new)).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains(new), "{error}");
            assert_eq!((owner.policy(), limiter.available()), (policy(old), 10));
        });
    }
}

#[test]
fn a_reservation_from_before_a_change_keeps_its_place() {
    for (text, next) in [("1/s burst=1", "1/s burst=1"), ("fixed-window 1/s", "fixed-window 1/s")] {
        on_each_limiter!(text, |limiter, _, owner| {
            limiter.try_acquire().unwrap();
            let place = limiter.reserve(1, FOREVER).unwrap();
            owner.set_policy(policy(next)).unwrap();
            assert!(!place.cancel());
            assert_eq!(wait(limiter.try_acquire()), Some(secs(2)));
        });
    }
}

#[test]
fn a_resized_window_keeps_reservations_in_their_windows() {
    on_each_limiter!("fixed-window 2/s", |limiter, clock, owner| {
        limiter.try_acquire_n(2).unwrap();
        assert_eq!(limiter.reserve(1, FOREVER).unwrap().delay(), secs(1));
        owner.set_policy(policy("fixed-window 5/s")).unwrap();
        clock.set(secs(1));
        assert_eq!(limiter.available(), 4);
    });
}
