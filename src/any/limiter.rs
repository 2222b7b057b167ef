//! A limit for each key, local or in Redis.

use std::{
    fmt,
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
};

use super::{
    AnyKey,
    key::{InRedis, Inner as KeyInner},
};
use crate::{
    KeyedLimiter, RedisError,
    answer::{Stats, Usage},
    base::Denied,
    clock::Clock,
    engine::{HasStore, StoredLimit},
    local::{Local, set_policy},
    policy::{Policy, PolicyError},
    redis::{self, ShowParts},
    table::KeyHash,
};

/// A limit for each key, in this process or in Redis as it was made. Clones share it.
///
/// A local one never returns a [`RedisError`], and is ready at once unless it waits.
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
    Redis(Arc<redis::RemoteLimiter>, RandomState, ShowParts<K>),
}

/// A `KeyedLimiter` with any clock and hasher.
pub(super) trait Table<K: ?Sized>: HasStore + Send + Sync {
    fn limit_of(&self, key: Option<&K>) -> StoredLimit<'_>;
}

impl<K: Hash + ?Sized, C: Clock, S: BuildHasher + Send + Sync> Table<K> for KeyedLimiter<K, C, S> {
    fn limit_of(&self, key: Option<&K>) -> StoredLimit<'_> {
        self.plain(key).limit()
    }
}

impl<K: Hash + ?Sized> AnyLimiter<K> {
    /// The limit of one key, with all its operations.
    #[inline]
    pub fn key<'a>(&'a self, key: &'a K) -> AnyKey<'a, K> {
        self.plain(Some(key))
    }

    /// Requests with no key share one limit.
    #[inline]
    pub(super) fn plain<'a>(&'a self, key: Option<&'a K>) -> AnyKey<'a, K> {
        AnyKey(match &self.0 {
            Inner::Local(table) => KeyInner::Local(table.limit_of(key)),
            Inner::Redis(limit, hasher, parts) => {
                let hash = key.map_or(KeyHash::KEYLESS, |key| KeyHash::of(key, hasher));
                KeyInner::Redis(InRedis { limit, key: (hash, key, *parts), own: None })
            }
        })
    }

    /// The limit of one key under a `policy` of its own, as in [`KeyedLimiter::key_with`]. In Redis, such
    /// a key takes no leases.
    ///
    /// # Errors
    /// If [`set_policy`](Self::set_policy) would refuse the policy.
    pub fn key_with<'a>(
        &'a self,
        key: &'a K,
        policy: Policy,
    ) -> Result<AnyKey<'a, K>, PolicyError> {
        self.key(key).with_policy(policy)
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
    pub async fn usage(&self, key: &K) -> Result<Usage, RedisError> {
        self.key(key).usage().await
    }

    /// Forgets what `key` has used, and ends its pause. Other processes' leases and queues see it within 1 s.
    ///
    /// # Errors
    /// If Redis gives no answer. The key may or may not have been reset.
    pub async fn reset(&self, key: &K) -> Result<(), RedisError> {
        match self.key(key).0 {
            KeyInner::Local(limit) => limit.reset(),
            KeyInner::Redis(key) => key.remote().reset().await?,
        }
        Ok(())
    }
}

impl<K: ?Sized> AnyLimiter<K> {
    /// The policy in force.
    #[must_use]
    pub fn policy(&self) -> Policy {
        match &self.0 {
            Inner::Local(table) => table.store().policy(),
            Inner::Redis(limit, ..) => limit.policy(KeyHash::KEYLESS),
        }
    }

    /// As [`KeyedLimiter::set_policy`]. For a limit in Redis, it is what this process goes by: call it in
    /// each. A key there changes when it is next decided on.
    ///
    /// # Errors
    /// If the algorithm or a window's period would change. The old policy stays in force.
    pub fn set_policy(&self, policy: Policy) -> Result<(), PolicyError> {
        match &self.0 {
            Inner::Local(table) => set_policy(table.store(), policy),
            Inner::Redis(limit, ..) => limit.set_policy(policy),
        }
    }

    /// The counts of this process's calls.
    #[must_use]
    pub fn stats(&self) -> Stats {
        match &self.0 {
            Inner::Local(table) => table.store().stats(),
            Inner::Redis(limit, ..) => limit.counts.stats(),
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

/// With an `Arc`, you keep a handle for snapshots.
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

impl<K: ?Sized> Clone for AnyLimiter<K> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Inner::Local(table) => Inner::Local(Arc::clone(table)),
            Inner::Redis(limit, hasher, parts) => {
                Inner::Redis(Arc::clone(limit), hasher.clone(), *parts)
            }
        })
    }
}

impl<K: ?Sized> fmt::Debug for AnyLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyLimiter").field("policy", &self.policy()).finish_non_exhaustive()
    }
}
