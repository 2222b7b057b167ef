//! The public operations, for any limit and any clock. Each is a few [`Op`]s and a count.

use super::Local;
use crate::{
    algorithm::{Applied, Kind, Op, Receipt, State, Status},
    answer::{Counted, Decision, Usage},
    base::{Denied, Nanos, Units, Verdict},
    engine::{AnyStore, StoredLimit},
    policy::{Policy, PolicyError},
    wait::{self, Asker, Claim, Parts, Wait},
};

impl<'a> StoredLimit<'a> {
    /// Applies a request that ends here, and counts it.
    #[inline(always)]
    fn call(&self, op: &Op, state: &mut State) -> Applied {
        let reply = self.decide(op, state);
        self.count(
            op.needs(),
            Counted::of(reply.is_ok(), reply.is_ok_and(|it| it.due > state.now)),
        );
        reply
    }

    pub(crate) fn take_up_to(&self, most: Units) -> Units {
        self.call(&Op::TakeUpTo(most), &mut State::blank()).map_or(0, |receipt| receipt.units)
    }

    /// Returns the delay too.
    pub(crate) fn reserve(&self, cost: Units, max_wait: Nanos) -> Result<(Receipt, Nanos), Denied> {
        let state = &mut State::blank();
        self.call(&Op::Reserve { cost, max_wait }, state).map(|it| (it, it.due.since(state.now)))
    }

    /// What a call that was `refused` does within `max_wait`. A wait that is hopeless from the start
    /// is refused here, with no lock.
    pub(crate) fn may_wait(&self, refused: Denied, cost: Units, max_wait: Nanos) -> Verdict {
        let is_final = max_wait == Nanos::ZERO || refused.wait == Nanos::NEVER;
        // A leaky bucket also needs room in its queue, and nobody knows when a permit comes back.
        let is_too_late = refused.wait > max_wait
            && !matches!(self.likely_kind(), Kind::Leaky | Kind::Count | Kind::Switch);
        let verdict = if is_final {
            Err(refused)
        } else if is_too_late {
            Err(refused.with_wait(refused.wait.since(max_wait)))
        } else {
            self.look().may_wait(cost, max_wait)
        };
        verdict.inspect_err(|_| self.count(cost, Counted::Refused))
    }

    pub(crate) fn wait(self, cost: Units, max_wait: Nanos) -> Wait<'a> {
        Wait::new(Parts::One(Claim { limit: self, cost }), max_wait)
    }

    pub(crate) fn block(self, refused: Denied, cost: Units, max_wait: Nanos) -> Verdict {
        self.may_wait(refused, cost, max_wait)?;
        self.wait(cost, max_wait).block().decisions[0].verdict
    }

    /// Decides a call that is willing to wait, unless it has to.
    pub(crate) fn check_or_wait(&self, cost: Units, max_wait: Nanos) -> Option<Decision> {
        let decision = self.take_and_look(cost, Asker::of(max_wait));
        let Err(refused) = decision.verdict else { return Some(decision) };
        let verdict = self.may_wait(refused, cost, max_wait);
        verdict.is_err().then_some(Decision { verdict, ..decision })
    }

    pub(crate) fn available(&self) -> Units {
        let state = self.look();
        if self.move_on_if_overdue(&state) { self.look().available() } else { state.available() }
    }

    pub(crate) fn usage(&self) -> Usage {
        let state = self.look();
        let policy = self.policy_in(&state);
        let mut usage = Usage::new(policy, state.status(), state.paused_for());
        usage.refused = self.store.keys().map_or(0, |keys| keys.refusals(self.target.key));
        usage.waiting = if state.extras.queued > 0 { self.waiting() } else { 0 };
        usage
    }

    /// Returns how long until the debt is cleared.
    pub(crate) fn charge(&self, cost: Units) -> Nanos {
        let state = &mut State::blank();
        let _ = self.decide(&Op::Charge(cost), state);
        self.store.count_leases(state);
        state.clears_in()
    }

    pub(crate) fn refund(&self, units: Units) {
        self.give_back(&Op::Refund(units));
    }

    pub(crate) fn correct(&self, decision: &Decision, actual: Units) {
        let Decision { verdict: Ok(()), cost, status: Status { at, rule, .. }, .. } = *decision
        else {
            return;
        };
        if actual > cost {
            // What passed under `unlimited` is not recorded while that lasts.
            let excess = if rule.is_switch() { Op::Charge } else { Op::Excess };
            let _ = self.as_it_is().run(&excess(actual - cost), &mut State::blank());
        } else if actual < cost && !rule.is_switch() {
            self.give_back(&Op::Surplus(cost - actual, rule.stamp(at)));
        }
    }
}

pub(crate) fn set_policy(store: &AnyStore<'_>, policy: Policy) -> Result<(), PolicyError> {
    if !store.set_policy(policy)? {
        return Ok(());
    }
    wait::review_all(store);
    Ok(())
}
