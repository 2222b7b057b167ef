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
        self.is_set.load(Ordering::Acquire).then(|| self.value.get()).flatten()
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

pub fn zeroed(len: usize) -> Option<Box<[AtomicU64]>> {
    Some((0..len).map(|_| AtomicU64::new(0)).collect())
}
