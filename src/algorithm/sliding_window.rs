//! The sliding window. From the top, the word holds 23 bits of window index, then 20 bits each
//! of the previous and the current count.
//!
//! The index wraps, so a word alone cannot tell a long pause from a backward step. The limiter
//! therefore keeps `newest`, and time is never taken to be before it.

use super::{
    Demand, Use,
    windows::{Index, Windows},
};
use crate::{
    denied::Denied,
    units::{Nanos, Owed, Units, Word},
};

const COUNT_BITS: u32 = 20;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;
/// A second way to write a previous count of zero. After a pause of exactly 2^23 windows, an
/// admission could otherwise produce the very word that it started from, and go unrecorded.
const BLANK: u64 = COUNT_MASK;
const MAX_COUNT: Units = BLANK - 1;
const INDEX_MASK: Index = Word::MAX.0 >> (2 * COUNT_BITS);
/// Added to the index of a word whose count a smaller limit has put above it. The count is kept,
/// and weighs no more than the limit once its window has ended. There is no bit to spare for this,
/// but no other word with a count above the limit is this old, unless its index has nearly wrapped.
const CUT: Index = INDEX_MASK / 2 + 1;

#[derive(Clone, Copy)]
pub(super) struct SlidingWindow {
    pub(super) limit: Units,
    pub(super) windows: Windows,
    /// The start of the latest window in which any word of this limiter was written.
    pub(super) newest: Nanos,
}

/// A word, rolled forward to the window that holds now.
#[derive(Clone, Copy)]
struct Counts {
    index: Index,
    previous: Units,
    /// `previous` as the word spells it.
    spelling: u64,
    current: Units,
    /// See [`CUT`].
    is_cut: bool,
    /// How much of the window is still to come, which is the weight of `previous`.
    to_come: Nanos,
}

impl Counts {
    /// The previous count as it was recorded.
    #[inline]
    fn recorded(self) -> Units {
        if self.spelling == BLANK { 0 } else { self.spelling }
    }

    /// `previous * to_come`: its weighted count, times the period.
    #[inline]
    fn carried(self) -> u128 {
        u128::from(self.previous) * u128::from(self.to_come.0)
    }
}

impl SlidingWindow {
    #[inline(always)]
    fn counts(&self, word: Word, now: Nanos) -> Counts {
        let period = self.windows.period.0;
        let now = now.max(self.newest);
        let index = self.windows.index(now);
        let start = index * period;
        let (previous, current) = ((word.0 >> COUNT_BITS) & COUNT_MASK, word.0 & COUNT_MASK);
        let age = index.wrapping_sub(word.0 >> (2 * COUNT_BITS)) & INDEX_MASK;
        let to_come = Nanos(start + period - now.0);
        let counts = |spelling, current, is_cut| {
            let counts = Counts { index, previous: 0, spelling, current, is_cut, to_come };
            Counts { previous: self.weight_of(counts, counts.recorded()), ..counts }
        };
        match age {
            // Nothing was written in this window or the last, whatever the wrapped index says.
            _ if start > self.newest.0 + period => {
                counts(if previous == 0 { BLANK } else { 0 }, 0, false)
            }
            0 => counts(previous, current, false),
            1 => counts(current, 0, false),
            _ if age & !1 != CUT || current.max(previous % BLANK) <= self.limit => {
                counts(0, 0, false)
            }
            CUT => counts(previous, current, true),
            _ => counts(current, 0, current > self.limit),
        }
    }

    /// What `count` weighs when its window has just ended.
    #[inline(always)]
    fn weight_of(&self, counts: Counts, count: Units) -> Units {
        if counts.is_cut { count.min(self.limit) } else { count }
    }

    #[inline(always)]
    fn word_of(&self, counts: Counts, current: Units) -> Word {
        let is_cut = counts.is_cut && current.max(counts.recorded()) > self.limit;
        let index = (counts.index + if is_cut { CUT } else { 0 }) & INDEX_MASK;
        Word((index << (2 * COUNT_BITS)) + (counts.spelling << COUNT_BITS) + current)
    }

    /// `word` under the limit of `next`, and as it stands at `now`, so that it stays right after
    /// `newest` has moved on.
    pub(super) fn resized(&self, word: Word, now: Nanos, next: &Self) -> Word {
        let counts = self.counts(word, now);
        let is_cut = counts.is_cut || next.limit < self.limit;
        next.word_of(Counts { is_cut, ..counts }, counts.current)
    }

    /// Adds `more` that was used under another limit.
    pub(super) fn adopt(&self, word: Word, now: Nanos, more: Owed) -> Word {
        let counts = self.counts(word, now);
        let is_cut = counts.is_cut || counts.current.max(counts.previous) <= self.limit;
        let current = counts.current.saturating_add(more.rounded_up()).min(MAX_COUNT);
        self.word_of(Counts { is_cut, ..counts }, current)
    }

    /// Takes `units` off the count of the window that holds `at`, if that is one of the two.
    pub(super) fn correct(&self, word: Word, now: Nanos, units: Units, at: Nanos) -> Word {
        let counts = self.counts(word, now);
        match counts.index.checked_sub(self.windows.index(at)) {
            Some(0) => self.refund(word, now, units),
            Some(1) if counts.previous > 0 => {
                let spelling = counts.spelling.saturating_sub(units);
                self.word_of(Counts { spelling, ..counts }, counts.current)
            }
            _ => word,
        }
    }

    /// The two counts.
    pub(super) fn uses(&self, word: Word, now: Nanos) -> [Use; 2] {
        let counts = self.counts(word, now);
        let ends_in = |windows| self.windows.start(counts.index + windows).since(now);
        [
            Use { units: counts.previous, ends_in: ends_in(1) },
            Use { units: self.weight_of(counts, counts.current), ends_in: ends_in(2) },
        ]
    }

    /// A word that weighs at least as much as `uses` at all times. Their windows had other edges, so one
    /// that outlasts the present window counts as made in it.
    pub(super) fn recall(&self, uses: &[Use], now: Nanos) -> Word {
        let (counts, period) = (self.counts(Word::IDLE, now), self.windows.period);
        let sum = |fades_in_time: bool, over: Nanos| {
            let some = uses.iter().filter(|it| (it.ends_in <= counts.to_come) == fades_in_time);
            let weights =
                some.map(|it| u128::from(it.units) * u128::from(it.ends_in.min(period).0));
            weights.sum::<u128>().div_ceil(over.0.into()).min(MAX_COUNT.into()) as Units
        };
        self.word_of(Counts { spelling: sum(true, counts.to_come), ..counts }, sum(false, period))
    }

    /// The count of the present window.
    pub(super) fn current(&self, word: Word, now: Nanos) -> Units {
        self.counts(word, now).current
    }

    #[inline]
    fn fits(&self, counts: Counts, units: Units) -> bool {
        self.limit.checked_sub(counts.current + units).is_some_and(|room| {
            counts.carried() <= u128::from(room) * u128::from(self.windows.period.0)
        })
    }

    /// How long until `units` fit, given that they do not now.
    #[inline]
    fn fits_in(&self, counts: Counts, now: Nanos, units: Units) -> Nanos {
        // Wait for the previous count to fade or, if that is not enough, for the current one.
        let (fading, room, gone_at) = match self.limit.checked_sub(counts.current + units) {
            Some(room) => (counts.previous, room, counts.index + 1),
            None => (self.weight_of(counts, counts.current), self.limit - units, counts.index + 2),
        };
        let period = self.windows.period.0;
        let early = u128::from(room) * u128::from(period) / u128::from(fading.max(1));
        Nanos(gone_at * period - early as u64).since(now)
    }

    #[inline(always)]
    pub(super) fn take(&self, word: Word, now: Nanos, demand: Demand) -> Result<Word, Denied> {
        let counts = self.counts(word, now);
        if self.fits(counts, demand.total()) {
            return Ok(self.word_of(counts, counts.current + demand.cost));
        }
        Err(Denied::after(self.fits_in(counts, now, demand.total())))
    }

    /// How long until `units` have gone, one by one and each as soon as it fits.
    pub(super) fn all_fit_in(&self, word: Word, now: Nanos, units: Units) -> Nanos {
        let counts = self.counts(word, now);
        // A window that follows any use never reaches its limit: the last unit would fit only as
        // it ends.
        let room = (self.limit - u64::from(counts.previous > 0)).saturating_sub(counts.current);
        if units <= room {
            let fits = self.fits(counts, units);
            return if fits { Nanos::ZERO } else { self.fits_in(counts, now, units) };
        }
        let (rest, each) = (units - room, self.limit - 1);
        let (windows, previous, last) = match (counts.current + room, each) {
            // One unit, in every other window.
            (used, 0) => ((rest - 1).saturating_mul(2).saturating_add(u64::from(used > 0)), 0, 1),
            (used, _) if rest <= each => (0, self.weight_of(counts, used), rest),
            _ => ((rest - 1) / each, each, (rest - 1) % each + 1),
        };
        let period = self.windows.period.0;
        let early = (u128::from(self.limit - last) * u128::from(period))
            .checked_div(previous.into())
            .map_or(period, |early| early.min(period.into()) as u64);
        let ends = self.windows.start((counts.index + 2).saturating_add(windows));
        Nanos(ends.0 - early).since(now)
    }

    #[inline]
    pub(super) fn available(&self, word: Word, now: Nanos) -> Units {
        let counts = self.counts(word, now);
        let carried = counts.carried().div_ceil(self.windows.period.0.into()) as Units;
        self.limit.saturating_sub(counts.current + carried)
    }

    pub(super) fn clears_in(&self, word: Word, now: Nanos) -> Nanos {
        let counts = self.counts(word, now);
        if self.fits(counts, 0) { Nanos::ZERO } else { self.fits_in(counts, now, 0) }
    }

    #[inline]
    pub(super) fn charge(&self, word: Word, now: Nanos, cost: Units) -> Word {
        let counts = self.counts(word, now);
        self.word_of(counts, counts.current.saturating_add(cost).min(MAX_COUNT))
    }

    pub(super) fn refund(&self, word: Word, now: Nanos, units: Units) -> Word {
        match self.counts(word, now) {
            Counts { current: 0, .. } => word,
            counts => self.word_of(counts, counts.current.saturating_sub(units)),
        }
    }

    #[inline]
    pub(super) fn owed(&self, word: Word, now: Nanos) -> Owed {
        // 32 fractional bits keep the product in range. Rounding up keeps whole units exact.
        let counts = self.counts(word, now);
        let carried = (counts.carried() << 32).div_ceil(self.windows.period.0.into());
        Owed(Owed::whole(counts.current).0 + (carried << 32))
    }

    #[inline]
    pub(super) fn idle_in(&self, word: Word, now: Nanos) -> Nanos {
        match self.counts(word, now) {
            Counts { previous: 0, current: 0, .. } => Nanos::ZERO,
            Counts { index, current: 0, .. } => self.windows.start(index + 1).since(now),
            Counts { index, .. } => self.windows.start(index + 2).since(now),
        }
    }
}
