//! The local limits that a request asks for, and how all of them are charged or none.

use std::{fmt, slice};

use super::tell::give_back;
use crate::{
    algorithm::{Applied, Op, Receipt, Status},
    base::{Denied, Units},
    engine::StoredLimit,
};

/// How many charges are remembered for undoing, on the stack. After a lost race, later ones stay.
const UNDO_DEPTH: usize = 16;

/// One limit and the cost to take from it. Every limiter's `claim` makes one.
#[derive(Clone, Copy)]
#[must_use = "a claim does nothing until it is part of a `Combined`"]
pub struct Claim<'a> {
    pub(crate) limit: StoredLimit<'a>,
    pub(crate) cost: Units,
}

impl Claim<'_> {
    /// Two shares of one total count as one limit, since their costs must fit in it together.
    #[inline(always)]
    pub(crate) fn shares_limit(&self, other: &Self) -> bool {
        let ((store, key), (other_store, other_key)) =
            (self.limit.identity(), other.limit.identity());
        store == other_store && (key == other_key || self.limit.is_a_share())
    }

    /// Where its limit stands now.
    pub(crate) fn status(&self) -> Status {
        self.limit.status_for(self.cost)
    }
}

impl fmt::Debug for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("cost", &self.cost).finish_non_exhaustive()
    }
}

/// Which claim of a request was refused, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    /// The claim's place in the request's list.
    pub(crate) index: usize,
    pub(crate) denied: Denied,
}

impl Refusal {
    /// The refusal that a request reports if it has met this one and an `earlier` one in its list. That is
    /// the one with the longer wait or, if the waits are equal, the earlier one.
    #[inline(always)]
    pub(crate) fn or_longer(self, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.denied.wait >= self.denied.wait).unwrap_or(self)
    }
}

/// The status of each [distinct](Claims::distinct) limit after its charge, or why none was charged.
pub(crate) type Taken = Result<Vec<Status>, Refusal>;

/// The claims of one request.
#[derive(Clone, Copy)]
pub(crate) struct Claims<'a>(pub(crate) &'a [Claim<'a>]);

impl<'a> Claims<'a> {
    /// Gives each limit once, with the index of its first claim and the sum of all its costs.
    pub(crate) fn distinct(self) -> impl Iterator<Item = (usize, Claim<'a>)> {
        let Self(claims) = self;
        claims.iter().enumerate().filter_map(move |(index, claim)| {
            if claims[..index].iter().any(|earlier| claim.shares_limit(earlier)) {
                return None;
            }
            let later = claims[index + 1..].iter().filter(|later| claim.shares_limit(later));
            let cost = later.fold(claim.cost, |sum, later| sum.saturating_add(later.cost));
            Some((index, Claim { cost, ..*claim }))
        })
    }

    /// Charges each distinct limit with `take`. If one refuses, the charges before it are undone.
    pub(crate) fn take_all(
        self,
        mut take: impl FnMut(Claim<'_>) -> Applied,
    ) -> Result<(), Refusal> {
        let mut receipts: [Option<Receipt>; UNDO_DEPTH] = [None; UNDO_DEPTH];
        for (position, (index, claim)) in self.distinct().enumerate() {
            match take(claim) {
                Ok(receipt) if position < UNDO_DEPTH => receipts[position] = Some(receipt),
                Ok(_) => {}
                Err(denied) => {
                    for ((_, claim), &receipt) in self.distinct().zip(receipts.iter().flatten()) {
                        give_back(claim.limit, &Op::Undo(receipt));
                    }
                    return Err(Refusal { index, denied });
                }
            }
        }
        Ok(())
    }
}

/// The claims of a request that may wait. A lone one is kept here, since its caller has no list to lend.
#[derive(Clone, Copy)]
pub(crate) enum ClaimList<'a> {
    One(Claim<'a>),
    Lent(Claims<'a>),
}

impl ClaimList<'_> {
    pub(crate) fn claims(&self) -> Claims<'_> {
        match self {
            Self::One(claim) => Claims(slice::from_ref(claim)),
            Self::Lent(claims) => *claims,
        }
    }
}
