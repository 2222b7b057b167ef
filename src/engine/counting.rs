//! Counts a store's calls, for its [`Stats`].

use super::{
    DynStore, Store,
    shards::{self, Shards},
};
use crate::{
    answer::{Counted, Stats},
    base::sync::Ordering::Relaxed,
    clock::Clock,
    table::KeyHash,
};

/// How many slots `stats` reads to say how full a table is. It is then right to about 2%.
const SAMPLE: usize = 8_192;

impl<C: Clock + ?Sized> Store<C> {
    #[inline(always)]
    pub(crate) fn keeps_stats(&self) -> bool {
        self.rare.get().is_some_and(|rare| rare.keeps_stats.load(Relaxed))
    }

    /// Counts a call, if there are shards to count in.
    #[inline(always)]
    pub(crate) fn count(&self, counted: Counted) {
        if let Some(shards) = self.shards.get() {
            shards.count(counted);
        }
    }

    /// As [`Store::count`], for a call on `key`.
    #[inline(always)]
    pub(crate) fn count_for(&self, key: KeyHash, counted: Counted) {
        self.count(counted);
        if counted == Counted::Refused
            && let Some(keys) = self.keys()
        {
            keys.count_refusal(key);
        }
    }

    /// As [`Store::count`], for the plain call on a store without keys. Such a store may have shards
    /// only for its leases, and then that call writes no count.
    #[inline(always)]
    pub(crate) fn count_if_kept(&self, counted: Counted) {
        if let Some(shards) = self.shards.get()
            && self.keeps_stats()
        {
            shards.count(counted);
        }
    }
}

impl DynStore<'_> {
    /// Makes a store without keys count its calls from now on.
    pub(crate) fn keep_stats(&self) {
        self.shards.get_or_init(Shards::default);
        self.rare().keeps_stats.store(true, Relaxed);
    }

    pub(crate) fn stats(&self) -> Stats {
        let (in_debt, max_keys) = match (self.keys(), self.shares()) {
            (Some(keys), _) => (self.keys_in_debt(SAMPLE), keys.max_keys),
            (None, Some(shares)) => shares.fill(SAMPLE),
            (None, None) => (0, 1),
        };
        let fill = in_debt as u64 * Stats::FULL / max_keys as u64;
        Stats { fill, ..shards::merge(self.all_shards()) }
    }
}
