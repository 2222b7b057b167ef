//! A cost that has been charged for a later time.

use std::{fmt, time::Duration};

use crate::{
    base::{Denied, Nanos, Units},
    request::{IfRefused, LocalLimit, PlainCall, Reserved},
};

/// A time at which the caller may go. Dropping it keeps the time taken.
///
/// It keeps its time whatever happens to the limit. Prefer `acquire` where callers may give up: of
/// reservations, only the last can be given back.
#[must_use = "wait for the delay before going on"]
pub struct Reservation<'a> {
    limit: LocalLimit<'a>,
    reserved: Reserved,
}

impl<'a> Reservation<'a> {
    #[inline(always)]
    pub(super) fn new(
        call: impl PlainCall<'a>,
        cost: Units,
        max_wait: Nanos,
    ) -> Result<Self, Denied> {
        let limit = LocalLimit(call.stored());
        // The plain call is faster, and most reservations have no delay.
        let reserved = match call.take(cost, IfRefused::Leave) {
            Ok(()) => Reserved::FOR_NOW,
            Err(_) => limit.reserve(cost, max_wait)?,
        };
        Ok(Self { limit, reserved })
    }

    /// How long to wait, counted from the moment of the reservation.
    #[inline]
    #[must_use]
    pub fn delay(&self) -> Duration {
        self.reserved.delay.duration()
    }

    /// Gives the time back if it is the last that was reserved, is not yet due, and the policy is
    /// still the same. Returns whether it was. Either way the caller must not go.
    pub fn cancel(self) -> bool {
        self.limit.cancel(self.reserved)
    }
}

impl fmt::Debug for Reservation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("delay", &self.delay()).finish_non_exhaustive()
    }
}
