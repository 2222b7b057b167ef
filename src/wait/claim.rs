//! What a request wants, and how it takes that from several limits at once.

use std::fmt;

use super::few::Few;
use crate::{
    algorithm::{Applied, Op, Receipt, State, Status},
    answer::{Counted, Decision},
    base::{Denied, Nanos, Units},
    engine::{Algorithms, StoredLimit},
};

/// One limit and the cost to take from it. Every limiter's `claim` makes one.
#[derive(Clone, Copy)]
#[must_use = "a claim does nothing until it is part of a `Combined`"]
pub struct Claim<'a> {
    pub(crate) limit: StoredLimit<'a>,
    pub(crate) cost: Units,
}

impl Claim<'_> {
    #[inline(always)]
    pub(super) fn shares_limit(&self, other: &Self) -> bool {
        self.limit.identity() == other.limit.identity()
    }

    /// Takes the cost by the general path, and adds the limit's status afterwards to `statuses`.
    pub(super) fn take(&self, asker: Asker, statuses: &mut impl Statuses) -> Applied {
        let state = &mut State::blank();
        let receipt = self.limit.decide(&asker.op(self.cost), state)?;
        statuses.add(|| state.status());
        Ok(receipt)
    }

    /// A request that goes on to wait is counted when that ends.
    #[inline(always)]
    pub(super) fn count_refusal(&self, asker: Asker) {
        if asker == Asker::Leaves {
            self.limit.count(self.cost, Counted::Refused);
        }
    }

    /// Where its limit stands. A request goes by a switch, also where a look would see a key's own policy.
    pub(crate) fn status(&self) -> Status {
        self.limit.status_for(self.cost)
    }

    /// Whether the two name one key with different policies. A key has only one at a time.
    fn contradicts(&self, other: &Self) -> bool {
        let (own, others) = (self.limit.target.own, other.limit.target.own);
        own != others && self.shares_limit(other) && self.limit.packed() != other.limit.packed()
    }
}

impl fmt::Debug for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("cost", &self.cost).finish_non_exhaustive()
    }
}

/// The index of a claim, and why it was refused.
pub(crate) type Refusal = (usize, Denied);

/// The refusal with the longer wait. Of equal ones, the `earlier` stands.
#[inline(always)]
pub(super) fn longer(earlier: Option<Refusal>, later: Refusal) -> Refusal {
    earlier.filter(|(_, denied)| denied.wait >= later.1.wait).unwrap_or(later)
}

/// Where the status of each limit goes. A caller that wants none gives `()`.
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

/// What became of a request. If any limit has refused it, none was charged.
pub(crate) struct Joint {
    /// One for each claim. Of a refused request, only the one with the longest wait says so.
    pub(crate) decisions: Vec<Decision>,
    #[cfg_attr(not(feature = "tower"), allow(dead_code, reason = "the layer counts delays"))]
    pub(crate) delayed: bool,
}

/// The same for a request to one limit.
#[cfg(feature = "redis")]
pub(crate) struct Outcome {
    pub(crate) decision: Decision,
    pub(crate) delayed: bool,
}

#[cfg(feature = "redis")]
impl From<Outcome> for Joint {
    fn from(Outcome { decision, delayed }: Outcome) -> Self {
        Self { decisions: vec![decision], delayed }
    }
}

impl Joint {
    pub(crate) fn verdict(&self) -> Result<(), Refusal> {
        let mut verdicts = self.decisions.iter().map(Decision::verdict).enumerate();
        verdicts.try_for_each(|(index, verdict)| verdict.map_err(|denied| (index, denied)))
    }
}

/// What a request does if it is refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Asker {
    /// Only this refusal is counted.
    Leaves,
    /// So it leaves it to the queues where any has waiters, and overtakes no request on the same limits.
    Queues,
    #[cfg(feature = "redis")]
    Retries,
}

impl Asker {
    #[inline(always)]
    pub(crate) fn of(max_wait: Nanos) -> Self {
        if max_wait == Nanos::ZERO { Self::Leaves } else { Self::Queues }
    }

    /// Its first try.
    #[inline(always)]
    pub(crate) fn op(self, cost: Units) -> Op<'static> {
        if self == Self::Leaves { Op::Take(cost) } else { Op::Next(cost) }
    }
}

/// How many charges are remembered for undoing, on the stack. After a lost race, later ones stay.
const UNDO_DEPTH: usize = 16;

/// The claims of one request.
#[derive(Clone, Copy)]
pub(crate) struct Claims<'a>(pub(crate) &'a [Claim<'a>]);

impl<'a> Claims<'a> {
    /// Each limit once, at its first index, with the sum of its costs.
    pub(crate) fn distinct(self) -> impl Iterator<Item = (usize, Claim<'a>)> {
        let Self(claims) = self;
        claims.iter().enumerate().filter_map(move |(index, claim)| {
            let mut same = claims.iter().enumerate().filter(|(_, other)| claim.shares_limit(other));
            same.next().filter(|(first, _)| *first == index)?;
            let cost = same.fold(claim.cost, |sum, (_, other)| sum.saturating_add(other.cost));
            Some((index, Claim { cost, ..*claim }))
        })
    }

    /// Takes every cost if all are available now, and otherwise names the longest wait.
    #[inline(always)]
    pub(crate) fn try_take(self, asker: Asker) -> Result<(), Refusal> {
        match self.try_take_few(Algorithms::TokenBucket, asker, &mut ()) {
            Few::Taken => Ok(()),
            Few::Refused(refusal) => Err(refusal),
            Few::Undecided => self.try_take_further(asker),
        }
    }

    #[inline(never)]
    fn try_take_further(self, asker: Asker) -> Result<(), Refusal> {
        match self.try_take_few(Algorithms::Any, asker, &mut ()) {
            Few::Taken => Ok(()),
            Few::Refused(refusal) => Err(refusal),
            Few::Undecided => self.take_generally(asker, &mut ()),
        }
    }

    /// [`Claims::try_take`], with the decision of each claim. Of a refused request, only the one with the
    /// longest wait says so.
    pub(crate) fn check(self, asker: Asker) -> Vec<Decision> {
        let mut statuses = Vec::new();
        let refusal = match self.try_take_few(Algorithms::Any, asker, &mut statuses) {
            Few::Taken => None,
            Few::Refused(refusal) => Some(refusal),
            Few::Undecided => return self.check_generally(asker),
        };
        let decide = |(index, status)| self.decision(index, refusal, status);
        statuses.into_iter().enumerate().map(decide).collect()
    }

    pub(crate) fn check_generally(self, asker: Asker) -> Vec<Decision> {
        self.decisions(&self.take_with_statuses(asker))
    }

    /// The general path, with the status of each distinct limit after its charge.
    pub(crate) fn take_with_statuses(self, asker: Asker) -> Result<Vec<Status>, Refusal> {
        let mut statuses = Vec::new();
        self.take_generally(asker, &mut statuses).map(|()| statuses)
    }

    #[inline(never)]
    fn take_generally(self, asker: Asker, statuses: &mut impl Statuses) -> Result<(), Refusal> {
        match self.longest_refusal(asker) {
            Some(longest) => Err(longest),
            None => self.take_and_count(asker, |claim| claim.take(asker, statuses)),
        }
    }

    /// [`Claims::take_all`], which also counts each limit's call.
    #[inline(always)]
    pub(super) fn take_and_count(
        self,
        asker: Asker,
        mut take: impl FnMut(Claim<'_>) -> Applied,
    ) -> Result<(), Refusal> {
        let take_and_count = |claim: Claim<'_>| {
            let reply = take(claim);
            match reply {
                Ok(_) => claim.limit.count(claim.cost, Counted::Admitted),
                Err(_) => claim.count_refusal(asker),
            }
            reply
        };
        self.take_all(take_and_count, |claim| claim.limit.count(claim.cost, Counted::Undone))
    }

    /// It charges nothing.
    pub(crate) fn longest_refusal(self, asker: Asker) -> Option<Refusal> {
        for (index, claim) in self.0.iter().enumerate() {
            if self.0[..index].iter().any(|earlier| claim.contradicts(earlier)) {
                if asker == Asker::Leaves || asker == Asker::Queues {
                    claim.limit.count(claim.cost, Counted::Refused);
                }
                return Some((index, Denied::TWO_POLICIES));
            }
        }
        let state = &mut State::blank();
        let refusals = self.distinct().filter_map(|(index, claim)| {
            let denied = claim.limit.decide(&Op::Peek(claim.cost), state).err();
            if denied.is_some() {
                claim.count_refusal(asker);
            }
            let has_queue = asker == Asker::Queues && state.extras.queued > 0;
            Some((index, denied.or(has_queue.then_some(Denied::after(Nanos(1))))?))
        });
        refusals.fold(None, |longest, refusal| Some(longer(longest, refusal)))
    }

    /// Charges each limit with `take`. If one fails, those before it are undone, and passed to
    /// `undone`.
    pub(super) fn take_all(
        self,
        mut take: impl FnMut(Claim<'_>) -> Applied,
        undone: impl Fn(Claim<'_>),
    ) -> Result<(), Refusal> {
        let mut receipts: [Option<Receipt>; UNDO_DEPTH] = [None; UNDO_DEPTH];
        for (charged, (index, claim)) in self.distinct().enumerate() {
            match (take(claim), receipts.get_mut(charged)) {
                (Ok(receipt), Some(kept)) => *kept = Some(receipt),
                (Ok(_), None) => {}
                (Err(denied), _) => {
                    for ((_, claim), &receipt) in self.distinct().zip(receipts.iter().flatten()) {
                        claim.limit.give_back(&Op::Undo(receipt));
                    }
                    self.distinct().take(charged).for_each(|(_, claim)| undone(claim));
                    return Err((index, denied));
                }
            }
        }
        Ok(())
    }

    /// The decision of each claim, from the status of each distinct limit if they were charged.
    pub(crate) fn decisions(self, verdict: &Result<Vec<Status>, Refusal>) -> Vec<Decision> {
        let decide = |(index, claim): (usize, &Claim<'_>)| {
            let limit = self.distinct().position(|(_, other)| claim.shares_limit(&other));
            let charged = verdict.as_ref().ok().zip(limit).map(|(all, limit)| all[limit]);
            let status = charged.unwrap_or_else(|| claim.status());
            self.decision(index, verdict.as_ref().err().copied(), status)
        };
        self.0.iter().enumerate().map(decide).collect()
    }

    /// The decision of the claim at `index`, in a request that has met this `refusal`, or none.
    fn decision(self, index: usize, refusal: Option<Refusal>, status: Status) -> Decision {
        let verdict = match refusal {
            Some((refused, denied)) if refused == index => Err(denied),
            Some(_) | None => Ok(()),
        };
        Decision::new(self.0[index].cost, verdict, status)
    }
}
