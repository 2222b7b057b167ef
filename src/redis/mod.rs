//! One limit across many processes, kept in Redis.

mod builder;
mod client;
mod error;
mod fallback;
mod key;
mod last_known;
mod lease;
mod limit;
mod link;
mod namespace;
mod order;
mod program;
mod queue;
mod remote;
mod renewal;
mod reservation;
mod script;
#[cfg(test)]
mod tests;

use std::{
    fmt::{self, Display},
    hash::{Hash, RandomState},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub(crate) use self::remote::{Joint, Remote};
pub use self::{
    builder::{RedisBuilder, WhenDown},
    client::{RedisClient, RedisClientBuilder},
    error::{RedisError, RedisErrorKind},
    key::RedisKey,
    namespace::TupleKey,
    reservation::RedisReservation,
};
use self::{limit::Limit, namespace::Parts, order::Op, program::Program};
use crate::{
    denied::Denied,
    policy::{Policy, PolicyError},
    stats::Stats,
    table::KeyHash,
};

/// No code of the user's runs under any of these locks.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A limit for each key, shared by every process that uses the same Redis and the same name.
///
/// A decision is one round trip, in exact integers on the server's clock. Windows
/// count from the Unix epoch. A key is stored under its `Display` text, so keys that print alike
/// share a limit. If Redis gives no answer in time, [`WhenDown`] decides. Clones share everything.
///
/// ```no_run
/// use tickgate::{RedisClient, RedisLimiter};
///
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let redis = RedisClient::new("redis://127.0.0.1:6379")?;
/// let logins = RedisLimiter::<str>::new(&redis, "logins", "5/min".parse()?)?;
/// if let Err(denied) = logins.try_acquire("alice").await {
///     println!("{denied}");
/// }
/// # Ok(()) }
/// ```
pub struct RedisLimiter<K: ?Sized> {
    limit: Arc<Limit>,
    hasher: RandomState,
    parts: Parts<K>,
}

impl<K: Hash + Display + ?Sized> RedisLimiter<K> {
    /// The limit called `name`. This makes no call to Redis.
    ///
    /// To change the policy, build a limiter with the same name. Within one algorithm and one
    /// window period, what was used stays used, and both may run at once.
    ///
    /// # Errors
    /// If `name` has anything but ASCII letters, digits, `-`, `.` and `_`, or the scripts' numbers
    /// cannot hold the policy.
    pub fn new(client: &RedisClient, name: &str, policy: Policy) -> Result<Self, RedisError> {
        Self::builder(client, name, policy).build()
    }

    /// Starts a limiter with options.
    pub fn builder(client: &RedisClient, name: &str, policy: Policy) -> RedisBuilder<K> {
        RedisBuilder::new(client, name, policy, |key, visit| visit(&key))
    }
}

impl<K: Hash + TupleKey> RedisLimiter<K> {
    /// Starts a limiter whose keys are tuples, such as a tenant and a route. Each part is stored under its
    /// `Display` text, and no two tuples run together.
    ///
    /// ```no_run
    /// # async fn run(redis: tickgate::RedisClient) -> Result<(), Box<dyn std::error::Error>> {
    /// let routes = tickgate::RedisLimiter::tuple_builder(&redis, "routes", "5/s".parse()?).build()?;
    /// routes.try_acquire(&(42, "/search")).await?;
    /// # Ok(()) }
    /// ```
    pub fn tuple_builder(client: &RedisClient, name: &str, policy: Policy) -> RedisBuilder<K> {
        RedisBuilder::new(client, name, policy, K::parts)
    }
}

impl<K: Hash + ?Sized> RedisLimiter<K> {
    /// The limit of one key, with all its operations.
    #[inline]
    pub fn key<'a>(&'a self, key: &'a K) -> RedisKey<'a, K> {
        self.plain(Some(key))
    }

    /// The limit of one key under a `policy` of its own, as in
    /// [`KeyedLimiter::key_with`](crate::KeyedLimiter::key_with). Such a key takes no leases.
    ///
    /// # Errors
    /// If `policy` has another algorithm, window period or `start` than the limiter's and is neither
    /// `unlimited` nor `closed`, or the scripts' numbers cannot hold it.
    pub fn key_with<'a>(
        &'a self,
        key: &'a K,
        policy: Policy,
    ) -> Result<RedisKey<'a, K>, PolicyError> {
        self.find(Some(key), Some(policy))
    }

    /// Short for `self.key(key).try_acquire()`.
    ///
    /// # Errors
    /// If the key has no unit available now. Nothing is charged.
    pub async fn try_acquire(&self, key: &K) -> Result<(), Denied> {
        self.key(key).try_acquire().await
    }

    /// Short for `self.key(key).try_acquire_n(cost)`.
    ///
    /// # Errors
    /// If the key has fewer than `cost` units available now. Nothing is charged.
    pub async fn try_acquire_n(&self, key: &K, cost: u64) -> Result<(), Denied> {
        self.key(key).try_acquire_n(cost).await
    }

    /// Short for `self.key(key).usage()`.
    ///
    /// # Errors
    /// If Redis gives no answer.
    pub async fn usage(&self, key: &K) -> Result<crate::Usage, RedisError> {
        self.key(key).usage().await
    }

    /// Forgets what `key` has used, and ends its pause. Other processes' leases and queues see it within 1 s.
    /// A limiter that is `unlimited` or `closed` names no key in Redis, so there it does nothing.
    ///
    /// # Errors
    /// If Redis gives no answer. The key may or may not have been reset.
    pub async fn reset(&self, key: &K) -> Result<(), RedisError> {
        self.limit.change(&self.key(key).address(), Op::Reset).await.map(drop)
    }

    /// The policy that this limiter applies.
    #[must_use]
    pub fn policy(&self) -> Policy {
        self.limit.program.policy
    }

    /// The counts of this limiter's own calls, not those of other processes.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.limit.counts.stats()
    }

    #[inline]
    pub(crate) fn plain<'a>(&'a self, key: Option<&'a K>) -> RedisKey<'a, K> {
        let hash = key.map_or(KeyHash::KEYLESS, |key| KeyHash::of(key, &self.hasher));
        RedisKey { limit: &self.limit, hash, key, parts: self.parts, own: None }
    }

    pub(crate) fn find<'a>(
        &'a self,
        key: Option<&'a K>,
        policy: Option<Policy>,
    ) -> Result<RedisKey<'a, K>, PolicyError> {
        let Some(policy) = policy.filter(|policy| *policy != self.policy()) else {
            return Ok(self.plain(key));
        };
        self.policy().check_change(&policy)?;
        Ok(RedisKey {
            own: Some(Program { is_own: true, ..Program::new(policy)? }),
            ..self.plain(key)
        })
    }
}

impl<K: ?Sized> Clone for RedisLimiter<K> {
    fn clone(&self) -> Self {
        Self { limit: Arc::clone(&self.limit), hasher: self.hasher.clone(), parts: self.parts }
    }
}

impl<K: ?Sized> fmt::Debug for RedisLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisLimiter")
            .field("policy", &self.limit.program.policy)
            .finish_non_exhaustive()
    }
}
