//! The fixed window with `start=first`, which opens with the first request after the last one has
//! closed.
//!
//! ```text
//!  62     shift + 2 shift + 1     0
//! [    opening     |     count     ]
//! ```
//!
//! The opening is rounded to a *grain*, which is about 1/1,000 of the period, and `shift` is that
//! of the grain's scale. The opening is kept a period late, so that a restored window can have
//! opened before time began.
//!
//! It is counted in half grains: twice the grain that it lies in, plus one unless it is on that
//! grain's edge. The window ends on the next edge, and a charge from before the opening's grain
//! belongs to an earlier window.

use super::{demand::Demand, windows::Windows};
use crate::base::{Denied, Nanos, Owed, Units, Word};

#[derive(Clone, Copy)]
pub(super) struct FirstWindow {
    pub(super) limit: Units,
    pub(super) period: Nanos,
    pub(super) grains: Windows,
}

#[derive(Clone, Copy)]
struct OpenWindow {
    /// When the window opened, in half grains. One is added, so that no open window is
    /// `Word::IDLE`.
    opening: u64,
    count: Units,
}

impl FirstWindow {
    /// How many bits the opening leaves for the count. Times are below 2^60, and a grain is above
    /// `2^shift`.
    #[inline]
    fn count_bits(&self) -> u32 {
        self.grains.shift + 2
    }

    #[inline]
    fn max_count(&self) -> Units {
        (1 << self.count_bits()) - 1
    }

    #[inline]
    fn end(&self, open: OpenWindow) -> Nanos {
        self.grains.start(open.opening / 2)
    }

    /// The window that is open at `now`.
    #[inline]
    fn open(&self, word: Word, now: Nanos) -> Option<OpenWindow> {
        let open =
            OpenWindow { opening: word.0 >> self.count_bits(), count: word.0 & self.max_count() };
        (open.opening != 0 && now < self.end(open)).then_some(open)
    }

    /// The window that is open at `now`, or else the one that a request would open.
    #[inline]
    fn present(&self, word: Word, now: Nanos) -> OpenWindow {
        self.open(word, now).unwrap_or_else(|| self.open_for(self.period, now))
    }

    /// An empty window that has `span` left, which is a period at most.
    #[inline]
    fn open_for(&self, span: Nanos, now: Nanos) -> OpenWindow {
        let end = now.min(Nanos::MAX_UPTIME.plus(Nanos::MAX_WAIT)).plus(span);
        let grain = self.grains.index(end);
        let is_past_the_edge = self.grains.start(grain) < end;
        OpenWindow { opening: 2 * grain + u64::from(is_past_the_edge) + 1, count: 0 }
    }

    /// The word of a window that has `count`, and has `span` left, or a period if that is less.
    pub(super) fn ending_in(&self, span: Nanos, now: Nanos, count: Units) -> Word {
        self.word_of(self.open_for(span.min(self.period), now), count)
    }

    #[inline]
    fn word_of(&self, open: OpenWindow, count: Units) -> Word {
        Word((open.opening << self.count_bits()) + count.min(self.max_count()))
    }

    #[inline]
    fn count(&self, word: Word, now: Nanos) -> Units {
        self.open(word, now).map_or(0, |open| open.count)
    }

    #[inline(always)]
    pub(super) fn take(&self, word: Word, now: Nanos, demand: Demand) -> Result<Word, Denied> {
        let open = self.present(word, now);
        if open.count + demand.total() > self.limit {
            return Err(Denied::after(self.end(open).since(now)));
        }
        Ok(self.word_of(open, open.count + demand.cost))
    }

    /// How long until the last of `units` can go, if each window opens as the one before ends.
    pub(super) fn all_fit_in(&self, word: Word, now: Nanos, units: Units) -> Nanos {
        let open = self.present(word, now);
        match (open.count.min(self.limit).saturating_add(units) - 1) / self.limit {
            0 => Nanos::ZERO,
            later => self.end(open).since(now).plus(self.period.times(later - 1)),
        }
    }

    #[inline]
    pub(super) fn available(&self, word: Word, now: Nanos) -> Units {
        self.limit.saturating_sub(self.count(word, now))
    }

    pub(super) fn clears_in(&self, word: Word, now: Nanos) -> Nanos {
        if self.count(word, now) > self.limit { self.idle_in(word, now) } else { Nanos::ZERO }
    }

    /// Records `cost` whether or not it fits. What is above the limit ends with the window.
    pub(super) fn charge(&self, word: Word, now: Nanos, cost: Units) -> Word {
        let open = self.present(word, now);
        self.word_of(open, open.count.saturating_add(cost))
    }

    pub(super) fn refund(&self, word: Word, now: Nanos, units: Units) -> Word {
        Word(word.0 - units.min(self.count(word, now)))
    }

    /// Refunds a charge that was made at `at`, if that was in the open window.
    pub(super) fn correct(&self, word: Word, now: Nanos, units: Units, at: Nanos) -> Word {
        match self.open(word, now) {
            Some(open) if self.grains.start((open.opening - 1) / 2) <= at.plus(self.period) => {
                self.refund(word, now, units)
            }
            _ => word,
        }
    }

    #[inline]
    pub(super) fn owed(&self, word: Word, now: Nanos) -> Owed {
        Owed::whole(self.count(word, now))
    }

    #[inline]
    pub(super) fn idle_in(&self, word: Word, now: Nanos) -> Nanos {
        match self.open(word, now) {
            Some(open) if open.count > 0 => self.end(open).since(now),
            Some(_) | None => Nanos::ZERO,
        }
    }
}
