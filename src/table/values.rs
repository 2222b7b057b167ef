//! A number for each key, in a [`Table`]. An absent key's number is 0.

use super::{Bits, KeyHash, Reach, Resident, Shape, Table};
use crate::base::sync::Ordering::{AcqRel, Acquire, Relaxed};

/// A number below 2^63. A full table forgets the least.
pub(crate) type Value = u64;

pub(crate) struct Values(Table);

/// The top bit keeps a value apart from the table's own bits. With the key mixed in, a stalled update
/// fails on a slot that has changed hands, even if the new owner's value is equal.
#[inline(always)]
fn mask(key: KeyHash) -> u64 {
    key.0 | 1 << 63
}

#[inline(always)]
fn bits_of(key: KeyHash, value: Value) -> Bits {
    Bits(value ^ mask(key))
}

/// The value of `resident`, unless it has left its slot.
#[inline(always)]
fn load(resident: Resident<'_>) -> Option<Value> {
    loop {
        let bits = resident.atomic().load(Acquire);
        if !resident.has(bits) {
            return None;
        }
        if resident.atomic().load(Relaxed) == bits {
            return Some(bits ^ mask(resident.owner));
        }
    }
}

/// Changes the value of `resident` and returns the old one, unless it has left its slot.
#[inline(always)]
fn update(resident: Resident<'_>, change: impl Fn(Value) -> Value) -> Option<Value> {
    loop {
        let value = load(resident)?;
        let Bits(old) = bits_of(resident.owner, value);
        let Bits(new) = bits_of(resident.owner, change(value));
        // Release publishes what was written before the value. Acquire is as in a load.
        if old == new || resident.atomic().compare_exchange(old, new, AcqRel, Relaxed).is_ok() {
            return Some(value);
        }
    }
}

impl Values {
    pub(crate) fn new(shape: Shape) -> Option<Self> {
        Table::new(shape).map(Self)
    }

    /// The value of `key`. It takes no lock, unless the key is being moved.
    #[inline(always)]
    pub(crate) fn get(&self, key: KeyHash) -> Value {
        self.update(key, |value| value)
    }

    /// Replaces the value of `key` with what `change` makes of it, and returns the old one. It takes
    /// no lock, unless the key has to be inserted or is being moved.
    #[inline(always)]
    pub(crate) fn update(&self, key: KeyHash, change: impl Fn(Value) -> Value) -> Value {
        update(self.0.guess(key), &change).unwrap_or_else(|| self.update_further(key, &change))
    }

    #[inline(never)]
    fn update_further(&self, key: KeyHash, change: &dyn Fn(Value) -> Value) -> Value {
        loop {
            let old = match self.0.find(key) {
                Some(resident) => update(resident, change),
                None => self.insert(key, change(0)).then_some(0),
            };
            if let Some(old) = old {
                return old;
            }
        }
    }

    /// Gives an absent key its `value`. It returns `false` if the caller must look for the key again.
    fn insert(&self, key: KeyHash, value: Value) -> bool {
        if value == 0 {
            return true;
        }
        let Self(table) = self;
        let judge = |other: Resident<'_>| load(other).map(|it| (bits_of(other.owner, it), it));
        let is_zero = |other| judge(other).filter(|(_, value)| *value == 0).map(|(bits, _)| bits);
        let mut has_memory = true;
        let place = loop {
            let inserting = table.lock(key);
            if !inserting.is_absent() {
                return false;
            }
            let free = inserting.first_free(Reach::WholeBlock, is_zero);
            if free.is_none()
                && has_memory
                && let Some(split) = table.next_split(key)
            {
                drop(inserting);
                has_memory = table.grow_through(split, &|_| true);
                continue;
            }
            let Some(place) = free.or_else(|| inserting.least(Reach::WholeBlock, judge)) else {
                continue;
            };
            if let Some(occupant) = place.occupant
                && !inserting.evict(occupant)
            {
                continue;
            }
            inserting.fill(&place, bits_of(key, value));
            break place;
        };
        if !place.is_at_home() {
            table.grow_if_crowded(key, |other| load(other) != Some(0), &|_| true);
        }
        true
    }
}
