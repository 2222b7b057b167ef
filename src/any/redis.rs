//! The limiter whose keys are in Redis, and its options.

use std::{
    fmt::{self, Display},
    hash::Hash,
    ops::Deref,
};

use super::{
    keys::{AnyKeys, Naming, RedisKeys},
    limiter::AnyLimiter,
    source::{Source, source_by_deref},
};
use crate::{
    policy::Policy,
    redis::{Options, RedisClient, RedisError, RemoteLimiter, TupleKey, WhenDown},
};

/// A limit for each key, shared by every process that uses the same Redis and the same name.
///
/// Use it when your service runs as several processes, and a client should have one limit in all of them.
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
///
/// It has all the methods of an [`AnyLimiter`], and converts into one. Clones share everything.
///
/// By default, each decision takes one round trip, and Redis makes it in exact integers on its own clock. To save
/// round trips, set [`local_first`](RedisBuilder::local_first) or [`lease`](RedisBuilder::lease) on the
/// [`builder`](Self::builder). If Redis gives no answer in time, the limiter decides as its [`WhenDown`] says.
///
/// Redis stores a key by its `Display` text, so keys that print alike share a limit. Unless the policy has a
/// `start`, windows count from the Unix epoch. [The manual](crate::guide::redis) has the details.
pub struct RedisLimiter<K: ?Sized>(AnyLimiter<K>);

impl<K: Hash + Display + ?Sized> RedisLimiter<K> {
    /// Makes a limiter for the limit called `name`. This makes no call to Redis.
    ///
    /// Limiters with the same name may have different policies, as during a deploy. If the policies have the same
    /// algorithm and window period, what a key has used under one also counts under the other.
    ///
    /// # Errors
    /// If `name` is not 1 to 128 ASCII letters, digits, `-`, `.` and `_`, or a window's period is
    /// not whole microseconds.
    pub fn new(client: &RedisClient, name: &str, policy: Policy) -> Result<Self, RedisError> {
        Self::builder(client, name, policy).build()
    }

    /// Starts a limiter with options.
    pub fn builder(client: &RedisClient, name: &str, policy: Policy) -> RedisBuilder<K> {
        let naming = Naming::new(|key: &K, visit| visit(&key));
        RedisBuilder { options: Options::new(client, name, policy), naming: Some(naming) }
    }
}

impl<K: Hash + TupleKey> RedisLimiter<K> {
    /// Starts a limiter whose keys are tuples, such as a tenant and a route. Each part is stored by its
    /// own `Display` text, so `("ab", "c")` and `("a", "bc")` are different keys.
    ///
    /// ```no_run
    /// # async fn run(redis: tickgate::RedisClient) -> Result<(), Box<dyn std::error::Error>> {
    /// let routes = tickgate::RedisLimiter::tuple_builder(&redis, "routes", "5/s".parse()?).build()?;
    /// routes.try_acquire(&(42, "/search")).await?;
    /// # Ok(()) }
    /// ```
    pub fn tuple_builder(client: &RedisClient, name: &str, policy: Policy) -> RedisBuilder<K> {
        RedisBuilder {
            options: Options::new(client, name, policy),
            naming: Some(Naming::new(K::parts)),
        }
    }
}

impl RedisLimiter<()> {
    /// Makes one limit called `name`, with no keys. Call it through [`without_key`](AnyLimiter::without_key), or
    /// give it to `RateLimitLayer::new`.
    ///
    /// ```no_run
    /// # async fn run(redis: tickgate::RedisClient) -> Result<(), Box<dyn std::error::Error>> {
    /// let upstream = tickgate::RedisLimiter::keyless(&redis, "upstream", "100/s".parse()?)?;
    /// upstream.without_key().acquire().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As [`RedisLimiter::new`].
    pub fn keyless(client: &RedisClient, name: &str, policy: Policy) -> Result<Self, RedisError> {
        Self::keyless_builder(client, name, policy).build()
    }

    /// Starts a limiter that has no keys, with options.
    pub fn keyless_builder(client: &RedisClient, name: &str, policy: Policy) -> RedisBuilder<()> {
        RedisBuilder { options: Options::new(client, name, policy), naming: None }
    }
}

source_by_deref!(impl[K: ?Sized] for RedisLimiter<K> => AnyLimiter<K>);

impl<K: ?Sized> Deref for RedisLimiter<K> {
    type Target = AnyLimiter<K>;

    #[inline]
    fn deref(&self) -> &AnyLimiter<K> {
        &self.0
    }
}

impl<K: ?Sized> From<RedisLimiter<K>> for AnyLimiter<K> {
    fn from(limiter: RedisLimiter<K>) -> Self {
        limiter.0
    }
}

impl<K: ?Sized> Clone for RedisLimiter<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: ?Sized> fmt::Debug for RedisLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisLimiter").field("policy", &self.policy()).finish_non_exhaustive()
    }
}

/// The options of a [`RedisLimiter`].
#[must_use = "call `build`"]
pub struct RedisBuilder<K: ?Sized> {
    options: Options,
    naming: Option<Naming<K>>,
}

impl<K: ?Sized> RedisBuilder<K> {
    /// Sets the text that the names of the keys in Redis begin with. The default is `tickgate`.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { options: Options { prefix: prefix.to_owned(), ..self.options }, ..self }
    }

    /// Chooses how calls are decided while Redis gives no answer. By default, each process enforces the policy
    /// by itself.
    pub fn when_down(self, when_down: WhenDown) -> Self {
        Self { options: Options { when_down, ..self.options }, ..self }
    }

    /// Lets most calls go without waiting for Redis: this process decides them, and tells Redis in the background.
    /// Pass the rough number of `processes` that share the limit.
    ///
    /// Each process may admit its *advance* of a key before Redis has confirmed it. The advance is the limit plus
    /// what two round trips earn, divided by `processes`: about 250 in the example. A call beyond the advance asks
    /// Redis, so a client that keeps within its limit is not refused, however it bursts. If the process knows that
    /// a key is spent, it refuses without asking.
    ///
    /// In a flood, each process admits at most one advance too much, which is about one limit in all.
    /// [The manual](crate::guide::redis) has the details.
    ///
    /// ```no_run
    /// # async fn run(redis: tickgate::RedisClient) -> Result<(), Box<dyn std::error::Error>> {
    /// let builder = tickgate::RedisLimiter::<str>::builder(&redis, "api", "1000/min".parse()?);
    /// let api = builder.local_first(4).build()?;
    /// api.try_acquire("acme").await?;
    /// # Ok(()) }
    /// ```
    pub fn local_first(self, processes: u64) -> Self {
        Self { options: Options { processes: Some(processes), ..self.options }, ..self }
    }

    /// Saves round trips on a busy key: this process fetches up to `batch` units at a time, and spends them by
    /// itself. It also remembers a refusal until its retry time, for 1 s at most.
    ///
    /// The process pays Redis for such a *lease* before it spends any of it. The lease ends within 1 s, or when its
    /// fixed window does, and what is left then goes back. So each process holds fewer than `batch` units of a key.
    /// That bounds how far its admissions can run ahead of the policy in any span of time.
    ///
    /// A leaky bucket and a rolling window must not run ahead at all, so they take no leases and only remember
    /// refusals. A key with its own policy and a request on several limits take no leases either. In each of these
    /// cases, the client's [`last_error`](RedisClient::last_error) says so.
    pub fn lease(self, batch: u64) -> Self {
        Self { options: Options { batch: Some(batch), ..self.options }, ..self }
    }

    /// Sets how many keys this process keeps a copy of, for `local_first`, outages and leases. The default is
    /// 10,000. It does not limit the number of keys in Redis.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { options: Options { max_keys, ..self.options }, ..self }
    }

    /// Builds the limiter, without a call to Redis.
    ///
    /// # Errors
    /// As [`RedisLimiter::new`], or if the batch is not from 1 to 1,000,000, `max_keys` is out of range,
    /// the number of processes is 0, or both `lease` and `local_first` are set.
    pub fn build(self) -> Result<RedisLimiter<K>, RedisError> {
        let keys = RedisKeys::new(RemoteLimiter::new(self.options)?, self.naming);
        Ok(RedisLimiter(AnyLimiter(AnyKeys::Redis(keys))))
    }
}

impl<K: ?Sized> Clone for RedisBuilder<K> {
    fn clone(&self) -> Self {
        Self { options: self.options.clone(), naming: self.naming }
    }
}

impl<K: ?Sized> fmt::Debug for RedisBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisBuilder").field(&self.options).finish()
    }
}
