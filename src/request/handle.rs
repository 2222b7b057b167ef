//! One limit, wherever it lives. Each operation is that of a [`LocalLimit`] or of a `RemoteLimit`.

use std::fmt;

use super::{lenders::Lenders, local::LocalLimit};
#[cfg(feature = "redis")]
use super::{local::Reserved, plain::PlainCall};
use crate::{
    answer::Decision,
    base::{Nanos, Units},
    policy::Policy,
    wait::{self, Claim},
};
#[cfg(feature = "redis")]
use crate::{
    answer::Usage,
    base::Verdict,
    redis::{RedisError, RemoteLimit, RemoteReceipt, RemoteReservation},
};

#[derive(Clone)]
pub(crate) enum Handle<'a> {
    Local {
        limit: LocalLimit<'a>,
        /// A cap on calls in flight has these, and a rate has none.
        lenders: Option<&'a Lenders>,
    },
    #[cfg(feature = "redis")]
    Redis(RemoteLimit),
}

/// One limit and the cost to take from it, for an [`AnyCombined`](crate::AnyCombined). A key of an
/// [`AnyLimiter`](crate::AnyLimiter) or in Redis makes one, and a local [`Claim`] converts into one.
#[derive(Clone)]
#[must_use = "a claim does nothing until it is part of an `AnyCombined`"]
#[cfg_attr(not(feature = "redis"), expect(unreachable_pub, reason = "only the layer makes any"))]
pub struct AnyClaim<'a> {
    pub(crate) handle: Handle<'a>,
    pub(crate) cost: Units,
}

impl<'a> From<Claim<'a>> for AnyClaim<'a> {
    fn from(Claim { limit, cost }: Claim<'a>) -> Self {
        Self { handle: Handle::local_rate(LocalLimit(limit)), cost }
    }
}

impl fmt::Debug for AnyClaim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyClaim").field("cost", &self.cost).finish_non_exhaustive()
    }
}

/// What [`Handle::reserve`] has come to.
pub(crate) struct Booking {
    pub(crate) decision: Decision,
    /// How long the caller must wait, if the request has passed.
    pub(crate) delay: Nanos,
    /// There is nothing to cancel of a request that was refused, or has no delay.
    #[cfg(feature = "redis")]
    cancellation: Option<Cancellation>,
}

#[cfg(feature = "redis")]
enum Cancellation {
    Local(Reserved),
    Redis(RemoteReceipt),
}

impl<'a> Handle<'a> {
    #[inline]
    pub(crate) fn local_rate(limit: LocalLimit<'a>) -> Self {
        Self::Local { limit, lenders: None }
    }

    /// The same key under a `policy` of its own, which its limiter has accepted.
    #[inline]
    pub(crate) fn with_policy(self, policy: &Policy) -> Self {
        match self {
            Self::Local { limit, lenders } => {
                Self::Local { limit: LocalLimit(limit.0.with_any_policy(policy)), lenders }
            }
            #[cfg(feature = "redis")]
            Self::Redis(remote) => Self::Redis(remote.with_policy(*policy)),
        }
    }

    /// Gives those who wait for the key the policy of [`Handle::with_policy`].
    #[inline]
    pub(crate) fn tell_of_own_policy(&self) {
        match self {
            Self::Local { limit, .. } => wait::tell_of_own_policy(limit.0),
            #[cfg(feature = "redis")]
            Self::Redis(remote) => remote.tell_of_own_policy(),
        }
    }

    /// How many callers wait for it in this process.
    pub(crate) fn waiting(&self) -> usize {
        match self {
            Self::Local { limit, .. } => limit.waiting(),
            #[cfg(feature = "redis")]
            Self::Redis(remote) => remote.waiting(),
        }
    }

    pub(crate) async fn reserve(&self, cost: Units, max_wait: Nanos) -> Booking {
        match self {
            Self::Local { limit, .. } => {
                let reserved = limit.reserve(cost, max_wait);
                Booking {
                    decision: Decision::new(cost, reserved.map(drop), limit.0.status_for(cost)),
                    delay: reserved.map_or(Nanos::ZERO, |reserved| reserved.delay),
                    #[cfg(feature = "redis")]
                    cancellation: reserved.ok().map(Cancellation::Local),
                }
            }
            #[cfg(feature = "redis")]
            Self::Redis(remote) => {
                let RemoteReservation { decision, delay, receipt } =
                    remote.reserve(cost, max_wait).await;
                Booking { decision, delay, cancellation: receipt.map(Cancellation::Redis) }
            }
        }
    }
}

/// The operations that only the layer needs.
#[cfg(feature = "tower")]
impl<'a> Handle<'a> {
    /// Whether it is a rate that this process can decide on: a local one, or one that is local first.
    pub(crate) fn is_rate_decided_here(&self) -> bool {
        match self {
            Self::Local { lenders, .. } => lenders.is_none(),
            #[cfg(feature = "redis")]
            Self::Redis(remote) => remote.is_local_first(),
        }
    }

    /// The same share of a total, with that `weight`. Any other limit stays as it is.
    pub(crate) fn with_weight(mut self, weight: u32) -> Self {
        match &mut self {
            Self::Local { limit: LocalLimit(limit), .. } if limit.is_a_share() => {
                limit.target.weight = Some(crate::algorithm::weight_of(weight));
            }
            _ => {}
        }
        self
    }

    /// Two handles have the same identity if they are for the same key of the same limiter.
    pub(crate) fn identity(&self) -> (usize, crate::table::KeyHash) {
        match self {
            Self::Local { limit, .. } => limit.0.identity(),
            #[cfg(feature = "redis")]
            Self::Redis(remote) => remote.identity(),
        }
    }

    pub(crate) fn as_local(&self) -> Option<LocalLimit<'a>> {
        match self {
            Self::Local { limit, .. } => Some(*limit),
            #[cfg(feature = "redis")]
            Self::Redis(_) => None,
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.as_local().is_some()
    }

    /// Whether it is a cap on calls in flight, and not a rate.
    pub(crate) fn counts_permits(&self) -> bool {
        match self {
            Self::Local { lenders, .. } => lenders.is_some(),
            #[cfg(feature = "redis")]
            Self::Redis(remote) => remote.counts_permits(),
        }
    }

    /// As [`LocalLimit::correct`]. For a limit in Redis, it only starts the correction.
    pub(crate) fn correct_without_waiting(
        &self,
        decision: &Decision,
        actual: Units,
        runtime: &RequestRuntime,
    ) {
        match self {
            Self::Local { limit, .. } => limit.correct(decision, actual),
            #[cfg(feature = "redis")]
            Self::Redis(remote) => {
                remote.clone().correct_later(runtime.tokio.as_ref(), *decision, actual);
            }
        }
        #[cfg(not(feature = "redis"))]
        let _ = runtime;
    }
}

/// The runtime that a request has run on. That waits for the request's corrections before it shuts down,
/// whichever thread has started them.
#[cfg(feature = "tower")]
pub(crate) struct RequestRuntime {
    #[cfg(feature = "redis")]
    tokio: Option<tokio::runtime::Handle>,
}

#[cfg(feature = "tower")]
impl RequestRuntime {
    pub(crate) fn current() -> Self {
        Self {
            #[cfg(feature = "redis")]
            tokio: tokio::runtime::Handle::try_current().ok(),
        }
    }
}

/// The operations of an [`AnyKey`](crate::AnyKey). A local limit gives no error.
#[cfg(feature = "redis")]
impl Handle<'_> {
    pub(crate) fn as_remote(&self) -> Option<&RemoteLimit> {
        match self {
            Self::Local { .. } => None,
            Self::Redis(remote) => Some(remote),
        }
    }

    pub(crate) async fn check_within(&self, cost: Units, max_wait: Nanos) -> Decision {
        match self {
            Self::Local { limit, .. } => limit.start_checking(cost, max_wait).finish().await,
            // It is boxed, so that a local decision does not build the future of a whole wait in Redis.
            Self::Redis(remote) => Box::pin(remote.decide(cost, max_wait)).await.decision,
        }
    }

    pub(crate) fn take_now(&self, cost: Units) -> Verdict {
        match self {
            Self::Local { limit, .. } => limit.take_now(cost),
            Self::Redis(remote) => remote.take_now(cost),
        }
    }

    pub(crate) async fn take_up_to(&self, most: Units) -> Units {
        match self {
            Self::Local { limit, .. } => limit.take_up_to(most),
            Self::Redis(remote) => remote.take_up_to(most).await,
        }
    }

    /// Returns whether a `booking` that this limit has made is known to have been given back.
    pub(crate) async fn cancel(&self, booking: Booking) -> bool {
        match (self, booking.cancellation) {
            (Self::Local { limit, .. }, Some(Cancellation::Local(it))) => limit.cancel(it),
            (Self::Redis(remote), Some(Cancellation::Redis(it))) => remote.cancel(it).await,
            _ => false,
        }
    }

    pub(crate) async fn usage(&self) -> Result<Usage, RedisError> {
        match self {
            Self::Local { limit, .. } => Ok(limit.usage()),
            Self::Redis(remote) => remote.usage().await,
        }
    }

    /// Returns how long until the debt is cleared.
    pub(crate) async fn charge(&self, cost: Units) -> Result<Nanos, RedisError> {
        match self {
            Self::Local { limit, .. } => Ok(limit.charge(cost)),
            Self::Redis(remote) => remote.charge(cost).await,
        }
    }

    pub(crate) async fn lower_available(&self, most: Units) -> Result<(), RedisError> {
        match self {
            Self::Local { limit, .. } => limit.lower_available(most),
            Self::Redis(remote) => remote.lower_available(most).await?,
        }
        Ok(())
    }

    pub(crate) async fn refund(&self, units: Units) -> Result<(), RedisError> {
        match self {
            Self::Local { limit, .. } => limit.refund(units),
            Self::Redis(remote) => remote.refund(units).await?,
        }
        Ok(())
    }

    pub(crate) async fn correct(
        &self,
        decision: &Decision,
        actual: Units,
    ) -> Result<(), RedisError> {
        match self {
            Self::Local { limit, .. } => limit.correct(decision, actual),
            Self::Redis(remote) => remote.correct(decision, actual).await?,
        }
        Ok(())
    }

    pub(crate) async fn pause(&self, span: Nanos) -> Result<(), RedisError> {
        match self {
            Self::Local { limit, .. } => limit.pause(span),
            Self::Redis(remote) => remote.pause(span).await?,
        }
        Ok(())
    }

    pub(crate) async fn reset(&self) -> Result<(), RedisError> {
        match self {
            Self::Local { limit, .. } => limit.reset(),
            Self::Redis(remote) => remote.reset().await?,
        }
        Ok(())
    }
}
