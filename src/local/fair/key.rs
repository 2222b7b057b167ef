//! One key's share of a total.

use std::fmt;

use crate::{
    algorithm::{Weight, weight_of},
    answer::{Counted, Decision},
    base::{Units, Verdict},
    clock::{Clock, TscClock},
    engine::{Store, StoredLimit, Target},
    local::{
        limit::{Limit, pass_on},
        operations::operations,
    },
    request::{IfRefused, LocalLimit, PlainCall, plain},
    table::KeyHash,
};

/// One key's share of a [`FairLimiter`](crate::FairLimiter)'s total.
///
/// It has the operations of a [`Limiter`](crate::Limiter). What it takes, is charged or gives back counts both for the
/// total and for the key's share. These differ:
///
/// | Call | On a share |
/// |---|---|
/// | `available`, `remaining` | Leave out what the key must leave for others |
/// | `pause` | Pauses this key alone. It may take its usual burst afterwards. |
/// | `reset` | Forgets what this key has had, and ends its pause. The total gets nothing back. |
/// | `lower_available` | Lowers the total, for all keys |
/// | `reserve` | Succeeds only with no delay |
#[must_use = "a handle does nothing until a method is called"]
pub struct FairKey<'a, C = TscClock> {
    pub(crate) store: &'a Store<C>,
    pub(crate) key: KeyHash,
    pub(crate) weight: Weight,
}

impl<'a, C: Clock> FairKey<'a, C> {
    /// This key with another weight than 1. Keys that ask for more than their shares get units in proportion
    /// to their weights. A weight of 0 counts as 1.
    ///
    /// Pass the weight with every request, since the limiter does not keep it. Those who wait for one key all go by
    /// the weight of the last that came.
    #[inline(always)]
    pub fn weight(self, weight: u32) -> Self {
        Self { weight: weight_of(weight), ..self }
    }

    operations!(Self, 'a);

    #[inline(always)]
    pub(crate) fn local(self) -> LocalLimit<'a> {
        LocalLimit(self.stored())
    }
}

impl<'a, C: Clock> PlainCall<'a> for FairKey<'a, C> {
    #[inline(always)]
    fn stored(self) -> StoredLimit<'a> {
        self.store.as_dyn().limit(Target::weighted(self.key, self.weight))
    }

    #[inline(always)]
    fn take(self, cost: Units, if_refused: IfRefused) -> Verdict {
        plain::take_share(self.stored(), cost, if_refused)
    }

    #[inline(always)]
    fn take_with_status(self, cost: Units, if_refused: IfRefused) -> Decision {
        plain::check_share(self.stored(), cost, if_refused)
    }

    #[inline(always)]
    fn count_refusal(self) {
        self.store.count(Counted::Refused);
    }
}

impl<C: Clock> Limit for FairKey<'_, C> {
    pass_on!(|self| (*self), boxed by Box::pin, claim: Some(self.claim(0)));
}

impl<C> Clone for FairKey<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for FairKey<'_, C> {}

impl<C> fmt::Debug for FairKey<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FairKey").field("weight", &self.weight).finish_non_exhaustive()
    }
}
