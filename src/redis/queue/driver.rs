//! The task that moves one queue on.
//!
//! Each round trip withdraws the queue's reservation, takes for as many at the front as fit now, and reserves
//! for the next. So it is also how the queue learns of a change.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::KeyQueue;
use crate::{
    algorithm::LATE,
    decision::Decision,
    denied::Denied,
    queue::Ticket,
    redis::{
        limit::Limit,
        lock,
        order::{Address, Op, Order, Receipt, Reply},
        program::Branch,
        script::MAX_ORDERS,
    },
    table::KeyHash,
    units::{Nanos, Units},
};

/// It asks at least this often, to hear of what other processes have changed.
pub(super) const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// A reservation in the next window closes this one, to refunds too. So it is made no earlier than this.
const BEFORE_THE_EDGE: Nanos = Nanos(50_000_000);
/// How many waiters one round trip can let go.
const MAX_REACH: usize = MAX_ORDERS - 2;

/// A reservation in Redis.
pub(super) struct Place {
    pub(super) units: Units,
    pub(super) due: Instant,
    address: Address,
    receipt: Receipt,
    reply: Reply,
    /// Another process has reserved behind it, so it cannot be withdrawn.
    is_stuck: bool,
}

/// `Drop` owes the limiter the removal of the queue, whose waiters then join again.
pub(super) struct Driver {
    limit: Arc<Limit>,
    key: KeyHash,
    bell: Arc<Notify>,
    /// How many to ask for. It follows how many went last time.
    reach: usize,
    /// When to ask next, unless the queue's front or the limit changes.
    next: Instant,
    /// The limit has changed, and not all waiters have been judged by that yet.
    must_review: bool,
    /// What is to be sent when the lock has been released.
    answers: Vec<(tokio::sync::oneshot::Sender<Decision>, Decision)>,
    unused: Vec<Op>,
}

fn between(earlier: Instant, later: Instant) -> Nanos {
    Nanos::saturating_from(later.saturating_duration_since(earlier))
}

impl Driver {
    pub(super) fn new(limit: &Arc<Limit>, key: KeyHash, bell: Arc<Notify>) -> Self {
        let (limit, next) = (Arc::clone(limit), Instant::now());
        Self {
            limit,
            key,
            bell,
            reach: 2,
            next,
            must_review: false,
            answers: Vec::new(),
            unused: Vec::new(),
        }
    }

    pub(super) async fn run(mut self) -> Option<()> {
        loop {
            let (orders, tickets) = self.with_queue(Self::plan)?;
            if !orders.is_empty() {
                let ops: Vec<_> = orders.iter().map(|order| order.op).collect();
                let replies = self.limit.run_in_turn(orders).await;
                self.with_queue(|driver, queue| driver.apply(queue, &ops, &tickets, &replies))?;
            }
            if self.next > Instant::now() {
                _ = timeout_at(self.next, self.bell.notified()).await;
            }
        }
    }

    /// There is no queue once it has emptied, or has another driver.
    fn with_queue<T>(&mut self, work: impl FnOnce(&mut Self, &mut KeyQueue) -> T) -> Option<T> {
        let limit = Arc::clone(&self.limit);
        let mut open = lock(&limit.queues.open);
        let queue = open.get_mut(&self.key).filter(|queue| Arc::ptr_eq(&queue.bell, &self.bell))?;
        queue.tended_at = Instant::now();
        let (output, address) = (work(self, queue), queue.address.clone());
        if queue.waiting.is_empty() && queue.place.is_none() {
            open.remove(&self.key);
            if open.is_empty() {
                *open = HashMap::new();
            }
            self.next = Instant::now();
        }
        drop(open);
        // A waiter that asks again at once must find these on their way.
        self.unused.drain(..).for_each(|op| limit.change_later(address.clone(), op));
        self.answers.drain(..).for_each(|(to, decision)| _ = to.send(decision));
        Some(output)
    }

    /// The orders of the next round trip, if one is needed, and the waiters that its turns are for.
    fn plan(&mut self, queue: &mut KeyQueue) -> (Vec<Order>, Vec<Ticket>) {
        let (now, program, mut orders) = (Instant::now(), queue.address.program, Vec::new());
        while let Some((ticket, first)) = queue.waiting.first()
            && let Some(verdict) = program.settles(first.cost)
        {
            self.end(queue, ticket, &Reply::new(0, Nanos::ZERO, program.idle()), verdict);
        }
        // After a stall, the window that a place was in may be over.
        queue.place.take_if(|place| {
            let lasts = place.reply.status.level().reset_after.since(place.reply.delay);
            !program.branch.is_bucket() && between(place.due, now) >= lasts
        });
        if let Some(place) = queue.place.take_if(|place| place.due <= now) {
            let status = place.reply.status.aged(place.reply.delay);
            let left =
                self.hand_out(queue, place.units, &Reply { status, ..place.reply }, place.is_stuck);
            self.give_back(left, &place.reply);
            if program.branch.is_bucket() && left < place.units && between(place.due, now) > LATE {
                let op = Op::Owe(place.units - left);
                match queue.waiting.is_empty() {
                    true => self.unused.push(op),
                    false => orders.push(Order { address: place.address, op }),
                }
            }
        }
        let head = queue.waiting.first().map(|(_, head)| (head.cost, head.entry.latest()));
        if let Some(place) = &queue.place {
            let suits =
                head.is_some_and(|(cost, deadline)| cost == place.units && place.due <= deadline);
            if suits && !queue.has_changed && now < self.next {
                return (orders, Vec::new());
            }
            orders.push(Order { address: place.address.clone(), op: Op::Withdraw(place.receipt) });
        }
        let horizon = match program.rule().can_reserve() {
            true if program.branch.is_bucket() => Nanos::MAX_WAIT,
            true => BEFORE_THE_EDGE,
            false => Nanos::ZERO,
        };
        let front = queue.waiting.iter().take_while(|(_, it)| program.settles(it.cost).is_none());
        let turns = front.take(self.reach).map(|(ticket, queued)| {
            let max_wait = between(now, queued.entry.latest()).min(horizon);
            let late = between(queued.entry.since, now).min(LATE);
            let op = Op::Turn { cost: queued.cost, max_wait, late };
            orders.push(Order { address: queue.address.clone(), op });
            ticket
        });
        let tickets = turns.collect();
        // A change that comes during the round trip sets it again, and rings.
        self.must_review |= mem::take(&mut queue.has_changed);
        (orders, tickets)
    }

    fn apply(&mut self, queue: &mut KeyQueue, ops: &[Op], tickets: &[Ticket], replies: &[Reply]) {
        let (now, mut tickets, mut left) = (Instant::now(), tickets.iter(), 0);
        let Some(last) = replies.last() else { return };
        (self.next, self.reach) = (now, (2 * replies.len()).min(MAX_REACH));
        let mut head_due = None;
        for (op, reply) in ops.iter().zip(replies) {
            let due = now + reply.delay.min(Nanos::MAX_UPTIME).duration();
            match (*op, reply.receipt) {
                (Op::Withdraw(_), _) => {
                    let paused_until = now + reply.paused_for.duration();
                    let is_over = reply.went() || reply.is_outdated || reply.is_degraded;
                    queue.place.take_if(|place| {
                        is_over || (reply.paused_for != Nanos::ZERO && place.due < paused_until)
                    });
                    queue
                        .place
                        .iter_mut()
                        .for_each(|place| place.is_stuck = place.due > now + LATE.duration());
                }
                (Op::Turn { .. }, Some(receipt)) => {
                    let (units, address) = (reply.taken, queue.address.clone());
                    queue.place = Some(Place {
                        units,
                        due,
                        address,
                        receipt,
                        reply: *reply,
                        is_stuck: false,
                    });
                }
                (Op::Turn { .. }, None) if reply.went() => {
                    tickets.next();
                    left = self.hand_out(queue, left + reply.taken, reply, false);
                }
                (Op::Turn { max_wait, .. }, None) => {
                    let is_still_first =
                        queue.waiting.first().map(|(first, _)| first) == tickets.next().copied();
                    // If that waiter has left, the next may fit sooner.
                    if is_still_first {
                        // The fallback reserves nothing.
                        let max_wait = if reply.is_degraded { Nanos::ZERO } else { max_wait };
                        let retry = reply.verdict(max_wait).err().map_or(Nanos::ZERO, |it| it.wait);
                        (self.next, head_due) = (now + retry.duration().min(LOOK_AGAIN), Some(due));
                    }
                }
                _ => {}
            }
        }
        self.give_back(left, last);
        if let Some(place) = &queue.place {
            (self.next, head_due) = (place.due.min(now + LOOK_AGAIN), Some(place.due));
        }
        if let Some(due) = head_due {
            self.fail_the_hopeless(queue, due, last, now);
        }
    }

    /// Lets go those at the front whose costs fit in `units`, and returns what is left. A place that
    /// `is_stuck` would be lost, so it also goes to later ones whom it fits.
    fn hand_out(
        &mut self,
        queue: &mut KeyQueue,
        mut units: Units,
        reply: &Reply,
        is_stuck: bool,
    ) -> Units {
        loop {
            let front = queue.waiting.iter().take(if is_stuck { MAX_REACH } else { 1 });
            let fitting =
                { front }.find(|(_, it)| it.cost <= units).map(|(ticket, it)| (ticket, it.cost));
            let Some((ticket, cost)) = fitting else { return units };
            self.end(queue, ticket, reply, Ok(()));
            units -= cost;
        }
    }

    fn give_back(&mut self, units: Units, reply: &Reply) {
        if units > 0 && !reply.is_degraded {
            self.unused.push(Op::Undo { units, stamp: reply.status.at });
        }
    }

    /// The first waiter can go when it is `due`. After a change, this looks at all the others too.
    fn fail_the_hopeless(
        &mut self,
        queue: &mut KeyQueue,
        due: Instant,
        reply: &Reply,
        now: Instant,
    ) {
        let program = queue.address.program;
        let reviews_all = self.must_review || reply.paused_for != Nanos::ZERO;
        let Some(due_for) = queue.waiting.first().map(|(_, head)| head.cost) else { return };
        let (mut ahead, mut hopeless): (Units, _) = (0, Vec::new());
        for (ticket, queued) in queue.waiting.iter() {
            // One who comes up with a smaller cost may fit sooner than the first would have.
            if ahead == 0 && queued.cost < due_for {
                self.next = now;
                break;
            }
            let more = match program.branch {
                Branch::Token => ahead.saturating_add(queued.cost).saturating_sub(due_for),
                _ => ahead,
            };
            let turn = due + program.least_time_for(more).min(Nanos::MAX_UPTIME).duration();
            let late = between(queued.entry.deadline, turn);
            let verdict = match program.settles(queued.cost) {
                Some(verdict) => verdict,
                None if reply.delay == Nanos::NEVER => reply.verdict(Nanos::ZERO),
                None if late > LATE => Err(Denied::after(late)),
                None => Ok(()),
            };
            match verdict {
                Err(denied) => {
                    hopeless.push((ticket, denied));
                    if ahead == 0 {
                        self.next = now;
                    }
                }
                Ok(()) if reviews_all => ahead = queued.cost.saturating_add(ahead),
                Ok(()) => break,
            }
        }
        self.must_review &= self.next == now;
        hopeless
            .into_iter()
            .for_each(|(ticket, denied)| self.end(queue, ticket, reply, Err(denied)));
    }

    fn end(
        &mut self,
        queue: &mut KeyQueue,
        ticket: Ticket,
        reply: &Reply,
        verdict: Result<(), Denied>,
    ) {
        if let Some(queued) = queue.waiting.remove(ticket) {
            self.answers.push((queued.entry.answer, reply.decision(queued.cost, verdict)));
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let mut open = lock(&self.limit.queues.open);
        let is_own = open.get(&self.key).is_some_and(|queue| Arc::ptr_eq(&queue.bell, &self.bell));
        let queue = is_own.then(|| open.remove(&self.key));
        // Dropping the queue wakes its waiters.
        drop((open, queue));
    }
}
