//! How a tally lies in one shared word, and which pair of words a key has.

use std::{array, ops::RangeInclusive};

use crate::{
    algorithm::{SharedUse, Tally},
    base::{
        Nanos, Units,
        sync::{AtomicU64, Ordering::Acquire},
    },
    table::KeyHash,
};

pub(super) const PLACES_A_PAIR: usize = 4;

/// A tally, and the places that it is for. Zero is a word that was never written.
///
/// | Bits | Hold |
/// |---|---|
/// | 63 to 24 | When it ends, in milliseconds, rounded up |
/// | 23 to 20 | One for each place of its pair |
/// | 19 to 15 | How far the next field is shifted |
/// | 14 to 0 | The units: exact below 32,768, and above that rounded up in the 15th bit |
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SharedWord(pub(super) u64);

impl SharedWord {
    pub(super) const TICK: u64 = Tally::TICK.0;
    const DIGITS: u32 = 15;
    const MOST_UNITS: Units = 1 << 45;

    #[inline(always)]
    pub(super) fn new(Tally { units, until }: Tally, places: u64) -> Self {
        let ticks = until.0.div_ceil(Self::TICK).min((1 << 40) - 1);
        let units = units.min(Self::MOST_UNITS);
        let mut shift = (units | 1).ilog2().saturating_sub(Self::DIGITS - 1);
        let mut digits = (units + (1 << shift) - 1) >> shift;
        if digits == 1 << Self::DIGITS {
            // Rounding up has carried into another digit.
            shift += 1;
            digits /= 2;
        }
        Self(ticks << 24 | places << 20 | u64::from(shift) << Self::DIGITS | digits)
    }

    #[inline(always)]
    pub(super) fn tally(self) -> Tally {
        let shift = (self.0 >> Self::DIGITS) % 32;
        let digits = self.0 % (1 << Self::DIGITS);
        Tally { units: digits << shift, until: Nanos((self.0 >> 24) * Self::TICK) }
    }

    #[inline(always)]
    pub(super) fn places(self) -> u64 {
        (self.0 >> 20) % 16
    }

    #[inline(always)]
    pub(super) fn is_for(self, place: SharedPlace<'_>) -> bool {
        self.places() & place.bit != 0
    }

    #[inline(always)]
    pub(super) fn has_ended(self, now: Nanos) -> bool {
        self.tally().until <= now
    }

    /// This word, once it also covers `tally` for `place`.
    #[inline(always)]
    pub(super) fn covering(self, tally: Tally, place: SharedPlace<'_>, now: Nanos) -> Self {
        if self.has_ended(now) {
            return Self::new(tally, place.bit);
        }
        let own = self.tally();
        let both = Tally { units: own.units.max(tally.units), until: own.until.max(tally.until) };
        Self::new(both, self.places() | place.bit)
    }

    /// How much later or sooner than `tally` it ends.
    #[inline(always)]
    pub(super) fn distance_to(self, tally: Tally) -> u64 {
        self.tally().until.0.abs_diff(tally.until.0)
    }
}

/// The *place* that a key's hash chooses: a pair of words, and the bit by which they say that they
/// count for it.
#[derive(Clone, Copy)]
pub(super) struct SharedPlace<'a> {
    pub(super) pair: &'a [AtomicU64],
    bit: u64,
}

impl<'a> SharedPlace<'a> {
    #[inline(always)]
    pub(super) fn numbered(words: &'a [AtomicU64], number: usize) -> Self {
        Self { pair: &words[number / PLACES_A_PAIR * 2..][..2], bit: 1 << (number % PLACES_A_PAIR) }
    }

    #[inline(always)]
    pub(super) fn of(words: &'a [AtomicU64], key: KeyHash) -> Self {
        Self::numbered(words, key.among(places_in(words)))
    }

    /// Acquire pairs with the swap in `SharedWords::update`.
    #[inline(always)]
    pub(super) fn load(self) -> [SharedWord; 2] {
        array::from_fn(|index| SharedWord(self.pair[index].load(Acquire)))
    }

    #[inline(always)]
    pub(super) fn read(self) -> SharedUse {
        SharedUse(self.load().map(|it| if it.is_for(self) { it.tally() } else { Tally::default() }))
    }
}

#[inline(always)]
pub(super) fn places_in(words: &[AtomicU64]) -> usize {
    words.len() / 2 * PLACES_A_PAIR
}

/// Which of `len` places have the keys of place `number`, of so many `places`.
pub(super) fn overlapping(number: u64, places: u64, len: usize) -> RangeInclusive<usize> {
    let first_hash = |number: u64| (u128::from(number) << 64).div_ceil(places.into());
    let place = |hash: u128| KeyHash(hash as u64).among(len);
    place(first_hash(number))..=place(first_hash(number + 1) - 1)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_word_rounds_up_by_under_a_millisecond_and_one_part_in_16_384() {
        let near = |power: u32| (1u64 << power) - 1..(1 << power) + 2;
        for units in (0..45).flat_map(near).chain([32_767, 65_535, 1_000_000_000_000]) {
            let until = Nanos(units * 977 + 1);
            let word = SharedWord::new(Tally { units, until }, 0b1001);
            let kept = word.tally();
            assert!((units..=units + (units >> 14)).contains(&kept.units), "{units}: {kept:?}");
            assert!(units >= 32_768 || kept.units == units);
            assert!((until.0..until.0 + 1_000_000).contains(&kept.until.0) && word.places() == 9);
        }
        let most = SharedWord::new(Tally { units: Units::MAX, until: Nanos::NEVER }, 1).tally();
        assert!(most.units == 1 << 45 && most.until > Nanos::MAX_UPTIME.plus(Nanos::MAX_WAIT));
    }

    #[test]
    fn a_place_of_another_table_overlaps_those_that_have_its_keys() {
        assert!((0..400).all(|number| overlapping(number as u64, 400, 400) == (number..=number)));
        assert_eq!(
            [overlapping(1, 4, 12), overlapping(1, 4, 6), overlapping(3, 4, 2)],
            [3..=5, 1..=2, 1..=1]
        );
    }
}
