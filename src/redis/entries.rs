//! What this process knows of each key: its last state, its lease and its queue.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use super::{
    lease::RemoteLease,
    lock,
    order::{RemoteOp, Reply},
    program::Program,
    queue::KeyQueue,
};
use crate::{
    base::{Nanos, Owed, Units, threads},
    table::KeyHash,
};

/// With so many stripes, threads seldom meet on one lock.
const STRIPES_A_CORE: usize = 4;
/// A limiter for few keys has fewer stripes, so that each has room for this many.
const MIN_KEYS_A_STRIPE: usize = 128;

/// What Redis last said of a key, so that an outage does not start from nothing. The times are on the
/// limiter's clock.
#[derive(Clone, Copy, Default)]
pub(super) struct LastHeard {
    /// The part of the limit that was used. All of it counts as one whole unit of [`Owed`].
    pub(super) share: u128,
    pub(super) idle_at: Nanos,
    pub(super) paused_until: Nanos,
}

impl LastHeard {
    pub(super) fn note(&mut self, reply: &Reply, now: Nanos) {
        self.paused_until = now.plus(reply.paused_for);
        // Under `unlimited` or `closed`, a status does not show the use.
        if !reply.status.rule.is_override() {
            let level = reply.status.level();
            let limit = reply.status.rule.limit();
            let used = limit.saturating_sub(level.remaining);
            self.share = Owed::whole(used).0 / u128::from(limit);
            self.idle_at = now.plus(level.reset_after);
        }
    }

    pub(super) fn is_idle(&self, now: Nanos) -> bool {
        self.idle_at.max(self.paused_until) <= now
    }
}

/// All that this process keeps for one key.
#[derive(Default)]
pub(super) struct Entry {
    pub(super) last_heard: LastHeard,
    pub(super) lease: Option<Box<RemoteLease>>,
    /// The key has a queue for as long as that has a driver.
    pub(super) queue: Option<Box<KeyQueue>>,
    /// The costs of the newcomers who are asking Redis whether they may wait.
    pub(super) arriving: u128,
    /// The permits that callers in this process have.
    pub(super) held: Units,
    /// Whether Redis may still count waiters who have left, or permits that have been dropped.
    pub(super) is_overcounted: bool,
    /// As [`Extras::backdate_until`](crate::algorithm::Extras::backdate_until).
    pub(super) backdate_until: Nanos,
}

impl Entry {
    /// The costs of all who wait or are about to.
    pub(super) fn queued(&self) -> Units {
        let waiting = self.queue.as_ref().map_or(0, |queue| queue.waiting.units());
        (u128::from(waiting) + self.arriving).try_into().unwrap_or(Units::MAX)
    }

    /// Tells the lease and the queue that `op` changes the key in Redis.
    pub(super) fn note_change(&mut self, op: RemoteOp, now: Nanos) {
        if let Some(lease) = &mut self.lease {
            match op {
                RemoteOp::Reset => lease.forget(now),
                RemoteOp::Pause(_) => lease.end(now),
                _ => lease.forget_refusal(),
            }
        }
        if let Some(queue) = &mut self.queue {
            queue.note_change();
        }
    }

    /// Whether a waiter or a permit depends on the entry, so that it must not be forgotten.
    fn is_in_use(&self) -> bool {
        self.queue.is_some() || self.arriving > 0 || self.held > 0
    }

    /// Whether nothing is lost if the entry is forgotten.
    fn is_idle(&self, now: Nanos) -> bool {
        let has_lease = self.lease.as_ref().is_some_and(|lease| lease.lasts(now));
        !self.is_in_use() && self.last_heard.is_idle(now) && !has_lease
    }
}

/// The keys that share a lock.
pub(super) struct Stripe {
    /// The limiter's program. Each stripe has it, so that no one lock serves all keys.
    pub(super) program: Arc<Program>,
    pub(super) entries: HashMap<KeyHash, Entry>,
    max_keys: usize,
}

/// The order in which a full stripe forgets keys, the least first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ForgettingRank {
    share: u128,
    idle_at: Nanos,
    key: KeyHash,
}

impl Stripe {
    /// The program that now holds for a key which has come with `program`. A key's own program stays, and
    /// the limiter's may have changed since.
    pub(super) fn current(&self, program: &Arc<Program>) -> Arc<Program> {
        Arc::clone(if program.is_own { program } else { &self.program })
    }

    /// The entry of `key`, which is made if there is none.
    pub(super) fn entry(&mut self, key: KeyHash, now: Nanos) -> &mut Entry {
        let is_full = self.entries.len() >= self.max_keys.min(self.entries.capacity());
        if is_full && !self.entries.contains_key(&key) {
            self.make_room(now);
        }
        self.entries.entry(key).or_default()
    }

    /// Forgets the idle keys and, if that is not enough, the quarter that have used least. Either way
    /// many insertions pass before the next call.
    fn make_room(&mut self, now: Nanos) {
        self.entries.retain(|_, entry| !entry.is_idle(now));

        let mut ranks = self.ranks_of_unused_keys();
        let kept = self.max_keys - self.max_keys.div_ceil(4);
        let excess = ranks.len().saturating_sub(kept);
        if excess > 0 {
            ranks.select_nth_unstable(excess - 1);
            for rank in &ranks[..excess] {
                self.entries.remove(&rank.key);
            }
        }

        // Keys that are in use are kept beyond the ceiling.
        let len = self.entries.len();
        self.max_keys = self.max_keys.max(2 * len.saturating_sub(ranks.len()));
        self.entries.reserve(len.min(self.max_keys.saturating_sub(len)));
    }

    fn ranks_of_unused_keys(&self) -> Vec<ForgettingRank> {
        let mut ranks = Vec::new();
        for (&key, entry) in &self.entries {
            if !entry.is_in_use() {
                let LastHeard { share, idle_at, .. } = entry.last_heard;
                ranks.push(ForgettingRank { share, idle_at, key });
            }
        }
        ranks
    }
}

/// The entries of all keys of a limiter.
pub(super) struct Entries(Box<[Mutex<Stripe>]>);

impl Entries {
    pub(super) fn new(program: Program, max_keys: usize) -> Self {
        let program = Arc::new(program);
        let count = (max_keys / MIN_KEYS_A_STRIPE).clamp(1, STRIPES_A_CORE * threads::cores());
        let stripe = || Stripe {
            program: Arc::clone(&program),
            entries: HashMap::new(),
            max_keys: max_keys.div_ceil(count),
        };
        Self((0..count).map(|_| Mutex::new(stripe())).collect())
    }

    /// Locks the stripe that `key` belongs to.
    #[inline]
    pub(super) fn lock(&self, key: KeyHash) -> MutexGuard<'_, Stripe> {
        lock(&self.0[key.among(self.0.len())])
    }

    /// Locks all stripes. The order is always the same, so two callers cannot deadlock.
    pub(super) fn lock_all(&self) -> Vec<MutexGuard<'_, Stripe>> {
        self.0.iter().map(lock).collect()
    }

    /// Runs `work` on the entry of `key`, if it has one.
    #[inline]
    pub(super) fn with<T>(&self, key: KeyHash, work: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.lock(key).entries.get_mut(&key).map(work)
    }

    /// Runs `work` on the queue of `key`, if it has one.
    pub(super) fn with_queue<T>(
        &self,
        key: KeyHash,
        work: impl FnOnce(&mut KeyQueue) -> T,
    ) -> Option<T> {
        self.lock(key).entries.get_mut(&key)?.queue.as_deref_mut().map(work)
    }
}
