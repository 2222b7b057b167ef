//! The sizes of a table, and the arithmetic that takes a key to its block.

use std::hint::select_unpredictable;

use super::KeyHash;

/// How many slots share a cache line.
pub(super) const ROW: usize = 4;
/// A block of a large table has from this many rows to just under twice as many. With so many, a
/// block is full with a probability below 10^-9: see `docs/internals/memory.md`.
const FEWEST_ROWS: usize = 32;
/// A new table has no more slots than this, which take 64 KiB.
const FIRST_SLOTS: usize = 4_096;
/// A small table gets four slots a key, for shorter searches, until it has this many: 256 KiB.
const ROOMY_SLOTS: usize = 16_384;

/// How large a table starts, and how large it may get.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// How many slots each block has. Only a block that is the whole table may end in a short row.
    pub(crate) slots_a_block: usize,
    /// How many blocks the table starts with. It is a power of two.
    pub(crate) first_blocks: usize,
    /// How many blocks it may grow to. That is a power of two too.
    pub(crate) most_blocks: usize,
}

impl Shape {
    /// Each key gets 1.9 slots of 16 bytes. The rest of its 32 bytes pays for spills and locks.
    pub(crate) fn for_keys(max_keys: usize) -> Self {
        let roomy = max_keys.saturating_mul(4).min(ROOMY_SLOTS);
        let rows = (2 * max_keys - max_keys / 10).max(roomy) / ROW;
        let most_blocks = power_of_two_within(rows / FEWEST_ROWS);
        let slots_a_block = rows / most_blocks * ROW;
        let first_blocks = power_of_two_within(FIRST_SLOTS / slots_a_block).min(most_blocks);
        Self { slots_a_block, first_blocks, most_blocks }
    }
}

/// The largest power of two that is no more than `count`, and 1 for a count of 0.
fn power_of_two_within(count: usize) -> usize {
    1 << (count | 1).ilog2()
}

/// How many blocks a table has at one moment.
///
/// A table grows by one block at a time, which takes half the keys of one older block. This is
/// Litwin's linear hashing. With 6 blocks, for example, 0 and 1 have been split, and 2 is next:
///
/// | Block | 0 | 1 | 2 | 3 | 4 | 5 |
/// |---|---|---|---|---|---|---|
/// | Its keys' block bits end in | 000 | 001 | 10 | 11 | 100 | 101 |
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Blocks {
    count: u32,
    /// The block bits that the present doubling tells apart: `0b111` above. It follows from the count,
    /// and is kept beside it because every decision needs it.
    mask: u32,
}

impl Blocks {
    /// A table has fewer than 2^26 blocks, so the `count` fits.
    pub(super) fn new(count: usize) -> Self {
        Self { count: count as u32, mask: 2 * power_of_two_within(count) as u32 - 1 }
    }

    /// The form in which an atomic holds the count and the mask.
    pub(super) fn to_bits(self) -> u64 {
        u64::from(self.count) << 32 | u64::from(self.mask)
    }

    #[inline(always)]
    pub(super) fn from_bits(bits: u64) -> Self {
        Self { count: (bits >> 32) as u32, mask: bits as u32 }
    }

    #[inline(always)]
    pub(super) fn count(self) -> usize {
        self.count as usize
    }

    /// How many blocks there were when the present doubling began.
    #[inline(always)]
    pub(super) fn before_doubling(self) -> usize {
        self.mask as usize / 2 + 1
    }

    /// The number of the block that has `key`. It is below the count.
    #[inline(always)]
    pub(super) fn number_of(self, key: KeyHash) -> usize {
        let once_split = key.block_bits() & self.mask;
        let until_then = key.block_bits() & (self.mask / 2);
        select_unpredictable(once_split < self.count, once_split, until_then) as usize
    }

    /// The number of the block that is split next.
    #[inline(always)]
    pub(super) fn next_to_split(self) -> usize {
        self.count() - self.before_doubling()
    }

    /// How many blocks there will be just after block `number` is next split.
    #[inline(always)]
    pub(super) fn after_splitting(self, number: usize) -> usize {
        let half = self.before_doubling();
        let is_due_in_this_doubling = (self.next_to_split()..half).contains(&number);
        number + if is_due_in_this_doubling { half } else { 2 * half } + 1
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_new_block_takes_keys_from_the_block_that_is_split_and_from_no_other() {
        let keys = || (1..2_000).map(KeyHash);
        for count in 1..70 {
            let (before, after) = (Blocks::new(count), Blocks::new(count + 1));
            let moves: Vec<_> = keys()
                .map(|key| (before.number_of(key), after.number_of(key)))
                .filter(|(from, to)| from != to)
                .collect();
            assert!(!moves.is_empty());
            assert!(moves.iter().all(|it| *it == (before.next_to_split(), count)));

            for number in 0..count {
                let splits_it = |later: &usize| Blocks::new(*later).next_to_split() == number;
                assert_eq!(before.after_splitting(number), (count..).find(splits_it).unwrap() + 1);
            }
        }
    }

    #[test]
    fn every_size_has_room_and_rows_that_a_spill_can_count() {
        for max_keys in (1..20_000).chain((1..1 << 30).step_by(99_991)).chain([1 << 30]) {
            let Shape { slots_a_block, first_blocks, most_blocks } = Shape::for_keys(max_keys);
            assert!(slots_a_block * most_blocks >= max_keys * 184 / 100, "{max_keys}");
            assert!(slots_a_block < 2 * FEWEST_ROWS * ROW);
            assert!(slots_a_block * first_blocks <= FIRST_SLOTS);
        }
    }
}
