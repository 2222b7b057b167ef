//! The operating system's wall clock and monotonic clock, on every platform.

use std::sync::LazyLock;
#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
pub(super) use std::time;

#[cfg(all(target_family = "wasm", target_os = "unknown"))]
pub(super) use web_time as time;

use crate::base::Nanos;

static ORIGIN: LazyLock<time::Instant> = LazyLock::new(time::Instant::now);

/// The time since the Unix epoch.
pub(crate) fn system_time() -> Nanos {
    time::UNIX_EPOCH.elapsed().map_or(Nanos::ZERO, Nanos::saturating_from)
}

/// The monotonic clock, counted from one origin for the whole process.
pub(super) fn monotonic_time() -> Nanos {
    Nanos::saturating_from(ORIGIN.elapsed())
}

/// Fixes the origin of [`monotonic_time`] now, so that no later reading has to wait for that.
pub(super) fn fix_monotonic_origin() {
    LazyLock::force(&ORIGIN);
}
