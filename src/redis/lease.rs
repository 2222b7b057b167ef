//! Units that were paid for in Redis and are spent here, and the last thing that Redis said.
//!
//! A lease is a word in an ordinary table of keys, so it is spent by the same compare-and-swap as
//! any local limit. The table's rule is a fixed window of 1 ms, and the word is a reservation in
//! it: the window is the millisecond at which the lease ends, and the use is what is left. So a
//! lease that has ended frees its slot, and a full table drops the lease that ends first.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use super::RedisError;
use crate::{
    algorithm::State,
    clock::Clock,
    decision::{Denied, Standing},
    keyed::{WhenFull, builder::table_for, table::Table},
    policy::{Policy, Rate},
    store::{KeyHash, Store},
    units::{Nanos, Units, Word},
};

/// How long a lease, and a remembered refusal, lasts at most.
pub(super) const LIFETIME: Nanos = Nanos(1_000_000_000);
pub(super) const MAX_BATCH: Units = 1_000_000;

const TICK: Nanos = Nanos(1_000_000);
/// The window's limit: above any lease, and a power of two.
const RADIX: Units = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(super) struct Lease {
    pub(super) units: Units,
    /// Stored rounded down to a tick.
    pub(super) ends: Nanos,
}

impl Lease {
    #[inline]
    fn of(state: &State) -> Self {
        let lease =
            Self { units: state.word.0 % RADIX, ends: Nanos(state.word.0 / RADIX * TICK.0) };
        if state.now < lease.ends { lease } else { Self::default() }
    }

    fn word(self) -> Word {
        if self.units == 0 { Word::REST } else { Word(self.ends.0 / TICK.0 * RADIX + self.units) }
    }
}

/// Redis's last answer for a key.
#[derive(Clone, Copy)]
pub(super) struct Memo {
    pub(super) key: KeyHash,
    /// When the call was sent.
    pub(super) at: Nanos,
    pub(super) cost: Units,
    pub(super) max_wait: Nanos,
    /// The units taken, or the refusal.
    pub(super) verdict: Result<Units, Denied>,
    pub(super) standing: Standing,
}

/// Keys that hash alike share one. That costs them round trips, and nothing else.
#[derive(Default)]
struct Desk {
    /// Held while fetching, so that a crowd which finds a lease empty makes one round trip.
    turn: tokio::sync::Mutex<()>,
    memo: Mutex<Option<Memo>>,
}

pub(super) struct Leases<C> {
    table: Table<C>,
    desks: Box<[Desk]>,
    batch: Units,
}

impl<C: Clock> Leases<C> {
    pub(super) fn new(batch: Units, max_keys: usize, clock: C) -> Result<Self, RedisError> {
        let rule = Policy::fixed_window(Rate::new(RADIX, Duration::from_nanos(TICK.0)));
        let table =
            table_for(max_keys, rule.map_err(RedisError::new)?, WhenFull::default(), clock)?;
        let mut desks = Vec::new();
        desks.try_reserve_exact(max_keys).map_err(RedisError::new)?;
        desks.resize_with(max_keys, Desk::default);
        Ok(Self { table, desks: desks.into(), batch })
    }

    pub(super) fn now(&self) -> Nanos {
        self.table.engine().now()
    }

    /// Pays `cost` from the lease of `key`, and returns what is left. Lock-free.
    #[inline]
    pub(super) fn spend(&self, key: KeyHash, cost: Units) -> Option<Units> {
        self.table.apply(key, move |state: &State| match Lease::of(state).units.checked_sub(cost) {
            Some(left) => (Word(state.word.0 - cost), Some(left)),
            None => (state.word, None),
        })
    }

    /// Puts `lease` in the place of the key's own, which it returns.
    pub(super) fn swap(&self, key: KeyHash, lease: Lease) -> Lease {
        self.table.apply(key, move |state: &State| (lease.word(), Lease::of(state)))
    }

    pub(super) async fn turn(&self, key: KeyHash) -> tokio::sync::MutexGuard<'_, ()> {
        self.desk(key).turn.lock().await
    }

    /// How many units to fetch for a request of `cost`. It doubles while leases are used up in
    /// time, so that a quiet key does not pay for a batch that it never uses.
    pub(super) fn appetite(&self, key: KeyHash, cost: Units) -> Units {
        let last = self.recall(key).and_then(|(memo, _)| memo.verdict.ok()).unwrap_or(0);
        (2 * last).min(self.batch).max(cost)
    }

    /// The refusal that Redis would repeat, if it is remembered.
    pub(super) fn refusal(
        &self,
        key: KeyHash,
        cost: Units,
        max_wait: Nanos,
    ) -> Option<(Denied, Standing)> {
        let (memo, age) = self.recall(key)?;
        let denied = memo.verdict.err()?;
        (cost >= memo.cost && max_wait <= memo.max_wait && age < denied.wait)
            .then(|| (denied.with_wait(denied.wait.since(age)), memo.standing.aged(age)))
    }

    /// Where the limit stood in Redis, if that is remembered.
    pub(super) fn standing(&self, key: KeyHash) -> Option<Standing> {
        self.recall(key).map(|(memo, age)| memo.standing.aged(age))
    }

    pub(super) fn remember(&self, memo: Memo) {
        *self.memo(memo.key) = Some(memo);
    }

    pub(super) fn forget(&self, key: KeyHash) {
        self.memo(key).take_if(|memo| memo.key == key);
    }

    /// The key's memo and its age, while it lasts.
    fn recall(&self, key: KeyHash) -> Option<(Memo, Nanos)> {
        let memo = self.memo(key).filter(|memo| memo.key == key)?;
        let age = self.now().since(memo.at);
        (age < LIFETIME).then_some((memo, age))
    }

    fn memo(&self, key: KeyHash) -> MutexGuard<'_, Option<Memo>> {
        self.desk(key).memo.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn desk(&self, key: KeyHash) -> &Desk {
        &self.desks[((u128::from(key.0) * self.desks.len() as u128) >> 64) as usize]
    }
}
