//! The numbers by which a policy's algorithm multiplies, so that no decision has to divide.

use super::{Edges, Rate, StartDate, WindowStart};
use crate::base::{Nanos, Units};

/// Fractional bits of a bucket's slope. Rounding it up then gains under 0.8 steps in 29 years.
pub(crate) const SLOPE_BITS: u32 = 60;
/// Fractional bits of the inverse of that slope, which is below one half.
pub(crate) const INVERSE_BITS: u32 = 65;

/// What `start=first` may round a window's opening to: 1, 2, 5, 10, 20, 50 ms and so on.
pub(crate) const GRAINS: [Nanos; 32] = {
    let mut grains = [Nanos::ZERO; 32];
    let mut index = 0;
    while index < grains.len() {
        grains[index] = Nanos([1, 2, 5][index % 3] * 10u64.pow(6 + index as u32 / 3));
        index += 1;
    }
    grains
};

/// What a large rolling window rounds its times up to: 1/32 of `period`, in whole microseconds.
#[inline]
pub(crate) fn slice_of(period: Nanos) -> Nanos {
    Nanos(period.0.div_ceil(32_000) * 1_000)
}

/// The numbers that an algorithm needs beside its limit. Each algorithm gives the fields their meaning:
///
/// | Made by | `factor` | `span` |
/// |---|---|---|
/// | [`Scale::bucket`] | The slope | The inverse of the slope |
/// | [`Scale::windows`] | The reciprocal of the period | The period |
/// | [`Scale::rolling`] | The reciprocal of a [slice](slice_of) | The period |
/// | [`Scale::first`] | The reciprocal of the grain | The period |
/// | [`Scale::wall`] | The bits of the start date, or 0 for `start=utc` | The period, or 0 for months |
/// | [`Scale::of_override`] | The time until it opens | The window that it reports |
/// | [`Scale::permits`] | Unused | How many permits may be waited for |
///
/// The struct has no padding, because the compiler would copy that through memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Scale {
    /// The power of two by which a slope or a reciprocal is scaled up.
    pub(crate) shift: u32,
    /// For `start=first`, an index into [`GRAINS`]. It is one more in the rule of such a key's log.
    pub(crate) grain: u32,
    pub(crate) factor: u64,
    pub(crate) span: u64,
}

impl Scale {
    /// The scale of `unlimited` or `closed`.
    pub(crate) const fn of_override(opens_in: Nanos, window: Nanos) -> Self {
        Self { shift: 0, grain: 0, factor: opens_in.0, span: window.0 }
    }

    /// The scale of a limit on requests in flight.
    pub(super) fn permits(max_waiting: Units) -> Self {
        Self { shift: 0, grain: 0, factor: 0, span: max_waiting }
    }

    /// The scale of a bucket. It counts in steps of `2^-shift` units, so small that a nanosecond earns
    /// more than two. The slope is the steps in a nanosecond.
    pub(super) fn bucket(rate: Rate) -> Self {
        let (units, nanos) = rate.fraction();
        let mut shift = 0;
        while units << shift <= 2 * nanos {
            shift += 1;
        }
        let slope = scaled_ratio(units, shift + SLOPE_BITS, nanos);
        let inverse = ((1u128 << (SLOPE_BITS + INVERSE_BITS)) / u128::from(slope)) as u64;
        Self { shift, grain: 0, factor: slope, span: inverse }
    }

    /// The scale of windows that follow each other from the limiter's creation.
    pub(super) fn windows(period: Nanos) -> Self {
        Self::dividing_by(period, period)
    }

    /// The scale of windows on the wall clock.
    pub(super) fn wall(period: Nanos, Edges { start, is_monthly }: Edges) -> Self {
        let factor = if let WindowStart::Date(date) = start { date.bits() } else { 0 };
        Self { shift: 0, grain: 0, factor, span: if is_monthly { 0 } else { period.0 } }
    }

    /// The edges that [`Scale::wall`] was given.
    pub(crate) fn wall_edges(self) -> Edges {
        let start = StartDate::from_bits(self.factor).map_or(WindowStart::Utc, WindowStart::Date);
        Edges { start, is_monthly: self.span == 0 }
    }

    /// The scale of a rolling window.
    pub(crate) fn rolling(period: Nanos) -> Self {
        Self::dividing_by(slice_of(period), period)
    }

    /// The scale for `start=first`. Its grain is the largest that divides `period` and is 1/1,000 of it at
    /// most, or else 1 ms. There is none unless `period` is whole milliseconds.
    pub(super) fn first(period: Nanos) -> Option<Self> {
        let most = GRAINS[0].0.max(period.0 / 1_000);
        let grain = GRAINS.iter().rposition(|it| it.0 <= most && period.0.is_multiple_of(it.0))?;
        Some(Self { grain: grain as u32, ..Self::dividing_by(GRAINS[grain], period) })
    }

    /// The largest count that the word of `start=first` has room for beside its time.
    pub(super) fn max_first_count(self) -> Units {
        (4 << self.shift) - 1
    }

    /// The factor is `2^(64 + shift) / divisor`, rounded up: multiplying by it divides any time
    /// below 2^63 exactly (Granlund and Montgomery, 1994).
    fn dividing_by(divisor: Nanos, period: Nanos) -> Self {
        let shift = (divisor.0 - 1).ilog2();
        let factor = scaled_ratio(1, 64 + shift, divisor.0.into());
        Self { shift, grain: 0, factor, span: period.0 }
    }
}

/// `numerator * 2^shift / denominator`, rounded up. The quotient fits in 64 bits.
fn scaled_ratio(numerator: u128, shift: u32, denominator: u128) -> u64 {
    // Long division, because the shifted numerator may need more than 128 bits.
    let mut quotient = numerator / denominator;
    let mut remainder = numerator % denominator;
    // The denominator is below 2^85, so a remainder has room for 40 more bits.
    for done in (0..shift).step_by(40) {
        let bits = (shift - done).min(40);
        quotient = (quotient << bits) + (remainder << bits) / denominator;
        remainder = (remainder << bits) % denominator;
    }
    (quotient + u128::from(remainder != 0)) as u64
}
