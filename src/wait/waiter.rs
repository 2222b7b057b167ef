//! What a queue knows of one waiter, and how it wakes waiters.

use std::{mem, task::Waker};

use crate::base::{Nanos, Ticket};

/// How long a waiter may leave a wake-up unanswered before others act in its place. It is well
/// above the delays of a busy executor.
pub(super) const GRACE: Nanos = Nanos(20_000_000);

/// A number that is equal for requests on the same set of limits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group(pub(super) u64);

/// What a queue does for a waiter whose turn has come.
#[derive(Clone, Copy)]
pub(super) enum Service {
    /// It charges the cost, which ends the wait.
    Charge,
    /// The waiter has other limits too, which this queue cannot reach. So the queue only holds the
    /// units for it: see `holds.rs`.
    Hold(Group),
}

/// What sleeps between two polls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sleeper {
    Task,
    Thread,
}

/// All its times are on the clock of the queue's limit.
pub(super) struct Waiter {
    pub(super) waker: Waker,
    pub(super) sleeper: Sleeper,
    pub(super) service: Service,
    /// Its charge is dated no earlier than this.
    pub(super) since: Nanos,
    pub(super) deadline: Nanos,
    /// When it is expected to poll next: by its own timer, or because it was woken.
    pub(super) alarm: Nanos,
    /// It has missed an alarm, and was woken to find out whether anybody still polls it.
    pub(super) is_in_doubt: bool,
}

impl Waiter {
    /// When it counts as silent, unless it polls before that.
    pub(super) fn silent_at(&self) -> Nanos {
        self.alarm.plus(GRACE)
    }
}

/// Wakers that are put aside under the queues' lock. Waking or dropping one can run any code, so
/// that is done only when the lock has been released.
#[derive(Default)]
pub(super) struct Wakers {
    to_wake: Vec<Waker>,
    to_drop: Vec<Waker>,
    /// The waiter that holds the lock to poll, and so needs no wake-up.
    pub(super) polling: Option<Ticket>,
}

impl Wakers {
    /// Tells the `waiter` with this `ticket` to poll now.
    pub(super) fn wake(&mut self, ticket: Ticket, waiter: &mut Waiter, now: Nanos) {
        waiter.alarm = waiter.alarm.min(now);
        if self.polling != Some(ticket) {
            self.wake_later(&waiter.waker);
        }
    }

    pub(super) fn wake_later(&mut self, waker: &Waker) {
        self.to_wake.push(waker.clone());
    }

    pub(super) fn drop_later(&mut self, waker: Waker) {
        self.to_drop.push(waker);
    }

    /// Gives `waiter` the `waker` with which it has just been polled.
    pub(super) fn renew(&mut self, waiter: &mut Waiter, waker: &Waker) {
        if !waiter.waker.will_wake(waker) {
            self.drop_later(mem::replace(&mut waiter.waker, waker.clone()));
        }
    }

    /// Call it when the lock has been released.
    pub(super) fn finish(self) {
        drop(self.to_drop);
        self.to_wake.into_iter().for_each(Waker::wake);
    }
}
