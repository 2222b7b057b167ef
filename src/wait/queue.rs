//! One limit's queue: waiters in order of arrival, of whom the first goes when its cost fits.
//!
//! Whoever holds the lock moves the queue on for everybody, so nothing depends on one waiter being polled.
//!
//! Each waiter has an *alarm*: the time for which it has set its timer. The first waiter's alarm is the time
//! of its turn. The others have alarms too, in case the first never comes. A future that nobody polls any
//! more goes through these stages:
//!
//! 1. It misses its alarm by [`GRACE`], and is then *silent*.
//! 2. When the queue has served a silent waiter, it wakes the silent ones behind it. Those are *in doubt*.
//! 3. One that is polled then keeps its place. One that stays silent for another `GRACE` is dropped.
//! 4. If that is ever polled again, it joins again with its old ticket.
//!
//! Only requests on several limits have *holds*. Without such requests there are no held units and no
//! watchers, and every call on `holds` does nothing. So a reader of the plain queue can pass over those
//! calls, and over [`LockedQueue::hold`]. The same goes for the *order* of keys, which only a fair limiter has.
//! The methods for that are in `key_turns.rs`.

use std::{collections::BTreeMap, task::Waker};

use super::{
    holds::Holds,
    key_order::{KeyOrder, Ranking},
    line::Line,
    slotless::{SlotRequest, Slotless},
    waiter::{GRACE, Service, Sleeper, Waiter, Wakers},
};
use crate::{
    algorithm::{Applied, LATE, Op, Receipt, State, Status, Turn},
    base::{Denied, Nanos, Ticket, Units},
    clock::WALL_READ_EVERY,
    engine::{StoredLimit, Target},
};

/// This is just under the tick of Tokio's timers, which keep no order within one tick.
pub(super) const TICK: Nanos = Nanos(999_000);
/// A timer that is put off by this much rings in a later tick. Its waiter loses nothing, since a charge
/// can be dated back as far.
const PUT_OFF: Nanos = LATE;

/// How a queue has ended a wait.
pub(super) struct Served {
    /// The waiter's charge, or its refusal.
    pub(super) charge: Applied,
    pub(super) status: Status,
}

pub(super) struct Queue {
    /// The key, with the policy that its last newcomer came with. A key that has no slot could not keep
    /// that policy anywhere else.
    pub(super) target: Target,
    pub(super) line: Line<Waiter>,
    pub(super) holds: Holds,
    /// Each of these is kept until its waiter is polled or dropped.
    served: BTreeMap<Ticket, Served>,
    /// The first waiter's turn does not come before this time. So its alarm rings then, and its charge is dated
    /// no earlier. The time is set by whichever of these has happened last:
    ///
    /// | Event | Time |
    /// |---|---|
    /// | A waiter joins an empty line | When it came |
    /// | A waiter is served | The date of its charge |
    /// | The limit changes | Now |
    /// | `move_on` finds that the first cost does not fit | When it will fit, which is in the future |
    ///
    /// `move_on` runs after each of the first three, and before any alarm is set. So an alarm always sees the last row's time.
    pub(super) earliest_turn: Nanos,
    /// The key has one of these while a full table has no slot for it.
    slot_request: Option<SlotRequest>,
    pub(super) ranking: Ranking,
}

impl Queue {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            line: Line::default(),
            holds: Holds::default(),
            served: BTreeMap::new(),
            earliest_turn: Nanos::ZERO,
            slot_request: None,
            ranking: Ranking::default(),
        }
    }

    /// How many requests wait.
    pub(super) fn callers(&self) -> usize {
        self.line.len() + self.holds.line().len()
    }

    /// The sum of their costs.
    pub(super) fn units(&self) -> Units {
        self.line.units().saturating_add(self.holds.units())
    }

    /// Whether nothing would be lost with it.
    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty() && self.served.is_empty() && self.holds.is_empty()
    }

    pub(super) fn waiter(&mut self, ticket: Ticket) -> Option<&mut Waiter> {
        match self.line.get_mut(ticket) {
            Some(in_line) => Some(&mut in_line.entry),
            None => self.holds.waiter(ticket),
        }
    }

    pub(super) fn has_served(&self, ticket: Ticket) -> bool {
        self.served.contains_key(&ticket)
    }

    pub(super) fn take_served(&mut self, ticket: Ticket) -> Option<Served> {
        self.served.remove(&ticket)
    }

    /// Call it after a reset. A waiter that was charged and never hears of it then has nothing to give back.
    pub(super) fn forget_charges(&mut self) {
        for receipt in self.served.values_mut().filter_map(|served| served.charge.as_mut().ok()) {
            *receipt = Receipt::NONE;
        }
    }
}

/// A queue whose lock is held, with its limit.
pub(super) struct LockedQueue<'a> {
    pub(super) limit: StoredLimit<'a>,
    pub(super) queue: &'a mut Queue,
    pub(super) slotless: &'a Slotless,
    /// There is one only if the limit is a share of a total.
    pub(super) order: Option<&'a mut KeyOrder>,
    pub(super) wakers: &'a mut Wakers,
}

/// Joining and leaving.
impl LockedQueue<'_> {
    pub(super) fn now(&self) -> Nanos {
        self.limit.store.now()
    }

    /// The limit as it is now, with the whole queue ahead. Leases that keep `cost` out are ended if
    /// they can be, as for any caller that they would refuse.
    pub(super) fn look(&self, cost: Units) -> State {
        let mut state = State::blank();
        let _ = self.limit.run(&Op::Look, &mut state);
        // Whether another key's waiter comes first depends on the cost too.
        if cost > 0 && (state.extras.leased > 0 || state.standing.is_some()) {
            let _ = self.limit.run(&Op::Peek(cost), &mut state);
        }
        state.extras.queued = self.queue.units();
        state
    }

    /// Notes that the request with this `ticket` is being polled, and so is neither stalled nor forgotten.
    pub(super) fn note_poll(&mut self, ticket: Ticket, waker: &Waker) {
        self.wakers.polling = Some(ticket);
        if let Some(waiter) = self.queue.waiter(ticket) {
            waiter.is_in_doubt = false;
            self.wakers.renew(waiter, waker);
        }
    }

    /// Puts a waiter in line. Move the queue on afterwards.
    pub(super) fn join(&mut self, ticket: Ticket, cost: Units, waiter: Waiter) {
        let Queue { line, holds, earliest_turn, .. } = self.queue;
        holds.make_way_for(ticket, line, self.wakers);
        if line.is_empty() {
            *earliest_turn = waiter.since;
        }
        line.insert(ticket, cost, waiter);
        // The sum is published before `move_on` reads the word. Otherwise a refund in between would see no waiter, and wake none.
        self.publish();
    }

    /// Takes a request out, whatever it has here. Move the queue on afterwards.
    pub(super) fn remove(&mut self, ticket: Ticket) {
        if let Some(removed) = self.queue.line.remove(ticket) {
            self.wakers.drop_later(removed.entry.waker);
        }
        self.queue.holds.remove(ticket, self.wakers);
    }

    /// Takes out a request that gives up, and lets those behind it have its place.
    pub(super) fn leave(&mut self, ticket: Ticket) {
        self.remove(ticket);
        // It may have been charged, and never have heard of it.
        if let Some(Served { charge: Ok(receipt), .. }) = self.queue.take_served(ticket) {
            let _ = self.limit.run(&Op::Undo(receipt), &mut State::blank());
        }
        self.move_on();
    }

    /// Writes to the limit's record how much waits, so that calls which take no lock leave room for it. It
    /// also writes the time after which such a call should move the queue on, since nobody else has.
    pub(super) fn publish(&mut self) {
        self.rank();
        let Queue { line, holds, earliest_turn, .. } = &*self.queue;
        let first_is_overdue_at =
            if line.is_empty() { Nanos::NEVER } else { earliest_turn.plus(GRACE) };
        let overdue_at = first_is_overdue_at.min(holds.next_lapse());
        let state = &mut State::blank();
        if let Some(order) = &mut self.order {
            let ranking = self.queue.ranking;
            let _ = self.limit.run(&Op::Queue { units: ranking.units(), overdue_at }, state);
            return order.publish(self.limit, ranking, overdue_at);
        }
        let _ = self.limit.run(&Op::Queue { units: self.queue.units(), overdue_at }, state);

        let needs_a_slot = state.finds_no_room() && self.queue.callers() > 0;
        let key = self.limit.target.key;
        match (self.queue.slot_request, self.limit.store.keys()) {
            (None, Some(keys)) if needs_a_slot => {
                self.queue.slot_request = Some(self.slotless.add(keys.table.block_of(key), key));
            }
            (Some(request), _) if !needs_a_slot => {
                self.slotless.remove(request);
                self.queue.slot_request = None;
            }
            _ => {}
        }
    }
}

/// Serving waiters.
impl LockedQueue<'_> {
    /// Serves all whose turn has come, and refuses those at the front who cannot make their deadline.
    pub(super) fn move_on(&mut self) {
        if self.queue.holds.next_lapse() != Nanos::NEVER {
            self.queue.holds.drop_lapsed(self.limit.store.now(), self.wakers);
        }
        let state = &mut State::blank();
        while self.may_serve()
            && let Some((ticket, first)) = self.queue.line.first()
        {
            let Waiter { since, deadline, service, is_in_doubt, .. } = first.entry;
            let silent_at = first.entry.silent_at();
            if is_in_doubt && silent_at <= self.now() {
                // Nobody polls it. It joins again with the same ticket if anybody ever does.
                self.remove(ticket);
                continue;
            }
            // A timer that rings late must not cost the queue any of its rate. So the charge is dated back
            // to when it first fitted, but not to before the waiter came, or before its turn.
            let turn = Turn {
                cost: first.cost,
                not_before: since.max(self.queue.earliest_turn),
                keep_room_for: self.queue.holds.units(),
                // The same swap that charges the cost takes it off the sum that waits.
                dequeued: first.cost,
            };
            let served_at = match service {
                Service::Charge => self.charge(ticket, turn, state),
                Service::Hold(_) => self.hold(ticket, turn, state),
            };
            match served_at {
                Ok(served_at) => {
                    self.queue.earliest_turn = served_at;
                    // This waiter has missed its alarm, so those behind it may be silent too.
                    if silent_at <= state.now && self.wakers.polling != Some(ticket) {
                        self.doubt_the_silent(state.now);
                    }
                }
                Err(too_early) => {
                    let due = state.now.plus(too_early.wait);
                    if !misses_deadline(state, due, deadline) {
                        self.queue.earliest_turn = due;
                        return self.wake_the_front_if_late(state);
                    }
                    self.refuse(ticket, due, state);
                }
            }
        }
    }

    /// Charges the first waiter if its cost fits, and returns the time as of which it did.
    fn charge(&mut self, ticket: Ticket, turn: Turn, state: &mut State) -> Result<Nanos, Denied> {
        let receipt = self.limit.run(&Op::Turn(turn), state)?;
        self.end_wait(ticket, Ok(receipt), state);
        Ok(receipt.due)
    }

    /// Holds the units of the first waiter if they fit, and returns the time from which it does.
    fn hold(&mut self, ticket: Ticket, turn: Turn, state: &mut State) -> Result<Nanos, Denied> {
        *state = self.look(turn.cost);
        let since = self.queue.holds.start_of_next(state, turn)?;
        self.wake(ticket, state.now);
        if let Some(first) = self.queue.line.remove(ticket) {
            let waiter = Waiter { since, alarm: state.now, ..first.entry };
            self.queue.holds.add(ticket, first.cost, waiter);
        }
        Ok(since)
    }

    /// Refuses a waiter that could not be served before `due`.
    fn refuse(&mut self, ticket: Ticket, due: Nanos, state: &mut State) {
        if let Some(waiter) = self.queue.waiter(ticket) {
            let denied = state.explain(Denied::too_late(due, waiter.deadline));
            self.end_wait(ticket, Err(denied), state);
        }
    }

    fn end_wait(&mut self, ticket: Ticket, charge: Applied, state: &mut State) {
        self.wake(ticket, state.now);
        self.remove(ticket);
        state.extras.queued = self.queue.units();
        let status = match charge {
            Ok(receipt) => state.status().charged_at(receipt.due),
            Err(_) => state.status(),
        };
        self.queue.served.insert(ticket, Served { charge, status });
    }

    /// Call it after the limit has changed. It refuses all who can no longer make their deadline, and wakes
    /// all whose timers would now ring too late.
    pub(super) fn review(&mut self) {
        let mut state = self.look(0);
        let now = state.now;
        let mut hopeless = Vec::new();
        let mut late = Vec::new();
        self.play_through(|ticket, waiter, due| {
            if misses_deadline(&state, due, waiter.deadline.max(now)) {
                hopeless.push((ticket, due));
            } else if waiter.alarm > due.plus(GRACE) {
                late.push(ticket);
            }
        });
        for (ticket, due) in hopeless {
            self.refuse(ticket, due, &mut state);
        }
        self.queue.earliest_turn = now;
        self.move_on();
        for ticket in late {
            self.wake(ticket, now);
        }
        self.queue.holds.wake_watchers(self.wakers);
    }

    /// Serves the whole queue on a copy of the state, and shows `visit` when each waiter is due. It returns
    /// the copy as it is when the last has gone.
    pub(super) fn play_through(&self, mut visit: impl FnMut(Ticket, &Waiter, Nanos)) -> State {
        let mut state = self.look(0);
        state.extras.queued = 0;
        for (ticket, next) in self.queue.holds.line().iter().chain(self.queue.line.iter()) {
            let due = state.now.plus(state.due_in(next.cost));
            visit(ticket, &next.entry, due);
            if due <= next.entry.deadline {
                state.now = due;
                let _ = state.apply(&Op::Charge(next.cost));
            }
        }
        state
    }
}

/// Whether a turn that is expected when it is `due` cannot come by the `deadline`.
fn misses_deadline(state: &State, due: Nanos, deadline: Nanos) -> bool {
    if state.in_force().counts_permits() && due != Nanos::NEVER {
        // `due` is only a guess, since a permit may come back at any moment. So it waits to the end.
        let is_time_up = deadline <= state.now;
        // A waiter that is polled late still gets a permit that was there by its deadline.
        let is_due_in_time = due <= deadline;
        return is_time_up && !is_due_in_time;
    }
    due > deadline
}

/// Timers and wake-ups.
impl LockedQueue<'_> {
    pub(super) fn wake(&mut self, ticket: Ticket, now: Nanos) {
        if let Some(waiter) = self.queue.waiter(ticket) {
            self.wakers.wake(ticket, waiter, now);
        }
    }

    /// Wakes the waiters at the front that have missed their alarms, all at once. If their executor has only
    /// stalled, they answer and keep their places. If nobody polls them any more, they are dropped together.
    /// Serving them one by one, at the limit's pace, would hold up all who are behind them.
    fn doubt_the_silent(&mut self, now: Nanos) {
        let is_newly_silent = |waiter: &Waiter| waiter.silent_at() <= now && !waiter.is_in_doubt;
        let silent = self.queue.line.iter().take_while(|(_, next)| is_newly_silent(&next.entry));
        for ticket in Vec::from_iter(silent.map(|(ticket, _)| ticket)) {
            if let Some(waiter) = self.queue.waiter(ticket) {
                self.wakers.wake(ticket, waiter, now);
                // This gives it another `GRACE` to answer in, since `silent_at` counts from the alarm.
                waiter.alarm = now;
                // The waiter that is being polled has just shown that it is there.
                waiter.is_in_doubt = self.wakers.polling != Some(ticket);
            }
        }
    }

    /// Wakes each of the first two waiters if its timer would ring too late, so that it sets a new one.
    fn wake_the_front_if_late(&mut self, state: &State) {
        for position in 0..2 {
            let Some((ticket, next)) = self.queue.line.iter().nth(position) else { return };
            if next.entry.alarm > self.alarm_for(ticket, next.cost, state) {
                self.wake(ticket, state.now);
            }
        }
    }

    /// When the waiter with this `ticket` should poll next.
    fn alarm_for(&self, ticket: Ticket, cost: Units, state: &State) -> Nanos {
        let backstop = self.backstop_for(ticket, state.now);
        let is_its_keys_first = self.queue.line.before(ticket).is_none();
        if is_its_keys_first && self.is_behind_other_keys() {
            return backstop;
        }
        self.alarm_in_line(ticket, cost, state).max(backstop)
    }

    /// When that waiter should poll, judging by its own queue alone.
    fn alarm_in_line(&self, ticket: Ticket, cost: Units, state: &State) -> Nanos {
        let Queue { line, holds, earliest_turn, .. } = &*self.queue;
        let Some(previous) = line.before(ticket) else { return self.alarm_for_the_first(state) };
        let ahead = holds.units().saturating_add(line.units_before(ticket));
        let turn_at = |wait| state.now.plus(wait).max(*earliest_turn);
        let own_turn = turn_at(state.due_behind(ahead, cost));
        let previous_turn = turn_at(state.due_behind(ahead - previous.cost, previous.cost));
        if own_turn < previous_turn.plus(TICK) {
            // Two timers in one tick may ring in either order. This waiter's is put off, so that the
            // previous waiter wakes first. That one's `move_on` then serves both.
            own_turn.plus(PUT_OFF)
        } else {
            // This waiter wakes at its own turn. It wakes sooner if the previous waiter would be overdue by
            // then, to move the queue on in that one's place.
            own_turn.min(previous_turn.plus(GRACE))
        }
    }

    fn alarm_for_the_first(&self, state: &State) -> Nanos {
        let turn = self.queue.earliest_turn.min(self.queue.holds.next_lapse());
        // The wall clock may step past the end of a window. A thread's sleep is cut short for that by
        // its clock, and a task's must be cut short here.
        let sleeper = self.queue.line.first().map(|(_, first)| first.entry.sleeper);
        if sleeper == Some(Sleeper::Task) && state.rule.follows_wall() {
            return turn.min(state.now.plus(WALL_READ_EVERY));
        }
        turn
    }

    /// Sets the alarm of a waiter that goes to sleep, and returns the time until it rings. A request that is
    /// not in line gets none.
    pub(super) fn set_alarm(&mut self, ticket: Ticket, has_waited: bool) -> Option<Nanos> {
        let line = &self.queue.line;
        let cost = line.get(ticket)?.cost;
        let state = self.look(0);
        let mut span = self.alarm_for(ticket, cost, &state).since(state.now);
        // Estimates far back in a line tend to be too short, and each costs a poll. So a waiter that has woken
        // there once sleeps for twice its next estimate. Oversleeping does no harm, because
        // `wake_the_front_if_late` wakes it when it gets near the front.
        let is_far_back = line.iter().nth(1).is_some_and(|(second, _)| second < ticket);
        if has_waited && is_far_back {
            span = span.plus(span);
        }
        // Somebody must come to drop a first waiter that does not answer.
        if let Some((first, in_line)) = line.first()
            && first != ticket
            && in_line.entry.is_in_doubt
        {
            span = span.min(in_line.entry.silent_at().since(state.now));
        }
        let waiter = self.queue.waiter(ticket)?;
        waiter.alarm = state.now.plus(span).min(waiter.deadline);
        Some(waiter.alarm.since(state.now))
    }
}
