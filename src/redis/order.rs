//! What Redis, or the fallback, is asked to do to one key, and what it answers.

use std::sync::Arc;

use super::{link::LAST_RETRY, program::Program};
use crate::{
    algorithm::{self, Status},
    decision::Decision,
    denied::{Denied, Reason},
    table::KeyHash,
    units::{Nanos, Units},
};

/// A key: its place in this process, its name in Redis, and the policy that it comes with.
#[derive(Clone)]
pub(crate) struct Address {
    pub(super) hash: KeyHash,
    pub(super) name: Arc<str>,
    pub(super) program: Program,
}

/// A request for `1 <= cost <= limit`.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub(super) cost: Units,
    /// It takes up to this much if that is there now.
    pub(super) most: Units,
    /// It reserves if it fits within this.
    pub(super) max_wait: Nanos,
    /// The units of this process's queue, which must fit first.
    pub(super) ahead: Units,
    /// So many more were leased before, and are good only in the present window.
    pub(super) prepaid: Units,
}

impl Demand {
    pub(super) fn now(cost: Units) -> Self {
        Self { cost, most: cost, max_wait: Nanos::ZERO, ahead: 0, prepaid: 0 }
    }
}

/// A stamp is the wall time of a charge, as in `Status::at`.
#[derive(Clone, Copy)]
pub(super) enum Op {
    Take(Demand),
    /// A waiter's [`Op::Take`]. A bucket dates it back by up to `late`.
    Turn {
        cost: Units,
        max_wait: Nanos,
        late: Nanos,
    },
    /// Says what [`Op::Take`] would, and takes nothing.
    Peek(Demand),
    Look,
    Charge(Units),
    /// From here on, a key that has been given another policy keeps that.
    ChargeMore(Units),
    Refund(Units),
    Surplus {
        units: Units,
        stamp: Nanos,
    },
    /// Gives back as much of an unused charge as is sure to admit nothing extra.
    Undo {
        units: Units,
        stamp: Nanos,
    },
    Pause(Nanos),
    /// Gives a reservation back, if it is the last and not yet due.
    Withdraw(Receipt),
    /// A waiter has gone late, so a bucket must owe its units as of `LATE` ago.
    Owe(Units),
    Reset,
}

/// What it takes to give a reservation back.
#[derive(Clone, Copy)]
pub(super) enum Receipt {
    /// Only the script reads the mark.
    Redis {
        units: Units,
        due: Nanos,
        mark: f64,
        /// A queue's is given back after a change of rate too, since its waiter asks again.
        is_for_queue: bool,
    },
    Fallback(algorithm::Receipt),
}

#[derive(Clone)]
pub(super) struct Order {
    pub(super) address: Address,
    pub(super) op: Op,
}

/// Orders that run with nothing in between.
pub(super) struct Call {
    pub(super) orders: Vec<Order>,
    /// All take, or none does. Otherwise each runs only if the one before it [went](Reply::went).
    pub(super) is_joint: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Reply {
    pub(super) taken: Units,
    /// Until the cost fits, whether or not it was taken. After a charge, until the debt is cleared.
    pub(super) delay: Nanos,
    /// Until a leaky bucket has room for a cost that it refused.
    pub(super) room_in: Nanos,
    pub(super) paused_for: Nanos,
    /// There is one for what was taken with a delay.
    pub(super) receipt: Option<Receipt>,
    /// A reservation could not be withdrawn, because another rate has taken over.
    pub(super) is_outdated: bool,
    pub(super) is_degraded: bool,
    pub(super) status: Status,
}

impl Reply {
    pub(super) fn new(taken: Units, delay: Nanos, status: Status) -> Self {
        Self {
            taken,
            delay,
            room_in: Nanos::ZERO,
            paused_for: Nanos::ZERO,
            receipt: None,
            is_outdated: false,
            is_degraded: false,
            status,
        }
    }

    pub(super) fn went(&self) -> bool {
        self.taken > 0 && self.delay == Nanos::ZERO
    }

    /// What a caller is told who would wait for `max_wait`.
    pub(super) fn verdict(&self, max_wait: Nanos) -> Result<(), Denied> {
        let retry = match self.delay {
            _ if self.taken > 0 => Nanos::ZERO,
            // The fallback never admits it, but Redis may once it is back.
            Nanos::NEVER if self.is_degraded => Nanos::saturating_from(LAST_RETRY),
            Nanos::NEVER => Nanos::NEVER,
            delay => delay.since(max_wait).max(self.room_in),
        };
        let reason = match self.delay {
            _ if retry == Nanos::ZERO => return Ok(()),
            Nanos::NEVER if self.is_degraded => Reason::Outage,
            _ if retry != Nanos::NEVER && self.room_in.min(max_wait) > Nanos::ZERO => {
                Reason::QueueFull
            }
            _ => Reason::Limit,
        };
        Err(Denied::after(retry).because(reason))
    }

    pub(super) fn decision(&self, cost: Units, verdict: Result<(), Denied>) -> Decision {
        let is_closed = self.status.rule.limit() == 0;
        let verdict = verdict.map_err(|denied| denied.explained(is_closed, self.paused_for));
        let verdict = if self.is_degraded { verdict.map_err(Denied::degraded) } else { verdict };
        Decision { verdict, status: self.status, cost, degraded: self.is_degraded }
    }
}
