//! The clock that the counter is calibrated against.
//!
//! While a time daemon corrects an offset, as it does after a boot, Linux runs its monotonic clock up to 8%
//! too fast or too slow. A calibration at that moment would keep the error for good. The raw clock is never
//! slewed, and neither is the monotonic clock of macOS or Windows.

use crate::base::Nanos;

#[cfg(all(target_os = "linux", not(miri)))]
#[allow(unsafe_code, reason = "std does not offer this clock")]
pub(super) fn now() -> Nanos {
    // SAFETY: zeros are a valid `timespec`, and the call writes nothing but that. If it fails, this clock
    // stands still, and the counter is not used.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &raw mut time);
        time
    };
    Nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

#[cfg(not(all(target_os = "linux", not(miri))))]
pub(super) fn now() -> Nanos {
    super::system::monotonic_time()
}
