//! The public operations, for any limit and any clock. Each is a few [`Op`]s and a count.

use crate::{
    algorithm::{Op, Receipt, Reply, State, Status},
    decision::Decision,
    denied::{Denied, Verdict},
    engine::{AnyStore, Limit, Target},
    policy::{Policy, PolicyError},
    shards::Shard,
    stats::Counted,
    units::{Nanos, Units},
    usage::Usage,
    wait::{self, Asker, Claim, Parts, Wait},
};

/// A `Limiter`, a `ShardedLimiter` or a `Key`: the plain call with its own clock, and the rest.
pub(crate) trait Local<'a>: Copy {
    fn limit(self) -> Limit<'a>;

    /// It counts an admission, and no refusal.
    fn take(self, cost: Units, asker: Asker) -> Verdict;

    fn count_refusal(self);

    #[inline(always)]
    fn take_now(self, cost: Units) -> Verdict {
        let verdict = self.take(cost, Asker::Leaves);
        if verdict.is_err() {
            self.count_refusal();
        }
        verdict
    }
}

impl<'a> Local<'a> for Limit<'a> {
    fn limit(self) -> Self {
        self
    }

    #[inline]
    fn take(self, cost: Units, asker: Asker) -> Verdict {
        let (store, Target { key, own, .. }) = (self.store, self.target);
        let plain = own.is_none().then(|| store.take_further(key, cost)).flatten();
        let plain = plain.map(|verdict| verdict.inspect(|()| store.count(Counted::Admitted)));
        plain.unwrap_or_else(|| self.take_slowly(store.own_shard(), cost, asker))
    }

    fn count_refusal(self) {
        self.store.count_for(self.target.key, Counted::Refused);
    }
}

impl<'a> Limit<'a> {
    /// What the plain call has left. `shard` is the caller's.
    #[inline(never)]
    pub(crate) fn take_slowly(&self, shard: Option<&Shard>, cost: Units, asker: Asker) -> Verdict {
        if self.store.take_leased(shard, cost) {
            return Ok(());
        }
        self.decide(&asker.op(cost), &mut State::blank())?;
        self.count(cost, Counted::Admitted);
        self.store.heat_up(shard, cost);
        Ok(())
    }

    /// Applies a request that ends here, and counts it.
    #[inline(always)]
    fn call(&self, op: &Op, state: &mut State) -> Reply {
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

    /// [`Local::take`], with the status afterwards.
    #[inline(always)]
    pub(crate) fn take_and_look(&self, cost: Units, asker: Asker) -> Decision {
        let slowly = || self.take_and_look_slowly(cost, asker);
        if self.target.own.is_none() {
            self.store.take_and_look(self.target.key, cost, &slowly)
        } else {
            slowly()
        }
    }

    #[inline(never)]
    fn take_and_look_slowly(&self, cost: Units, asker: Asker) -> Decision {
        let (shard, state) = (self.store.own_shard(), &mut State::blank());
        if let Some(own) = shard.filter(|shard| shard.has_lease()) {
            // The status's time must be no later than the charge, or a correction could reach a later
            // window. Other leases count as spent, because reading them would pull in their cache lines.
            let _ = self.run(&Op::Look, state);
            state.count_leases(own.unspent());
            if self.store.take_leased(shard, cost) {
                state.charge(cost);
                return Decision::new(cost, Ok(()), state.status());
            }
        }
        let verdict =
            self.decide(&asker.op(cost), state).map(|_| self.count(cost, Counted::Admitted));
        state.count_leases(shard.filter(|_| cost == 0).map_or(0, Shard::unspent));
        Decision::new(cost, verdict, state.status())
    }

    #[inline(always)]
    pub(crate) fn check(&self, cost: Units) -> Decision {
        let decision = self.take_and_look(cost, Asker::Leaves);
        if !decision.is_admitted() {
            self.count(cost, Counted::Refused);
        }
        decision
    }

    /// What a call that was `refused` does within `max_wait`. A wait that is hopeless from the start
    /// is refused here, with no lock.
    #[cold]
    pub(crate) fn may_wait(&self, refused: Denied, cost: Units, max_wait: Nanos) -> Verdict {
        let is_final = max_wait == Nanos::ZERO || refused.wait == Nanos::NEVER;
        let verdict = if is_final { Err(refused) } else { self.look().may_wait(cost, max_wait) };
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
        let policy = match state.switch {
            Some(Nanos::ZERO) => Policy::unlimited(),
            Some(Nanos::NEVER) => Policy::closed(),
            _ => state.own_policy().unwrap_or_else(|| self.store.policy()),
        };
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
