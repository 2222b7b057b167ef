//! The public types for limits that may be in Redis, and what the layer needs of any limiter.

#[cfg(feature = "redis")]
mod combined;
#[cfg(feature = "redis")]
mod in_flight;
#[cfg(feature = "redis")]
mod key;
#[cfg(feature = "redis")]
mod keys;
#[cfg(feature = "redis")]
mod limiter;
#[cfg(feature = "redis")]
mod redis;
mod source;

#[cfg(feature = "tower")]
pub(crate) use self::source::Source;
#[cfg(feature = "redis")]
pub use self::{
    combined::AnyCombined,
    in_flight::{RedisInFlight, RedisInFlightBuilder, RedisInFlightKey},
    key::{AnyKey, AnyReservation},
    limiter::AnyLimiter,
    redis::{RedisBuilder, RedisLimiter},
};
