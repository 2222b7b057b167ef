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

/// One limit that many threads call at full speed.
///
/// It dereferences to a [`Limiter`], which has all the operations. Unlike a plain `Limiter`, it leases under any rate
/// and on any clock, has [private shards](Self::private_shard), and always counts its calls.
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
///
/// # Leases
///
/// It is fast because each busy thread takes a batch of units, its *lease*, and spends them on its own. A thread gets
/// a lease once it has made 64 calls at 10,000 a second or more. The lease is no larger than what the thread has just
/// used, so a thread that calls only now and then holds nothing.
///
/// The limiter never admits what an exact one would refuse. In return for its speed:
///
/// - It may refuse early, by as many units as its [slack](ShardedBuilder::slack).
/// - `available` and the status of `check` are estimates, which can be off by the slack.
/// - If it revokes the lease of a thread that has gone idle, that lease counts as used. Over time, this wastes 1% of the rate at most.
///
/// By default it leases only if the limit is 3,200 or more, and is exact below that. It is always exact for a leaky
/// bucket, a rolling window and `start=first`.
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

    /// Returns a handle for one thread alone, which saves that thread from looking up its shard on each call.
    /// Use it in a thread-per-core server or a packet loop.
    ///
    /// The limiter has as many private shards as you set with [`shards`](ShardedBuilder::shards). If you hold more handles
    /// at one time, the extra ones still work: they call the limiter as any thread does.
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

    /// Sets how many busy threads to plan for, from 1 to 1,024. The limiter has that many private shards, and each
    /// leases an equal part. The default is the number of cores.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// Sets how many units may still be left when the limiter refuses a call. The default is 1% of the limit in force,
    /// rounded down. More slack gives longer leases, and 0 makes the limiter exact.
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
