//! What a rolling window has used, and when.

use super::windows::Windows;
use crate::base::{Nanos, Units};

/// The most entries that a log can have. One period overlaps 33 slices.
pub(crate) const FULL: usize = 33;
/// A limit up to this needs no more entries than this, and its log is kept in less memory.
const SHORT: usize = 5;

const MICRO: Nanos = Nanos(1_000);
/// The bits for the units of an exact entry. Its age, in microseconds, takes the other 46.
const EXACT_BITS: u32 = 18;
/// The bits for the units of a sliced entry. With so many, the sum of all entries fits in 64 bits
/// too.
const SLICED_BITS: u32 = 57;
/// An exact log holds less than this in all, so any of its entries can be merged.
pub(super) const EXACT_ROOM: Units = 1 << EXACT_BITS;

/// The length of 64 slices. A restored use may be from before time began, so it is dated this much
/// later while it is added to a log.
pub(super) fn two_periods(slices: &Windows) -> Nanos {
    slices.period.times(64)
}

/// A list of entries, from the oldest on. Each entry has an age in ticks in its high bits, and a
/// number of units in its low bits.
///
/// A tick is a microsecond, or in a *sliced* log 1/32 of the period. A use is dated at the end of
/// its tick.
#[derive(Clone, Copy)]
pub(crate) struct Log {
    /// The tick that ages count from. It never goes back, though the clock may.
    newest: u64,
    pub(super) is_sliced: bool,
    len: usize,
    entries: [u64; FULL],
    /// Whether this log differs from the one that is stored.
    pub(crate) is_edited: bool,
}

impl Log {
    pub(crate) const EMPTY: Self =
        Self { newest: 0, is_sliced: false, len: 0, entries: [0; FULL], is_edited: false };

    /// How many entries this log may have under `limit`.
    #[inline]
    pub(crate) fn room(&self, limit: Units) -> usize {
        if limit <= SHORT as Units && self.len <= SHORT { SHORT } else { FULL }
    }

    /// All but the entries, as one number.
    ///
    /// ```text
    ///  63      7      6      5     0
    /// [ newest  | is_sliced |  len  ]
    /// ```
    #[inline]
    pub(crate) fn head(&self) -> u64 {
        (self.newest << 7) + (u64::from(self.is_sliced) << 6) + self.len as u64
    }

    #[inline]
    pub(crate) fn entries(&self) -> &[u64] {
        &self.entries[..self.len]
    }

    /// Takes in a [`Log::head`], which may be torn, and gives the entries that are to be filled.
    #[inline]
    pub(crate) fn restore(&mut self, head: u64) -> &mut [u64] {
        self.newest = head >> 7;
        self.is_sliced = head & (1 << 6) != 0;
        self.is_edited = false;
        self.len = (head as usize % 64).min(FULL);
        &mut self.entries[..self.len]
    }

    #[inline]
    fn unit_bits(&self) -> u32 {
        if self.is_sliced { SLICED_BITS } else { EXACT_BITS }
    }

    #[inline]
    fn max_units(&self) -> Units {
        (1 << self.unit_bits()) - 1
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn units(&self, index: usize) -> Units {
        self.entries[index] & self.max_units()
    }

    /// The units of the entries from `first` on.
    #[inline]
    pub(super) fn units_from(&self, first: usize) -> Units {
        self.entries()[first..].iter().map(|entry| entry & self.max_units()).sum()
    }

    #[inline]
    fn tick(&self, slices: &Windows) -> Nanos {
        if self.is_sliced { slices.period } else { MICRO }
    }

    /// The time that is `span` after that of entry `index`. A restored entry may be from before
    /// time began.
    #[inline]
    pub(super) fn after(&self, span: Nanos, index: usize, slices: &Windows) -> Nanos {
        let tick = self.tick(slices).0;
        let age = self.entries[index] >> self.unit_bits();
        // Only slices have edges, which a restore can move.
        let head_start = if self.is_sliced { slices.head_start } else { 0 };
        let after_the_newest = (self.newest * tick + span.0).saturating_add_signed(-head_start);
        Nanos(after_the_newest).since(Nanos(age * tick))
    }

    /// Makes ages count from `tick`, if that is later.
    #[inline]
    fn age_to(&mut self, tick: u64) {
        if tick > self.newest {
            let older = (tick - self.newest).wrapping_shl(self.unit_bits());
            self.entries[..self.len].iter_mut().for_each(|entry| *entry += older);
            self.newest = tick;
        }
    }

    /// Dates every entry earlier by `span`, which is whole slices.
    pub(super) fn date_back(&mut self, span: Nanos, slices: &Windows) {
        let ticks = span.0 / self.tick(slices).0;
        self.age_to(ticks);
        self.newest -= ticks;
    }

    pub(super) fn edited(self) -> Self {
        Self { is_edited: true, ..self }
    }

    #[inline]
    pub(super) fn drop_oldest(&mut self, count: usize) {
        if count > 0 {
            self.entries.copy_within(count..self.len, 0);
            self.len -= count;
        }
    }

    /// Adds `units` at `time`, or with the newest if that is later. No entry may be much more than
    /// a period older. With `room` entries already, the oldest joins the next, and so counts longer.
    #[inline]
    pub(super) fn push(&mut self, time: Nanos, units: Units, slices: &Windows, room: usize) {
        let tick = match self.is_sliced {
            true => slices.index(Nanos(time.0 + slices.period.0 - 1)),
            false => time.0.div_ceil(MICRO.0),
        };
        let most = self.max_units();
        self.age_to(tick);
        let has_entry_for_tick =
            self.entries().last().is_some_and(|last| last >> self.unit_bits() == 0);
        if !has_entry_for_tick {
            if self.len >= room {
                self.entries[1] += self.units(0).min(most - self.units(1));
                self.drop_oldest(1);
            }
            self.entries[self.len] = 0;
            self.len += 1;
        }
        let last = &mut self.entries[self.len - 1];
        *last += units.min(most - *last);
        self.is_edited = true;
    }

    /// Takes up to `units` out of the entries, in the order of `indexes`.
    pub(super) fn take_out(&mut self, mut units: Units, indexes: impl Iterator<Item = usize>) {
        for index in indexes {
            let taken = units.min(self.units(index));
            self.entries[index] -= taken;
            units -= taken;
            self.is_edited |= taken > 0;
        }
        self.drop_empty_entries();
    }

    fn drop_empty_entries(&mut self) {
        let old = *self;
        self.len = 0;
        for index in (0..old.len).filter(|index| old.units(*index) != 0) {
            self.entries[self.len] = old.entries[index];
            self.len += 1;
        }
    }

    /// This log in the other kind of tick. No use is dated earlier than it was.
    #[cold]
    pub(super) fn reticked(&self, slices: &Windows) -> Self {
        let mut log = Self { is_sliced: !self.is_sliced, ..Self::EMPTY };
        let late = two_periods(slices);
        for at in 0..self.len {
            log.push(self.after(late, at, slices), self.units(at), slices, FULL);
        }
        log.date_back(late, slices);
        log
    }
}
