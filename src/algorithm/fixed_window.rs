//! The fixed window. The word is a *position*: `window * limit + used`, for the last window that
//! has any use.
//!
//! A position only says where the use ends. Once a reservation has moved on to a later window, the
//! earlier ones admit no more. Use above the limit needs a [`Meaning`] to say what it is.

use super::{
    demand::Demand,
    windows::{Index, Windows},
};
use crate::base::{Denied, Nanos, Owed, Units, Word};

/// Words from here up have a tag in their two top bits:
///
/// | Bits 62 and 61 | The other bits hold | [`Meaning`] |
/// |---|---|---|
/// | `00` | A position | `Position` |
/// | `01` | A position | `Overdraft` |
/// | `10` | `window * stride + count`: see [`FixedWindow::stride`] | `AboveLimit` |
///
/// Policies of over 2 * 10^9 units a second need those bits for positions. So they have no tags, and
/// treat every word as a `Position`.
const TAGGED: u64 = 1 << 61;
const OVERDRAFT_TAG: u64 = TAGGED;
const ABOVE_LIMIT_TAG: u64 = 2 * TAGGED;

/// What a word means. Decisions take a tagged word for a position far ahead, and look closer only
/// when that refuses them.
#[derive(Clone, Copy)]
enum Meaning {
    /// The use ends at this position. What lies beyond the present window may be reservations.
    Position(Units),
    /// The use ends at this position. All that lies beyond the present window was charged, not
    /// reserved.
    Overdraft(Units),
    /// This window has this count, which is above the limit and ends with the window. That happens
    /// after the limit is lowered, and on a calendar.
    AboveLimit(Index, Units),
}

/// Why use runs on beyond the present window.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Beyond {
    /// Some of it may be reserved for a later window.
    MayBeReserved,
    /// All of it was charged.
    Overdrawn,
}

/// The last window that has any use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LastWindow {
    pub(super) index: Index,
    pub(super) count: Units,
}

#[derive(Clone, Copy)]
pub(super) struct FixedWindow {
    pub(super) limit: Units,
    pub(super) windows: Windows,
}

impl FixedWindow {
    /// The position of the present window while it is unused.
    #[inline(always)]
    fn base(&self, now: Nanos) -> Units {
        self.windows.index(now) * self.limit
    }

    /// The window in which the `count`th unit since time zero falls. `count` is at least 1.
    #[inline]
    fn window_of(&self, count: Units) -> Index {
        (count - 1) / self.limit
    }

    /// How many counts each window has room for in a `Meaning::AboveLimit`, if this policy can have
    /// tags.
    fn stride(&self) -> Option<Units> {
        let windows = self.windows.last() + 2;
        let stride = TAGGED / windows;
        (stride > self.limit).then_some(stride)
    }

    #[inline]
    fn read(&self, word: Word) -> Meaning {
        if word.0 < TAGGED { Meaning::Position(word.0) } else { self.read_tag(word) }
    }

    #[cold]
    fn read_tag(self, Word(word): Word) -> Meaning {
        match self.stride() {
            None => Meaning::Position(word),
            Some(_) if word < ABOVE_LIMIT_TAG => Meaning::Overdraft(word - OVERDRAFT_TAG),
            Some(stride) => Meaning::AboveLimit(
                (word - ABOVE_LIMIT_TAG) / stride,
                (word - ABOVE_LIMIT_TAG) % stride,
            ),
        }
    }

    /// Where the use ends, for a request that comes after it.
    #[inline]
    fn position(&self, word: Word) -> Units {
        match self.read(word) {
            Meaning::Position(position) | Meaning::Overdraft(position) => position,
            Meaning::AboveLimit(index, _) => (index + 1) * self.limit,
        }
    }

    /// The word whose use ends at `position`, or as late as a word can say.
    #[inline]
    fn ending_at(&self, position: u128, now: Nanos, beyond: Beyond) -> Word {
        if position <= u128::from(self.base(now) + self.limit) || self.stride().is_none() {
            return Word::saturating_from(position);
        }
        let tag = if beyond == Beyond::Overdrawn { OVERDRAFT_TAG } else { 0 };
        Word(position.min((TAGGED - 1).into()) as u64 + tag)
    }

    /// The word of a window that has `count`, whether or not that is within the limit.
    pub(super) fn counting(&self, index: Index, count: Units) -> Word {
        let position = u128::from(index) * u128::from(self.limit);
        match self.stride() {
            Some(stride) if count > self.limit && index < TAGGED / stride => {
                Word(ABOVE_LIMIT_TAG + index * stride + count.min(stride - 1))
            }
            Some(_) => Word((position + u128::from(count)).min((TAGGED - 1).into()) as u64),
            None => Word::saturating_from(position + u128::from(count.min(self.limit))),
        }
    }

    /// The least time that has passed since the last use in `word`.
    #[inline]
    pub(super) fn unused_for(&self, word: Word, now: Nanos) -> Nanos {
        self.windows.closed_for(self.last_use(word).index, now)
    }

    /// The last window that has any use, and its count.
    pub(super) fn last_use(&self, word: Word) -> LastWindow {
        match self.read(word) {
            Meaning::AboveLimit(index, count) => LastWindow { index, count },
            Meaning::Position(end) | Meaning::Overdraft(end) => {
                let last = self.window_of(end.max(1));
                LastWindow { index: last, count: end - last * self.limit }
            }
        }
    }

    /// A quick test for use beyond the next window. It is `false` only for a word that has none.
    #[inline(always)]
    pub(super) fn may_be_far_ahead(&self, word: Word, now: Nanos) -> bool {
        word.0 > self.base(now) + 2 * self.limit
    }

    /// `word`, with a count from beyond the next window moved to the present one.
    pub(super) fn brought_back(&self, word: Word, now: Nanos) -> Word {
        let last = self.last_use(word);
        let present = self.windows.index(now);
        if last.index > present + 1 { self.counting(present, last.count) } else { word }
    }

    /// `word`, under the limit of `next`. Use above a lowered limit ends with its window. A higher limit
    /// pays an overdraft sooner. Under a lower one it keeps its windows, as reservations do.
    pub(super) fn resized(&self, word: Word, now: Nanos, next: &Self) -> Word {
        let base = self.base(now);
        match self.read(word) {
            _ if self.position(word) <= base => Word(next.base(now)),
            Meaning::Overdraft(position) if next.limit > self.limit => {
                next.charge(Word::IDLE, now, position - base)
            }
            Meaning::Overdraft(_) | Meaning::Position(_) | Meaning::AboveLimit(..) => {
                let last = self.last_use(word);
                next.counting(last.index, last.count)
            }
        }
    }

    /// Adds `more`, which was used under another limit. What is above this limit ends with the
    /// window.
    pub(super) fn adopt(&self, word: Word, now: Nanos, more: Owed) -> Word {
        let ahead = self.position(word).saturating_sub(self.base(now));
        if ahead > self.limit {
            return word;
        }
        let used = self.owed(word, now).rounded_up();
        self.counting(self.windows.index(now), used.saturating_add(more.rounded_up()))
    }

    #[inline(always)]
    pub(super) fn take(&self, word: Word, now: Nanos, demand: Demand) -> Result<Word, Denied> {
        let index = self.windows.index(now);
        let base = self.base(now);
        let tail = word.0.max(base);
        let needed = tail - base + demand.total();
        if needed <= self.limit {
            return Ok(Word(tail + demand.cost));
        }
        // The usual refusal needs no division.
        if needed <= 2 * self.limit && word.0 < TAGGED {
            return Err(Denied::after(self.windows.start(index + 1).since(now)));
        }
        self.take_after(word, now, demand)
    }

    /// The general case of `take`.
    #[inline(never)]
    fn take_after(self, word: Word, now: Nanos, demand: Demand) -> Result<Word, Denied> {
        let tail = self.position(word).max(self.base(now));
        match self.windows.start(self.window_of(tail + demand.total())).since(now) {
            Nanos::ZERO => Ok(Word(tail + demand.cost)),
            wait => Err(Denied::after(wait)),
        }
    }

    #[inline]
    pub(super) fn available(&self, word: Word, now: Nanos) -> Units {
        self.limit.saturating_sub(self.position(word).saturating_sub(self.base(now)))
    }

    pub(super) fn clears_in(&self, word: Word, now: Nanos) -> Nanos {
        let last = self.last_use(word);
        self.windows.start(last.index + u64::from(last.count > self.limit)).since(now)
    }

    #[inline]
    pub(super) fn charge(&self, word: Word, now: Nanos, cost: Units) -> Word {
        let base = self.base(now);
        let has_no_reservation = match self.read(word) {
            // A calendar's quota is new with each window, whatever was overdrawn before.
            _ if self.windows.wall.is_some() => {
                let unused = LastWindow { index: self.windows.index(now), count: 0 };
                let last = self.last_use(word).max(unused);
                return self.counting(last.index, last.count.saturating_add(cost));
            }
            Meaning::AboveLimit(index, _) => index <= self.windows.index(now),
            Meaning::Position(position) => position <= base + self.limit,
            Meaning::Overdraft(_) => true,
        };
        let beyond = if has_no_reservation { Beyond::Overdrawn } else { Beyond::MayBeReserved };
        let tail = self.position(word).max(base);
        self.ending_at(u128::from(tail) + u128::from(cost), now, beyond)
    }

    /// The word once `units` more have gone, each as soon as it fits.
    pub(super) fn serve(&self, word: Word, now: Nanos, units: Units) -> Word {
        let tail = self.position(word).max(self.base(now));
        self.ending_at(u128::from(tail) + u128::from(units), now, Beyond::MayBeReserved)
    }

    pub(super) fn refund(&self, word: Word, now: Nanos, units: Units) -> Word {
        let base = self.base(now);
        match self.read(word) {
            _ if self.position(word) <= base => word,
            Meaning::AboveLimit(index, count) if index == self.windows.index(now) => {
                self.counting(index, count.saturating_sub(units))
            }
            Meaning::Overdraft(end) => {
                self.ending_at((end - units.min(end - base)).into(), now, Beyond::Overdrawn)
            }
            Meaning::Position(end) if end <= base + self.limit => Word(end - units.min(end - base)),
            // Lowering the word now would give away a later window's reserved time.
            Meaning::Position(_) | Meaning::AboveLimit(..) => word,
        }
    }

    /// Whether a charge with this [`Rule::charge_time`](super::Rule::charge time) was made in the present window.
    pub(super) fn is_present(&self, charge_time: Nanos, now: Nanos) -> bool {
        self.windows.holding(charge_time) == self.windows.index(now)
    }

    /// Whether the use in `word` ends in the present window.
    pub(super) fn ends_in_the_present(&self, word: Word, now: Nanos) -> bool {
        self.last_use(word).index == self.windows.index(now)
    }

    /// If a lowered limit has left the present window's count above it, this gives by how much, and
    /// when the window closes.
    #[inline]
    pub(super) fn excess(&self, word: Word, now: Nanos) -> Option<(Units, Nanos)> {
        match self.read(word) {
            Meaning::AboveLimit(index, count) if index == self.windows.index(now) => {
                Some((count.saturating_sub(self.limit), self.windows.start(index + 1)))
            }
            Meaning::AboveLimit(..) | Meaning::Position(_) | Meaning::Overdraft(_) => None,
        }
    }

    /// Whether `word` was charged beyond its window, and has no reservation.
    pub(super) fn is_overdrawn(&self, word: Word) -> bool {
        matches!(self.read(word), Meaning::Overdraft(_))
    }

    /// Whether the use in `word` belongs to its last window: a reservation, or a count above a lowered limit.
    pub(super) fn is_dated(&self, word: Word, now: Nanos) -> bool {
        let is_beyond_the_limit = self.owed(word, now) > Owed::whole(self.limit);
        is_beyond_the_limit && !self.is_overdrawn(word) && self.stride().is_some()
    }

    /// The word after a refund of `units`, if they clear its overdraft. The present window has `count`.
    pub(super) fn without_overdraft(
        &self,
        word: Word,
        now: Nanos,
        count: Units,
        units: Units,
    ) -> Option<Word> {
        let Meaning::Overdraft(end) = self.read(word) else { return None };
        let rest = units.checked_sub(end.saturating_sub(self.base(now) + self.limit))?;
        Some(self.counting(self.windows.index(now), count.saturating_sub(rest)))
    }

    #[inline]
    pub(super) fn owed(&self, word: Word, now: Nanos) -> Owed {
        let ahead = self.position(word).saturating_sub(self.base(now));
        Owed::whole(match self.read(word) {
            Meaning::AboveLimit(_, count) if ahead > 0 => ahead - self.limit + count,
            Meaning::Position(_) | Meaning::Overdraft(_) | Meaning::AboveLimit(..) => ahead,
        })
    }

    #[inline]
    pub(super) fn idle_in(&self, word: Word, now: Nanos) -> Nanos {
        self.windows.start(self.position(word).div_ceil(self.limit)).since(now)
    }
}
