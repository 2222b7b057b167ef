//! Stands in for tickgate's `sync` module, with loom's types.

use std::ops::Deref;

pub use loom::sync::{
    Mutex, MutexGuard,
    atomic::{self, Ordering, fence},
};

/// Loom's atomic, with a store that has a place in the modification order.
#[derive(Debug, Default)]
pub struct AtomicU64(atomic::AtomicU64);

impl AtomicU64 {
    pub fn new(value: u64) -> Self {
        Self(atomic::AtomicU64::new(value))
    }

    pub fn load(&self, order: Ordering) -> u64 {
        self.0.load(order)
    }

    /// Loom leaves a store unordered with a racing read-modify-write that did not read it, and
    /// lets later operations see either. No machine does that: the store is the later of the two.
    pub fn store(&self, value: u64, order: Ordering) {
        self.0.swap(value, order);
    }
}

impl Deref for AtomicU64 {
    type Target = atomic::AtomicU64;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The source pauses once where it waits for another thread, which loom must then run. A longer
/// pause is a backoff, and yielding there would hide the schedules in which nobody else runs.
pub fn spin(pauses: u32) {
    if pauses == 1 {
        loom::thread::yield_now();
    }
}
