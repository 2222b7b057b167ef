//! Where a table's blocks lie, and how many there are. Memory is added as the table grows, and none is
//! freed or moved, so a stalled reader may always look.

use std::sync::atomic::AtomicPtr;

use super::{
    KeyHash,
    block::Block,
    hint,
    shape::{Blocks, ROW, Shape},
    spill::{SPILLS_A_WORD, Spills},
};
use crate::base::sync::{
    self, AtomicU64, OnceLock,
    Ordering::{Acquire, Relaxed, Release},
};

/// A slot is two words.
const WORDS_A_ROW: usize = 2 * ROW;
const CACHE_LINE_BYTES: usize = 64;
/// How many different numbers [`doubling_of`] can give.
const DOUBLINGS: usize = u32::BITS as usize;
/// One allocation serves so many doublings. The system supplies its pages only as blocks are put in use,
/// and it can give huge pages only to the inside of a large allocation.
const DOUBLINGS_A_SEGMENT: usize = 3;

pub(super) type Row = [[AtomicU64; 2]; ROW];

/// One allocation, which has the blocks of a few doublings.
struct Segment {
    first_block: usize,
    words: Box<[AtomicU64]>,
    /// The first word that begins a cache line. An allocator that aligned the memory would also have
    /// to write its zeros, which stalls a large table for milliseconds.
    first_word: usize,
    spills: Box<[AtomicU64]>,
}

/// Which doubling of the table brings this block. The first brings blocks 0 and 1, and the next 2 and 3.
#[inline(always)]
fn doubling_of(block: usize) -> usize {
    (block as u32 | 1).ilog2() as usize
}

pub(super) struct Memory {
    /// The [`Blocks`] that are in use. Their count only rises, and each of them has its segment.
    blocks: AtomicU64,
    shape: Shape,
    rows_a_block: usize,
    /// For each doubling, where the table's first row would be if all rows before its segment lay right
    /// in front of that. Relaxed, and not loom's: `blocks` publishes them, with the segments.
    origins: [AtomicPtr<Row>; DOUBLINGS],
    /// The allocations, of which the largest comes first.
    segments: Box<[OnceLock<Segment>]>,
    last_doubling: usize,
}

impl Memory {
    /// Allocates the first blocks. `None` means that there is no memory for them.
    pub(super) fn new(shape: Shape) -> Option<Self> {
        // With any other shape, a segment would not have all the blocks that `home_row` takes it to have.
        assert!(shape.slots_a_block > 0 && shape.most_blocks.is_power_of_two());
        assert!((1..=shape.most_blocks).contains(&shape.first_blocks));
        let last_doubling = doubling_of(shape.most_blocks - 1);
        let memory = Self {
            blocks: AtomicU64::new(Blocks::new(shape.first_blocks).to_bits()),
            shape,
            rows_a_block: shape.slots_a_block.div_ceil(ROW),
            origins: Default::default(),
            segments: (0..=last_doubling / DOUBLINGS_A_SEGMENT).map(|_| OnceLock::new()).collect(),
            last_doubling,
        };
        for number in 0..shape.first_blocks {
            if !memory.has_block(number) {
                memory.add_segment(number)?;
            }
        }
        Some(memory)
    }

    #[inline(always)]
    pub(super) fn shape(&self) -> Shape {
        self.shape
    }

    #[inline(always)]
    pub(super) fn blocks(&self) -> Blocks {
        // Acquire pairs with `count_block`: who counts a block sees the keys that were moved there.
        Blocks::from_bits(self.blocks.load(Acquire))
    }

    /// Puts the next block, whose `number` this is, in use.
    pub(super) fn count_block(&self, number: usize) {
        assert!(self.has_block(number) && number == self.blocks().count());
        self.blocks.store(Blocks::new(number + 1).to_bits(), Release);
    }

    #[inline(always)]
    fn segment_of(&self, block: usize) -> usize {
        (self.last_doubling - doubling_of(block)) / DOUBLINGS_A_SEGMENT
    }

    /// One above the last block of a segment.
    fn end_of(&self, segment: usize) -> usize {
        self.shape.most_blocks >> (segment * DOUBLINGS_A_SEGMENT)
    }

    /// How many slots there will be at the end of the doubling that brings block `number`.
    pub(super) fn slots_with(&self, number: usize) -> usize {
        (2 << doubling_of(number)).min(self.shape.most_blocks) * self.shape.slots_a_block
    }

    pub(super) fn has_block(&self, number: usize) -> bool {
        number < self.shape.most_blocks && self.segments[self.segment_of(number)].get().is_some()
    }

    /// Allocates the segment that has block `number`. `None` means that there is no memory.
    pub(super) fn add_segment(&self, number: usize) -> Option<()> {
        let index = self.segment_of(number);
        let end = self.end_of(index);
        let first_block = if index + 1 < self.segments.len() { self.end_of(index + 1) } else { 0 };
        let blocks = end - first_block;
        // A model must use the same slots in each run.
        let spare = if cfg!(loom) { 0 } else { WORDS_A_ROW - 1 };
        let len = blocks.checked_mul(self.rows_a_block * WORDS_A_ROW)?;
        let mut words = sync::zeroed(len.checked_add(spare)?)?;
        hint::use_huge_pages(&mut words);
        let first_word = words.as_ptr().align_offset(CACHE_LINE_BYTES).min(spare);
        let spills = sync::zeroed(blocks * self.spill_words_a_block())?;

        let segment =
            self.segments[index].get_or_init(|| Segment { first_block, words, first_word, spills });
        let first_row = segment.words[segment.first_word..].as_ptr().cast::<Row>();
        let origin = first_row.wrapping_sub(first_block * self.rows_a_block);
        for place in &self.origins[doubling_of(first_block)..=doubling_of(end - 1)] {
            place.store(origin.cast_mut(), Relaxed);
        }
        Some(())
    }

    #[inline(always)]
    fn spill_words_a_block(&self) -> usize {
        self.rows_a_block.div_ceil(SPILLS_A_WORD)
    }

    #[inline(always)]
    pub(super) fn block(&self, number: usize) -> Block<'_> {
        let segment = self.segments[self.segment_of(number)].get();
        let Segment { first_block, words, first_word, spills } =
            segment.expect("a block has its memory before it is counted");
        let index = number - first_block;
        let words = &words[first_word + index * self.rows_a_block * WORDS_A_ROW..];
        Block {
            slots: &words.as_chunks().0[..self.shape.slots_a_block],
            spills: Spills(&spills[index * self.spill_words_a_block()..]),
        }
    }

    /// The home row of `key`. This is all that most decisions need of the table.
    #[inline(always)]
    #[allow(unsafe_code, reason = "the checks of `block` would add a tenth to a decision")]
    pub(super) fn home_row(&self, key: KeyHash) -> &Row {
        let block = self.blocks().number_of(key);
        let row = block * self.rows_a_block + key.home_among(self.rows_a_block);
        let origin = self.origins[doubling_of(block)].load(Relaxed);
        // SAFETY: `number_of` is below the count of blocks. A block is counted only after its segment and
        // that segment's origin are stored, and the load of the count has acquired both. The home is below
        // `rows_a_block`, so the row is one of that segment's. Its words live as long as `self`, and
        // are only ever shared. A `Row` is eight of them.
        unsafe { &*origin.wrapping_add(row) }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::ptr;

    use super::*;

    #[test]
    fn a_home_row_is_the_one_that_its_block_has() {
        for (slots_a_block, most_blocks) in [(4, 1), (8, 2), (132, 64)] {
            let memory =
                Memory::new(Shape { slots_a_block, first_blocks: 1, most_blocks }).unwrap();
            for next in 1..=most_blocks {
                for key in (1..2_000).map(KeyHash::mixed) {
                    let block = memory.block(memory.blocks().number_of(key));
                    let first_slot = ROW * key.home_among(slots_a_block / ROW);
                    assert!(ptr::eq(&memory.home_row(key)[..], &block.slots[first_slot..][..ROW]));
                }
                if next < most_blocks {
                    assert!(memory.has_block(next) || memory.add_segment(next).is_some());
                    memory.count_block(next);
                }
            }
        }
    }
}
