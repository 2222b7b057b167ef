//! Races on the one word of a `Limiter`. At the end, each reports what is available.

use std::{fmt::Display, time::Duration};

use loom_tests::{Model, Race};

use super::{FIXED, SLIDING, TOKEN, exact, verdict};
use crate::{Limiter, ManualClock};

pub fn the_last_unit_goes_to_one_caller(algorithm: &'static str) -> Model {
    Race::new(|| exact(algorithm, "1/s"))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .at_end(|limiter| limiter.available())
        .outcomes(&["ok, no, no => 0", "no, ok, no => 0", "no, no, ok => 0"])
}

pub fn a_lost_race_neither_refuses_nor_charges(algorithm: &'static str) -> Model {
    Race::new(|| exact(algorithm, "6/s"))
        .thread(|limiter| verdict(limiter.try_acquire_n(4)))
        .thread(|limiter| verdict(limiter.try_acquire_n(3)))
        .thread(|limiter| verdict(limiter.try_acquire_n(2)))
        .at_end(|limiter| limiter.available())
        .outcomes(&["ok, no, ok => 0", "no, ok, ok => 1"])
}

pub fn corrections_lose_no_update(algorithm: &'static str) -> Model {
    Race::new(|| exact(algorithm, "9/s").after(|limiter| limiter.try_acquire_n(4)))
        .action(|limiter| (limiter.charge(3), limiter.refund(1)))
        .thread(|limiter| limiter.try_acquire_up_to(4))
        .at_end(|limiter| limiter.available())
        .outcomes(&["done, 4 => 0", "done, 3 => 0", "done, 2 => 1"])
}

/// The first thread passes at 0 s or takes the one unit that there is at 5 s.
pub fn a_stale_reading_creates_nothing(algorithm: &'static str) -> Model {
    Race::new(|| exact(algorithm, "1/s"))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .thread(|limiter| (0..2).filter(|_| limiter.at(5_000).try_acquire().is_ok()).count())
        .at_end(|limiter| limiter.available())
        .outcomes(&["ok, 1 => 0", "ok, 0 => 0", "no, 1 => 0"])
}

/// `call` loses a race to a thread that then moves the clock and the word on by `millis`. At least
/// 8 of the 10 units are available throughout.
fn overtaken<T: Display + 'static>(
    algorithm: &'static str,
    millis: u64,
    call: fn(&Limiter<ManualClock>) -> T,
) -> Model {
    Race::new(|| exact(algorithm, "10/s"))
        .thread(move |limiter| call(limiter))
        .thread(move |limiter| verdict(limiter.try_acquire().and(limiter.at(millis).try_acquire())))
        .at_end(|limiter| limiter.at(9_000).available())
        .preemptions(4)
}

pub fn a_stale_reading_refuses_nothing(algorithm: &'static str) -> Model {
    overtaken(algorithm, 5_000, |limiter| verdict(limiter.try_acquire()))
        .outcomes(&["ok, ok => 10"])
}

pub fn a_stale_reading_shortens_no_grant() -> Model {
    overtaken(TOKEN, 700, |limiter| limiter.try_acquire_up_to(5)).outcomes(&["5, ok => 10"])
}

pub fn a_stale_reading_delays_no_reservation(algorithm: &'static str) -> Model {
    overtaken(algorithm, 5_000, |limiter| {
        format!("{:?}", limiter.reserve(1, Duration::MAX).unwrap().delay())
    })
    .outcomes(&["0ns, ok => 10"])
}

pub fn a_stale_reading_lengthens_no_debt(algorithm: &'static str) -> Model {
    overtaken(algorithm, 5_000, |limiter| format!("{:?}", limiter.charge(1)))
        .outcomes(&["0ns, ok => 10"])
}

/// The first thread counts in the old window, or competes in the new one.
pub fn a_fixed_window_rolls_over() -> Model {
    Race::new(|| exact(FIXED, "2/s").after(|limiter| limiter.try_acquire()))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .thread(|limiter| verdict(limiter.at(1_000).try_acquire_n(2)))
        .at_end(|limiter| limiter.available())
        .outcomes(&["ok, ok => 0", "ok, no => 1", "no, ok => 0"])
}

/// Half of the old window still weighs, less a unit. Both pass only if the first thread counts in it.
pub fn a_sliding_window_rolls_over() -> Model {
    Race::new(|| exact(SLIDING, "6/s").after(|limiter| limiter.try_acquire_n(2)))
        .thread(|limiter| verdict(limiter.try_acquire_n(4)))
        .thread(|limiter| verdict(limiter.at(1_500).try_acquire_n(3)))
        .at_end(|limiter| limiter.available())
        .outcomes(&["ok, ok => 1", "ok, no => 2", "no, ok => 3"])
}

/// After a pause, a thread that sees the new word with the old `newest` takes it for idle.
pub fn the_newest_window_is_seen_with_its_word() -> Model {
    Race::new(|| exact(SLIDING, "1/s").after(|limiter| limiter.at(5_000).try_acquire_n(0)))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .at_end(|limiter| limiter.available())
        .outcomes(&["ok, no => 0", "no, ok => 0"])
}
