//! One request's way through the queues of its limits.
//!
//! It has one ticket for all of them, and goes when each has room for it after those who came
//! earlier. It does not stand in every queue: waiting an hour for one client's limit must not shut a
//! limit that all clients share. It stands where, if it did not, others could take its units and
//! leave too little time to earn them again.

use std::{
    cmp::Reverse,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    mem,
    ops::ControlFlow::{self, Break, Continue},
    task::Waker,
};

use super::{
    Claim, Claims, Joint, Refusal,
    queue::{GRACE, Locked},
};
use crate::{
    algorithm::{Op, Rule, State, Status, Turn},
    answer::Counted,
    base::{Denied, Nanos, Reason, Ticket, Units},
    wait::waiters::{Group, Waiter},
};

/// Behind this many waiters at most, a newcomer's turn is worked out one waiter at a time.
const SHORT: usize = 32;

/// Whether a request stands in the queue of a limit that has room for it `early`, before its other limits do.
pub(crate) fn stands(rule: &Rule, cost: Units, early: Nanos, setbacks: u32) -> bool {
    let earns_in = rule.earns_in(cost);
    early <= earns_in.times(1 << setbacks.min(32)).min(rule.window().max(earns_in))
}

/// What one limit has to say.
#[derive(Clone, Copy)]
struct Prospect<'a> {
    index: usize,
    claim: Claim<'a>,
    /// About how long until there is room. It is zero only if there is.
    wait: Nanos,
    /// The least that the wait can be, in a queue that would not find that out by itself.
    least: Nanos,
    /// If the queue has called, how long ago it did for the first who has yet to come.
    late: Option<Nanos>,
    rule: Rule,
    /// An earlier request on the same limits has been called here, and has yet to come.
    must_yield: bool,
}

/// What a look at the queues came to.
enum Next {
    /// With the status of each distinct limit.
    End(Result<Vec<Status>, Refusal>),
    Sleep(Nanos),
    /// A queue has moved meanwhile.
    Again,
}

pub(super) struct Progress {
    pub(super) ticket: Ticket,
    /// See [`Waiter::group`].
    pub(super) group: Option<Group>,
    max_wait: Nanos,
    /// On the first claim's clock.
    deadline: Nanos,
    /// Whether it may be in a queue, so that it owes a [`Progress::leave`].
    has_joined: bool,
    /// How often it has given up a place that was ready. A leaky bucket is busy for as long as
    /// others' costs take, so each time it keeps its places twice as long.
    setbacks: u32,
    /// See [`Waiter::is_task`].
    pub(super) is_task: bool,
    /// How long it has to wait for limits that are not local. It goes only once that is zero.
    pub(super) elsewhere: Nanos,
    /// How long for these, when it last looked.
    pub(super) here: Nanos,
}

impl Progress {
    /// For `claims`, of which there is at least one, that did not all pass at once.
    pub(super) fn new(claims: Claims<'_>, max_wait: Nanos) -> Self {
        let hash = |it: Claim<'_>| {
            BuildHasherDefault::<DefaultHasher>::new().hash_one(it.limit.identity())
        };
        let group = || claims.distinct().fold(0, |sum, (_, claim)| sum ^ hash(claim));
        Self {
            ticket: Ticket::draw(),
            group: claims.distinct().nth(1).map(|_| group()),
            max_wait,
            deadline: claims.0[0].limit.store.now().plus(max_wait),
            has_joined: false,
            setbacks: 0,
            is_task: true,
            elsewhere: Nanos::ZERO,
            here: Nanos::ZERO,
        }
    }

    /// Ends the wait, or says how long to sleep unless `waker` is woken first.
    pub(super) fn poll(&mut self, claims: Claims<'_>, waker: &Waker) -> Result<Joint, Nanos> {
        let verdict = loop {
            match self.step(claims, waker) {
                Next::End(verdict) => break verdict,
                Next::Again => self.has_joined = true,
                Next::Sleep(span) => {
                    self.has_joined = true;
                    return Err(span);
                }
            }
        };
        let delayed = self.has_joined && verdict.is_ok();
        // One that has passed has left each queue with its charge.
        self.has_joined &= verdict.is_err();
        self.leave(claims);
        for (index, claim) in claims.distinct() {
            if verdict.as_ref().err().is_none_or(|(refused, _)| *refused == index) {
                claim.limit.count(claim.cost, Counted::of(verdict.is_ok(), delayed));
            }
        }
        Ok(Joint { decisions: claims.decisions(&verdict), delayed })
    }

    fn step(&mut self, claims: Claims<'_>, waker: &Waker) -> Next {
        // Read first, so that the limits are asked at the deadline or after it.
        let left = self.deadline.since(claims.0[0].limit.store.now());
        let mut prospects = Vec::new();
        for (index, claim) in claims.distinct() {
            match claim
                .limit
                .with_queue(!self.has_joined, |it| self.prospect(it, index, claim, waker))
            {
                Continue(prospect) => prospects.push(prospect),
                Break(end) => return Next::End(end.map(|it| vec![it]).map_err(|it| (index, it))),
            }
        }
        // Longest first. So it has joined where it must wait before it gives up any other place.
        prospects.sort_by_key(|prospect| Reverse(prospect.wait));
        let Prospect { index, wait, .. } = prospects[0];
        let fail = |index: usize, wait| {
            let denied = claims.0[index].limit.look().explain(Denied::too_late(wait, left));
            Next::End(Err((index, denied)))
        };
        self.here = wait;
        if wait.max(self.elsewhere) != Nanos::ZERO {
            // Later on, the estimate may count some who have left.
            let is_hopeless = match self.has_joined {
                false => prospects.iter().any(|own| own.rule.least_of(own.wait) > self.max_wait),
                true => left == Nanos::ZERO || prospects.iter().any(|own| own.least > left),
            };
            return if is_hopeless && wait != Nanos::ZERO {
                fail(index, wait)
            } else {
                self.stand(&prospects, left, waker)
            };
        }
        if let Some(Prospect { index, claim, .. }) = prospects.iter().find(|own| own.must_yield) {
            let give_way = |queue: &mut Locked<'_>| self.give_way(queue, claim.cost, left, waker);
            return if left == Nanos::ZERO {
                fail(*index, wait)
            } else {
                claim.limit.with_queue(false, give_way)
            };
        }
        let late = prospects.iter().filter_map(|own| own.late).min();
        match self.go(claims, late.unwrap_or(Nanos::ZERO)) {
            // It has lost a race, and no queue will wake it. So it looks again soon,
            // and then less and less often.
            Err((_, lost)) if prospects[0].rule.least_of(lost.wait) <= left => {
                self.setbacks += 1;
                Next::Sleep(lost.wait.min(Nanos(50_000 << self.setbacks.min(14))))
            }
            Err((index, lost)) => fail(index, lost.wait),
            charged => Next::End(charged),
        }
    }

    /// Moves `queue` on, and says what it has to offer. It breaks if it has ended the wait.
    fn prospect<'a>(
        &self,
        queue: &mut Locked<'_>,
        index: usize,
        claim: Claim<'a>,
        waker: &Waker,
    ) -> ControlFlow<Result<Status, Denied>, Prospect<'a>> {
        let (ticket, cost) = (self.ticket, claim.cost);
        queue.polled = Some(ticket);
        if let Some(waiter) = queue.waiters.get(ticket) {
            (waiter.is_in_doubt, waiter.is_yielding) = (false, false);
            let is_same = waiter.waker.will_wake(waker);
            queue
                .to_drop
                .extend((!is_same).then(|| mem::replace(&mut waiter.waker, waker.clone())));
        }
        queue.move_on();
        if let Some((reply, status)) = queue.waiters.ended.remove(&ticket) {
            return Break(reply.map(|_| status));
        }
        let state = queue.look(cost);
        if !self.has_joined
            && self.group.is_none()
            && let Err(denied) = state.may_wait(cost, self.max_wait)
        {
            return Break(Err(denied));
        }
        let (wait, is_waiting) =
            (self.estimate(queue, &state, cost), queue.waiters.waiting.get(ticket).is_some());
        Continue(Prospect {
            index,
            claim,
            wait,
            least: if is_waiting {
                Nanos::ZERO
            } else {
                state.in_force().least_of(state.due_behind(0, cost))
            },
            late: queue.called_since(ticket, state.now).map(|since| state.now.since(since)),
            rule: state.in_force(),
            must_yield: self.must_yield(queue),
        })
    }

    /// See [`Prospect::wait`].
    fn estimate(&self, queue: &mut Locked<'_>, state: &State, cost: Units) -> Nanos {
        if self.has_room_as_called(queue, state, cost) {
            return Nanos::ZERO;
        }
        let mut wait = state.due_behind(self.beside(queue), cost);
        let waiters = &*queue.waiters;
        if wait == Nanos::ZERO || waiters.waiting.before(self.ticket).is_none() {
            return wait;
        }
        let ahead =
            waiters.called.units().saturating_add(waiters.waiting.units_before(self.ticket));
        wait = state.due_behind(ahead, cost).max(waiters.due.since(state.now)).max(Nanos(1));
        // In a window, a cost that does not fit leaves a gap, which the sum does not know of.
        if !self.has_joined && self.max_wait < Nanos::MAX_WAIT && waiters.callers() <= SHORT {
            let last = queue.turns(|_, _, _| {});
            wait = wait.max(last.now.plus(last.due_in(cost)).since(queue.now()));
        }
        wait
    }

    /// Whether it has been called, and there has been time for it and for all who were called before it.
    /// Several may be called for times within one tick of the timer, and never fit all at once.
    fn has_room_as_called(&self, queue: &mut Locked<'_>, state: &State, cost: Units) -> bool {
        let beside = self.beside(queue);
        let turn = |since| Turn { cost, beside, since, leaving: 0 };
        queue
            .called_since(self.ticket, state.now)
            .is_some_and(|since| state.turn_due(turn(since)).is_ok())
    }

    /// The units that its cost must fit beside, if it is to go now.
    fn beside(&self, queue: &mut Locked<'_>) -> Units {
        let (ticket, waiters) = (self.ticket, &mut *queue.waiters);
        if waiters.called.get(ticket).is_some() {
            // Those who were called after it have left room for it.
            waiters.called.units_before(ticket)
        } else if waiters.waiting.before(ticket).is_none() {
            waiters.called.units()
        } else {
            waiters.units() - waiters.waiting.get(ticket).map_or(0, |own| own.cost)
        }
    }

    fn must_yield(&self, queue: &Locked<'_>) -> bool {
        let before = |group| queue.waiters.groups.range(..(group, self.ticket)).next_back();
        self.group.is_some_and(|group| before(group).is_some_and(|(other, _)| *other == group))
    }

    fn waiter(&self, waker: &Waker, now: Nanos, left: Nanos) -> Waiter {
        let (waker, deadline, group) = (waker.clone(), now.plus(left), self.group);
        Waiter {
            waker,
            since: now,
            deadline,
            alarm: now,
            group,
            is_in_doubt: false,
            is_yielding: false,
            is_task: self.is_task,
        }
    }

    /// Sleeps until the earlier request has come. Going now could take what that needs elsewhere.
    fn give_way(&self, queue: &mut Locked<'_>, cost: Units, left: Nanos, waker: &Waker) -> Next {
        if !self.must_yield(queue) {
            return Next::Again;
        }
        let (ticket, now) = (self.ticket, queue.now());
        let since = queue.waiters.called.get(ticket).map_or(now, |own| own.entry.since);
        let waiter = Waiter {
            since,
            alarm: now.plus(GRACE),
            is_yielding: true,
            ..self.waiter(waker, now, left)
        };
        match queue.waiters.called.get(ticket) {
            Some(own) => queue.to_drop.push(mem::replace(&mut own.entry, waiter).waker),
            None => {
                queue.remove(ticket);
                queue.set_aside(ticket, cost, waiter);
            }
        }
        Next::Sleep(GRACE.min(left))
    }

    /// Stands in the queues that it must, for as long as the longest of `prospects` takes.
    fn stand(&mut self, prospects: &[Prospect<'_>], left: Nanos, waker: &Waker) -> Next {
        let (ticket, wait, mut alarm) = (self.ticket, self.here.max(self.elsewhere), Some(left));
        for &Prospect { index, claim: Claim { limit, cost }, wait: own, rule, .. } in prospects {
            let mut refusal = None;
            let watches = cost == 0 || !stands(&rule, cost, wait.since(own), self.setbacks);
            let span = limit.with_queue(!self.has_joined, |queue| {
                let (now, was_called) = (queue.now(), queue.waiters.called.get(ticket).is_some());
                let joins = !watches && own != Nanos::ZERO;
                if joins
                    && !self.has_joined
                    && self.group.is_none()
                    && !queue.waiters.waiting.is_empty()
                {
                    // Another newcomer may have taken the last room since this one asked.
                    let denied = queue.look(0).may_wait(cost, self.max_wait).err();
                    refusal = denied.filter(|it| it.reason() == Reason::QueueFull);
                }
                if refusal.is_some() || queue.waiters.ended.contains_key(&ticket) {
                    return None;
                } else if !(joins && queue.waiters.waiting.get(ticket).is_some()) {
                    queue.remove(ticket);
                    let waiter = self.waiter(waker, now, left);
                    if watches {
                        self.setbacks += u32::from(was_called);
                        queue.waiters.watching.insert(ticket, waiter.waker);
                    } else if joins {
                        queue.join(ticket, cost, waiter);
                    } else {
                        queue.set_aside(
                            ticket,
                            cost,
                            Waiter { alarm: now.plus(wait.times(2)), ..waiter },
                        );
                    }
                }
                queue.polled = Some(ticket);
                queue.move_on();
                match (watches, joins) {
                    // The limit may have changed since it was asked, with nobody to tell.
                    (true, _) => {
                        Some(left).filter(|left| queue.look(0).due_behind(0, cost) <= *left)
                    }
                    (_, true) => queue.arm(ticket, self.has_joined),
                    _ => Some(wait.times(2)),
                }
            });
            if let Some(denied) = refusal {
                return Next::End(Err((index, denied)));
            }
            // `None` is the least, and means that it must look again at once.
            alarm = alarm.min(span);
        }
        alarm.map_or(Next::Again, Next::Sleep)
    }

    /// Charges every limit, each as of the time at which the last of them had room.
    fn go(&self, claims: Claims<'_>, late: Nanos) -> Result<Vec<Status>, Refusal> {
        let (ticket, mut all, state) = (self.ticket, Vec::new(), &mut State::blank());
        let take = |Claim { limit, cost }: Claim<'_>| {
            limit.with_queue(!self.has_joined, |queue| {
                // Another thread may have served a wait for one limit meanwhile.
                if let Some((reply, status)) = queue.waiters.ended.remove(&ticket) {
                    all.push(status);
                    return reply;
                }
                let leaving = queue.waiters.get(ticket).map_or(0, |_| cost);
                // Those who were called may come in any order, and each takes the earliest time that is left.
                let mut beside = self.beside(queue);
                if beside > 0 {
                    let now = queue.look(0);
                    if self.has_room_as_called(queue, &now, cost) {
                        beside = 0;
                    }
                }
                let turn = Turn { cost, beside, since: queue.now().since(late), leaving };
                let receipt = queue.limit.run(&Op::Turn(turn), state)?;
                queue.remove(ticket);
                state.extras.queued = queue.waiters.units();
                all.push(state.status().charged_at(receipt.due));
                queue.waiters.due = queue.waiters.due.min(receipt.due);
                queue.move_on();
                Ok(receipt)
            })
        };
        claims.take_all(take, |_| {}).map(|()| all)
    }

    pub(super) fn leave(&mut self, claims: Claims<'_>) {
        if !mem::take(&mut self.has_joined) {
            return;
        }
        for (_, Claim { limit, .. }) in claims.distinct() {
            limit.with_queue(false, |queue| {
                queue.remove(self.ticket);
                // It was let go, and never heard of it.
                if let Some((Ok(receipt), _)) = queue.waiters.ended.remove(&self.ticket) {
                    let _ = queue.limit.run(&Op::Undo(receipt), &mut State::blank());
                }
                queue.move_on();
            });
        }
    }
}
