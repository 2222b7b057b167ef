//! A cap on the calls that each key has under way in all processes.

use std::{
    fmt::{self, Display},
    hash::{Hash, RandomState},
    sync::Arc,
    time::Duration,
};

use super::key::InRedis;
use crate::{
    Permit,
    answer::Stats,
    base::{Denied, Nanos, Units},
    local::Bounds,
    policy::Policy,
    redis::{Options, RedisClient, RedisError, RemoteLimiter, ShowParts, WhenDown},
    table::KeyHash,
};

/// As an [`InFlight`](crate::InFlight), for every process that uses the same Redis and the same name. Clones share it.
///
/// A thread of the client renews this process's permits, and sends each drop to Redis. The permits of a process
/// that has ended come back within 10 s. So do those of one that cannot reach Redis, until it can again.
///
/// ```no_run
/// # async fn run(redis: tickgate::RedisClient) -> Result<(), Box<dyn std::error::Error>> {
/// let calls = tickgate::RedisInFlight::<str>::new(&redis, "calls", 5)?;
/// let permit = calls.key("acme").acquire().await?;
/// # Ok(()) }
/// ```
pub struct RedisInFlight<K: ?Sized> {
    pub(super) limit: Arc<RemoteLimiter>,
    bounds: Arc<Bounds>,
    hasher: RandomState,
    parts: ShowParts<K>,
}

impl<K: Hash + Display + ?Sized> RedisInFlight<K> {
    /// Each key may have `limit` permits. In an outage, each process allows that many by itself.
    ///
    /// # Errors
    /// If `name` has anything but ASCII letters, digits, `-`, `.` and `_`.
    pub fn new(client: &RedisClient, name: &str, limit: u64) -> Result<Self, RedisError> {
        Self::builder(client, name, limit).build()
    }

    /// Starts one with options.
    pub fn builder(client: &RedisClient, name: &str, limit: u64) -> RedisInFlightBuilder<K> {
        // Even with a limit of 0, it has keys in Redis.
        RedisInFlightBuilder(
            Options::new(client, name, Policy::in_flight(1, Units::MAX)),
            limit,
            |key, visit| visit(&key),
        )
    }
}

impl<K: Hash + ?Sized> RedisInFlight<K> {
    /// The limit of one key.
    pub fn key<'a>(&'a self, key: &'a K) -> RedisInFlightKey<'a, K> {
        self.key_or_none(Some(key), None)
    }

    /// One key with a `limit` of its own. Pass it with every call.
    pub fn key_with<'a>(&'a self, key: &'a K, limit: u64) -> RedisInFlightKey<'a, K> {
        self.key_or_none(Some(key), Some(limit))
    }

    pub(super) fn key_or_none<'a>(
        &'a self,
        key: Option<&'a K>,
        limit: Option<Units>,
    ) -> RedisInFlightKey<'a, K> {
        // Keys that print alike are one in Redis, so they must have one count of permits here.
        let mut hash = KeyHash::KEYLESS;
        key.inspect(|key| {
            (self.parts)(key, &mut |text| hash = KeyHash::of(text.to_string(), &self.hasher))
        });
        let own = limit.map(|limit| Policy::in_flight(limit, self.bounds.max_waiting()));
        own.inspect(|own| self.limit.tell_waiters(hash, *own));
        RedisInFlightKey(InRedis { limit: &self.limit, key: (hash, key, self.parts), own })
    }
}

impl<K: ?Sized> RedisInFlight<K> {
    /// As [`InFlight::set_limit`](crate::InFlight::set_limit), for the calls of this process.
    pub fn set_limit(&self, limit: u64) {
        self.bounds.change(Some(limit), None, |policy| _ = self.limit.set_policy(policy));
    }

    /// As [`InFlight::set_max_waiting`](crate::InFlight::set_max_waiting), for the calls of this process.
    pub fn set_max_waiting(&self, permits: u64) {
        self.bounds.change(None, Some(permits), |policy| _ = self.limit.set_policy(policy));
    }

    /// The counts of this process's calls.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.limit.counts.stats()
    }
}

impl<K: ?Sized> Clone for RedisInFlight<K> {
    fn clone(&self) -> Self {
        let (limit, bounds) = (Arc::clone(&self.limit), Arc::clone(&self.bounds));
        Self { limit, bounds, hasher: self.hasher.clone(), parts: self.parts }
    }
}

/// The options of a [`RedisInFlight`].
#[must_use = "call `build`"]
pub struct RedisInFlightBuilder<K: ?Sized>(Options, Units, ShowParts<K>);

impl<K: ?Sized> RedisInFlightBuilder<K> {
    /// What the names of the keys in Redis begin with. The default is `tickgate`.
    pub fn prefix(self, prefix: &str) -> Self {
        Self(Options { prefix: prefix.to_owned(), ..self.0 }, self.1, self.2)
    }

    /// Chooses what an outage means. Of a [`WhenDown::LocalPolicy`], only the [limit](Policy::limit) counts.
    pub fn when_down(self, when_down: WhenDown) -> Self {
        Self(Options { when_down, ..self.0 }, self.1, self.2)
    }

    /// Builds it, without a call to Redis.
    ///
    /// # Errors
    /// As [`RedisInFlight::new`].
    pub fn build(self) -> Result<RedisInFlight<K>, RedisError> {
        let (limit, bounds) = (RemoteLimiter::new(self.0)?, Arc::new(Bounds::new(self.1).0));
        let built = RedisInFlight { limit, bounds, hasher: RandomState::new(), parts: self.2 };
        built.set_limit(self.1);
        Ok(built)
    }
}

/// The limit of one key of a [`RedisInFlight`]. Those who wait go in order of arrival.
#[must_use = "a handle does nothing until a method is called"]
pub struct RedisInFlightKey<'a, K: ?Sized>(pub(super) InRedis<'a, K>);

impl<K: ?Sized> RedisInFlightKey<'_, K> {
    /// Takes one permit if there is one now.
    pub async fn try_acquire(self) -> Result<Permit, Denied> {
        self.try_acquire_n(1).await
    }

    /// Takes `permits` as one, if there are so many now.
    pub async fn try_acquire_n(self, permits: u64) -> Result<Permit, Denied> {
        self.acquire_within(permits, Duration::ZERO).await
    }

    /// Waits for one permit.
    pub async fn acquire(self) -> Result<Permit, Denied> {
        self.acquire_n(1).await
    }

    /// Waits for `permits`.
    pub async fn acquire_n(self, permits: u64) -> Result<Permit, Denied> {
        self.acquire_within(permits, Duration::MAX).await
    }

    /// Waits for `permits`, for about `max_wait` at most. It hears within 50 ms of one that another process gives back.
    pub async fn acquire_within(self, permits: u64, max_wait: Duration) -> Result<Permit, Denied> {
        let (outcome, permit) = self.0.remote().borrow(permits, Nanos::wait(max_wait)).await;
        outcome.decision.verdict.map(|()| permit)
    }

    /// How many callers wait in this process.
    #[must_use]
    pub fn waiting(self) -> usize {
        self.0.limit.waiting(self.0.key.0)
    }
}

super::key::copy!(RedisInFlightKey);

macro_rules! opaque {
    ($($type:ident$(<$life:lifetime>)?),+) => {$(
        impl<K: ?Sized> fmt::Debug for $type<$($life,)? K> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    )+};
}

opaque!(RedisInFlight, RedisInFlightBuilder, RedisInFlightKey<'_>);
