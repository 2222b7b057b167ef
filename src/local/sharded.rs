//! A limiter that counts its calls and leases on any clock, and a shard for one thread alone.

use std::fmt;

use super::{
    Local,
    operations::{keyless_operations, operations},
};
use crate::{
    algorithm::{Op, Slack},
    answer::{Counted, Decision, Stats},
    base::{Denied, Units, Verdict, threads},
    clock::{Clock, TscClock},
    engine::{AnyStore, HasStore, Leasing, Store, StoredLimit, Target, shards::Shard},
    policy::Policy,
    wait::Asker,
};

/// More than any machine has cores; so many shards take 128 KiB.
const MAX_SHARDS: usize = 1_024;

/// A [`Limiter`](crate::Limiter) that counts its calls, and leases under any rate and on any clock.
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
pub struct ShardedLimiter<C = TscClock> {
    store: Store<C>,
}

impl<'a, C: Clock> Local<'a> for &'a ShardedLimiter<C> {
    #[inline(always)]
    fn limit(self) -> StoredLimit<'a> {
        self.store.any().limit(Target::KEYLESS)
    }

    #[inline(always)]
    fn take(self, cost: Units, asker: Asker) -> Verdict {
        let shard = self.store.own_shard();
        self.store
            .try_take(shard, cost)
            .unwrap_or_else(|| self.store.any().take_keyless(shard, cost, asker))
    }

    #[inline(always)]
    fn take_and_look(self, cost: Units, asker: Asker) -> Decision {
        match self.store.try_take_word(cost) {
            Some(decision) => decision,
            None => self.limit().take_and_look_further(cost, asker),
        }
    }

    #[inline(always)]
    fn count_refusal(self) {
        self.store.count(Counted::Refused);
    }
}

impl ShardedLimiter {
    /// A limiter on the default clock.
    #[must_use]
    pub fn new(policy: Policy) -> Self {
        Self::builder(policy).build()
    }

    /// Starts a limiter with options.
    pub fn builder(policy: Policy) -> ShardedBuilder {
        ShardedBuilder::new(policy, TscClock::new())
    }
}

impl<C: Clock> ShardedLimiter<C> {
    /// A limiter on `clock`.
    pub fn with_clock(policy: Policy, clock: C) -> Self {
        ShardedBuilder::new(policy, clock).build()
    }

    operations!(&Self, '_);
    keyless_operations!();

    /// A shard for one thread alone, which it need not look up: for a thread-per-core server or a
    /// packet loop.
    ///
    /// There are as many as there are [shards](ShardedBuilder::shards). Any more at one time work
    /// too, and call the limiter as any thread does.
    #[inline]
    #[must_use]
    pub fn private_shard(&self) -> PrivateShard<'_, C> {
        let shard = self.store.any().take_private();
        PrivateShard { limiter: self, shard, spent: shard.map_or(0, Shard::spent) }
    }

    /// The counts of all shards, merged.
    pub fn stats(&self) -> Stats {
        self.store.any().stats()
    }
}

impl<C: Clock> HasStore for ShardedLimiter<C> {
    fn store(&self) -> &AnyStore<'_> {
        &self.store
    }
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
    policy: Policy,
    clock: C,
    initial_level: Units,
    shards: usize,
    slack: Slack,
}

impl<C: Clock> ShardedBuilder<C> {
    fn new(policy: Policy, clock: C) -> Self {
        let (shards, slack) = (threads::cores(), Slack::Percent);
        Self { policy, clock, initial_level: Units::MAX, shards, slack }
    }

    /// Uses `clock` in place of the default.
    pub fn clock<D: Clock>(self, clock: D) -> ShardedBuilder<D> {
        let Self { policy, initial_level, shards, slack, .. } = self;
        ShardedBuilder { policy, clock, initial_level, shards, slack }
    }

    /// As [`LimiterBuilder::initial_level`](crate::LimiterBuilder::initial_level).
    pub fn initial_level(self, units: u64) -> Self {
        Self { initial_level: units, ..self }
    }

    /// How many busy threads to plan for, from 1 to 1,024. There are so many private shards, and each
    /// leases an equal part. The default is the number of cores.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// How many units early a refusal may come. The default is 1% of the limit in force, rounded
    /// down. More slack gives longer leases, and 0 makes the limiter exact.
    pub fn slack(self, units: u64) -> Self {
        Self { slack: Slack::Units(units), ..self }
    }

    /// Builds the limiter. Its time, and its first window, start now.
    pub fn build(self) -> ShardedLimiter<C> {
        let leasing = Leasing::at_once(self.slack, self.shards.clamp(1, MAX_SHARDS));
        let store = Store::keyless(&self.policy, self.clock, self.initial_level, leasing);
        store.any().keep_stats();
        ShardedLimiter { store }
    }
}

/// One thread's own shard, from [`ShardedLimiter::private_shard`].
///
/// It spends its lease with a plain load and store. Dropping it settles the lease. While it is idle
/// or forgotten its lease stays held, within the slack, and blocks nothing.
///
/// ```
/// let limiter = tickgate::ShardedLimiter::new("10_000_000/s".parse()?);
/// std::thread::scope(|scope| {
///     for mut shard in [limiter.private_shard(), limiter.private_shard()] {
///         scope.spawn(move || (0..1_000).try_for_each(|_| shard.try_acquire()));
///     }
/// });
/// assert_eq!(limiter.stats().admitted(), 2_000);
/// # Ok::<(), tickgate::PolicyError>(())
/// ```
pub struct PrivateShard<'a, C: Clock = TscClock> {
    limiter: &'a ShardedLimiter<C>,
    /// There is none if all were taken. `Drop` owes it its settlement.
    shard: Option<&'a Shard>,
    /// A copy of [`Shard::spent`].
    spent: u64,
}

impl<C: Clock> PrivateShard<'_, C> {
    /// Takes one unit if it is available now.
    ///
    /// # Errors
    /// If it is not. Nothing is charged.
    #[inline]
    pub fn try_acquire(&mut self) -> Result<(), Denied> {
        self.try_acquire_n(1)
    }

    /// Takes `cost` units if all are available now. A cost of 0 always passes.
    ///
    /// # Errors
    /// If they are not. Nothing is charged.
    #[inline]
    pub fn try_acquire_n(&mut self, cost: u64) -> Result<(), Denied> {
        if self.shard.is_some_and(|shard| shard.spend_from(&mut self.spent, cost)) {
            return Ok(());
        }
        let verdict = miss(self.limiter, self.shard, cost);
        self.spent = self.shard.map_or(0, Shard::spent);
        verdict
    }
}

/// Like `give_up`, it takes no reference to the private shard, so that a caller's loop can keep that
/// in registers.
#[cold]
#[inline(never)]
fn miss<C: Clock>(limiter: &ShardedLimiter<C>, shard: Option<&Shard>, cost: Units) -> Verdict {
    let shard = shard.or_else(|| limiter.store.own_shard());
    let verdict = limiter.store.try_take(shard, cost);
    verdict
        .unwrap_or_else(|| limiter.store.any().take_keyless(shard, cost, Asker::Leaves))
        .inspect_err(|_| limiter.count_refusal())
}

impl<C: Clock> Drop for PrivateShard<'_, C> {
    #[inline(always)]
    fn drop(&mut self) {
        give_up(self.limiter.limit(), self.shard);
    }
}

#[inline(never)]
fn give_up(limit: StoredLimit<'_>, shard: Option<&Shard>) {
    if let Some(shard) = shard {
        limit.store.settle(shard);
        shard.give_back();
        // Those who wait may have needed what the lease had left.
        limit.give_back(&Op::Look);
    }
}

impl<C: Clock> fmt::Debug for PrivateShard<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrivateShard").finish_non_exhaustive()
    }
}
