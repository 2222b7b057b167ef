//! Keys that have waiters and no slot. Whoever frees a slot moves their queues on.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{base::Ticket, table::KeyHash};

/// A key's place among those that wait for a slot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SlotRequest {
    /// The block of the table whose slots the key can have.
    block: usize,
    ticket: Ticket,
}

#[derive(Default)]
pub(super) struct Slotless {
    /// This lock is taken after the queues' lock, and no other is taken under it.
    keys: Mutex<BTreeMap<SlotRequest, KeyHash>>,
    /// Whether there are any. Relaxed, and not loom's: it only brings a wake-up forward. A waiter that it
    /// misses in a race looks again by its own timer.
    has_any: AtomicBool,
}

impl Slotless {
    fn keys(&self) -> MutexGuard<'_, BTreeMap<SlotRequest, KeyHash>> {
        // No code of a user's runs under the lock.
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(always)]
    pub(super) fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// The caller owes the request to [`Slotless::remove`].
    pub(super) fn add(&self, block: usize, key: KeyHash) -> SlotRequest {
        let request = SlotRequest { block, ticket: Ticket::draw() };
        let mut keys = self.keys();
        keys.insert(request, key);
        self.has_any.store(true, Relaxed);
        request
    }

    pub(super) fn remove(&self, request: SlotRequest) {
        let mut keys = self.keys();
        keys.remove(&request);
        self.has_any.store(!keys.is_empty(), Relaxed);
    }

    /// The key that has waited longest for a slot in `block`.
    pub(super) fn first_in(&self, block: usize) -> Option<KeyHash> {
        let start_of = |block| SlotRequest { block, ticket: Ticket(0) };
        self.keys().range(start_of(block)..start_of(block + 1)).next().map(|(_, key)| *key)
    }
}
