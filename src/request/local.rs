//! The operations on one local limit, whatever its clock. Each is a few [`Op`]s and a count.

use super::{
    if_refused::IfRefused,
    plain::{self, PlainCall},
};
use crate::{
    algorithm::{Applied, Op, Receipt, State, Status},
    answer::{Counted, Decision, Usage},
    base::{Denied, Nanos, Units, Verdict},
    engine::StoredLimit,
    policy::{Policy, PolicyError},
    wait,
};

/// A limit together with its waiters. Unlike those of the [`StoredLimit`], its operations reach them.
#[derive(Clone, Copy)]
pub(crate) struct LocalLimit<'a>(pub(crate) StoredLimit<'a>);

/// A cost that has been charged for a later time, or for now.
#[derive(Clone, Copy)]
pub(crate) struct Reserved {
    receipt: Receipt,
    pub(crate) delay: Nanos,
}

impl Reserved {
    /// There is nothing to cancel of a reservation that has no delay.
    pub(crate) const FOR_NOW: Self = Self { receipt: Receipt::NONE, delay: Nanos::ZERO };
}

impl<'a> PlainCall<'a> for LocalLimit<'a> {
    #[inline(always)]
    fn stored(self) -> StoredLimit<'a> {
        self.0
    }

    #[inline]
    fn take(self, cost: Units, if_refused: IfRefused) -> Verdict {
        plain::take_any(&self.0, cost, if_refused)
    }

    #[inline]
    fn take_with_status(self, cost: Units, if_refused: IfRefused) -> Decision {
        plain::check_any(&self.0, cost, if_refused)
    }

    fn count_refusal(self) {
        self.0.store.count_for(self.0.target.key, Counted::Refused);
    }
}

impl LocalLimit<'_> {
    /// This key under a `policy` of its own, which reaches its waiters at once.
    #[inline(always)]
    pub(crate) fn under(self, policy: &Policy) -> Result<Self, PolicyError> {
        let limit = self.0.with_policy(policy)?;
        wait::tell_of_own_policy(limit);
        Ok(Self(limit))
    }

    /// Applies a request that will not wait, and counts it.
    #[inline(always)]
    fn apply_and_count(self, op: &Op, state: &mut State) -> Applied {
        let applied = wait::apply(&self.0, op, state);
        let is_delayed = applied.is_ok_and(|receipt| receipt.due > state.now);
        self.0.count(op.needs(), Counted::of(applied.is_ok(), is_delayed));
        applied
    }

    pub(crate) fn take_up_to(self, most: Units) -> Units {
        let applied = self.apply_and_count(&Op::TakeUpTo(most), &mut State::blank());
        applied.map_or(0, |receipt| receipt.units)
    }

    pub(crate) fn reserve(self, cost: Units, max_wait: Nanos) -> Result<Reserved, Denied> {
        let state = &mut State::blank();
        let receipt = self.apply_and_count(&Op::Reserve { cost, max_wait }, state)?;
        Ok(Reserved { receipt, delay: receipt.due.since(state.now) })
    }

    /// Returns whether the reservation has been given back.
    pub(crate) fn cancel(self, Reserved { receipt, delay }: Reserved) -> bool {
        delay != Nanos::ZERO && wait::give_back(self.0, &Op::Cancel(receipt)).moved_word()
    }

    pub(crate) fn available(self) -> Units {
        let state = self.0.look();
        if wait::move_on_if_overdue(self.0, &state) {
            return self.0.look().available();
        }
        state.available()
    }

    pub(crate) fn waiting(self) -> usize {
        wait::count_waiters(self.0)
    }

    pub(crate) fn usage(self) -> Usage {
        let state = self.0.look();
        let mut usage = Usage::new(self.0.policy_in(&state), state.status(), state.paused_for());
        if let Some(keys) = self.0.store.keys() {
            usage.refused = keys.refusals(self.0.target.key);
        }
        // The waiters of a share that is paused are in no sum.
        if state.extras.queued > 0 || (self.0.is_a_share() && state.paused_for() > Nanos::ZERO) {
            usage.waiting = self.waiting();
        }
        usage
    }

    /// Returns how long until the debt is cleared.
    pub(crate) fn charge(self, cost: Units) -> Nanos {
        let state = &mut State::blank();
        let _ = wait::apply(&self.0, &Op::Charge(cost), state);
        self.0.store.count_leases(state);
        state.clears_in()
    }

    pub(crate) fn lower_available(self, most: Units) {
        let _ = wait::apply(&self.0, &Op::LowerAvailable(most), &mut State::blank());
    }

    pub(crate) fn refund(self, units: Units) {
        wait::give_back(self.0, &Op::Refund(units));
    }

    pub(crate) fn correct(self, decision: &Decision, actual: Units) {
        let Decision { verdict: Ok(()), cost, status: Status { at, rule, .. }, .. } = *decision
        else {
            return;
        };
        // What has passed under `unlimited` was not recorded. Its excess is not either, while that lasts.
        let was_recorded = !rule.is_override();
        if actual > cost {
            let excess = actual - cost;
            let op = if was_recorded { Op::Excess(excess) } else { Op::Charge(excess) };
            let _ = self.0.as_it_is().run(&op, &mut State::blank());
        } else if actual < cost && was_recorded {
            wait::give_back(self.0, &Op::Surplus(cost - actual, rule.charge_time(at)));
        }
    }

    pub(crate) fn pause(self, span: Nanos) {
        wait::pause(self.0, span);
    }

    pub(crate) fn reset(self) {
        wait::reset(self.0);
    }
}
