//! A clock that tests and simulations move by hand.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Waker,
    time::Duration,
};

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
pub struct ManualClock(Arc<ManualTime>);

/// The tasks to wake, the earliest first.
type Alarms = BTreeMap<AlarmKey, Waker>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct AlarmKey {
    due: Nanos,
    /// Tells apart the alarms that are due at the same time.
    ticket: Ticket,
}

/// What the clones of a [`ManualClock`] share.
#[derive(Debug, Default)]
struct ManualTime {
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
        Duration::from_nanos(self.read().0)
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

    #[inline]
    pub(super) fn read(&self) -> Nanos {
        Nanos(self.0.nanos.load(Acquire))
    }

    /// Moves the clock forward to `time`, unless it is later already.
    pub(super) fn advance_to(&self, time: Nanos) {
        self.0.nanos.fetch_max(time.0, AcqRel);
        self.ring_until(time);
    }

    fn alarms(&self) -> MutexGuard<'_, Alarms> {
        // No waker is woken or dropped under the lock, so nothing there can panic.
        self.0.alarms.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes the tasks whose alarms are due at `time`.
    fn ring_until(&self, time: Nanos) {
        while let Some(waker) = self.take_due_alarm(time) {
            waker.wake();
        }
    }

    fn take_due_alarm(&self, time: Nanos) -> Option<Waker> {
        let mut alarms = self.alarms();
        let earliest = alarms.first_entry()?;
        if earliest.key().due <= time { Some(earliest.remove()) } else { None }
    }

    /// Has `waker` woken once the clock is moved to `time`, unless the alarm is dropped first.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub(crate) fn set_alarm(&self, time: Nanos, waker: Waker) -> Alarm {
        let key = AlarmKey { due: time, ticket: Ticket::draw() };
        self.alarms().insert(key, waker);
        Alarm { clock: self.clone(), key }
    }
}

/// A task's request to be woken. `Drop` takes it back.
#[cfg(any(feature = "tokio", feature = "async"))]
pub(crate) struct Alarm {
    clock: ManualClock,
    key: AlarmKey,
}

#[cfg(any(feature = "tokio", feature = "async"))]
impl Alarm {
    pub(crate) fn is_due(&self) -> bool {
        self.clock.read() >= self.key.due
    }
}

#[cfg(any(feature = "tokio", feature = "async"))]
impl Drop for Alarm {
    fn drop(&mut self) {
        // The waker is dropped after the lock is released.
        let waker = self.clock.alarms().remove(&self.key);
        drop(waker);
    }
}
