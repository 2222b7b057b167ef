//! What Redis, or the fallback, is asked to do to one key, and what it answers.

use std::sync::Arc;

use super::{link::LAST_RETRY, namespace::Name, program::Program};
use crate::{
    algorithm::{self, Status},
    answer::Decision,
    base::{Denied, Nanos, Reason, Units, Verdict},
    table::KeyHash,
};

/// A key: its place in this process, its name in Redis, and the policy that it comes with.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) hash: KeyHash,
    pub(super) name: Arc<Name>,
    pub(super) program: Arc<Program>,
}

impl Address {
    pub(super) fn is_same_key(&self, other: &Self) -> bool {
        self.name.stored == other.name.stored && self.program.prefix == other.program.prefix
    }
}

/// What a request does, by the numbers that `apply.lua` has for them.
///
/// Those up to `Pass` take the cost if it fits. A newcomer must fit beside all who wait, in any process. A
/// waiter must fit beside those before it here, and the first of each other process that came before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd)]
pub(super) enum Way {
    #[default]
    Take = 1,
    /// Or else, it counts as waiting, if it fits within `max_wait`.
    Join,
    /// It comes before those who wait, and takes the cost for any time within `max_wait`.
    Reserve,
    /// That of this process's first waiter. If it is refused, others leave room for it.
    Turn,
    /// That of a waiter with other limits too.
    Pass,
    /// Answers as `Take` would.
    Peek,
    /// Answers as `Turn` would, and others leave room for it.
    Stand,
    /// Answers as `Pass` would.
    Preview,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Request {
    pub(super) way: Way,
    pub(super) cost: Units,
    /// It takes up to this much if that is there now.
    pub(super) most: Units,
    pub(super) max_wait: Nanos,
    /// The units before it in this process's queue.
    pub(super) ahead: Units,
    /// How long it has waited.
    pub(super) age: Nanos,
    /// A bucket dates the charge back by up to this.
    pub(super) late: Nanos,
    /// How many permits this process has, if the limit counts those.
    pub(super) held: Units,
    /// Corrects what Redis takes this process's queue to hold: so much at least, and perhaps at most.
    pub(super) queued: (Units, Option<Units>),
}

impl Request {
    pub(super) fn new(way: Way, cost: Units) -> Self {
        Self { way, cost, most: cost, ..Self::default() }
    }
}

/// As [`algorithm::Op`]. A stamp is the wall time of a charge, as in `Status::at`.
#[derive(Clone, Copy)]
pub(super) enum RemoteOp {
    Request(Request),
    /// With the most that this process's queue holds, if Redis may count some who have left.
    Look(Option<Units>),
    Charge(Units),
    /// From here on, a key keeps the policy that it has.
    Excess(Units),
    /// The same for what passed under `unlimited`. It is not recorded while a switch lasts.
    UnlimitedExcess(Units),
    Refund(Units),
    Surplus(Units, Nanos),
    /// Gives back as much of an unused charge as is sure to admit nothing extra.
    Undo(Units, Nanos),
    Pause(Nanos),
    Cancel(RemoteReceipt),
    Reset,
    /// Answers with the stored bytes.
    Export,
}

/// What it takes to give a reservation back.
#[derive(Clone, Copy)]
pub(crate) enum RemoteReceipt {
    /// Only the script reads the marks.
    Redis {
        units: Units,
        due: Nanos,
        marks: [f64; 2],
    },
    Fallback(algorithm::Receipt),
}

#[derive(Clone)]
pub(super) struct Order {
    pub(super) address: Address,
    pub(super) op: RemoteOp,
    pub(super) origin: Origin,
}

/// Where the state of a key comes from, if it has none under its name.
#[derive(Clone)]
pub(super) enum Origin {
    None,
    /// [`Name::old`].
    OldName,
    Bytes(Vec<u8>),
}

/// Orders that run with nothing in between.
pub(super) struct Call {
    pub(super) orders: Vec<Order>,
    /// All take, or none does. Otherwise each runs only if the one before it has no delay.
    pub(super) is_joint: bool,
}

/// What has become of a request on one limit.
pub(crate) struct Ruling {
    pub(crate) decision: Decision,
    pub(crate) was_delayed: bool,
}

#[derive(Clone)]
pub(super) struct Reply {
    pub(super) taken: Units,
    /// Until the cost fits, whether or not it was taken. After a charge, until the debt is cleared.
    pub(super) delay: Nanos,
    /// The same, if nobody else waited.
    pub(super) least: Nanos,
    /// Until a leaky bucket has room for a cost that it refused.
    pub(super) room_in: Nanos,
    pub(super) paused_for: Nanos,
    /// There is one for what was taken with a delay.
    pub(super) receipt: Option<RemoteReceipt>,
    /// What was exported, or the text of the key's own policy, if that has answered a look.
    pub(super) text: Vec<u8>,
    pub(super) is_degraded: bool,
    pub(super) status: Status,
}

impl Reply {
    pub(super) fn new(taken: Units, delay: Nanos, status: Status) -> Self {
        let (room_in, paused_for, text) = Default::default();
        Self {
            taken,
            delay,
            least: delay,
            room_in,
            paused_for,
            receipt: None,
            text,
            is_degraded: false,
            status,
        }
    }

    /// What a caller is told who would wait for `max_wait`.
    pub(super) fn verdict(&self, max_wait: Nanos) -> Verdict {
        let (retry, reason) = match self.delay {
            _ if self.taken > 0 => return Ok(()),
            // The fallback never admits it, but Redis may once it is back.
            Nanos::NEVER if self.is_degraded => (LAST_RETRY, Reason::Outage),
            Nanos::NEVER => (Nanos::NEVER, Reason::Limit),
            delay => {
                let is_full = self.room_in.min(max_wait) > Nanos::ZERO;
                (
                    delay.since(max_wait).max(self.room_in),
                    if is_full { Reason::QueueFull } else { Reason::Limit },
                )
            }
        };
        if retry == Nanos::ZERO { Ok(()) } else { Err(Denied::after(retry).because(reason)) }
    }

    pub(super) fn decision(&self, program: &Program, cost: Units, verdict: Verdict) -> Decision {
        let verdict = verdict.map_err(|denied| denied.explained(false, self.paused_for));
        let verdict = program.settles(cost).unwrap_or(verdict);
        let verdict = if self.is_degraded { verdict.map_err(Denied::degraded) } else { verdict };
        Decision { verdict, status: self.status, cost, degraded: self.is_degraded }
    }

    pub(super) fn own_policy(&self) -> Option<crate::Policy> {
        str::from_utf8(&self.text).ok().filter(|text| !text.is_empty())?.parse().ok()
    }
}
