//! A number for each key, in a [`Table`]. An absent key's number is 0.

use super::{Bits, KeyHash, Moved, Reach, Resident, Table, Worth};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};

/// A number below 2^63. A larger one is worth more.
pub(crate) type Value = u64;

pub(crate) struct Values(Table);

/// A value, which is `None` once it has lapsed.
impl Worth for Option<Value> {
    fn is_nothing(&self) -> bool {
        self.is_none()
    }
}

/// The top bit keeps a value from being vacant. With the key mixed in, a stalled update fails on a
/// slot that has changed hands, even if the new owner's value is equal.
fn mask(key: KeyHash) -> u64 {
    key.0 | 1 << 63
}

#[inline]
fn load(resident: Resident<'_>) -> Result<Value, Moved> {
    loop {
        let bits = resident.atomic().load(Acquire);
        if !resident.has(bits) {
            return Err(Moved);
        }
        if resident.atomic().load(Relaxed) == bits {
            return Ok(bits ^ mask(resident.owner));
        }
    }
}

impl Values {
    pub(crate) fn new(slots: usize) -> Option<Self> {
        Table::new(slots).map(Self)
    }

    /// Lock-free.
    pub(crate) fn get(&self, key: KeyHash) -> Value {
        self.0.find(key, load).unwrap_or(0)
    }

    /// Replaces the value of `key` with what `change` makes of it. Lock-free, unless the key has to
    /// be inserted. A new key takes the slot of the least value if none is below `lapsed`.
    #[inline]
    pub(crate) fn update<T>(
        &self,
        key: KeyHash,
        lapsed: Value,
        change: impl Fn(Value) -> (Value, T),
    ) -> T {
        let Self(table) = self;
        let update = |resident: Resident<'_>| loop {
            let old = load(resident)?;
            let (new, answer) = change(old);
            // Release publishes what was written before the value. Acquire is as in a load.
            let [old, new] = [old, new].map(|value| value ^ mask(key));
            if old == new || resident.atomic().compare_exchange(old, new, AcqRel, Relaxed).is_ok() {
                return Ok(answer);
            }
        };
        let mut inserting = None;
        loop {
            if let Some(answer) = table.find(key, update) {
                return answer;
            }
            let (value, answer) = change(0);
            if value == 0 {
                return answer;
            }
            if inserting.is_none() {
                inserting = Some(table.lock(table.stripe_of(key)));
                continue;
            }
            let place = table.search(key, Reach::Whole(&|_| true), |other| {
                let value = load(other).ok()?;
                Some((Bits(value ^ mask(other.owner)), (value >= lapsed).then_some(value)))
            });
            if place.take(key, Bits(value ^ mask(key))) {
                return answer;
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_finds_no_memory_acts_as_full() {
        for (next_level, kept) in [(4, 5), (usize::MAX / 64, 4)] {
            let values = Values(Table::with_levels(&[4, next_level]).unwrap());
            (1..=5).for_each(|key| values.update(KeyHash(key), 1, |_| (key, ())));
            assert_eq!((1..=5).filter(|key| values.get(KeyHash(*key)) == *key).count(), kept);
        }
    }
}
