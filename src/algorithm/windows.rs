//! Half-open windows that follow each other, from a limiter's creation or on the wall clock.

use crate::{policy::Calendar, units::Nanos};

/// The number of a window.
pub(super) type Index = u64;

/// A reading of the wall clock.
#[derive(Clone, Copy)]
pub(super) struct Wall {
    pub(super) calendar: Calendar,
    /// The wall time less the limiter's, in nanoseconds.
    pub(super) offset: i64,
    /// A wall time in the present window. See [`Rule::set_wall`](super::Rule::set_wall).
    pub(super) present: Nanos,
}

#[derive(Clone, Copy)]
pub(super) struct Windows {
    pub(super) period: Nanos,
    /// Multiplying by it and shifting divides by the period.
    pub(super) reciprocal: u64,
    pub(super) shift: u32,
    /// With it, the calendar has the edges. The methods take the limiter's time either way.
    pub(super) wall: Option<Wall>,
}

impl Windows {
    /// The window of a time that counts from where the windows do.
    #[inline]
    pub(super) fn holding(&self, time: Nanos) -> Index {
        match self.wall {
            Some(wall) => wall.calendar.holding(time),
            None => {
                ((u128::from(time.0) * u128::from(self.reciprocal)) >> 64) as Index >> self.shift
            }
        }
    }

    #[inline]
    pub(super) fn index(&self, time: Nanos) -> Index {
        self.holding(self.wall.map_or(time, |Wall { offset, present, .. }| {
            Nanos(time.0.saturating_add_signed(offset)).max(present)
        }))
    }

    /// When window `index` opens. A saturated debt can put that past the end of `Nanos`; it is then
    /// very late, but not `NEVER`.
    #[inline]
    pub(super) fn start(&self, index: Index) -> Nanos {
        let start = match self.wall.map(|wall| (wall.calendar.opening(index), wall)) {
            None => index.saturating_mul(self.period.0),
            Some((opening, wall)) if opening <= wall.present => 0,
            Some((opening, wall)) => opening.0.saturating_add_signed(-wall.offset),
        };
        Nanos(start.min(Nanos::NEVER.0 - 1))
    }

    /// The last window that anything can be reserved in.
    pub(super) fn last(&self) -> Index {
        self.holding(
            self.wall.map_or(Nanos::MAX_UPTIME.plus(Nanos::MAX_WAIT), |_| Nanos::LAST_WALL),
        )
    }

    /// The length of the present window.
    #[inline]
    pub(super) fn length(&self) -> Nanos {
        self.wall.map_or(self.period, |wall| wall.calendar.length(wall.present))
    }
}
