//! The operations on one key, local or in Redis.

use std::{fmt, sync::Arc, time::Duration};

use super::{AnyClaim, joint::Part};
use crate::{
    RedisError, Reservation,
    answer::{Decision, Usage},
    base::{Denied, Nanos, Units},
    engine::StoredLimit,
    policy::{Policy, PolicyError},
    redis::{self, RemoteLimit, RemoteReceipt, ShowParts},
    table::KeyHash,
    wait::Claim,
};

/// The limit of one key of an [`AnyLimiter`](crate::AnyLimiter) or a [`RedisLimiter`](crate::RedisLimiter).
///
/// Its methods mean what those of a [`Limiter`](crate::Limiter) do. For a key in Redis, they panic outside a
/// Tokio runtime that has I/O and timers, and a call that times out or is dropped may still have been charged.
///
/// A method that returns a [`RedisError`] does so if Redis gives no answer. Redis may or may not have
/// done it then, and this process's limit for outages has.
#[must_use = "a handle does nothing until a method is called"]
pub struct AnyKey<'a, K: ?Sized>(pub(super) Inner<'a, K>);

pub(super) enum Inner<'a, K: ?Sized> {
    Local(StoredLimit<'a>),
    Redis(InRedis<'a, K>),
}

pub(super) struct InRedis<'a, K: ?Sized> {
    pub(super) limit: &'a Arc<redis::RemoteLimiter>,
    /// Its name is written only for a round trip.
    pub(super) key: (KeyHash, Option<&'a K>, ShowParts<K>),
    pub(super) own: Option<Policy>,
}

impl<K: ?Sized> InRedis<'_, K> {
    pub(super) fn remote(&self) -> RemoteLimit {
        self.limit.remote(self.key, self.own)
    }

    #[inline]
    pub(super) fn at_once(&self, cost: Units, max_wait: Nanos) -> Option<Decision> {
        self.own.is_none().then(|| self.limit.at_once(self.key.0, cost, max_wait))?
    }
}

/// Calls the method of a local limit, or the `async` one of the same name in Redis.
macro_rules! on_either {
    ($key:ident.$method:ident($($argument:expr),*)) => {
        match $key.0 {
            Inner::Local(limit) => Ok(limit.$method($($argument),*)),
            Inner::Redis(key) => key.remote().$method($($argument),*).await,
        }
    };
}

impl<'a, K: ?Sized> AnyKey<'a, K> {
    pub(super) fn with_policy(self, policy: Policy) -> Result<Self, PolicyError> {
        Ok(Self(match self.0 {
            Inner::Local(limit) => Inner::Local(limit.under(&policy)?),
            Inner::Redis(key) => {
                key.limit.check_policy(key.key.0, &policy)?;
                key.limit.tell_waiters(key.key.0, policy);
                Inner::Redis(InRedis { own: Some(policy), ..key })
            }
        }))
    }

    /// Takes one unit if it is available now.
    pub async fn try_acquire(self) -> Result<(), Denied> {
        self.check(1).await.verdict
    }

    /// Takes `cost` units if all are available now. A cost of 0 always passes.
    pub async fn try_acquire_n(self, cost: u64) -> Result<(), Denied> {
        self.acquire_within(cost, Duration::ZERO).await
    }

    /// Takes as many units as are available now, `most` at most, and returns how many.
    #[must_use = "fewer units may have been taken"]
    pub async fn try_acquire_up_to(self, most: u64) -> u64 {
        match self.0 {
            Inner::Local(limit) => limit.take_up_to(most),
            Inner::Redis(key) => key.remote().take_up_to(most).await,
        }
    }

    /// [`try_acquire_n`](Self::try_acquire_n), with the status and with [`Decision::is_degraded`].
    /// **It charges** when it passes. With leases, the status is an estimate.
    pub fn check(self, cost: u64) -> impl Future<Output = Decision> {
        self.check_within(cost, Duration::ZERO)
    }

    /// The largest cost that would pass now. Charges nothing.
    pub async fn available(self) -> Result<u64, RedisError> {
        Ok(self.usage().await?.remaining())
    }

    /// Where this limit stands. It changes nothing, and is not counted.
    pub async fn usage(self) -> Result<Usage, RedisError> {
        on_either!(self.usage())
    }

    /// As [`Limiter::reserve`](crate::Limiter::reserve).
    pub async fn reserve(
        self,
        cost: u64,
        max_wait: Duration,
    ) -> Result<AnyReservation<'a>, Denied> {
        let max_wait = Nanos::wait(max_wait);
        let (decision, delay, receipt) = match self.0 {
            Inner::Local(limit) => {
                let local = Reservation::new(limit, cost, max_wait)?;
                return Ok(AnyReservation {
                    delay: local.delay(),
                    is_degraded: false,
                    undo: Undo::Local(local),
                });
            }
            Inner::Redis(key) => match key.at_once(cost, max_wait) {
                Some(decision) => (decision, Nanos::ZERO, None),
                None => {
                    let remote = key.remote();
                    let (decision, delay, receipt) = remote.reserve(cost, max_wait).await;
                    (decision, delay, receipt.map(|receipt| (remote, receipt)))
                }
            },
        };
        let (delay, is_degraded) = (delay.duration(), decision.degraded);
        decision.verdict.map(|()| AnyReservation { delay, is_degraded, undo: Undo::Redis(receipt) })
    }

    /// Waits for one unit.
    pub async fn acquire(self) -> Result<(), Denied> {
        self.acquire_n(1).await
    }

    /// Waits for `cost` units.
    pub async fn acquire_n(self, cost: u64) -> Result<(), Denied> {
        self.acquire_within(cost, Duration::MAX).await
    }

    /// Takes `cost` units, and queues for them for up to `max_wait`. Dropping the future leaves the queue.
    pub async fn acquire_within(self, cost: u64, max_wait: Duration) -> Result<(), Denied> {
        if cost == 0 { Ok(()) } else { self.check_within(cost, max_wait).await.verdict }
    }

    /// [`acquire_within`](Self::acquire_within), with the status of [`check`](Self::check).
    pub async fn check_within(self, cost: u64, max_wait: Duration) -> Decision {
        let max_wait = Nanos::wait(max_wait);
        if max_wait != Nanos::ZERO {
            crate::wait::budget::spend().await;
        }
        // Boxed, so that a decision that is ready does not build the whole wait's future.
        match self.0 {
            Inner::Local(limit) => match limit.check_or_wait(cost, max_wait) {
                Some(decision) => decision,
                None => Box::pin(limit.wait(cost, max_wait).sleep()).await.decisions[0],
            },
            Inner::Redis(key) => match key.at_once(cost, max_wait) {
                Some(decision) => decision,
                None => Box::pin(key.remote().decide(cost, max_wait)).await.decision,
            },
        }
    }

    /// How many callers wait in this process's queue for this limit.
    #[must_use]
    pub fn waiting(self) -> usize {
        match self.0 {
            Inner::Local(limit) => limit.waiting(),
            Inner::Redis(key) => key.limit.waiting(key.key.0),
        }
    }

    /// Records `cost` units that were already used, also above the limit, and returns how long until the
    /// debt is cleared. Under `closed` that is `Duration::MAX`.
    pub async fn charge(self, cost: u64) -> Result<Duration, RedisError> {
        on_either!(self.charge(cost)).map(Nanos::duration)
    }

    /// As [`Limiter::refund`](crate::Limiter::refund).
    pub async fn refund(self, units: u64) -> Result<(), RedisError> {
        on_either!(self.refund(units))
    }

    /// As [`Limiter::correct`](crate::Limiter::correct). A degraded decision is corrected in this process.
    pub async fn correct(self, decision: &Decision, actual: u64) -> Result<(), RedisError> {
        on_either!(self.correct(decision, actual))
    }

    /// As [`Limiter::pause`](crate::Limiter::pause), for every process. Their leases and queues see it within 1 s.
    ///
    /// A limiter in Redis that has only ever been `unlimited` or `closed` names no key there, so it gives an error.
    pub async fn pause(self, duration: Duration) -> Result<(), RedisError> {
        on_either!(self.pause(Nanos::wait(duration)))
    }

    /// This limit and a cost, as one part of an [`AnyCombined`](crate::AnyCombined) request.
    pub fn claim(self, cost: u64) -> AnyClaim<'a> {
        match self.0 {
            Inner::Local(limit) => Claim { limit, cost }.into(),
            Inner::Redis(key) => AnyClaim(Part::Redis(key.remote(), cost)),
        }
    }
}

/// A derive would ask for keys that are `Copy`.
macro_rules! copy {
    ($($type:ident),+) => {$(
        impl<K: ?Sized> Copy for $type<'_, K> {}

        impl<K: ?Sized> Clone for $type<'_, K> {
            fn clone(&self) -> Self {
                *self
            }
        }
    )+};
}

pub(super) use copy;
copy!(AnyKey, Inner, InRedis);

impl<K: ?Sized> fmt::Debug for AnyKey<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyKey").finish_non_exhaustive()
    }
}

/// A time at which the caller may go, from [`AnyKey::reserve`]. Dropping it keeps the time taken.
#[must_use = "wait for the delay before going on"]
pub struct AnyReservation<'a> {
    delay: Duration,
    is_degraded: bool,
    undo: Undo<'a>,
}

/// A time that was reserved in Redis.
pub type RedisReservation<'a> = AnyReservation<'a>;

enum Undo<'a> {
    Local(Reservation<'a>),
    /// There is nothing to give back of one that has no delay.
    Redis(Option<(RemoteLimit, RemoteReceipt)>),
}

impl AnyReservation<'_> {
    /// How long to wait, counted from the moment of the reservation.
    #[must_use]
    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// See [`Decision::is_degraded`].
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        self.is_degraded
    }

    /// Gives the time back if it is the last that was reserved, and not yet due. Returns whether that is
    /// known to have happened. Either way the caller must not go.
    pub async fn cancel(self) -> bool {
        match self.undo {
            Undo::Local(local) => local.cancel(),
            Undo::Redis(Some((remote, receipt))) => remote.cancel(receipt).await,
            Undo::Redis(None) => false,
        }
    }
}

impl fmt::Debug for AnyReservation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyReservation").field("delay", &self.delay).finish_non_exhaustive()
    }
}
