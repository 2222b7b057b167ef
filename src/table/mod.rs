//! Slots by hash, in memory that grows to a ceiling. It knows nothing of what the slots hold.
//!
//! A table grows by adding a level that is about eight times as large. No key moves and no level is
//! freed, so finding a key takes no lock. A slot whose value is worth nothing is reused in place, so
//! nothing has to sweep.

mod hint;
mod level;
mod slot;
mod values;

use std::{
    hash::{BuildHasher, Hash},
    sync::PoisonError,
};

pub(crate) use self::{
    hint::prefetch,
    slot::{Bits, Moved, Resident},
    values::Values,
};
use self::{
    level::{Level, ROW},
    slot::Slot,
};
use crate::sync::{
    self, AtomicU64, Mutex, MutexGuard, OnceLock,
    Ordering::{Acquire, Release},
};

/// How many slots of the last level a key may live in. At the load of [`slots_for`], all of them are
/// in use with a probability below 10^-9: see `docs/internals/memory.md`.
const PROBES: usize = 96;
/// The same in the levels before it. A key finds them all in use once about 40% of the slots are, and
/// then the table grows. So few keys stay in old levels, where they take longer to find.
const EARLY_PROBES: usize = 32;
/// The first level has fewer slots than this, which take 128 KiB.
const FIRST_SLOTS: usize = 8_192;
/// Enough for 2^31 slots.
const MAX_LEVELS: usize = 8;
const MAX_STRIPES: usize = 1_024;
/// A small table gets four slots a key, for shorter probes, until it has this many: 256 KiB.
const ROOMY_SLOTS: usize = 16_384;

/// Just under two slots of 16 bytes a key. The rest of the 32 bytes pays for locks and counters.
pub(crate) fn slots_for(max_keys: usize) -> usize {
    (2 * max_keys - max_keys / 25).max(max_keys.saturating_mul(4).min(ROOMY_SLOTS))
}

/// All that is kept of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyHash(pub(crate) u64);

impl KeyHash {
    /// The owner of an unused slot.
    const NONE: Self = Self(0);
    /// The key of a limiter that has no keys, and of all requests that have none. Any value but
    /// `NONE` would do.
    pub(crate) const KEYLESS: Self = Self(0x6b65_796c_6573_7321);

    #[inline]
    pub(crate) fn of(key: impl Hash, hasher: &impl BuildHasher) -> Self {
        // The table uses the top bits, which a weak hasher may leave empty. Multiplying by an odd
        // number fills them and merges no two hashes.
        Self::from_bits(hasher.hash_one(key).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Self {
        match Self(bits) {
            Self::NONE => Self(u64::MAX),
            hash => hash,
        }
    }

    /// One of `len` places, chosen by the top bits.
    #[inline]
    pub(crate) fn among(self, len: usize) -> usize {
        self.among_many(len as u64) as usize
    }

    #[inline]
    pub(crate) fn among_many(self, len: u64) -> u64 {
        ((u128::from(self.0) * u128::from(len)) >> 64) as u64
    }
}

/// What a resident would lose with its slot. The least goes first.
pub(crate) trait Worth: Ord {
    fn is_nothing(&self) -> bool;
}

/// The best place that a search found for a new key.
pub(crate) enum Place<'a, W> {
    Unused(Slot<'a>),
    /// The slot of the resident that is worth least, with the bits that were judged.
    Owned(Resident<'a>, Bits, W),
    /// Every slot is changing hands.
    None,
}

/// How hard a search tries.
#[derive(Clone, Copy)]
pub(crate) enum Reach<'a> {
    /// Two rows of the newest level.
    Short,
    /// All of the key's slots, and a new level if there is memory for what goes with so many slots in all.
    Whole(&'a dyn Fn(usize) -> bool),
}

pub(crate) struct Table {
    /// The number of the newest level. It is raised with Release after that level is set, and loaded
    /// with Acquire. An insertion loads it under its stripe's lock, and so sees all of that key's levels.
    newest: AtomicU64,
    levels: [OnceLock<Level>; MAX_LEVELS],
    /// How many slots each level has, or will have.
    sizes: Box<[usize]>,
    /// Each serialises the insertion of the keys that hash to it. The length is a power of two.
    stripes: Box<[Mutex<()>]>,
}

impl Table {
    /// It can grow to so many `slots`. `None` means that there is no memory for the first of them.
    pub(crate) fn new(slots: usize) -> Option<Self> {
        let totals =
            std::iter::successors(Some(slots), |it| (*it >= FIRST_SLOTS).then_some(it / 8));
        let mut sizes: Vec<_> =
            totals.map(|total| total - if total >= FIRST_SLOTS { total / 8 } else { 0 }).collect();
        sizes.reverse();
        Self::with_levels(&sizes)
    }

    pub(crate) fn with_levels(sizes: &[usize]) -> Option<Self> {
        let stripes = (sizes.iter().sum::<usize>() / 16).clamp(2, MAX_STRIPES).next_power_of_two();
        let table = Self {
            newest: AtomicU64::new(0),
            levels: Default::default(),
            sizes: sizes.into(),
            stripes: (0..stripes).map(|_| Mutex::default()).collect(),
        };
        table.add_level(0, &|_| true).then_some(table)
    }

    /// Returns whether there is a level with this number now.
    #[cold]
    fn add_level(&self, number: usize, has_memory: &dyn Fn(usize) -> bool) -> bool {
        let Some((level, slots)) = self.levels.get(number).zip(self.sizes.get(number)) else {
            return false;
        };
        if level.get().is_none() {
            let probes = if number + 1 == self.sizes.len() { PROBES } else { EARLY_PROBES };
            let new = Level::new(*slots, probes).filter(|_| has_memory(self.slots_to(number)));
            let Some(new) = new else { return false };
            level.get_or_init(|| new);
        }
        self.newest.fetch_max(number as u64, Release);
        true
    }

    #[inline(always)]
    fn newest(&self) -> usize {
        self.newest.load(Acquire) as usize
    }

    #[inline(always)]
    fn level(&self, number: usize) -> &Level {
        self.levels[number % MAX_LEVELS].get().expect("a level is set before it is counted")
    }

    /// The slot of `key` if it is in its first row, and otherwise one that will not load.
    #[inline(always)]
    pub(crate) fn guess(&self, key: KeyHash) -> Resident<'_> {
        self.level(self.newest()).guess(key)
    }

    /// Starts to fetch the first row in which `key` may be. Most keys are there.
    #[inline(always)]
    pub(crate) fn prefetch(&self, key: KeyHash) {
        self.level(self.newest()).prefetch(key, 0);
    }

    /// Starts to fetch the next two that are most likely.
    #[inline(always)]
    pub(crate) fn prefetch_further(&self, key: KeyHash) {
        let newest = self.newest();
        self.level(newest).prefetch(key, 1);
        self.level(newest.saturating_sub(1)).prefetch(key, 0);
    }

    /// Calls `visit` on the slot of `key`, if the key is resident. Takes no lock.
    #[inline]
    pub(crate) fn find<'a, T>(
        &'a self,
        key: KeyHash,
        mut visit: impl FnMut(Resident<'a>) -> Result<T, Moved>,
    ) -> Option<T> {
        for level in (0..self.newest() + 1).rev() {
            for slot in self.level(level).neighbourhood(key) {
                // A slot that is being taken from the key still bears its name for a moment, while
                // the key may already live further on.
                match slot.owner() {
                    KeyHash::NONE => break,
                    owner if owner != key => {}
                    _ => {
                        if let Ok(found) = visit(slot.of(key)) {
                            return Some(found);
                        }
                    }
                }
            }
        }
        None
    }

    /// Every slot, by level. One that is unused does not load.
    pub(crate) fn residents(
        &self,
    ) -> impl Iterator<Item = impl ExactSizeIterator<Item = Resident<'_>>> {
        (0..=self.newest()).map(|it| self.level(it).slots().map(|slot| slot.of(slot.owner())))
    }

    /// How many slots it has now, and at most.
    pub(crate) fn slots(&self) -> (usize, usize) {
        (self.slots_to(self.newest()), self.slots_to(self.sizes.len() - 1))
    }

    fn slots_to(&self, last: usize) -> usize {
        self.sizes[..=last].iter().map(|slots| slots.next_multiple_of(ROW)).sum()
    }

    pub(crate) fn stripes(&self) -> usize {
        self.stripes.len()
    }

    pub(crate) fn stripe_of(&self, key: KeyHash) -> usize {
        key.0 as usize & (self.stripes.len() - 1)
    }

    /// The right to insert the keys of one stripe. Look for the key again once it is held.
    pub(crate) fn lock(&self, stripe: usize) -> MutexGuard<'_, ()> {
        // Only a user's clock can panic under the lock, and no slot is half taken when it runs.
        self.stripes[stripe].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Finds a slot that is unused or worth nothing in the first row that has one, or else the
    /// slot that is worth least. `judge` gives `None` for a slot that is changing hands.
    ///
    /// Older levels come last, when the table cannot grow, so that keys gather where they are looked for first.
    #[inline]
    pub(crate) fn search<W: Worth>(
        &self,
        key: KeyHash,
        reach: Reach<'_>,
        mut judge: impl FnMut(Resident<'_>) -> Option<(Bits, W)>,
    ) -> Place<'_, W> {
        let mut least: Option<(Resident<'_>, Bits, W)> = None;
        let is_free =
            |least: &Option<(_, _, W)>| least.as_ref().is_some_and(|it| it.2.is_nothing());
        let most = if matches!(reach, Reach::Short) { 2 * ROW } else { PROBES };
        let mut newest = self.newest();
        let mut level = newest;
        loop {
            for (index, slot) in self.level(level).neighbourhood(key).take(most).enumerate() {
                if index % ROW == 0 && is_free(&least) {
                    break;
                }
                let resident = match slot.owner() {
                    KeyHash::NONE => return Place::Unused(slot),
                    owner => slot.of(owner),
                };
                let Some((bits, worth)) = judge(resident) else { continue };
                if least.as_ref().is_none_or(|(.., less)| worth < *less) {
                    least = Some((resident, bits, worth));
                }
            }
            match reach {
                _ if is_free(&least) => break,
                Reach::Whole(has_memory)
                    if level == newest && self.add_level(level + 1, has_memory) =>
                {
                    (level, newest) = (level + 1, level + 1);
                }
                Reach::Whole(_) if level > 0 => level -= 1,
                Reach::Whole(_) | Reach::Short => break,
            }
        }
        least.map_or(Place::None, |(resident, bits, worth)| Place::Owned(resident, bits, worth))
    }
}

impl<W> Place<'_, W> {
    /// Moves `key` in with `bits`, unless another thread has changed the place since the search.
    pub(crate) fn take(&self, key: KeyHash, bits: Bits) -> bool {
        match self {
            Self::Unused(slot) => slot.take_unused(key, bits),
            Self::Owned(resident, seen, _) => resident.slot.take_over(*seen, key, bits),
            Self::None => {
                sync::yield_now();
                false
            }
        }
    }
}
