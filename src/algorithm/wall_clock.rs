//! How a rule whose windows follow a calendar learns the wall clock's time, and notices a wrong date.

use super::{Rule, windows::WallReading};
use crate::{
    base::{Nanos, Word},
    policy::{Calendar, Scale, Window},
};

impl Rule {
    /// Supplies the wall clock, which read `wall` at `now`. `newest` is the latest
    /// [`Rule::wall_opening`] under which any word was written. After a step back over one edge, that
    /// window stays the present one until it has ended.
    #[inline(always)]
    pub(crate) fn set_wall(&mut self, now: Nanos, wall: Nanos, newest: Nanos) {
        self.newest = wall;
        if newest > wall && !self.is_wrong_date(newest) {
            self.newest = newest;
        }
        let window = Window::holding(self.newest, self.scale);
        self.wall_opening = window.opening;
        self.wall = WallReading {
            offset: wall.0 as i64 - now.0 as i64,
            index: window.index,
            closes_at: Nanos(now.0 + (window.closing.0 - wall.0)),
        };
    }

    /// Whether `wall` lies beyond the next window, so that the clock which read it was wrong.
    #[inline(always)]
    pub(crate) fn is_wrong_date(&self, wall: Nanos) -> bool {
        #[cold]
        fn is_beyond_the_next(scale: Scale, wall: Nanos, present: Nanos) -> bool {
            let calendar = Calendar::of(scale);
            calendar.holding(wall) > calendar.holding(present) + 1
        }
        wall > self.newest && is_beyond_the_next(self.scale, wall, self.newest)
    }

    /// When the present window opened, on the wall clock.
    #[inline(always)]
    pub(crate) fn wall_opening(&self) -> Nanos {
        self.wall_opening
    }

    /// Whether `word` may have been written on a wrong date.
    #[inline(always)]
    pub(crate) fn doubts(&self, word: Word, now: Nanos) -> bool {
        self.follows_wall() && self.fixed().may_be_far_ahead(word, now)
    }

    /// The time by which a correction can later find a charge that was made at `at`. For a calendar
    /// it is a time on the wall clock.
    pub(crate) fn charge_time(&self, at: Nanos) -> Nanos {
        if self.follows_wall() { self.newest } else { at }
    }
}
