//! The ways to make a keyed limiter.

use std::{
    fmt,
    hash::{BuildHasher, Hash},
};

use super::{
    limiter::{CopyKey, Keeping, KeyedLimiter},
    names::Names,
};
use crate::{
    clock::{Clock, TscClock},
    engine::{CapacityError, WhenFull, keys_for},
    policy::Policy,
    table::KeyHasher,
    wait::make_queues,
};

impl<K: Hash + ?Sized> KeyedLimiter<K> {
    /// Makes a table that gives each key `policy`, with room for `max_keys` keys [in debt](crate::guide::keys#sizing).
    /// It uses the default clock and the default [`KeyHasher`].
    ///
    /// # Errors
    /// If `max_keys` is 0 or above 2^30, or the memory cannot be had.
    pub fn new(policy: Policy, max_keys: usize) -> Result<Self, CapacityError> {
        Self::builder(policy, max_keys).build()
    }

    /// A table on `clock`, with the default [`KeyHasher`].
    ///
    /// # Errors
    /// As [`KeyedLimiter::new`].
    pub fn with_clock<C: Clock>(
        policy: Policy,
        max_keys: usize,
        clock: C,
    ) -> Result<KeyedLimiter<K, C>, CapacityError> {
        KeyedBuilder::new(policy, max_keys, clock).build()
    }

    /// Starts a table with options.
    pub fn builder(policy: Policy, max_keys: usize) -> KeyedBuilder<K> {
        KeyedBuilder::new(policy, max_keys, TscClock::new())
    }
}

/// The options of a [`KeyedLimiter`].
#[must_use = "call `build`"]
pub struct KeyedBuilder<K: ?Sized, C = TscClock, S = KeyHasher> {
    policy: Policy,
    max_keys: usize,
    when_full: WhenFull,
    clock: C,
    hasher: S,
    has_own_hasher: bool,
    /// This is set if the table is to keep its keys.
    copy: Option<CopyKey<K>>,
}

impl<K: ?Sized, C> KeyedBuilder<K, C> {
    fn new(policy: Policy, max_keys: usize, clock: C) -> Self {
        Self {
            policy,
            max_keys,
            when_full: WhenFull::default(),
            clock,
            hasher: KeyHasher::new(),
            has_own_hasher: false,
            copy: None,
        }
    }
}

impl<K: ?Sized, C: Clock, S: BuildHasher> KeyedBuilder<K, C, S> {
    /// Uses `clock` in place of the default.
    pub fn clock<D: Clock>(self, clock: D) -> KeyedBuilder<K, D, S> {
        let Self { policy, max_keys, when_full, hasher, has_own_hasher, copy, .. } = self;
        KeyedBuilder { policy, max_keys, when_full, clock, hasher, has_own_hasher, copy }
    }

    /// Uses `hasher` in place of the default [`KeyHasher`], which is a seeded SipHash.
    ///
    /// Keys with equal hashes share a limit. If strangers choose the keys, the hasher must be one
    /// for which they cannot find collisions.
    pub fn hasher<T: BuildHasher>(self, hasher: T) -> KeyedBuilder<K, C, T> {
        let Self { policy, max_keys, when_full, clock, copy, .. } = self;
        KeyedBuilder { policy, max_keys, when_full, clock, hasher, has_own_hasher: true, copy }
    }

    /// Chooses what a full table does with a new key.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// Makes the table keep a copy of each key that is in debt, and count its refusals. You need this for
    /// [`entries`](KeyedLimiter::entries) and [`snapshot`](KeyedLimiter::snapshot).
    ///
    /// A key that feeds over 256 bytes to its `Hash` is still limited and saved, but `entries` does not list it.
    /// Such a table ignores [`hasher`](Self::hasher), and always hashes with a seeded SipHash of its own.
    pub fn keep_keys(self) -> Self
    where
        K: ToOwned<Owned: Send + Sync + 'static>,
    {
        Self { copy: Some(|key| Box::new(key.to_owned())), ..self }
    }

    /// Builds a table that starts small. Its time, and every key's first window, start now.
    ///
    /// # Errors
    /// If `max_keys` is 0 or above 2^30, or the memory cannot be had.
    pub fn build(self) -> Result<KeyedLimiter<K, C, S>, CapacityError> {
        let Self { policy, max_keys, when_full, clock, hasher, has_own_hasher, copy } = self;
        let store = keys_for(max_keys, policy, when_full, copy.is_some(), clock)?;
        make_queues(store.as_dyn());
        let keeping = copy.map(|copy| Box::new(Keeping { names: Names::new(), copy }));
        Ok(KeyedLimiter { store, hasher, has_own_hasher, keeping })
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
