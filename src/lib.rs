//! Lock-free, exact rate limiters.

mod algorithm;
mod clock;
mod combined;
mod cpu;
mod decision;
#[cfg(feature = "http")]
pub mod http;
mod keyed;
mod limiter;
mod per_core;
mod policy;
#[cfg(feature = "redis")]
mod redis;
mod reservation;
mod sharded;
mod stats;
mod store;
#[cfg(all(test, not(loom)))]
mod support;
mod sync;
mod units;
mod wait;

#[cfg(feature = "tokio")]
pub use crate::clock::TokioClock;
#[cfg(feature = "redis")]
pub use crate::redis::{
    RedisBuilder, RedisClient, RedisClientBuilder, RedisError, RedisKey, RedisLimiter,
    RedisReservation, WhenDown,
};
pub use crate::{
    clock::{Clock, ManualClock, OsClock, TscClock},
    combined::{Claim, Combined, CombinedDenied},
    decision::{Decision, Denied},
    keyed::{CapacityError, Key, KeyedBuilder, KeyedLimiter, WhenFull},
    limiter::{Limiter, LimiterBuilder},
    policy::{Algorithm, Policy, PolicyError, Rate},
    reservation::Reservation,
    sharded::{ShardedBuilder, ShardedLimiter},
    stats::Stats,
};
