//! The options of a keyed limiter, and the size of its table.

use std::{
    collections::TryReserveError,
    error::Error,
    fmt,
    hash::{BuildHasher, RandomState},
    marker::PhantomData,
};

use super::KeyedLimiter;
use crate::{
    clock::{Clock, TscClock},
    engine::{Keys, Store},
    policy::Policy,
    table::slots_for,
};

/// Such a table takes 31 GiB.
const MAX_KEYS: usize = 1 << 30;

/// Allocates with `allocate`, which is given the number of slots that `max_keys` needs.
pub(crate) fn sized_for<T>(
    max_keys: usize,
    allocate: impl FnOnce(usize) -> Result<T, TryReserveError>,
) -> Result<T, CapacityError> {
    let is_in_range = (1..=MAX_KEYS).contains(&max_keys);
    let allocated = is_in_range.then(|| allocate(slots_for(max_keys)).ok());
    allocated.flatten().ok_or(CapacityError { max_keys })
}

pub(crate) fn keys_for<C: Clock>(
    max_keys: usize,
    policy: Policy,
    when_full: WhenFull,
    clock: C,
) -> Result<Store<C>, CapacityError> {
    let refuses_new = when_full == WhenFull::RefuseNew;
    sized_for(max_keys, |slots| Store::keyed(&policy, clock, Keys::new(slots, refuses_new)?))
}

/// What happens to a new key when all the slots that it may use belong to keys in debt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// Forget the one that owes least, so that a key is displaced only if its neighbours all owe
    /// at least as much. Counted by [`Stats::keys_forgotten`](crate::Stats::keys_forgotten).
    #[default]
    ForgetLeast,
    /// Refuse the new key until one of them is idle. A `charge` for it is not recorded, and
    /// returns that wait. Counted by [`Stats::keys_refused`](crate::Stats::keys_refused).
    RefuseNew,
}

/// The options of a [`KeyedLimiter`].
#[must_use = "call `build`"]
pub struct KeyedBuilder<K: ?Sized, C = TscClock, S = RandomState> {
    policy: Policy,
    max_keys: usize,
    when_full: WhenFull,
    clock: C,
    hasher: S,
    key: PhantomData<fn(&K)>,
}

impl<K: ?Sized, C> KeyedBuilder<K, C> {
    pub(super) fn new(policy: Policy, max_keys: usize, clock: C) -> Self {
        let (when_full, hasher) = (WhenFull::default(), RandomState::new());
        Self { policy, max_keys, when_full, clock, hasher, key: PhantomData }
    }
}

impl<K: ?Sized, C: Clock, S: BuildHasher> KeyedBuilder<K, C, S> {
    /// Uses `clock` in place of the default.
    pub fn clock<D: Clock>(self, clock: D) -> KeyedBuilder<K, D, S> {
        let Self { policy, max_keys, when_full, hasher, key, .. } = self;
        KeyedBuilder { policy, max_keys, when_full, clock, hasher, key }
    }

    /// Uses `hasher` in place of std's seeded SipHash.
    ///
    /// Keys with equal hashes share a limit. If strangers choose the keys, the hasher must be one
    /// for which they cannot find collisions.
    pub fn hasher<T: BuildHasher>(self, hasher: T) -> KeyedBuilder<K, C, T> {
        let Self { policy, max_keys, when_full, clock, key, .. } = self;
        KeyedBuilder { policy, max_keys, when_full, clock, hasher, key }
    }

    /// Chooses what a full table does with a new key.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// Allocates the whole table. Its time, and every key's first window, start now.
    ///
    /// # Errors
    /// If `max_keys` is 0 or above 2^30, or the memory cannot be had.
    pub fn build(self) -> Result<KeyedLimiter<K, C, S>, CapacityError> {
        let Self { policy, max_keys, when_full, clock, hasher, key } = self;
        Ok(KeyedLimiter { store: keys_for(max_keys, policy, when_full, clock)?, hasher, key })
    }
}

impl<K: ?Sized, C: Clone, S: Clone> Clone for KeyedBuilder<K, C, S> {
    fn clone(&self) -> Self {
        Self { clock: self.clock.clone(), hasher: self.hasher.clone(), ..*self }
    }
}

impl<K: ?Sized, C, S> fmt::Debug for KeyedBuilder<K, C, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedBuilder")
            .field("policy", &self.policy)
            .field("max_keys", &self.max_keys)
            .field("when_full", &self.when_full)
            .finish_non_exhaustive()
    }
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
            write!(f, "no memory for max_keys={max_keys} at 32 bytes a key or more: lower it")
        } else {
            write!(f, "max_keys={max_keys} is out of range: use 1 to {MAX_KEYS}")
        }
    }
}

impl Error for CapacityError {}
