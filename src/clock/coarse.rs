//! The system's coarse clock. It moves only when the kernel's timer ticks, and takes a third as long
//! to read as the counter. It is used only on Linux.

use std::{sync::LazyLock, time::Duration};

/// With a longer tick, an answer that lasts for one could be over 10 ms old.
const LONGEST_TICK: Duration = Duration::from_millis(5);

/// Names one tick of the coarse clock. Two readings are equal if it has not ticked in between.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tick(pub(crate) u64);

impl Tick {
    /// Whether this system has such a clock, and it ticks often enough.
    pub(crate) fn is_short() -> bool {
        static IS_SHORT: LazyLock<bool> =
            LazyLock::new(|| system::tick_length().is_some_and(|tick| tick <= LONGEST_TICK));
        *IS_SHORT
    }

    /// The current tick. It means something only if [`Tick::is_short`] is true.
    #[inline(always)]
    pub(crate) fn now() -> Self {
        system::tick()
    }
}

#[cfg(all(target_os = "linux", not(miri)))]
#[allow(unsafe_code, reason = "std does not offer this clock")]
mod system {
    use std::{mem, time::Duration};

    use super::Tick;

    pub(super) fn tick_length() -> Option<Duration> {
        // SAFETY: zeros are a valid `timespec`, and the call writes nothing but that.
        let (status, length) = unsafe {
            let mut length: libc::timespec = mem::zeroed();
            (libc::clock_getres(libc::CLOCK_MONOTONIC_COARSE, &raw mut length), length)
        };
        (status == 0).then(|| Duration::new(length.tv_sec as u64, length.tv_nsec as u32))
    }

    #[inline(always)]
    pub(super) fn tick() -> Tick {
        // SAFETY: as above. The call cannot fail for a clock that has a resolution.
        let time = unsafe {
            let mut time: libc::timespec = mem::zeroed();
            libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &raw mut time);
            time
        };
        Tick((time.tv_sec as u64) << 32 | time.tv_nsec as u64)
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod system {
    use std::time::Duration;

    use super::Tick;

    pub(super) fn tick_length() -> Option<Duration> {
        None
    }

    pub(super) fn tick() -> Tick {
        Tick(0)
    }
}
