//! A limiter that is local or in Redis.

use std::{
    fmt,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use super::{key::AnyKey, keys::AnyKeys, source::Source};
use crate::{
    answer::{Stats, Usage},
    base::Denied,
    clock::Clock,
    engine::DynStore,
    local::{KeyedLimiter, Limiter, ShardedLimiter},
    policy::{Policy, PolicyError},
    redis::RedisError,
    request::Handle,
};

/// A limiter that is either local or in Redis, so that you can choose at run time.
///
/// Use it to run the same code with Redis in production, and without Redis in a test. You make one by converting a
/// [`KeyedLimiter`] or a [`RedisLimiter`](crate::RedisLimiter):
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
///
/// Clones share the limit. The operations are `async` for both kinds. With a local limiter they never return a
/// [`RedisError`], and their futures are ready at once unless the call waits for its turn.
///
/// For one limit with no keys, convert a [`Limiter`] or a [`RedisLimiter::keyless`](crate::RedisLimiter::keyless),
/// and call it through [`without_key`](Self::without_key).
pub struct AnyLimiter<K: ?Sized>(pub(super) AnyKeys<K>);

impl<K: ?Sized> AnyLimiter<K> {
    /// Returns the limit of one key, which has all the operations, such as `check`, `acquire` and `pause`.
    #[inline]
    pub fn key<'a>(&'a self, key: &'a K) -> AnyKey<'a, K> {
        AnyKey { keys: &self.0, key: Some(key), own: None }
    }

    /// Returns the limit that needs no key, which has all the operations.
    ///
    /// This is how you call a limiter without keys. A limiter with keys has such a limit too: in the HTTP layer,
    /// all requests that have no key share it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let upstream = tickgate::AnyLimiter::from(tickgate::Limiter::new("100/s".parse()?));
    /// upstream.without_key().acquire().await?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn without_key(&self) -> AnyKey<'_, K> {
        AnyKey { keys: &self.0, key: None, own: None }
    }

    /// Returns the limit of one key under a `policy` of its own, as [`KeyedLimiter::key_with`] does. In Redis,
    /// such a key takes no leases.
    ///
    /// # Errors
    /// If [`set_policy`](Self::set_policy) would refuse the policy, or the limiter has no keys.
    #[inline]
    pub fn key_with<'a>(
        &'a self,
        key: &'a K,
        policy: Policy,
    ) -> Result<AnyKey<'a, K>, PolicyError> {
        Ok(AnyKey { own: Some(self.0.accept_for(key, &policy)?), ..self.key(key) })
    }

    /// Short for `self.key(key).try_acquire()`.
    ///
    /// # Errors
    /// If the key has no unit available now. Nothing is charged.
    #[inline]
    pub fn try_acquire<'a>(&'a self, key: &'a K) -> impl Future<Output = Result<(), Denied>> {
        self.key(key).try_acquire()
    }

    /// Short for `self.key(key).try_acquire_n(cost)`.
    ///
    /// # Errors
    /// If the key has fewer than `cost` units available now. Nothing is charged.
    #[inline]
    pub fn try_acquire_n<'a>(
        &'a self,
        key: &'a K,
        cost: u64,
    ) -> impl Future<Output = Result<(), Denied>> {
        self.key(key).try_acquire_n(cost)
    }

    /// Short for `self.key(key).try_acquire_now(cost)`, which is not `async` and never asks Redis.
    ///
    /// # Errors
    /// If this process believes that the key has fewer than `cost` units available now. Nothing is charged.
    #[inline]
    pub fn try_acquire_now(&self, key: &K, cost: u64) -> Result<(), Denied> {
        self.key(key).try_acquire_now(cost)
    }

    /// Tells Redis now of all that this process has admitted without asking it, and waits for the answers.
    ///
    /// A program that ends normally does this by itself. Call it where the process may be frozen or killed next,
    /// as at the end of a serverless function.
    ///
    /// # Errors
    /// If Redis gives no answer. The limiter keeps trying in the background.
    pub async fn flush(&self) -> Result<(), RedisError> {
        self.0.flush().await
    }

    /// Short for `self.key(key).usage()`.
    ///
    /// # Errors
    /// If Redis gives no answer.
    pub async fn usage(&self, key: &K) -> Result<Usage, RedisError> {
        self.key(key).usage().await
    }

    /// Forgets what `key` has used, and ends its pause. Other processes see it within 1 s.
    ///
    /// # Errors
    /// If Redis gives no answer. The key may or may not have been reset.
    pub async fn reset(&self, key: &K) -> Result<(), RedisError> {
        self.key(key).reset().await
    }

    /// The policy in force.
    #[must_use]
    pub fn policy(&self) -> Policy {
        self.0.policy()
    }

    /// Changes the policy, as [`KeyedLimiter::set_policy`] does.
    ///
    /// For a limit in Redis, this changes only the policy that this process uses, so call it in each process. A key
    /// in Redis changes the next time that a call on it is decided.
    ///
    /// # Errors
    /// If the algorithm or a window's period would change. The old policy stays in force.
    pub fn set_policy(&self, policy: Policy) -> Result<(), PolicyError> {
        self.0.set_policy(policy)
    }

    /// The counts of this process's calls.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl<K: ?Sized> Source for AnyLimiter<K> {
    type Key = K;

    #[inline]
    fn handle(&self, key: Option<&K>) -> Handle<'_> {
        self.0.handle(key)
    }

    fn accept(&self, own: &Policy) -> Result<Policy, PolicyError> {
        self.0.accept(own)
    }

    fn store(&self) -> Option<&DynStore<'_>> {
        self.0.store()
    }
}

/// After the conversion, `stats` counts every call. It leaves out some or all of the earlier calls, unless the
/// limiter was built with [`keep_stats`](crate::LimiterBuilder::keep_stats).
impl<C: Clock + 'static> From<Limiter<C>> for AnyLimiter<()> {
    fn from(limiter: Limiter<C>) -> Self {
        Arc::new(limiter).into()
    }
}

/// Convert a clone of the `Arc`, and you can still take snapshots through the one that you keep.
impl<C: Clock + 'static> From<Arc<Limiter<C>>> for AnyLimiter<()> {
    fn from(limiter: Arc<Limiter<C>>) -> Self {
        Self(AnyKeys::local(limiter))
    }
}

impl<C: Clock + 'static> From<ShardedLimiter<C>> for AnyLimiter<()> {
    fn from(limiter: ShardedLimiter<C>) -> Self {
        Limiter::from(limiter).into()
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

/// Convert a clone of the `Arc`, and you can still take snapshots through the one that you keep.
impl<K, C, S> From<Arc<KeyedLimiter<K, C, S>>> for AnyLimiter<K>
where
    K: Hash + ?Sized + 'static,
    C: Clock + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    fn from(limiter: Arc<KeyedLimiter<K, C, S>>) -> Self {
        Self(AnyKeys::local(limiter))
    }
}

impl<K: ?Sized> Clone for AnyLimiter<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: ?Sized> fmt::Debug for AnyLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyLimiter").field("policy", &self.policy()).finish_non_exhaustive()
    }
}
