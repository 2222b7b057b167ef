//! Several keys of one table, decided together so that their cache misses overlap.

use super::attempt::{Attempt, LatestTime};
use crate::{
    answer::Counted,
    base::{Nanos, Units, Verdict},
    engine::{
        DynStore,
        word::{Cell, Stored},
    },
    table::{KeyHash, Resident},
};

/// How many keys are decided together. A core keeps about so many cache misses in flight. More
/// would gain nothing, and would age the reading of the clock.
pub(crate) const BATCH: usize = 16;

/// A key's slot, and what it held before the clock was read.
#[derive(Clone, Copy)]
struct Loaded<'a> {
    resident: Resident<'a>,
    stored: Stored,
}

#[inline(always)]
fn load(resident: Resident<'_>) -> Option<Loaded<'_>> {
    Cell::of(resident).load().map(|stored| Loaded { resident, stored })
}

impl DynStore<'_> {
    /// Decides for up to [`BATCH`] keys in order, on one reading of the clock, and counts the calls.
    /// The caller has begun to fetch their home rows. `alone` decides for a key that is new, is
    /// repeated or has a record.
    pub(crate) fn take_keys(
        &self,
        requests: &[(KeyHash, Units)],
        verdicts: &mut [Verdict; BATCH],
        alone: &dyn Fn(KeyHash, Units) -> Verdict,
    ) {
        let table = &self.keys().expect("only a table has batches").table;
        let mut all_loaded = [None; BATCH];
        for (loaded, &(key, _)) in all_loaded.iter_mut().zip(requests) {
            *loaded = load(table.guess(key));
            if loaded.is_none() {
                table.prefetch_further(key);
            }
        }
        for (loaded, &(key, _)) in all_loaded.iter_mut().zip(requests) {
            if loaded.is_none() {
                *loaded = table.find(key).and_then(load);
            }
        }
        // The words came first, so this reading is good to refuse on while they stand.
        let now = self.now();
        for ((verdict, loaded), &(key, cost)) in verdicts.iter_mut().zip(all_loaded).zip(requests) {
            *verdict = match loaded.and_then(|loaded| self.take_loaded(loaded, now, cost)) {
                Some(verdict) => {
                    self.count_for(key, Counted::of(verdict.is_ok(), false));
                    verdict
                }
                None => alone(key, cost),
            };
        }
    }

    #[inline(always)]
    fn take_loaded(&self, loaded: Loaded<'_>, now: Nanos, cost: Units) -> Option<Verdict> {
        let sight = self.see(Cell::of(loaded.resident))?;
        if sight.stored != loaded.stored || cost == 0 {
            return None;
        }
        let attempt = self.with_rule(
            sight.packed,
            sight.word,
            now,
            #[inline(always)]
            |rule| self.attempt(sight, rule, now, cost, LatestTime::Note),
        );
        match attempt? {
            Attempt::Admitted(_) => Some(Ok(())),
            Attempt::Refused(denied) => Some(Err(denied)),
            Attempt::LostRace(_) => None,
        }
    }
}
