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
fn down_and_up_gives_no_fresh_burst_however_long_it_lasts() {
    on_each_limiter!("100/h", |limiter, _, owner| {
        let mut passed = drain(|| limiter.try_acquire());
        for text in ["10/h", "100/h"].repeat(4) {
            owner.set_policy(policy(text)).unwrap();
            passed += drain(|| limiter.try_acquire());
        }
        assert_eq!(passed, 100);
    });
    // Only the burst is lowered, and the client takes all that is earned.
    on_each_limiter!("1/s burst=1000", |limiter, clock, owner| {
        limiter.try_acquire_n(1_000).unwrap();
        owner.set_policy(policy("1/s burst=10")).unwrap();
        for _ in 0..500 {
            clock.advance(secs(10));
            assert_eq!(drain(|| limiter.try_acquire()), 10);
        }
        owner.set_policy(policy("1/s burst=1000")).unwrap();
        assert_eq!(limiter.available(), 0);
    });
}

#[test]
fn a_rate_controller_gets_the_rates_that_it_asks_for() {
    on_each_limiter!("200MB/s", |limiter, clock, owner| {
        let mut passed = 0;
        for text in ["200MB/s", "50MB/s"].repeat(50) {
            owner.set_policy(policy(text)).unwrap();
            for _ in 0..10 {
                passed += limiter.try_acquire_up_to(u64::MAX);
                clock.advance(millis(100));
            }
        }
        // This brings back what was left in the bucket at the last cut.
        owner.set_policy(policy("200MB/s")).unwrap();
        passed += limiter.try_acquire_up_to(u64::MAX);
        let burst = policy("200MB/s").limit();
        // 50 s at each rate, and the first burst. Each change rounds by under a nanosecond's worth.
        assert!((50 * burst + 50 * burst / 4 + burst).abs_diff(passed) < 20, "{passed}");
    });
}

#[test]
fn what_is_set_aside_is_paid_by_idle_time_or_lapses() {
    for (is_idle, hours, left) in [(true, 0, 0), (false, 0, 0), (false, 1, 90), (true, 2, 100)] {
        on_each_limiter!("100/h", |limiter, clock, owner| {
            limiter.try_acquire_n(100).unwrap();
            owner.set_policy(policy("10/h")).unwrap();
            for _ in 0..10 * hours {
                clock.advance(secs(361));
                assert!(is_idle || limiter.try_acquire().is_ok());
            }
            owner.set_policy(policy("100/h")).unwrap();
            assert_eq!(limiter.available(), left, "{is_idle} {hours}");
        });
    }
    on_each_limiter!("10/h burst=100", |limiter, clock, owner| {
        limiter.try_acquire_n(100).unwrap();
        owner.set_policy(policy("10/h")).unwrap();
        clock.advance(secs(7_200));
        owner.set_policy(policy("10/h burst=100")).unwrap();
        assert_eq!(limiter.available(), 20);
    });
}

#[test]
fn a_small_raise_takes_nothing_that_was_available() {
    on_each_limiter!("1000/h", |limiter, clock, owner| {
        limiter.try_acquire_n(1_000).unwrap();
        owner.set_policy(policy("60/h burst=10")).unwrap();
        clock.advance(secs(300));
        owner.set_policy(policy("61/h burst=11")).unwrap();
        assert_eq!(limiter.available(), 5);
    });
}

#[test]
fn an_overdraft_lasts_as_it_would_under_the_faster_rate() {
    for (rates, micros) in [(&[199][..], 300_000), (&[201], 298_507), (&[1, 200], 300_000)] {
        for reserves in [false, true] {
            on_each_limiter!("200_000_000/s burst=4_000_000", |limiter, _, owner| {
                match reserves {
                    true => (0..16).for_each(|_| _ = limiter.reserve(4_000_000, FOREVER).unwrap()),
                    false => _ = limiter.charge(64_000_000),
                }
                for rate in rates {
                    owner.set_policy(policy(&format!("{rate}_000_000/s burst=4_000_000"))).unwrap();
                }
                assert_eq!(wait(limiter.try_acquire()).unwrap().as_micros(), micros, "{rates:?}");
            });
        }
    }
    for (algorithm, seconds) in
        [("fixed-window", 600), ("leaky-bucket", 600), ("sliding-window", 114)]
    {
        on_each_limiter!(&format!("{algorithm} 100/min"), |limiter, _, owner| {
            limiter.charge(1_000);
            for count in [99, 100] {
                owner.set_policy(policy(&format!("{algorithm} {count}/min"))).unwrap();
                assert_eq!(wait(limiter.try_acquire()).unwrap().as_secs(), seconds, "{algorithm}");
            }
        });
    }
}

#[test]
fn a_charge_above_a_lowered_window_is_an_overdraft_and_a_raise_still_helps() {
    for (raised, left_now, left_next) in [("10/min", 0, 3), ("20/min", 0, 13), ("100/min", 43, 100)]
    {
        on_each_limiter!("fixed-window 100/min", |limiter, clock, owner| {
            limiter.try_acquire_n(50).unwrap();
            owner.set_policy(policy("fixed-window 10/min")).unwrap();
            limiter.charge(7);
            owner.set_policy(policy(&format!("fixed-window {raised}"))).unwrap();
            assert_eq!(limiter.available(), left_now);
            clock.advance(secs(60));
            assert_eq!(limiter.available(), left_next);
        });
    }
}

#[test]
fn a_sliding_overdraft_that_has_faded_makes_no_overdraft_of_a_later_cut() {
    on_each_limiter!("sliding-window 5/min", |limiter, clock, owner| {
        limiter.charge(6);
        clock.advance(secs(110));
        limiter.try_acquire_n(5).unwrap();
        owner.set_policy(policy("sliding-window 3/min")).unwrap();
        assert_eq!(wait(limiter.try_acquire()), Some(secs(10)));
    });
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
