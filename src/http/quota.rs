//! A policy as so many units in so many whole seconds.

use crate::{algorithm::Rule, base::Nanos};

pub(super) const SECOND: Nanos = Nanos(1_000_000_000);
/// No window needs to be longer than the longest period to state a rate exactly.
const MAX_SECONDS: u128 = 366 * 86_400;
/// A structured field's integer has 15 digits at most (RFC 9651).
const MAX_QUOTA: u128 = 999_999_999_999_999;

/// A span in whole seconds.
pub(super) type Seconds = u64;

/// Rounds `span` up to whole seconds.
pub(super) fn seconds(span: Nanos) -> Seconds {
    span.0.div_ceil(SECOND.0)
}

/// A rate, as a fraction of whole numbers.
#[derive(Clone, Copy)]
struct UnitsPerSeconds {
    units: u128,
    seconds: u128,
}

/// The limit and its window, if that is whole seconds. Otherwise the shortest longer window in
/// which the policy yields a whole quota: rounding the window alone would understate the rate.
pub(super) fn quota_and_window(rule: &Rule) -> (u64, Seconds) {
    let limit = rule.limit();
    let window = seconds(rule.window()).max(1);
    if rule.window().0.is_multiple_of(SECOND.0) {
        return (limit, window);
    }
    let (units, nanos) = rule.slope().unwrap_or((limit.into(), rule.window().0.into()));
    let rate = simplify(UnitsPerSeconds { units: units * u128::from(SECOND.0), seconds: nanos });
    let times = u128::from(window).div_ceil(rate.seconds);
    ((rate.units * times).min(MAX_QUOTA) as u64, (rate.seconds * times) as Seconds)
}

/// Expands `rate` as a continued fraction, and returns the last convergent that is within [`MAX_QUOTA`]
/// and [`MAX_SECONDS`].
///
/// A bucket's slope is off by one part in 2^61, so this is the rate as it was written, if that is within
/// those bounds.
fn simplify(rate: UnitsPerSeconds) -> UnitsPerSeconds {
    // Each convergent follows from the two before it. These two are the usual start, and are no rates.
    let mut previous = UnitsPerSeconds { units: 0, seconds: 1 };
    let mut best = UnitsPerSeconds { units: 1, seconds: 0 };
    let mut rest = rate;
    while let Some(whole) = rest.units.checked_div(rest.seconds) {
        let next = UnitsPerSeconds {
            units: best.units.saturating_mul(whole).saturating_add(previous.units),
            seconds: best.seconds.saturating_mul(whole).saturating_add(previous.seconds),
        };
        let is_best_a_rate = best.units > 0 && best.seconds > 0;
        if is_best_a_rate && (next.units > MAX_QUOTA || next.seconds > MAX_SECONDS) {
            break;
        }
        previous = best;
        best = next;
        rest = UnitsPerSeconds { units: rest.seconds, seconds: rest.units % rest.seconds };
    }
    best
}
