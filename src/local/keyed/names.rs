//! The keys themselves, for a table that keeps them.
//!
//! A key is named when a handle for it is made, since only then is it at hand. That is marked in a
//! table of numbers, which also counts its refusals, so a key that has its name takes no lock.

use std::{
    any::Any,
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
};

use super::inherited::{Inherited, Rehash, RestoreNumber};
use crate::{
    algorithm::State,
    engine::{DynStore, NAMED},
    local::snapshot::{HashFunction, Hashed, Moment},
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

/// A key's name, which is a `K::Owned`.
pub(super) type KeptKey = Box<dyn Any + Send + Sync>;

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

/// What is kept of one key.
struct NameEntry {
    /// A key that is too long has no name.
    name: Option<KeptKey>,
    /// How many names its stripe had been given when it got this one.
    number: u64,
    /// The last restore from which it has had its part.
    inherited_up_to: RestoreNumber,
}

/// The names that share a lock.
#[derive(Default)]
struct NameStripe {
    names: HashMap<KeyHash, NameEntry>,
    /// How many names it has ever been given.
    added: u64,
    /// How many names were left when those of idle keys were last dropped.
    kept: usize,
}

/// The parts of a snapshot that have no names, by how a table takes them in.
pub(super) struct SortedParts {
    /// These are shared places that the table can use as they are.
    pub(super) shared: Vec<Hashed>,
    /// These must be handed out key by key, as each key comes.
    pub(super) by_key: Vec<Hashed>,
}

pub(super) struct Names {
    /// The first key chooses it at random, unless a restore has brought one before that.
    seed: OnceLock<[u64; 2]>,
    stripes: Box<[Mutex<NameStripe>]>,
    pub(super) inherited: Inherited,
}

#[inline(always)]
fn marks<'a>(store: &'a DynStore<'_>) -> &'a Values {
    store.keys().and_then(|keys| keys.marks.as_ref()).expect("a table with names has marks")
}

impl Names {
    /// A snapshot can name this, which it could not do for a user's hasher.
    pub(super) const HASH: HashFunction = HashFunction::Sip13;

    pub(super) fn new() -> Self {
        Self {
            seed: OnceLock::new(),
            stripes: (0..STRIPES).map(|_| Mutex::default()).collect(),
            inherited: Inherited::default(),
        }
    }

    #[inline(always)]
    pub(super) fn seed(&self) -> [u64; 2] {
        *self.seed.get_or_init(random_seed)
    }

    /// Takes over the seed of a snapshot's `parts`, if no key has been hashed yet, and sorts the parts.
    pub(super) fn take_over(&self, store: &DynStore<'_>, parts: Vec<Hashed>) -> SortedParts {
        let own_places = store.keys().map_or(0, |keys| keys.shared.places());
        let suits = |part: &Hashed| {
            let is_dense = part.places.saturating_mul(MOST_PLACES_EACH) >= own_places;
            part.function == Self::HASH && part.is_shared() && is_dense
        };
        // The parts of the table that took the snapshot come after those that it had inherited.
        let Some(last) = parts.iter().rfind(|part| suits(part)) else {
            return SortedParts { shared: Vec::new(), by_key: parts };
        };
        let seed = *self.seed.get_or_init(|| last.seed);
        let (shared, by_key) = parts.into_iter().partition(|part| suits(part) && part.seed == seed);
        SortedParts { shared, by_key }
    }

    fn lock(&self, stripe: u64) -> MutexGuard<'_, NameStripe> {
        // A key's own code can panic under the lock, and the names are whole when it runs.
        self.stripes[stripe as usize % STRIPES].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the key with this `hash` has its name, and all that it had to inherit.
    #[inline(always)]
    pub(super) fn has_entered(store: &DynStore<'_>, hash: KeyHash) -> bool {
        marks(store).get(hash) & NAMED != 0
    }

    /// Keeps a key's `name`, and gives the key what it has to inherit. A key that is just being `restored` by
    /// its name inherits nothing from that restore.
    pub(super) fn enter(
        &self,
        store: &DynStore<'_>,
        hash: KeyHash,
        rehash: Rehash<'_>,
        name: &dyn Fn() -> Option<KeptKey>,
        restored: Option<RestoreNumber>,
    ) {
        // The lock is held throughout, or another caller could decide before the key has inherited.
        let mut stripe = self.lock(hash.0);
        if restored.is_some() {
            // What is being restored is not idle.
            stripe.kept += 1;
        } else if stripe.names.len() >= 2 * stripe.kept.max(RECENT as usize) {
            self.drop_the_idle(store, &mut stripe);
        }
        let NameStripe { names, added, .. } = &mut *stripe;
        let entry = names.entry(hash).or_insert_with(|| {
            *added += 1;
            NameEntry { name: name(), number: *added, inherited_up_to: RestoreNumber::NONE }
        });
        let since = entry.inherited_up_to;
        entry.inherited_up_to = self.inherited.hand_out(store, hash, rehash, since, restored);
        marks(store).update(hash, |mark| mark | NAMED);
    }

    fn drop_the_idle(&self, store: &DynStore<'_>, stripe: &mut NameStripe) {
        let added = stripe.added;
        let state = &mut State::blank();
        let keys = store.keys().expect("a table with names has keys");
        stripe.names.retain(|hash, entry| {
            let stays = entry.number + RECENT > added
                || store.owes_in_a_slot(*hash, state)
                || keys.has_handles(*hash);
            if !stays {
                marks(store).update(*hash, |_| 0);
            }
            stays
        });
        stripe.kept = stripe.names.len();
        self.inherited.drop_lapsed(store);
    }

    /// Keeps `parts` for the keys that they belong to, and makes those that have a name come for them.
    pub(super) fn bequeath(
        &self,
        store: &DynStore<'_>,
        parts: Vec<Hashed>,
        moment: Moment,
    ) -> RestoreNumber {
        if parts.is_empty() {
            return RestoreNumber::NONE;
        }
        let restore = self.inherited.add(parts, moment);
        for hash in self.hashes() {
            marks(store).update(hash, |mark| mark & !NAMED);
        }
        restore
    }

    /// Reads the name of a key, if it has one.
    pub(super) fn with_name<T>(
        &self,
        hash: KeyHash,
        read: impl FnOnce(&KeptKey) -> T,
    ) -> Option<T> {
        self.lock(hash.0).names.get(&hash)?.name.as_ref().map(read)
    }

    /// The keys that have a name now.
    pub(super) fn hashes(&self) -> impl Iterator<Item = KeyHash> {
        (0..STRIPES as u64).flat_map(|at| self.lock(at).names.keys().copied().collect::<Vec<_>>())
    }
}
