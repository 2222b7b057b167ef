//! What one queue keeps for requests that wait for other limits too. `several.rs` says how they use it.
//!
//! When such a request's turn comes, the queue *holds* its units and wakes it. The request then comes to
//! take them, together with those of its other limits. The queue goes on meanwhile, and leaves room for
//! all that is held. A hold lapses if its request does not come.

use std::{
    collections::{BTreeMap, BTreeSet},
    task::Waker,
};

use super::{
    line::{InLine, Line},
    waiter::{Group, Service, Waiter, Wakers},
};
use crate::{
    algorithm::{LATE, State, Turn},
    base::{Denied, Nanos, Ticket, Units},
};

#[derive(Default)]
pub(super) struct Holds {
    /// Each waiter's `since` is the time from which its units are held.
    line: Line<Waiter>,
    /// The same requests, in order within each group.
    by_group: BTreeSet<(Group, Ticket)>,
    /// Those of them that could go, and let an earlier one of their group go first.
    giving_way: BTreeSet<Ticket>,
    /// No hold lapses before this.
    first_lapse: Nanos,
    /// Requests that have no place in this queue, and must still hear if its limit changes.
    watchers: BTreeMap<Ticket, Waker>,
}

impl Holds {
    pub(super) fn line(&self) -> &Line<Waiter> {
        &self.line
    }

    pub(super) fn units(&self) -> Units {
        self.line.units()
    }

    /// Whether there are neither holds nor watchers.
    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty() && self.watchers.is_empty()
    }

    /// When the next hold may lapse. That is `NEVER` if there is none.
    pub(super) fn next_lapse(&self) -> Nanos {
        if self.line.is_empty() { Nanos::NEVER } else { self.first_lapse }
    }

    pub(super) fn waiter(&mut self, ticket: Ticket) -> Option<&mut Waiter> {
        self.line.get_mut(ticket).map(|hold| &mut hold.entry)
    }

    /// Holds `cost` for `waiter`, until that has been silent past its alarm.
    pub(super) fn add(&mut self, ticket: Ticket, cost: Units, waiter: Waiter) {
        self.first_lapse = self.next_lapse().min(waiter.silent_at());
        if let Service::Hold(group) = waiter.service {
            self.by_group.insert((group, ticket));
        }
        self.line.insert(ticket, cost, waiter);
    }

    /// Ends a hold, and wakes the next request of its group if that was giving way to it.
    pub(super) fn take(&mut self, ticket: Ticket, wakers: &mut Wakers) -> Option<InLine<Waiter>> {
        let hold = self.line.remove(ticket)?;
        self.giving_way.remove(&ticket);
        if let Service::Hold(group) = hold.entry.service {
            self.by_group.remove(&(group, ticket));
            if let Some(&(next_group, next)) = self.by_group.range((group, ticket)..).next()
                && next_group == group
                && self.giving_way.contains(&next)
                && let Some(next) = self.line.get(next)
            {
                wakers.wake_later(&next.entry.waker);
            }
        }
        Some(hold)
    }

    /// Forgets a request, whether it has a hold or watches.
    pub(super) fn remove(&mut self, ticket: Ticket, wakers: &mut Wakers) {
        if let Some(hold) = self.take(ticket, wakers) {
            wakers.drop_later(hold.entry.waker);
        }
        if let Some(waker) = self.watchers.remove(&ticket) {
            wakers.drop_later(waker);
        }
    }

    /// Puts all who came after `ticket` back in `line`. If their units stayed held, they could wait for
    /// `ticket` in another queue while it waits for them in this one.
    pub(super) fn make_way_for(
        &mut self,
        ticket: Ticket,
        line: &mut Line<Waiter>,
        wakers: &mut Wakers,
    ) {
        while let Some((last, _)) = self.line.last()
            && last > ticket
            && let Some(hold) = self.take(last, wakers)
        {
            line.insert(last, hold.cost, hold.entry);
        }
    }

    /// Frees what was held for requests that have not come. They join again if they are ever polled.
    pub(super) fn drop_lapsed(&mut self, now: Nanos, wakers: &mut Wakers) {
        if now < self.next_lapse() {
            return;
        }
        let mut lapsed = Vec::new();
        let mut next_lapse = Nanos::NEVER;
        for (ticket, hold) in self.line.iter() {
            if hold.entry.silent_at() <= now {
                lapsed.push(ticket);
            } else {
                next_lapse = next_lapse.min(hold.entry.silent_at());
            }
        }
        for ticket in lapsed {
            self.remove(ticket, wakers);
        }
        // Looking no more often than this keeps the search from being repeated for each of them.
        self.first_lapse = next_lapse.max(now.plus(LATE));
    }

    /// The time from which the units of `turn` can be held too, if that has come. The units beside it are
    /// those that are held already, and they will be charged as of the times from which they are.
    pub(super) fn start_of_next(&self, state: &State, turn: Turn) -> Result<Nanos, Denied> {
        let earliest = self.line.first().map_or(turn.not_before, |(_, first)| first.entry.since);
        let due = state.turn_due(Turn { not_before: turn.not_before.min(earliest), ..turn })?;
        Ok(due.max(turn.not_before.min(state.now)))
    }

    /// If `ticket` has a hold, how far back its charge may be dated: to the start of that hold, or of the
    /// first. A hold that is older than a timer and a wake-up take gives no such right.
    pub(super) fn dated_from(&self, ticket: Ticket, now: Nanos) -> Option<Nanos> {
        let own = self.line.get(ticket)?.entry.since;
        let first = self.line.first()?.1.entry.since;
        let recent = [own, first].into_iter().filter(|start| now.since(*start) < LATE.times(2));
        Some(recent.min().unwrap_or(now))
    }

    /// Whether a request of the same `group` that came before `ticket` has a hold.
    pub(super) fn has_earlier(&self, group: Group, ticket: Ticket) -> bool {
        let before = self.by_group.range(..(group, ticket)).next_back();
        before.is_some_and(|(other, _)| *other == group)
    }

    /// Says whether `ticket`, which has a hold, wants a wake-up when the one before it in its group has gone.
    pub(super) fn set_giving_way(&mut self, ticket: Ticket, is_giving_way: bool) {
        if is_giving_way {
            self.giving_way.insert(ticket);
        } else {
            self.giving_way.remove(&ticket);
        }
    }

    pub(super) fn watch(&mut self, ticket: Ticket, waker: Waker) {
        self.watchers.insert(ticket, waker);
    }

    pub(super) fn wake_watchers(&self, wakers: &mut Wakers) {
        for waker in self.watchers.values() {
            wakers.wake_later(waker);
        }
    }
}
