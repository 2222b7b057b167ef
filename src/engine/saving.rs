//! Reading states out of a store, and putting them into one.

use super::{DynStore, StoredLimit, Target, word::Cell};
use crate::{
    algorithm::{Kind, MovedEdges, Op, Packed, SharedUse, State},
    base::Nanos,
    policy::Policy,
    table::KeyHash,
};

impl DynStore<'_> {
    /// Visits every key in a slot that is not idle, while deciders go on. A key that moves meanwhile may
    /// be visited twice. One that loses its slot meanwhile is among the shared words afterwards.
    pub(crate) fn visit(&self, visit: &mut dyn FnMut(KeyHash, &State)) {
        let Some(keys) = self.keys() else { return };
        let state = &mut State::blank();
        keys.table.walk(|resident| {
            if self.read(Cell::of(resident), state).is_some() && !state.is_idle() {
                visit(resident.owner, state);
            }
        });
    }

    /// A state that has used nothing under `policy`, at the time `now`.
    pub(crate) fn unused_state(&self, policy: &Policy, now: Nanos) -> State {
        let mut state = State::blank();
        self.set_rule(&mut state, Packed::of(policy), now);
        state
    }

    /// Gives all windows the edges of a limiter that is `older_by` less than `period`, if that can
    /// give nothing away. It does so only once. The caller holds the lock for changes.
    pub(crate) fn move_edges(&self, older_by: Nanos, period: Nanos) {
        if self.moved_edges().is_none() && (self.is_in_its_first(period) || self.has_no_use()) {
            self.rare().moved_edges.get_or_init(|| MovedEdges { older_by, at: self.now() });
        }
    }

    /// Whether all use so far is counted in one window of this `period`. With other edges, it lies in the
    /// present window or is older, so it is safe to go on counting it there.
    fn is_in_its_first(&self, period: Nanos) -> bool {
        let packed = self.current().packed;
        let rule = packed.rule();
        // Under an override, keys may have any policy.
        let counts_by_windows =
            !packed.has_override() && matches!(rule.kind(), Kind::Fixed | Kind::Sliding);
        counts_by_windows && rule.window() == period && self.now() < period
    }

    /// Whether no limit has use that counts by the edges. A pause does not.
    fn has_no_use(&self) -> bool {
        let counts = |state: &State| state.rule.has_own_edges() && !state.uses().is_empty();
        let mut has_use = false;
        match self.keys() {
            Some(_) => self.visit(&mut |_, state| has_use |= counts(state)),
            None => has_use = counts(&self.limit(Target::KEYLESS).look()),
        }
        !has_use
    }
}

impl StoredLimit<'_> {
    /// Makes this limit at least as strict as `saved`.
    pub(crate) fn restore(&self, saved: &State) {
        let _ = self.run(&Op::Restore(saved), &mut State::blank());
    }

    /// Makes this key at least as strict as one that has `shared` in place of a slot, and `paused` as its
    /// state otherwise.
    pub(crate) fn inherit(&self, shared: SharedUse, mut paused: State) {
        let shared = shared.still_counted_by(&paused.rule, paused.now);
        paused.inherit(shared);
        let Some(keys) = self.store.keys() else { return };
        let key = self.target.key;
        // The use may be that of a slower policy or, in a bucket or a sliding window, the overdraft of a
        // smaller one. A slot under the table's policy would forgive some of that, so the key goes on sharing.
        let may_hide_an_overdraft = paused.rule.is_bucket() || paused.rule.kind() == Kind::Sliding;
        if may_hide_an_overdraft || !paused.outlasts(shared) {
            keys.shared.cover(key, shared, paused.now);
            if paused.paused_for() > Nanos::ZERO {
                keys.shared.pause(key, paused.extras.paused_until);
            }
            if keys.table.find(key).is_none() {
                return;
            }
        }
        self.restore(&paused);
    }
}
