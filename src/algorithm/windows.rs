//! Half-open windows that follow each other, from a limiter's creation or on the wall clock.

use crate::{
    base::Nanos,
    policy::{Calendar, Scale},
};

/// The number of a window.
pub(super) type Index = u64;

/// A reading of the wall clock, with the present window worked out. Most decisions need no other.
#[derive(Clone, Copy)]
pub(super) struct WallReading {
    /// The wall time less the limiter's, in nanoseconds.
    pub(super) offset: i64,
    /// The number of the present window.
    pub(super) index: Index,
    /// When the present window closes, in the limiter's time. It is zero until the clock is read.
    pub(super) closes_at: Nanos,
}

impl WallReading {
    pub(super) const NONE: Self = Self { offset: 0, index: 0, closes_at: Nanos::ZERO };
}

/// The windows of a calendar, in the limiter's time.
#[derive(Clone, Copy)]
pub(super) struct Wall {
    pub(super) scale: Scale,
    /// A wall time in the present window. See [`Rule::set_wall`](super::Rule::set_wall).
    pub(super) present: Nanos,
    pub(super) reading: WallReading,
}

impl Wall {
    #[inline(always)]
    fn calendar(self) -> Calendar {
        Calendar::of(self.scale)
    }

    /// The window that holds `time`. It is no earlier than the present one.
    #[inline(always)]
    fn index(self, time: Nanos) -> Index {
        if time < self.reading.closes_at {
            return self.reading.index;
        }
        let wall = Nanos(time.0.saturating_add_signed(self.reading.offset));
        self.calendar().holding(wall.max(self.present))
    }

    /// When window `index` opens. The present one, and those before it, have always been open.
    #[inline(always)]
    fn start(self, index: Index) -> Nanos {
        if index == self.reading.index + 1 && self.reading.closes_at != Nanos::ZERO {
            return self.reading.closes_at;
        }
        match self.calendar().opening(index) {
            opening if opening <= self.present => Nanos::ZERO,
            opening => Nanos(opening.0.saturating_add_signed(-self.reading.offset)),
        }
    }
}

/// How a restore has moved the edges of windows that count from a limiter's creation.
#[derive(Clone, Copy)]
pub(crate) struct MovedEdges {
    /// The edges are those of a limiter that is so much older.
    pub(crate) older_by: Nanos,
    /// When the edges were moved.
    pub(crate) at: Nanos,
}

/// How many nanoseconds before the limiter's time zero window 0 opened. If it opened later, it is negative.
pub(super) type HeadStart = i64;

#[derive(Clone, Copy)]
pub(super) struct Windows {
    pub(super) period: Nanos,
    /// Multiplying by this number and then shifting divides by the period.
    pub(super) reciprocal: u64,
    pub(super) shift: u32,
    pub(super) head_start: HeadStart,
    /// The calendar, if one sets the edges. The methods take the limiter's time either way.
    pub(super) wall: Option<Wall>,
}

impl Windows {
    /// How long after the opening of window 0 the limiter's clock reads `time`.
    #[inline(always)]
    pub(super) fn age_at(&self, time: Nanos) -> Nanos {
        // Few limiters have a negative head start, and saturating for all would take a tenth of a decision.
        #[cold]
        fn after_a_delay(time: Nanos, delay: u64) -> Nanos {
            time.since(Nanos(delay))
        }
        match u64::try_from(self.head_start) {
            Ok(head_start) => Nanos(time.0.wrapping_add(head_start)),
            Err(_) => after_a_delay(time, self.head_start.unsigned_abs()),
        }
    }

    /// The head start that gives these windows the `moved` edges. The window of that moment keeps its number,
    /// so a call that races with the move is counted in it, whichever edges that call has seen.
    #[inline(always)]
    pub(super) fn head_start_for(&self, moved: MovedEdges) -> HeadStart {
        let MovedEdges { older_by, at } = moved;
        let skipped = self.whole_periods_in(at.plus(older_by)) - self.whole_periods_in(at);
        older_by.0 as HeadStart - (skipped * self.period.0) as HeadStart
    }

    #[inline(always)]
    pub(super) fn whole_periods_in(&self, span: Nanos) -> Index {
        ((u128::from(span.0) * u128::from(self.reciprocal)) >> 64) as Index >> self.shift
    }

    /// The window that holds `time`. For a calendar that is a time on the wall clock, and otherwise
    /// one on the limiter's.
    #[inline(always)]
    pub(super) fn holding(&self, time: Nanos) -> Index {
        match self.wall {
            Some(wall) => wall.calendar().holding(time),
            None => self.whole_periods_in(self.age_at(time)),
        }
    }

    /// The window that holds `time`, which is on the limiter's clock.
    #[inline(always)]
    pub(super) fn index(&self, time: Nanos) -> Index {
        match self.wall {
            Some(wall) => wall.index(time),
            None => self.holding(time),
        }
    }

    /// When window `index` opens. A saturated debt can put that past the end of `Nanos`; it is then
    /// very late, but not `NEVER`.
    #[inline(always)]
    pub(super) fn start(&self, index: Index) -> Nanos {
        let start = match self.wall {
            None => index.saturating_mul(self.period.0).saturating_add_signed(-self.head_start),
            Some(wall) => wall.start(index).0,
        };
        Nanos(start.min(Nanos::NEVER.0 - 1))
    }

    /// How long ago window `index` closed, or zero if it has not.
    #[inline(always)]
    pub(super) fn closed_for(&self, index: Index, now: Nanos) -> Nanos {
        match self.wall {
            None => self.age_at(now).since(self.period.times(index + 1)),
            Some(wall) => wall.present.since(wall.calendar().opening(index + 1)),
        }
    }

    /// The last window that anything can be reserved in.
    pub(super) fn last(&self) -> Index {
        match self.wall {
            Some(wall) => wall.calendar().holding(Nanos::LAST_WALL),
            None => self.whole_periods_in(Nanos::MAX_UPTIME.plus(Nanos::MAX_WAIT)),
        }
    }

    /// The length of the present window.
    #[inline]
    pub(super) fn length(&self) -> Nanos {
        self.wall.map_or(self.period, |wall| wall.calendar().length(wall.present))
    }
}
