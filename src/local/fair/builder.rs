//! The ways to make a fair limiter.

use std::{fmt, hash::Hash, marker::PhantomData};

use super::{
    error::{FairError, Unbuildable, check_can_be_shared},
    limiter::FairLimiter,
};
use crate::{
    clock::{Clock, TscClock},
    engine::shares_for,
    policy::Policy,
    table::KeyHasher,
    wait::make_queues,
};

impl<K: Hash + ?Sized> FairLimiter<K> {
    /// One total under `policy`, on the default clock. It remembers `max_keys` keys or more.
    ///
    /// # Errors
    /// If `policy` is not a token bucket, `unlimited` or `closed`. Also if `max_keys` is 0 or above 2^30, or
    /// the memory cannot be had.
    pub fn new(policy: Policy, max_keys: usize) -> Result<Self, FairError> {
        Self::builder(policy, max_keys).build()
    }

    /// Starts a fair limiter with options.
    pub fn builder(policy: Policy, max_keys: usize) -> FairBuilder<K> {
        FairBuilder { policy, max_keys, clock: TscClock::new(), keys: PhantomData }
    }
}

/// The options of a [`FairLimiter`].
#[must_use = "call `build`"]
pub struct FairBuilder<K: ?Sized, C = TscClock> {
    policy: Policy,
    max_keys: usize,
    clock: C,
    keys: PhantomData<fn(&K)>,
}

impl<K: ?Sized, C: Clock> FairBuilder<K, C> {
    /// Uses `clock` in place of the default.
    pub fn clock<D: Clock>(self, clock: D) -> FairBuilder<K, D> {
        let Self { policy, max_keys, keys, .. } = self;
        FairBuilder { policy, max_keys, clock, keys }
    }

    /// Builds the limiter, with its whole burst available.
    ///
    /// # Errors
    /// As [`FairLimiter::new`].
    pub fn build(self) -> Result<FairLimiter<K, C>, FairError> {
        let Self { policy, max_keys, clock, keys } = self;
        check_can_be_shared(&policy).map_err(|error| FairError(Unbuildable::Policy(error)))?;
        let store = shares_for(max_keys, policy, clock)
            .map_err(|error| FairError(Unbuildable::Capacity(error)))?;
        make_queues(store.as_dyn());
        Ok(FairLimiter { store, hasher: KeyHasher::new(), keys })
    }
}

impl<K: ?Sized, C: Clone> Clone for FairBuilder<K, C> {
    fn clone(&self) -> Self {
        Self { clock: self.clock.clone(), ..*self }
    }
}

impl<K: ?Sized, C> fmt::Debug for FairBuilder<K, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FairBuilder")
            .field("policy", &self.policy)
            .field("max_keys", &self.max_keys)
            .finish_non_exhaustive()
    }
}
