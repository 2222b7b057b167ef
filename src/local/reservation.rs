use std::{fmt, time::Duration};

use super::Local;
use crate::{
    algorithm::{Op, Receipt},
    base::{Denied, Nanos, Units},
    engine::StoredLimit,
    wait::Asker,
};

/// A time at which the caller may go. Dropping it keeps the time taken.
///
/// It keeps its time whatever happens to the limit. Prefer `acquire` where callers may give up: of
/// reservations, only the last can be given back.
#[must_use = "wait for the delay before going on"]
pub struct Reservation<'a> {
    limit: StoredLimit<'a>,
    receipt: Receipt,
    delay: Nanos,
}

impl<'a> Reservation<'a> {
    #[inline(always)]
    pub(crate) fn new(local: impl Local<'a>, cost: Units, max_wait: Nanos) -> Result<Self, Denied> {
        let (receipt, delay) = match local.take(cost, Asker::Leaves) {
            Ok(()) => (Receipt::NONE, Nanos::ZERO),
            Err(_) => local.limit().reserve(cost, max_wait)?,
        };
        Ok(Self { limit: local.limit(), receipt, delay })
    }

    /// How long to wait, counted from the moment of the reservation.
    #[inline]
    #[must_use]
    pub fn delay(&self) -> Duration {
        self.delay.duration()
    }

    /// Gives the time back if it is the last that was reserved, is not yet due, and the policy is
    /// still the same. Returns whether it was. Either way the caller must not go.
    pub fn cancel(self) -> bool {
        self.delay != Nanos::ZERO && self.limit.give_back(&Op::Cancel(self.receipt)).moved_word()
    }
}

impl fmt::Debug for Reservation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("delay", &self.delay()).finish_non_exhaustive()
    }
}
