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

/// One limit for each key, in a table that starts small and grows up to `max_keys`.
///
/// `max_keys` counts the keys that are *in debt* at one moment, which means that less than their
/// whole limit is available. An idle key takes no room, so nothing has to be cleaned up. A large
/// table takes at most 32 bytes for each of `max_keys`, whatever the keys' length.
///
/// Beyond `max_keys`, [`WhenFull`](crate::WhenFull) decides. By default new keys then share limits,
/// which takes 32 bytes more, so no flood of keys frees anybody. Keys are kept as 64-bit hashes: with
/// `n` keys resident, a new one shares another's limit with a probability of `n` / 2^64.
///
/// A decision on a resident key takes no lock, but may wait some microseconds while a growing table moves
/// that very key. Inserting a key takes one of up to 1,024 locks.
///
/// ```
/// let clients = tickgate::KeyedLimiter::<str>::new("5/min".parse()?, 100_000)?;
/// assert!(clients.try_acquire_n("alice", 5).is_ok());
/// assert!(clients.try_acquire("alice").is_err());
/// assert_eq!(clients.key("bob").available(), 5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct KeyedLimiter<K: ?Sized, C = TscClock, S = KeyHasher> {
    pub(crate) store: Store<C>,
    pub(super) hasher: S,
    /// Whether the hasher is a user's. Such hashes may be poorly spread, and are mixed.
    pub(super) has_own_hasher: bool,
    pub(super) keeping: Option<Box<Keeping<K>>>,
}

impl<K: Hash + ?Sized, C: Clock, S: BuildHasher> KeyedLimiter<K, C, S> {
    /// The limit of one key, with all the operations of a [`Limiter`](crate::Limiter). This only
    /// hashes the key: it is inserted when it is first charged.
    #[inline(always)]
    pub fn key(&self, key: &K) -> Key<'_, C> {
        Key { store: &self.store, target: Target::of(self.hash(key)) }
    }

    /// The limit of one key under a `policy` of its own, such as its plan's.
    ///
    /// Pass the policy with every request: there can be any number of them, and the table keeps no
    /// list. When it differs from the one that the key last came with, the key changes as in
    /// [`set_policy`](Self::set_policy). That reaches those who wait for it at once. A decision
    /// through [`key`](Self::key) takes it back to the table's policy. See [the guide](crate::guide::keys#a-policy-for-each-key).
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

    /// Where `key` stands, under the policy that it last came with. It changes nothing, and is not counted.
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

    /// [`try_acquire_n`](Self::try_acquire_n) for each key and cost, in order. `each` gets every
    /// request's index and verdict, which are those of the same calls one by one.
    ///
    /// On a large table it is several times faster than those, because it fetches 16 keys from
    /// memory together. So `each` hears of a request only when up to 15 later ones are decided.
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
    /// It ends nothing that the key [shares](crate::WhenFull::Share), since that would free strangers.
    pub fn reset(&self, key: &K) {
        self.key(key).reset();
    }

    /// Moves `key` to another table, such as another plan's, with what it has used and with its pause.
    /// Under the same algorithm and period, that is a change as by [`set_policy`](Self::set_policy). Under
    /// another, the use blocks no longer than all of that table's limit would. A key that
    /// [shares](crate::WhenFull::Share) can wait longer, because the new limit counts all that it has shared.
    ///
    /// Send the key's requests to `other` first: here it is idle afterwards. But if `other`
    /// cannot record the use, because it has never had a limit or is full and refuses new keys, the
    /// use stays here.
    pub fn transfer<D: Clock, T: BuildHasher>(&self, key: &K, other: &KeyedLimiter<K, D, T>) {
        if !ptr::addr_eq(self, other) {
            transfer(self.key(key).stored().as_it_is(), other.key(key).stored().as_it_is());
        }
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        self.store.as_dyn().policy()
    }

    /// As [`Limiter::set_policy`](crate::Limiter::set_policy), for every key that has no policy of its own. It walks the table
    /// while deciders go on, and each key changes when the walk reaches it.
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
