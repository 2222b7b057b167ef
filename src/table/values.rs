//! A number for each key, in a [`Table`]. An absent key's number is 0.

use super::{Bits, Candidate, Inserting, KeyHash, Reach, Resident, Shape, Table};
use crate::base::sync::Ordering::{AcqRel, Acquire, Relaxed};

/// A number up to [`Values::MAX`].
pub(crate) type Value = u64;

pub(crate) struct Values(Table);

/// What a key would lose with its slot. A full table forgets the key whose worth is least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Worth<W> {
    /// Any new key may have the slot.
    Nothing,
    /// The table grows before it forgets this key. Once it cannot, it does not search far for a better slot.
    Little(W),
    Much(W),
}

/// What an update has found.
pub(crate) struct Update<W> {
    /// The value that the key had.
    pub(crate) old: Value,
    /// The worth of the key whose slot it has got.
    pub(crate) evicted: Worth<W>,
}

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
    pub(crate) const MAX: Value = Value::MAX >> 1;

    pub(crate) fn new(shape: Shape) -> Option<Self> {
        Table::new(shape).map(Self)
    }

    /// The value of `key`. It takes no lock, unless the key is being moved.
    #[inline(always)]
    pub(crate) fn get(&self, key: KeyHash) -> Value {
        load(self.0.guess(key)).unwrap_or_else(|| self.get_further(key))
    }

    #[inline(never)]
    fn get_further(&self, key: KeyHash) -> Value {
        while let Some(resident) = self.0.find(key) {
            if let Some(value) = load(resident) {
                return value;
            }
        }
        0
    }

    /// Replaces the value of `key` with what `change` makes of it, and returns the old one. It takes
    /// no lock, unless the key has to be inserted or is being moved. A full table forgets the least value.
    #[inline(always)]
    pub(crate) fn update(&self, key: KeyHash, change: impl Fn(Value) -> Value) -> Value {
        let worth = |value| if value == 0 { Worth::Nothing } else { Worth::Much(value) };
        self.update_by(key, change, worth).old
    }

    /// As [`Values::update`], for a table whose values have another `worth`.
    #[inline(always)]
    pub(crate) fn update_by<W: Copy + Ord>(
        &self,
        key: KeyHash,
        change: impl Fn(Value) -> Value,
        worth: impl Fn(Value) -> Worth<W>,
    ) -> Update<W> {
        match update(self.0.guess(key), &change) {
            Some(old) => Update { old, evicted: Worth::Nothing },
            None => self.update_further(key, change, worth),
        }
    }

    #[inline(never)]
    fn update_further<W: Copy + Ord>(
        &self,
        key: KeyHash,
        change: impl Fn(Value) -> Value,
        worth: impl Fn(Value) -> Worth<W>,
    ) -> Update<W> {
        loop {
            let update = match self.0.find(key) {
                Some(resident) => {
                    update(resident, &change).map(|old| Update { old, evicted: Worth::Nothing })
                }
                None => {
                    self.insert(key, change(0), &worth).map(|evicted| Update { old: 0, evicted })
                }
            };
            if let Some(update) = update {
                return update;
            }
        }
    }

    /// Gives an absent key its `value`, and returns the worth of the key that had its slot. `None` means that the
    /// caller must look for the key again.
    fn insert<W: Copy + Ord>(
        &self,
        key: KeyHash,
        value: Value,
        worth: &impl Fn(Value) -> Worth<W>,
    ) -> Option<Worth<W>> {
        if value == 0 {
            return Some(Worth::Nothing);
        }
        let Self(table) = self;
        let mut has_memory = true;
        let (place, evicted) = loop {
            let inserting = table.lock(key);
            if !inserting.is_absent() {
                return None;
            }
            let split = table.next_split(key).filter(|_| has_memory);
            let found = match split {
                Some(_) => free_slot(&inserting, worth),
                None => slot_at_the_ceiling(&inserting, worth),
            };
            let Some(place) = found else {
                drop(inserting);
                if let Some(split) = split {
                    has_memory = table.grow_through(split, &|_| true);
                }
                continue;
            };
            let evicted = worth_at(&place, worth);
            if let Some(occupant) = place.occupant
                && !inserting.evict(occupant)
            {
                continue;
            }
            inserting.fill(&place, bits_of(key, value));
            break (place, evicted);
        };
        if !place.is_at_home() {
            let is_needed =
                |other: Resident<'_>| load(other).is_none_or(|it| worth(it) != Worth::Nothing);
            table.grow_if_crowded(key, is_needed, &|_| true);
        }
        Some(evicted)
    }

    /// For how many keys' values `counts` is true, judging by about `sample` slots.
    pub(crate) fn estimate(&self, sample: usize, counts: impl Fn(Value) -> bool) -> usize {
        self.0.estimate(sample, |resident| load(resident).is_some_and(&counts))
    }
}

/// The bits of `resident` and their worth, unless it has left its slot.
fn judge<W>(
    resident: Resident<'_>,
    worth: &impl Fn(Value) -> Worth<W>,
) -> Option<(Bits, Worth<W>)> {
    load(resident).map(|value| (bits_of(resident.owner, value), worth(value)))
}

fn worth_at<W>(place: &Candidate<'_>, worth: &impl Fn(Value) -> Worth<W>) -> Worth<W> {
    match place.occupant {
        Some(occupant) => worth(occupant.bits.0 ^ mask(occupant.resident.owner)),
        None => Worth::Nothing,
    }
}

/// A slot that is unused, or whose key is worth nothing.
fn free_slot<'a, W>(
    inserting: &Inserting<'a>,
    worth: &impl Fn(Value) -> Worth<W>,
) -> Option<Candidate<'a>> {
    inserting.first_free(Reach::WholeBlock, |other| match judge(other, worth)? {
        (bits, Worth::Nothing) => Some(bits),
        (_, Worth::Little(_) | Worth::Much(_)) => None,
    })
}

/// The best slot in a table that cannot grow. In a flood each call comes here, so it looks near the key's home first.
fn slot_at_the_ceiling<'a, W: Ord>(
    inserting: &Inserting<'a>,
    worth: &impl Fn(Value) -> Worth<W>,
) -> Option<Candidate<'a>> {
    let best = |reach| {
        let least = || inserting.least(reach, |other| judge(other, worth));
        let unused = inserting.first_free(reach, |_| None);
        unused.or_else(least)
    };
    let is_cheap = |place: &Candidate<'_>| !matches!(worth_at(place, worth), Worth::Much(_));
    best(Reach::Near).filter(is_cheap).or_else(|| best(Reach::WholeBlock))
}
