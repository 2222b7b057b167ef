//! A few dozen rows of slots. A key lives in its *home* row if that has room, and otherwise in a
//! later row of the same block. After the last row comes the first.

use super::{
    KeyHash, hint,
    shape::ROW,
    slot::{Bits, Resident, Slot},
    spill::{Spill, Spills},
};
use crate::base::sync::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub(super) slots: &'a [[AtomicU64; 2]],
    pub(super) spills: Spills<'a>,
}

impl<'a> Block<'a> {
    #[inline(always)]
    fn rows(self) -> usize {
        self.slots.len().div_ceil(ROW)
    }

    pub(super) fn slots(self) -> impl Iterator<Item = Slot<'a>> {
        self.slots.iter().map(Slot)
    }

    pub(super) fn residents(self) -> impl Iterator<Item = Resident<'a>> {
        self.slots().filter_map(Slot::resident)
    }

    /// This block, as `key` searches it.
    #[inline(always)]
    pub(super) fn around(self, key: KeyHash) -> Neighbourhood<'a> {
        Neighbourhood { block: self, key, home: key.home_among(self.rows()) }
    }

    /// Makes the system supply the pages of a block that has never been used.
    pub(super) fn touch(self) {
        // Relaxed: the block is in nobody's reach yet, and the words are zero already.
        for slot in [self.slots.first(), self.slots.last()].into_iter().flatten() {
            slot[0].store(0, Relaxed);
        }
        if let Some(spill) = self.spills.0.first() {
            spill.store(0, Relaxed);
        }
    }
}

/// How far a search for a slot goes.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    /// The key's home row, and the next.
    Near,
    WholeBlock,
}

/// What a search for a key has found.
pub(super) enum Lookup<'a> {
    Found(Resident<'a>),
    /// The key is on its way to a new block.
    Moving,
    Absent,
}

/// The key that lives in a slot, and the bits by which it was judged.
#[derive(Clone, Copy)]
pub(crate) struct Occupant<'a> {
    pub(crate) resident: Resident<'a>,
    pub(crate) bits: Bits,
}

/// A slot that a new key could have.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    slot: Slot<'a>,
    /// How many rows the slot is from the new key's home row.
    rows_on: usize,
    /// The key that must be evicted first, unless the slot is unused.
    pub(crate) occupant: Option<Occupant<'a>>,
}

impl Candidate<'_> {
    #[inline(always)]
    pub(crate) fn is_at_home(&self) -> bool {
        self.rows_on == 0
    }
}

/// The slots in which one key may live, from its home row on.
#[derive(Clone, Copy)]
pub(crate) struct Neighbourhood<'a> {
    block: Block<'a>,
    key: KeyHash,
    home: usize,
}

impl<'a> Neighbourhood<'a> {
    #[inline(always)]
    fn row(&self, rows_on: usize) -> impl Iterator<Item = Slot<'a>> + Clone + use<'a> {
        let row = self.home + rows_on;
        let rows = self.block.rows();
        let wrapped = if row < rows { row } else { row - rows };
        let from_the_row_on = &self.block.slots[ROW * wrapped..];
        from_the_row_on.iter().take(ROW).map(Slot)
    }

    /// Starts to fetch what a search reads if the key is not in its home row.
    #[inline(always)]
    pub(super) fn prefetch_further(&self) {
        if let Some(slot) = self.row(1).next() {
            hint::prefetch(slot.0);
        }
        hint::prefetch(self.block.spills.0);
    }

    #[inline(always)]
    pub(super) fn look_up(&self) -> Lookup<'a> {
        let reach = self.block.spills.get(self.home).reach_for(self.key);
        for rows_on in 0..reach + 1 {
            for slot in self.row(rows_on).filter(|slot| slot.owner() == self.key) {
                match slot.bits() {
                    // The key has just lost this slot, or has yet to get it.
                    Bits::VACANT => {}
                    Bits::MOVING => return Lookup::Moving,
                    _ => return Lookup::Found(slot.of(self.key)),
                }
            }
        }
        Lookup::Absent
    }

    /// The keys in the home row.
    pub(crate) fn nearest(&self) -> impl Iterator<Item = Resident<'a>> + use<'a> {
        self.row(0).filter_map(Slot::resident)
    }

    #[inline(always)]
    fn rows_within(&self, reach: Reach) -> usize {
        match reach {
            Reach::Near => self.block.rows().min(2),
            Reach::WholeBlock => self.block.rows(),
        }
    }

    /// A slot in the first row that has a free one. An unused slot comes before one whose resident
    /// can go. For such a resident, `can_go` gives the bits by which it has judged.
    #[inline(always)]
    pub(crate) fn first_free(
        &self,
        reach: Reach,
        mut can_go: impl FnMut(Resident<'a>) -> Option<Bits>,
    ) -> Option<Candidate<'a>> {
        for rows_on in 0..self.rows_within(reach) {
            let row = self.row(rows_on);
            if let Some(slot) = row.clone().find(|slot| slot.owner() == KeyHash::NONE) {
                return Some(Candidate { slot, rows_on, occupant: None });
            }
            for resident in row.filter_map(Slot::resident) {
                if let Some(bits) = can_go(resident) {
                    let occupant = Some(Occupant { resident, bits });
                    return Some(Candidate { slot: resident.slot, rows_on, occupant });
                }
            }
        }
        None
    }

    /// The slot of the resident that is worth least. `judge` gives a resident's bits and their
    /// worth, or `None` if the resident has gone.
    pub(crate) fn least<W: Ord>(
        &self,
        reach: Reach,
        mut judge: impl FnMut(Resident<'a>) -> Option<(Bits, W)>,
    ) -> Option<Candidate<'a>> {
        let mut least: Option<(Candidate<'a>, W)> = None;
        for rows_on in 0..self.rows_within(reach) {
            for resident in self.row(rows_on).filter_map(Slot::resident) {
                let Some((bits, worth)) = judge(resident) else { continue };
                if least.as_ref().is_none_or(|(_, less)| worth < *less) {
                    let occupant = Some(Occupant { resident, bits });
                    least = Some((Candidate { slot: resident.slot, rows_on, occupant }, worth));
                }
            }
        }
        least.map(|(place, _)| place)
    }

    /// Moves the key into a `place` that is unused by now. The caller holds the block's lock.
    #[inline(always)]
    pub(super) fn fill(&self, place: &Candidate<'_>, bits: Bits) {
        // The spill comes first, so that every search finds the key from the moment that it has bits.
        if !place.is_at_home() {
            let spill = self.present_spill().with(self.key, place.rows_on);
            self.block.spills.set(self.home, spill);
        }
        place.slot.fill(self.key, bits);
    }

    /// The home row's spill, without the keys that have gone since it was last written.
    fn present_spill(&self) -> Spill {
        let mut spill = Spill::default();
        for rows_on in 1..=self.block.spills.get(self.home).reach() {
            for Resident { owner, .. } in self.row(rows_on).filter_map(Slot::resident) {
                if owner.home_among(self.block.rows()) == self.home {
                    spill = spill.with(owner, rows_on);
                }
            }
        }
        spill
    }
}
