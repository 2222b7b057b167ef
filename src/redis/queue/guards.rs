//! The guards that keep a queue's counts right when a caller's future is dropped.

use tokio::time::Instant;

use crate::{
    base::{Ticket, Units},
    redis::entries::Entries,
    table::KeyHash,
};

/// A newcomer that is asking Redis whether it may wait. `Drop` takes its cost off `Entry::arriving`.
pub(in crate::redis) struct Arrival<'a> {
    entries: &'a Entries,
    key: KeyHash,
    pub(super) cost: Units,
    /// Its place in the queue, should it come to wait.
    pub(super) ticket: Ticket,
    pub(super) since: Instant,
    /// Until it has a reply, Redis may have counted it as waiting without its knowledge.
    has_reply: bool,
}

impl<'a> Arrival<'a> {
    /// The entry of `key` must already count `cost` as arriving.
    pub(super) fn new(entries: &'a Entries, key: KeyHash, cost: Units) -> Self {
        Self { entries, key, cost, ticket: Ticket::draw(), since: Instant::now(), has_reply: false }
    }

    pub(in crate::redis) fn note_reply(&mut self) {
        self.has_reply = true;
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        self.entries.with(self.key, |entry| {
            entry.arriving -= u128::from(self.cost);
            if !self.has_reply {
                entry.is_overcounted = true;
            }
        });
    }
}

/// A place in a queue. `Drop` takes the waiter out, if it is still there, and has the driver tell Redis.
pub(in crate::redis) struct PlaceInQueue<'a> {
    pub(super) entries: &'a Entries,
    pub(super) key: KeyHash,
    pub(super) ticket: Ticket,
}

impl Drop for PlaceInQueue<'_> {
    fn drop(&mut self) {
        // The waiter is dropped after the lock is released.
        let _waiter = self.entries.with(self.key, |entry| {
            let queue = entry.queue.as_mut()?;
            let waiter = queue.waiting.remove(self.ticket)?;
            entry.is_overcounted = true;
            queue.wake_driver();
            Some(waiter)
        });
    }
}
