//! Sources of time.

mod cached;
mod coarse;
mod manual;
mod os;
mod raw;
#[cfg(feature = "tokio")]
mod tokio;
mod tsc;
mod uptime;
pub(crate) mod watch;

use std::{cell::Cell, sync::Arc, thread, time::Duration};

#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
pub(crate) use std::time;

#[cfg(all(target_family = "wasm", target_os = "unknown"))]
pub(crate) use web_time as time;

#[cfg(any(feature = "tokio", feature = "async"))]
pub(crate) use self::manual::Alarm;
#[cfg(feature = "tokio")]
pub use self::tokio::TokioClock;
pub use self::{cached::CachedClock, manual::ManualClock, os::OsClock, tsc::TscClock};
pub(crate) use self::{
    coarse::Tick,
    uptime::{SharedReading, Uptime},
};

use crate::base::Nanos;

/// A waiter sleeps no longer than this at a time, if the wall clock could step past its window.
pub(crate) const WALL_READ_EVERY: Nanos = Nanos(900_000_000);

/// A source of time for a limiter.
///
/// A clock need not be monotonic: a step back never creates allowance. It must not panic: that can
/// leave a change of policy or a lease half done, and the limiter unfit for use.
///
/// ```
/// use std::time::{SystemTime, UNIX_EPOCH};
///
/// struct WallClock;
///
/// impl tickgate::Clock for WallClock {
///     fn now_nanos(&self) -> u64 {
///         SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |t| t.as_nanos() as u64)
///     }
/// }
/// ```
pub trait Clock: Send + Sync {
    /// Nanoseconds since any origin that stays the same.
    fn now_nanos(&self) -> u64;

    /// Whether no reading is ever earlier than one before it. A limiter then need not keep the latest
    /// time, which it otherwise goes by if its policy changes after a step back.
    fn is_monotonic(&self) -> bool {
        false
    }

    /// The wall clock: nanoseconds since the Unix epoch. Only calendar windows and snapshots read it.
    ///
    /// The default is the system's. It may step either way.
    fn unix_nanos(&self) -> u64 {
        system_time().0
    }

    /// Blocks until the clock reads `deadline_nanos`. Only the blocking waits call this.
    ///
    /// A wait reads the clock afterwards, and calls it again if that was too early. It can cut the
    /// default short when its queue moves. It cannot cut short a method of your own, unless that
    /// sleeps with [`thread::park_timeout`].
    fn sleep_until(&self, deadline_nanos: u64) {
        let span = Duration::from_nanos(deadline_nanos.saturating_sub(self.now_nanos()));
        match IS_QUEUED.get() {
            true => thread::park_timeout(span.min(WALL_READ_EVERY.duration())),
            false => thread::sleep(span),
        }
    }

    /// This clock, if it is the default one. All of those give the same readings, and one reading
    /// gives the wall time too. Do not implement it.
    #[doc(hidden)]
    fn as_tsc(&self) -> Option<TscClock> {
        None
    }

    /// This clock, if it is a manual one, which wakes the tasks that wait on it. Do not implement it.
    #[doc(hidden)]
    fn as_manual(&self) -> Option<&ManualClock> {
        None
    }
}

pub(crate) fn system_time() -> Nanos {
    time::UNIX_EPOCH.elapsed().map_or(Nanos::ZERO, Nanos::saturating_from)
}

thread_local! {
    static IS_QUEUED: Cell<bool> = const { Cell::new(false) };
}

/// [`Clock::sleep_until`], for a caller that copes with an early end.
pub(crate) fn sleep_unless_unparked(clock: &dyn Clock, deadline: Nanos) {
    IS_QUEUED.set(true);
    clock.sleep_until(deadline.0);
    IS_QUEUED.set(false);
}

impl<C: Clock + ?Sized> Clock for Arc<C> {
    #[inline]
    fn now_nanos(&self) -> u64 {
        C::now_nanos(self)
    }

    #[inline]
    fn is_monotonic(&self) -> bool {
        C::is_monotonic(self)
    }

    fn unix_nanos(&self) -> u64 {
        C::unix_nanos(self)
    }

    fn sleep_until(&self, deadline_nanos: u64) {
        C::sleep_until(self, deadline_nanos);
    }

    fn as_manual(&self) -> Option<&ManualClock> {
        C::as_manual(self)
    }
}
