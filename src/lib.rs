//! Lock-free, exact rate limiters.

mod algorithm;
mod clock;
mod combined;
mod cpu;
mod decision;
mod keyed;
mod limiter;
mod per_core;
mod policy;
mod reservation;
mod sharded;
mod stats;
mod store;
mod sync;
mod units;
mod wait;

#[cfg(feature = "tokio")]
pub use crate::clock::TokioClock;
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
