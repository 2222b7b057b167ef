//! The operations on one key, local or in Redis.

use std::{fmt, time::Duration};

use super::AnyClaim;
use crate::{
    RedisError, RedisKey, RedisReservation, Reservation, decision::Decision, denied::Denied,
    engine::Limit, units::Nanos, wait::Claim,
};

/// The limit of one key of an [`AnyLimiter`](crate::AnyLimiter).
///
/// Each method means what that of a [`RedisKey`] does, and fails as that does.
#[must_use = "a handle does nothing until a method is called"]
pub struct AnyKey<'a, K: ?Sized>(pub(super) Inner<'a, K>);

pub(super) enum Inner<'a, K: ?Sized> {
    Local(Limit<'a>),
    Redis(RedisKey<'a, K>),
}

impl<'a, K: ?Sized> AnyKey<'a, K> {
    /// Takes one unit if it is available now.
    pub async fn try_acquire(self) -> Result<(), Denied> {
        self.try_acquire_n(1).await
    }

    /// Takes `cost` units if all are available now.
    pub async fn try_acquire_n(self, cost: u64) -> Result<(), Denied> {
        self.acquire_within(cost, Duration::ZERO).await
    }

    /// Takes as many units as are available now, `most` at most, and returns how many.
    #[must_use = "fewer units may have been taken"]
    pub async fn try_acquire_up_to(self, most: u64) -> u64 {
        match self.0 {
            Inner::Local(limit) => limit.take_up_to(most),
            Inner::Redis(key) => key.try_acquire_up_to(most).await,
        }
    }

    /// [`try_acquire_n`](Self::try_acquire_n), with the status. **It charges** when it passes.
    pub async fn check(self, cost: u64) -> Decision {
        self.check_within(cost, Duration::ZERO).await
    }

    /// The largest cost that would pass now. Charges nothing.
    pub async fn available(self) -> Result<u64, RedisError> {
        match self.0 {
            Inner::Local(limit) => Ok(limit.available()),
            Inner::Redis(key) => key.available().await,
        }
    }

    /// Reserves `cost` units for the first time at which they fit, if that is within `max_wait`.
    pub async fn reserve(
        self,
        cost: u64,
        max_wait: Duration,
    ) -> Result<AnyReservation<'a>, Denied> {
        Ok(AnyReservation(match self.0 {
            Inner::Local(limit) => {
                Reserved::Local(Reservation::new(limit, cost, Nanos::wait(max_wait))?)
            }
            Inner::Redis(key) => Reserved::Redis(key.reserve(cost, max_wait).await?),
        }))
    }

    /// Waits for one unit.
    pub async fn acquire(self) -> Result<(), Denied> {
        self.acquire_n(1).await
    }

    /// Waits for `cost` units.
    pub async fn acquire_n(self, cost: u64) -> Result<(), Denied> {
        self.acquire_within(cost, Duration::MAX).await
    }

    /// Takes `cost` units, and queues for them for up to `max_wait`.
    pub async fn acquire_within(self, cost: u64, max_wait: Duration) -> Result<(), Denied> {
        match self.0 {
            Inner::Local(..) => self.check_within(cost, max_wait).await.verdict,
            Inner::Redis(key) => key.acquire_within(cost, max_wait).await,
        }
    }

    /// [`acquire_within`](Self::acquire_within), with the status of [`check`](Self::check).
    pub async fn check_within(self, cost: u64, max_wait: Duration) -> Decision {
        match self.0 {
            Inner::Local(limit) => match limit.check_or_wait(cost, Nanos::wait(max_wait)) {
                Some(decision) => decision,
                None => limit.wait(cost, Nanos::wait(max_wait)).sleep().await.decisions[0],
            },
            Inner::Redis(key) => key.check_within(cost, max_wait).await,
        }
    }

    /// How many callers wait in this process's queue for this limit.
    #[must_use]
    pub fn waiting(self) -> usize {
        match self.0 {
            Inner::Local(limit) => limit.waiting(),
            Inner::Redis(key) => key.waiting(),
        }
    }

    /// Records `cost` units that were already used, and returns how long until the debt is cleared.
    pub async fn charge(self, cost: u64) -> Result<Duration, RedisError> {
        match self.0 {
            Inner::Local(limit) => Ok(limit.charge(cost).duration()),
            Inner::Redis(key) => key.charge(cost).await,
        }
    }

    /// Gives back up to `units` that were taken and not used.
    pub async fn refund(self, units: u64) -> Result<(), RedisError> {
        match self.0 {
            Inner::Local(limit) => limit.refund(units),
            Inner::Redis(key) => key.refund(units).await?,
        }
        Ok(())
    }

    /// Says that the cost of `decision`, which this limit made, turned out to be `actual`.
    pub async fn correct(self, decision: &Decision, actual: u64) -> Result<(), RedisError> {
        match self.0 {
            Inner::Local(limit) => limit.correct(decision, actual),
            Inner::Redis(key) => key.correct(decision, actual).await?,
        }
        Ok(())
    }

    /// Lets nothing pass for `duration`.
    pub async fn pause(self, duration: Duration) -> Result<(), RedisError> {
        match self.0 {
            Inner::Local(limit) => limit.pause(Nanos::wait(duration)),
            Inner::Redis(key) => key.pause(duration).await?,
        }
        Ok(())
    }

    /// This limit and a cost, as one part of an [`AnyCombined`](crate::AnyCombined) request.
    pub fn claim(self, cost: u64) -> AnyClaim<'a> {
        match self.0 {
            Inner::Local(limit) => Claim { limit, cost }.into(),
            Inner::Redis(key) => key.claim(cost),
        }
    }
}

impl<K: ?Sized> Clone for Inner<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: ?Sized> Copy for Inner<'_, K> {}

impl<K: ?Sized> Clone for AnyKey<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: ?Sized> Copy for AnyKey<'_, K> {}

impl<K: ?Sized> fmt::Debug for AnyKey<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyKey").finish_non_exhaustive()
    }
}

/// A [`Reservation`] or a [`RedisReservation`], from [`AnyKey::reserve`].
#[derive(Debug)]
#[must_use = "wait for the delay before going on"]
pub struct AnyReservation<'a>(Reserved<'a>);

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "it lives on its caller's stack, for one wait")]
enum Reserved<'a> {
    Local(Reservation<'a>),
    Redis(RedisReservation<'a>),
}

impl AnyReservation<'_> {
    /// How long to wait, counted from the moment of the reservation.
    #[must_use]
    pub fn delay(&self) -> Duration {
        match &self.0 {
            Reserved::Local(it) => it.delay(),
            Reserved::Redis(it) => it.delay(),
        }
    }

    /// See [`Decision::is_degraded`].
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        matches!(&self.0, Reserved::Redis(it) if it.is_degraded())
    }

    /// Gives the time back if it is the last that was reserved, and not yet due. Returns whether it was.
    pub async fn cancel(self) -> bool {
        match self.0 {
            Reserved::Local(it) => it.cancel(),
            Reserved::Redis(it) => it.cancel().await,
        }
    }
}
