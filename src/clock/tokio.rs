use tokio::time::Instant;

use super::Clock;
use crate::units::Nanos;

/// Tokio's clock, which stands still and jumps ahead with `tokio::time::pause`.
///
/// Use it to test code that calls `acquire` without real sleeps. Create it inside the runtime.
#[derive(Clone, Copy, Debug)]
pub struct TokioClock {
    origin: Instant,
}

impl TokioClock {
    /// A clock whose origin is now.
    #[must_use]
    pub fn new() -> Self {
        Self { origin: Instant::now() }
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
}
