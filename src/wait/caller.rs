//! What a waiting request keeps between its polls, and what one poll can come to.

use std::task::Waker;

use super::{
    claims::{Claims, Taken},
    queues::Visitor,
    waiter::{Service, Sleeper, Waiter},
};
use crate::base::{Nanos, Ticket};

/// What one visit to a request's queues has come to.
pub(super) enum Step {
    End(Taken),
    /// It is to sleep for this long, unless it is woken first.
    Sleep(Nanos),
    /// A queue has moved meanwhile, so it must look again at once.
    Again,
}

pub(super) struct Caller {
    pub(super) ticket: Ticket,
    pub(super) max_wait: Nanos,
    /// When its wait must have ended, on the clock of its first limit.
    deadline: Nanos,
    pub(super) sleeper: Sleeper,
    /// Whether an earlier step has left it waiting. It may then be in any of its queues.
    pub(super) has_waited: bool,
}

impl Caller {
    /// There must be at least one claim.
    pub(super) fn new(claims: Claims<'_>, max_wait: Nanos) -> Self {
        Self {
            ticket: Ticket::draw(),
            max_wait,
            deadline: claims.0[0].limit.store.now().plus(max_wait),
            sleeper: Sleeper::Task,
            has_waited: false,
        }
    }

    /// How much longer it may wait. Call it before the limits are asked. If it gives zero, they are then
    /// asked at the deadline or after it, so that a turn which comes just in time is not missed.
    pub(super) fn time_left(&self, claims: Claims<'_>) -> Nanos {
        self.deadline.since(claims.0[0].limit.store.now())
    }

    pub(super) fn visitor(&self) -> Visitor {
        if self.has_waited { Visitor::Other } else { Visitor::Newcomer }
    }

    /// Its entry for a queue whose clock reads `now`, with so much time `left`.
    pub(super) fn waiter(
        &self,
        service: Service,
        waker: &Waker,
        now: Nanos,
        left: Nanos,
    ) -> Waiter {
        Waiter {
            waker: waker.clone(),
            sleeper: self.sleeper,
            service,
            since: now,
            deadline: now.plus(left),
            alarm: now,
            is_in_doubt: false,
        }
    }
}
