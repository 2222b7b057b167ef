//! What a table that keeps its keys can do: list them, and save them.

use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
};

use super::{
    inherited::RestoreNumber,
    limiter::KeyedLimiter,
    names::{Names, SortedParts},
};
use crate::{
    algorithm::State,
    answer::Usage,
    clock::Clock,
    engine::Target,
    local::snapshot::{self, Cause, Hashed, Moment, Snapshot, SnapshotError},
    request::LocalLimit,
    table::KeyHash,
};

impl<K, C: Clock, S: BuildHasher> KeyedLimiter<K, C, S>
where
    K: Hash + ToOwned<Owned: 'static> + ?Sized,
{
    /// Lists every key that is in debt, has waiters or is paused, in no order. It walks all keys, so keep it off the
    /// request path.
    ///
    /// It leaves out:
    ///
    /// - keys that [share](crate::WhenFull::Share) a limit;
    /// - keys that are too long to keep;
    /// - a key that you use only through a [`Key`](crate::Key) handle that you held on to while the key was idle.
    ///
    /// # Errors
    /// If the table was built without [`keep_keys`](crate::KeyedBuilder::keep_keys).
    ///
    /// ```
    /// let clients = tickgate::KeyedLimiter::<str>::builder("1/h".parse()?, 1_000).keep_keys().build()?;
    /// for client in ["alice", "mallory", "mallory", "mallory"] {
    ///     let _ = clients.try_acquire(client);
    /// }
    /// let mut entries = clients.entries()?;
    /// entries.sort_by_key(|(_, usage)| std::cmp::Reverse(usage.refused()));
    /// assert_eq!((&*entries[0].0, entries[0].1.refused()), ("mallory", 2));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn entries(&self) -> Result<Vec<(K::Owned, Usage)>, SnapshotError> {
        let store = self.store.as_dyn();
        let names = self.names()?;
        let state = &mut State::blank();
        let in_debt = names.hashes().filter(|hash| store.owes_in_a_slot(*hash, state));
        let usage = |hash| LocalLimit(store.limit(Target::of(hash))).usage();
        Ok(in_debt.filter_map(|hash| Some((Self::name(names, hash)?, usage(hash)))).collect())
    }

    /// Saves what every key has used, with pauses and the keys' own policies, for [`restore`](Self::restore).
    ///
    /// Other threads go on deciding meanwhile, and each key is saved as it is when the walk reaches it.
    /// See [the guide](crate::guide::keys#across-a-restart).
    ///
    /// # Errors
    /// If the table was built without [`keep_keys`](crate::KeyedBuilder::keep_keys).
    pub fn snapshot(&self) -> Result<Snapshot<K::Owned>, SnapshotError> {
        let (store, names) = (self.store.as_dyn(), self.names()?);
        Ok(Moment::hold(store, |moment| {
            // Use goes from what was inherited to a slot, and from there to the shared words. Read in
            // that order, it is found in one of them at least.
            let mut hashed = names.inherited.rest(moment.wall.0);
            let mut in_slots = vec![];
            store.visit(&mut |hash, state| in_slots.push((hash, moment.save(state))));
            let [shared, pauses] = moment.save_shared(store);
            // A key that has moved under the walk was visited twice. The later visit stands.
            in_slots.reverse();
            in_slots.sort_by_key(|(hash, _)| *hash);
            in_slots.dedup_by_key(|(hash, _)| *hash);
            let (mut named, mut nameless) = (vec![], vec![]);
            for (hash, saved) in in_slots {
                match Self::name(names, hash) {
                    Some(name) => named.push((name, saved)),
                    None => nameless.push((hash.among_many(Hashed::ONE_EACH), saved)),
                }
            }
            nameless.dedup_by_key(|(place, _)| *place);
            for (places, keys) in [(Hashed::ONE_EACH, nameless), shared, pauses] {
                if !keys.is_empty() {
                    let (function, seed) = (Names::HASH, names.seed());
                    hashed.push(Hashed { function, seed, places, part: moment.part(keys) });
                }
            }
            Snapshot { named: moment.part(named), hashed }
        }))
    }

    /// Loads a [`snapshot`](Self::snapshot) into this table. Call it before you serve, and the table decides as the
    /// old one would have.
    ///
    /// Each key is then limited at least as strictly as it was, less what it has earned since by the wall clock.
    /// Windows start and end when they would have. If this table has another policy, the keys change as by
    /// [`set_policy`](Self::set_policy).
    ///
    /// # Errors
    /// It restores nothing, and returns an error, if:
    ///
    /// - the snapshot has impossible numbers;
    /// - `set_policy` would refuse the change from the snapshot's policy to this table's;
    /// - this table has never had a limit;
    /// - the snapshot knows some keys only by their hashes, such as very long ones, and this table was built without
    ///   [`keep_keys`](crate::KeyedBuilder::keep_keys).
    pub fn restore(&self, snapshot: Snapshot<K::Owned>) -> Result<(), SnapshotError> {
        let store = self.store.as_dyn();
        let names = if snapshot.hashed.is_empty() { None } else { Some(self.names()?) };
        let moment = snapshot::begin_restore(store, &snapshot)?;
        let Snapshot { named, hashed } = snapshot;
        let (shared, restore) = match names {
            Some(names) => {
                let SortedParts { shared, by_key } = names.take_over(store, hashed);
                (shared, names.bequeath(store, by_key, moment))
            }
            None => (Vec::new(), RestoreNumber::NONE),
        };
        let wall = moment.wall_for(&named, store.now()).0;
        for (key, saved) in named.keys.iter().filter(|(_, saved)| saved.end() > wall) {
            let hash = self.hash_as(key.borrow(), |copy| copy(key.borrow()), Some(restore));
            moment.restore(&named, saved, store.limit(Target::of(hash)));
        }
        // These come last, or the keys that had a slot would start from them too.
        shared.iter().for_each(|it| moment.restore_shared(&it.part, it.places, store));
        Ok(())
    }

    fn names(&self) -> Result<&Names, SnapshotError> {
        Ok(&self.keeping.as_ref().ok_or(Cause::KeysNotKept)?.names)
    }

    fn name(names: &Names, hash: KeyHash) -> Option<K::Owned> {
        names.with_name(hash, |name| Some(name.downcast_ref::<K::Owned>()?.borrow().to_owned()))?
    }
}
