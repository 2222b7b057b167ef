//! Keys that have waiters and no slot. Whoever frees a slot moves their queues on.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{base::Ticket, table::KeyHash};

/// A key's block, whose slots it can have, and its place in the order of arrival.
pub(crate) type SlotRequest = (usize, Ticket);

#[derive(Default)]
pub(crate) struct Slotless {
    /// It is taken after the queues' lock, and no other is taken under it.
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
    pub(crate) fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// The caller owes the request to [`Slotless::remove`].
    pub(crate) fn add(&self, block: usize, key: KeyHash) -> SlotRequest {
        let (request, mut keys) = ((block, Ticket::draw()), self.keys());
        keys.insert(request, key);
        self.has_any.store(true, Relaxed);
        request
    }

    pub(crate) fn remove(&self, request: SlotRequest) {
        let mut keys = self.keys();
        keys.remove(&request);
        self.has_any.store(!keys.is_empty(), Relaxed);
    }

    /// The key that has waited longest for a slot in `block`.
    pub(crate) fn first_in(&self, block: usize) -> Option<KeyHash> {
        self.keys().range((block, Ticket(0))..(block + 1, Ticket(0))).next().map(|(_, key)| *key)
    }
}
