//! What a row knows of its keys that had to go to a later row.

use super::KeyHash;
use crate::base::sync::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

const BITS: usize = 16;
/// How many rows have their spills in one atomic.
pub(super) const SPILLS_A_WORD: usize = 64 / BITS;
/// The bits for the reach. A block has fewer than 64 rows.
const REACH_BITS: u32 = 6;
const REACH_MASK: u16 = (1 << REACH_BITS) - 1;
const FILTER_BITS: u32 = BITS as u32 - REACH_BITS;

/// The keys whose home is one row, and which live in later ones. With it, most searches for an
/// absent key read one row. It may still tell of a key that has gone.
///
/// ```text
/// 15          6 5     0
/// [  filter   ][ reach ]
/// ```
///
/// Each such key sets one bit of the filter. The reach is how many rows on the furthest one lives.
#[derive(Clone, Copy, Default)]
pub(super) struct Spill(u16);

impl Spill {
    #[inline(always)]
    fn filter_bit(key: KeyHash) -> u16 {
        let among_the_bits = (u32::from((key.0 >> 32) as u16) * FILTER_BITS) >> u16::BITS;
        1 << (REACH_BITS + among_the_bits)
    }

    #[inline(always)]
    pub(super) fn reach(self) -> usize {
        usize::from(self.0 & REACH_MASK)
    }

    /// How many rows beyond its home `key` may be.
    #[inline(always)]
    pub(super) fn reach_for(self, key: KeyHash) -> usize {
        if self.0 & Self::filter_bit(key) == 0 { 0 } else { self.reach() }
    }

    /// This spill, and a `key` that lives `rows_on` from its home.
    pub(super) fn with(self, key: KeyHash, rows_on: usize) -> Self {
        let filter = (self.0 & !REACH_MASK) | Self::filter_bit(key);
        Self(filter | self.reach().max(rows_on) as u16)
    }
}

/// The spills of one block's rows.
#[derive(Clone, Copy)]
pub(super) struct Spills<'a>(pub(super) &'a [AtomicU64]);

impl Spills<'_> {
    #[inline(always)]
    pub(super) fn get(self, row: usize) -> Spill {
        // Acquire pairs with `set`. Who finds that a key has left the spill also finds what was
        // done before it left: its move to a new block, or its use in a shared word.
        let word = self.0[row / SPILLS_A_WORD].load(Acquire);
        Spill((word >> (row % SPILLS_A_WORD * BITS)) as u16)
    }

    /// Replaces the spill of `row`. The caller holds the block's lock, so nobody else writes the
    /// word meanwhile.
    pub(super) fn set(self, row: usize, spill: Spill) {
        let word = &self.0[row / SPILLS_A_WORD];
        let shift = row % SPILLS_A_WORD * BITS;
        let others = word.load(Relaxed) & !(u64::from(u16::MAX) << shift);
        word.store(others | u64::from(spill.0) << shift, Release);
    }
}
