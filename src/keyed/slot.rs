//! One place in the table: a key's hash and its word.

use std::hint::select_unpredictable;

use crate::{
    store::{Cell, KeyHash, Stored},
    sync::{
        AtomicU64,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
    units::Units,
};

/// The word of a slot that is unused or changing hands. A real word is masked with its key's hash,
/// so it has this value by a chance of one in 2^63.
const VACANT: Stored = Stored(0);

/// The owner goes from `KeyHash::NONE` to a key and from key to key, and never back, so a probe
/// can stop at the first unused slot.
///
/// A slot changes hands in this order: the word becomes `VACANT`, the owner changes, the new word
/// is stored. Each step releases and each load acquires, so whoever sees a word then sees its
/// owner, and whoever sees an owner never sees the previous owner's word.
#[derive(Default)]
pub(super) struct Slot {
    owner: AtomicU64,
    word: AtomicU64,
}

impl Slot {
    #[inline]
    pub(super) fn owner(&self) -> KeyHash {
        KeyHash(self.owner.load(Acquire))
    }

    #[inline]
    fn word(&self) -> Stored {
        Stored(self.word.load(Acquire))
    }

    /// This slot as the cell of `owner`. It loads only while that key lives here.
    #[inline]
    pub(super) fn of(&self, owner: KeyHash) -> Resident<'_> {
        Resident { slot: self, owner }
    }

    /// Takes an unused slot. The caller then owes a [`Slot::settle`].
    pub(super) fn take_unused(&self, key: KeyHash) -> bool {
        self.owner.compare_exchange(KeyHash::NONE.0, key.0, AcqRel, Relaxed).is_ok()
    }

    /// Takes the slot from its owner, if the word is still `seen`. From then on the old owner's
    /// compare-and-swap fails. The caller owes a [`Slot::settle`].
    pub(super) fn take_over(&self, seen: Stored, key: KeyHash) -> bool {
        let taken = self.word.compare_exchange(seen.0, VACANT.0, AcqRel, Relaxed).is_ok();
        if taken {
            self.owner.store(key.0, Release);
        }
        taken
    }

    pub(super) fn settle(&self, word: Stored) {
        self.word.store(word.0, Release);
    }
}

/// The slots that share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Line(pub(super) [Slot; Line::SLOTS]);

impl Line {
    pub(super) const SLOTS: usize = 4;

    /// The slot of `key` if it is here, and otherwise one that will not load. It is chosen without
    /// a branch: a wrong guess would stall all that overlaps the cache miss.
    #[inline(always)]
    pub(super) fn guess(&self, key: KeyHash) -> Resident<'_> {
        let [first, rest @ ..] = &self.0;
        rest.iter()
            .fold(first, |best, slot| select_unpredictable(slot.owner() == key, slot, best))
            .of(key)
    }
}

/// The key no longer lives in this slot, or does not yet.
pub(super) struct Moved;

#[derive(Clone, Copy)]
pub(super) struct Resident<'a> {
    pub(super) slot: &'a Slot,
    pub(super) owner: KeyHash,
}

impl Cell for Resident<'_> {
    type Gone = Moved;

    #[inline]
    fn atomic(&self) -> &AtomicU64 {
        &self.slot.word
    }

    #[inline]
    fn load(&self) -> Result<(Stored, Units), Moved> {
        loop {
            let word = self.slot.word();
            if word == VACANT || self.slot.owner() != self.owner {
                return Err(Moved);
            }
            // The key may have left and come back around the first load, which then read a
            // stranger's word. A write would fail on that, but a refusal would not notice.
            if self.slot.word() == word {
                return Ok((word, 0));
            }
        }
    }

    #[inline]
    fn salt(&self) -> u64 {
        self.owner.0
    }
}
