//! The options of a limit in Redis.

use std::{fmt, hash::RandomState, sync::Arc};

use super::{
    RedisClient, RedisError, RedisLimiter,
    fallback::Fallback,
    lease::{Leases, MAX_BATCH},
    limit::Limit,
    namespace::{DEFAULT_PREFIX, Namespace, Parts},
    program::Program,
    queue::Queues,
};
use crate::{
    clock::TscClock,
    local::keyed::builder::sized_for,
    policy::{Algorithm, Policy},
    shards::Shards,
    units::Units,
};

const DEFAULT_MAX_KEYS: usize = 10_000;

/// What decides while Redis gives no answer. Such a decision is
/// [degraded](crate::Decision::is_degraded), and Redis never hears of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenDown {
    /// The same policy, in each process by itself: `n` processes then admit up to `n` times it. A key
    /// starts from what this process last heard of it.
    #[default]
    Local,
    /// This policy, in each process by itself, such as one process's share of the limit. A key
    /// starts with the same part of it used as this process last heard.
    LocalPolicy(Policy),
    /// Admit everything that could ever fit.
    Allow,
    /// Refuse everything, with a retry time of 1 s.
    Refuse,
}

/// The options of a [`RedisLimiter`].
#[must_use = "call `build`"]
pub struct RedisBuilder<K: ?Sized> {
    client: RedisClient,
    name: String,
    policy: Policy,
    prefix: String,
    when_down: WhenDown,
    batch: Option<Units>,
    max_keys: usize,
    parts: Parts<K>,
}

impl<K: ?Sized> RedisBuilder<K> {
    pub(super) fn new(client: &RedisClient, name: &str, policy: Policy, parts: Parts<K>) -> Self {
        Self {
            client: client.clone(),
            name: name.to_owned(),
            policy,
            prefix: DEFAULT_PREFIX.to_owned(),
            when_down: WhenDown::default(),
            batch: None,
            max_keys: DEFAULT_MAX_KEYS,
            parts,
        }
    }

    /// What the names of the keys in Redis begin with. The default is `tickgate`.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self }
    }

    /// Chooses what an outage means.
    pub fn when_down(self, when_down: WhenDown) -> Self {
        Self { when_down, ..self }
    }

    /// Fetches up to `batch` units at a time for a busy key, and spends them in this process.
    /// It also remembers a refusal until its retry time, for 1 s at most.
    ///
    /// A lease is paid for first, and ends within 1 s or with its fixed window. What it has left then
    /// goes back. So each process holds fewer than `batch` units of a key, which bounds how far admissions
    /// can run ahead of the policy in any span of time. A leaky bucket and a rolling window allow none of
    /// that, so they only remember refusals.
    pub fn lease(self, batch: u64) -> Self {
        Self { batch: Some(batch), ..self }
    }

    /// How many keys this process tracks for outages and leases. It does not limit the keys in
    /// Redis. The default is 10,000. See [memory](crate::guide::redis#memory).
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// Builds the limiter, without a call to Redis.
    ///
    /// # Errors
    /// As [`RedisLimiter::new`], or if the batch is not from 1 to 1,000,000, or `max_keys` is out
    /// of range.
    pub fn build(self) -> Result<RedisLimiter<K>, RedisError> {
        let Self { client, name, policy, prefix, when_down, batch, max_keys, parts } = self;
        let program = Program::new(policy).map_err(RedisError::invalid)?;
        sized_for(max_keys, |_| Some(())).map_err(RedisError::invalid)?;
        let limit = Limit {
            link: client.link,
            program,
            namespace: Namespace::new(&prefix, &name)?,
            fallback: Fallback::new(when_down, policy, max_keys),
            leases: batch.map(|batch| leases(&policy, batch, max_keys)).transpose()?,
            queues: Queues::default(),
            counts: Shards::default(),
        };
        if policy.rate().is_some() {
            limit.link.add_probe(limit.namespace.probe(&program));
        }
        Ok(RedisLimiter { limit: Arc::new(limit), hasher: RandomState::new(), parts })
    }
}

fn leases(policy: &Policy, batch: Units, max_keys: usize) -> Result<Leases<TscClock>, RedisError> {
    if !(1..=MAX_BATCH).contains(&batch) {
        let problem = format!("a lease of {batch} units is out of range: use 1 to {MAX_BATCH}");
        return Err(RedisError::invalid(problem));
    }
    let batch = match policy.algorithm() {
        Algorithm::TokenBucket | Algorithm::FixedWindow | Algorithm::SlidingWindow => batch,
        Algorithm::LeakyBucket | Algorithm::RollingWindow => 1,
        Algorithm::Unlimited | Algorithm::Closed => 1,
    };
    Leases::new(batch, max_keys, TscClock::new())
}

impl<K: ?Sized> Clone for RedisBuilder<K> {
    fn clone(&self) -> Self {
        let (name, prefix) = (self.name.clone(), self.prefix.clone());
        Self { client: self.client.clone(), name, prefix, ..*self }
    }
}

impl<K: ?Sized> fmt::Debug for RedisBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, policy, .. } = self;
        f.debug_struct("RedisBuilder")
            .field("name", name)
            .field("policy", policy)
            .finish_non_exhaustive()
    }
}
