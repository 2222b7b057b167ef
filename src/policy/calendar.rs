//! Where the edges of windows lie on the wall clock.

use std::{cell::Cell, num::NonZeroI64, ops::Range};

use super::{
    Scale, StartDate,
    gregorian::{DAY, first_day, month_of},
};
use crate::base::Nanos;

/// The time from the epoch, which was a Thursday, to the first Monday.
const FIRST_MONDAY: i64 = 4 * DAY;
const WEEK: i64 = 7 * DAY;
/// The window that holds the epoch has opened so many months or periods before it, at most.
const EARLIEST: i64 = 2;

/// How long each window of a calendar is.
#[derive(Clone, Copy)]
enum WindowLength {
    Month,
    /// So many nanoseconds.
    Fixed(NonZeroI64),
}

/// The windows of a policy on the wall clock.
///
/// A window's *number* counts months or periods from the epoch, and may be negative. Its *index* is the
/// number plus [`EARLIEST`], and never is.
#[derive(Clone, Copy)]
pub(crate) struct Calendar {
    length: WindowLength,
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

/// A window that a thread has worked out, with the two numbers of its calendar's [`Scale`].
#[derive(Clone, Copy)]
struct KeptWindow {
    factor: u64,
    span: u64,
    window: Window,
}

impl KeptWindow {
    /// An empty window, which holds no time.
    const EMPTY: Self = Self {
        factor: 0,
        span: 0,
        window: Window { index: 0, opening: Nanos::ZERO, closing: Nanos::ZERO },
    };
}

impl Window {
    /// The window of that `number`, which covers `times` in nanoseconds from the epoch.
    #[inline(always)]
    fn numbered(number: i64, times: Range<i64>) -> Self {
        Self {
            index: (number + EARLIEST) as u64,
            opening: Nanos(times.start.max(0) as u64),
            closing: Nanos(times.end as u64),
        }
    }

    /// The window that holds `wall`, in the calendar of `scale`.
    ///
    /// Working that out takes longer than the rest of a decision, and the answer holds for a whole window.
    /// So each thread keeps the last one of a few calendars.
    #[inline(always)]
    pub(crate) fn holding(wall: Nanos, scale: Scale) -> Self {
        thread_local! {
            static KEPT: [Cell<KeptWindow>; 4] = const { [const { Cell::new(KeptWindow::EMPTY) }; 4] };
        }
        #[inline(never)]
        fn work_out_and_keep(wall: Nanos, factor: u64, span: u64, place: usize) -> Window {
            let window = Calendar::with(factor, span).window(wall);
            KEPT.with(|kept| kept[place].set(KeptWindow { factor, span, window }));
            window
        }

        let Scale { factor, span, .. } = scale;
        // The top two bits of this product tell a month, a week, a day and an hour apart.
        let place = ((factor ^ span).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 62) as usize;
        // The compiler inlines `try_with`, and not `with`.
        if let Ok(kept) = KEPT.try_with(move |kept| kept[place].get())
            && (kept.factor, kept.span) == (factor, span)
            && (kept.window.opening..kept.window.closing).contains(&wall)
        {
            return kept.window;
        }
        work_out_and_keep(wall, factor, span, place)
    }
}

impl Calendar {
    #[inline(always)]
    pub(crate) fn of(scale: Scale) -> Self {
        Self::with(scale.factor, scale.span)
    }

    /// The calendar of a [`Scale`], of which it needs only these two numbers.
    #[inline(never)]
    fn with(factor: u64, span: u64) -> Self {
        let length = NonZeroI64::new(span as i64).map_or(WindowLength::Month, WindowLength::Fixed);
        let (days, shift) = match (StartDate::from_bits(factor), length) {
            (None, WindowLength::Fixed(period)) if period.get() % WEEK == 0 => (0, FIRST_MONDAY),
            (None, _) => (0, 0),
            (Some(date), WindowLength::Month) => {
                (date.day_of_month() - 1, date.local() % DAY - date.offset())
            }
            (Some(date), WindowLength::Fixed(period)) => {
                (0, (date.local() - date.offset()).rem_euclid(period.get()))
            }
        };
        Self { length, days, shift }
    }

    /// When the window of that `number` opens, in nanoseconds from the epoch, saturating.
    #[inline(always)]
    fn edge(&self, number: i64) -> i64 {
        let start = match self.length {
            WindowLength::Month => {
                let month = number.min(u32::MAX.into());
                let wanted_day = first_day(month) + self.days;
                let last_day = first_day(month + 1) - 1;
                wanted_day.min(last_day).saturating_mul(DAY)
            }
            WindowLength::Fixed(period) => number.saturating_mul(period.get()),
        };
        start.saturating_add(self.shift)
    }

    /// The window that holds `wall`.
    #[inline(always)]
    fn window(&self, wall: Nanos) -> Window {
        let time = wall.0.min(Nanos::LAST_WALL.0) as i64;
        match self.length {
            WindowLength::Month => {
                let month = month_of((time - self.shift).div_euclid(DAY));
                let edge = self.edge(month);
                if time < edge {
                    Window::numbered(month - 1, self.edge(month - 1)..edge)
                } else {
                    Window::numbered(month, edge..self.edge(month + 1))
                }
            }
            WindowLength::Fixed(period) => {
                let period = period.get();
                // Counted from the earliest window, the time is not negative, and divides faster.
                let elapsed = time - self.shift + EARLIEST * period;
                let number = (elapsed as u64 / period as u64) as i64 - EARLIEST;
                let opening = number * period + self.shift;
                Window::numbered(number, opening..opening + period)
            }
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
        let nanos = match self.length {
            WindowLength::Month => {
                let month = self.holding(wall) as i64 - EARLIEST;
                self.edge(month + 1) - self.edge(month)
            }
            WindowLength::Fixed(period) => period.get(),
        };
        Nanos(nanos as u64)
    }
}
