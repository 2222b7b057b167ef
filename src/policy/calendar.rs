//! Where the edges of windows lie on the wall clock, and the Gregorian calendar behind that.

use super::{Scale, StartDate};
use crate::units::Nanos;

pub(super) const SECOND: i64 = 1_000_000_000;
pub(super) const DAY: i64 = 86_400 * SECOND;
/// The epoch was a Thursday.
const FIRST_MONDAY: i64 = 4 * DAY;
/// The days before each month, in a year with no leap day.
const DAYS_BEFORE: [i64; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];
/// The window that holds the epoch has opened so many months or periods before it, at most.
const EARLIEST: i64 = 2;

/// Counted from January 1970.
pub(super) type Month = i64;
/// Counted from the epoch.
pub(super) type Day = i64;

pub(super) fn first_day(month: Month) -> Day {
    let leap_days_through = |year: i64| year / 4 - year / 100 + year / 400;
    let (years, in_year) = (month.div_euclid(12), month.rem_euclid(12));
    let last_february = 1969 + years + i64::from(in_year >= 2);
    let leap_days = leap_days_through(last_february) - leap_days_through(1969);
    365 * years + DAYS_BEFORE[in_year as usize] + leap_days
}

pub(super) fn month_of(day: Day) -> Month {
    // 400 years have 4,800 months and 146,097 days. No month begins three days off that average.
    let late = ((day + 3) * 4_800).div_euclid(146_097);
    late - i64::from(first_day(late) > day)
}

/// The windows of a policy on the wall clock. They are numbered from before the epoch.
#[derive(Clone, Copy)]
pub(crate) struct Calendar {
    /// In nanoseconds. Zero stands for months.
    period: i64,
    /// How many days into a month its window opens, if the month is that long.
    pub(crate) days: i64,
    /// The nanoseconds from that day's midnight in UTC, or from a multiple of the period, to an edge.
    pub(crate) shift: i64,
}

impl Calendar {
    #[inline]
    pub(crate) fn of(scale: Scale) -> Self {
        let period = scale.span as i64;
        let (days, shift) = match (StartDate::from_bits(scale.factor), period) {
            (None, 0) => (0, 0),
            (None, _) => (0, if period % (7 * DAY) == 0 { FIRST_MONDAY } else { 0 }),
            (Some(date), 0) => (date.day_of_month() - 1, date.local() % DAY - date.offset()),
            (Some(date), _) => (0, (date.local() - date.offset()).rem_euclid(period)),
        };
        Self { period, days, shift }
    }

    /// In nanoseconds from the epoch, saturating.
    #[inline]
    fn edge(&self, number: i64) -> i64 {
        let start = match self.period {
            0 => {
                let month = number.min(u32::MAX.into());
                (first_day(month) + self.days).min(first_day(month + 1) - 1).saturating_mul(DAY)
            }
            period => number.saturating_mul(period),
        };
        start.saturating_add(self.shift)
    }

    /// The window that holds `wall`.
    #[inline]
    pub(crate) fn holding(&self, wall: Nanos) -> u64 {
        let time = wall.0.min(Nanos::LAST_WALL.0) as i64;
        let number = match self.period {
            0 => {
                let month = month_of((time - self.shift).div_euclid(DAY));
                month - i64::from(self.edge(month) > time)
            }
            period => (time - self.shift).div_euclid(period),
        };
        (number + EARLIEST) as u64
    }

    /// When a window opens. Before the epoch, that is taken to be the epoch.
    #[inline]
    pub(crate) fn opening(&self, index: u64) -> Nanos {
        Nanos(self.edge(index as i64 - EARLIEST).max(0) as u64)
    }

    /// The length of the window that holds `wall`.
    #[inline]
    pub(crate) fn length(&self, wall: Nanos) -> Nanos {
        let month = || self.holding(wall) as i64 - EARLIEST;
        let length = || self.edge(month() + 1) - self.edge(month());
        Nanos(if self.period == 0 { length() } else { self.period } as u64)
    }
}
