//! One face over the local limiters and Redis: for the HTTP layer, and for a choice at run time.

#![cfg_attr(
    not(any(feature = "tokio", feature = "async")),
    allow(dead_code, reason = "nothing can wait")
)]

#[cfg(feature = "tower")]
mod backend;
#[cfg(feature = "redis")]
mod combined;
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
    backend::{Answer, Backend, Owned, Pending, Question},
    joint::decide,
};
#[cfg(feature = "redis")]
pub use self::{
    combined::{AnyClaim, AnyCombined},
    key::{AnyKey, AnyReservation, RedisKey, RedisReservation},
    limiter::AnyLimiter,
    redis::{RedisBuilder, RedisLimiter},
};
#[cfg(feature = "tower")]
pub(crate) use crate::wait::{Joint, Outcome};
