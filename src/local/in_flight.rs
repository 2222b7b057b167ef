//! A cap on how many calls each key has under way.

use std::{fmt, hash::Hash, marker::PhantomData, sync::Arc, time::Duration};

use super::bounds::Bounds;
#[cfg(any(feature = "tokio", feature = "async"))]
use crate::request::Acquire;
use crate::{
    answer::{Permit, Stats},
    base::{Denied, Nanos, Units},
    clock::{Clock, TscClock},
    engine::{CapacityError, DynStore, StoredLimit, Target, WhenFull, keys_for},
    policy::Policy,
    request::{Lenders, LocalLimit, PlainCall},
    table::{KeyHash, KeyHasher},
    wait,
};

/// What all clones of an [`InFlight`] share.
struct Cap {
    /// Only waits and new keys read its clock, so the clock's type need not be known.
    store: Arc<DynStore<'static>>,
    lenders: Lenders,
    hasher: KeyHasher,
    bounds: Bounds,
}

/// Caps how many calls each key has under way at once, whatever their rate.
///
/// A call takes a [`Permit`], and gives it back by dropping it. Clones of an `InFlight` share the limit.
///
/// ```
/// let calls = tickgate::InFlight::<str>::new(1, 10_000)?;
/// let permit = calls.key("acme").try_acquire()?;
/// assert!(calls.key("acme").try_acquire().is_err());
/// drop(permit);
/// assert!(calls.key("acme").try_acquire().is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// For one limit that all callers share, use an `InFlight<()>` with the key `&()`.
///
/// Nobody knows when a permit will come back, so a refusal suggests a retry in 1 s.
pub struct InFlight<K: ?Sized>(Arc<Cap>, PhantomData<fn(&K)>);

impl<K: Hash + ?Sized> InFlight<K> {
    /// Lets each key hold `limit` permits. If more than `max_keys` keys hold permits at once, a new key may be
    /// refused with [`Reason::TableFull`](crate::Reason::TableFull).
    ///
    /// # Errors
    /// If `max_keys` is 0 or above 2^30.
    pub fn new(limit: u64, max_keys: usize) -> Result<Self, CapacityError> {
        Self::builder(limit, max_keys).build()
    }

    /// Starts an `InFlight` with options.
    pub fn builder(limit: u64, max_keys: usize) -> InFlightBuilder<K> {
        InFlightBuilder { limit, max_keys, clock: TscClock::new(), key: PhantomData }
    }

    /// The limit of one key.
    #[inline]
    pub fn key(&self, key: &K) -> InFlightKey<'_> {
        self.key_or_none(Some(key))
    }

    /// One key with a `limit` of its own. Pass it with every call, as to
    /// [`KeyedLimiter::key_with`](crate::KeyedLimiter::key_with).
    pub fn key_with(&self, key: &K, limit: u64) -> InFlightKey<'_> {
        let key = self.key(key);
        let own = key.limit.0.with_any_policy(&self.policy_of(limit));
        wait::tell_of_own_policy(own);
        InFlightKey { limit: LocalLimit(own), ..key }
    }

    /// Requests with no key share one limit, which is that of `()`.
    #[inline]
    pub(crate) fn key_or_none(&self, key: Option<&K>) -> InFlightKey<'_> {
        let Cap { store, lenders, hasher, .. } = &*self.0;
        let hash = match key {
            Some(key) => KeyHash::of(key, hasher),
            None => KeyHash::of((), hasher),
        };
        InFlightKey { limit: LocalLimit(store.limit(Target::of(hash))), lenders }
    }
}

impl<K: ?Sized> InFlight<K> {
    /// `store` must have keys, refuse new ones when it is full, and go by the policy of `bounds`.
    pub(crate) fn with_store(
        store: Arc<DynStore<'static>>,
        hasher: KeyHasher,
        bounds: Bounds,
    ) -> Self {
        Self(Arc::new(Cap { lenders: Lenders::new(&store), store, hasher, bounds }), PhantomData)
    }

    pub(crate) fn store(&self) -> &DynStore<'_> {
        &self.0.store
    }

    /// The policy of a key that has a `limit` of its own.
    pub(crate) fn policy_of(&self, limit: Units) -> Policy {
        self.0.bounds.policy_of(limit)
    }

    /// Changes the limit of every key that has none of its own. Permits that are out stay out, and count
    /// against it. With 0, nothing passes and those who wait are refused.
    pub fn set_limit(&self, limit: u64) {
        self.0.bounds.set_limit(limit, |policy| wait::set_policy(self.store(), policy));
    }

    /// Bounds each key's queue: its waiters may ask for this many `permits` in all. Further callers are refused with
    /// [`Reason::QueueFull`](crate::Reason::QueueFull). By default there is no bound.
    pub fn set_max_waiting(&self, permits: u64) {
        self.0.bounds.set_max_waiting(permits, |policy| wait::set_policy(self.store(), policy));
    }

    /// The counts of all keys, merged.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.store().stats()
    }
}

impl<K: ?Sized> Clone for InFlight<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), PhantomData)
    }
}

impl<K: ?Sized> fmt::Debug for InFlight<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlight")
            .field("limit", &self.store().policy().limit())
            .finish_non_exhaustive()
    }
}

/// The options of an [`InFlight`].
#[must_use = "call `build`"]
pub struct InFlightBuilder<K: ?Sized, C = TscClock> {
    limit: Units,
    max_keys: usize,
    clock: C,
    key: PhantomData<fn(&K)>,
}

impl<K: ?Sized, C: Clock + 'static> InFlightBuilder<K, C> {
    /// Uses `clock` in place of the default. It times the waits, so a test can run a `max_wait` out at once.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickgate::{InFlight, ManualClock};
    ///
    /// let clock = ManualClock::new();
    /// let calls = InFlight::<str>::builder(1, 1_000).clock(clock.clone()).build()?;
    /// let _permit = calls.key("acme").try_acquire()?;
    /// assert!(calls.key("acme").acquire_within_blocking(1, Duration::from_secs(60)).is_err());
    /// assert_eq!(clock.now().as_secs(), 60);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn clock<D: Clock + 'static>(self, clock: D) -> InFlightBuilder<K, D> {
        InFlightBuilder { limit: self.limit, max_keys: self.max_keys, clock, key: PhantomData }
    }

    /// Builds it, with no permit out.
    ///
    /// # Errors
    /// If `max_keys` is 0 or above 2^30.
    pub fn build(self) -> Result<InFlight<K>, CapacityError> {
        let bounds = Bounds::new(self.limit);
        let policy = bounds.policy_of(self.limit);
        // Keys must not share a limit here, since a permit could not be given back to that.
        let store = keys_for(self.max_keys, policy, WhenFull::RefuseNew, false, self.clock)?;
        wait::make_queues(store.as_dyn());
        Ok(InFlight::with_store(Arc::new(store), KeyHasher::new(), bounds))
    }
}

impl<K: ?Sized, C: Clone> Clone for InFlightBuilder<K, C> {
    fn clone(&self) -> Self {
        Self { clock: self.clock.clone(), ..*self }
    }
}

impl<K: ?Sized, C> fmt::Debug for InFlightBuilder<K, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlightBuilder")
            .field("limit", &self.limit)
            .field("max_keys", &self.max_keys)
            .finish_non_exhaustive()
    }
}

/// The limit of one key of an [`InFlight`]. Those who wait go in order of arrival.
#[derive(Clone, Copy)]
#[must_use = "a handle does nothing until a method is called"]
pub struct InFlightKey<'a> {
    pub(crate) limit: LocalLimit<'a>,
    pub(crate) lenders: &'a Lenders,
}

impl InFlightKey<'_> {
    /// The permit for `units` that have just been taken.
    #[inline]
    pub(crate) fn permit(self, units: Units) -> Permit {
        self.lenders.permit(self.limit.0.target.key, units)
    }

    /// Takes one permit if there is one now.
    #[inline]
    pub fn try_acquire(self) -> Result<Permit, Denied> {
        self.try_acquire_n(1)
    }

    /// Takes that many `permits` if all are free now. One [`Permit`] holds them all.
    #[inline]
    pub fn try_acquire_n(self, permits: u64) -> Result<Permit, Denied> {
        let StoredLimit { store, target } = self.limit.0;
        let has_taken = target.own.is_none() && store.take_permits(target.key, permits);
        if !has_taken {
            self.limit.take_now(permits)?;
        }
        Ok(self.permit(permits))
    }

    /// Waits for one permit.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub async fn acquire(self) -> Result<Permit, Denied> {
        self.acquire_n(1).await
    }

    /// Waits for `permits`.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub async fn acquire_n(self, permits: u64) -> Result<Permit, Denied> {
        self.acquire_within(permits, Duration::MAX).await
    }

    /// Waits for `permits`, for `max_wait` at most. Dropping the future leaves the queue, and loses no permit.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub async fn acquire_within(self, permits: u64, max_wait: Duration) -> Result<Permit, Denied> {
        Acquire::new(|| self.limit.start(permits, Nanos::wait(max_wait))).await?;
        Ok(self.permit(permits))
    }

    /// Blocks the thread for one permit.
    pub fn acquire_blocking(self) -> Result<Permit, Denied> {
        self.acquire_n_blocking(1)
    }

    /// Blocks the thread for `permits`.
    pub fn acquire_n_blocking(self, permits: u64) -> Result<Permit, Denied> {
        self.acquire_within_blocking(permits, Duration::MAX)
    }

    /// Blocks the thread for `permits`, for `max_wait` at most.
    pub fn acquire_within_blocking(
        self,
        permits: u64,
        max_wait: Duration,
    ) -> Result<Permit, Denied> {
        self.limit.start(permits, Nanos::wait(max_wait)).block()?;
        Ok(self.permit(permits))
    }

    /// How many permits could be taken now.
    #[must_use]
    pub fn available(self) -> u64 {
        self.limit.available()
    }

    /// How many callers wait.
    #[must_use]
    pub fn waiting(self) -> usize {
        self.limit.waiting()
    }
}

impl fmt::Debug for InFlightKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlightKey").finish_non_exhaustive()
    }
}
