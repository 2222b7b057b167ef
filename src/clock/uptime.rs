use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Clock;
use crate::units::Nanos;

/// A limiter's own time: a clock, counted from the limiter's creation up to `Nanos::MAX_UPTIME`.
#[repr(C)]
pub(crate) struct Uptime<C: ?Sized> {
    /// The clock's reading at creation. Relaxed, and not loom's: nothing is published through it.
    origin: AtomicU64,
    pub(crate) clock: C,
}

impl<C: Clock> Uptime<C> {
    pub(crate) fn new(clock: C) -> Self {
        Self { origin: clock.now_nanos().into(), clock }
    }
}

impl<C: Clock + ?Sized> Uptime<C> {
    /// Moves the time on, ahead of the clock. Only Tokio's paused time calls for that.
    #[cfg(feature = "tokio")]
    pub(crate) fn skip(&self, span: Nanos) {
        self.origin.fetch_sub(span.0, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Nanos {
        let (reading, origin) = (self.clock.now_nanos(), self.origin.load(Relaxed));
        match Nanos(reading.wrapping_sub(origin)) {
            now if now < Nanos::MAX_UPTIME => now,
            _ => out_of_range(reading, origin),
        }
    }
}

#[cold]
fn out_of_range(reading: u64, origin: u64) -> Nanos {
    if reading < origin { Nanos::ZERO } else { Nanos::MAX_UPTIME }
}
