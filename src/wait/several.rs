//! Fairness among requests that wait for several limits at once.
//!
//! Such a request must take all its costs at one moment, so no queue can charge it. A queue only *holds*
//! its units when its turn comes, and wakes it. When every limit has room, the request charges them itself.
//!
//! Three rules make that fair:
//!
//! 1. **It has one ticket for all its queues.** So any two requests are in the same order everywhere, and
//!    never wait for each other in a circle.
//! 2. **It stands only where it must.** An hour's wait for one client's limit must not shut a limit that
//!    all clients share. Where it does not stand, it only watches for changes: see [`should_stand`].
//! 3. **Requests on the same limits go in order.** One that could go gives way to an earlier one that has
//!    been woken and has not yet come.

use std::{
    cmp::Reverse,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    task::Waker,
};

use super::{
    caller::{Caller, Step},
    claims::{Claim, Claims, Refusal, Taken},
    forecast::{Forecast, units_beside},
    queue::{LockedQueue, Served},
    queues::{Visitor, with_queue},
    waiter::{GRACE, Group, Service, Waiter},
};
use crate::{
    algorithm::{Applied, Op, Rule, State, Status, Turn},
    base::{Denied, Nanos, Ticket, Units},
};

/// After its first lost race a request sleeps for twice this, and for twice as long after each further one.
const BACKOFF: Nanos = Nanos(50_000);
/// With so many doublings, that sleep is nearly a second.
const MOST_BACKOFFS: u32 = 14;

/// Whether a request should stand in the queue of a limit that has room for it so much `earlier` than its
/// slowest limit does.
///
/// It need not while there is time to earn its `cost` again, should others take all that is there. A leaky
/// bucket is busy for as long as the others' costs take, which may be longer. So after each of its
/// `setbacks` the request stands twice as early, up to a whole window.
pub(crate) fn should_stand(rule: &Rule, cost: Units, earlier: Nanos, setbacks: u32) -> bool {
    let earned_in = rule.earns_in(cost);
    let longest_lead = rule.window().max(earned_in);
    let lead = earned_in.times(1 << setbacks.min(32)).min(longest_lead);
    earlier <= lead
}

/// What one of the request's limits has to offer it.
#[derive(Clone, Copy)]
struct Offer<'a> {
    index: usize,
    claim: Claim<'a>,
    forecast: Forecast,
    /// If the queue holds its units, how far back their charge may be dated.
    held_for: Option<Nanos>,
    /// Whether the queue holds the units of an earlier request on the same limits.
    must_give_way: bool,
}

/// What a request does in one queue until its next poll.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stance {
    /// It has no place there, and is woken if the limit changes.
    Watch,
    /// Its cost does not fit yet, so it stands in line.
    Line,
    /// Its cost fits, and the queue holds the units for it.
    Hold,
}

/// What a request on several limits keeps between its polls, beside its [`Caller`].
pub(super) struct Several {
    group: Group,
    /// How often it has lost a race, or has given up units that were held for it.
    setbacks: u32,
    /// How long it has to wait for limits that are not local. It goes only once that is zero.
    pub(super) wait_elsewhere: Nanos,
    /// How long it had to wait for its local limits, when it last looked.
    pub(super) wait_here: Nanos,
}

impl Several {
    pub(super) fn new(claims: Claims<'_>) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let hashes = claims.distinct().map(|(_, claim)| hasher.hash_one(claim.limit.identity()));
        // The group must not depend on the order of the claims.
        Self::in_group(Group(hashes.fold(0, |all, hash| all ^ hash)))
    }

    pub(super) fn in_group(group: Group) -> Self {
        Self { group, setbacks: 0, wait_elsewhere: Nanos::ZERO, wait_here: Nanos::ZERO }
    }

    /// Polls the request once. It takes the lock of one queue at a time.
    pub(super) fn step(&mut self, caller: &Caller, claims: Claims<'_>, waker: &Waker) -> Step {
        let left = caller.time_left(claims);
        let mut offers = match self.gather_offers(caller, claims, waker) {
            Ok(offers) => offers,
            Err(refusal) => return Step::End(Err(refusal)),
        };
        // The slowest comes first. So the request has joined where it must wait before it gives up any
        // other place.
        offers.sort_by_key(|offer| Reverse(offer.forecast.wait));
        let slowest = offers[0];
        self.wait_here = slowest.forecast.wait;

        if offers.iter().any(|offer| offer.forecast.is_hopeless(caller, left)) {
            return too_late(claims, slowest.index, self.wait_here, left);
        }
        if self.wait_here.max(self.wait_elsewhere) != Nanos::ZERO {
            return self.stand(caller, &offers, left, waker);
        }
        if let Some(offer) = offers.iter().find(|offer| offer.must_give_way) {
            if left == Nanos::ZERO {
                return too_late(claims, offer.index, Nanos::ZERO, left);
            }
            return self.give_way(caller, offer.claim, left, waker);
        }
        // All charges are dated to the time at which the last of the limits had room.
        let dated_back = offers.iter().filter_map(|offer| offer.held_for).min().unwrap_or_default();
        match take_everywhere(caller, claims, dated_back) {
            Ok(statuses) => Step::End(Ok(statuses)),
            Err(lost) if slowest.forecast.rule.sure_part_of(lost.denied.wait) > left => {
                too_late(claims, lost.index, lost.denied.wait, left)
            }
            Err(lost) => {
                // It has lost a race, and no queue will wake it for that.
                self.setbacks += 1;
                let backoff = BACKOFF.times(1 << self.setbacks.min(MOST_BACKOFFS));
                Step::Sleep(lost.denied.wait.min(backoff))
            }
        }
    }

    /// Moves each queue on, and asks what it has to offer. It fails if a queue has refused the request.
    fn gather_offers<'a>(
        &self,
        caller: &Caller,
        claims: Claims<'a>,
        waker: &Waker,
    ) -> Result<Vec<Offer<'a>>, Refusal> {
        let ticket = caller.ticket;
        let offer_of = |(index, claim): (usize, Claim<'a>)| {
            with_queue(claim.limit, caller.visitor(), |locked| {
                locked.note_poll(ticket, waker);
                locked.queue.holds.set_giving_way(ticket, false);
                locked.move_on();
                if let Some(denied) = take_refusal(locked, ticket) {
                    return Err(Refusal { index, denied });
                }
                let state = locked.look(claim.cost);
                let mut forecast = Forecast::new(locked, &state, caller, claim.cost);
                if hold_has_come_due(locked, &state, ticket, claim.cost) {
                    forecast.wait = Nanos::ZERO;
                }
                let holds = &locked.queue.holds;
                let held_for =
                    holds.dated_from(ticket, state.now).map(|from| state.now.since(from));
                let must_give_way = holds.has_earlier(self.group, ticket);
                Ok(Offer { index, claim, forecast, held_for, must_give_way })
            })
        };
        claims.distinct().map(offer_of).collect()
    }

    /// Takes a stance in each queue, and says how long to sleep.
    fn stand(&mut self, caller: &Caller, offers: &[Offer<'_>], left: Nanos, waker: &Waker) -> Step {
        let wait = self.wait_here.max(self.wait_elsewhere);
        let mut sleep = left;
        let mut must_look_again = false;
        for &Offer { claim, forecast, .. } in offers {
            let earlier = wait.since(forecast.wait);
            let stands = should_stand(&forecast.rule, claim.cost, earlier, self.setbacks);
            let stance = if claim.cost == 0 || !stands {
                Stance::Watch
            } else if forecast.wait == Nanos::ZERO {
                Stance::Hold
            } else {
                Stance::Line
            };
            let alarm = with_queue(claim.limit, caller.visitor(), |locked| {
                self.take_stance(locked, caller, stance, claim.cost, left, waker)
            });
            match alarm {
                Some(span) => sleep = sleep.min(span),
                None => must_look_again = true,
            }
        }
        if must_look_again { Step::Again } else { Step::Sleep(sleep) }
    }

    /// Returns how long this queue lets the request sleep, unless the queue has moved since its offer.
    fn take_stance(
        &mut self,
        locked: &mut LockedQueue<'_>,
        caller: &Caller,
        stance: Stance,
        cost: Units,
        left: Nanos,
        waker: &Waker,
    ) -> Option<Nanos> {
        let ticket = caller.ticket;
        if locked.queue.has_served(ticket) {
            return None;
        }
        // A hold is kept for twice the expected wait, in case that turns out to be longer.
        let hold_for = self.wait_here.max(self.wait_elsewhere).times(2);
        let keeps_its_place = stance == Stance::Line && locked.queue.line.get(ticket).is_some();
        if !keeps_its_place {
            if stance == Stance::Watch && locked.queue.holds.line().get(ticket).is_some() {
                self.setbacks += 1;
            }
            locked.remove(ticket);
            let now = locked.now();
            let waiter = caller.waiter(Service::Hold(self.group), waker, now, left);
            match stance {
                Stance::Watch => locked.queue.holds.watch(ticket, waiter.waker),
                Stance::Line => locked.join(ticket, cost, waiter),
                Stance::Hold => {
                    let waiter = Waiter { alarm: now.plus(hold_for), ..waiter };
                    locked.queue.holds.add(ticket, cost, waiter);
                }
            }
        }
        locked.note_poll(ticket, waker);
        locked.move_on();
        match stance {
            // The limit may have changed since its offer, when it had no watcher to tell.
            Stance::Watch if locked.look(0).due_behind(0, cost) > left => None,
            Stance::Watch => Some(left),
            Stance::Line => locked.set_alarm(ticket, caller.has_waited),
            Stance::Hold => Some(hold_for),
        }
    }

    /// Sleeps until the earlier request has come. Going now could take what that one needs elsewhere.
    fn give_way(&self, caller: &Caller, claim: Claim<'_>, left: Nanos, waker: &Waker) -> Step {
        let ticket = caller.ticket;
        with_queue(claim.limit, Visitor::Other, |locked| {
            if !locked.queue.holds.has_earlier(self.group, ticket) {
                return Step::Again;
            }
            let now = locked.now();
            let alarm = now.plus(GRACE);
            if let Some(holder) = locked.queue.holds.waiter(ticket) {
                holder.alarm = alarm;
            } else {
                locked.remove(ticket);
                let waiter = caller.waiter(Service::Hold(self.group), waker, now, left);
                locked.queue.holds.add(ticket, claim.cost, Waiter { alarm, ..waiter });
            }
            locked.queue.holds.set_giving_way(ticket, true);
            Step::Sleep(GRACE.min(left))
        })
    }
}

/// Ends a wait because the claim at `index` would take `wait`, and only so much time is `left`.
fn too_late(claims: Claims<'_>, index: usize, wait: Nanos, left: Nanos) -> Step {
    let denied = claims.0[index].limit.look().explain(Denied::too_late(wait, left));
    Step::End(Err(Refusal { index, denied }))
}

/// A queue never charges a request on several limits. So if it has ended the wait, it has refused it.
fn take_refusal(locked: &mut LockedQueue<'_>, ticket: Ticket) -> Option<Denied> {
    locked.queue.take_served(ticket).and_then(|Served { charge, .. }| charge.err())
}

/// Whether the request has a hold, and the limit has had time to earn it and all holds before it. Under a
/// fast rate with a small burst, several holds begin within one tick of the timer and never fit all at once.
fn hold_has_come_due(locked: &LockedQueue<'_>, state: &State, ticket: Ticket, cost: Units) -> bool {
    let Some(since) = locked.queue.holds.dated_from(ticket, state.now) else { return false };
    let keep_room_for = units_beside(locked.queue, ticket);
    state.turn_due(Turn { cost, keep_room_for, not_before: since, dequeued: 0 }).is_ok()
}

/// Charges every limit as of `dated_back` ago, and leaves its queue. If one refuses, none stays charged.
fn take_everywhere(caller: &Caller, claims: Claims<'_>, dated_back: Nanos) -> Taken {
    let mut statuses = Vec::new();
    claims.take_all(|claim| {
        with_queue(claim.limit, caller.visitor(), |locked| {
            take_turn(locked, caller.ticket, claim.cost, dated_back, &mut statuses)
        })
    })?;
    Ok(statuses)
}

fn take_turn(
    locked: &mut LockedQueue<'_>,
    ticket: Ticket,
    cost: Units,
    dated_back: Nanos,
    statuses: &mut Vec<Status>,
) -> Applied {
    if let Some(denied) = take_refusal(locked, ticket) {
        return Err(denied);
    }
    let mut keep_room_for = units_beside(locked.queue, ticket);
    // Requests with holds may come in any order. Each takes the earliest time that is left.
    if keep_room_for > 0 && hold_has_come_due(locked, &locked.look(0), ticket, cost) {
        keep_room_for = 0;
    }
    let dequeued = if locked.queue.waiter(ticket).is_some() { cost } else { 0 };
    let turn = Turn { cost, keep_room_for, not_before: locked.now().since(dated_back), dequeued };
    let state = &mut State::blank();
    let receipt = locked.limit.run(&Op::Turn(turn), state)?;

    locked.remove(ticket);
    state.extras.queued = locked.queue.units();
    statuses.push(state.status().charged_at(receipt.due));
    locked.queue.earliest_turn = locked.queue.earliest_turn.min(receipt.due);
    locked.move_on();
    Ok(receipt)
}
