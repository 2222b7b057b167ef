//! One face over the local limiters and Redis: for the HTTP layer, and for a choice at run time.

#![cfg_attr(
    not(any(feature = "tokio", feature = "async")),
    allow(dead_code, reason = "nothing can wait")
)]

#[cfg(feature = "tower")]
mod backend;
#[cfg(feature = "redis")]
mod combined;
#[cfg(feature = "redis")]
mod in_flight;
mod joint;
#[cfg(feature = "redis")]
mod key;
#[cfg(feature = "redis")]
mod limiter;
#[cfg(feature = "redis")]
mod mixed;
#[cfg(feature = "redis")]
mod redis;

#[cfg(feature = "tower")]
pub(crate) use self::{
    backend::{Backend, Found},
    joint::{Part, decide},
};
#[cfg(feature = "redis")]
pub use self::{
    combined::{AnyClaim, AnyCombined},
    in_flight::{RedisInFlight, RedisInFlightBuilder, RedisInFlightKey},
    key::{AnyKey, AnyReservation, RedisReservation},
    limiter::AnyLimiter,
    redis::{RedisBuilder, RedisLimiter},
};
