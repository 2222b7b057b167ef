//! The plain call of every local limiter, from its shortest path to the general one.
//!
//! The first step ends up in the caller's code, and is with each limiter. The steps after it are here,
//! and are never inlined. Each passes on what it cannot decide.

#[cfg(all(test, not(loom)))]
mod tests;

use crate::{
    algorithm::{Op, Packed, State},
    answer::{Counted, Decision},
    base::{Units, Verdict},
    clock::Clock,
    engine::{AnyStore, ShortAnswer, Store, StoredLimit, Target, shards::Shard},
    table::Resident,
    wait::Asker,
};

/// A `Limiter`, a `ShardedLimiter` or a `Key`: the plain call with its own clock, and the rest.
pub(crate) trait Local<'a>: Copy {
    fn limit(self) -> StoredLimit<'a>;

    /// It counts an admission, and no refusal.
    fn take(self, cost: Units, asker: Asker) -> Verdict;

    /// [`Local::take`], with the status afterwards.
    fn take_and_look(self, cost: Units, asker: Asker) -> Decision;

    fn count_refusal(self);

    /// [`Local::take`], for a caller that will not wait.
    #[inline(always)]
    fn take_now(self, cost: Units) -> Verdict {
        let verdict = self.take(cost, Asker::Leaves);
        if verdict.is_err() {
            self.count_refusal();
        }
        verdict
    }

    /// [`Local::take_and_look`], for a caller that will not wait.
    #[inline(always)]
    fn check_now(self, cost: Units) -> Decision {
        let decision = self.take_and_look(cost, Asker::Leaves);
        if !decision.is_admitted() {
            self.count_refusal();
        }
        decision
    }
}

impl<'a> Local<'a> for StoredLimit<'a> {
    fn limit(self) -> Self {
        self
    }

    #[inline]
    fn take(self, cost: Units, asker: Asker) -> Verdict {
        match self.store.keys() {
            None => self.store.take_keyless(self.store.own_shard(), cost, asker),
            Some(_) => self.take_any_key(cost, asker),
        }
    }

    #[inline]
    fn take_and_look(self, cost: Units, asker: Asker) -> Decision {
        self.take_and_look_further(cost, asker)
    }

    fn count_refusal(self) {
        self.store.count_for(self.target.key, Counted::Refused);
    }
}

impl AnyStore<'_> {
    /// For a store without keys. `shard` is the caller's.
    #[inline(never)]
    pub(crate) fn take_keyless(&self, shard: Option<&Shard>, cost: Units, asker: Asker) -> Verdict {
        if self.take_leased(shard, cost) {
            return Ok(());
        }
        let verdict = match self.try_take_any_word(cost) {
            Some(verdict) => verdict,
            None => self.limit(Target::KEYLESS).take_generally(cost, asker),
        };
        self.follow_up(verdict, shard, cost);
        verdict
    }

    /// For a key that goes by its table's policy, and was not found in `guess` or has lost a race there.
    #[inline(never)]
    fn take_key_further(&self, guess: Resident<'_>, cost: Units, asker: Asker) -> Verdict {
        match self.try_take_any_key(guess, Packed::NONE, cost) {
            Some(verdict) => verdict,
            None => self.limit(Target::of(guess.owner)).take_generally(cost, asker),
        }
    }
}

impl<C: Clock> Store<C> {
    /// For a key that goes by its table's policy, and is thought to live in `guess`.
    #[inline(never)]
    pub(crate) fn take_key(&self, guess: Resident<'_>, cost: Units, asker: Asker) -> Verdict {
        match self.any().try_take_resident(guess, Packed::NONE, cost) {
            Some(verdict) => verdict,
            None => self.any().take_key_further(guess, cost, asker),
        }
    }

    /// The same for a key that comes with a policy of its own.
    #[inline(never)]
    pub(crate) fn take_own(
        &self,
        guess: Resident<'_>,
        target: &Target,
        cost: Units,
        asker: Asker,
    ) -> Verdict {
        match self.any().try_take_resident(guess, target.own, cost) {
            Some(verdict) => verdict,
            None => self.any().limit(*target).take_any_key(cost, asker),
        }
    }
}

impl StoredLimit<'_> {
    /// For a key, if the caller does not know the clock's type.
    #[inline(never)]
    fn take_any_key(&self, cost: Units, asker: Asker) -> Verdict {
        match self.try_any_short_path(cost) {
            Some(verdict) => verdict,
            None => self.take_generally(cost, asker),
        }
    }

    #[inline(never)]
    pub(crate) fn take_generally(&self, cost: Units, asker: Asker) -> Verdict {
        self.decide(&asker.op(cost), &mut State::blank())?;
        self.count(cost, Counted::Admitted);
        Ok(())
    }

    /// [`Local::take_and_look`], after its first step.
    #[inline(never)]
    pub(crate) fn take_and_look_further(&self, cost: Units, asker: Asker) -> Decision {
        match self.try_any_short_path(cost) {
            Some(decision) => decision,
            None => self.take_and_look_generally(cost, asker),
        }
    }

    #[inline(always)]
    fn try_any_short_path<A: ShortAnswer>(&self, cost: Units) -> Option<A> {
        let Self { store, target: Target { key, own, .. } } = *self;
        match store.keys() {
            None => store.try_take_any_word(cost),
            Some(keys) => store.try_take_any_key(keys.table.guess(key), own, cost),
        }
    }

    #[inline(never)]
    pub(crate) fn take_and_look_generally(&self, cost: Units, asker: Asker) -> Decision {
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
}
