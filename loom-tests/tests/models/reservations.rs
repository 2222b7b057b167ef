//! Reservations and cancellations. Each reports its delay in seconds, and at the end so does the
//! next.

use std::time::Duration;

use loom_tests::{Model, Race};

use super::{LEAKY, Timed, exact, sharded, verdict};
use crate::{Denied, Limiter, ManualClock, Reservation};

const ONE_A_SECOND: [&str; 3] = ["1 cancelled, 1 => 2", "1 kept, 2 => 3", "2 cancelled, 1 => 2"];

/// A limiter of one a second, with room to queue, and the first second used.
fn used_up(algorithm: &str) -> Timed<Limiter<ManualClock>> {
    let rate = if algorithm == LEAKY { "1/s capacity=9" } else { "1/s" };
    exact(algorithm, rate).after(|limiter| limiter.try_acquire())
}

fn delay(place: Result<Reservation<'_>, Denied>) -> u64 {
    place.unwrap().delay().as_secs()
}

fn cancel(place: Result<Reservation<'_>, Denied>) -> String {
    let place = place.unwrap();
    format!("{} {}", place.delay().as_secs(), if place.cancel() { "cancelled" } else { "kept" })
}

/// No two callers who go get the same second.
pub fn cancel_against_reserve(algorithm: &'static str) -> Model {
    Race::new(|| used_up(algorithm))
        .thread(|limiter| cancel(limiter.reserve(1, Duration::MAX)))
        .thread(|limiter| delay(limiter.reserve(1, Duration::MAX)))
        .at_end(|limiter| delay(limiter.reserve(1, Duration::MAX)))
        .outcomes(&ONE_A_SECOND)
}

/// No two callers get the same second where leases are on, either.
pub fn cancel_against_reserve_on_shards(algorithm: &'static str) -> Model {
    Race::new(|| sharded(algorithm).after(|limiter| limiter.try_acquire_n(800)))
        .thread(|limiter| cancel(limiter.reserve(800, Duration::MAX)))
        .thread(|limiter| delay(limiter.reserve(800, Duration::MAX)))
        .at_end(|limiter| delay(limiter.reserve(800, Duration::MAX)))
        .outcomes(&ONE_A_SECOND)
}

/// The place comes due meanwhile. Its unit goes to the other thread only if it was given back.
pub fn cancel_against_acquire(algorithm: &'static str) -> Model {
    Race::new(|| used_up(algorithm))
        .thread(|limiter| cancel(limiter.reserve(1, Duration::MAX)))
        .thread(|limiter| verdict(limiter.at(1_000).try_acquire()))
        .at_end(|limiter| delay(limiter.reserve(1, Duration::MAX)))
        .outcomes(&[
            "1 cancelled, ok => 1",
            "1 cancelled, no => 0",
            "1 kept, no => 1",
            "0 kept, no => 1",
        ])
}
