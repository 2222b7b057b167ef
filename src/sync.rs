//! The only import of atomics, locks and spin hints. `loom-tests` swaps this module for its own.

pub(crate) use std::sync::{
    Mutex, MutexGuard,
    atomic::{AtomicU64, Ordering, fence},
};

/// Stays off a contended cache line for `pauses` spin hints.
#[inline]
pub(crate) fn spin(pauses: u32) {
    for _ in 0..pauses {
        std::hint::spin_loop();
    }
}
