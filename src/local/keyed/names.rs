//! The keys themselves, for a table that keeps them.
//!
//! A key is named when a handle for it is made, since only then is it at hand. That is marked in a
//! table of numbers, which also counts its refusals, so a key that has its name takes no lock.

use std::{
    any::Any,
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::{
        Mutex, MutexGuard, OnceLock, PoisonError, RwLock, RwLockReadGuard,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use crate::{
    algorithm::State,
    engine::{AnyStore, NAMED, Target},
    local::snapshot::{HashFunction, Hashed, Moment, WallTime},
    table::{KeyHash, Values, random_seed},
};

/// Strangers choose the keys, so one that feeds its hasher more than this is kept only as a hash.
const MAX_NAME_BYTES: usize = 256;
const STRIPES: usize = 256;
/// So many of a stripe's newest names stay though they owe nothing: their handles are yet to be used.
const RECENT: u64 = 16;
/// A snapshot's shared place is copied to so many of a larger table's at most. More would fill a table
/// that has room for all keys with words that it does not need.
const MOST_PLACES_EACH: u64 = 16;

/// A `K::Owned`.
pub(super) type Name = Box<dyn Any + Send + Sync>;
/// Hashes a key as a snapshot has, by a function and under a seed.
pub(super) type Rehash<'a> = &'a dyn Fn(HashFunction, [u64; 2]) -> KeyHash;

/// Whether `key` is short enough to keep.
pub(super) fn is_short<Q: Hash + ?Sized>(key: &Q) -> bool {
    struct Length(usize);

    impl Hasher for Length {
        fn write(&mut self, bytes: &[u8]) {
            self.0 += bytes.len();
        }

        fn finish(&self) -> u64 {
            self.0 as u64
        }
    }

    let mut length = Length(0);
    key.hash(&mut length);
    length.0 <= MAX_NAME_BYTES
}

/// The number of a restore that has left something to inherit, from 1 on. The others have 0.
pub(super) type Restore = u32;

struct Entry {
    /// A key that is too long has none.
    name: Option<Name>,
    /// The stripe's `added` at the time.
    number: u64,
    /// The last that it has had its part of.
    restore: Restore,
}

/// What snapshots knew only by hash. A key gets its part when a handle for it is next made.
#[derive(Default)]
struct Inherited {
    last: Restore,
    parts: Vec<Bequest>,
}

struct Bequest {
    restore: Restore,
    /// That of the restore.
    moment: Moment,
    /// When the last of it stops counting.
    until: WallTime,
    hashed: Hashed,
    /// For each state that is one key's alone, whether that key has come for it. From then on the table has
    /// it, and it must not return after a reset or a transfer. The lock of the key's stripe orders its own loads.
    is_taken: Box<[AtomicBool]>,
}

impl Bequest {
    /// Gives the key with this `hash` its part, if it has one.
    fn hand_to(&self, store: &AnyStore<'_>, hash: KeyHash, rehash: Rehash<'_>) {
        let Hashed { function, seed, places, part } = &self.hashed;
        let place = rehash(*function, *seed).among_many(*places);
        let Ok(index) = part.keys.binary_search_by_key(&place, |(place, _)| *place) else { return };
        let (saved, limit) = (&part.keys[index].1, store.limit(Target::of(hash)));
        if self.hashed.is_shared() {
            self.moment.inherit(part, saved, limit);
        } else if !self.is_taken[index].load(Relaxed) {
            self.moment.restore(part, saved, limit);
            // Release pairs with `rest`, so that a snapshot which leaves this out finds it in the table.
            self.is_taken[index].store(true, Release);
        }
    }

    /// What no key has taken, if anything.
    fn rest(&self) -> Option<Hashed> {
        let (mut rest, mut is_taken) = (self.hashed.clone(), self.is_taken.iter());
        rest.part.keys.retain(|_| !is_taken.next().is_some_and(|it| it.load(Acquire)));
        (!rest.part.keys.is_empty()).then_some(rest)
    }
}

#[derive(Default)]
struct Stripe {
    names: HashMap<KeyHash, Entry>,
    added: u64,
    /// How many were left after those of idle keys were last dropped.
    kept: usize,
}

pub(super) struct Names {
    /// The first key chooses it at random, unless a restore has brought one before that.
    seed: OnceLock<[u64; 2]>,
    stripes: Box<[Mutex<Stripe>]>,
    inherited: RwLock<Inherited>,
}

#[inline(always)]
fn marks<'a>(store: &'a AnyStore<'_>) -> &'a Values {
    store.keys().and_then(|keys| keys.marks.as_ref()).expect("a table with names has marks")
}

impl Names {
    /// A snapshot can name this, which it could not do for a user's hasher.
    pub(super) const HASH: HashFunction = HashFunction::Sip13;

    pub(super) fn new() -> Self {
        Self {
            seed: OnceLock::new(),
            stripes: (0..STRIPES).map(|_| Mutex::default()).collect(),
            inherited: RwLock::default(),
        }
    }

    #[inline(always)]
    pub(super) fn seed(&self) -> [u64; 2] {
        *self.seed.get_or_init(random_seed)
    }

    /// Takes over the seed of a snapshot's `parts`, if no key has been hashed yet. It returns the shared
    /// places that the table can then use as they are, and the parts that must go key by key.
    pub(super) fn take_over(
        &self,
        store: &AnyStore<'_>,
        parts: Vec<Hashed>,
    ) -> (Vec<Hashed>, Vec<Hashed>) {
        let own_places = store.keys().map_or(0, |keys| keys.shared.places());
        let suits = |part: &Hashed| {
            let is_dense = part.places.saturating_mul(MOST_PLACES_EACH) >= own_places;
            part.function == Self::HASH && part.is_shared() && is_dense
        };
        // The parts of the table that took the snapshot come after those that it had inherited.
        let Some(last) = parts.iter().rfind(|part| suits(part)) else { return (Vec::new(), parts) };
        let seed = *self.seed.get_or_init(|| last.seed);
        parts.into_iter().partition(|part| suits(part) && part.seed == seed)
    }

    fn lock(&self, stripe: u64) -> MutexGuard<'_, Stripe> {
        // A key's own code can panic under the lock, and the names are whole when it runs.
        self.stripes[stripe as usize % STRIPES].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the key with this `hash` has its name, and all that it had to inherit.
    #[inline(always)]
    pub(super) fn has_entered(store: &AnyStore<'_>, hash: KeyHash) -> bool {
        marks(store).get(hash) & NAMED != 0
    }

    /// Keeps a key's name, if it has one. A key that is `restored` by name has no part in the rest of that.
    pub(super) fn enter(
        &self,
        store: &AnyStore<'_>,
        hash: KeyHash,
        rehash: Rehash<'_>,
        name: &dyn Fn() -> Option<Name>,
        restored: Option<Restore>,
    ) {
        // Held throughout, or another caller could decide before the key has inherited.
        let mut stripe = self.lock(hash.0);
        if restored.is_some() {
            // What is being restored is not idle.
            stripe.kept += 1;
        } else if stripe.names.len() >= 2 * stripe.kept.max(RECENT as usize) {
            self.drop_the_idle(store, &mut stripe);
        }
        let Stripe { names, added, .. } = &mut *stripe;
        let entry = names.entry(hash).or_insert_with(|| {
            *added += 1;
            Entry { name: name(), number: *added, restore: 0 }
        });
        let inherited = self.read_inherited();
        for part in &inherited.parts {
            if part.restore > entry.restore && Some(part.restore) != restored {
                part.hand_to(store, hash, rehash);
            }
        }
        entry.restore = inherited.last;
        marks(store).update(hash, |mark| mark | NAMED);
    }

    fn read_inherited(&self) -> RwLockReadGuard<'_, Inherited> {
        self.inherited.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn drop_the_idle(&self, store: &AnyStore<'_>, stripe: &mut Stripe) {
        let (added, state) = (stripe.added, &mut State::blank());
        let keys = store.keys().expect("a table with names has keys");
        stripe.names.retain(|hash, entry| {
            let stays = entry.number + RECENT > added
                || store.owes_in_a_slot(*hash, state)
                || keys.is_held(*hash);
            if !stays {
                marks(store).update(*hash, |_| 0);
            }
            stays
        });
        stripe.kept = stripe.names.len();
        if let Ok(mut inherited) = self.inherited.try_write() {
            inherited.parts.retain(|part| part.until > store.wall().0);
        }
    }

    /// Keeps `parts` for the keys that they belong to, and makes those that have a name come for them.
    pub(super) fn bequeath(
        &self,
        store: &AnyStore<'_>,
        parts: Vec<Hashed>,
        moment: Moment,
    ) -> Restore {
        if parts.is_empty() {
            return 0;
        }
        let mut inherited = self.inherited.write().unwrap_or_else(PoisonError::into_inner);
        inherited.last += 1;
        let restore = inherited.last;
        for mut hashed in parts {
            hashed.date_back_to(moment.wall.0);
            inherited.parts.retain(|known| known.hashed != hashed);
            let states = hashed.part.keys.iter();
            let until = states.clone().map(|(_, saved)| saved.end()).max().unwrap_or(0);
            let is_taken = states.map(|_| AtomicBool::new(false)).collect();
            inherited.parts.push(Bequest { restore, moment, until, hashed, is_taken });
        }
        drop(inherited);
        for hash in self.hashes() {
            marks(store).update(hash, |mark| mark & !NAMED);
        }
        restore
    }

    /// What was inherited and still counts after `wall`.
    pub(super) fn inherited(&self, wall: WallTime) -> Vec<Hashed> {
        let parts = &self.read_inherited().parts;
        parts.iter().filter(|part| part.until > wall).filter_map(Bequest::rest).collect()
    }

    /// Reads the name of a key, if it has one.
    pub(super) fn with_name<T>(&self, hash: KeyHash, read: impl FnOnce(&Name) -> T) -> Option<T> {
        self.lock(hash.0).names.get(&hash)?.name.as_ref().map(read)
    }

    /// The keys that have a name now.
    pub(super) fn hashes(&self) -> impl Iterator<Item = KeyHash> {
        (0..STRIPES as u64).flat_map(|at| self.lock(at).names.keys().copied().collect::<Vec<_>>())
    }
}
