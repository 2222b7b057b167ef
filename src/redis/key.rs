//! The operations on one key in Redis.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    RedisError, RedisReservation, Remote,
    limit::Limit,
    namespace::Parts,
    order::{Address, Op},
    program::{Branch, Program},
};
use crate::{
    decision::Decision,
    denied::Denied,
    table::KeyHash,
    units::{Nanos, Units},
};

/// The limit of one key, from [`RedisLimiter::key`](super::RedisLimiter::key) or
/// [`key_with`](super::RedisLimiter::key_with).
///
/// Its methods mean what those of a [`Limiter`](crate::Limiter) do. Each that does not wait makes at most
/// one round trip within the client's timeout, and panics outside a Tokio runtime that has I/O and timers.
/// A call that times out or is dropped may still have been charged.
///
/// A method that returns a [`RedisError`] does so if Redis gives no answer. Redis may or may not have
/// done it then, and this process's limit for outages has.
#[must_use = "a handle does nothing until a method is called"]
pub struct RedisKey<'a, K: ?Sized> {
    pub(super) limit: &'a Arc<Limit>,
    pub(super) hash: KeyHash,
    /// Requests with no key share one limit.
    pub(super) key: Option<&'a K>,
    pub(super) parts: Parts<K>,
    pub(super) own: Option<Program>,
}

impl<'a, K: ?Sized> RedisKey<'a, K> {
    /// Takes one unit if it is available now.
    ///
    /// # Errors
    /// If it is not. Nothing is charged.
    pub async fn try_acquire(self) -> Result<(), Denied> {
        self.try_acquire_n(1).await
    }

    /// Takes `cost` units if all are available now. A cost of 0 always passes.
    ///
    /// # Errors
    /// If they are not. Nothing is charged.
    pub async fn try_acquire_n(self, cost: u64) -> Result<(), Denied> {
        self.decide(cost, Nanos::ZERO, false).await.verdict
    }

    /// Takes as many units as are available now, `most` at most, and returns how many.
    #[must_use = "fewer units may have been taken"]
    pub async fn try_acquire_up_to(self, most: u64) -> u64 {
        self.limit.take_up_to(&self.address(), most).await
    }

    /// [`try_acquire_n`](Self::try_acquire_n), with the status for a response's headers and with
    /// [`Decision::is_degraded`]. **It charges** when it passes. With leases, the status is
    /// an estimate.
    pub async fn check(self, cost: u64) -> Decision {
        self.decide(cost, Nanos::ZERO, true).await
    }

    /// The largest cost that would pass now. Charges nothing.
    ///
    /// # Errors
    /// If Redis gives no answer.
    pub async fn available(self) -> Result<u64, RedisError> {
        Ok(self.usage().await?.remaining())
    }

    /// Where this limit stands, under the policy of this handle. It changes nothing, and is not counted.
    ///
    /// # Errors
    /// If Redis gives no answer.
    pub async fn usage(self) -> Result<crate::Usage, RedisError> {
        self.limit.usage(&self.address()).await
    }

    /// Reserves `cost` units for the first time at which they fit, if that is within `max_wait`. Of those
    /// who wait, it comes after the first in each process.
    ///
    /// A sliding or rolling window, and one with `start=first`, succeed only with no delay.
    ///
    /// # Errors
    /// If the wait would be longer, a leaky bucket is full, or the cost can never fit.
    pub async fn reserve(
        self,
        cost: u64,
        max_wait: Duration,
    ) -> Result<RedisReservation<'a>, Denied> {
        let (limit, max_wait) = (&**self.limit, Nanos::wait(max_wait));
        let (decision, delay, receipt) = match self.at_once(cost, max_wait, false) {
            Some(decision) => (decision, Nanos::ZERO, None),
            None => {
                let address = self.address();
                let (decision, reply) = self.limit.reserve(&address, cost, max_wait).await;
                (decision, reply.delay, reply.receipt.map(|receipt| (address, receipt)))
            }
        };
        decision.verdict.map(|()| RedisReservation {
            limit,
            receipt,
            delay,
            degraded: decision.degraded,
        })
    }

    /// Waits for one unit.
    ///
    /// # Errors
    /// If a leaky bucket is full, or the policy is or becomes `closed`.
    pub async fn acquire(self) -> Result<(), Denied> {
        self.acquire_n(1).await
    }

    /// Waits for `cost` units.
    ///
    /// # Errors
    /// If a leaky bucket is full, or the cost cannot fit.
    pub async fn acquire_n(self, cost: u64) -> Result<(), Denied> {
        self.acquire_within(cost, Duration::MAX).await
    }

    /// Takes `cost` units, and waits in [this process's queue](crate::guide::redis#waiting) for them if it
    /// must. Dropping the future leaves the queue.
    ///
    /// # Errors
    /// As soon as it is known that the wait cannot end within `max_wait`. Nothing is charged.
    pub async fn acquire_within(self, cost: u64, max_wait: Duration) -> Result<(), Denied> {
        self.decide(cost, Nanos::wait(max_wait), false).await.verdict
    }

    /// [`acquire_within`](Self::acquire_within), with the status of [`check`](Self::check).
    pub async fn check_within(self, cost: u64, max_wait: Duration) -> Decision {
        self.decide(cost, Nanos::wait(max_wait), true).await
    }

    /// How many callers wait in this process's queue for this limit.
    #[must_use]
    pub fn waiting(self) -> usize {
        self.limit.queues.waiting(self.hash)
    }

    /// Records `cost` units that were already used, also above the limit, and returns how long until the
    /// debt is cleared. Under `closed` that is `Duration::MAX`.
    ///
    /// # Errors
    /// If Redis gives no answer.
    pub async fn charge(self, cost: u64) -> Result<Duration, RedisError> {
        let op = if cost == 0 { Op::ChargeMore(0) } else { Op::Charge(cost) };
        Ok(self.limit.change(&self.address(), op).await?.delay.duration())
    }

    /// Gives back up to `units` that were taken and not used. It never lifts the level above the
    /// limit, and credits only the current window.
    ///
    /// # Errors
    /// If Redis gives no answer.
    pub async fn refund(self, units: u64) -> Result<(), RedisError> {
        self.limit.change(&self.address(), Op::Refund(units)).await.map(drop)
    }

    /// Says that the cost of `decision`, which this limit made, turned out to be `actual`, as
    /// [`Limiter::correct`](crate::Limiter::correct) does. A degraded decision is corrected in this process.
    ///
    /// # Errors
    /// If Redis gives no answer.
    pub async fn correct(self, decision: &Decision, actual: u64) -> Result<(), RedisError> {
        self.limit.correct(&self.address(), decision, actual).await
    }

    /// Lets nothing pass for `duration`, 4 years at most, in any process, as
    /// [`Limiter::pause`](crate::Limiter::pause) does. Other processes' leases and queues see it within 1 s,
    /// and decisions under `unlimited` never do.
    ///
    /// # Errors
    /// If Redis gives no answer, or the limiter's policy is `unlimited` or `closed`, which have no key there.
    pub async fn pause(self, duration: Duration) -> Result<(), RedisError> {
        let stored = Self { own: self.own.filter(|own| own.branch != Branch::Switch), ..self };
        match stored.program() {
            _ if duration.is_zero() => Ok(()),
            Program { branch: Branch::Switch, policy, .. } => Err(RedisError::invalid(format!(
                "`{policy}` keeps nothing in Redis, so it has no pause"
            ))),
            _ => self
                .limit
                .change(&stored.address(), Op::Pause(Nanos::wait(duration)))
                .await
                .map(drop),
        }
    }

    #[inline]
    async fn decide(&self, cost: Units, max_wait: Nanos, wants_status: bool) -> Decision {
        match self.at_once(cost, max_wait, wants_status) {
            Some(decision) => decision,
            // Boxed, so that a decision from a lease does not build the whole round trip's future.
            None => Box::pin(self.limit.decide(&self.address(), cost, max_wait)).await.decision,
        }
    }

    #[inline]
    pub(crate) fn at_once(
        &self,
        cost: Units,
        max_wait: Nanos,
        wants_status: bool,
    ) -> Option<Decision> {
        self.limit.at_once(self.hash, self.program(), cost, max_wait, wants_status)
    }

    #[inline]
    fn program(&self) -> &Program {
        self.own.as_ref().unwrap_or(&self.limit.program)
    }

    pub(super) fn address(&self) -> Address {
        let program = *self.program();
        let name = self.limit.namespace.name_of(&program, self.key, self.parts);
        Address { hash: self.hash, name, program }
    }

    pub(crate) fn remote(&self) -> Remote {
        Remote { limit: Arc::clone(self.limit), address: self.address() }
    }
}

impl<K: ?Sized> Clone for RedisKey<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: ?Sized> Copy for RedisKey<'_, K> {}

impl<K: ?Sized> fmt::Debug for RedisKey<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisKey").finish_non_exhaustive()
    }
}
