//! How a table grows: a new block takes half the keys of an old one.
//!
//! A split takes a few microseconds, and the insertion that finds a block crowded does it. The memory
//! that the table had stays in use. A call splits more than one block only if its own is full before its
//! turn, which random hashes make very rare.

use std::sync::{PoisonError, TryLockError};

use super::{
    KeyHash, Reach, Resident, Table,
    shape::Blocks,
    slot::{Bits, Slot},
};
use crate::base::sync::MutexGuard;

/// A block is crowded once over so many eighths of its slots are needed. A fuller table has more keys
/// outside their home rows, and an emptier one leaves the cache sooner.
const CROWDED_EIGHTHS: usize = 5;

/// Allocates whatever must go with so many slots in all, and says whether there was memory.
pub(crate) type Provide<'a> = &'a dyn Fn(usize) -> bool;

/// A block that can still be split, as the count of blocks that there will be when it has been.
#[derive(Clone, Copy)]
pub(crate) struct Split(usize);

impl Table {
    /// The next split of the block that has `key`, unless that block is as small a part of the
    /// table as it can be.
    #[inline]
    pub(crate) fn next_split(&self, key: KeyHash) -> Option<Split> {
        let blocks = self.blocks();
        let after = blocks.after_splitting(blocks.number_of(key));
        (after <= self.memory.shape().most_blocks).then_some(Split(after))
    }

    /// Adds one block if the block of `key` is crowded with keys that are needed. Call it, with no lock
    /// held, when `key` has found its home row full.
    ///
    /// Blocks are split in order, so this one may have to ask again. The fuller the blocks are, the
    /// more keys find their home row full, and so the table keeps up with any flood.
    #[inline(never)]
    pub(crate) fn grow_if_crowded(
        &self,
        key: KeyHash,
        mut is_needed: impl FnMut(Resident<'_>) -> bool,
        provide: Provide<'_>,
    ) {
        let Some(Split(after)) = self.next_split(key) else { return };
        let block = self.memory.block(self.blocks().number_of(key));
        let roomy = self.memory.shape().slots_a_block * CROWDED_EIGHTHS / 8;
        // Counting the keys is cheap. Judging one may be a cache miss.
        let mut needed = block.residents().filter(|resident| is_needed(*resident));
        if block.residents().count() <= roomy || needed.nth(roomy).is_none() {
            return;
        }
        let growing = match self.growing.try_lock() {
            Ok(growing) => growing,
            Err(TryLockError::Poisoned(growing)) => growing.into_inner(),
            Err(TryLockError::WouldBlock) => return,
        };
        if self.blocks().count() < after {
            self.add_block(&growing, provide);
        }
    }

    /// Grows until `split` has been made, for a block that has no free slot at all. Call it with no
    /// lock held. It returns `false` if memory runs out first.
    #[cold]
    pub(crate) fn grow_through(&self, Split(after): Split, provide: Provide<'_>) -> bool {
        let growing = self.hold_growth();
        while self.blocks().count() < after {
            if !self.add_block(&growing, provide) {
                return false;
            }
        }
        true
    }

    /// Takes the lock for growing. No key is between two blocks while it is held.
    pub(super) fn hold_growth(&self) -> MutexGuard<'_, ()> {
        // No code of a user's runs under the lock, so the table is whole whatever has panicked.
        self.growing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Splits the block whose turn it is, and returns whether there was memory for that.
    fn add_block(&self, _growing: &MutexGuard<'_, ()>, provide: Provide<'_>) -> bool {
        let before = self.blocks();
        let old = before.next_to_split();
        let new = before.count();
        let begins_a_doubling = old == 0;
        if begins_a_doubling && !provide(self.memory.slots_with(new)) {
            return false;
        }
        if !self.memory.has_block(new) && self.memory.add_segment(new).is_none() {
            return false;
        }
        // A page fault can take milliseconds. It comes now, while no key has to wait for it.
        self.memory.block(new).touch();
        let _inserting = self.lock_block(old);
        self.split(old, new);
        true
    }

    /// Moves the keys of block `old` that belong in block `new`, and counts that block.
    ///
    /// The order is what lets a search go without a lock. Until the new block is counted, a search
    /// goes to the old one and finds each key there, if only as `MOVING`. A search that finds the
    /// key gone from there is sure to see the new count.
    fn split(&self, old: usize, new: usize) {
        let from = self.memory.block(old);
        let to = self.memory.block(new);
        let after = Blocks::new(new + 1);
        for Resident { slot, owner } in from.residents() {
            if after.number_of(owner) == new {
                let neighbourhood = to.around(owner);
                let place = neighbourhood.first_free(Reach::WholeBlock, |_| None);
                neighbourhood.fill(&place.expect("both blocks have one size"), slot.begin_move());
            }
        }
        self.memory.count_block(new);
        from.slots().filter(|slot| slot.bits() == Bits::MOVING).for_each(Slot::end_move);
    }
}
