//! The *plain call*: the first try to take a cost from one local limit, from its shortest path to the
//! general one.
//!
//! The first step of each way ends up in the caller's code, where the clock's type is known. The steps after
//! it are never inlined, and each passes on what it cannot decide.
//!
//! A first try counts an admission. It does not count a refusal, since its caller may go on to wait. That is
//! left to [`PlainCall::take_now`], or to `start.rs`.

#[cfg(all(test, not(loom)))]
mod tests;

use super::{
    if_refused::IfRefused,
    start::{Started, try_else_wait},
};
use crate::{
    algorithm::{Op, Packed, State},
    answer::{Counted, Decision},
    base::{Nanos, Units, Verdict},
    clock::Clock,
    engine::{DynStore, ShortAnswer, Store, StoredLimit, Target, shards::Shard},
    table::Resident,
    wait::{self, Claim, ClaimList},
};

/// One local limit, in a type that knows its shortest path.
pub(crate) trait PlainCall<'a>: Copy {
    fn stored(self) -> StoredLimit<'a>;

    /// Takes all of `cost` now, or nothing.
    fn take(self, cost: Units, if_refused: IfRefused) -> Verdict;

    /// As [`PlainCall::take`], with the limit's status afterwards.
    fn take_with_status(self, cost: Units, if_refused: IfRefused) -> Decision;

    fn count_refusal(self);

    /// The whole call of a caller that will not wait.
    #[inline(always)]
    fn take_now(self, cost: Units) -> Verdict {
        let verdict = self.take(cost, IfRefused::Leave);
        if verdict.is_err() {
            self.count_refusal();
        }
        verdict
    }

    /// As [`PlainCall::take_now`], with the status.
    #[inline(always)]
    fn check_now(self, cost: Units) -> Decision {
        let decision = self.take_with_status(cost, IfRefused::Leave);
        if !decision.is_admitted() {
            self.count_refusal();
        }
        decision
    }

    /// Starts the call of a caller that will wait for up to `max_wait`.
    #[inline(always)]
    fn start(self, cost: Units, max_wait: Nanos) -> Started<'a, Verdict> {
        try_else_wait(
            #[inline(always)]
            move |if_refused| self.take(cost, if_refused),
            #[inline(always)]
            move || ClaimList::One(Claim { limit: self.stored(), cost }),
            max_wait,
        )
    }

    /// As [`PlainCall::start`], with the status.
    #[inline(always)]
    fn start_checking(self, cost: Units, max_wait: Nanos) -> Started<'a, Decision> {
        try_else_wait(
            #[inline(always)]
            move |if_refused| self.take_with_status(cost, if_refused),
            #[inline(always)]
            move || ClaimList::One(Claim { limit: self.stored(), cost }),
            max_wait,
        )
    }
}

/// For a store without keys. `shard` is the caller's.
#[inline(always)]
pub(crate) fn take_keyless<C: Clock>(
    store: &Store<C>,
    shard: Option<&Shard>,
    cost: Units,
    if_refused: IfRefused,
) -> Verdict {
    match store.try_take(shard, cost) {
        Some(verdict) => verdict,
        None => take_keyless_further(store.as_dyn(), shard, cost, if_refused),
    }
}

#[inline(never)]
fn take_keyless_further(
    store: &DynStore<'_>,
    shard: Option<&Shard>,
    cost: Units,
    if_refused: IfRefused,
) -> Verdict {
    if store.take_leased(shard, cost) {
        return Ok(());
    }
    let verdict = match store.try_take_any_word(cost) {
        Some(verdict) => verdict,
        None => take_generally(&store.limit(Target::KEYLESS), cost, if_refused),
    };
    store.follow_up(verdict, shard, cost);
    verdict
}

/// For one key of a store that has keys.
#[inline(always)]
pub(crate) fn take_keyed<C: Clock>(
    store: &Store<C>,
    target: Target,
    cost: Units,
    if_refused: IfRefused,
) -> Verdict {
    let guess = store.guess(target.key);
    if target.has_own_policy() {
        if let Some(verdict) = store.try_take_own_key(guess, target.own, cost) {
            return verdict;
        }
        // This is a copy, so that the original can stay in registers on the common path below.
        let copy = target;
        return take_under_own_policy(store, guess, &copy, cost, if_refused);
    }
    match store.try_take_key(guess, cost) {
        Some(verdict) => verdict,
        None => take_under_any_algorithm(store, guess, cost, if_refused),
    }
}

/// For a key that goes by its table's policy, and is thought to live in the slot `guess`.
#[inline(never)]
fn take_under_any_algorithm<C: Clock>(
    store: &Store<C>,
    guess: Resident<'_>,
    cost: Units,
    if_refused: IfRefused,
) -> Verdict {
    match store.as_dyn().try_take_resident(guess, Packed::NONE, cost) {
        Some(verdict) => verdict,
        None => take_after_a_search(store.as_dyn(), guess, cost, if_refused),
    }
}

/// For such a key that was not found in `guess`, or has lost a race there.
#[inline(never)]
fn take_after_a_search(
    store: &DynStore<'_>,
    guess: Resident<'_>,
    cost: Units,
    if_refused: IfRefused,
) -> Verdict {
    match store.try_take_any_key(guess, Packed::NONE, cost) {
        Some(verdict) => verdict,
        None => take_generally(&store.limit(Target::of(guess.owner)), cost, if_refused),
    }
}

#[inline(never)]
fn take_under_own_policy<C: Clock>(
    store: &Store<C>,
    guess: Resident<'_>,
    target: &Target,
    cost: Units,
    if_refused: IfRefused,
) -> Verdict {
    match store.as_dyn().try_take_resident(guess, target.own, cost) {
        Some(verdict) => verdict,
        None => take_any_key(&store.as_dyn().limit(*target), cost, if_refused),
    }
}

/// For any limit, if the caller does not know the clock's type.
#[inline]
pub(super) fn take_any(limit: &StoredLimit<'_>, cost: Units, if_refused: IfRefused) -> Verdict {
    match limit.store.keys() {
        None if !limit.is_a_share() => {
            take_keyless_further(limit.store, limit.store.own_shard(), cost, if_refused)
        }
        Some(_) | None => take_any_key(limit, cost, if_refused),
    }
}

#[inline(never)]
fn take_any_key(limit: &StoredLimit<'_>, cost: Units, if_refused: IfRefused) -> Verdict {
    match try_any_short_path(limit, cost) {
        Some(verdict) => verdict,
        None => take_generally(limit, cost, if_refused),
    }
}

#[inline(always)]
fn try_any_short_path<A: ShortAnswer>(limit: &StoredLimit<'_>, cost: Units) -> Option<A> {
    let StoredLimit { store, target } = *limit;
    match store.keys() {
        None if limit.is_a_share() => try_take_any_share(limit, cost),
        None => store.try_take_any_word(cost),
        Some(keys) => store.try_take_any_key(keys.table.guess(target.key), target.own, cost),
    }
}

#[inline(never)]
fn try_take_any_share<A: ShortAnswer>(limit: &StoredLimit<'_>, cost: Units) -> Option<A> {
    limit.try_take_fairly(cost)
}

/// For one key's share of a total.
#[inline(always)]
pub(crate) fn take_share(limit: StoredLimit<'_>, cost: Units, if_refused: IfRefused) -> Verdict {
    match limit.try_take_fairly(cost) {
        Some(verdict) => verdict,
        None => {
            // This is a copy, so that the original can stay in registers on the common path.
            let copy = limit;
            take_generally(&copy, cost, if_refused)
        }
    }
}

/// The general path, which can decide every case.
#[inline(never)]
fn take_generally(limit: &StoredLimit<'_>, cost: Units, if_refused: IfRefused) -> Verdict {
    wait::apply(limit, &if_refused.first_try(cost), &mut State::blank())?;
    limit.count(cost, Counted::Admitted);
    Ok(())
}

/// As [`take_keyless`], with the status.
#[inline(always)]
pub(crate) fn check_keyless<C: Clock>(
    store: &Store<C>,
    cost: Units,
    if_refused: IfRefused,
) -> Decision {
    match store.try_take_word(cost) {
        Some(decision) => decision,
        None => check_any(&store.as_dyn().limit(Target::KEYLESS), cost, if_refused),
    }
}

/// As [`take_keyed`], with the status.
#[inline(always)]
pub(crate) fn check_keyed<C: Clock>(
    store: &Store<C>,
    target: Target,
    cost: Units,
    if_refused: IfRefused,
) -> Decision {
    if target.own.is_none()
        && let Some(decision) = store.try_take_key(store.guess(target.key), cost)
    {
        return decision;
    }
    check_any(&store.as_dyn().limit(target), cost, if_refused)
}

/// As [`take_share`], with the status.
#[inline(always)]
pub(crate) fn check_share(limit: StoredLimit<'_>, cost: Units, if_refused: IfRefused) -> Decision {
    match limit.try_take_fairly(cost) {
        Some(decision) => decision,
        None => {
            // This copy has the same reason as the one in `take_share`.
            let copy = limit;
            check_generally(&copy, cost, if_refused)
        }
    }
}

/// As [`take_any`], with the status.
#[inline(never)]
pub(super) fn check_any(limit: &StoredLimit<'_>, cost: Units, if_refused: IfRefused) -> Decision {
    match try_any_short_path(limit, cost) {
        Some(decision) => decision,
        None => check_generally(limit, cost, if_refused),
    }
}

#[inline(never)]
fn check_generally(limit: &StoredLimit<'_>, cost: Units, if_refused: IfRefused) -> Decision {
    let shard = limit.store.own_shard();
    let state = &mut State::blank();
    if let Some(leased) = shard.filter(|shard| shard.has_lease()) {
        // The status's time must be no later than the charge, or a correction could reach a later
        // window. Other leases count as spent, because reading them would pull in their cache lines.
        let _ = limit.run(&Op::Look, state);
        state.count_leases(leased.unspent());
        if limit.store.take_leased(shard, cost) {
            state.charge(cost);
            return Decision::new(cost, Ok(()), state.status());
        }
    }
    let verdict = wait::apply(limit, &if_refused.first_try(cost), state).map(drop);
    if verdict.is_ok() {
        limit.count(cost, Counted::Admitted);
    }
    // Only a look, which costs nothing, gets here with a lease that is still of use.
    let unspent = if cost == 0 { shard.map_or(0, Shard::unspent) } else { 0 };
    state.count_leases(unspent);
    Decision::new(cost, verdict, state.status())
}
