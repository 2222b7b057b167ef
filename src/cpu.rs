//! Which core this thread runs on. Only speed depends on the answer.

use std::{cell::Cell, num::NonZero, sync::LazyLock, thread};

thread_local! {
    static CACHED: Cell<usize> = const { Cell::new(0) };
}

/// The core that this thread was on at its last [`refresh`].
#[inline]
pub(crate) fn current() -> usize {
    CACHED.get()
}

/// Looks the core up again. Slow paths call this, so that fast ones need not.
#[cold]
pub(crate) fn refresh() {
    #[cfg(test)]
    if PINNED.get() {
        return;
    }
    CACHED.set(look_up());
}

/// The number of cores that this process may use.
pub(crate) fn count() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    *COUNT
}

#[cfg(target_os = "linux")]
fn look_up() -> usize {
    // SAFETY: glibc and musl both define `int sched_getcpu(void)`. It takes no arguments and has
    // no preconditions, and it reports failure as -1.
    #[allow(unsafe_code)]
    unsafe extern "C" {
        safe fn sched_getcpu() -> std::ffi::c_int;
    }
    usize::try_from(sched_getcpu()).unwrap_or(0)
}

/// Without a core number, threads are numbered in order of arrival.
#[cfg(not(target_os = "linux"))]
fn look_up() -> usize {
    use crate::sync::{AtomicU64, Ordering::Relaxed};

    static ARRIVALS: AtomicU64 = AtomicU64::new(0);
    thread_local! {
        // Relaxed: nothing is published through the count.
        static NUMBER: usize = ARRIVALS.fetch_add(1, Relaxed) as usize;
    }
    NUMBER.with(|number| *number)
}

#[cfg(test)]
thread_local! {
    static PINNED: Cell<bool> = const { Cell::new(false) };
}

/// Makes this thread use the shard of `core`.
#[cfg(test)]
pub(crate) fn pin(core: usize) {
    PINNED.set(true);
    CACHED.set(core);
}
