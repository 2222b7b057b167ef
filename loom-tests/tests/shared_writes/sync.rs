//! Stands in for tickgate's `sync` module, and counts what this thread does with it.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ptr,
    sync::{LockResult, atomic},
};
pub use std::{
    sync::{
        MutexGuard, OnceLock,
        atomic::{Ordering, fence},
    },
    thread::yield_now,
};

use crate::base::threads;

/// Two lines of 64 bytes, because x86 processors fetch them in pairs.
const LINE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Stores and read-modify-writes, failed ones too.
    pub writes: u64,
    /// Writes to a line that another core has touched since the writer last wrote to it.
    pub shared_writes: u64,
    pub locks: u64,
}

#[derive(Default)]
struct Meter {
    counts: Counts,
    /// For each line, a bit for each core that has a copy of it.
    copies: BTreeMap<usize, u64>,
}

thread_local! {
    static METER: RefCell<Meter> = RefCell::default();
}

pub fn measure(work: impl FnOnce()) -> Counts {
    METER.with_borrow_mut(|meter| meter.counts = Counts::default());
    work();
    METER.with_borrow(|meter| meter.counts)
}

#[derive(Debug, Default)]
pub struct AtomicU64(atomic::AtomicU64);

/// Forwards read-modify-writes that take one value.
macro_rules! forward {
    ($($method:ident),+) => {$(
        pub fn $method(&self, value: u64, order: Ordering) -> u64 {
            self.written().$method(value, order)
        }
    )+};
}

impl AtomicU64 {
    pub fn new(value: u64) -> Self {
        Self(atomic::AtomicU64::new(value))
    }

    fn line(&self) -> usize {
        ptr::from_ref(self).addr() / LINE_BYTES
    }

    fn written(&self) -> &atomic::AtomicU64 {
        METER.with_borrow_mut(|meter| {
            let writer = 1 << threads::core();
            let copies = meter.copies.insert(self.line(), writer).unwrap_or(0);
            meter.counts.writes += 1;
            meter.counts.shared_writes += u64::from(copies & !writer != 0);
        });
        &self.0
    }

    pub fn load(&self, order: Ordering) -> u64 {
        METER.with_borrow_mut(|meter| {
            *meter.copies.entry(self.line()).or_default() |= 1 << threads::core();
        });
        self.0.load(order)
    }

    pub fn store(&self, value: u64, order: Ordering) {
        self.written().store(value, order);
    }

    forward!(swap, fetch_add, fetch_sub, fetch_or, fetch_and, fetch_max, fetch_min);

    pub fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        self.written().compare_exchange(old, new, success, failure)
    }

    pub fn fetch_update(
        &self,
        success: Ordering,
        failure: Ordering,
        mut update: impl FnMut(u64) -> Option<u64>,
    ) -> Result<u64, u64> {
        // With one thread, the first try cannot lose.
        let old = self.load(failure);
        self.compare_exchange(old, update(old).ok_or(old)?, success, failure)
    }
}

#[derive(Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        METER.with_borrow_mut(|meter| meter.counts.locks += 1);
        self.0.lock()
    }

    /// It never waits, so it is not counted.
    pub fn try_lock(&self) -> std::sync::TryLockResult<MutexGuard<'_, T>> {
        self.0.try_lock()
    }
}

pub fn zeroed(len: usize) -> Option<Box<[AtomicU64]>> {
    Some((0..len).map(|_| AtomicU64::new(0)).collect())
}
