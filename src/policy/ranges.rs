//! The ranges that a policy's numbers must keep to, so that its state fits in a word.

use std::time::Duration;

use super::{Algorithm, Edges, PolicyError, Rate, Scale, WindowStart};
use crate::base::{Nanos, Units};

const MIN_PERIOD: Duration = Duration::from_millis(1);
const MAX_PERIOD: Duration = Duration::from_nanos(Nanos::YEAR.0);
/// The highest rate is 10^10 a second, which fills a word in 29 years.
const MAX_UNITS_PER_NANO: u128 = 10;
pub(super) const MAX_LIMIT: Units = 1_000_000_000_000;
/// A sliding window keeps two counts of 20 bits.
const MAX_SLIDING_LIMIT: Units = 1_000_000;
/// Wall time reaches 7 times as far as a limiter's own, so a word has room for a lower rate.
const MAX_WALL_UNITS_PER_SECOND: u128 = 100_000_000;
/// The longest time that a bucket may take to fill.
const MAX_FILL: Nanos = Nanos(10 * Nanos::YEAR.0);

/// Checks that the parts make a valid policy, and works out its scale.
pub(super) fn checked_scale(
    algorithm: Algorithm,
    rate: Rate,
    limit: Units,
    edges: Edges,
) -> Result<Scale, PolicyError> {
    check_rate(algorithm, rate)?;
    check_limit(algorithm, rate, limit)?;
    let period = Nanos::saturating_from(rate.period());
    match (algorithm, edges.start) {
        (Algorithm::TokenBucket | Algorithm::LeakyBucket, _) => Ok(Scale::bucket(rate)),
        (Algorithm::RollingWindow, _) => Ok(Scale::rolling(period)),
        (_, WindowStart::Creation) => Ok(Scale::windows(period)),
        (_, WindowStart::First) => checked_first_scale(rate, limit, period),
        (_, WindowStart::Utc | WindowStart::Date(_)) => {
            check_wall_rate(rate)?;
            Ok(Scale::wall(period, edges))
        }
    }
}

fn check_rate(algorithm: Algorithm, rate: Rate) -> Result<(), PolicyError> {
    if !(MIN_PERIOD..=MAX_PERIOD).contains(&rate.period()) {
        return fail(format!("the period of `{rate}` is out of range: use 1 ms to 366 days"));
    }
    let (units, nanos) = rate.fraction();
    if units == 0 {
        return fail(format!("the rate `{rate}` is zero: use a positive count, or `closed`"));
    }
    if units > nanos * MAX_UNITS_PER_NANO {
        return fail(format!("the rate `{rate}` is too high: use at most 10^10 a second"));
    }
    if algorithm.is_window() && !rate.is_whole() {
        return fail(format!(
            "a window cannot hold the fraction in `{rate}`: use a whole count and a longer period"
        ));
    }
    Ok(())
}

fn check_limit(algorithm: Algorithm, rate: Rate, limit: Units) -> Result<(), PolicyError> {
    let size = algorithm.size_option().unwrap_or("count");
    let max_limit = max_limit(algorithm);
    let (units, nanos) = rate.fraction();
    if !(1..=max_limit).contains(&limit) {
        return fail(format!(
            "`{size}={limit}` is out of range for a {algorithm}: use 1 to {max_limit}"
        ));
    }
    if u128::from(limit) * nanos > u128::from(MAX_FILL.0) * units {
        return fail(format!(
            "`{size}={limit}` takes over 10 years to fill at `{rate}`: lower it or raise the rate"
        ));
    }
    Ok(())
}

fn max_limit(algorithm: Algorithm) -> Units {
    match algorithm {
        Algorithm::SlidingWindow => MAX_SLIDING_LIMIT,
        Algorithm::TokenBucket
        | Algorithm::LeakyBucket
        | Algorithm::FixedWindow
        | Algorithm::RollingWindow => MAX_LIMIT,
        Algorithm::InFlight => MAX_LIMIT,
        Algorithm::Unlimited => Units::MAX,
        Algorithm::Closed => 0,
    }
}

fn check_wall_rate(rate: Rate) -> Result<(), PolicyError> {
    let (units, nanos) = rate.fraction();
    if units * 1_000_000_000 > nanos * MAX_WALL_UNITS_PER_SECOND {
        return fail(format!(
            "the rate `{rate}` is too high for the wall clock: use at most 10^8 a second"
        ));
    }
    Ok(())
}

/// The scale for `start=first`, whose word must hold both a time and a count.
fn checked_first_scale(rate: Rate, limit: Units, period: Nanos) -> Result<Scale, PolicyError> {
    let Some(scale) = Scale::first(period) else {
        return fail(format!(
            "`start=first` cannot time `{rate}`: use a period of whole milliseconds"
        ));
    };
    let most = scale.max_first_count();
    if limit > most {
        return fail(format!(
            "the count of `{rate}` is too high for `start=first`: use at most {most} in that period"
        ));
    }
    Ok(scale)
}

fn fail<T>(problem: String) -> Result<T, PolicyError> {
    Err(PolicyError::new(problem))
}
