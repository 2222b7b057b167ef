//! Entries in order of arrival, with the sum of their costs.

use std::collections::BTreeMap;

use crate::base::{Ticket, Units};

/// A sum of costs, which no number of waiters can overflow.
type Total = i128;

fn units(total: Total) -> Units {
    total.clamp(0, Units::MAX.into()) as Units
}

/// One entry of a [`Line`].
pub(crate) struct InLine<T> {
    pub(crate) cost: Units,
    /// The costs of all who were before it when it joined, counted from any origin.
    start: Total,
    pub(crate) entry: T,
}

impl<T> InLine<T> {
    fn end(&self) -> Total {
        self.start + Total::from(self.cost)
    }
}

/// Entries in the order of their tickets. Joining and leaving take time logarithmic in its length.
pub(crate) struct Line<T> {
    entries: BTreeMap<Ticket, InLine<T>>,
    total: Total,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), total: 0 }
    }
}

impl<T> Line<T> {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn units(&self) -> Units {
        units(self.total)
    }

    pub(crate) fn first(&self) -> Option<(Ticket, &InLine<T>)> {
        self.iter().next()
    }

    pub(crate) fn last(&self) -> Option<(Ticket, &InLine<T>)> {
        self.iter().next_back()
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (Ticket, &InLine<T>)> {
        self.entries.iter().map(|(ticket, in_line)| (*ticket, in_line))
    }

    pub(crate) fn get(&self, ticket: Ticket) -> Option<&InLine<T>> {
        self.entries.get(&ticket)
    }

    pub(crate) fn get_mut(&mut self, ticket: Ticket) -> Option<&mut InLine<T>> {
        self.entries.get_mut(&ticket)
    }

    /// The entry just before `ticket`, which need not be in the line.
    pub(crate) fn before(&self, ticket: Ticket) -> Option<&InLine<T>> {
        self.entries.range(..ticket).next_back().map(|(_, in_line)| in_line)
    }

    /// About how many units are before `ticket`. Those who left from the middle may still count.
    pub(crate) fn units_before(&self, ticket: Ticket) -> Units {
        let (Some((_, first)), Some(before)) = (self.first(), self.before(ticket)) else {
            return 0;
        };
        let others = self.total - self.entries.get(&ticket).map_or(0, |own| own.cost.into());
        units((before.end() - first.start).min(others)).max(before.cost)
    }

    pub(crate) fn insert(&mut self, ticket: Ticket, cost: Units, entry: T) {
        let start = match (self.before(ticket), self.first()) {
            (Some(before), _) => before.end(),
            (None, Some((_, first))) => first.start - Total::from(cost),
            (None, None) => 0,
        };
        self.total += Total::from(cost);
        self.entries.insert(ticket, InLine { cost, start, entry });
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<InLine<T>> {
        let removed = self.entries.remove(&ticket)?;
        self.total -= Total::from(removed.cost);
        Some(removed)
    }
}
