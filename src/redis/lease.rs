//! Units that were paid for in Redis and are spent here, and the last thing that Redis said.

use std::sync::{Mutex, MutexGuard};

use super::{RedisError, lock};
use crate::{
    algorithm::Status,
    clock::{Clock, Uptime},
    denied::Denied,
    local::keyed::builder::sized_for,
    table::{KeyHash, Value, Values},
    units::{Nanos, Units},
};

/// How long a lease, and a remembered refusal, lasts at most.
pub(super) const LIFETIME: Nanos = Nanos(1_000_000_000);
pub(super) const MAX_BATCH: Units = 1_000_000;

const TICK: Nanos = Nanos(1_000_000);
/// Above any lease, and a power of two.
const RADIX: Units = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(super) struct Lease {
    pub(super) units: Units,
    /// Stored rounded down to a tick.
    pub(super) ends: Nanos,
}

impl Lease {
    #[inline]
    fn of(value: Value, now: Nanos) -> Self {
        let lease = Self { units: value % RADIX, ends: Nanos(value / RADIX * TICK.0) };
        if now < lease.ends { lease } else { Self::default() }
    }

    /// The end is in the high bits, so a full table drops the lease that ends first.
    #[inline]
    fn value(self) -> Value {
        self.ends.0 / TICK.0 * RADIX + self.units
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
    pub(super) status: Status,
}

/// Keys that hash alike share one. That costs them round trips, and nothing else.
#[derive(Default)]
struct Fetching {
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
    table: Values,
    uptime: Uptime<C>,
    fetching: Box<[Fetching]>,
    pub(super) batch: Units,
}

impl<C: Clock> Leases<C> {
    pub(super) fn new(batch: Units, max_keys: usize, clock: C) -> Result<Self, RedisError> {
        let table = sized_for(max_keys, Values::new).map_err(RedisError::invalid)?;
        let mut fetching = Vec::new();
        fetching.try_reserve_exact(max_keys).map_err(RedisError::invalid)?;
        fetching.resize_with(max_keys, Fetching::default);
        Ok(Self { table, uptime: Uptime::new(clock), fetching: fetching.into(), batch })
    }

    pub(super) fn now(&self) -> Nanos {
        self.uptime.now()
    }

    /// Replaces the key's lease with what `change` makes of it. One that has ended has no units.
    #[inline]
    fn update<T>(&self, key: KeyHash, change: impl Fn(Lease) -> (Lease, T)) -> T {
        let now = self.now();
        let lapsed = Lease { units: 0, ends: now.plus(TICK) }.value();
        self.table.update(key, lapsed, |value| {
            // One that has ended stays as it is, for `take_ending_at`.
            let old = Lease::of(value, now);
            let (new, answer) = change(old);
            (if new == old { value } else { new.value() }, answer)
        })
    }

    /// Pays `cost` from the lease of `key`, and returns what is left. Lock-free.
    #[inline]
    pub(super) fn spend(&self, key: KeyHash, cost: Units) -> Option<Units> {
        self.update(key, |lease| {
            let left = lease.units.checked_sub(cost);
            (Lease { units: left.unwrap_or(lease.units), ..lease }, left)
        })
    }

    pub(super) fn spend_up_to(&self, key: KeyHash, most: Units) -> Units {
        self.update(key, |lease| {
            (Lease { units: lease.units.saturating_sub(most), ..lease }, lease.units.min(most))
        })
    }

    /// Takes what is left of the key's lease, if that is the one that `ends` then. It may have ended.
    pub(super) fn take_ending_at(&self, key: KeyHash, ends: Nanos) -> Units {
        let spent = Lease { units: 0, ends }.value();
        self.table.update(key, 0, |value| match value.checked_sub(spent) {
            Some(units) if units < RADIX => (spent, units),
            _ => (value, 0),
        })
    }

    /// Takes the key's whole lease, unless it has `cost` units or more.
    pub(super) fn take_below(&self, key: KeyHash, cost: Units) -> Lease {
        let none = Lease::default();
        self.update(key, |lease| if lease.units < cost { (none, lease) } else { (lease, none) })
    }

    /// Keeps the larger of `lease` and the key's own, so a key never holds more than a batch.
    pub(super) fn deposit(&self, key: KeyHash, lease: Lease) {
        self.update(key, |own| (if lease.units > own.units { lease } else { own }, ()));
    }

    pub(super) async fn turn(&self, key: KeyHash) -> Turn<'_> {
        let turn = &self.fetching(key).turn;
        match turn.try_lock() {
            Ok(guard) => Turn { _guard: guard, waited: false },
            Err(_) => Turn { _guard: turn.lock().await, waited: true },
        }
    }

    /// Whether the last round trip found nothing to take at once.
    pub(super) fn was_dry(&self, key: KeyHash) -> bool {
        self.remembered(key).is_some_and(|(memo, _)| memo.verdict.unwrap_or(0) == 0)
    }

    /// How many units to fetch for a request of `cost`. It doubles while leases are used up in
    /// time, so that a quiet key does not pay for a batch that it never uses.
    pub(super) fn next_batch(&self, key: KeyHash, cost: Units) -> Units {
        let last = self.remembered(key).and_then(|(memo, _)| memo.verdict.ok()).unwrap_or(0);
        (2 * last).min(self.batch).max(cost)
    }

    /// The refusal that Redis would repeat, if it is remembered.
    pub(super) fn refusal(
        &self,
        key: KeyHash,
        cost: Units,
        max_wait: Nanos,
    ) -> Option<(Denied, Status)> {
        let (memo, age) = self.remembered(key)?;
        let denied = memo.verdict.err()?;
        // The retry time holds only for the same request.
        (cost == memo.cost && max_wait == memo.max_wait && age < denied.wait)
            .then(|| (denied.with_wait(denied.wait.since(age)), memo.status.aged(age)))
    }

    /// Where the limit stood in Redis, if that is remembered.
    pub(super) fn status(&self, key: KeyHash) -> Option<Status> {
        self.remembered(key).map(|(memo, age)| memo.status.aged(age))
    }

    pub(super) fn remember(&self, memo: Memo) {
        *self.memo(memo.key) = Some(memo);
    }

    pub(super) fn forget(&self, key: KeyHash) {
        self.memo(key).take_if(|memo| memo.key == key);
    }

    /// The key's memo and its age, while it lasts.
    fn remembered(&self, key: KeyHash) -> Option<(Memo, Nanos)> {
        let memo = self.memo(key).filter(|memo| memo.key == key)?;
        let age = self.now().since(memo.at);
        (age < LIFETIME).then_some((memo, age))
    }

    fn memo(&self, key: KeyHash) -> MutexGuard<'_, Option<Memo>> {
        lock(&self.fetching(key).memo)
    }

    fn fetching(&self, key: KeyHash) -> &Fetching {
        &self.fetching[key.among(self.fetching.len())]
    }
}
