//! What a request wants, and how it takes that from several limits at once.

use std::fmt;

use crate::{
    algorithm::{Op, Packed, Receipt, Reply, State, Status},
    clock::SharedReading,
    decision::Decision,
    denied::Denied,
    engine::{Limit, Plan, Sight},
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
    #[inline(always)]
    fn shares_limit(&self, other: &Self) -> bool {
        self.limit.identity() == other.limit.identity()
    }

    /// Takes the cost by the general path, and adds the limit's status afterwards to `statuses`.
    fn take(&self, asker: Asker, statuses: Option<&mut Vec<Status>>) -> Reply {
        let state = &mut State::blank();
        let receipt = self.limit.decide(&asker.op(self.cost), state)?;
        if let Some(statuses) = statuses {
            statuses.push(state.status());
        }
        Ok(receipt)
    }

    /// A request that goes on to wait is counted when that ends.
    #[inline(always)]
    fn count_refusal(&self, asker: Asker) {
        if asker == Asker::Leaves {
            self.limit.count(self.cost, Counted::Refused);
        }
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

/// The refusal with the longer wait. Of equal ones, the `earlier` stands.
#[inline(always)]
fn longer(earlier: Option<Refusal>, later: Refusal) -> Refusal {
    earlier.filter(|(_, denied)| denied.wait >= later.1.wait).unwrap_or(later)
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

    /// Takes every cost if all are available now, and otherwise names the longest wait. `statuses`
    /// gets that of each distinct limit after its charge.
    #[inline]
    pub(crate) fn try_take(
        self,
        asker: Asker,
        mut statuses: Option<&mut Vec<Status>>,
    ) -> Result<(), Refusal> {
        let short = match self.0.len() {
            1 => self.try_take_few::<1>(asker, statuses.as_deref_mut()),
            2 => self.try_take_few::<2>(asker, statuses.as_deref_mut()),
            3 => self.try_take_few::<3>(asker, statuses.as_deref_mut()),
            4 => self.try_take_few::<4>(asker, statuses.as_deref_mut()),
            _ => None,
        };
        short.unwrap_or_else(|| self.try_take_any(asker, statuses))
    }

    /// The short path of [`Claims::try_take`], for `N` different limits that are each one word. It reads
    /// all the words, then the clock once, and swaps the words only if all have room.
    #[inline(never)]
    fn try_take_few<const N: usize>(
        self,
        asker: Asker,
        mut statuses: Option<&mut Vec<Status>>,
    ) -> Option<Result<(), Refusal>> {
        let claims: &[Claim<'a>; N] = self.0.try_into().ok()?;
        let mut sights: [Option<Sight<'a>>; N] = [None; N];
        for (index, claim) in claims.iter().enumerate() {
            let is_repeated = claims[..index].iter().any(|earlier| claim.shares_limit(earlier));
            if is_repeated || claim.cost == 0 {
                return None;
            }
            sights[index] = Some(claim.limit.see()?);
        }

        let reading = &mut SharedReading::default();
        let mut plans: [Option<Plan>; N] = [None; N];
        for (index, Claim { limit, cost }) in claims.iter().enumerate() {
            plans[index] = Some(limit.plan(sights[index].as_ref()?, *cost, reading)?);
        }

        let mut longest = None;
        for (index, claim) in claims.iter().enumerate() {
            if let Err(denied) = plans[index]?.verdict {
                claim.count_refusal(asker);
                longest = Some(longer(longest, (index, denied)));
            }
        }
        if let Some(refusal) = longest {
            return Some(Err(refusal));
        }

        let mut planned = sights.iter().flatten().zip(plans.into_iter().flatten());
        Some(self.take_and_count(asker, |claim| {
            let (sight, plan) = planned.next().expect("each limit has a plan");
            let Some((receipt, status)) = claim.limit.carry_out(sight, plan) else {
                return claim.take(asker, statuses.as_deref_mut());
            };
            if let Some(statuses) = &mut statuses {
                statuses.push(status);
            }
            Ok(receipt)
        }))
    }

    /// The general path of [`Claims::try_take`].
    pub(crate) fn try_take_any(
        self,
        asker: Asker,
        mut statuses: Option<&mut Vec<Status>>,
    ) -> Result<(), Refusal> {
        match self.longest_refusal(asker) {
            Some(longest) => Err(longest),
            None => self.take_and_count(asker, |claim| claim.take(asker, statuses.as_deref_mut())),
        }
    }

    /// [`Claims::take_all`], which also counts each limit's call.
    #[inline(always)]
    fn take_and_count(
        self,
        asker: Asker,
        mut take: impl FnMut(Claim<'_>) -> Reply,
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
