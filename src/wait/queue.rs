//! One limit's queue, and how it moves on.
//!
//! Whoever holds the lock moves it on for everybody, so nothing depends on one waiter being polled.

use std::task::Waker;

use crate::{
    algorithm::{Applied, LATE, Op, State, Turn},
    base::{Denied, Nanos, Ticket, Units},
    clock::WALL_READ_EVERY,
    engine::StoredLimit,
    wait::{
        line::Queued,
        waiters::{Waiter, Waiters},
    },
};

/// How long a waiter may leave a wake-up unanswered before others act in its place. It is well
/// above the delays of a busy executor.
pub(super) const GRACE: Nanos = Nanos(20_000_000);
/// Just under the tick of Tokio's timers, which keep no order within one.
const TICK: Nanos = Nanos(999_000);

fn is_silent(waiter: &Waiter, now: Nanos) -> bool {
    waiter.alarm.plus(GRACE) <= now
}

/// Whether a turn that is expected when it is `due` cannot come by the `deadline`.
fn is_hopeless(state: &State, due: Nanos, deadline: Nanos) -> bool {
    state.in_force().least_of(due).max(state.now.plus(Nanos(1)).min(due)) > deadline
}

/// A queue whose lock is held.
pub(super) struct Locked<'a> {
    pub(super) limit: StoredLimit<'a>,
    pub(super) waiters: &'a mut Waiters,
    /// These are woken, and those dropped, once the lock is released: either can run any code.
    pub(super) to_wake: Vec<Waker>,
    pub(super) to_drop: Vec<Waker>,
    /// The waiter that is being polled, and so needs no wake-up.
    pub(super) polled: Option<Ticket>,
}

impl Locked<'_> {
    pub(super) fn now(&self) -> Nanos {
        self.limit.store.now()
    }

    /// The limit as it is now, with the whole queue ahead. Leases that keep `cost` out are ended if
    /// they can be, as for any caller that they would refuse.
    pub(super) fn look(&self, cost: Units) -> State {
        let mut state = State::blank();
        let _ = self.limit.run(&Op::Look, &mut state);
        if cost > 0 && state.extras.held > 0 {
            let _ = self.limit.run(&Op::Peek(cost), &mut state);
        }
        state.extras.queued = self.waiters.units();
        state
    }

    /// Tells deciders what waits, and when the queue should have moved.
    pub(super) fn post(&mut self) {
        let Waiters { waiting, called, due, called_until, .. } = &*self.waiters;
        let head = if waiting.is_empty() { Nanos::NEVER } else { due.plus(GRACE) };
        let overdue_at = if called.is_empty() { head } else { head.min(*called_until) };
        let op = Op::Queue { units: self.waiters.units(), overdue_at };
        let state = &mut State::blank();
        let _ = self.limit.run(&op, state);
        self.ask_for_a_slot(state.finds_no_room() && self.waiters.callers() > 0);
    }

    /// Makes sure that the key is among those that wait for a slot if it `lacks_one`, and otherwise not.
    fn ask_for_a_slot(&mut self, lacks_one: bool) {
        let (Some(keys), key) = (self.limit.store.keys(), self.limit.target.key) else { return };
        let request = &mut self.waiters.slot_request;
        if lacks_one {
            request.get_or_insert_with(|| {
                self.limit
                    .store
                    .attach::<super::lock::Queues>()
                    .slotless
                    .add(keys.table.block_of(key), key)
            });
        } else if let Some(request) = request.take() {
            self.limit.store.attach::<super::lock::Queues>().slotless.remove(request);
        }
    }

    pub(super) fn join(&mut self, ticket: Ticket, cost: Units, waiter: Waiter) {
        // A later arrival whose units stayed aside could wait for this one in another queue.
        while let Some((later, _)) = self.waiters.called.last().filter(|(last, _)| *last > ticket) {
            if let Some(Queued { cost, entry, .. }) = self.take_called(later) {
                self.waiters.waiting.insert(later, cost, entry);
            }
        }
        if self.waiters.waiting.is_empty() {
            self.waiters.due = waiter.since;
        }
        self.waiters.waiting.insert(ticket, cost, waiter);
        // Before the word is read on its behalf, or a refund in between would tell nobody.
        self.post();
    }

    pub(super) fn set_aside(&mut self, ticket: Ticket, cost: Units, waiter: Waiter) {
        let (until, Waiters { called, called_until, groups, .. }) =
            (waiter.alarm.plus(GRACE), &mut *self.waiters);
        *called_until = if called.is_empty() { until } else { until.min(*called_until) };
        groups.extend(waiter.group.map(|group| (group, ticket)));
        called.insert(ticket, cost, waiter);
    }

    /// It wakes the next of its group, if that has let it go first.
    fn take_called(&mut self, ticket: Ticket) -> Option<Queued<Waiter>> {
        let taken = self.waiters.called.remove(ticket)?;
        if let Some(group) = taken.entry.group {
            self.waiters.groups.remove(&(group, ticket));
            let next = self.waiters.groups.range((group, ticket)..).next().copied();
            let next =
                next.filter(|next| next.0 == group).and_then(|next| self.waiters.get(next.1));
            self.to_wake.extend(next.filter(|it| it.is_yielding).map(|it| it.waker.clone()));
        }
        Some(taken)
    }

    /// Takes a waiter out. Move the queue on afterwards.
    pub(super) fn remove(&mut self, ticket: Ticket) {
        let removed = self.waiters.waiting.remove(ticket).or_else(|| self.take_called(ticket));
        self.to_drop.extend(removed.map(|queued| queued.entry.waker));
        self.to_drop.extend(self.waiters.watching.remove(&ticket));
    }

    /// Lets go all whose turn has come, and fails those at the front who cannot make it.
    pub(super) fn move_on(&mut self) {
        self.drop_the_neglected();
        let state = &mut State::blank();
        while let Some((ticket, head)) = self.waiters.waiting.first() {
            let Waiter { since, deadline, alarm, group, is_in_doubt, .. } = head.entry;
            if is_in_doubt && is_silent(&head.entry, self.now()) {
                // It joins again with its ticket, if it is ever polled.
                self.remove(ticket);
                continue;
            }
            let (cost, beside) = (head.cost, self.waiters.called.units());
            let turn = Turn { cost, beside, since: since.max(self.waiters.due), leaving: cost };
            let due = if group.is_some() {
                *state = self.look(cost);
                self.due_behind_called(state, turn)
                    .inspect(|due| self.call(ticket, *due, state.now))
            } else {
                let reply = self.limit.run(&Op::Turn(turn), state);
                reply.inspect(|_| self.end(ticket, reply, state)).map(|receipt| receipt.due)
            };
            match due.map_err(|early| state.now.plus(early.wait)) {
                Ok(due) => {
                    self.waiters.due = due;
                    if alarm.plus(GRACE) <= state.now && self.polled != Some(ticket) {
                        self.ask_the_silent(state.now);
                    }
                }
                Err(due) if is_hopeless(state, due, deadline) => self.fail(ticket, due, state),
                Err(due) => {
                    self.waiters.due = due;
                    return self.alert_the_front(state);
                }
            }
        }
    }

    /// If `ticket` has been called, the earliest time that it or the first of those who were is called for.
    /// A call that has gone unanswered for longer than a timer and a wake-up take counts from `now`.
    pub(super) fn called_since(&mut self, ticket: Ticket, now: Nanos) -> Option<Nanos> {
        let own = self.waiters.called.get(ticket)?.entry.since;
        let first = self.waiters.called.first().map(|(_, first)| first.entry.since);
        let recent = first.into_iter().chain([own]).filter(|it| now.since(*it) < LATE.times(2));
        Some(recent.min().unwrap_or(now))
    }

    /// The time as of which `turn` can go, if that has come. The units beside it are those of waiters who have
    /// been called, and will be charged as of the times for which they were.
    fn due_behind_called(&self, state: &State, turn: Turn) -> Result<Nanos, Denied> {
        let first = self.waiters.called.first().map_or(turn.since, |(_, it)| it.entry.since);
        let due = state.turn_due(Turn { since: turn.since.min(first), ..turn })?;
        Ok(due.max(turn.since.min(state.now)))
    }

    /// Waiters that have missed their alarms are stalled or no longer polled. Letting them go at the
    /// limit's pace is right for the first, and for the second would hold up all behind them.
    fn ask_the_silent(&mut self, now: Nanos) {
        let silent = self.waiters.waiting.iter();
        let silent =
            silent.take_while(|(_, it)| is_silent(&it.entry, now) && !it.entry.is_in_doubt);
        for ticket in silent.map(|(ticket, _)| ticket).collect::<Vec<_>>() {
            self.wake(ticket, now);
            if let Some(waiter) = self.waiters.get(ticket) {
                (waiter.alarm, waiter.is_in_doubt) = (now, self.polled != Some(ticket));
            }
        }
    }

    fn call(&mut self, ticket: Ticket, since: Nanos, now: Nanos) {
        self.wake(ticket, now);
        if let Some(Queued { cost, entry, .. }) = self.waiters.waiting.remove(ticket) {
            self.set_aside(ticket, cost, Waiter { since, alarm: now, ..entry });
        }
    }

    /// Frees what was set aside for those who have not come. They join again if they are polled.
    fn drop_the_neglected(&mut self) {
        if self.waiters.called.is_empty() || self.now() < self.waiters.called_until {
            return;
        }
        let (now, mut next, mut neglected) = (self.now(), Nanos::NEVER, Vec::new());
        for (ticket, queued) in self.waiters.called.iter() {
            match queued.entry.alarm.plus(GRACE) {
                until if until <= now => neglected.push(ticket),
                until => next = next.min(until),
            }
        }
        neglected.into_iter().for_each(|ticket| self.remove(ticket));
        // Looking no more often than this keeps the search from being repeated for each of them.
        self.waiters.called_until = next.max(now.plus(LATE));
    }

    /// Ends a wait that could not be served before `due`.
    fn fail(&mut self, ticket: Ticket, due: Nanos, state: &mut State) {
        let Some(deadline) = self.waiters.get(ticket).map(|waiter| waiter.deadline) else { return };
        self.end(ticket, Err(state.explain(Denied::too_late(due, deadline))), state);
    }

    fn end(&mut self, ticket: Ticket, reply: Applied, state: &mut State) {
        self.wake(ticket, state.now);
        self.remove(ticket);
        state.extras.queued = self.waiters.units();
        let status = state.status();
        let status = reply.map_or(status, |receipt| status.charged_at(receipt.due));
        self.waiters.ended.insert(ticket, (reply, status));
    }

    fn wake(&mut self, ticket: Ticket, now: Nanos) {
        let Some(waiter) = self.waiters.get(ticket) else { return };
        waiter.alarm = waiter.alarm.min(now);
        self.to_wake.extend((self.polled != Some(ticket)).then(|| waiter.waker.clone()));
    }

    /// Wakes the first if its timer is late, and the second if it would be late as a backstop.
    fn alert_the_front(&mut self, state: &State) {
        let nth =
            |n| self.waiters.waiting.iter().nth(n).map(|(at, it)| (at, it.cost, it.entry.alarm));
        for (ticket, cost, alarm) in [nth(0), nth(1)].into_iter().flatten() {
            if alarm > self.alarm_for(ticket, cost, state) {
                self.wake(ticket, state.now);
            }
        }
    }

    /// When `ticket`, which waits, should look again. For the first that is its turn. The others
    /// are woken when they are needed, and their timers are a backstop.
    fn alarm_for(&self, ticket: Ticket, cost: Units, state: &State) -> Nanos {
        let Waiters { waiting, called, called_until, due, .. } = &*self.waiters;
        let Some(before) = waiting.before(ticket) else {
            let turn = if called.is_empty() { *due } else { *due.min(called_until) };
            let is_task = waiting.first().is_some_and(|(_, it)| it.entry.is_task);
            let may_step = is_task && state.rule.follows_wall();
            return if may_step { turn.min(state.now.plus(WALL_READ_EVERY)) } else { turn };
        };
        let ahead = called.units().saturating_add(waiting.units_before(ticket));
        let turn_of = |cost, ahead| state.now.plus(state.due_behind(ahead, cost)).max(*due);
        let (other, own) = (turn_of(before.cost, ahead - before.cost), turn_of(cost, ahead));
        // Of those who go within one tick, the first wakes the others in order.
        if own < other.plus(TICK) { own.plus(LATE) } else { own.min(other.plus(GRACE)) }
    }

    /// Sets the alarm of `ticket`, and returns the time until then. It has none if it does not wait.
    pub(super) fn arm(&mut self, ticket: Ticket, is_again: bool) -> Option<Nanos> {
        let (cost, state) = (self.waiters.waiting.get(ticket)?.cost, self.look(0));
        let mut span = self.alarm_for(ticket, cost, &state).since(state.now);
        let waiting = &self.waiters.waiting;
        // An estimate that was early once may be early again, and nobody needs it far back.
        if is_again && waiting.iter().nth(1).is_some_and(|(second, _)| second < ticket) {
            span = span.plus(span);
        }
        let head = waiting.first().filter(|(head, it)| *head != ticket && it.entry.is_in_doubt);
        let span =
            head.map_or(span, |(_, it)| span.min(it.entry.alarm.plus(GRACE).since(state.now)));
        let waiter = self.waiters.get(ticket)?;
        waiter.alarm = state.now.plus(span).min(waiter.deadline);
        Some(waiter.alarm.since(state.now))
    }

    /// Each waiter's turn if all who can make it stay, and the state after the last.
    pub(super) fn turns(&self, mut visit: impl FnMut(Ticket, &Waiter, Nanos)) -> State {
        let mut state = self.look(0);
        state.extras.queued = 0;
        for (ticket, queued) in self.waiters.called.iter().chain(self.waiters.waiting.iter()) {
            let due = state.now.plus(state.due_in(queued.cost));
            visit(ticket, &queued.entry, due);
            if due <= queued.entry.deadline {
                state.now = due;
                let _ = state.apply(&Op::Charge(queued.cost));
            }
        }
        state
    }

    /// After the limit has changed: fails all who can no longer make it, and wakes all whose timers
    /// are now too late.
    pub(super) fn review(&mut self) {
        let (mut state, mut hopeless, mut late) = (self.look(0), Vec::new(), Vec::new());
        let now = state.now;
        self.turns(|ticket, waiter, due| {
            if is_hopeless(&state, due, waiter.deadline.max(now)) {
                hopeless.push((ticket, due));
            } else if waiter.alarm > due.plus(GRACE) {
                late.push(ticket);
            }
        });
        hopeless.into_iter().for_each(|(ticket, due)| self.fail(ticket, due, &mut state));
        self.waiters.due = now;
        self.move_on();
        late.into_iter().for_each(|ticket| self.wake(ticket, now));
        self.to_wake.extend(self.waiters.watching.values().cloned());
    }
}
