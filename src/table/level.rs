//! One array of slots. A key lives in one of a few that lie together.

use std::hint::select_unpredictable;

use super::{
    KeyHash, hint,
    slot::{Resident, Slot},
};
use crate::sync::{self, AtomicU64};

/// How many slots share a cache line.
pub(crate) const ROW: usize = 4;
const ROW_WORDS: usize = 2 * ROW;

pub(super) struct Level {
    words: Box<[AtomicU64]>,
    /// The word that begins a cache line. An allocator that aligns memory must also write the zeros.
    first: usize,
    /// How many rows a key's slots may start at.
    homes: usize,
    probes: usize,
}

impl Level {
    /// A key may live in `probes` slots. `None` means that there is no memory.
    pub(super) fn new(slots: usize, probes: usize) -> Option<Self> {
        // A model must use the same slots in each run.
        let (rows, spare) = (slots.div_ceil(ROW), if cfg!(loom) { 0 } else { ROW_WORDS - 1 });
        let mut words = sync::zeroed(rows.checked_mul(ROW_WORDS)? + spare)?;
        hint::use_huge_pages(&mut words);
        let (first, probes) = (words.as_ptr().align_offset(64).min(spare), probes.min(slots));
        Some(Self { words, first, homes: rows - probes.div_ceil(ROW) + 1, probes })
    }

    pub(super) fn slots(&self) -> impl ExactSizeIterator<Item = Slot<'_>> {
        let len = (self.homes - 1 + self.probes.div_ceil(ROW)) * ROW;
        self.slots_from(0)[..len].iter().map(Slot)
    }

    #[inline(always)]
    fn slots_from(&self, row: usize) -> &[[AtomicU64; 2]] {
        self.words[self.first + row * ROW_WORDS..].as_chunks().0
    }

    #[inline]
    pub(super) fn neighbourhood(&self, key: KeyHash) -> impl Iterator<Item = Slot<'_>> {
        self.slots_from(key.among(self.homes))[..self.probes].iter().map(Slot)
    }

    /// The slot is chosen without a branch: a wrong guess would stall all that overlaps the cache
    /// miss.
    #[inline(always)]
    pub(super) fn guess(&self, key: KeyHash) -> Resident<'_> {
        let row = &self.slots_from(key.among(self.homes))[..ROW];
        let choose = |best, slot| select_unpredictable(Slot(slot).owner() == key, slot, best);
        Slot(row[1..].iter().fold(&row[0], choose)).of(key)
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, key: KeyHash, nth: usize) {
        let word = self.first + (key.among(self.homes) + nth) * ROW_WORDS;
        self.words.get(word).into_iter().for_each(hint::prefetch);
    }
}
