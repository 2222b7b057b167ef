//! The right to have one call under way.

use std::{fmt, sync::Arc};

use crate::{base::Units, table::KeyHash};

/// What a permit goes back to.
pub(crate) trait Lender: Send + Sync {
    fn take_back(&self, key: KeyHash, units: Units);
}

/// The right to have a call under way. It borrows nothing, and gives that back when it is dropped.
#[must_use = "dropping a permit gives it back"]
pub struct Permit {
    pub(crate) lender: Arc<dyn Lender>,
    pub(crate) key: KeyHash,
    pub(crate) units: Units,
    pub(crate) is_degraded: bool,
}

impl Permit {
    /// See [`Decision::is_degraded`](crate::Decision::is_degraded).
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        self.is_degraded
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if self.units > 0 {
            self.lender.take_back(self.key, self.units);
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("units", &self.units).finish_non_exhaustive()
    }
}
