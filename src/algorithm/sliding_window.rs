//! The sliding window. From the top, the word holds 21 bits of window index, a bit for each count
//! that says whether it [is late](Counts::is_late), and 20 bits each of the previous and the current count.
//!
//! A caller who keeps evenly to the rate has made its last call up to one interval before the edge. So the
//! previous count fades as if by then: a unit less counts, or half a unit if it was late.
//!
//! The index wraps, so a word alone cannot tell a long pause from a backward step. The limiter
//! therefore keeps `newest`, and time is never taken to be before it.

use super::{
    Demand, Use,
    windows::{Index, Windows},
};
use crate::base::{Denied, Nanos, Owed, Units, Word};

const COUNT_BITS: u32 = 20;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;
/// A second way to write a previous count of zero. After a pause of exactly 2^21 windows, an
/// admission could otherwise produce the very word that it started from, and go unrecorded.
const BLANK: u64 = COUNT_MASK;
const MAX_COUNT: Units = BLANK - 1;
const IS_LATE: u64 = 1 << (2 * COUNT_BITS);
const WAS_LATE: u64 = 2 * IS_LATE;
const INDEX_SHIFT: u32 = 2 * COUNT_BITS + 2;
const INDEX_MASK: Index = Word::MAX.0 >> INDEX_SHIFT;
/// Added to the index of a word whose count a smaller limit has put above it. The count is kept,
/// and weighs no more than the limit once its window has ended. There is no bit to spare for this,
/// but no other word with a count above the limit is this old, unless its index has nearly wrapped.
const CUT: Index = INDEX_MASK / 2 + 1;

#[derive(Clone, Copy)]
pub(super) struct SlidingWindow {
    pub(super) limit: Units,
    pub(super) windows: Windows,
    /// The start of the latest window in which any word of this limiter was written. It counts from
    /// the opening of window 0.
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
    /// Whether this window had a charge in its last half interval; an interval is the period over the limit.
    is_late: bool,
    /// The same of the previous window.
    was_late: bool,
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

    /// What these would weigh under a limit that has room for them. It is what is really owed.
    #[inline]
    fn in_full(self) -> Self {
        Self { previous: self.recorded(), is_cut: false, ..self }
    }
}

impl SlidingWindow {
    #[inline(always)]
    fn counts(&self, word: Word, now: Nanos) -> Counts {
        let period = self.windows.period.0;
        let now = self.windows.age_at(now).max(self.newest);
        let index = self.windows.whole_periods_in(now);
        let start = index * period;
        let (previous, current) = ((word.0 >> COUNT_BITS) & COUNT_MASK, word.0 & COUNT_MASK);
        let age = index.wrapping_sub(word.0 >> INDEX_SHIFT) & INDEX_MASK;
        let to_come = Nanos(start + period - now.0);
        let counts = |spelling, current, late: u64, is_cut| {
            let (is_late, was_late) = (late & IS_LATE != 0, late & WAS_LATE != 0);
            let counts = Counts {
                index,
                previous: 0,
                spelling,
                current,
                is_late,
                was_late,
                is_cut,
                to_come,
            };
            Counts { previous: self.weight_of(counts, counts.recorded()), ..counts }
        };
        let rolled = 2 * (word.0 & IS_LATE);
        match age {
            // Nothing was written in this window or the last, whatever the wrapped index says.
            _ if start > self.newest.0 + period => {
                counts(if previous == 0 { BLANK } else { 0 }, 0, 0, false)
            }
            0 => counts(previous, current, word.0, false),
            1 => counts(current, 0, rolled, false),
            _ if age & !1 != CUT || current.max(previous % BLANK) <= self.limit => {
                counts(0, 0, 0, false)
            }
            CUT => counts(previous, current, word.0, true),
            _ => counts(current, 0, rolled, current > self.limit),
        }
    }

    /// The part of a unit that a count has lost when its window ends, times the period.
    #[inline(always)]
    fn faded_at_the_edge(&self, is_late: bool) -> u128 {
        u128::from(self.windows.period.0 >> u32::from(is_late))
    }

    /// What the previous count still weighs, times the period.
    #[inline(always)]
    fn carried(&self, counts: Counts) -> u128 {
        let weight = u128::from(counts.previous) * u128::from(counts.to_come.0);
        weight.saturating_sub(self.faded_at_the_edge(counts.was_late))
    }

    /// How long before the end of the next window a `count` weighs no more than `room`.
    #[inline]
    fn fades_early_by(&self, count: Units, is_late: bool, room: Units) -> u64 {
        let period = u128::from(self.windows.period.0);
        let weight = u128::from(room) * period + self.faded_at_the_edge(is_late);
        weight.checked_div(count.into()).map_or(period, |early| early.min(period)) as u64
    }

    /// See [`Counts::is_late`].
    #[inline(always)]
    fn is_late(&self, to_come: Nanos) -> bool {
        u128::from(to_come.0) * u128::from(self.limit) <= self.faded_at_the_edge(true)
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
        let late = u64::from(counts.is_late) * IS_LATE + u64::from(counts.was_late) * WAS_LATE;
        Word((index << INDEX_SHIFT) + late + (counts.spelling << COUNT_BITS) + current)
    }

    /// The word once `cost` has been added now.
    #[inline(always)]
    fn adding(&self, counts: Counts, cost: Units) -> Word {
        let is_late = counts.is_late || (cost > 0 && self.is_late(counts.to_come));
        self.word_of(
            Counts { is_late, ..counts },
            counts.current.saturating_add(cost).min(MAX_COUNT),
        )
    }

    /// `word`, as if its present window [were late](Counts::is_late).
    pub(super) fn made_late(&self, word: Word, now: Nanos) -> Word {
        let counts = self.counts(word, now);
        self.word_of(Counts { is_late: true, ..counts }, counts.current)
    }

    /// `word` under the limit of `next`, and as it stands at `now`, so that it stays right after
    /// `newest` has moved on. An overdraft goes on weighing all that it is.
    pub(super) fn resized(&self, word: Word, now: Nanos, next: &Self) -> Word {
        let (counts, is_cut) = (self.counts(word, now), !self.is_overdrawn(word, now));
        next.word_of(Counts { is_cut, ..counts }, counts.current)
    }

    /// Adds `more` that was used under another limit.
    pub(super) fn adopt(&self, word: Word, now: Nanos, more: Owed) -> Word {
        let (counts, is_cut) = (self.counts(word, now), !self.is_overdrawn(word, now));
        self.adding(Counts { is_cut, ..counts }, more.rounded_up())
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

    /// How much earlier a `count` that is not late has faded than one that is.
    fn lead(&self, count: Units) -> Nanos {
        Nanos(self.windows.period.0 / (2 * count.max(1)))
    }

    /// The two counts, each as one that is late.
    pub(super) fn uses(&self, word: Word, now: Nanos) -> [Use; 2] {
        let counts = self.counts(word, now);
        [(counts.recorded(), counts.was_late, 1), (counts.current, counts.is_late, 2)].map(
            |(units, is_late, later)| {
                let edge = self.windows.start(counts.index + later).since(now);
                Use { units, ends_in: if is_late { edge } else { edge.since(self.lead(units)) } }
            },
        )
    }

    /// A word that weighs at least as much as `uses` at all times. Their windows may have had other edges,
    /// so one that outlasts the present window counts as made in it.
    pub(super) fn recall(&self, uses: &[Use], is_cut: bool, now: Nanos) -> Word {
        let (counts, period) = (self.counts(Word::IDLE, now), self.windows.period);
        let count = |some: &[Use], edge: Nanos| match some {
            [one] if one.ends_in.plus(self.lead(one.units)) == edge => {
                (one.units.min(MAX_COUNT), false)
            }
            _ => {
                let weight = |it: &Use| u128::from(it.units) * u128::from(it.ends_in.min(period).0);
                let units =
                    some.iter().map(weight).sum::<u128>().div_ceil(edge.min(period).0.into());
                (units.min(MAX_COUNT.into()) as Units, units > 0)
            }
        };
        let (older, newer) = uses.split_at(uses.partition_point(|it| it.ends_in <= counts.to_come));
        let (spelling, was_late) = count(older, counts.to_come);
        let (current, is_late) = count(newer, counts.to_come.plus(period));
        self.word_of(Counts { spelling, was_late, is_late, is_cut, ..counts }, current)
    }

    /// The word that has the greater count in each window.
    pub(super) fn greater(&self, word: Word, other: Word, now: Nanos) -> Word {
        let [own, theirs] = [word, other].map(|it| self.counts(it, now));
        let counts = Counts {
            spelling: if theirs.recorded() > own.recorded() {
                theirs.spelling
            } else {
                own.spelling
            },
            is_late: own.is_late || theirs.is_late,
            was_late: own.was_late || theirs.was_late,
            is_cut: !self.is_overdrawn(word, now) && !self.is_overdrawn(other, now),
            ..own
        };
        self.word_of(counts, own.current.max(theirs.current))
    }

    /// Whether a lowered limit has put a count above it: see [`CUT`].
    pub(super) fn is_cut(&self, word: Word, now: Nanos) -> bool {
        self.counts(word, now).is_cut
    }

    /// Whether a charge has put a count above the limit, and that count still weighs anything.
    pub(super) fn is_overdrawn(&self, word: Word, now: Nanos) -> bool {
        let counts = self.counts(word, now);
        let previous = if self.carried(counts) > 0 { counts.previous } else { 0 };
        !counts.is_cut && counts.current.max(previous) > self.limit
    }

    /// The count of the present window.
    pub(super) fn current(&self, word: Word, now: Nanos) -> Units {
        self.counts(word, now).current
    }

    #[inline]
    fn fits(&self, counts: Counts, units: Units) -> bool {
        self.limit.checked_sub(counts.current + units).is_some_and(|room| {
            self.carried(counts) <= u128::from(room) * u128::from(self.windows.period.0)
        })
    }

    /// How long until `units` fit, given that they do not now.
    #[inline]
    fn fits_in(&self, counts: Counts, now: Nanos, units: Units) -> Nanos {
        // Wait for the previous count to fade or, if that is not enough, for the current one.
        let Counts { previous, current, is_late, was_late, index, .. } = counts;
        let (early, gone_at) = match self.limit.checked_sub(current + units) {
            Some(room) => (self.fades_early_by(previous, was_late, room), index + 1),
            None => {
                let weight = self.weight_of(counts, current);
                (self.fades_early_by(weight, is_late, self.limit - units), index + 2)
            }
        };
        Nanos(gone_at * self.windows.period.0 - early).since(self.windows.age_at(now))
    }

    #[inline(always)]
    pub(super) fn take(&self, word: Word, now: Nanos, demand: Demand) -> Result<Word, Denied> {
        let counts = self.counts(word, now);
        if self.fits(counts, demand.total()) {
            return Ok(self.adding(counts, demand.cost));
        }
        Err(Denied::after(self.fits_in(counts, now, demand.total())))
    }

    /// How long until `units` have gone, one by one and each as soon as it fits.
    pub(super) fn all_fit_in(&self, word: Word, now: Nanos, units: Units) -> Nanos {
        let counts = self.counts(word, now);
        let room = self.limit.saturating_sub(counts.current);
        let fit_in = |units| match self.fits(counts, units) {
            true => Nanos::ZERO,
            false => self.fits_in(counts, now, units),
        };
        if units <= room {
            return fit_in(units);
        }
        // If this window fills up late, so does each that follows.
        let is_late =
            counts.is_late || (room > 0 && self.is_late(counts.to_come.since(fit_in(room))));
        let (windows, last) =
            ((units - room - 1) / self.limit, (units - room - 1) % self.limit + 1);
        let full =
            if windows == 0 { self.weight_of(counts, counts.current + room) } else { self.limit };
        let ends = self.windows.start((counts.index + 2).saturating_add(windows));
        Nanos(ends.0 - self.fades_early_by(full, is_late, self.limit - last)).since(now)
    }

    #[inline]
    pub(super) fn available(&self, word: Word, now: Nanos) -> Units {
        let counts = self.counts(word, now);
        let carried = self.carried(counts).div_ceil(self.windows.period.0.into()) as Units;
        self.limit.saturating_sub(counts.current + carried)
    }

    pub(super) fn clears_in(&self, word: Word, now: Nanos) -> Nanos {
        let counts = self.counts(word, now);
        if self.fits(counts, 0) { Nanos::ZERO } else { self.fits_in(counts, now, 0) }
    }

    #[inline]
    pub(super) fn charge(&self, word: Word, now: Nanos, cost: Units) -> Word {
        let counts = self.counts(word, now);
        // From here on the count is an overdraft, whatever has put it above the limit.
        let is_cut = counts.is_cut && counts.current.saturating_add(cost) <= self.limit;
        self.adding(Counts { is_cut, ..counts }, cost)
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
        let counts = self.counts(word, now).in_full();
        let carried = (self.carried(counts) << 32).div_ceil(self.windows.period.0.into());
        Owed(Owed::whole(counts.current).0 + (carried << 32))
    }

    #[inline]
    pub(super) fn is_idle(&self, word: Word, now: Nanos) -> bool {
        self.fits(self.counts(word, now).in_full(), self.limit)
    }

    /// The least time that has passed since the last use in `word`, unless its index has wrapped.
    #[inline(always)]
    pub(super) fn unused_for(&self, word: Word, now: Nanos) -> Nanos {
        let index = self.windows.whole_periods_in(self.windows.age_at(now).max(self.newest));
        let age = index.wrapping_sub(word.0 >> INDEX_SHIFT) & INDEX_MASK;
        self.windows.closed_for(index.saturating_sub(age), now)
    }

    /// How long until the whole limit is available.
    #[inline]
    pub(super) fn idle_in(&self, word: Word, now: Nanos) -> Nanos {
        self.has_all_in(self.counts(word, now), now)
    }

    /// How long until nothing is owed. It is longer only after a cut.
    #[inline]
    pub(super) fn owes_for(&self, word: Word, now: Nanos) -> Nanos {
        self.has_all_in(self.counts(word, now).in_full(), now)
    }

    /// How long until no window counts any of this use. A later charge can make it weigh until then.
    #[inline]
    pub(super) fn counted_for(&self, word: Word, now: Nanos) -> Nanos {
        let counts = self.counts(word, now);
        self.windows.start(counts.index + 1 + u64::from(counts.current > 0)).since(now)
    }

    #[inline]
    fn has_all_in(&self, counts: Counts, now: Nanos) -> Nanos {
        if self.fits(counts, self.limit) {
            Nanos::ZERO
        } else {
            self.fits_in(counts, now, self.limit)
        }
    }
}
