//! Stands in for tickgate's `sync` module, with loom's types.

use std::ops::Deref;

pub use loom::{
    sync::{
        Mutex, MutexGuard,
        atomic::{self, Ordering, fence},
    },
    thread::yield_now,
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

    /// Stores `value` after every write so far, in the modification order.
    ///
    /// Loom orders a store only after the writes that its thread has seen. It leaves the store
    /// unordered with a racing read-modify-write, and lets later operations see either. No machine
    /// does that: the store is the later of the two. So this thread first sees the newest write.
    ///
    /// A swap would give the same order, but it continues a release sequence, which a store ends.
    /// That would hide a missing `Release`.
    ///
    /// One difference from a real store is left. An acquire *fence* later in this thread
    /// synchronises with the write that was overwritten, because loom counts that write as read.
    pub fn store(&self, value: u64, order: Ordering) {
        self.see_the_newest_write();
        // No other thread may write between the two steps. Loom runs the others before the first.
        loom::stop_exploring();
        self.0.store(value, order);
        loom::explore();
    }

    /// In loom, a compare-and-swap reads the newest write even when it fails, while a load may read
    /// an older one. One that fails adds nothing to the seven writes that loom remembers.
    fn see_the_newest_write(&self) {
        /// An arbitrary number. If the atomic does hold it, it is written back unchanged.
        const UNLIKELY: u64 = 0x6a09_e667_f3bc_c908;
        _ = self.0.compare_exchange(UNLIKELY, UNLIKELY, Ordering::Relaxed, Ordering::Relaxed);
    }
}

impl Deref for AtomicU64 {
    type Target = atomic::AtomicU64;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Std's cell, with the waiting and the ordering that loom cannot see in it.
pub struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    is_set: atomic::AtomicBool,
    setting: Mutex<()>,
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> OnceLock<T> {
    pub fn new() -> Self {
        Self { value: std::sync::OnceLock::new(), is_set: false.into(), setting: Mutex::new(()) }
    }

    pub fn get(&self) -> Option<&T> {
        if self.is_set.load(Ordering::Acquire) { self.value.get() } else { None }
    }

    pub fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let _setting = self.setting.lock().unwrap();
            if self.value.get().is_none() {
                let _ = self.value.set(init());
                self.is_set.store(true, Ordering::Release);
            }
            self.value.get().expect("it has just been set")
        })
    }
}

/// Allocates `len` atomics that hold zero.
pub fn zeroed(len: usize) -> Option<Box<[AtomicU64]>> {
    Some((0..len).map(|_| AtomicU64::new(0)).collect())
}
