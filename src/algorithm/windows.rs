//! Half-open windows that count from time zero, shared by both window algorithms.

use super::scaled_ratio;
use crate::units::Nanos;

/// The number of a window.
pub(super) type Index = u64;

#[derive(Clone, Copy)]
pub(super) struct Windows {
    pub(super) period: Nanos,
    /// `2^(64 + shift) / period`, rounded up: multiplying by it divides any time below 2^63
    /// exactly (Granlund and Montgomery, 1994).
    pub(super) reciprocal: u64,
    pub(super) shift: u32,
}

impl Windows {
    pub(super) fn new(period: Nanos) -> Self {
        let shift = (period.0 - 1).ilog2();
        Self { period, reciprocal: scaled_ratio(1, 64 + shift, period.0.into()), shift }
    }

    #[inline]
    pub(super) fn index(&self, time: Nanos) -> Index {
        ((u128::from(time.0) * u128::from(self.reciprocal)) >> 64) as Index >> self.shift
    }

    /// When window `index` opens. A saturated debt can put that past the end of `Nanos`; it is
    /// then very late, but not `NEVER`.
    #[inline]
    pub(super) fn start(&self, index: Index) -> Nanos {
        Nanos(index.checked_mul(self.period.0).unwrap_or(Nanos::NEVER.0 - 1))
    }
}
