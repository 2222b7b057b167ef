//! How the two counts of a sliding window lie in one word.
//!
//! ```text
//!  62    42     41         40     39      20 19      0
//! [ index  | was_late | is_late | previous  | current ]
//! ```
//!
//! The index is the low 21 bits of the number of the window in which the word was written. A reader
//! subtracts it from the number of the present window, which gives the word's *age*. For example,
//! these are the counts of a word that was written in window 7, with 8 units in window 6 and 3 in
//! window 7:
//!
//! | Read in window | Age | Previous | Current |
//! |---|---|---|---|
//! | 7 | 0 | 8 | 3 |
//! | 8 | 1 | 3 | 0 |
//! | 9 or later | 2 or more | 0 | 0 |

use super::windows::Index;
use crate::base::{Nanos, Units, Word};

const COUNT_BITS: u32 = 20;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;
const IS_LATE: u64 = 1 << (2 * COUNT_BITS);
const WAS_LATE: u64 = 2 * IS_LATE;
const INDEX_SHIFT: u32 = 2 * COUNT_BITS + 2;
const INDEX_MASK: Index = Word::MAX.0 >> INDEX_SHIFT;

/// A second way to write a previous count of zero. After a pause of exactly 2^21 windows, an
/// admission could otherwise produce the very word that it started from, and go unrecorded.
const BLANK: u64 = COUNT_MASK;
pub(super) const MAX_COUNT: Units = BLANK - 1;

/// Half the range of the index. It is added to the index of a word that [is capped](Counts::is_capped),
/// and so to that word's age.
///
/// There is no bit to spare for this mark. But no other word with a count above the limit is this
/// old, unless its index has nearly wrapped.
pub(super) const CAP_MARK: Index = INDEX_MASK / 2 + 1;

/// How many windows before window `present` the `word` was written, as far as its index can say.
#[inline(always)]
pub(super) fn age_of(word: Word, present: Index) -> Index {
    present.wrapping_sub(word.0 >> INDEX_SHIFT) & INDEX_MASK
}

/// Whether `age` is 0 or 1, with [`CAP_MARK`] added.
#[inline(always)]
pub(super) fn has_cap_mark(age: Index) -> bool {
    age == CAP_MARK || age == CAP_MARK + 1
}

/// The fields of a word, without its index.
#[derive(Clone, Copy)]
pub(super) struct SlidingFields {
    /// The previous count, or [`BLANK`].
    previous: u64,
    pub(super) current: Units,
    is_late: bool,
    was_late: bool,
}

impl SlidingFields {
    pub(super) const EMPTY: Self =
        Self { previous: 0, current: 0, is_late: false, was_late: false };

    #[inline(always)]
    pub(super) fn of(Word(bits): Word) -> Self {
        Self {
            previous: (bits >> COUNT_BITS) & COUNT_MASK,
            current: bits & COUNT_MASK,
            is_late: bits & IS_LATE != 0,
            was_late: bits & WAS_LATE != 0,
        }
    }

    /// These fields one window later, when the current count has become the previous one.
    #[inline(always)]
    pub(super) fn a_window_later(self) -> Self {
        Self { previous: self.current, was_late: self.is_late, ..Self::EMPTY }
    }

    /// Fields that count nothing, and are sure to differ from these: see [`BLANK`].
    #[inline(always)]
    pub(super) fn emptied(self) -> Self {
        Self { previous: if self.previous == 0 { BLANK } else { 0 }, ..Self::EMPTY }
    }

    /// Whether either count is above `limit`.
    #[inline(always)]
    pub(super) fn has_count_above(self, limit: Units) -> bool {
        self.current.max(count_in(self.previous)) > limit
    }
}

/// The count that the field of the previous window stands for.
#[inline(always)]
fn count_in(field: u64) -> Units {
    if field == BLANK { 0 } else { field }
}

/// A word, rolled forward to the present window.
#[derive(Clone, Copy)]
pub(super) struct Counts {
    /// The number of the present window, in full.
    pub(super) index: Index,
    /// What the previous window's count weighed when that window ended.
    pub(super) previous: Units,
    /// The previous window's count as the word has it, which may be [`BLANK`].
    pub(super) previous_field: u64,
    pub(super) current: Units,
    /// Whether the present window has had a charge in its last half interval. An interval is the
    /// period divided by the limit.
    pub(super) is_late: bool,
    /// Whether the previous window had such a charge.
    pub(super) was_late: bool,
    /// Whether a count is above the limit only because the limit was lowered. Such a count is kept,
    /// but weighs no more than the limit once its window has ended.
    pub(super) is_capped: bool,
    /// How much of the present window is still to come, which is the weight of `previous`.
    pub(super) to_come: Nanos,
}

impl Counts {
    /// The counts of window `index`, which has `fields` and is not capped.
    #[inline(always)]
    pub(super) fn new(index: Index, to_come: Nanos, fields: SlidingFields) -> Self {
        Self {
            index,
            previous: count_in(fields.previous),
            previous_field: fields.previous,
            current: fields.current,
            is_late: fields.is_late,
            was_late: fields.was_late,
            is_capped: false,
            to_come,
        }
    }

    #[inline(always)]
    pub(super) fn capped_at(self, limit: Units) -> Self {
        Self { previous: self.previous.min(limit), is_capped: true, ..self }
    }

    /// The previous count as it was recorded, with no cap.
    #[inline]
    pub(super) fn recorded(self) -> Units {
        count_in(self.previous_field)
    }

    /// What these counts would weigh under a limit that has room for them. It is what is really owed.
    #[inline]
    pub(super) fn in_full(self) -> Self {
        Self { previous: self.recorded(), is_capped: false, ..self }
    }

    /// The word for these counts under `limit`. A cap is dropped once no count is above that.
    #[inline(always)]
    pub(super) fn pack(self, limit: Units) -> Word {
        let is_capped = self.is_capped && self.current.max(self.recorded()) > limit;
        let index = (self.index + if is_capped { CAP_MARK } else { 0 }) & INDEX_MASK;
        let late = u64::from(self.is_late) * IS_LATE + u64::from(self.was_late) * WAS_LATE;
        Word((index << INDEX_SHIFT) + late + (self.previous_field << COUNT_BITS) + self.current)
    }
}
