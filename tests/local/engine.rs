//! Decisions on one thread: the faults that other limiters have had, and each figure of an answer.

use tickgate::{Clock, Limiter, ManualClock, OsClock, ShardedLimiter};

use crate::*;

const DAY: u64 = 86_400;

#[test]
fn a_pause_gives_no_extra_request() {
    for text in ["5/s burst=5", "fixed-window 5/s", "sliding-window 5/s"] {
        on_each_limiter!(text, |limiter, clock| {
            for pause in [ZERO, secs(2), secs(20 * 366 * DAY)] {
                clock.advance(pause);
                assert_eq!(drain(|| limiter.try_acquire()), 5, "{text}");
            }
        });
    }
}

#[test]
fn the_interval_is_not_rounded() {
    on_each_limiter!("300_000_000/s burst=4_000_000", |limiter, clock| {
        assert_eq!(limiter.try_acquire_up_to(u64::MAX), 4_000_000);
        let take_all = |_| {
            clock.advance(millis(1));
            limiter.try_acquire_up_to(u64::MAX)
        };
        assert_eq!((0..1_000).map(take_all).sum::<u64>(), 300_000_000);
    });
}

#[test]
fn fractions_of_a_unit_are_not_lost() {
    on_each_limiter!("1/h burst=1", |limiter, clock| {
        limiter.try_acquire().unwrap();
        while limiter.try_acquire().is_err() {
            clock.advance(millis(7));
        }
        assert_eq!(clock.now(), millis(3_600_000_u64.next_multiple_of(7)));
    });
}

#[test]
fn a_caller_who_is_exactly_on_time_passes() {
    for text in ["1/7s", "leaky-bucket 1/7s", "fixed-window 1/7s"] {
        on_each_limiter!(text, |limiter, clock| {
            for _ in 0..10_000 {
                assert_eq!(drain(|| limiter.try_acquire()), 1, "{text}");
                clock.advance(secs(7));
            }
        });
    }
}

#[test]
fn a_stale_time_creates_no_tokens() {
    on_each_limiter!("10/s burst=10", |limiter, clock| {
        clock.set(secs(1));
        limiter.try_acquire_n(9).unwrap();
        clock.set(millis(500));
        let stale = usize::from(limiter.try_acquire().is_ok());
        clock.set(secs(1));
        assert_eq!(9 + stale + drain(|| limiter.try_acquire()), 10);
    });
}

#[test]
fn an_impossible_cost_charges_nothing() {
    for text in ["1/s burst=10", "fixed-window 10/s", "sliding-window 10/s"] {
        on_each_limiter!(text, |limiter, _| {
            assert_eq!(limiter.try_acquire_n(5), Ok(()));
            assert_eq!(wait(limiter.try_acquire_n(11)), None);
            assert_eq!(wait(limiter.try_acquire_n(u64::MAX)), None);
            assert_eq!(wait(limiter.reserve(11, FOREVER)), None);
            assert_eq!(limiter.try_acquire_n(5), Ok(()));
            assert_eq!(limiter.try_acquire_n(0), Ok(()));
        });
    }
}

#[test]
fn a_full_window_names_its_end() {
    on_each_limiter!("fixed-window 3/20s", |limiter, clock| {
        limiter.try_acquire_n(3).unwrap();
        clock.set(secs(19));
        assert_eq!(wait(limiter.try_acquire()), Some(secs(1)));
    });
}

#[test]
fn the_remainder_counts_the_call_itself() {
    on_each_limiter!("5/min", |limiter, clock| {
        limiter.try_acquire_n(5).unwrap();
        clock.advance(secs(60));
        assert_eq!(limiter.check(1).remaining(), 4);
        assert_eq!(limiter.available(), 4);
    });
}

#[test]
fn a_wrapped_window_index_is_told_from_a_backward_step() {
    on_each_limiter!("sliding-window 1_000_000/s", |limiter, clock| {
        clock.set(secs(1));
        for pause in [60 * DAY, 1 << 21, (1 << 21) + 1, (1 << 21) - 1] {
            limiter.try_acquire_n(1_000_000).unwrap();
            let edge = clock.now();
            clock.set(edge - nanos(1));
            assert!(limiter.try_acquire().is_err());
            clock.set(edge + secs(pause));
            assert_eq!(limiter.available(), 1_000_000);
        }
    });
}

#[test]
fn the_first_admission_after_a_long_pause_is_recorded_and_reported() {
    on_each_limiter!("sliding-window 1/s", |limiter, clock| {
        for pause in [5, 1 << 21, 1 << 21, 1 << 21, 1 << 22] {
            clock.advance(secs(pause));
            let decision = limiter.check(1);
            assert!(decision.is_admitted() && limiter.try_acquire().is_err());
            assert_eq!((decision.remaining(), decision.reset_after()), (0, secs(1)));
        }
        clock.advance(secs(5));
        assert_eq!(limiter.charge(2), secs(1));
    });
}

#[test]
fn a_look_after_a_long_pause_sees_no_old_counts() {
    on_each_limiter!("sliding-window 5/s", |limiter, clock| {
        limiter.try_acquire_n(5).unwrap();
        clock.advance(secs(1 << 21));
        assert_eq!([0, 6].map(|cost| limiter.check(cost).remaining()), [5, 5]);
    });
}

#[test]
fn the_textbook_run() {
    on_each_limiter!("1/s burst=10", |limiter, clock| {
        for call in 0..20 {
            assert_eq!(limiter.try_acquire().is_ok(), call < 19);
            clock.advance(millis(500));
        }
    });
}

#[test]
fn a_burst_comes_on_top_of_the_rate() {
    for (text, in_a_minute) in [("60/min", 119), ("60/min burst=1", 60)] {
        on_each_limiter!(text, |limiter, clock| {
            let admitted = (0..60_000).map(|time| {
                clock.set(millis(time));
                drain(|| limiter.try_acquire())
            });
            assert_eq!(admitted.sum::<usize>(), in_a_minute);
        });
    }
}

#[test]
fn a_decision_reports_where_the_limit_stands() {
    // Two are taken at 0 ms and `cost` at 1,250 ms. Times are in ms.
    for (text, cost, retry, limit, remaining, reset, window) in [
        ("1/s burst=4", 1, None, 4, 2, 1_750, 4_000),
        ("1/s burst=4", 4, Some(750), 4, 3, 750, 4_000),
        ("leaky-bucket 1/s capacity=4", 1, Some(750), 4, 0, 750, 4_000),
        ("leaky-bucket 2/s capacity=4", 3, None, 4, 0, 1_500, 2_000),
        ("leaky-bucket 2/s capacity=4", 0, None, 4, 4, 0, 2_000),
        ("fixed-window 4/2s", 1, None, 4, 1, 750, 2_000),
        ("fixed-window 4/2s", 3, Some(750), 4, 2, 750, 2_000),
        ("fixed-window 4/s", 0, None, 4, 4, 0, 1_000),
        ("sliding-window 4/s", 1, None, 4, 2, 750, 1_000),
        ("sliding-window 4/s", 4, Some(250), 4, 3, 250, 1_000),
        ("sliding-window 4/2s", 3, Some(750), 4, 2, 1_750, 2_000),
        ("sliding-window 4/500ms", 0, None, 4, 4, 0, 500),
        ("unlimited", u64::MAX, None, u64::MAX, u64::MAX, 0, 0),
    ] {
        on_each_limiter!(text, |limiter, clock| {
            limiter.try_acquire_n(2).unwrap();
            clock.set(millis(1_250));
            let decision = limiter.check(cost);
            assert_eq!(decision.is_admitted(), retry.is_none(), "{text}");
            let denied = decision.verdict().err();
            assert_eq!(denied.and_then(|denied| denied.retry_after()), retry.map(millis), "{text}");
            assert_eq!(
                (decision.limit(), decision.remaining(), decision.reset_after(), decision.window()),
                (limit, remaining, millis(reset), millis(window)),
                "{text}, cost {cost}"
            );
        });
    }
}

#[test]
fn closed_passes_only_a_cost_of_zero() {
    on_each_limiter!("closed", |limiter, _| {
        let decision = limiter.check(1);
        assert_eq!(wait(decision.verdict()), None);
        assert_eq!((decision.limit(), decision.remaining(), decision.reset_after()), (0, 0, ZERO));
        assert_eq!(wait(limiter.acquire_blocking()), None);
        assert_eq!(limiter.charge(1), FOREVER);
        assert_eq!(limiter.try_acquire_n(0), Ok(()));
    });
}

#[test]
fn a_refusal_reads_as_a_sentence() {
    let limiter = Limiter::with_clock(policy("2/s burst=1"), ManualClock::new());
    limiter.try_acquire().unwrap();
    let text = |cost| limiter.try_acquire_n(cost).unwrap_err().to_string();
    assert_eq!(text(1), "rate limit exceeded: retry after 500ms");
    assert_eq!(text(2), "rate limit exceeded: the cost can never fit");
}

#[test]
fn windows_count_from_creation_and_a_clock_before_that_stands_still() {
    let clock = ManualClock::new();
    clock.set(millis(10_300));
    let limiter = Limiter::with_clock(policy("fixed-window 1/s"), clock.clone());
    limiter.try_acquire().unwrap();
    assert_eq!(wait(limiter.try_acquire()), Some(secs(1)));
    clock.set(ZERO);
    assert_eq!(wait(limiter.try_acquire()), Some(secs(1)));
}

#[test]
fn time_stops_at_the_end_of_the_range() {
    for algorithm in ALGORITHMS {
        on_each_limiter!(&format!("{algorithm} 1_000_000/ms"), |limiter, clock| {
            clock.set(secs(100 * 366 * DAY));
            assert_eq!(limiter.try_acquire_up_to(u64::MAX), 1_000_000);
            clock.set(FOREVER);
            assert_eq!(limiter.try_acquire_up_to(u64::MAX), 0);
        });
    }
}

#[test]
fn a_leap_past_the_end_of_the_range_counts_as_a_pause() {
    for algorithm in ALGORITHMS {
        on_each_limiter!(&format!("{algorithm} 5/s"), |limiter, clock| {
            limiter.try_acquire_n(5).unwrap();
            clock.set(FOREVER);
            assert_eq!(limiter.available(), 5);
        });
    }
}

#[test]
fn the_os_clock_sleeps_until_its_deadline() {
    let clock = std::sync::Arc::new(OsClock::new());
    let deadline = clock.now_nanos() + 2_000_000;
    Clock::sleep_until(&clock, deadline);
    assert!(clock.now_nanos() >= deadline);
}

#[test]
fn stats_count_calls_and_not_units() {
    let limiter = ShardedLimiter::with_clock(policy("100_000/s"), ManualClock::new());
    for cost in [1, 2, 3, 0, 1, 99_993] {
        limiter.try_acquire_n(cost).unwrap();
    }
    assert!(!limiter.check(1).is_admitted());
    assert_eq!(limiter.reserve(100, FOREVER).unwrap().delay(), millis(1));
    let stats = limiter.stats();
    assert_eq!((stats.admitted(), stats.refused(), stats.delayed()), (6, 1, 1));
}

#[test]
fn limiters_keep_their_auto_traits() {
    use std::panic::{RefUnwindSafe, UnwindSafe};

    fn has_all<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    has_all::<(tickgate::Limiter, ShardedLimiter, tickgate::KeyedLimiter<str>)>();
    has_all::<(tickgate::Decision, Denied, tickgate::CachedClock, tickgate::PrivateShard<'_>)>();
}
