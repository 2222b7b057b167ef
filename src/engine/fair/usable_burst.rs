//! How much of its burst a total reckons with, after a pause or a cut has emptied it.
//!
//! A busy key must leave about half the burst. So it would get nothing until an emptied bucket was half full again, which
//! is half an hour under `1000/h`. Instead the shares go by a smaller burst then, which grows with each unit that passes.
//! Busy keys so get two thirds of the rate, and the rest refills the bucket.

use crate::base::{
    Units,
    sync::{AtomicU64, Ordering::Relaxed},
};

/// Relaxed: it publishes nothing. With an old value, one call leaves more or less than it should.
pub(super) struct UsableBurst(AtomicU64);

impl UsableBurst {
    const WHOLE: Units = Units::MAX;

    pub(super) fn whole() -> Self {
        Self(AtomicU64::new(Self::WHOLE))
    }

    #[inline(always)]
    pub(super) fn of(&self, burst: Units) -> Units {
        self.0.load(Relaxed).min(burst)
    }

    /// Call it when the bucket has been cut down to so many units `left`. Those become the half that busy keys leave.
    pub(super) fn cut(&self, left: Units) {
        self.0.fetch_min(left.saturating_mul(2), Relaxed);
    }

    /// Call it when a `cost` has passed, and so many units are `left` of the `burst`.
    #[inline(always)]
    pub(super) fn grow(&self, cost: Units, left: Units, burst: Units) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |usable| {
            if usable == Self::WHOLE {
                return None;
            }
            let grown = usable.saturating_add(cost).max(left);
            Some(if grown < burst { grown } else { Self::WHOLE })
        });
    }
}
