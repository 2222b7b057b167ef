//! How long a request will have to wait in one queue, and whether that is too long.

use super::{
    caller::Caller,
    queue::{LockedQueue, Queue},
};
use crate::{
    algorithm::{Rule, State},
    base::{Nanos, Ticket, Units},
};

/// Behind this many waiters at most, a newcomer's turn is worked out one waiter at a time.
const SHORT_QUEUE: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Forecast {
    /// About how long until the cost fits. It is zero only if the cost fits now.
    pub(super) wait: Nanos,
    /// How long it is sure to take, even if all others leave. This is worked out only for a request that
    /// is not in line. For one that is, the queue itself watches the deadline.
    wait_if_alone: Option<Nanos>,
    pub(super) rule: Rule,
}

impl Forecast {
    /// `state` is what a look at the `locked` queue has just given.
    pub(super) fn new(
        locked: &LockedQueue<'_>,
        state: &State,
        caller: &Caller,
        cost: Units,
    ) -> Self {
        let rule = state.in_force();
        let is_in_line = locked.queue.line.get(caller.ticket).is_some();
        let wait_if_alone = (!is_in_line).then(|| rule.sure_part_of(state.due_behind(0, cost)));
        Self { wait: expected_wait(locked, state, caller, cost), wait_if_alone, rule }
    }

    /// Whether `caller`, which has so much time `left`, is sure not to get its turn in time.
    pub(super) fn is_hopeless(&self, caller: &Caller, left: Nanos) -> bool {
        if self.wait == Nanos::ZERO {
            return false;
        }
        if !caller.has_waited {
            return self.rule.sure_part_of(self.wait) > caller.max_wait;
        }
        // A caller that has waited is not refused on the estimate, since those ahead of it may still leave.
        // It is refused when its time is up. One that is out of line, such as one that was dropped as
        // silent, is also refused if it could not be served in time even alone.
        left == Nanos::ZERO || self.wait_if_alone.is_some_and(|wait| wait > left)
    }
}

fn expected_wait(locked: &LockedQueue<'_>, state: &State, caller: &Caller, cost: Units) -> Nanos {
    let Queue { line, holds, earliest_turn, .. } = &*locked.queue;
    let until_it_fits = state.due_behind(units_beside(locked.queue, caller.ticket), cost);
    if until_it_fits == Nanos::ZERO || line.before(caller.ticket).is_none() {
        return until_it_fits;
    }
    let ahead = holds.units().saturating_add(line.units_before(caller.ticket));
    let wait = state.due_behind(ahead, cost).max(earliest_turn.since(state.now)).max(Nanos(1));
    // In a window, a cost that does not fit leaves a gap, which a sum of costs does not know of. That
    // matters to a newcomer with a deadline.
    let wants_exact = !caller.has_waited && caller.max_wait < Nanos::MAX_WAIT;
    if wants_exact && locked.queue.callers() <= SHORT_QUEUE {
        let at_the_end = locked.play_through(|_, _, _| {});
        let turn = at_the_end.now.plus(at_the_end.due_in(cost));
        return wait.max(turn.since(locked.now()));
    }
    wait
}

/// The units of others that the request with this `ticket` must leave room for, if it is to go now.
pub(super) fn units_beside(queue: &Queue, ticket: Ticket) -> Units {
    if queue.holds.line().get(ticket).is_some() {
        // Those whose holds came after its own have left room for it.
        queue.holds.line().units_before(ticket)
    } else if queue.line.before(ticket).is_none() {
        queue.holds.units()
    } else {
        // It is not the first, so it may go only if that delays nobody.
        queue.units() - queue.line.get(ticket).map_or(0, |own| own.cost)
    }
}
