//! A `Limiter` that is set up for many busy threads.

use std::{fmt, ops::Deref};

use super::{
    limit::{Limit, pass_on},
    limiter::{Limiter, LimiterBuilder},
    private_shard::PrivateShard,
};
use crate::{
    answer::Stats,
    base::threads,
    clock::{Clock, TscClock},
    engine::Leasing,
    policy::Policy,
    wait::make_queues,
};

/// More than any machine has cores; so many shards take 128 KiB.
const MAX_SHARDS: usize = 1_024;

/// A [`Limiter`] that is set up for many busy threads: it leases under any rate and on any clock, has
/// [private shards](Self::private_shard), and counts its calls. It dereferences to that `Limiter`, which has
/// all the operations.
///
/// It never admits what an exact limiter would refuse. In return for its speed it may refuse early,
/// by its [slack](ShardedBuilder::slack). A lease that is revoked from an idle thread counts as
/// used, which over time wastes 1% of the rate at most. `available`, and the status of `check`, are
/// estimates within the slack.
///
/// A thread gets a lease once it has made 64 calls at 10,000 a second or more, and no larger a one than
/// it has just used. So a thread that calls now and then holds nothing.
///
/// By default it leases from a limit of 3,200 up. With less it is exact, and so it is for a leaky
/// bucket, a rolling window and `start=first`.
///
/// ```
/// let limiter = tickgate::ShardedLimiter::new("1_000_000/s".parse()?);
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| limiter.try_acquire());
///     }
/// });
/// assert_eq!(limiter.stats().admitted(), 4);
/// # Ok::<(), tickgate::PolicyError>(())
/// ```
pub struct ShardedLimiter<C = TscClock>(Limiter<C>);

impl ShardedLimiter {
    /// A limiter on the default clock.
    #[must_use]
    pub fn new(policy: Policy) -> Self {
        Self::builder(policy).build()
    }

    /// Starts a limiter with options.
    pub fn builder(policy: Policy) -> ShardedBuilder {
        let limiter = Limiter::builder(policy).slack_of_one_percent().keep_stats();
        ShardedBuilder { limiter, shards: threads::cores() }
    }
}

impl<C: Clock> ShardedLimiter<C> {
    /// A limiter on `clock`.
    pub fn with_clock(policy: Policy, clock: C) -> Self {
        ShardedLimiter::builder(policy).clock(clock).build()
    }

    /// A shard for one thread alone, which it need not look up: for a thread-per-core server or a
    /// packet loop.
    ///
    /// There are as many as there are [shards](ShardedBuilder::shards). Any more at one time work
    /// too, and call the limiter as any thread does.
    #[inline]
    #[must_use]
    pub fn private_shard(&self) -> PrivateShard<'_, C> {
        PrivateShard::new(&self.0)
    }

    /// The counts of all shards, merged.
    pub fn stats(&self) -> Stats {
        self.store.as_dyn().stats()
    }
}

impl<C> Deref for ShardedLimiter<C> {
    type Target = Limiter<C>;

    #[inline(always)]
    fn deref(&self) -> &Limiter<C> {
        &self.0
    }
}

impl<C> From<ShardedLimiter<C>> for Limiter<C> {
    fn from(sharded: ShardedLimiter<C>) -> Self {
        sharded.0
    }
}

impl<C: Clock> Limit for ShardedLimiter<C> {
    pass_on!(|self| self.0, boxed by Box::pin, claim: self.0.own_claim());
}

impl<C: Clock> fmt::Debug for ShardedLimiter<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShardedLimiter").field("policy", &self.policy()).finish_non_exhaustive()
    }
}

/// The options of a [`ShardedLimiter`].
#[derive(Clone, Debug)]
#[must_use = "call `build`"]
pub struct ShardedBuilder<C = TscClock> {
    limiter: LimiterBuilder<C>,
    shards: usize,
}

impl<C: Clock> ShardedBuilder<C> {
    /// Uses `clock` in place of the default.
    pub fn clock<D: Clock>(self, clock: D) -> ShardedBuilder<D> {
        ShardedBuilder { limiter: self.limiter.clock(clock), shards: self.shards }
    }

    /// As [`LimiterBuilder::initial_level`].
    pub fn initial_level(self, units: u64) -> Self {
        Self { limiter: self.limiter.initial_level(units), ..self }
    }

    /// How many busy threads to plan for, from 1 to 1,024. There are so many private shards, and each
    /// leases an equal part. The default is the number of cores.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// How many units early a refusal may come. The default is 1% of the limit in force, rounded
    /// down. More slack gives longer leases, and 0 makes the limiter exact.
    pub fn slack(self, units: u64) -> Self {
        Self { limiter: self.limiter.slack(units), ..self }
    }

    /// Builds the limiter. Its time, and its first window, start now.
    pub fn build(self) -> ShardedLimiter<C> {
        let shards = self.shards.clamp(1, MAX_SHARDS);
        let limiter = self.limiter.build_with(|slack| Leasing::at_once(slack, shards));
        make_queues(limiter.store.as_dyn());
        ShardedLimiter(limiter)
    }
}
