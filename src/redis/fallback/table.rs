//! The local table that stands in for Redis. The first outage allocates it.

use std::{
    mem,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{WhenDown, catch_up::catch_up, orders::carry_out, permits::count_permits_alone};
use crate::{
    base::Nanos,
    clock::{self, Clock},
    engine::{Store, Target, WhenFull, keys_for},
    policy::Policy,
    redis::{
        entries::Entries,
        order::{Address, RemoteOp, Reply},
    },
    table::KeyHash,
    wait,
};

/// The wall clock, counted from the start of a window, so that the table's windows end when those in Redis do.
///
/// The origin is set once the table is built. Until then the clock reads zero, so the table's windows count
/// from that origin.
struct WindowClock {
    /// Relaxed: the `OnceLock` around the table publishes it.
    origin: AtomicU64,
}

impl Clock for WindowClock {
    fn now_nanos(&self) -> u64 {
        clock::system_time().0.saturating_sub(self.origin.load(Relaxed))
    }
}

pub(in crate::redis) struct Fallback {
    when_down: WhenDown,
    max_keys: usize,
    table: OnceLock<Store<WindowClock>>,
}

impl Fallback {
    pub(in crate::redis) fn new(when_down: WhenDown, max_keys: usize) -> Self {
        Self { when_down, max_keys, table: OnceLock::new() }
    }

    /// Forgets what `key` has used in earlier outages.
    pub(in crate::redis) fn reset(&self, key: KeyHash) {
        if let Some(table) = self.table.get() {
            wait::reset(table.as_dyn().limit(Target::of(key)));
        }
    }

    /// Carries out `op` in place of Redis. `entries` and `now` are those of the limiter.
    pub(in crate::redis) fn run(
        &self,
        entries: &Entries,
        address: &Address,
        op: RemoteOp,
        now: Nanos,
    ) -> Reply {
        let Address { hash: key, program, .. } = address;
        if let RemoteOp::Request(request) = op
            && program.counts_permits()
        {
            return count_permits_alone(self.when_down, program, request);
        }

        // The lock is held until the table has caught up, or another caller could find the key's use in
        // neither place.
        let mut stripe = entries.lock(*key);
        let table = self.table(stripe.program.recording);
        let mut limit = table.as_dyn().limit(Target::of(*key));
        if program.is_own && self.when_down == WhenDown::Local {
            limit = limit.with_any_policy(&program.recording);
        }
        if let Some(entry) = stripe.entries.get_mut(key) {
            catch_up(limit, mem::take(&mut entry.last_heard), now);
            entry.is_overcounted = true;
        }
        drop(stripe);

        // `unlimited` and `closed` hold in an outage too.
        if program.rule.is_override() {
            limit = limit.with_any_policy(&program.policy);
        }
        carry_out(limit, op, Nanos(table.clock().origin.load(Relaxed)))
    }

    /// The table, under the policy that stands in for the limiter's `usual` one.
    fn table(&self, usual: Policy) -> &Store<WindowClock> {
        let policy = match self.when_down {
            WhenDown::Local => usual,
            WhenDown::LocalPolicy(local) => local,
            WhenDown::Allow => Policy::unlimited(),
            WhenDown::Refuse => Policy::closed(),
        };
        let table = self.table.get_or_init(|| self.new_table(policy));
        if table.as_dyn().policy() != policy {
            // By way of `closed`, the algorithm can change too.
            let _ = table.as_dyn().set_policy(Policy::closed());
            let _ = table.as_dyn().set_policy(policy);
        }
        table
    }

    fn new_table(&self, policy: Policy) -> Store<WindowClock> {
        let table_for = |max_keys| {
            let clock = WindowClock { origin: u64::MAX.into() };
            keys_for(max_keys, policy, WhenFull::default(), false, clock)
        };
        let table = table_for(self.max_keys).or_else(|_| table_for(1)).expect("memory for one key");
        let period = policy.rate().map_or(1, |rate| Nanos::saturating_from(rate.period()).0);
        let start_of_window = clock::system_time().0 / period * period;
        table.clock().origin.store(start_of_window, Relaxed);
        table
    }
}
