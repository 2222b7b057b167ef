//! The first try of a request on several local limits. It looks at all of them, then charges them in
//! order, and undoes that if it loses a race.

use super::{
    few::{Few, Statuses, take_one, try_take_few},
    if_refused::IfRefused,
    outcome::{Outcome, count, count_refusal},
    plain,
    start::{Started, try_else_wait},
};
use crate::{
    algorithm::{Op, State},
    base::{Denied, Nanos},
    engine::Algorithms,
    wait::{self, Claim, ClaimList, Claims, Refusal},
};

/// What a request that would wait is told by a limit that has room for it, but has waiters too. It then goes
/// through the queues, so that it overtakes no earlier request on the same limits.
const OTHERS_WAIT: Denied = Denied::after(Nanos(1));

/// Takes every cost if all are available now, and otherwise names the limit with the longest wait.
#[inline(always)]
pub(crate) fn try_take_all(claims: Claims<'_>) -> Result<(), Refusal> {
    let verdict = first_try(claims, IfRefused::Leave);
    if let Err(refusal) = verdict {
        count_refusal(claims, refusal);
    }
    verdict
}

/// Takes every cost within `max_wait`, or none.
#[inline]
pub(crate) fn start_all(claims: Claims<'_>, max_wait: Nanos) -> Started<'_, Result<(), Refusal>> {
    try_else_wait(|if_refused| first_try(claims, if_refused), || ClaimList::Lent(claims), max_wait)
}

/// As [`start_all`], with a decision for each claim.
pub(crate) fn start_checking_all(claims: Claims<'_>, max_wait: Nanos) -> Started<'_, Outcome> {
    try_else_wait(|if_refused| check_all(claims, if_refused), || ClaimList::Lent(claims), max_wait)
}

/// This part ends up in the caller's code, and knows only token buckets.
#[inline(always)]
fn first_try(claims: Claims<'_>, if_refused: IfRefused) -> Result<(), Refusal> {
    match try_take_few(claims, Algorithms::TokenBucket, if_refused, &mut ()) {
        Few::Taken => Ok(()),
        Few::Refused(refusal) => Err(refusal),
        Few::Undecided => first_try_further(claims, if_refused),
    }
}

#[inline(never)]
fn first_try_further(claims: Claims<'_>, if_refused: IfRefused) -> Result<(), Refusal> {
    match try_take_few(claims, Algorithms::Any, if_refused, &mut ()) {
        Few::Taken => Ok(()),
        Few::Refused(refusal) => Err(refusal),
        Few::Undecided => take_generally(claims, if_refused, &mut ()),
    }
}

/// The first try, with a decision for each claim.
pub(super) fn check_all(claims: Claims<'_>, if_refused: IfRefused) -> Outcome {
    match claims.0 {
        // A lone limit makes the plain call, which is shorter and may be paid from a lease.
        [claim] => Outcome::of_one(plain::check_any(&claim.limit, claim.cost, if_refused), false),
        _ => check_together(claims, if_refused),
    }
}

pub(super) fn check_together(claims: Claims<'_>, if_refused: IfRefused) -> Outcome {
    let mut statuses = Vec::new();
    match try_take_few(claims, Algorithms::Any, if_refused, &mut statuses) {
        Few::Taken => Outcome::new(claims, statuses, None),
        Few::Refused(refusal) => Outcome::new(claims, statuses, Some(refusal)),
        Few::Undecided => check_all_generally(claims, if_refused),
    }
}

pub(super) fn check_all_generally(claims: Claims<'_>, if_refused: IfRefused) -> Outcome {
    let mut statuses = Vec::new();
    let verdict = take_generally(claims, if_refused, &mut statuses);
    Outcome::of_taken(claims, &verdict.map(|()| statuses))
}

/// `statuses` gets the status of each distinct limit that is charged.
#[inline(never)]
fn take_generally(
    claims: Claims<'_>,
    if_refused: IfRefused,
    statuses: &mut impl Statuses,
) -> Result<(), Refusal> {
    // The look saves charges that would have to be undone. A lone limit has none.
    if claims.0.len() > 1 {
        look_at_all(claims, if_refused)?;
    }
    claims.take_all(|claim| take_one(claim, if_refused, statuses))?;
    count(claims, None, false);
    Ok(())
}

/// Says whether every cost would pass now. It charges nothing.
pub(super) fn look_at_all(claims: Claims<'_>, if_refused: IfRefused) -> Result<(), Refusal> {
    for (index, claim) in claims.0.iter().enumerate() {
        if claims.0[..index].iter().any(|earlier| contradict(claim, earlier)) {
            return Err(Refusal { index, denied: Denied::TWO_POLICIES });
        }
    }
    let state = &mut State::blank();
    let mut longest = None;
    for (index, claim) in claims.distinct() {
        let denied = match wait::apply(&claim.limit, &Op::Peek(claim.cost), state) {
            Err(denied) => denied,
            Ok(_) if if_refused == IfRefused::Wait && state.extras.queued > 0 => OTHERS_WAIT,
            Ok(_) => continue,
        };
        longest = Some(Refusal { index, denied }.or_longer(longest));
    }
    longest.map_or(Ok(()), Err)
}

/// Whether two claims name one key with different policies. A key has only one at a time.
fn contradict(one: &Claim<'_>, other: &Claim<'_>) -> bool {
    one.limit.target.own != other.limit.target.own
        && one.shares_limit(other)
        && one.limit.packed() != other.limit.packed()
}
