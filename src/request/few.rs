//! The short path of a request on a few different limits, each of which is one word.
//!
//! It reads all the words, then the clock once, and swaps the words only if all have room.

use std::array;

use super::if_refused::IfRefused;
use crate::{
    algorithm::{Applied, Receipt, State, Status},
    answer::Counted,
    clock::SharedReading,
    engine::{Algorithms, Plan},
    wait::{self, Claim, Claims, Refusal},
};

/// The most limits that the short path takes.
const MOST: usize = 4;

/// What the short path has made of a request.
pub(super) enum Few {
    /// All limits were charged, and have counted the request.
    Taken,
    /// Nothing was charged or counted.
    Refused(Refusal),
    /// It is left to a longer path. Nothing was charged or counted.
    Undecided,
}

/// Runs `step` for each index below `len`, until one gives `None`. It is no loop, so that each index is a
/// constant, and the compiler can keep an array's items in registers.
#[inline(always)]
fn for_each_below(len: usize, mut step: impl FnMut(usize) -> Option<()>) -> Option<()> {
    let [first, second, third, fourth]: [usize; MOST] = [0, 1, 2, 3];
    if first < len {
        step(first)?;
    }
    if second < len {
        step(second)?;
    }
    if third < len {
        step(third)?;
    }
    if fourth < len {
        step(fourth)?;
    }
    Some(())
}

/// Where the status of each claim goes. A caller that wants none gives `()`.
pub(super) trait Statuses {
    fn add(&mut self, status: impl FnOnce() -> Status);
    fn clear(&mut self);
}

impl Statuses for () {
    #[inline(always)]
    fn add(&mut self, _: impl FnOnce() -> Status) {}

    fn clear(&mut self) {}
}

impl Statuses for Vec<Status> {
    #[inline(always)]
    fn add(&mut self, status: impl FnOnce() -> Status) {
        self.push(status());
    }

    fn clear(&mut self) {
        Vec::clear(self);
    }
}

/// A plan for each claim.
type Plans<'a> = [Option<Plan<'a>>; MOST];

/// Takes every cost, if the limits run those `algorithms`. `statuses` gets the status of each claim, unless
/// the request is undecided.
#[inline(always)]
pub(super) fn try_take_few(
    claims: Claims<'_>,
    algorithms: Algorithms,
    if_refused: IfRefused,
    statuses: &mut impl Statuses,
) -> Few {
    let mut plans: Plans<'_> = [None; MOST];
    if claims.0.len() > MOST || read_words(claims, &mut plans, algorithms).is_none() {
        return Few::Undecided;
    }
    let reading = &mut SharedReading::default();
    let mut longest = None;
    let judged = for_each_below(
        claims.0.len(),
        #[inline(always)]
        |index| {
            if let Err(denied) = plans[index].as_mut()?.judge(reading)? {
                longest = Some(Refusal { index, denied }.or_longer(longest));
            }
            Some(())
        },
    );
    match (judged, longest) {
        (None, _) => Few::Undecided,
        (Some(()), None) => carry_out(claims, &plans, if_refused, statuses),
        (Some(()), Some(refusal)) => {
            add_statuses_before(claims, &plans, statuses);
            Few::Refused(refusal)
        }
    }
}

/// Begins a plan for each claim, unless two claims are on the same limit.
#[inline(always)]
fn read_words<'a>(claims: Claims<'a>, plans: &mut Plans<'a>, algorithms: Algorithms) -> Option<()> {
    for_each_below(
        claims.0.len(),
        #[inline(always)]
        |index| {
            let claim = claims.0[index];
            if claims.0[..index].iter().any(|earlier| claim.shares_limit(earlier)) {
                return None;
            }
            plans[index] = Some(Plan::begin(claim.limit, claim.cost, algorithms)?);
            Some(())
        },
    )
}

#[inline(always)]
fn add_statuses_before(claims: Claims<'_>, plans: &Plans<'_>, statuses: &mut impl Statuses) {
    for_each_below(
        claims.0.len(),
        #[inline(always)]
        |index| {
            let plan = plans[index].as_ref()?;
            statuses.add(|| plan.status_before().unwrap_or_else(|| claims.0[index].status()));
            Some(())
        },
    );
}

#[inline(always)]
fn carry_out(
    claims: Claims<'_>,
    plans: &Plans<'_>,
    if_refused: IfRefused,
    statuses: &mut impl Statuses,
) -> Few {
    let len = claims.0.len();
    let mut receipts = [None; MOST];
    let taken = for_each_below(
        len,
        #[inline(always)]
        |index| {
            let (receipt, status) = plans[index].as_ref()?.carry_out()?;
            receipts[index] = Some(receipt);
            statuses.add(|| status);
            Some(())
        },
    );
    if taken.is_none() {
        // These are copies, so that the originals can stay in registers on the common path.
        let copies: [_; MOST] = array::from_fn(|index| claims.0[index.min(len - 1)]);
        let receipts = receipts;
        return finish_after_a_race(Claims(&copies[..len]), &receipts, if_refused, statuses);
    }
    count_admission(claims);
    Few::Taken
}

/// No two of these claims are on the same limit.
#[inline(always)]
fn count_admission(claims: Claims<'_>) {
    for claim in claims.0 {
        claim.limit.count(claim.cost, Counted::Admitted);
    }
}

/// Asks the limits that have no receipt yet by the general path. If one refuses, the others are undone.
#[cold]
#[inline(never)]
fn finish_after_a_race(
    claims: Claims<'_>,
    receipts: &[Option<Receipt>],
    if_refused: IfRefused,
    statuses: &mut impl Statuses,
) -> Few {
    let mut receipts = receipts.iter().flatten();
    let taken = claims.take_all(|claim| match receipts.next() {
        Some(receipt) => Ok(*receipt),
        None => take_one(claim, if_refused, statuses),
    });
    let Err(refusal) = taken else {
        count_admission(claims);
        return Few::Taken;
    };
    statuses.clear();
    for claim in claims.0 {
        statuses.add(|| claim.status());
    }
    Few::Refused(refusal)
}

/// Takes one claim's cost by the general path, and adds its limit's status afterwards to `statuses`.
pub(super) fn take_one(
    claim: Claim<'_>,
    if_refused: IfRefused,
    statuses: &mut impl Statuses,
) -> Applied {
    let state = &mut State::blank();
    let receipt = wait::apply(&claim.limit, &if_refused.first_try(claim.cost), state)?;
    statuses.add(|| state.status());
    Ok(receipt)
}
