//! A shard for one thread alone.

use std::fmt;

use super::limiter::Limiter;
use crate::{
    algorithm::Op,
    base::{Denied, Units, Verdict},
    clock::{Clock, TscClock},
    engine::{StoredLimit, shards::Shard},
    request::{IfRefused, PlainCall, plain},
    wait,
};

/// One thread's own shard, from [`ShardedLimiter::private_shard`](crate::ShardedLimiter::private_shard).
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
    limiter: &'a Limiter<C>,
    /// There is none if all were taken. `Drop` owes it its settlement.
    shard: Option<&'a Shard>,
    /// A copy of [`Shard::spent`].
    spent: u64,
}

impl<'a, C: Clock> PrivateShard<'a, C> {
    #[inline]
    pub(super) fn new(limiter: &'a Limiter<C>) -> Self {
        let shard = limiter.store.as_dyn().take_private();
        Self { limiter, shard, spent: shard.map_or(0, Shard::spent) }
    }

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

/// The call of a shard whose lease does not cover the cost. Like `give_up`, it takes no reference to the private shard, so that a caller's loop can keep that
/// in registers.
#[cold]
#[inline(never)]
fn miss<C: Clock>(limiter: &Limiter<C>, shard: Option<&Shard>, cost: Units) -> Verdict {
    let shard = shard.or_else(|| limiter.store.own_shard());
    let verdict = plain::take_keyless(&limiter.store, shard, cost, IfRefused::Leave);
    if verdict.is_err() {
        limiter.count_refusal();
    }
    verdict
}

impl<C: Clock> Drop for PrivateShard<'_, C> {
    #[inline(always)]
    fn drop(&mut self) {
        give_up(self.limiter.stored(), self.shard);
    }
}

#[inline(never)]
fn give_up(limit: StoredLimit<'_>, shard: Option<&Shard>) {
    if let Some(shard) = shard {
        limit.store.settle(shard);
        shard.give_back();
        // Those who wait may have needed what the lease had left.
        wait::give_back(limit, &Op::Look);
    }
}

impl<C: Clock> fmt::Debug for PrivateShard<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrivateShard").finish_non_exhaustive()
    }
}
