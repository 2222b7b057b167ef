//! A cap on the calls that each key has under way in all processes.

use std::{
    fmt::{self, Display},
    hash::{Hash, RandomState},
    sync::Arc,
    time::Duration,
};

use super::source::{Source, permits_of};
use crate::{
    answer::{Permit, Stats},
    base::{Denied, Nanos, Units},
    engine::DynStore,
    local::Bounds,
    policy::{Policy, PolicyError},
    redis::{
        Name, Options, RedisClient, RedisError, RemoteLimit, RemoteLimiter, ShowParts, WhenDown,
    },
    request::Handle,
    table::KeyHash,
};

/// A cap on how many calls each key has under way, in all processes that use the same Redis and the same name.
///
/// It works like an [`InFlight`](crate::InFlight): take a permit before the work, and drop it afterwards.
///
/// ```no_run
/// # async fn run(redis: tickgate::RedisClient) -> Result<(), Box<dyn std::error::Error>> {
/// let calls = tickgate::RedisInFlight::<str>::new(&redis, "calls", 5)?;
/// let permit = calls.key("acme").acquire().await?; // waits while acme has 5 calls under way
/// // Do the work here.
/// drop(permit);
/// # Ok(()) }
/// ```
///
/// Clones share the cap. A thread of the client renews this process's permits for as long as you hold them, and
/// tells Redis when you drop one.
///
/// If a process ends, its permits come back within 10 s. The same happens to a process that cannot reach Redis,
/// whose permits count again once it can. [The manual](crate::guide::redis) has the details.
pub struct RedisInFlight<K: ?Sized> {
    limiter: Arc<RemoteLimiter>,
    bounds: Arc<Bounds>,
    hasher: RandomState,
    show: ShowParts<K>,
}

impl<K: Hash + Display + ?Sized> RedisInFlight<K> {
    /// Makes the cap called `name`, under which each key may have `limit` permits.
    ///
    /// In an outage, each process enforces `limit` by itself. The permits that it last heard other processes have
    /// still count, until they would have lapsed.
    ///
    /// # Errors
    /// If `name` is not 1 to 128 ASCII letters, digits, `-`, `.` and `_`.
    pub fn new(client: &RedisClient, name: &str, limit: u64) -> Result<Self, RedisError> {
        Self::builder(client, name, limit).build()
    }

    /// Starts a cap with options.
    pub fn builder(client: &RedisClient, name: &str, limit: u64) -> RedisInFlightBuilder<K> {
        // A limiter that starts closed would name no keys in Redis. So it starts with a limit of 1, and `build`
        // sets the true one.
        let options = Options::new(client, name, Policy::in_flight(1, Units::MAX));
        RedisInFlightBuilder { options, limit, show: |key, visit| visit(&key) }
    }
}

impl<K: ?Sized> RedisInFlight<K> {
    /// Returns the limit of one key, from which you take permits.
    pub fn key<'a>(&'a self, key: &'a K) -> RedisInFlightKey<'a, K> {
        RedisInFlightKey { calls: self, key, own: None }
    }

    /// Returns one key under a `limit` of its own. Pass that limit with every call on the key.
    pub fn key_with<'a>(&'a self, key: &'a K, limit: u64) -> RedisInFlightKey<'a, K> {
        let key = RedisInFlightKey { calls: self, key, own: Some(self.bounds.policy_of(limit)) };
        key.remote().tell_of_own_policy();
        key
    }

    fn remote(&self, key: Option<&K>) -> RemoteLimit {
        let Some(key) = key else {
            return RemoteLimit::new(&self.limiter, KeyHash::KEYLESS, Name::keyless);
        };
        // Keys that print alike are one in Redis, so they must have one count of permits here.
        let name = Name::of(key, self.show);
        RemoteLimit::new(&self.limiter, KeyHash::of(&name, &self.hasher), || name)
    }

    /// Changes the limit for this process's calls, as [`InFlight::set_limit`](crate::InFlight::set_limit) does.
    pub fn set_limit(&self, limit: u64) {
        self.bounds.set_limit(limit, |policy| self.limiter.set_policy(policy));
    }

    /// Bounds the queue for this process's calls, as
    /// [`InFlight::set_max_waiting`](crate::InFlight::set_max_waiting) does.
    pub fn set_max_waiting(&self, permits: u64) {
        self.bounds.set_max_waiting(permits, |policy| self.limiter.set_policy(policy));
    }

    /// The counts of this process's calls.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.limiter.counts.stats()
    }
}

impl<K: ?Sized> Source for RedisInFlight<K> {
    type Key = K;

    fn handle(&self, key: Option<&K>) -> Handle<'_> {
        Handle::Redis(self.remote(key))
    }

    fn accept(&self, own: &Policy) -> Result<Policy, PolicyError> {
        Ok(self.bounds.policy_of(permits_of(own)?))
    }

    fn store(&self) -> Option<&DynStore<'_>> {
        None
    }
}

impl<K: ?Sized> Clone for RedisInFlight<K> {
    fn clone(&self) -> Self {
        Self {
            limiter: Arc::clone(&self.limiter),
            bounds: Arc::clone(&self.bounds),
            hasher: self.hasher.clone(),
            show: self.show,
        }
    }
}

/// The options of a [`RedisInFlight`].
#[must_use = "call `build`"]
pub struct RedisInFlightBuilder<K: ?Sized> {
    options: Options,
    limit: Units,
    show: ShowParts<K>,
}

impl<K: ?Sized> RedisInFlightBuilder<K> {
    /// Sets the text that the names of the keys in Redis begin with. The default is `tickgate`.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { options: Options { prefix: prefix.to_owned(), ..self.options }, ..self }
    }

    /// Chooses how calls are decided while Redis gives no answer. With a [`WhenDown::LocalPolicy`], the policy's
    /// [limit](Policy::limit) is the number of permits, and the rest of the policy is ignored.
    pub fn when_down(self, when_down: WhenDown) -> Self {
        Self { options: Options { when_down, ..self.options }, ..self }
    }

    /// Builds it, without a call to Redis.
    ///
    /// # Errors
    /// As [`RedisInFlight::new`].
    pub fn build(self) -> Result<RedisInFlight<K>, RedisError> {
        let built = RedisInFlight {
            limiter: RemoteLimiter::new(self.options)?,
            bounds: Arc::new(Bounds::new(self.limit)),
            hasher: RandomState::new(),
            show: self.show,
        };
        built.set_limit(self.limit);
        Ok(built)
    }
}

/// The limit of one key of a [`RedisInFlight`]. Those who wait go in order of arrival.
#[must_use = "a handle does nothing until a method is called"]
pub struct RedisInFlightKey<'a, K: ?Sized> {
    calls: &'a RedisInFlight<K>,
    key: &'a K,
    own: Option<Policy>,
}

impl<K: ?Sized> RedisInFlightKey<'_, K> {
    fn remote(self) -> RemoteLimit {
        let remote = self.calls.remote(Some(self.key));
        match self.own {
            Some(own) => remote.with_policy(own),
            None => remote,
        }
    }

    /// Takes one permit if there is one now.
    pub async fn try_acquire(self) -> Result<Permit, Denied> {
        self.try_acquire_n(1).await
    }

    /// Takes this many `permits` if all are free now. One `Permit` holds them all.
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

    /// Waits for `permits`, for about `max_wait` at most.
    ///
    /// When another process gives a permit back, the waiter hears of it within 50 ms. With over 200 keys in use,
    /// that takes longer, up to 1 s.
    pub async fn acquire_within(self, permits: u64, max_wait: Duration) -> Result<Permit, Denied> {
        self.remote().borrow(permits, Nanos::wait(max_wait)).await.into_permit()
    }

    /// Asks Redis how many permits are free. Those that any process holds or waits for are not free.
    ///
    /// A permit that this process has dropped counts as free, because the call first waits until Redis has been
    /// told of the drop. That wait lasts for the client's timeout at most.
    ///
    /// # Errors
    /// If Redis gives no answer.
    pub async fn available(self) -> Result<u64, RedisError> {
        self.remote().available_permits().await
    }

    /// How many callers wait in this process.
    #[must_use]
    pub fn waiting(self) -> usize {
        self.remote().waiting()
    }
}

// A derive would ask for keys that are `Copy`.
impl<K: ?Sized> Copy for RedisInFlightKey<'_, K> {}

impl<K: ?Sized> Clone for RedisInFlightKey<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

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
