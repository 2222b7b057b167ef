//! One limit of one store: the way in for every operation.

use std::ptr;

use super::{DynStore, Target, fair::FairTarget, target::OtherPolicy};
use crate::{
    algorithm::{Applied, Kind, Op, Override, Packed, Point, State, Status},
    answer::Counted,
    base::{Nanos, Units},
    policy::{Period, Policy, PolicyError},
    table::KeyHash,
};

/// A store, and the limit in it that operations are for.
#[derive(Clone, Copy)]
pub(crate) struct StoredLimit<'a> {
    pub(crate) store: &'a DynStore<'a>,
    pub(crate) target: Target,
}

impl StoredLimit<'_> {
    /// Applies `op` atomically, and leaves the state after it. Those who wait are not told.
    #[inline(always)]
    pub(crate) fn run(&self, op: &Op, state: &mut State) -> Applied {
        let verdict = match (self.store.keys(), self.as_fair()) {
            (Some(keys), _) => self.store.run_keyed(keys, &self.target, op, state),
            (None, Some(target)) => target.run(op, state),
            (None, None) => self.store.run_keyless(op, state),
        };
        state.reply(verdict)
    }

    /// Whether this is one key's share of a total.
    #[inline(always)]
    pub(crate) fn is_a_share(&self) -> bool {
        self.target.weight.is_some()
    }

    #[inline(always)]
    pub(super) fn as_fair(&self) -> Option<FairTarget<'_>> {
        let Self { store, target: Target { key, weight, .. } } = *self;
        Some(FairTarget { weight: weight?, shares: store.shares()?, store, key })
    }

    /// Whether this is a share of a total, and has a pause of its own at `now`.
    pub(crate) fn is_paused_alone(&self, now: Nanos) -> bool {
        self.as_fair().is_some_and(|target| target.shares.paused_until(target.key, now) > now)
    }

    /// The point from which a call with this `cost` would start. Only a share of a total has one to speak of.
    pub(crate) fn start_of(&self, cost: Units) -> Point {
        let rule = self.store.current().packed.rule();
        self.as_fair().map_or(Point::default(), |target| target.start_of(cost, &rule))
    }

    /// Reads the present state. What leases have spent is an estimate.
    pub(crate) fn look(&self) -> State {
        let mut state = State::blank();
        let _ = self.run(&Op::Look, &mut state);
        self.store.count_leases(&mut state);
        state
    }

    /// Where the limit stands for a request of this `cost`. Such a request obeys an `unlimited` or
    /// `closed` that it comes with, also where a look would see the key's own policy.
    pub(crate) fn status_for(&self, cost: Units) -> Status {
        let mut state = self.look();
        if cost > 0 {
            state.overridden_by = self.packed().override_bits().unpack().or(state.overridden_by);
        }
        state.status()
    }

    /// The policy that this limit goes by, given the `state` that a look has found.
    pub(crate) fn policy_in(&self, state: &State) -> Policy {
        match state.overridden_by {
            Some(Override::Unlimited) => Policy::unlimited(),
            Some(Override::Closed) => Policy::closed(),
            Some(Override::TableFull { .. }) | None => {
                state.own_policy().unwrap_or_else(|| self.store.policy())
            }
        }
    }

    /// This key under a `policy` of its own.
    #[inline(always)]
    pub(crate) fn with_policy(self, policy: &Policy) -> Result<Self, PolicyError> {
        let table = self.store.current().packed;
        let own = Packed::of(policy);
        let are_both_limits = !table.has_override() && !own.has_override();
        if are_both_limits && !table.rule().can_become(&own.rule()) {
            self.store.policy().check_change(policy)?;
        }
        Ok(self.with_any_policy(policy))
    }

    /// This key under a `policy` of its own, which is not checked against the table's. Even a
    /// policy that equals the table's is the key's own, and stays when the table's changes.
    #[inline(always)]
    pub(crate) fn with_any_policy(self, policy: &Policy) -> Self {
        let own = Packed::of(policy);
        let period = policy.rate().map(Period::of).unwrap_or_default();
        Self { target: Target { own, period, ..self.target }, ..self }
    }

    /// The policy that this limit comes with: its own, or else its table's. A limit without keys
    /// gives `Packed::NONE`.
    pub(crate) fn packed(&self) -> Packed {
        match self.store.keys() {
            Some(_) if self.target.own.is_none() => self.store.current().packed,
            // A store without keys has one policy, so there are none to tell apart.
            Some(_) | None => self.target.own,
        }
    }

    /// The kind of the policy that this limit comes with, unless that is just being changed.
    pub(crate) fn likely_kind(&self) -> Kind {
        let own = self.target.own;
        if own.is_none() { self.store.rule.likely_kind() } else { own.kind_in_force() }
    }

    /// Counts a call, unless it costs nothing. Such a call only reads.
    #[inline(always)]
    pub(crate) fn count(&self, cost: Units, counted: Counted) {
        if cost > 0 {
            self.store.count_for(self.target.key, counted);
        }
    }

    /// This limit, for an operation that leaves a key the policy that it was last given.
    pub(crate) fn as_it_is(self) -> Self {
        Self { target: Target { other_policy: OtherPolicy::Keep, ..self.target }, ..self }
    }

    /// A value that is equal for two handles of the same limit.
    #[inline(always)]
    pub(crate) fn identity(&self) -> (usize, KeyHash) {
        (ptr::from_ref(self.store).addr(), self.target.key)
    }
}

impl DynStore<'_> {
    #[inline(always)]
    pub(crate) fn limit(&self, target: Target) -> StoredLimit<'_> {
        StoredLimit { store: self, target }
    }
}
