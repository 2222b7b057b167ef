//! `start=first`, `start=utc` and `month`.

use std::sync::Arc;

use tickgate::{Algorithm, Clock, KeyedLimiter, Limiter, Rate, WindowStart};

use crate::*;

const DAY: u64 = 86_400;
/// 2024-02-01, a leap year's February.
const FEBRUARY: u64 = 1_706_745_600;

/// A steady clock, and a wall clock that steps by itself.
#[derive(Default)]
pub(crate) struct Clocks {
    pub(crate) steady: ManualClock,
    pub(crate) wall: ManualClock,
}

impl Clock for Clocks {
    fn now_nanos(&self) -> u64 {
        self.steady.now_nanos()
    }

    fn unix_nanos(&self) -> u64 {
        self.wall.now_nanos()
    }
}

pub(crate) fn at_wall(seconds: u64) -> Arc<Clocks> {
    let clocks = Arc::new(Clocks::default());
    clocks.wall.set(secs(seconds));
    clocks
}

#[test]
fn the_new_policies_are_read_and_written() {
    let from = |start| Policy::fixed_window_from(Rate::per_day(5), start).unwrap();
    for (built, written, typed) in [
        (
            Policy::rolling_window(Rate::per_minute(100)).unwrap(),
            "rolling-window 100/min",
            "Rolling window: 100 rpm",
        ),
        (
            from(WindowStart::First),
            "fixed-window 5/d start=first",
            "fixed_window 5 per day, Start = FIRST",
        ),
        (from(WindowStart::Utc), "fixed-window 5/d start=utc", "fixed-window 5/24h; start: UTC"),
        (from(WindowStart::Creation), "fixed-window 5/d", "fixed-window 5/day"),
        (
            Policy::calendar_month(50_000).unwrap(),
            "fixed-window 50000/month",
            "fixed-window 50k a Month start=utc",
        ),
    ] {
        assert_eq!(built.is_calendar_month(), written.ends_with("month"));
        assert_eq!(
            (built.to_string().as_str(), policy(written), policy(typed)),
            (written, built, built)
        );
    }
    assert_eq!(policy("fixed-window 5/mo").window_start(), Some(WindowStart::Utc));
    assert_ne!(policy("fixed-window 5/month"), policy("fixed-window 5/30d start=utc"));
    assert_eq!(policy("rolling-window 5/d").algorithm(), Algorithm::RollingWindow);
}

#[test]
fn what_is_past_a_range_is_refused_by_name() {
    for (text, cause) in [
        ("5/month", "`30d`"),
        ("rolling-window 5/month", "`30d`"),
        ("fixed-window 5/2months", "`30d`"),
        ("fixed-window 5/month start=first", "`30d`"),
        ("fixed-window 0/month", "zero"),
        ("fixed-window 5/s start=noon", "`first` or `utc`"),
        ("sliding-window 5/s start=utc", "use a fixed-window"),
        ("fixed-window 5/1.5ms start=first", "whole milliseconds"),
        ("fixed-window 2097152/s start=first", "at most 2097151"),
        ("fixed-window 135M/min start=first", "at most 134217727"),
        ("fixed-window 100000001/s start=utc", "10^8 a second"),
        ("rolling-window 1.5/s", "whole count"),
    ] {
        let error = text.parse::<Policy>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let limiter = Limiter::new(policy("fixed-window 5/30d start=utc"));
    for other in ["fixed-window 5/30d", "fixed-window 5/30d start=first", "fixed-window 5/month"] {
        assert!(limiter.set_policy(policy(other)).unwrap_err().to_string().contains("edges"));
    }
}

#[test]
fn the_largest_counts_work_at_the_end_of_time() {
    for (text, year) in [
        ("fixed-window 2097151/ms start=first", 25),
        ("fixed-window 100000/ms start=utc", 250),
        ("fixed-window 1T/month", 250),
        ("rolling-window 1T/d", 25),
    ] {
        on_each_limiter!(text, |limiter, clock| {
            clock.set(secs(year * 366 * DAY));
            assert_eq!(limiter.try_acquire_up_to(u64::MAX), policy(text).limit());
            limiter.charge(u64::MAX);
            assert!(wait(limiter.try_acquire()).is_some(), "{text}");
        });
    }
}

#[test]
fn a_window_opens_with_the_first_request_that_finds_none() {
    on_each_limiter!("fixed-window 5/15min start=first", |limiter, clock, owner| {
        clock.set(secs(100));
        assert!(limiter.try_acquire_n(6).is_err() && limiter.check(0).is_admitted());
        clock.set(secs(200));
        let first = limiter.check(4);
        assert_eq!(
            (first.reset_after(), wait(limiter.try_acquire_n(2))),
            (secs(900), Some(secs(900)))
        );
        owner.set_policy(policy("fixed-window 2/15min start=first")).unwrap();
        owner.set_policy(policy("fixed-window 5/15min start=first")).unwrap();
        assert_eq!((limiter.available(), limiter.charge(100)), (1, secs(900)));
        clock.set(secs(1_100));
        assert_eq!(drain(|| limiter.try_acquire()), 5);
        limiter.correct(&first, 0);
        assert_eq!(limiter.available(), 0);
    });
}

#[test]
fn a_month_has_its_true_length() {
    on_each_limiter!("fixed-window 100/month", |limiter, clock| {
        let mut start = FEBRUARY;
        for days in [29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, 28] {
            clock.set(secs(start));
            let decision = limiter.check(100);
            assert!(decision.is_admitted());
            assert_eq!([decision.window(), decision.reset_after()], [secs(days * DAY); 2]);
            start += days * DAY;
            clock.set(secs(start) - nanos(1));
            assert_eq!(wait(limiter.try_acquire()), Some(nanos(1)));
        }
        assert_eq!(limiter.reserve(100, FOREVER).unwrap().delay(), nanos(1));
        assert_eq!(limiter.reserve(1, FOREVER).unwrap().delay(), secs(31 * DAY) + nanos(1));
    });
}

#[test]
fn utc_windows_follow_the_wall_clock_and_no_other() {
    let clocks = at_wall(FEBRUARY + 18 * 3_600);
    let daily = policy("fixed-window 10/d start=utc");
    let sharded = ShardedLimiter::with_clock(daily, clocks.clone());
    assert_eq!(drain(|| sharded.try_acquire()), 10);
    clocks.steady.advance(secs(3 * DAY));
    assert_eq!(wait(sharded.try_acquire()), Some(secs(6 * 3_600)));
    clocks.wall.advance(secs(6 * 3_600));
    assert_eq!(drain(|| sharded.try_acquire()), 10);
}

#[test]
fn a_wall_clock_that_steps_back_neither_gives_nor_takes() {
    for (text, days) in [("fixed-window 10/d start=utc", 1), ("fixed-window 10/month", 29)] {
        let clocks = at_wall(FEBRUARY - 5);
        let table = KeyedLimiter::<str>::with_clock(policy(text), 9, clocks.clone()).unwrap();
        let old = table.key("alice").check(10);
        clocks.wall.set(secs(FEBRUARY + 5));
        let new = table.key("alice").check(6);
        clocks.wall.set(secs(FEBRUARY - 60));
        table.key("alice").correct(&old, 0);
        table.key("alice").correct(&new, 5);
        assert_eq!(
            [drain(|| table.try_acquire("alice")), drain(|| table.try_acquire("bob"))],
            [5, 10]
        );
        assert_eq!(wait(table.try_acquire("alice")), Some(secs(60 + days * DAY)));
        clocks.wall.set(secs(FEBRUARY + 5));
        assert_eq!(["alice", "bob"].map(|key| table.key(key).available()), [0, 0]);
    }
}

#[test]
fn the_default_wall_clock_is_the_systems() {
    let to_midnight = || DAY - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() % DAY;
    let limiter = Limiter::new(policy("fixed-window 1/d start=utc"));
    let (before, reset, after) = (to_midnight(), limiter.check(1).reset_after(), to_midnight());
    assert!(after > before || (secs(after - 1)..=secs(before)).contains(&reset));
}
