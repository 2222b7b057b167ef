//! The two ways to sleep between the polls of a wait: as a thread, and as a task.

#[cfg(any(feature = "tokio", feature = "async"))]
use std::task::{Context, Poll, ready};
use std::{
    sync::Arc,
    task::{Wake, Waker},
    thread::{self, Thread},
};

#[cfg(any(feature = "tokio", feature = "async"))]
use super::timer::Timer;
use super::{
    progress::{Polled, Wait, WaitEnd},
    waiter::Sleeper,
};
#[cfg(any(feature = "tokio", feature = "async"))]
use crate::clock::{Alarm, Clock, ManualClock};
use crate::{base::Nanos, clock::sleep_unless_unparked};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks the thread until `wait` has ended. It sleeps on the clock of the first limit.
pub(crate) fn block(wait: &mut Wait<'_>) -> WaitEnd {
    wait.set_sleeper(Sleeper::Thread);
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        // Counted from before the poll, a sleep cannot end late, even if others move the clock.
        let start = Nanos(wait.claims().0[0].limit.store.clock().now_nanos());
        match wait.poll(&waker) {
            Polled::Ended(ending) => return ending,
            Polled::Sleep(span) => {
                sleep_unless_unparked(wait.claims().0[0].limit.store.clock(), start.plus(span));
            }
        }
    }
}

/// What wakes a task when its wait should be polled again.
#[cfg(any(feature = "tokio", feature = "async"))]
#[derive(Default)]
pub(crate) struct TaskSleep {
    timer: Timer,
    /// No timer follows a manual clock, so each limit that is on one has an alarm there.
    alarms: Vec<Alarm>,
}

#[cfg(any(feature = "tokio", feature = "async"))]
impl TaskSleep {
    pub(crate) fn poll(&mut self, wait: &mut Wait<'_>, cx: &mut Context<'_>) -> Poll<WaitEnd> {
        loop {
            // Counted from before the poll, an alarm cannot be late, even if the clock is moved meanwhile.
            let manual_clocks = read_manual_clocks(wait);
            let span = match wait.poll(cx.waker()) {
                Polled::Ended(ending) => return Poll::Ready(ending),
                Polled::Sleep(span) => span.max(Nanos(1)),
            };
            self.alarms.clear();
            for (clock, start) in manual_clocks {
                self.alarms.push(clock.set_alarm(start.plus(span), cx.waker().clone()));
            }
            if self.alarms.iter().any(Alarm::is_due) {
                cx.waker().wake_by_ref();
            }
            self.timer.set(span);
            ready!(self.timer.poll(cx));
        }
    }
}

/// The manual clocks among those of the limits, each with its reading.
#[cfg(any(feature = "tokio", feature = "async"))]
fn read_manual_clocks(wait: &Wait<'_>) -> Vec<(ManualClock, Nanos)> {
    let clocks = wait.claims().0.iter().filter_map(|claim| claim.limit.store.clock().as_manual());
    clocks.map(|clock| (clock.clone(), Nanos(clock.now_nanos()))).collect()
}
