//! Sources of time.
//!
//! `interface.rs` has the [`Clock`] trait, and `uptime.rs` turns any clock into a limiter's own time. The
//! default clock is in `tsc.rs`. It is calibrated against `raw.rs`, and checked by `watch.rs`.

mod cached;
mod coarse;
mod interface;
mod manual;
mod os;
mod raw;
mod system;
#[cfg(feature = "tokio")]
mod tokio;
mod tsc;
mod uptime;
pub(crate) mod watch;

#[cfg(any(feature = "tokio", feature = "async"))]
pub(crate) use self::manual::Alarm;
#[cfg(feature = "redis")]
pub(crate) use self::system::system_time;
#[cfg(feature = "tokio")]
pub use self::tokio::TokioClock;
pub use self::{
    cached::CachedClock, interface::Clock, manual::ManualClock, os::OsClock, tsc::TscClock,
};
pub(crate) use self::{
    coarse::Tick,
    interface::{WALL_READ_EVERY, sleep_unless_unparked},
    uptime::{SharedReading, Uptime},
};
