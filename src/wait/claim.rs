//! What a request wants, and how it takes that from several limits at once.

use std::fmt;

use crate::{
    algorithm::{Op, Packed, Receipt, Reply, State, Status},
    decision::Decision,
    denied::Denied,
    engine::Limit,
    stats::Counted,
    units::{Nanos, Units},
};

/// One limit and the cost to take from it. Every limiter's `claim` makes one.
#[derive(Clone, Copy)]
#[must_use = "a claim does nothing until it is part of a `Combined`"]
pub struct Claim<'a> {
    pub(crate) limit: Limit<'a>,
    pub(crate) cost: Units,
}

impl Claim<'_> {
    fn shares_limit(&self, other: &Self) -> bool {
        self.limit.identity() == other.limit.identity()
    }

    /// Where its limit stands. A request goes by a switch, also where a look would see a key's own policy.
    pub(crate) fn status(&self) -> Status {
        let mut state = self.limit.look();
        if self.cost > 0 {
            state.switch = Packed::switch(self.limit.packed().switch_bits()).or(state.switch);
        }
        state.status()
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

    /// Takes every cost if all are available now, and otherwise names the longest wait. `taken` gets
    /// the state of each distinct limit after its charge.
    pub(crate) fn try_take(
        self,
        asker: Asker,
        taken: &mut dyn FnMut(&State),
    ) -> Result<(), Refusal> {
        if let Some(longest) = self.longest_refusal(asker) {
            return Err(longest);
        }
        let state = &mut State::blank();
        let take = |Claim { limit, cost }: Claim<'_>| {
            let reply = limit.decide(&asker.op(cost), state).inspect(|_| taken(state));
            if reply.is_ok() || asker == Asker::Leaves {
                limit.count(cost, Counted::of(reply.is_ok(), false));
            }
            reply
        };
        self.take_all(take, |claim| claim.limit.count(claim.cost, Counted::Undone))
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
        let refusals = self.distinct().filter_map(|(index, Claim { limit, cost })| {
            let denied = limit.decide(&Op::Peek(cost), state).err();
            if denied.is_some() && asker == Asker::Leaves {
                limit.count(cost, Counted::Refused);
            }
            let has_queue = asker == Asker::Queues && state.extras.queued > 0;
            Some((index, denied.or(has_queue.then_some(Denied::after(Nanos(1))))?))
        });
        refusals.reduce(|a, b| if b.1.wait > a.1.wait { b } else { a })
    }

    /// Charges each limit with `take`. If one fails, those before it are undone, and passed to
    /// `undone`.
    pub(super) fn take_all(
        self,
        mut take: impl FnMut(Claim<'_>) -> Reply,
        undone: impl Fn(Claim<'_>),
    ) -> Result<(), Refusal> {
        let mut receipts = [Receipt::NONE; UNDO_DEPTH];
        for (charged, (index, claim)) in self.distinct().enumerate() {
            match (take(claim), receipts.get_mut(charged)) {
                (Ok(receipt), Some(kept)) => *kept = receipt,
                (Ok(_), None) => {}
                (Err(denied), _) => {
                    for ((_, claim), receipt) in self.distinct().take(charged).zip(receipts) {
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
            let denied = verdict.as_ref().err().filter(|(refused, _)| *refused == index);
            Decision::new(claim.cost, denied.map_or(Ok(()), |(_, denied)| Err(*denied)), status)
        };
        self.0.iter().enumerate().map(decide).collect()
    }
}
