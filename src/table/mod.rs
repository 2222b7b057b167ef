//! Slots by hash, in memory that grows to a ceiling. It knows nothing of what the slots hold.
//!
//! A table is a list of *blocks*, a block is a few dozen *rows*, and a row is the four *slots* of one
//! cache line. A key's hash chooses its block and its home row, where nearly every key is found.
//!
//! Finding a key takes no lock. Giving a slot to a key takes the lock of its block. A slot whose
//! value is worth nothing is reused in place, so nothing has to sweep.

mod block;
mod growth;
mod hash;
mod hint;
mod memory;
mod shape;
mod slot;
mod spill;
mod values;

use std::{hint::select_unpredictable, ops::Deref, sync::PoisonError};

pub use self::hash::KeyHasher;
use self::{block::Lookup, memory::Memory, shape::Blocks, slot::Slot};
pub(crate) use self::{
    block::{Candidate, Neighbourhood, Occupant, Reach},
    growth::Split,
    hash::{KeyHash, random_seed},
    hint::{prefetch, use_huge_pages},
    shape::Shape,
    slot::{Bits, Resident},
    values::{Value, Values, Worth},
};
use crate::base::sync::{Mutex, MutexGuard};

/// The most locks that a table has. In a larger table, several blocks have the same lock.
const MAX_LOCKS: usize = 1_024;

pub(crate) struct Table {
    memory: Memory,
    /// Each lock guards the owners and the spills of some blocks. The length is a power of two.
    locks: Box<[Mutex<()>]>,
    /// Whoever adds a block holds this, and takes it before the lock of any block.
    growing: Mutex<()>,
}

impl Table {
    /// An empty table. `None` means that there is no memory for its first blocks.
    pub(crate) fn new(shape: Shape) -> Option<Self> {
        Some(Self {
            memory: Memory::new(shape)?,
            locks: (0..shape.most_blocks.min(MAX_LOCKS)).map(|_| Mutex::default()).collect(),
            growing: Mutex::default(),
        })
    }

    #[inline(always)]
    fn blocks(&self) -> Blocks {
        self.memory.blocks()
    }

    /// How many slots the table has, once any doubling that is under way has ended.
    pub(crate) fn slots(&self) -> usize {
        self.memory.slots_with(self.blocks().count() - 1)
    }

    /// How many slots the table has at its ceiling.
    pub(crate) fn most_slots(&self) -> usize {
        self.memory.shape().slots_a_block * self.memory.shape().most_blocks
    }

    /// The slot of `key`, if that is in its home row. Otherwise it is another slot of that row, and
    /// the caller finds out when it loads it: see [`Resident::has`].
    ///
    /// The slot is chosen without a branch. A wrong prediction would stall all the work that
    /// overlaps the row's cache miss.
    #[inline(always)]
    pub(crate) fn guess(&self, key: KeyHash) -> Resident<'_> {
        let row = self.memory.home_row(key);
        let mut best = &row[0];
        for slot in &row[1..] {
            best = select_unpredictable(Slot(slot).owner() == key, slot, best);
        }
        Slot(best).of(key)
    }

    /// Starts to fetch the home row of `key`.
    #[inline(always)]
    pub(crate) fn prefetch(&self, key: KeyHash) {
        prefetch(self.memory.home_row(key));
    }

    /// Starts to fetch what is needed if `key` is not in its home row.
    #[inline(always)]
    pub(crate) fn prefetch_further(&self, key: KeyHash) {
        self.neighbourhood(key).prefetch_further();
    }

    /// The number of the block that has `key`, until the table next grows.
    pub(crate) fn block_of(&self, key: KeyHash) -> usize {
        self.blocks().number_of(key)
    }

    /// The slots in which `key` may live, until the table next grows.
    #[inline(always)]
    pub(crate) fn neighbourhood(&self, key: KeyHash) -> Neighbourhood<'_> {
        self.memory.block(self.blocks().number_of(key)).around(key)
    }

    /// The slot that `key` had at some moment of this call. It takes no lock, unless the key is
    /// being moved: then it waits for that split to end.
    #[inline]
    pub(crate) fn find(&self, key: KeyHash) -> Option<Resident<'_>> {
        loop {
            let number = self.blocks().number_of(key);
            match self.memory.block(number).around(key).look_up() {
                Lookup::Found(resident) => return Some(resident),
                // The split holds this lock, so taking it waits for the move to end.
                Lookup::Moving => drop(self.lock_block(number)),
                Lookup::Absent if self.blocks().number_of(key) == number => return None,
                // A whole split came between the two counts, and may have taken the key away.
                Lookup::Absent => {}
            }
        }
    }

    /// Takes the lock of the block that has `key`, which is the right to insert it. Look for the
    /// key again once the lock is held.
    #[inline]
    pub(crate) fn lock(&self, key: KeyHash) -> Inserting<'_> {
        loop {
            let number = self.blocks().number_of(key);
            let guard = self.lock_block(number);
            // A split needs this lock, so from here on the key's block stays the same.
            if self.blocks().number_of(key) == number {
                let neighbourhood = self.memory.block(number).around(key);
                return Inserting { neighbourhood, _guard: guard };
            }
        }
    }

    #[inline]
    fn lock_block(&self, number: usize) -> MutexGuard<'_, ()> {
        // Only a user's clock can panic under the lock, and no slot is half taken when it runs.
        self.locks[number & (self.locks.len() - 1)].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many locks the table has.
    pub(crate) fn locks(&self) -> usize {
        self.locks.len()
    }

    /// Returns once every insertion that began before this call has ended.
    pub(crate) fn wait_for_insertions(&self) {
        (0..self.locks.len()).for_each(|number| drop(self.lock_block(number)));
    }

    /// Visits every key that is resident throughout, while the table may grow. A key that moves
    /// meanwhile may be visited twice, and a slot that it has left does not load.
    pub(crate) fn walk(&self, mut visit: impl FnMut(Resident<'_>)) {
        let mut walked = 0;
        loop {
            // Keys move only to new blocks. So a key that the walk has missed is in a block that it
            // has yet to reach, as soon as the split that is under way has ended.
            let growing = self.hold_growth();
            let blocks = self.blocks().count();
            drop(growing);
            if walked == blocks {
                return;
            }
            for number in walked..blocks {
                self.memory.block(number).residents().for_each(&mut visit);
            }
            walked = blocks;
        }
    }

    /// For how many keys `counts` is true, judging by about `sample` slots, or by all if there are
    /// no more.
    pub(crate) fn estimate(
        &self,
        sample: usize,
        mut counts: impl FnMut(Resident<'_>) -> bool,
    ) -> usize {
        let blocks = self.blocks();
        // Before the present doubling, each block had an equal part of all hashes. It still has,
        // together with the block that was split from it.
        let parts = blocks.before_doubling();
        let sampled = sample.div_ceil(self.memory.shape().slots_a_block).min(parts);
        let numbers = (0..sampled).chain(parts..blocks.count().min(parts + sampled));
        let residents = numbers.flat_map(|number| self.memory.block(number).residents());
        let found = residents.filter(|resident| counts(*resident)).count();
        (found as u64 * parts as u64 / sampled as u64) as usize
    }
}

/// The lock of one key's block.
pub(crate) struct Inserting<'a> {
    neighbourhood: Neighbourhood<'a>,
    _guard: MutexGuard<'a, ()>,
}

impl<'a> Deref for Inserting<'a> {
    type Target = Neighbourhood<'a>;

    #[inline(always)]
    fn deref(&self) -> &Neighbourhood<'a> {
        &self.neighbourhood
    }
}

impl Inserting<'_> {
    /// Whether the key is still absent. If so, it stays absent while this is held.
    #[inline(always)]
    pub(crate) fn is_absent(&self) -> bool {
        matches!(self.neighbourhood.look_up(), Lookup::Absent)
    }

    /// Takes its slot from a key of this block, unless its bits have changed since they were judged.
    #[inline(always)]
    pub(crate) fn evict(&self, occupant: Occupant<'_>) -> bool {
        occupant.resident.slot.evict(occupant.bits)
    }

    /// Moves the key into `place`, whose occupant has been evicted.
    #[inline(always)]
    pub(crate) fn fill(&self, place: &Candidate<'_>, bits: Bits) {
        self.neighbourhood.fill(place, bits);
    }
}
