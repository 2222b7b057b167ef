//! Slots by hash, in fixed memory. It knows nothing of what the slots hold.
//!
//! A key lives in one of a few neighbouring slots. Finding it takes no lock. A slot whose value is
//! worth nothing is reused in place, so nothing has to sweep.

mod hint;
mod slot;
#[cfg(any(feature = "redis", loom))]
mod values;

use std::{
    collections::TryReserveError,
    hash::{BuildHasher, Hash},
    sync::PoisonError,
};

pub(crate) use self::hint::prefetch;
pub(crate) use self::slot::{Bits, Moved, Resident};
use self::slot::{Row, Slot};
#[cfg(any(feature = "redis", loom))]
pub(crate) use self::values::{Value, Values};
use crate::sync::{self, Mutex, MutexGuard};

/// How many slots a key may live in. At the load of [`slots_for`], all of them are in use with a
/// probability below 10^-9: see `docs/keys.md`.
const PROBES: usize = 96;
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
        ((u128::from(self.0) * len as u128) >> 64) as usize
    }
}

/// What a resident would lose with its slot. The least goes first.
pub(crate) trait Worth: Ord {
    fn is_nothing(&self) -> bool;
}

/// The best place that a search found for a new key.
pub(crate) enum Place<'a, W> {
    Unused(&'a Slot),
    /// The slot of the resident that is worth least, with the bits that were judged.
    Owned(Resident<'a>, Bits, W),
    /// Every slot is changing hands.
    None,
}

pub(crate) struct Table {
    rows: Box<[Row]>,
    /// How many rows a key's slots may start at.
    homes: usize,
    probes: usize,
    /// Each serialises the insertion of the keys that hash to it. The length is a power of two.
    stripes: Box<[Mutex<()>]>,
}

impl Table {
    pub(crate) fn new(slots: usize) -> Result<Self, TryReserveError> {
        let mut rows = Vec::new();
        rows.try_reserve_exact(slots.div_ceil(Row::SLOTS))?;
        let probes = PROBES.min(slots);
        hint::use_huge_pages(rows.spare_capacity_mut());
        rows.resize_with(slots.div_ceil(Row::SLOTS), Row::default);
        let stripes = (slots / 16).clamp(2, MAX_STRIPES).next_power_of_two();
        Ok(Self {
            homes: rows.len() - probes.div_ceil(Row::SLOTS) + 1,
            rows: rows.into_boxed_slice(),
            probes,
            stripes: (0..stripes).map(|_| Mutex::default()).collect(),
        })
    }

    #[inline]
    fn neighbourhood(&self, key: KeyHash) -> impl Iterator<Item = &Slot> {
        self.rows[key.among(self.homes)..].iter().flat_map(|row| &row.0).take(self.probes)
    }

    /// The slot of `key` if it is in its first row, and otherwise one that will not load.
    #[inline(always)]
    pub(crate) fn guess(&self, key: KeyHash) -> Resident<'_> {
        self.rows[key.among(self.homes)].guess(key)
    }

    /// Starts to fetch the `nth` row in which `key` may be. Nine keys in ten are in the first.
    #[inline(always)]
    pub(crate) fn prefetch(&self, key: KeyHash, nth: usize) {
        self.rows.get(key.among(self.homes) + nth).into_iter().for_each(prefetch);
    }

    /// Calls `visit` on the slot of `key`, if the key is resident. Takes no lock.
    #[inline]
    pub(crate) fn find<'a, T>(
        &'a self,
        key: KeyHash,
        mut visit: impl FnMut(Resident<'a>) -> Result<T, Moved>,
    ) -> Option<T> {
        // A slot that is being taken from the key still bears its name for a moment, while the key
        // may already live further on.
        let all = self.neighbourhood(key).map(|slot| slot.of(slot.owner()));
        let used = all.take_while(|other| other.owner != KeyHash::NONE);
        used.filter(|other| other.owner == key).find_map(|own| visit(own).ok())
    }

    /// Every slot. One that is unused does not load.
    pub(crate) fn residents(&self) -> impl Iterator<Item = Resident<'_>> {
        self.rows.iter().flat_map(|row| &row.0).map(|slot| slot.of(slot.owner()))
    }

    pub(crate) fn slots(&self) -> usize {
        self.rows.len() * Row::SLOTS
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
    #[inline]
    pub(crate) fn search<W: Worth>(
        &self,
        key: KeyHash,
        mut judge: impl FnMut(Resident<'_>) -> Option<(Bits, W)>,
    ) -> Place<'_, W> {
        let mut least: Option<(Resident<'_>, Bits, W)> = None;
        for (index, slot) in self.neighbourhood(key).enumerate() {
            if index % Row::SLOTS == 0 && least.as_ref().is_some_and(|(.., w)| w.is_nothing()) {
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
