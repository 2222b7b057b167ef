//! Notices a counter that has fallen back, and goes on by the OS clock.

// Not loom's: it is one word that publishes nothing, so it has no ordering to get wrong.
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::units::Nanos;

/// A reading is noted this often. It is also how far back time can go when the counter fails.
const NOTED_EVERY: Nanos = Nanos(10_000_000);
/// Far more than the counters of two cores differ by.
const JITTER: Nanos = Nanos(1_000_000);
const FAILED: u64 = 1 << 63;

/// A recent reading of the counter. With [`FAILED`], it is what to add to the OS clock.
pub(super) struct Watch(AtomicU64);

impl Watch {
    pub(super) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.0.load(Relaxed) >= FAILED
    }

    /// Whether `reading` can be used with no [`Watch::check`].
    #[inline(always)]
    pub(super) fn expects(&self, reading: Nanos) -> bool {
        reading.0.wrapping_sub(self.0.load(Relaxed)) < NOTED_EVERY.0
    }

    /// The time. It reads the counter after the word, so a thread that has stalled blames nobody.
    pub(super) fn check(&self, counter: impl Fn() -> Nanos, os: impl Fn() -> Nanos) -> Nanos {
        loop {
            let noted = self.0.load(Relaxed);
            if noted >= FAILED {
                return os().plus(Nanos(noted - FAILED));
            }
            let reading = counter();
            if reading.plus(JITTER).0 >= noted {
                self.0.fetch_max(reading.0.min(FAILED - 1), Relaxed);
                return reading;
            }
            let failed = FAILED + Nanos(noted).since(os()).0;
            _ = self.0.compare_exchange(noted, failed, Relaxed, Relaxed);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn after_the_counter_restarts_time_goes_on_by_the_os_clock() {
        let (watch, seconds) = (Watch::new(), |count: u64| Nanos(count * 1_000_000_000));
        let read = |counter, os| match watch.expects(seconds(counter)) {
            true => seconds(counter),
            false => watch.check(|| seconds(counter), || seconds(os)),
        };
        assert_eq!([read(500, 0), read(4_100, 3_600)], [500, 4_100].map(seconds));
        assert!(!watch.has_failed());
        // It stays with the OS clock, also once the counter has caught up.
        let later = [read(0, 3_600), read(7, 3_607), read(4_100, 7_700)];
        assert_eq!(later, [4_100, 4_107, 8_200].map(seconds));
        assert!(watch.has_failed());
    }
}
