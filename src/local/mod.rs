//! The limiters whose state is in this process, and the operations that they share.

#[cfg(any(feature = "tokio", feature = "async"))]
mod acquire;
mod calls;
mod combined;
mod in_flight;
mod keyed;
mod limiter;
mod operations;
mod plain;
mod reservation;
mod sharded;
mod snapshot;
mod throttled;

#[cfg(any(feature = "tokio", feature = "async"))]
pub(crate) use self::acquire::Acquire;
pub(crate) use self::plain::Local;
#[cfg(feature = "redis")]
pub(crate) use self::{calls::set_policy, in_flight::Bounds};
pub use self::{
    combined::{Combined, CombinedDenied},
    in_flight::{InFlight, InFlightKey},
    keyed::{Key, KeyParts, KeyedBuilder, KeyedLimiter},
    limiter::{Limiter, LimiterBuilder},
    reservation::Reservation,
    sharded::{PrivateShard, ShardedBuilder, ShardedLimiter},
    snapshot::{Snapshot, SnapshotError},
    throttled::{ThrottleLimit, Throttled},
};
