//! The limit of one key.

use std::fmt;

use crate::{
    answer::{Counted, Decision},
    base::{Units, Verdict},
    clock::{Clock, TscClock},
    engine::{Store, StoredLimit, Target},
    local::{
        limit::{Limit, pass_on},
        operations::operations,
    },
    request::{IfRefused, LocalLimit, PlainCall, plain},
};

/// The limit of one key, from [`KeyedLimiter::key`](crate::KeyedLimiter::key) or
/// [`KeyedLimiter::key_with`](crate::KeyedLimiter::key_with).
#[must_use = "a handle does nothing until a method is called"]
pub struct Key<'a, C = TscClock> {
    pub(crate) store: &'a Store<C>,
    pub(crate) target: Target,
}

impl<'a, C: Clock> Key<'a, C> {
    operations!(Self, 'a);

    #[inline(always)]
    pub(crate) fn local(self) -> LocalLimit<'a> {
        LocalLimit(self.stored())
    }
}

impl<'a, C: Clock> PlainCall<'a> for Key<'a, C> {
    #[inline(always)]
    fn stored(self) -> StoredLimit<'a> {
        self.store.as_dyn().limit(self.target)
    }

    #[inline(always)]
    fn take(self, cost: Units, if_refused: IfRefused) -> Verdict {
        plain::take_keyed(self.store, self.target, cost, if_refused)
    }

    #[inline(always)]
    fn take_with_status(self, cost: Units, if_refused: IfRefused) -> Decision {
        plain::check_keyed(self.store, self.target, cost, if_refused)
    }

    #[inline(always)]
    fn count_refusal(self) {
        self.store.count_for(self.target.key, Counted::Refused);
    }
}

impl<C: Clock> Limit for Key<'_, C> {
    pass_on!(|self| (*self), boxed by Box::pin, claim: Some(self.claim(0)));
}

impl<C> Clone for Key<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Key<'_, C> {}

impl<C> fmt::Debug for Key<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
