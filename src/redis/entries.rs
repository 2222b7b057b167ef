//! What this process knows of each key: its last state, its lease and its queue.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use super::{lease::RemoteLease, lock, order::Reply, program::Program, queue::KeyQueue};
use crate::{
    base::{Nanos, Owed, Units},
    table::KeyHash,
};

/// Enough that threads seldom meet on one lock.
const STRIPES_A_CORE: usize = 4;

/// What Redis last said, so that an outage does not start from nothing. Times are the limiter's.
#[derive(Clone, Copy, Default)]
pub(super) struct Last {
    /// The part of the limit that was used, as a fraction of one unit.
    pub(super) share: u128,
    pub(super) idle_at: Nanos,
    pub(super) paused_until: Nanos,
}

impl Last {
    pub(super) fn note(&mut self, reply: &Reply, now: Nanos) {
        self.paused_until = now.plus(reply.paused_for);
        // A switch hides the use.
        if !reply.status.rule.is_switch() {
            let (level, limit) = (reply.status.level(), reply.status.rule.limit());
            self.share = Owed::whole(limit.saturating_sub(level.remaining)).0 / u128::from(limit);
            self.idle_at = now.plus(level.reset_after);
        }
    }

    pub(super) fn is_idle(&self, now: Nanos) -> bool {
        self.idle_at.max(self.paused_until) <= now
    }
}

#[derive(Default)]
pub(super) struct Entry {
    pub(super) last: Last,
    pub(super) lease: Option<Box<RemoteLease>>,
    /// The rest are about waiting. It has a queue for as long as that has a driver.
    pub(super) queue: Option<Box<KeyQueue>>,
    /// The costs of those who are asking whether they may wait.
    pub(super) arriving: u128,
    /// The permits that are out.
    pub(super) held: Units,
    /// Whether Redis may count some who have left, or permits that are back.
    pub(super) has_lost_waiters: bool,
    /// As [`Extras::behind_until`](crate::algorithm::Extras::behind_until).
    pub(super) behind_until: Nanos,
}

impl Entry {
    /// The costs of all who wait or are about to.
    pub(super) fn queued(&self) -> Units {
        let waiting = self.queue.as_ref().map_or(0, |queue| queue.waiting.units());
        (u128::from(waiting) + self.arriving).try_into().unwrap_or(Units::MAX)
    }

    fn has_waiters(&self) -> bool {
        self.queue.is_some() || self.arriving > 0 || self.held > 0
    }
}

/// The keys that share a lock.
pub(super) struct Stripe {
    /// The limiter's. Each stripe has it, so that no one lock serves all keys.
    pub(super) program: Arc<Program>,
    pub(super) entries: HashMap<KeyHash, Entry>,
    max_keys: usize,
}

impl Stripe {
    /// What a key goes by now that has come with `program`.
    pub(super) fn current(&self, program: &Arc<Program>) -> Arc<Program> {
        Arc::clone(if program.is_own { program } else { &self.program })
    }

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
        self.entries.retain(|_, it| {
            it.has_waiters()
                || !it.last.is_idle(now)
                || it.lease.as_ref().is_some_and(|it| it.lasts(now))
        });
        let rank = |(key, it): (&KeyHash, &Entry)| {
            (!it.has_waiters()).then_some((it.last.share, it.last.idle_at, *key))
        };
        let mut ranks: Vec<_> = self.entries.iter().filter_map(rank).collect();
        if let Some(excess @ 1..) =
            ranks.len().checked_sub(self.max_keys - self.max_keys.div_ceil(4))
        {
            ranks.select_nth_unstable(excess - 1);
            ranks[..excess].iter().for_each(|(.., key)| _ = self.entries.remove(key));
        }
        // Keys with waiters are kept beyond the ceiling.
        let len = self.entries.len();
        self.max_keys = self.max_keys.max(2 * (len - ranks.len().min(len)));
        self.entries.reserve(len.min(self.max_keys.saturating_sub(len)));
    }
}

pub(super) struct Entries(Box<[Mutex<Stripe>]>);

impl Entries {
    pub(super) fn new(program: Program, max_keys: usize) -> Self {
        let (program, stripes) = (
            Arc::new(program),
            (max_keys / 128).clamp(1, STRIPES_A_CORE * crate::base::threads::cores()),
        );
        let stripe = |_| {
            let (program, max_keys) = (Arc::clone(&program), max_keys.div_ceil(stripes));
            Mutex::new(Stripe { program, entries: HashMap::new(), max_keys })
        };
        Self((0..stripes).map(stripe).collect())
    }

    #[inline]
    pub(super) fn lock(&self, key: KeyHash) -> MutexGuard<'_, Stripe> {
        lock(&self.0[key.among(self.0.len())])
    }

    /// Always in the same order, so they can be held together.
    pub(super) fn lock_all(&self) -> Vec<MutexGuard<'_, Stripe>> {
        self.0.iter().map(lock).collect()
    }

    /// Runs `work` on the entry of `key`, if it has one.
    #[inline]
    pub(super) fn with<T>(&self, key: KeyHash, work: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.lock(key).entries.get_mut(&key).map(work)
    }
}
