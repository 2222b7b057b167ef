//! Compares the counter with the system's clocks every few milliseconds.
//!
//! It notices a counter that has fallen back, and then goes on by the OS clock. It also keeps the wall
//! clock's offset from the counter, so that a calendar needs no second reading.

use crate::base::{
    Nanos,
    sync::{
        AtomicU64,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
};

/// A reading is noted this often. It is also how far back time can go when the counter fails, and how
/// long a step of the wall clock can go unnoticed.
const NOTED_EVERY: Nanos = Nanos(5_000_000);
/// A reading may be this far behind the noted one. That is far more than the counters of two cores differ by.
const JITTER: Nanos = Nanos(1_000_000);
/// A thread that takes longer than this to read the wall clock was interrupted, and reads it again.
const UNINTERRUPTED: Nanos = Nanos(50_000);
/// A thread reads the wall clock so many times at most, in case that clock is always so slow.
const WALL_TRIES: usize = 4;
/// The bit of [`Watch::noted`] which says that the counter has fallen back.
const FAILED: u64 = 1 << 63;

/// The clocks that a watch compares.
pub(crate) trait Sources {
    fn counter(&self) -> Nanos;
    /// The system's monotonic clock.
    fn os(&self) -> Nanos;
    fn wall(&self) -> Nanos;
}

#[derive(Default)]
pub(crate) struct Watch {
    /// One of two things, as the top bit says:
    ///
    /// | [`FAILED`] | The other 63 bits |
    /// |---|---|
    /// | Clear | A recent reading of the counter |
    /// | Set | What to add to the OS clock, so that time goes on from the last noted reading |
    ///
    /// It is raised with Release and loaded with Acquire, so a thread that finds it recent finds a recent
    /// offset too.
    noted: AtomicU64,
    /// The wall clock less the counter, wrapping. A decision loads it Relaxed: `noted` publishes it.
    wall_offset: AtomicU64,
}

impl Watch {
    #[cfg(not(loom))]
    pub(super) const fn new() -> Self {
        Self { noted: AtomicU64::new(0), wall_offset: AtomicU64::new(0) }
    }

    #[inline(always)]
    pub(super) fn has_failed(&self) -> bool {
        self.noted.load(Relaxed) >= FAILED
    }

    /// Whether `reading` can be used with no [`Watch::check`].
    #[inline(always)]
    pub(crate) fn expects(&self, reading: Nanos) -> bool {
        reading.0.wrapping_sub(self.noted.load(Acquire)) < NOTED_EVERY.0
    }

    /// The wall time at a `reading` that this has just expected or checked. The counter has not failed.
    #[inline(always)]
    pub(crate) fn wall_at(&self, reading: Nanos) -> Nanos {
        Nanos(reading.0.wrapping_add(self.wall_offset.load(Relaxed)))
    }

    /// Returns the time, and notes either the reading or that the counter has fallen back.
    ///
    /// The counter is read after `noted`, so a thread that has stalled does not take its own old reading
    /// for a failure.
    pub(crate) fn check(&self, sources: &impl Sources) -> Nanos {
        loop {
            let noted = self.noted.load(Acquire);
            if noted >= FAILED {
                return sources.os().plus(Nanos(noted - FAILED));
            }
            let reading = sources.counter();
            if reading.plus(JITTER).0 >= noted {
                self.renew_wall_offset(sources);
                self.noted.fetch_max(reading.0.min(FAILED - 1), Release);
                return reading;
            }
            let failed = FAILED + Nanos(noted).since(sources.os()).0;
            // Relaxed: the offset is not used from here on.
            _ = self.noted.compare_exchange(noted, failed, Relaxed, Relaxed);
        }
    }

    /// A thread that stalls with its measurement must not overwrite a newer one, and one that finds
    /// another's must not trust it to be newer than its own. So the loser of a swap measures again.
    fn renew_wall_offset(&self, sources: &impl Sources) {
        let measure = |_| Some(measure_wall_offset(sources));
        // Each swap releases and each load acquires, so a measurement comes after the one that it replaces.
        _ = self.wall_offset.fetch_update(AcqRel, Acquire, measure);
    }
}

/// The counter is read last, so the offset errs only towards an earlier wall time.
fn measure_wall_offset(sources: &impl Sources) -> u64 {
    let mut offset = 0;
    for _ in 0..WALL_TRIES {
        let before = sources.counter();
        let wall = sources.wall();
        let after = sources.counter();
        offset = wall.0.wrapping_sub(after.0);
        if after.since(before) < UNINTERRUPTED {
            break;
        }
    }
    offset
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// The counter, the OS clock and the wall clock, in milliseconds.
    struct At(u64, u64, u64);

    fn millis(count: u64) -> Nanos {
        Nanos(count * 1_000_000)
    }

    impl Sources for At {
        fn counter(&self) -> Nanos {
            millis(self.0)
        }

        fn os(&self) -> Nanos {
            millis(self.1)
        }

        fn wall(&self) -> Nanos {
            millis(self.2)
        }
    }

    fn read(watch: &Watch, at: At) -> Nanos {
        if watch.expects(at.counter()) { at.counter() } else { watch.check(&at) }
    }

    #[test]
    fn after_the_counter_restarts_time_goes_on_by_the_os_clock() {
        let watch = Watch::new();
        let read = |counter, os| read(&watch, At(counter, os, 0));
        assert_eq!([read(500, 0), read(4_100, 3_600)], [500, 4_100].map(millis));
        assert!(!watch.has_failed());
        // It stays with the OS clock, also once the counter has caught up.
        let later = [read(0, 3_600), read(7, 3_607), read(4_100, 7_700)];
        assert_eq!(later, [4_100, 4_107, 8_200].map(millis));
        assert!(watch.has_failed());
    }

    #[test]
    fn a_step_of_the_wall_clock_is_noticed_within_5_ms() {
        let watch = Watch::new();
        let wall = |counter, wall| watch.wall_at(read(&watch, At(counter, 0, wall)));
        assert_eq!([wall(100, 9_000), wall(102, 9_002)], [9_000, 9_002].map(millis));
        assert_eq!([wall(104, 50_004), wall(105, 50_005)], [9_004, 50_005].map(millis));
        assert_eq!([wall(109, 9), wall(110, 10)], [50_009, 10].map(millis));
    }
}
