//! Lock-free, exact rate limiters: token and leaky buckets, and fixed, sliding and rolling windows.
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
//! | [`Limiter`] | One limit. Start here. |
//! | [`ShardedLimiter`] | One limit that many threads call at full speed |
//! | [`KeyedLimiter`] | A limit for each client, in memory that has a ceiling |
//! | [`FairLimiter`] | One total, which clients share fairly |
//! | `RedisLimiter` | A limit for each client, across processes |
//! | `AnyLimiter` | A limit for each client that is local or in Redis, chosen at run time |
//! | [`InFlight`], `RedisInFlight` | A cap on the calls that each client has under way |
//!
//! Limiters are `Send + Sync` and their methods take `&self`, so threads can share one. No local limiter starts a thread,
//! but waits with the feature `async` share one for their timers.
//! A very busy `Limiter` speeds itself up by [leasing](guide::limiters#leases) units to the threads that call it.
//! A `ShardedLimiter` does so under any rate, and can give each thread a private shard.
//!
//! - [`Combined`] puts several local limits on one request.
//! - [`Throttled`] paces a stream or a socket.
//! - [`Limit`] is the trait for a function over any of the first four limiters, and for a mock.
//! - [`ManualClock`] lets tests move time.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tokio` | `acquire().await`, and `TokioClock` |
//! | `async` | `acquire().await` on any executor, such as smol |
//! | `http` | Response headers and client addresses, for any framework |
//! | `tower` | `http::RateLimitLayer`, for axum, hyper and tonic; implies `http` |
//! | `reqwest` | `http::HostLimits`, for outgoing calls; implies `tokio` and `tower` |
//! | `redis` | `RedisLimiter`, `RedisInFlight`, `AnyLimiter` and `AnyCombined`; implies `tokio` |
//! | `redis-tls` | A `rustls` provider for `rediss://`, if the program installs none |
//! | `serde` | Serialization of a [`Policy`] (as its text), a [`Snapshot`], and answers such as a [`Decision`] |
//! | `metrics` | `Stats::publish_metrics` |
//! | `cli` | The `tickgate` command |
//!
//! The manual is the [`guide`]; start with the [`guide::tutorial`].

#![cfg_attr(docsrs, feature(doc_cfg))]

mod algorithm;
mod answer;
#[cfg(any(feature = "tower", feature = "redis"))]
mod any;
mod base;
mod clock;
mod engine;
#[cfg(any(doc, doctest))]
pub mod guide;
#[cfg(feature = "http")]
pub mod http;
mod local;
mod policy;
#[cfg(feature = "redis")]
mod redis;
mod request;
mod table;
mod wait;

#[cfg(feature = "tokio")]
pub use crate::clock::TokioClock;
#[cfg(any(feature = "tokio", feature = "async"))]
pub use crate::local::LimitFuture;
pub use crate::{
    answer::{Decision, Permit, Stats, Usage},
    base::{Denied, Reason},
    clock::{CachedClock, Clock, ManualClock, OsClock, TscClock},
    engine::{CapacityError, WhenFull},
    local::{
        Combined, CombinedDenied, FairBuilder, FairError, FairKey, FairLimiter, InFlight,
        InFlightBuilder, InFlightKey, Key, KeyParts, KeyedBuilder, KeyedLimiter, Limit, Limiter,
        LimiterBuilder, PrivateShard, Reservation, ShardedBuilder, ShardedLimiter, Snapshot,
        SnapshotError, Throttled,
    },
    policy::{Algorithm, Policy, PolicyError, Rate, StartDate, WindowStart},
    table::KeyHasher,
    wait::Claim,
};
#[cfg(feature = "redis")]
pub use crate::{
    any::{
        AnyCombined, AnyKey, AnyLimiter, AnyReservation, RedisBuilder, RedisInFlight,
        RedisInFlightBuilder, RedisInFlightKey, RedisLimiter,
    },
    redis::{
        RedisClient, RedisClientBuilder, RedisCredentials, RedisError, RedisErrorKind, TupleKey,
        WhenDown,
    },
    request::AnyClaim,
};
