//! A cap on how many calls each key has under way.

use std::{
    fmt,
    hash::Hash,
    marker::PhantomData,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crossbeam_utils::CachePadded;

use super::{Key, Local, calls};
use crate::{
    algorithm::Op,
    answer::Stats,
    answer::{Lender, Permit},
    base::{Denied, Nanos, Units, threads},
    clock::{Clock, TscClock},
    engine::{AnyStore, HasStore, Store, Target, WhenFull},
    engine::{CapacityError, keys_for},
    policy::Policy,
    table::{KeyHash, KeyHasher},
};

impl<C: Clock> Lender for CachePadded<Arc<Store<C>>> {
    fn take_back(&self, key: KeyHash, units: Units) {
        let limit = self.any().limit(Target::of(key));
        if self.any().give_back_permits(key, units) {
            limit.offer_slot();
        } else {
            limit.give_back(&Op::Surplus(units, Nanos::ZERO));
        }
    }
}

/// The two numbers of a limit on calls in flight, which change one at a time. The second is stored under the
/// lock of the first. Relaxed, and not loom's: it publishes nothing.
pub(crate) struct Bounds(Mutex<Units>, AtomicU64);

impl Bounds {
    pub(crate) fn new(limit: Units) -> (Self, Policy) {
        (Self(limit.into(), Units::MAX.into()), Policy::in_flight(limit, Units::MAX))
    }

    pub(crate) fn max_waiting(&self) -> Units {
        self.1.load(Relaxed)
    }

    /// Changes the limit or the most who may wait, and has `set` put the outcome in force.
    pub(crate) fn change(
        &self,
        limit: Option<Units>,
        waiting: Option<Units>,
        set: impl FnOnce(Policy),
    ) {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *known = limit.unwrap_or(*known);
        self.1.store(waiting.unwrap_or(self.max_waiting()), Relaxed);
        set(Policy::in_flight(*known, self.max_waiting()));
    }
}

struct Shared {
    store: Arc<Store<TscClock>>,
    /// A permit counts references, so one `Arc` for all threads would be a contended cache line.
    lenders: Box<[Arc<dyn Lender>]>,
    hasher: KeyHasher,
    bounds: Bounds,
}

/// At most so many calls at once for each key. Clones share the limit.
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
/// An `InFlight<()>`, with the key `&()`, is one limit for all. A refusal suggests a retry in 1 s.
pub struct InFlight<K: ?Sized>(Arc<Shared>, PhantomData<fn(&K)>);

impl<K: Hash + ?Sized> InFlight<K> {
    /// Each key may have `limit` permits. If more than `max_keys` have any at once, a new key may be
    /// refused with [`Reason::TableFull`](crate::Reason::TableFull).
    ///
    /// # Errors
    /// If `max_keys` is 0 or above 2^30.
    pub fn new(limit: u64, max_keys: usize) -> Result<Self, CapacityError> {
        // A shared word could give no permit back.
        let (bounds, policy) = Bounds::new(limit);
        let store =
            Arc::new(keys_for(max_keys, policy, WhenFull::RefuseNew, false, TscClock::new())?);
        let lender = |_| Arc::new(CachePadded::new(Arc::clone(&store))) as _;
        let lenders = (0..(2 * threads::cores()).next_power_of_two()).map(lender).collect();
        Ok(Self(Arc::new(Shared { store, lenders, hasher: KeyHasher::new(), bounds }), PhantomData))
    }

    /// The limit of one key.
    #[inline]
    pub fn key(&self, key: &K) -> InFlightKey<'_> {
        self.at(self.target(Some(key)))
    }

    /// One key with a `limit` of its own. Pass it with every call, as to
    /// [`KeyedLimiter::key_with`](crate::KeyedLimiter::key_with).
    pub fn key_with(&self, key: &K, limit: u64) -> InFlightKey<'_> {
        self.at(self.with_limit(self.target(Some(key)), limit))
    }

    /// Requests with no key share one limit, which is that of `()`.
    #[inline]
    pub(crate) fn target(&self, key: Option<&K>) -> Target {
        let hasher = &self.0.hasher;
        Target::of(key.map_or_else(|| KeyHash::of((), hasher), |key| KeyHash::of(key, hasher)))
    }
}

impl<K: ?Sized> InFlight<K> {
    #[inline]
    pub(crate) fn at(&self, target: Target) -> InFlightKey<'_> {
        InFlightKey { key: Key { store: &self.0.store, target }, lenders: &self.0.lenders }
    }

    pub(crate) fn with_limit(&self, target: Target, limit: Units) -> Target {
        let own = Policy::in_flight(limit, self.0.bounds.max_waiting());
        self.store().limit(target).under(&own).map_or(target, |it| it.target)
    }

    /// Changes the limit of every key that has none of its own. Permits that are out stay out, and count
    /// against it. With 0, nothing passes and those who wait are refused.
    pub fn set_limit(&self, limit: u64) {
        self.0
            .bounds
            .change(Some(limit), None, |policy| _ = calls::set_policy(self.store(), policy));
    }

    /// Lets so many permits be waited for, for each key. More are refused with
    /// [`Reason::QueueFull`](crate::Reason::QueueFull). By default there is no bound.
    pub fn set_max_waiting(&self, permits: u64) {
        self.0
            .bounds
            .change(None, Some(permits), |policy| _ = calls::set_policy(self.store(), policy));
    }

    /// The counts of all keys, merged.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.store().stats()
    }
}

impl<K: ?Sized> HasStore for InFlight<K> {
    fn store(&self) -> &AnyStore<'_> {
        self.0.store.any()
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

/// The limit of one key of an [`InFlight`]. Those who wait go in order of arrival.
#[derive(Clone, Copy)]
#[must_use = "a handle does nothing until a method is called"]
pub struct InFlightKey<'a> {
    pub(crate) key: Key<'a>,
    lenders: &'a [Arc<dyn Lender>],
}

impl InFlightKey<'_> {
    /// For `units` that have just been taken.
    #[inline]
    pub(crate) fn permit(self, units: Units) -> Permit {
        let lender = Arc::clone(&self.lenders[threads::number() & (self.lenders.len() - 1)]);
        Permit { lender, key: self.key.target.key, units, is_degraded: false }
    }

    /// Takes one permit if there is one now.
    #[inline]
    pub fn try_acquire(self) -> Result<Permit, Denied> {
        self.try_acquire_n(1)
    }

    /// Takes `permits` as one, if there are so many now.
    #[inline]
    pub fn try_acquire_n(self, permits: u64) -> Result<Permit, Denied> {
        let Key { store, target: Target { key, own, .. } } = self.key;
        if !(own.is_none() && store.any().take_permits(key, permits)) {
            self.key.take_now(permits)?;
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

    /// Waits for `permits`, for `max_wait` at most. Dropping the future leaves the queue, and loses none.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub async fn acquire_within(self, permits: u64, max_wait: Duration) -> Result<Permit, Denied> {
        self.key.acquire_within(permits, max_wait).await.map(|()| self.permit(permits))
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
        self.key.acquire_within_blocking(permits, max_wait).map(|()| self.permit(permits))
    }

    /// How many permits could be taken now.
    #[must_use]
    pub fn available(self) -> u64 {
        self.key.available()
    }

    /// How many callers wait.
    #[must_use]
    pub fn waiting(self) -> usize {
        self.key.waiting()
    }
}

impl fmt::Debug for InFlightKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlightKey").finish_non_exhaustive()
    }
}
