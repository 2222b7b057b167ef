//! The [`Clock`] trait.
//!
//! The trait names two clocks, [`TscClock`] and [`ManualClock`], so it is implemented for those here.

use std::{cell::Cell, sync::Arc, thread, time::Duration};

use super::{manual::ManualClock, system::system_time, tsc::TscClock};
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
        if MAY_WAKE_EARLY.get() {
            thread::park_timeout(span.min(WALL_READ_EVERY.duration()));
        } else {
            thread::sleep(span);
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

thread_local! {
    /// Whether this thread is in [`sleep_unless_unparked`].
    static MAY_WAKE_EARLY: Cell<bool> = const { Cell::new(false) };
}

/// Calls [`Clock::sleep_until`] for a caller that copes with an early end.
pub(crate) fn sleep_unless_unparked(clock: &dyn Clock, deadline: Nanos) {
    MAY_WAKE_EARLY.set(true);
    clock.sleep_until(deadline.0);
    MAY_WAKE_EARLY.set(false);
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

impl Clock for TscClock {
    #[inline]
    fn is_monotonic(&self) -> bool {
        true
    }

    #[inline]
    fn as_tsc(&self) -> Option<Self> {
        Some(*self)
    }

    #[inline(always)]
    fn now_nanos(&self) -> u64 {
        self.read()
    }
}

impl Clock for ManualClock {
    #[inline]
    fn now_nanos(&self) -> u64 {
        self.read().0
    }

    fn unix_nanos(&self) -> u64 {
        self.now_nanos()
    }

    fn sleep_until(&self, deadline_nanos: u64) {
        self.advance_to(Nanos(deadline_nanos));
    }

    fn as_manual(&self) -> Option<&Self> {
        Some(self)
    }
}
