//! Builds a store, with or without keys.

use super::{
    DynStore, Keys, Leasing, Shares, Store,
    heat::Heat,
    rare::Rare,
    shards::Shards,
    word::{Mask, RuleCell},
};
use crate::{
    algorithm::{Kind, Op, Packed, State},
    base::{
        Nanos, Units, Word,
        sync::{AtomicU64, OnceLock},
    },
    clock::{Clock, Uptime},
    policy::Policy,
};

impl<C: Clock> Store<C> {
    /// A store with one limit. It starts with `available` units, or with its whole limit if that is
    /// less.
    pub(crate) fn keyless(policy: &Policy, clock: C, available: Units, leasing: Leasing) -> Self {
        let store = Self::new(policy, clock);
        store.as_dyn().start_keyless(policy, available, leasing);
        store
    }

    /// A store with a limit for each key. `None` means that there is no memory.
    pub(crate) fn keyed(policy: &Policy, clock: C, mut keys: Keys) -> Option<Self> {
        if !clock.is_monotonic() {
            keys.prepare_for_steps_back();
        }
        let store = Self::new(policy, clock);
        store.as_dyn().start_keyed(policy, keys).then_some(store)
    }

    /// A store with one limit, of which keys have these `shares`. It counts its calls.
    pub(crate) fn fair(policy: &Policy, clock: C, shares: Shares) -> Self {
        let store = Self::new(policy, clock);
        store.rare.get_or_init(|| {
            let mut rare = Rare::new(*policy, None, Leasing::NEVER);
            rare.shares = Some(Box::new(shares));
            rare
        });
        store.as_dyn().start_keyless(policy, Units::MAX, Leasing::NEVER);
        store.as_dyn().keep_stats();
        store
    }

    fn new(policy: &Policy, clock: C) -> Self {
        let mask = Mask::of(0);
        Self {
            word: AtomicU64::new(mask.store(Word::IDLE).0),
            heat: Heat::never(),
            latest: AtomicU64::new(0),
            rate: policy.rate().map(Into::into).unwrap_or_default(),
            rare: OnceLock::new(),
            rule: RuleCell::new(Packed::of(policy), mask),
            shards: OnceLock::new(),
            uptime: Uptime::new(clock),
        }
    }
}

impl DynStore<'_> {
    fn start_keyless(&self, policy: &Policy, available: Units, leasing: Leasing) {
        let rule = Packed::of(policy).rule();
        self.start_leasing(&leasing, &rule);
        if !leasing.needs_no_memory() || matches!(rule.kind(), Kind::Rolling | Kind::Wall) {
            // If there is no memory now, the first decision asks again.
            let rare = self.rare.get_or_init(|| Rare::new(*policy, None, leasing));
            rare.records.prepare(&rule, 1);
            if rare.leasing.is_at_once() || rule.follows_wall() {
                rare.records.prepare_for_leases();
            }
        }
        if available < rule.limit() {
            let state = &mut State::blank();
            let seen = self.read(self.cell(None), state).expect("a keyless word stays");
            self.set_rule(state, seen.packed, Nanos::ZERO);
            let _ = state.apply(&Op::Charge(rule.limit() - available));
            self.write(self.cell(None), &seen, state);
        }
    }

    /// Gives a new store its `keys`, and returns whether there was memory for their records.
    fn start_keyed(&self, policy: &Policy, keys: Keys) -> bool {
        let slots = keys.table.slots();
        self.shards.get_or_init(Shards::default);
        let rare = self.rare.get_or_init(|| Rare::new(*policy, Some(keys), Leasing::NEVER));
        rare.records.prepare(&Packed::of(policy).rule(), slots)
    }
}
