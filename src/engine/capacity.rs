//! Makes a store with a table of the size that a user asks for.

use std::{error::Error, fmt};

use super::{Keys, Shares, Store, WhenFull};
use crate::{
    clock::Clock,
    policy::Policy,
    table::{Shape, Table, Values},
};

/// The most keys that a user may ask for. A table for so many can grow to 31 GiB.
const MAX_KEYS: usize = 1 << 30;

/// Allocates with `allocate`, which is given the shape of the table that `max_keys` needs.
pub(crate) fn sized_for<T>(
    max_keys: usize,
    allocate: impl FnOnce(Shape) -> Option<T>,
) -> Result<T, CapacityError> {
    if !(1..=MAX_KEYS).contains(&max_keys) {
        return Err(CapacityError { max_keys });
    }
    allocate(Shape::for_keys(max_keys)).ok_or(CapacityError { max_keys })
}

/// A store whose table can grow to `max_keys`.
pub(crate) fn keys_for<C: Clock>(
    max_keys: usize,
    policy: Policy,
    when_full: WhenFull,
    counts_refusals: bool,
    clock: C,
) -> Result<Store<C>, CapacityError> {
    sized_for(max_keys, |shape| {
        let mut keys = Keys::new(Table::new(shape)?, max_keys, when_full);
        if counts_refusals {
            keys.marks = Some(Values::new(shape)?);
        }
        Store::keyed(&policy, clock, keys)
    })
}

/// A store with one total, which `max_keys` can share.
pub(crate) fn shares_for<C: Clock>(
    max_keys: usize,
    policy: Policy,
    clock: C,
) -> Result<Store<C>, CapacityError> {
    sized_for(max_keys, |shape| Some(Store::fair(&policy, clock, Shares::new(shape, max_keys)?)))
}

/// A `max_keys` for which no table can be built.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapacityError {
    max_keys: usize,
}

impl fmt::Display for CapacityError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let max_keys = self.max_keys;
        if (1..=MAX_KEYS).contains(&max_keys) {
            write!(f, "no memory to start a table of max_keys={max_keys}")
        } else {
            write!(f, "max_keys={max_keys} is out of range: use 1 to {MAX_KEYS}")
        }
    }
}

impl Error for CapacityError {}
