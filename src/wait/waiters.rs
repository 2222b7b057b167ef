//! Who waits for one limit. A store keeps this, and `wait` moves it on.

use std::{
    collections::{BTreeMap, BTreeSet},
    task::Waker,
};

use super::slotless::SlotRequest;
use crate::{
    algorithm::{Applied, Packed, Status},
    base::{Nanos, Ticket, Units},
    policy::Period,
    wait::line::Queue,
};

/// Equal for requests on the same set of limits.
pub(crate) type Group = u64;

pub(crate) struct Waiter {
    pub(crate) waker: Waker,
    /// It is charged as of no earlier time.
    pub(crate) since: Nanos,
    pub(crate) deadline: Nanos,
    /// When it will look again: by its own timer, or because it was woken.
    pub(crate) alarm: Nanos,
    /// It has one if it has other limits too, which only it can reach. The queue then calls it to
    /// come and take its units, and does not charge them.
    pub(crate) group: Option<Group>,
    /// It had missed its alarm, and was woken to find out whether it is still polled.
    pub(crate) is_in_doubt: bool,
    /// It could go, and lets an earlier one of its group go first.
    pub(crate) is_yielding: bool,
    /// A thread's clock sees to it that a step of the wall clock is noticed. A task's alarm must.
    pub(crate) is_task: bool,
}

#[derive(Default)]
pub(crate) struct Waiters {
    pub(crate) waiting: Queue<Waiter>,
    /// Those with other limits whose cost fits here. It is set aside, and the queue goes on around them.
    pub(crate) called: Queue<Waiter>,
    /// The same, by group.
    pub(crate) groups: BTreeSet<(Group, Ticket)>,
    /// Those who stand in other queues, and must hear of a change here.
    pub(crate) watching: BTreeMap<Ticket, Waker>,
    /// How waits have ended. Each is kept until its waiter is polled or dropped.
    pub(crate) ended: BTreeMap<Ticket, (Applied, Status)>,
    /// When the first who waits is due, or else when the last one went.
    pub(crate) due: Nanos,
    /// Nobody who was called is overdue before this.
    pub(crate) called_until: Nanos,
    /// The last newcomer's own policy, for a key that has no slot to keep it in.
    pub(crate) own: (Packed, Period),
    /// While a full table shuts the key out, its place among those that wait for a slot.
    pub(crate) slot_request: Option<SlotRequest>,
}

impl Waiters {
    pub(crate) fn callers(&self) -> usize {
        self.waiting.len() + self.called.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.callers() == 0 && self.ended.is_empty() && self.watching.is_empty()
    }

    pub(crate) fn units(&self) -> Units {
        self.waiting.units().saturating_add(self.called.units())
    }

    pub(crate) fn get(&mut self, ticket: Ticket) -> Option<&mut Waiter> {
        let Self { waiting, called, .. } = self;
        waiting.get(ticket).or_else(|| called.get(ticket)).map(|queued| &mut queued.entry)
    }
}
