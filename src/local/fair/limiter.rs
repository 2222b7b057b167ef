//! The limiter whose keys share one total.

use std::{fmt, hash::Hash, marker::PhantomData, time::Duration};

use super::{error::check_can_be_shared, key::FairKey};
use crate::{
    algorithm::Weight,
    answer::{Stats, Usage},
    base::{Denied, Nanos},
    clock::{Clock, TscClock},
    engine::Store,
    policy::{Policy, PolicyError},
    table::{KeyHash, KeyHasher},
    wait,
};

/// One total that keys share fairly, such as a backend's capacity among tenants.
///
/// A key that is alone and calls steadily gets the whole rate. When keys ask for more than the total, those that ask for little still
/// get it, and the others share the rest by [weight](FairKey::weight). The total is never exceeded.
///
/// ```
/// let total = tickgate::FairLimiter::<str>::new("1000/h".parse()?, 10_000)?;
/// while total.try_acquire("noisy").is_ok() {}
///
/// assert!(total.try_acquire("quiet").is_ok());
/// assert!(total.key("paying").weight(9).try_acquire_n(20).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A busy key leaves about half the burst for the others. So the burst should be ten times the largest cost.
/// [The guide](crate::guide::fair) has the details, and says what a flood of new keys does.
///
/// A decision on a key that the limiter knows takes no lock. A key takes 32 bytes at most, whatever its length.
pub struct FairLimiter<K: ?Sized, C = TscClock> {
    pub(crate) store: Store<C>,
    pub(super) hasher: KeyHasher,
    pub(super) keys: PhantomData<fn(&K)>,
}

impl<K: Hash + ?Sized, C: Clock> FairLimiter<K, C> {
    /// The share of one key, with a weight of 1. It has the operations of a [`Limiter`](crate::Limiter).
    #[inline(always)]
    pub fn key(&self, key: &K) -> FairKey<'_, C> {
        self.key_or_none(Some(key))
    }

    /// The share of `key`, or the one share of all requests that have no key.
    #[inline(always)]
    pub(crate) fn key_or_none(&self, key: Option<&K>) -> FairKey<'_, C> {
        let key = match key {
            Some(key) => KeyHash::of(key, &self.hasher),
            None => KeyHash::KEYLESS,
        };
        FairKey { store: &self.store, key, weight: Weight::MIN }
    }

    /// Short for `self.key(key).try_acquire()`.
    ///
    /// # Errors
    /// If the key has no unit available now. Nothing is charged.
    #[inline]
    pub fn try_acquire(&self, key: &K) -> Result<(), Denied> {
        self.key(key).try_acquire()
    }

    /// Short for `self.key(key).try_acquire_n(cost)`.
    ///
    /// # Errors
    /// If the key has fewer than `cost` units available now. Nothing is charged.
    #[inline]
    pub fn try_acquire_n(&self, key: &K, cost: u64) -> Result<(), Denied> {
        self.key(key).try_acquire_n(cost)
    }

    /// Where `key` stands. It changes nothing, and is not counted.
    pub fn usage(&self, key: &K) -> Usage {
        self.key(key).usage()
    }

    /// Lets no key pass for `duration`, as [`Limiter::pause`](crate::Limiter::pause) does. To pause one key, call
    /// [`FairKey::pause`].
    pub fn pause(&self, duration: Duration) {
        wait::pause_total(self.store.as_dyn(), Nanos::wait(duration));
    }

    /// The total's policy.
    pub fn policy(&self) -> Policy {
        self.store.as_dyn().policy()
    }

    /// Changes the total, as [`Limiter::set_policy`](crate::Limiter::set_policy) does. The shares follow by themselves.
    ///
    /// # Errors
    /// If `policy` is not a token bucket, `unlimited` or `closed`. The old policy stays in force.
    pub fn set_policy(&self, policy: Policy) -> Result<(), PolicyError> {
        check_can_be_shared(&policy)?;
        wait::set_policy(self.store.as_dyn(), policy)
    }

    /// The counts of all keys, merged. It reads some thousands of slots to say how full the table is, so
    /// keep it off the request path.
    pub fn stats(&self) -> Stats {
        self.store.as_dyn().stats()
    }
}

impl<K: ?Sized, C: Clock> fmt::Debug for FairLimiter<K, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policy = self.store.as_dyn().policy();
        f.debug_struct("FairLimiter").field("policy", &policy).finish_non_exhaustive()
    }
}
