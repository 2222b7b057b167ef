//! Where the edges of windows lie on the wall clock, and the Gregorian calendar behind that.

use std::cell::Cell;

use super::{Scale, StartDate};
use crate::base::Nanos;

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

/// The first month in [`FIRST_DAYS`]. No window opens earlier.
const FIRST_LISTED: Month = -12;
/// The first day of each month up to the year 2260, which is later than any wall time. Keys whose
/// months begin on different dates need several for each decision, and counting the days takes longer.
static FIRST_DAYS: [i32; 3_500] = {
    let (mut days, mut index) = ([0; 3_500], 0);
    while index < days.len() {
        days[index] = count_days_before(FIRST_LISTED + index as Month) as i32;
        index += 1;
    }
    days
};

#[inline(always)]
pub(super) fn first_day(month: Month) -> Day {
    match FIRST_DAYS.get((month - FIRST_LISTED) as usize) {
        Some(day) => Day::from(*day),
        None => count_days_before(month),
    }
}

#[cold]
const fn count_days_before(month: Month) -> Day {
    const fn leap_days_through(year: i64) -> i64 {
        year / 4 - year / 100 + year / 400
    }
    let (years, in_year) = (month.div_euclid(12), month.rem_euclid(12));
    let last_february = if in_year >= 2 { 1970 + years } else { 1969 + years };
    let leap_days = leap_days_through(last_february) - leap_days_through(1969);
    365 * years + DAYS_BEFORE[in_year as usize] + leap_days
}

#[inline(always)]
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

/// One window of a calendar, with its edges on the wall clock.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub(crate) index: u64,
    /// Before the epoch, this is taken to be the epoch.
    pub(crate) opening: Nanos,
    pub(crate) closing: Nanos,
}

impl Window {
    const NONE: Self = Self { index: 0, opening: Nanos::ZERO, closing: Nanos::ZERO };

    /// The window that holds `wall`, in the calendar of `scale`.
    ///
    /// Working that out takes longer than the rest of a decision, and the answer holds for a whole window.
    /// So each thread keeps the last one of a few calendars.
    #[inline(always)]
    pub(crate) fn holding(wall: Nanos, scale: Scale) -> Self {
        thread_local! {
            static KEPT: [Cell<([u64; 2], Window)>; 4] =
                const { [const { Cell::new(([0; 2], Window::NONE)) }; 4] };
        }
        #[inline(never)]
        fn work_out_and_keep(wall: Nanos, factor: u64, span: u64, place: usize) -> Window {
            let window = Calendar::with(factor, span).window(wall);
            KEPT.with(|kept| kept[place].set(([factor, span], window)));
            window
        }

        let Scale { factor, span, .. } = scale;
        // The top two bits of this product tell a month, a week, a day and an hour apart.
        let place = ((factor ^ span).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 62) as usize;
        // The compiler inlines `try_with`, and not `with`.
        if let Ok(([its_factor, its_span], window)) = KEPT.try_with(move |kept| kept[place].get())
            && (its_factor, its_span) == (factor, span)
            && (window.opening..window.closing).contains(&wall)
        {
            return window;
        }
        work_out_and_keep(wall, factor, span, place)
    }
}

impl Calendar {
    #[inline(always)]
    pub(crate) fn of(scale: Scale) -> Self {
        Self::with(scale.factor, scale.span)
    }

    /// The factor and the span are all that a calendar's scale has.
    #[inline(never)]
    fn with(factor: u64, span: u64) -> Self {
        let period = span as i64;
        let (days, shift) = match (StartDate::from_bits(factor), period) {
            (None, 0) => (0, 0),
            (None, _) => (0, if period % (7 * DAY) == 0 { FIRST_MONDAY } else { 0 }),
            (Some(date), 0) => (date.day_of_month() - 1, date.local() % DAY - date.offset()),
            (Some(date), _) => (0, (date.local() - date.offset()).rem_euclid(period)),
        };
        Self { period, days, shift }
    }

    /// In nanoseconds from the epoch, saturating.
    #[inline(always)]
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
    #[inline(always)]
    fn window(&self, wall: Nanos) -> Window {
        let time = wall.0.min(Nanos::LAST_WALL.0) as i64;
        let (number, opening, closing) = if self.period == 0 {
            let month = month_of((time - self.shift).div_euclid(DAY));
            match self.edge(month) {
                edge if edge > time => (month - 1, self.edge(month - 1), edge),
                edge => (month, edge, self.edge(month + 1)),
            }
        } else {
            // Counted from the earliest window, the time is not negative, and divides faster.
            let (period, elapsed) = (self.period, time - self.shift + EARLIEST * self.period);
            let number = (elapsed as u64 / period as u64) as i64 - EARLIEST;
            let opening = number * period + self.shift;
            (number, opening, opening + period)
        };
        Window {
            index: (number + EARLIEST) as u64,
            opening: Nanos(opening.max(0) as u64),
            closing: Nanos(closing as u64),
        }
    }

    /// The index of the window that holds `wall`.
    #[inline(never)]
    pub(crate) fn holding(self, wall: Nanos) -> u64 {
        self.window(wall).index
    }

    /// When a window opens. Before the epoch, that is taken to be the epoch.
    #[inline(never)]
    pub(crate) fn opening(self, index: u64) -> Nanos {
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
