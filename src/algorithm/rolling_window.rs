//! The rolling window. Its state is a [`Log`], which no word has room for.

use super::{
    Use,
    log::{EXACT_ROOM, FULL, Log, two_periods},
    windows::Windows,
};
use crate::base::{Nanos, Units};

/// Up to this limit, each unit can have an entry of its own.
const MAX_EXACT: Units = 32;
/// The largest charge that is recorded. No policy tells larger ones apart, and the sums of a log of
/// these cannot overflow.
const MOST_AT_ONCE: Units = 1 << 54;

#[derive(Clone, Copy)]
pub(super) struct RollingWindow {
    pub(super) limit: Units,
    pub(super) period: Nanos,
    pub(super) slices: Windows,
}

impl RollingWindow {
    /// When entry `index` stops counting.
    #[inline]
    fn end(&self, log: &Log, index: usize) -> Nanos {
        log.after(self.period, index, &self.slices)
    }

    /// The index of the oldest entry that still counts.
    #[inline]
    fn first(&self, log: &Log, now: Nanos) -> usize {
        (0..log.len()).take_while(|index| self.end(log, *index) <= now).count()
    }

    #[inline]
    pub(super) fn used(&self, log: &Log, now: Nanos) -> Units {
        log.units_from(self.first(log, now))
    }

    /// How long until no more than `most` units count.
    #[inline]
    pub(super) fn falls_in(&self, log: &Log, now: Nanos, most: Units) -> Nanos {
        let mut next = self.first(log, now);
        let mut used = log.units_from(next);
        let mut wait = Nanos::ZERO;
        while used > most {
            used -= log.units(next);
            wait = self.end(log, next).since(now);
            next += 1;
        }
        wait
    }

    /// How long until the last of `units` can go: each goes a period after the one that is a whole
    /// limit ahead of it.
    pub(super) fn all_fit_in(&self, log: &Log, now: Nanos, units: Units) -> Nanos {
        let rounds = (units - 1) / self.limit;
        let rest = units - rounds * self.limit;
        self.falls_in(log, now, self.limit - rest).plus(self.period.times(rounds))
    }

    /// Records `units` whether or not they fit. What is above the limit counts for one period, as
    /// all use does.
    #[inline]
    pub(super) fn charge(&self, log: &mut Log, now: Nanos, units: Units) {
        let units = units.min(MOST_AT_ONCE);
        log.drop_oldest(self.first(log, now));
        let needs_slices = self.limit > MAX_EXACT || log.units_from(0) + units >= EXACT_ROOM;
        if log.is_sliced != needs_slices {
            *log = log.reticked(&self.slices);
        }
        log.push(now, units, &self.slices, log.room(self.limit));
    }

    pub(super) fn uses(self, log: &Log, now: Nanos) -> impl Iterator<Item = Use> {
        let each =
            move |index| Use { units: log.units(index), ends_in: self.end(log, index).since(now) };
        (self.first(log, now)..log.len()).map(each)
    }

    /// A log of `uses`, with their exact times if it has room for those. The next charge slices it if need be.
    pub(super) fn recall(&self, uses: &[Use], now: Nanos) -> Log {
        let late = two_periods(&self.slices);
        let mut log = Log::EMPTY;
        let units = |it: &Use| it.units.min(MOST_AT_ONCE);
        log.is_sliced = uses.iter().map(units).sum::<Units>() >= EXACT_ROOM;
        for it in uses {
            // A sliced use is dated at the end of its slice, which may be yet to come.
            let ends_in = it.ends_in.min(self.period.plus(self.slices.period));
            let time = now.plus(late).plus(ends_in).since(self.period);
            log.push(time, units(it), &self.slices, FULL);
        }
        log.date_back(late, &self.slices);
        log
    }

    /// Gives back up to `units`, from the newest entry back.
    pub(super) fn refund(&self, log: &mut Log, now: Nanos, units: Units) {
        log.take_out(units, (self.first(log, now)..log.len()).rev());
    }

    /// Refunds a charge that was made at `at` or a little later. Starting with the oldest entry
    /// that it can be in never frees a unit for longer than it was charged for.
    pub(super) fn correct(&self, log: &mut Log, now: Nanos, units: Units, at: Nanos) {
        let first = (0..log.len()).find(|index| self.end(log, *index) >= at.plus(self.period));
        if let Some(first) = first
            && now < at.plus(self.period)
        {
            log.take_out(units, first..log.len());
        }
    }

    pub(super) fn idle_in(&self, log: &Log, now: Nanos) -> Nanos {
        log.len().checked_sub(1).map_or(Nanos::ZERO, |last| self.end(log, last).since(now))
    }
}
