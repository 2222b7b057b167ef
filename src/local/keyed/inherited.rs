//! What a restored snapshot knew only by the hashes of its keys.
//!
//! Those hashes may be of another function or seed, so the table cannot tell whose a state is until that
//! key comes. Each key then gets its part, once.

use std::sync::{
    PoisonError, RwLock, RwLockReadGuard,
    atomic::{
        AtomicBool,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use crate::{
    engine::{DynStore, Target},
    local::snapshot::{HashFunction, Hashed, Moment, WallTime},
    table::KeyHash,
};

/// Hashes a key as a snapshot has, by a function and under a seed.
pub(super) type Rehash<'a> = &'a dyn Fn(HashFunction, [u64; 2]) -> KeyHash;

/// Counts the restores that have left something to inherit.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RestoreNumber(u32);

impl RestoreNumber {
    /// This is before the first of them.
    pub(super) const NONE: Self = Self(0);
}

#[derive(Default)]
pub(super) struct Inherited(RwLock<Bequests>);

#[derive(Default)]
struct Bequests {
    last_restore: RestoreNumber,
    all: Vec<Bequest>,
}

/// One part of one snapshot.
struct Bequest {
    restore: RestoreNumber,
    /// When that restore was made.
    moment: Moment,
    /// When the last of its states stops counting.
    until: WallTime,
    hashed: Hashed,
    /// For each state that is one key's alone, whether that key has come for it. From then on the table has
    /// it, and it must not return after a reset or a transfer. The lock of the key's name orders its own loads.
    is_taken: Box<[AtomicBool]>,
}

impl Inherited {
    fn read(&self) -> RwLockReadGuard<'_, Bequests> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the `parts` of a restore that was made at this `moment`, and returns its number.
    pub(super) fn add(&self, parts: Vec<Hashed>, moment: Moment) -> RestoreNumber {
        let mut bequests = self.0.write().unwrap_or_else(PoisonError::into_inner);
        bequests.last_restore.0 += 1;
        let restore = bequests.last_restore;
        for mut hashed in parts {
            hashed.date_back_to(moment.wall.0);
            // The same snapshot may be restored twice.
            bequests.all.retain(|known| known.hashed != hashed);
            let states = &hashed.part.keys;
            let until = states.iter().map(|(_, saved)| saved.end()).max().unwrap_or(0);
            let is_taken = states.iter().map(|_| AtomicBool::new(false)).collect();
            bequests.all.push(Bequest { restore, moment, until, hashed, is_taken });
        }
        restore
    }

    /// Gives the key with this `hash` its part of each restore after `since`, but for the one to `skip`. It
    /// returns the number of the last restore.
    pub(super) fn hand_out(
        &self,
        store: &DynStore<'_>,
        hash: KeyHash,
        rehash: Rehash<'_>,
        since: RestoreNumber,
        skip: Option<RestoreNumber>,
    ) -> RestoreNumber {
        let bequests = self.read();
        for bequest in &bequests.all {
            if bequest.restore > since && Some(bequest.restore) != skip {
                bequest.hand_to(store, hash, rehash);
            }
        }
        bequests.last_restore
    }

    /// Forgets what no longer counts, unless another thread is reading it.
    pub(super) fn drop_lapsed(&self, store: &DynStore<'_>) {
        if let Ok(mut bequests) = self.0.try_write() {
            bequests.all.retain(|bequest| bequest.until > store.wall().0);
        }
    }

    /// What no key has taken, and still counts after `wall`.
    pub(super) fn rest(&self, wall: WallTime) -> Vec<Hashed> {
        let bequests = self.read();
        bequests
            .all
            .iter()
            .filter(|bequest| bequest.until > wall)
            .filter_map(Bequest::rest)
            .collect()
    }
}

impl Bequest {
    /// Gives the key with this `hash` its part, if it has one.
    fn hand_to(&self, store: &DynStore<'_>, hash: KeyHash, rehash: Rehash<'_>) {
        let Hashed { function, seed, places, part } = &self.hashed;
        let place = rehash(*function, *seed).among_many(*places);
        let Ok(index) = part.keys.binary_search_by_key(&place, |(place, _)| *place) else { return };
        let (_, saved) = &part.keys[index];
        let limit = store.limit(Target::of(hash));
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
        let mut rest = self.hashed.clone();
        let mut is_taken = self.is_taken.iter();
        rest.part.keys.retain(|_| !is_taken.next().is_some_and(|it| it.load(Acquire)));
        (!rest.part.keys.is_empty()).then_some(rest)
    }
}
