//! A limit for each key, local or in Redis.

use std::{
    fmt,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use super::{AnyKey, key::Inner as KeyInner};
use crate::{
    KeyedLimiter, RedisError, RedisLimiter,
    clock::Clock,
    denied::Denied,
    engine::{HasStore, Limit},
    local::Local,
    policy::{Policy, PolicyError},
    stats::Stats,
};

/// A limit for each key, in this process or in Redis as it was made. Clones share it.
///
/// Its keys have the operations of a [`RedisKey`](crate::RedisKey). A local one never returns a
/// [`RedisError`], and is ready at once unless it waits.
///
/// ```
/// use tickgate::{AnyLimiter, KeyedLimiter, RedisClient, RedisLimiter};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let url: Option<&str> = None;
/// let policy = "5/min".parse()?;
/// let logins: AnyLimiter<str> = match url {
///     Some(url) => RedisLimiter::new(&RedisClient::new(url)?, "logins", policy)?.into(),
///     None => KeyedLimiter::new(policy, 100_000)?.into(),
/// };
/// assert_eq!(logins.key("alice").check(1).await.remaining(), 4);
/// # Ok(()) }
/// ```
pub struct AnyLimiter<K: ?Sized>(pub(super) Inner<K>);

pub(super) enum Inner<K: ?Sized> {
    Local(Arc<dyn Table<K>>),
    Redis(RedisLimiter<K>),
}

/// A `KeyedLimiter` with any clock and hasher.
pub(super) trait Table<K: ?Sized>: HasStore + Send + Sync {
    fn limit_of(&self, key: Option<&K>) -> Limit<'_>;
}

impl<K: Hash + ?Sized, C: Clock, S: BuildHasher + Send + Sync> Table<K> for KeyedLimiter<K, C, S> {
    fn limit_of(&self, key: Option<&K>) -> Limit<'_> {
        self.plain(key).limit()
    }
}

impl<K: Hash + ?Sized> AnyLimiter<K> {
    /// The limit of one key, with all its operations.
    pub fn key<'a>(&'a self, key: &'a K) -> AnyKey<'a, K> {
        AnyKey(match &self.0 {
            Inner::Local(table) => KeyInner::Local(table.limit_of(Some(key))),
            Inner::Redis(limiter) => KeyInner::Redis(limiter.key(key)),
        })
    }

    /// The limit of one key under a `policy` of its own, as in [`KeyedLimiter::key_with`].
    ///
    /// # Errors
    /// If the limiter's own `key_with` refuses the policy.
    pub fn key_with<'a>(
        &'a self,
        key: &'a K,
        policy: Policy,
    ) -> Result<AnyKey<'a, K>, PolicyError> {
        Ok(AnyKey(match &self.0 {
            Inner::Local(table) => KeyInner::Local(table.limit_of(Some(key)).with_policy(&policy)?),
            Inner::Redis(limiter) => KeyInner::Redis(limiter.key_with(key, policy)?),
        }))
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

    /// Forgets what `key` has used, and ends its pause.
    ///
    /// # Errors
    /// If Redis gives no answer.
    pub async fn reset(&self, key: &K) -> Result<(), RedisError> {
        match &self.0 {
            Inner::Local(table) => table.limit_of(Some(key)).reset(),
            Inner::Redis(limiter) => limiter.reset(key).await?,
        }
        Ok(())
    }

    /// The policy in force.
    #[must_use]
    pub fn policy(&self) -> Policy {
        match &self.0 {
            Inner::Local(table) => table.store().policy(),
            Inner::Redis(limiter) => limiter.policy(),
        }
    }

    /// The counts of this process's calls.
    #[must_use]
    pub fn stats(&self) -> Stats {
        match &self.0 {
            Inner::Local(table) => table.store().stats(),
            Inner::Redis(limiter) => limiter.stats(),
        }
    }
}

impl<K, C, S> From<KeyedLimiter<K, C, S>> for AnyLimiter<K>
where
    K: Hash + ?Sized + 'static,
    C: Clock + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    fn from(limiter: KeyedLimiter<K, C, S>) -> Self {
        Arc::new(limiter).into()
    }
}

/// With an `Arc`, you keep a handle for `set_policy`.
impl<K, C, S> From<Arc<KeyedLimiter<K, C, S>>> for AnyLimiter<K>
where
    K: Hash + ?Sized + 'static,
    C: Clock + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    fn from(limiter: Arc<KeyedLimiter<K, C, S>>) -> Self {
        Self(Inner::Local(limiter))
    }
}

impl<K: ?Sized> From<RedisLimiter<K>> for AnyLimiter<K> {
    fn from(limiter: RedisLimiter<K>) -> Self {
        Self(Inner::Redis(limiter))
    }
}

impl<K: ?Sized> Clone for AnyLimiter<K> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Inner::Local(table) => Inner::Local(Arc::clone(table)),
            Inner::Redis(limiter) => Inner::Redis(limiter.clone()),
        })
    }
}

impl<K: Hash + ?Sized> fmt::Debug for AnyLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyLimiter").field("policy", &self.policy()).finish_non_exhaustive()
    }
}
