//! The order in which the keys of a fair limiter are served.
//!
//! Each key has its own queue, and the key whose next call would [start](crate::algorithm::Place::start) first goes
//! first. Only that key's first waiter has a timer for its turn. Otherwise all keys would wake for each unit.

use std::collections::BTreeSet;

use crate::{
    algorithm::{Op, Place, Point, State},
    base::{Nanos, Ticket, Units},
    engine::{NextWaiter, StoredLimit, Target},
    table::KeyHash,
};

/// A key's place in the order. The fields are compared from the top.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// It is fixed when a waiter becomes its key's first, and changes only if the key moves. Keys that come
    /// later start later, so none starves.
    start: Point,
    /// These two are that waiter's.
    ticket: Ticket,
    cost: Units,
    pub(super) key: KeyHash,
}

/// What the order has of one key. Its queue keeps this.
#[derive(Clone, Copy, Default)]
pub(super) struct Ranking {
    rank: Option<Rank>,
    /// The place from which that rank was worked out. A charge or a refund moves a key while it waits.
    place: Option<Place>,
    /// The key's part in the sum of all costs that wait.
    units: Units,
}

impl Ranking {
    pub(super) fn units(self) -> Units {
        self.units
    }
}

#[derive(Default)]
pub(super) struct KeyOrder {
    ranks: BTreeSet<Rank>,
    /// The sum of the costs that wait. It is wide enough for any number of keys.
    units: u128,
    /// When the first key's queue is overdue.
    overdue_at: Nanos,
}

impl KeyOrder {
    pub(super) fn first(&self) -> Option<Rank> {
        self.ranks.first().copied()
    }

    pub(super) fn second(&self) -> Option<Rank> {
        self.ranks.iter().nth(1).copied()
    }

    /// If the key with this `ranking` is the second, when it must look whether the first has gone.
    pub(super) fn overdue_for(&self, ranking: Ranking) -> Option<Nanos> {
        (ranking.rank.is_some() && self.second() == ranking.rank).then_some(self.overdue_at)
    }

    pub(super) fn is_first(&self, ranking: Ranking) -> bool {
        ranking.rank.is_some() && self.first() == ranking.rank
    }

    pub(super) fn is_behind(&self, ranking: Ranking) -> bool {
        ranking.rank.is_some() && self.first() != ranking.rank
    }

    /// Ranks the key of `limit` by the ticket and the cost of its `next` waiter. So many `units` wait for it in all.
    /// A key that has no such waiter leaves the order.
    pub(super) fn rank(
        &mut self,
        limit: StoredLimit<'_>,
        ranking: &mut Ranking,
        next: Option<(Ticket, Units)>,
        units: Units,
    ) {
        let units = if next.is_some() { units } else { 0 };
        self.units = self.units - u128::from(ranking.units) + u128::from(units);
        ranking.units = units;
        let key = limit.target.key;
        let Some(shares) = limit.store.shares() else { return };
        let place = next.map(|_| shares.place_of(key).0);
        if ranking.rank.map(|rank| (rank.ticket, rank.cost)) == next && ranking.place == place {
            return;
        }
        ranking.place = place;
        let first_before = self.first();
        if let Some(old) = ranking.rank {
            self.ranks.remove(&old);
        }
        ranking.rank =
            next.map(|(ticket, cost)| Rank { start: limit.start_of(cost), ticket, cost, key });
        self.ranks.extend(ranking.rank);
        if self.first() != first_before {
            let waiter_of = |Rank { key, start, cost, .. }| NextWaiter { key, start, cost };
            shares.set_next_waiter(self.first().map(waiter_of));
        }
    }

    /// Writes to the total's record how much waits for all keys. The key of `limit` has this `ranking`, and its
    /// queue is overdue at that time.
    pub(super) fn publish(&mut self, limit: StoredLimit<'_>, ranking: Ranking, overdue_at: Nanos) {
        if self.is_first(ranking) {
            self.overdue_at = overdue_at;
        }
        let units = Units::try_from(self.units).unwrap_or(Units::MAX);
        let op = Op::Queue { units, overdue_at: self.overdue_at };
        let _ = limit.store.limit(Target::KEYLESS).run(&op, &mut State::blank());
    }
}
