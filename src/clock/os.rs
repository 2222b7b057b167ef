//! The operating system's monotonic clock, as a [`Clock`].

use super::{Clock, system::time::Instant};
use crate::base::Nanos;

/// The operating system's monotonic clock, [`Instant`](std::time::Instant). In a browser or under Node, it is
/// `performance.now()`.
#[derive(Clone, Copy, Debug)]
pub struct OsClock {
    origin: Instant,
}

impl OsClock {
    /// A clock whose origin is now.
    #[must_use]
    pub fn new() -> Self {
        Self { origin: Instant::now() }
    }
}

impl Default for OsClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for OsClock {
    #[inline]
    fn is_monotonic(&self) -> bool {
        true
    }

    fn now_nanos(&self) -> u64 {
        Nanos::saturating_from(self.origin.elapsed()).0
    }
}
