//! The public limiters whose state is in this process.

mod bounds;
mod combined;
mod fair;
mod in_flight;
mod in_parts;
mod keyed;
mod limit;
mod limiter;
mod operations;
mod pace;
mod private_shard;
mod reservation;
mod sharded;
mod snapshot;
mod throttled;

#[cfg(any(feature = "redis", loom))]
pub(crate) use self::bounds::Bounds;
#[cfg(any(feature = "tokio", feature = "async"))]
pub use self::limit::LimitFuture;
pub use self::{
    combined::{Combined, CombinedDenied},
    fair::{FairBuilder, FairError, FairKey, FairLimiter},
    in_flight::{InFlight, InFlightBuilder, InFlightKey},
    keyed::{Key, KeyParts, KeyedBuilder, KeyedLimiter},
    limit::Limit,
    limiter::{Limiter, LimiterBuilder},
    private_shard::PrivateShard,
    reservation::Reservation,
    sharded::{ShardedBuilder, ShardedLimiter},
    snapshot::{Snapshot, SnapshotError},
    throttled::Throttled,
};
