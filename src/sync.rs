//! The only import of atomics, locks and spin hints. `loom-tests` swaps this module for its own.

pub(crate) use std::{
    sync::{
        Mutex, MutexGuard, OnceLock,
        atomic::{AtomicU64, Ordering, fence},
    },
    thread::yield_now,
};

/// Stays off a contended cache line until it `is_done`, for so many spin hints at `most`.
#[inline]
pub(crate) fn spin_until(most: u32, mut is_done: impl FnMut() -> bool) {
    (0..most).inspect(|_| std::hint::spin_loop()).find(|_| is_done());
}
