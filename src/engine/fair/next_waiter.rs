//! What deciders know of the waiter who goes next, among those of all keys.

use crate::{
    algorithm::Point,
    base::{
        Units,
        sync::{AtomicU64, Ordering::Relaxed},
    },
    table::KeyHash,
};

/// The waiter who goes next. Keys that would start no earlier leave room for it, so that they cannot starve it.
#[derive(Clone, Copy)]
pub(crate) struct NextWaiter {
    pub(crate) key: KeyHash,
    pub(crate) start: Point,
    pub(crate) cost: Units,
}

/// Only the holder of the queues' lock writes it, and swaps the total's word afterwards. Relaxed: that word carries it.
/// A decider that races with a write may mix two waiters. It then leaves the wrong room for one call, and
/// takes no more than the total has.
#[derive(Default)]
pub(super) struct NextWaiterCell {
    key: AtomicU64,
    start: AtomicU64,
    /// This is 0 while nobody waits.
    cost: AtomicU64,
}

impl NextWaiterCell {
    pub(super) fn load(&self) -> NextWaiter {
        NextWaiter {
            key: KeyHash(self.key.load(Relaxed)),
            start: Point(self.start.load(Relaxed)),
            cost: self.cost.load(Relaxed),
        }
    }

    pub(super) fn store(&self, next: Option<NextWaiter>) {
        if let Some(NextWaiter { key, start, .. }) = next {
            self.key.store(key.0, Relaxed);
            self.start.store(start.0, Relaxed);
        }
        self.cost.store(next.map_or(0, |next| next.cost), Relaxed);
    }
}
