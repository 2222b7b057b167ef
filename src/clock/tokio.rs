//! Tokio's clock, as a [`Clock`].

use tokio::time::Instant;

use super::{Clock, system::system_time};
use crate::base::Nanos;

/// Tokio's clock, which stands still and jumps ahead with `tokio::time::pause`.
///
/// Use it to test code that calls `acquire` without real sleeps. Create it inside the runtime. Its wall
/// time is the system's at its creation, and from there moves as it does.
#[derive(Clone, Copy, Debug)]
pub struct TokioClock {
    origin: Instant,
    wall_origin: Nanos,
}

impl TokioClock {
    /// A clock whose origin is now.
    #[must_use]
    pub fn new() -> Self {
        Self { origin: Instant::now(), wall_origin: system_time() }
    }
}

impl Default for TokioClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for TokioClock {
    fn now_nanos(&self) -> u64 {
        Nanos::saturating_from(self.origin.elapsed()).0
    }

    fn unix_nanos(&self) -> u64 {
        self.wall_origin.plus(Nanos(self.now_nanos())).0
    }
}
