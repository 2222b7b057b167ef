//! A clock that tests and simulations move by hand.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Waker,
    time::Duration,
};

use super::Clock;
use crate::base::{
    Nanos, Ticket,
    sync::{
        AtomicU64,
        Ordering::{AcqRel, Acquire, Release},
    },
};

/// A clock that moves only when told to, for tests and simulations.
///
/// It starts at zero, and clones share the time. A blocking wait on it does not sleep: it moves
/// the clock to the end of the wait. An async wait ends as soon as you move the clock far enough. Its reading
/// is its wall time too, so zero is the Unix epoch.
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<Shared>);

/// The tasks to wake, by the time for which they have asked.
type Alarms = BTreeMap<(Nanos, Ticket), Waker>;

#[derive(Debug, Default)]
struct Shared {
    /// Writes release and reads acquire, so a thread that sees a time also sees all that the
    /// thread which set it did before, as with real time.
    nanos: AtomicU64,
    /// Whoever moves the time locks this afterwards, and a task reads the time after it has set its alarm.
    /// So the later of the two knows of the other.
    alarms: Mutex<Alarms>,
}

impl ManualClock {
    /// A clock at zero.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// The time since zero.
    #[must_use]
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.now_nanos())
    }

    /// Moves the clock forward, saturating at 584 years.
    pub fn advance(&self, span: Duration) {
        let span = Nanos::saturating_from(span);
        // The closure always returns a value, so the update cannot fail.
        let before =
            self.0.nanos.fetch_update(AcqRel, Acquire, |now| Some(Nanos(now).plus(span).0));
        self.ring_until(Nanos(before.unwrap_or_default()).plus(span));
    }

    /// Sets the time since zero. It may go back.
    pub fn set(&self, time: Duration) {
        let time = Nanos::saturating_from(time);
        self.0.nanos.store(time.0, Release);
        self.ring_until(time);
    }

    fn alarms(&self) -> MutexGuard<'_, Alarms> {
        // No waker is woken or dropped under the lock, so nothing there can panic.
        self.0.alarms.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ring_until(&self, time: Nanos) {
        let next =
            || self.alarms().first_entry().filter(|it| it.key().0 <= time).map(|it| it.remove());
        std::iter::from_fn(next).for_each(Waker::wake);
    }

    /// Has `waker` woken once the clock is moved to `time`, unless the alarm is dropped first.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub(crate) fn set_alarm(&self, time: Nanos, waker: Waker) -> Alarm {
        let key = (time, Ticket::draw());
        self.alarms().insert(key, waker);
        Alarm { clock: self.clone(), key }
    }
}

/// A task's request to be woken. `Drop` takes it back.
#[cfg(any(feature = "tokio", feature = "async"))]
pub(crate) struct Alarm {
    clock: ManualClock,
    key: (Nanos, Ticket),
}

#[cfg(any(feature = "tokio", feature = "async"))]
impl Alarm {
    pub(crate) fn is_due(&self) -> bool {
        self.clock.now_nanos() >= self.key.0.0
    }
}

#[cfg(any(feature = "tokio", feature = "async"))]
impl Drop for Alarm {
    fn drop(&mut self) {
        let waker = self.clock.alarms().remove(&self.key);
        drop(waker);
    }
}

impl Clock for ManualClock {
    #[inline]
    fn now_nanos(&self) -> u64 {
        self.0.nanos.load(Acquire)
    }

    fn unix_nanos(&self) -> u64 {
        self.now_nanos()
    }

    fn sleep_until(&self, deadline_nanos: u64) {
        self.0.nanos.fetch_max(deadline_nanos, AcqRel);
        self.ring_until(Nanos(deadline_nanos));
    }

    fn as_manual(&self) -> Option<&Self> {
        Some(self)
    }
}
