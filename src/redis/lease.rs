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
        Word(self.ends.0 / TICK.0 * RADIX + self.units)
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
    /// The units taken at once, or the refusal.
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

/// The right to fetch a key's next lease.
pub(super) struct Turn<'a> {
    _guard: tokio::sync::MutexGuard<'a, ()>,
    pub(super) waited: bool,
}

pub(super) struct Leases<C> {
    table: Table<C>,
    desks: Box<[Desk]>,
    pub(super) batch: Units,
}

impl<C: Clock> Leases<C> {
    pub(super) fn new(batch: Units, max_keys: usize, clock: C) -> Result<Self, RedisError> {
        let rule = Policy::fixed_window(Rate::new(RADIX, Duration::from_nanos(TICK.0)));
        let table = table_for(max_keys, rule.map_err(RedisError::new)?, WhenFull::default(), clock)
            .map_err(RedisError::new)?;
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

    /// Takes the key's whole lease, unless it has `cost` units or more.
    pub(super) fn take_below(&self, key: KeyHash, cost: Units) -> Lease {
        self.table.apply(key, move |state: &State| match Lease::of(state) {
            lease if lease.units < cost => (Word::REST, lease),
            _ => (state.word, Lease::default()),
        })
    }

    /// Keeps the larger of `lease` and the key's own, so a key never holds more than a batch.
    pub(super) fn deposit(&self, key: KeyHash, lease: Lease) {
        self.table.apply(key, move |state: &State| {
            (if lease.units > Lease::of(state).units { lease.word() } else { state.word }, ())
        });
    }

    pub(super) async fn turn(&self, key: KeyHash) -> Turn<'_> {
        let turn = &self.desk(key).turn;
        match turn.try_lock() {
            Ok(guard) => Turn { _guard: guard, waited: false },
            Err(_) => Turn { _guard: turn.lock().await, waited: true },
        }
    }

    /// Whether the last round trip found nothing to take at once.
    pub(super) fn was_dry(&self, key: KeyHash) -> bool {
        self.recall(key).is_some_and(|(memo, _)| memo.verdict.unwrap_or(0) == 0)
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
        // The retry time holds only for the same request. With no line, patience is no part of it.
        let is_same = cost == memo.cost && (max_wait == memo.max_wait || denied.may_ask_again());
        (is_same && age < denied.wait)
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
