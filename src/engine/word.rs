//! The atomic of one limit, and the rule that gives its bits their meaning.
//!
//! What a word refers to, a rule or a record, is overwritten only once no word refers to it any more.
//! So all reading is one protocol: [`Cell::load`], copy what it refers to, and [`Cell::is_still`].

use crate::{
    algorithm::Packed,
    sync::{
        AtomicU64,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
        fence,
    },
    table::Resident,
    units::Word,
};

/// What lies in the atomic.
///
/// | Top bits | The rest is |
/// |---|---|
/// | `1` | A [`Word`] on the main side, XOR a [`Mask`] |
/// | `0`, and not eight of them | The same on the spare side, which only a change uses |
/// | Eight of `0` | The [`Handle`] of a record or, if all is zero, a word that is nobody's |
///
/// No algorithm has a bit to spare, so a word on the spare side that would look like a handle is
/// stored as a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stored(pub(super) u64);

/// Names one use of one buffer.
#[derive(Clone, Copy)]
pub(super) struct Handle(pub(super) u64);

impl Handle {
    pub(super) const BITS: u32 = 56;
}

/// Which of a store's two rules a word goes by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Main,
    Spare,
}

impl Side {
    pub(super) fn of(generation: u64) -> Self {
        if generation.is_multiple_of(2) { Self::Main } else { Self::Spare }
    }
}

impl Stored {
    pub(super) const NOBODYS: Self = Self(0);

    /// Whether it is a plain word on the main side.
    #[inline(always)]
    pub(super) fn is_usual(self) -> bool {
        self.0 >> 63 == 1
    }

    #[inline]
    pub(super) fn handle(self) -> Option<Handle> {
        (self.0 >> Handle::BITS == 0).then_some(Handle(self.0))
    }
}

/// A generation's side in the top bit, and scrambled bits below it.
///
/// Equal words are common: a full window is the same word under many policies. Without the scrambled
/// bits, a thread that stalled across a change would win its swap with a result from the wrong rule.
/// With them, that needs a coincidence of one in 2^63, or in 2^56 during the change.
#[derive(Clone, Copy)]
pub(super) struct Mask(u64);

impl Mask {
    pub(super) fn of(generation: u64) -> Self {
        // Two rounds of a multiplicative hash; the constant is 2^64 over the golden ratio.
        let round = |bits: u64| (bits ^ (bits >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let scrambled = round(round(generation + 1));
        Self(match Side::of(generation) {
            Side::Main => scrambled | 1 << 63,
            // Only the last 1/128 of all words then look like handles.
            Side::Spare => scrambled >> 8 | 0x7f << Handle::BITS,
        })
    }

    /// This mask for one key's word. It guards the reuse of a slot in the same way.
    #[inline(always)]
    pub(super) fn salted(self, salt: u64) -> Self {
        Self(self.0 ^ (salt >> 8))
    }

    #[inline(always)]
    pub(super) fn store(self, word: Word) -> Stored {
        Stored(word.0 ^ self.0)
    }

    #[inline(always)]
    pub(super) fn open(self, stored: Stored) -> Word {
        Word(stored.0 ^ self.0)
    }
}

/// A rule and its mask. Relaxed: the word or the generation that names the side publishes it.
#[derive(Default)]
pub(super) struct RuleCell([AtomicU64; 4]);

impl RuleCell {
    pub(super) fn new(Packed { head, factor, span }: Packed, Mask(mask): Mask) -> Self {
        Self([mask, head, factor, span].map(AtomicU64::new))
    }

    /// It is whole only if what named this side is unchanged afterwards.
    #[inline(always)]
    pub(super) fn read(&self) -> (Packed, Mask) {
        let [mask, head, factor, span] = &self.0;
        let packed = Packed {
            head: head.load(Relaxed),
            factor: factor.load(Relaxed),
            span: span.load(Relaxed),
        };
        (packed, Mask(mask.load(Relaxed)))
    }

    /// No word may be on this side.
    pub(super) fn write(&self, Packed { head, factor, span }: Packed, Mask(mask): Mask) {
        // Pairs with the fence in `is_still`: who reads any of this sees that its word has left.
        fence(Release);
        self.0.iter().zip([mask, head, factor, span]).for_each(|(it, new)| it.store(new, Relaxed));
    }
}

/// Where a word lies: in its store, in the slot of a key, or among those that keys share.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    atomic: &'a AtomicU64,
    resident: Option<Resident<'a>>,
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub(super) fn keyless(atomic: &'a AtomicU64) -> Self {
        Self { atomic, resident: None }
    }

    #[inline(always)]
    pub(super) fn of(resident: Resident<'a>) -> Self {
        Self { atomic: resident.atomic(), resident: Some(resident) }
    }

    #[inline(always)]
    pub(super) fn salt(self) -> u64 {
        self.resident.map_or(0, |resident| resident.owner.0)
    }

    /// The word, unless the key does not live here or it was never written.
    #[inline(always)]
    pub(super) fn load(self) -> Option<Stored> {
        // Acquire pairs with `swap`, and with the filling of a slot.
        let bits = self.atomic.load(Acquire);
        self.resident.map_or(bits != 0, |resident| resident.has(bits)).then_some(Stored(bits))
    }

    /// Whether all that was read since the word was `loaded` belongs to it. That also rules out a
    /// stranger's word, which a key that left and came back would let a refusal go by.
    #[inline(always)]
    pub(super) fn is_still(self, loaded: Stored) -> bool {
        // Pairs with the fence before a rule or a buffer is overwritten.
        fence(Acquire);
        self.atomic.load(Relaxed) == loaded.0
    }

    #[inline(always)]
    pub(super) fn swap(self, old: Stored, new: Stored) -> bool {
        // Release publishes what must be seen with the word: its record, its rule, the latest time
        // and a shard that is renewing. Acquire makes those of earlier writers visible to what this
        // thread does next. A failure publishes and learns nothing.
        self.atomic.compare_exchange(old.0, new.0, AcqRel, Relaxed).is_ok()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn equal_words_are_stored_differently_for_each_generation_and_key() {
        let mut seen = HashSet::new();
        for (generation, key) in (0..100).flat_map(|it| (0..100).map(move |key| (it, key << 8))) {
            let stored = Mask::of(generation).salted(key).store(Word::IDLE);
            assert_eq!(stored.is_usual(), generation % 2 == 0);
            assert!(stored.handle().is_none() && seen.insert(stored.0));
        }
    }
}
