//! The limiter with a limit for each key.

use std::{
    fmt,
    hash::{BuildHasher, Hash},
    ptr,
};

use super::{
    inherited::RestoreNumber,
    key::Key,
    names::{self, KeptKey, Names},
    parts::KeyParts,
};
use crate::{
    algorithm::{Op, State},
    answer::{Stats, Usage},
    base::{Denied, Owed},
    clock::{Clock, TscClock},
    engine::{BATCH, Store, StoredLimit, Target},
    policy::{Policy, PolicyError},
    request::PlainCall,
    table::{KeyHash, KeyHasher, prefetch},
    wait,
};

/// Makes a copy of a key, to keep.
pub(super) type CopyKey<K> = fn(&K) -> KeptKey;

/// What a table needs to keep its keys.
pub(super) struct Keeping<K: ?Sized> {
    pub(super) names: Names,
    pub(super) copy: CopyKey<K>,
}

/// A limit for each key, such as a user's name or a client's address.
///
/// [`key`](Self::key) returns the limit of one key, with all the operations of a [`Limiter`](crate::Limiter).
/// [The guide](crate::guide::keys) covers sizing, a policy for each key, and restarts.
///
/// ```
/// let clients = tickgate::KeyedLimiter::<str>::new("5/min".parse()?, 100_000)?;
/// assert!(clients.try_acquire_n("alice", 5).is_ok());
/// assert!(clients.try_acquire("alice").is_err());
/// assert_eq!(clients.key("bob").available(), 5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Size
///
/// The keys live in a table that starts small and grows up to `max_keys`, which is 100,000 above. Only keys that are
/// *in debt* count: those that have less than their whole limit available. An idle key takes no room, so you never
/// clean up. A large table takes at most 32 bytes for each of `max_keys`, whatever the keys' length. Rolling windows
/// [take more](crate::guide::keys#memory).
///
/// If more than `max_keys` keys are in debt, [`WhenFull`](crate::WhenFull) says what happens to a new one. By default
/// new keys then share limits, so that no flood of keys frees anybody. That takes 32 bytes more for each of `max_keys`.
///
/// The table tells keys apart by 64-bit hashes. With `n` keys in it, a new key has the hash of another, and so shares
/// its limit, with a probability of `n` / 2^64.
///
/// # Locks
///
/// A decision on a key that is in the table takes no lock. It may wait some microseconds while a growing table moves
/// that very key. Inserting a key takes one of up to 1,024 locks.
pub struct KeyedLimiter<K: ?Sized, C = TscClock, S = KeyHasher> {
    pub(crate) store: Store<C>,
    pub(super) hasher: S,
    /// Whether the hasher is a user's. Such hashes may be poorly spread, and are mixed.
    pub(super) has_own_hasher: bool,
    pub(super) keeping: Option<Box<Keeping<K>>>,
}

impl<K: Hash + ?Sized, C: Clock, S: BuildHasher> KeyedLimiter<K, C, S> {
    /// Returns the limit of one key, which has all the operations of a [`Limiter`](crate::Limiter).
    ///
    /// This call only hashes the key. The table inserts it when it is first charged.
    #[inline(always)]
    pub fn key(&self, key: &K) -> Key<'_, C> {
        Key { store: &self.store, target: Target::of(self.hash(key)) }
    }

    /// The limit of one key under a `policy` of its own, such as its plan's.
    ///
    /// Pass the policy with every request. The table keeps no list of policies, so you can use any number of them.
    ///
    /// If you pass another policy than last time, the key changes as in [`set_policy`](Self::set_policy), and callers
    /// who are waiting for it get the change at once. A decision through plain [`key`](Self::key) takes the key back to
    /// the table's policy. See [the guide](crate::guide::keys#a-policy-for-each-key).
    ///
    /// A key has one policy at a time, so two limits on one client need two tables. A key with a
    /// policy of its own takes 48 bytes more while it is in debt.
    ///
    /// # Errors
    /// If `set_policy` would refuse `policy`: it must have the table's algorithm and window period,
    /// or be `unlimited` or `closed`. A table that is `unlimited` or `closed` itself takes any.
    ///
    /// ```
    /// let tenants = tickgate::KeyedLimiter::<str>::new("10/h".parse()?, 1_000)?;
    /// tenants.try_acquire_n("acme", 8)?;
    /// let upgraded = tenants.key_with("acme", "500/h".parse()?)?;
    /// assert_eq!(upgraded.check(1).remaining(), 491);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn key_with(&self, key: &K, policy: Policy) -> Result<Key<'_, C>, PolicyError> {
        Ok(Key { store: &self.store, target: self.key(key).local().under(&policy)?.0.target })
    }

    /// [`key`](Self::key), for a tuple whose parts are only borrowed. It allocates nothing.
    ///
    /// ```
    /// let calls = tickgate::KeyedLimiter::<(String, u16)>::new("5/h".parse()?, 1_000)?;
    /// calls.key_from(("example.org", &443)).try_acquire()?;
    /// assert_eq!(calls.usage(&("example.org".to_owned(), 443)).remaining(), 4);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn key_from(&self, parts: impl KeyParts<K>) -> Key<'_, C>
    where
        K: Sized,
    {
        let hash = self.hash_as(&parts, |copy| copy(&parts.to_key()), None);
        Key { store: &self.store, target: Target::of(hash) }
    }

    /// Says where `key` stands, under the policy that it was last used with. This changes nothing, and does not
    /// count in [`stats`](Self::stats).
    pub fn usage(&self, key: &K) -> Usage {
        self.key(key).usage()
    }

    #[inline(always)]
    fn hash(&self, key: &K) -> KeyHash {
        self.hash_as(key, |copy| copy(key), None)
    }

    /// Hashes anything that hashes as a key does. If the table keeps its keys and does not have this one,
    /// `keep` makes the copy. `restore` is as for [`Names::enter`].
    #[inline(always)]
    pub(super) fn hash_as<Q: Hash + ?Sized>(
        &self,
        key: &Q,
        keep: impl Fn(CopyKey<K>) -> KeptKey,
        restore: Option<RestoreNumber>,
    ) -> KeyHash {
        let Some(Keeping { names, copy }) = self.keeping.as_deref() else {
            let hash = self.hasher.hash_one(key);
            return if self.has_own_hasher {
                KeyHash::mixed(hash)
            } else {
                KeyHash::from_bits(hash)
            };
        };
        let store = self.store.as_dyn();
        let hash = Names::HASH.hash(names.seed(), key);
        if !Names::has_entered(store, hash) {
            let name = || names::is_short(key).then(|| keep(*copy));
            names.enter(store, hash, &|function, seed| function.hash(seed, key), &name, restore);
        }
        hash
    }

    /// The limit of `key`, or the one limit that all requests with no key share.
    #[cfg(any(feature = "tower", feature = "redis"))]
    #[inline(always)]
    pub(crate) fn key_or_none(&self, key: Option<&K>) -> Key<'_, C> {
        let hash = match key {
            Some(key) => self.hash(key),
            None => KeyHash::KEYLESS,
        };
        Key { store: &self.store, target: Target::of(hash) }
    }

    /// Short for `self.key(key).try_acquire()`.
    ///
    /// # Errors
    /// If the key has no unit available now. Nothing is charged.
    #[inline]
    pub fn try_acquire(&self, key: &K) -> Result<(), Denied> {
        self.key(key).try_acquire()
    }

    /// Short for `self.key(key).try_acquire_n(cost)`.
    ///
    /// # Errors
    /// If the key has fewer than `cost` units available now. Nothing is charged.
    #[inline]
    pub fn try_acquire_n(&self, key: &K, cost: u64) -> Result<(), Denied> {
        self.key(key).try_acquire_n(cost)
    }

    /// Decides many requests, each a key and a cost, in order. It calls `each` with every request's index and verdict.
    /// The verdicts are those that [`try_acquire_n`](Self::try_acquire_n) would give one by one.
    ///
    /// On a large table it is several times faster than single calls, because it fetches 16 keys from memory
    /// together. So by the time that `each` gets a verdict, up to 15 later requests have been decided too.
    ///
    /// ```
    /// let clients = tickgate::KeyedLimiter::<str>::new("5/min".parse()?, 1_000)?;
    /// let mut passed = [false; 3];
    /// let requests = [("alice", 3), ("bob", 3), ("alice", 3)];
    /// clients.try_acquire_batch(requests, |index, verdict| passed[index] = verdict.is_ok());
    /// assert_eq!(passed, [true, true, false]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn try_acquire_batch<'k>(
        &self,
        requests: impl IntoIterator<Item = (&'k K, u64)>,
        mut each: impl FnMut(usize, Result<(), Denied>),
    ) where
        K: 'k,
    {
        let mut requests = requests.into_iter();
        let mut batch = [(KeyHash::KEYLESS, 0); BATCH];
        let mut verdicts = [Ok(()); BATCH];
        for first in (0..).step_by(BATCH) {
            // The keys themselves may be out of the cache too, so they are fetched before any is hashed.
            let mut keys = [None; BATCH];
            let mut len = 0;
            for (place, (key, cost)) in keys.iter_mut().zip(&mut requests) {
                prefetch(key);
                *place = Some((key, cost));
                len += 1;
            }
            for (place, &(key, cost)) in batch.iter_mut().zip(keys.iter().flatten()) {
                let hash = self.hash(key);
                *place = (hash, cost);
                if let Some(keys) = self.store.keys() {
                    keys.table.prefetch(hash);
                }
            }
            let alone =
                |key, cost| Key { store: &self.store, target: Target::of(key) }.take_now(cost);
            self.store.as_dyn().take_keys(&batch[..len], &mut verdicts, &alone);
            // The caller hears afterwards, so that it cannot make the clock's reading older.
            (first..).zip(&verdicts[..len]).for_each(|(index, verdict)| each(index, *verdict));
            if len < BATCH {
                return;
            }
        }
    }

    /// Forgets what `key` has used and ends its pause, so that its whole limit is available.
    ///
    /// It does not clear what the key [shares](crate::WhenFull::Share) with others in a full table, since that
    /// would free them too.
    pub fn reset(&self, key: &K) {
        self.key(key).reset();
    }

    /// Moves `key` to another table, such as another plan's, with what it has used and with its pause.
    ///
    /// Send the key's requests to `other` before you call this, because the key is idle in this table afterwards.
    ///
    /// - If `other` has the same algorithm and period, the key changes as by [`set_policy`](Self::set_policy).
    /// - Otherwise, its use blocks it no longer than if it had used the whole limit of `other`.
    /// - A key that [shares](crate::WhenFull::Share) a limit can wait longer, because the new limit counts all that
    ///   it has shared.
    ///
    /// The use stays in this table if `other` cannot record it. That happens if `other` has never had a limit, or
    /// is full and refuses new keys.
    pub fn transfer<D: Clock, T: BuildHasher>(&self, key: &K, other: &KeyedLimiter<K, D, T>) {
        if !ptr::addr_eq(self, other) {
            transfer(self.key(key).stored().as_it_is(), other.key(key).stored().as_it_is());
        }
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        self.store.as_dyn().policy()
    }

    /// Changes the policy of every key that has none of its own, as [`Limiter::set_policy`](crate::Limiter::set_policy) does.
    ///
    /// It walks the table while other threads go on deciding, and each key changes when the walk reaches it.
    ///
    /// # Errors
    /// If the algorithm or a window's period would change. The old policy stays in force.
    pub fn set_policy(&self, policy: Policy) -> Result<(), PolicyError> {
        wait::set_policy(self.store.as_dyn(), policy)
    }

    /// The counts of all keys, merged. It reads some thousands of slots to say how full the table is, so
    /// keep it off the request path.
    pub fn stats(&self) -> Stats {
        self.store.as_dyn().stats()
    }

    /// How many keys are in debt, for a gauge beside `max_keys`. It walks the table, so keep it off
    /// the request path.
    pub fn keys_in_debt(&self) -> usize {
        self.store.as_dyn().keys_in_debt(usize::MAX)
    }
}

fn transfer(from: StoredLimit<'_>, to: StoredLimit<'_>) {
    let state = from.look();
    let is_recorded =
        state.used() == Owed::NOTHING || to.run(&Op::Adopt(&state), &mut State::blank()).is_ok();
    wait::pause(to, state.paused_for());
    if is_recorded {
        wait::reset(from);
    }
}

impl<K: ?Sized, C: Clock, S> fmt::Debug for KeyedLimiter<K, C, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policy = self.store.as_dyn().policy();
        f.debug_struct("KeyedLimiter").field("policy", &policy).finish_non_exhaustive()
    }
}
