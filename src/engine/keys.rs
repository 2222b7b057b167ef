//! What a store with keys has: a table with a word for each key, and what goes with that table.
//!
//! An idle key equals an absent one, so it may lose its slot.

use std::{collections::HashMap, sync::PoisonError};

use super::shared::SharedWords;
use crate::{
    base::{
        Nanos,
        sync::{AtomicU64, Ordering::Relaxed},
    },
    table::{KeyHash, Table, Values},
};

/// What happens to a new key when all the slots that it may use belong to keys in debt.
///
/// None of the choices drops a pause, or takes the slot of a key that has waiters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// Let it share a limit with a few other new keys, chosen by its hash. No key passes more than
    /// its policy allows, but one may be refused for what a stranger has used in this period or the
    /// last. A key that calls often gets the slot of one that owes less. Counted by
    /// [`Stats::shared`](crate::Stats::shared).
    #[default]
    Share,
    /// Forget the one that owes least. A flood can then free any key that owes no more than the
    /// flood's own do. Counted by [`Stats::keys_forgotten`](crate::Stats::keys_forgotten).
    ForgetLeast,
    /// Refuse the new key until one of them is idle. A `charge` for it is not recorded, and
    /// returns that wait. Counted by [`Stats::keys_refused`](crate::Stats::keys_refused).
    RefuseNew,
}

/// The bit of a key's mark which says that the key has its name, and all that it had to inherit.
pub(crate) const NAMED: u64 = 1;
/// One refusal, in a key's mark.
const REFUSAL: u64 = 2 * NAMED;

pub(crate) struct Keys {
    pub(crate) table: Table,
    pub(crate) shared: SharedWords,
    pub(super) when_full: WhenFull,
    pub(super) max_keys: usize,
    /// If the limiter keeps its keys, each key that has a name has a *mark* here: its count of
    /// refusals, above the bit [`NAMED`].
    pub(crate) marks: Option<Values>,
    /// If the limiter keeps its keys, this counts the long-lived handles of each. A key that has
    /// one keeps its name while it is idle.
    handles_by_key: std::sync::Mutex<HashMap<KeyHash, usize>>,
    /// For each of some groups of keys, the latest time at which one of them lost its slot. A key that
    /// comes back starts no earlier, or a backward step would let it earn the same time twice. There
    /// are no groups if the clock never steps back.
    ///
    /// Relaxed: it is raised before the slot changes hands, and loaded after that was seen.
    forgotten_at: Box<[AtomicU64]>,
    /// Until this time the table is taken to be full. Relaxed: it only shortens a search.
    seems_full_until: AtomicU64,
}

impl Keys {
    pub(crate) fn new(table: Table, max_keys: usize, when_full: WhenFull) -> Self {
        Self {
            table,
            shared: SharedWords::new(max_keys),
            when_full,
            max_keys,
            marks: None,
            handles_by_key: Default::default(),
            forgotten_at: Box::default(),
            seems_full_until: AtomicU64::new(0),
        }
    }

    pub(super) fn prepare_for_steps_back(&mut self) {
        self.forgotten_at = (0..self.table.locks()).map(|_| AtomicU64::new(0)).collect();
    }

    /// Counts a refusal for a key that has a mark. It takes no lock, unless that mark is being
    /// moved.
    #[inline]
    pub(super) fn count_refusal(&self, key: KeyHash) {
        #[inline(never)]
        fn count(marks: &Values, key: KeyHash) {
            marks.update(key, |mark| if mark > 0 { mark + REFUSAL } else { 0 });
        }
        if let Some(marks) = &self.marks {
            count(marks, key);
        }
    }

    fn handles_by_key(&self) -> std::sync::MutexGuard<'_, HashMap<KeyHash, usize>> {
        // No code of a user's runs under the lock.
        self.handles_by_key.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a long-lived handle for `key`, which owes a call to [`Keys::remove_handle`].
    pub(crate) fn add_handle(&self, key: KeyHash) {
        if self.marks.is_some() {
            *self.handles_by_key().entry(key).or_default() += 1;
        }
    }

    pub(crate) fn remove_handle(&self, key: KeyHash) {
        if self.marks.is_some() {
            let mut handles_by_key = self.handles_by_key();
            match handles_by_key.get_mut(&key) {
                Some(handles @ 2..) => *handles -= 1,
                _ => _ = handles_by_key.remove(&key),
            }
        }
    }

    pub(crate) fn has_handles(&self, key: KeyHash) -> bool {
        self.handles_by_key().contains_key(&key)
    }

    pub(crate) fn refusals(&self, key: KeyHash) -> u64 {
        self.marks.as_ref().map_or(0, |marks| marks.get(key) / REFUSAL)
    }

    #[inline(always)]
    fn forgetting_of(&self, key: KeyHash) -> Option<&AtomicU64> {
        self.forgotten_at.get(key.among(self.forgotten_at.len()))
    }

    /// Notes that `key` is about to lose its slot, having been judged at `now`.
    #[inline(always)]
    pub(super) fn forget_at(&self, key: KeyHash, now: Nanos) {
        if let Some(forgotten_at) = self.forgetting_of(key) {
            forgotten_at.fetch_max(now.0, Relaxed);
        }
    }

    /// The time that `key` starts from, if it has no slot and the clock reads `now`.
    #[inline(always)]
    pub(super) fn earliest_for(&self, key: KeyHash, now: Nanos) -> Nanos {
        match self.forgetting_of(key) {
            Some(forgotten_at) => {
                now.max(Nanos(forgotten_at.load(Relaxed))).max(self.shared.latest())
            }
            None => now,
        }
    }

    /// Whether a search has lately found no room for a key that could share.
    #[inline(always)]
    pub(super) fn seems_full(&self, now: Nanos) -> bool {
        now.0 < self.seems_full_until.load(Relaxed)
    }

    pub(super) fn set_seems_full_until(&self, end: Nanos) {
        self.seems_full_until.store(end.0, Relaxed);
    }
}
