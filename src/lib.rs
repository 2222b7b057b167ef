//! Lock-free, exact rate limiters: token bucket, leaky bucket, fixed window and sliding window.
//!
//! ```
//! let limiter = tickgate::Limiter::new("token-bucket 10/s burst=20".parse()?);
//! match limiter.try_acquire() {
//!     Ok(()) => println!("go"),
//!     Err(denied) => println!("retry after {:?}", denied.retry_after()),
//! }
//! # Ok::<(), tickgate::PolicyError>(())
//! ```
//!
//! A [`Policy`] says what is allowed, and a limiter enforces it:
//!
//! | Limiter | For |
//! |---|---|
//! | [`Limiter`] | One exact limit, in one atomic word |
//! | [`ShardedLimiter`] | One large limit that many cores use at once, with counts |
//! | [`KeyedLimiter`] | A limit for each client, in fixed memory |
//! | `RedisLimiter` | A limit for each client, across processes |
//!
//! They are `Send + Sync`, their methods take `&self`, and none starts a thread. [`Combined`] puts
//! several local limits on one request, and [`ManualClock`] lets tests move time.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tokio` | `acquire().await`, and `TokioClock` |
//! | `http` | Response headers and client addresses, for any framework |
//! | `tower` | `http::RateLimitLayer`, for axum, hyper and tonic; implies `http` |
//! | `redis` | `RedisLimiter`; implies `tokio` |
//! | `redis-tls` | A `rustls` provider for `rediss://`, if the program installs none |
//! | `serde` | A [`Policy`] as its text |
//! | `metrics` | `Stats::publish_metrics` |
//! | `cli` | The `tickgate` command |
//!
//! The manual is the package's `docs` folder; start with `choosing.md`.

mod algorithm;
mod clock;
mod combined;
mod cpu;
mod decision;
#[cfg(doctest)]
mod guides;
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
