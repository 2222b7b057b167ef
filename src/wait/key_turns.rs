//! How one key's queue takes turns with those of the other keys that share a total.
//!
//! Only a fair limiter has an order of keys. On any other limit, nothing here holds a waiter back.

use super::{
    queue::{LockedQueue, Queue, TICK},
    waiter::{GRACE, Waiter},
};
use crate::base::{Nanos, Ticket};

impl LockedQueue<'_> {
    /// Ranks the key by the waiter that is to go next.
    pub(super) fn rank(&mut self) {
        let Some(order) = &mut self.order else { return };
        let Queue { line, holds, .. } = &*self.queue;
        let now = self.limit.store.now();
        // A request that still waits for another limit must not hold up other keys, which that limit may be
        // waiting for. So only a hold counts whose request is on its way.
        let is_on_its_way = |hold: &Waiter| hold.alarm <= now;
        let held = holds.line().first().filter(|(_, hold)| is_on_its_way(&hold.entry));
        // Nor must a key that is paused. Its first waiter's timer rings when the pause ends.
        let is_paused = self.limit.is_paused_alone(now);
        let next = held.or(line.first()).filter(|_| !is_paused);
        let next = next.map(|(ticket, in_line)| (ticket, in_line.cost));
        let units = self.queue.units();
        order.rank(self.limit, &mut self.queue.ranking, next, units);
        if !is_paused && !order.is_first(self.queue.ranking) {
            // Its turn may come at any moment, once the keys before it have gone.
            self.queue.earliest_turn = self.queue.earliest_turn.min(now);
        }
    }

    /// Whether another key is to be served before this one.
    pub(super) fn is_behind_other_keys(&self) -> bool {
        self.order.as_ref().is_some_and(|order| order.is_behind(self.queue.ranking))
    }

    /// Whether the first waiter may go if its cost fits. Out of its key's turn, it may only for the sake of a waiter
    /// that is being polled and is that one, or has no time left. It must then fit beside the waiter who is next.
    pub(super) fn may_serve(&mut self) -> bool {
        self.rank();
        if !self.is_behind_other_keys() {
            return true;
        }
        let line = &self.queue.line;
        let Some(polling) = self.wakers.polling else { return false };
        line.get(polling).is_some_and(|polled| {
            line.before(polling).is_none() || polled.entry.deadline <= self.now()
        })
    }

    /// The earliest alarm of a waiter that will be woken when its turn is near. Such a waiter polls only in case
    /// those before it never do. It sleeps as long again as it has waited, so that even a long wait takes few polls.
    pub(super) fn backstop_for(&self, ticket: Ticket, now: Nanos) -> Nanos {
        let line = &self.queue.line;
        let (Some(order), Some(waiter)) = (&self.order, line.get(ticket)) else {
            return Nanos::ZERO;
        };
        let is_its_keys_first = line.before(ticket).is_none();
        let as_long_again = now.plus(now.since(waiter.entry.since).max(GRACE));
        match order.overdue_for(self.queue.ranking) {
            // The second key stands in for the first, as the second waiter in a line does.
            Some(overdue_at) if is_its_keys_first => overdue_at.max(now.plus(TICK)),
            _ if is_its_keys_first && !self.is_behind_other_keys() => Nanos::ZERO,
            _ => as_long_again,
        }
    }

    /// Call it for the second key in the order. It wakes that key's first waiter if its timer would ring too late.
    pub(super) fn stand_in_for_the_first_key(&mut self) {
        let now = self.now();
        if let Some((ticket, first)) = self.queue.line.first()
            && first.entry.alarm > self.backstop_for(ticket, now).plus(GRACE)
        {
            self.wake(ticket, now);
        }
    }
}
