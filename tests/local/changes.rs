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
        for (time, left) in [(1_200, 13), (1_700, 18), (1_899, 19), (1_900, 20)] {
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
    for (text, next) in [("1/s burst=1", "1/s burst=2"), ("fixed-window 1/s", "fixed-window 2/s")] {
        on_each_limiter!(text, |limiter, _, owner| {
            limiter.try_acquire().unwrap();
            let place = limiter.reserve(1, FOREVER).unwrap();
            owner.set_policy(policy(next)).unwrap();
            assert!(!place.cancel());
            assert_eq!(wait(limiter.try_acquire_n(2)), Some(secs(2)));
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

#[test]
fn a_cut_blocks_no_longer_than_all_of_the_new_limit() {
    for (algorithm, blocked) in [
        ("token-bucket", 100),
        ("leaky-bucket", 1_000),
        ("fixed-window", 1_000),
        ("sliding-window", 1_000),
    ] {
        on_each_limiter!(&format!("{algorithm} 10000/s"), |limiter, clock, owner| {
            limiter.try_acquire_n(10_000).unwrap();
            owner.set_policy(policy(&format!("{algorithm} 10/s"))).unwrap();
            assert_eq!(wait(limiter.try_acquire()), Some(millis(blocked)), "{algorithm}");
            clock.set(millis(blocked));
            assert_eq!(limiter.try_acquire(), Ok(()));
        });
    }
}

#[test]
fn down_and_up_resets_no_quota() {
    for algorithm in ["fixed-window", "sliding-window"] {
        on_each_limiter!(&format!("{algorithm} 1000/d"), |limiter, _, owner| {
            limiter.try_acquire_n(900).unwrap();
            for (text, left) in [("100/d", 0), ("7/d", 0), ("1000/d", 100)] {
                owner.set_policy(policy(&format!("{algorithm} {text}"))).unwrap();
                assert_eq!(limiter.available(), left);
            }
        });
    }
}

#[test]
fn a_raise_helps_a_limit_that_is_overdrawn() {
    for algorithm in ["token-bucket", "fixed-window", "sliding-window"] {
        on_each_limiter!(&format!("{algorithm} 10/min"), |limiter, _, owner| {
            limiter.charge(100);
            owner.set_policy(policy(&format!("{algorithm} 1000/min"))).unwrap();
            assert_eq!(limiter.available(), 900);
        });
    }
}

#[test]
fn the_fastest_windows_change_and_overdraw_without_tags() {
    on_each_limiter!("fixed-window 10G/s", |limiter, clock, owner| {
        clock.set(secs(20 * 366 * 86_400));
        limiter.try_acquire_n(6_000_000_000).unwrap();
        for (text, left) in [("9G/s", 3_000_000_000), ("1/s", 0)] {
            owner.set_policy(policy(&format!("fixed-window {text}"))).unwrap();
            assert_eq!(limiter.available(), left);
        }
        owner.set_policy(policy("fixed-window 10G/s")).unwrap();
        assert_eq!(limiter.charge(25_000_000_000), secs(2));
    });
}

#[test]
fn setting_the_policy_in_force_changes_nothing() {
    for (text, same) in
        [("1/s", "1/s"), ("1/s", "60/min burst=1"), ("fixed-window 1/s", "fixed-window 1/s")]
    {
        on_each_limiter!(text, |limiter, _, owner| {
            limiter.charge(5);
            let place = limiter.reserve(1, FOREVER).unwrap();
            owner.set_policy(policy(same)).unwrap();
            assert_eq!((place.cancel(), owner.policy()), (true, policy(same)));
            assert_eq!(wait(limiter.try_acquire()), Some(secs(5)));
        });
    }
}

#[test]
fn a_change_while_the_clock_is_behind_is_as_with_no_step() {
    for (algorithm, count) in ALGORITHMS.iter().flat_map(|it| [4, 1_000].map(|count| (it, count))) {
        let later = |back: u64| {
            let mut seen = Vec::new();
            on_each_limiter!(&format!("{algorithm} 10/s"), |limiter, clock, owner| {
                clock.set(millis(100_300));
                limiter.try_acquire_n(3).unwrap();
                clock.set(millis(100_300 - back));
                owner.set_policy(policy(&format!("{algorithm} {count}/s"))).unwrap();
                for time in [100_300, 100_301, 100_600, 101_500] {
                    clock.set(millis(time));
                    seen.push(limiter.available());
                }
            });
            seen
        };
        assert_eq!([later(200), later(50_000)], [later(0), later(0)], "{algorithm} {count}");
    }
}
