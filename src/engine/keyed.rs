//! The general path for a key: find its slot, or do without one.

use super::{DynStore, Keys, Target, absent::Absent, word::Cell};
use crate::{
    algorithm::{Op, State},
    base::Verdict,
    table::KeyHash,
};

impl DynStore<'_> {
    /// Applies `op` to the target's key, and leaves the state after it.
    #[inline]
    pub(super) fn run_keyed(
        &self,
        keys: &Keys,
        target: &Target,
        op: &Op,
        state: &mut State,
    ) -> Verdict {
        self.update(Some(keys.table.guess(target.key)), target, op, state)
            .unwrap_or_else(|| self.run_further(keys, target, op, state))
    }

    /// [`Self::run_keyed`], for a key that is not in its home row. Each retry means that the key
    /// has got a slot, lost one or moved, or that the table has grown.
    fn run_further(&self, keys: &Keys, target: &Target, op: &Op, state: &mut State) -> Verdict {
        let mut absent = Absent { store: self, keys, target, op, is_out_of_memory: false };
        loop {
            let verdict = match keys.table.find(target.key) {
                Some(resident) => self.update(Some(resident), target, op, state),
                None => absent.run(state),
            };
            if let Some(verdict) = verdict {
                return verdict;
            }
        }
    }

    /// Says whether `key` has a slot and is not idle. If it has a slot, its state is read into
    /// `state`.
    pub(crate) fn owes_in_a_slot(&self, key: KeyHash, state: &mut State) -> bool {
        while let Some(resident) = self.keys().and_then(|keys| keys.table.find(key)) {
            if self.read(Cell::of(resident), state).is_some() {
                return !state.is_idle();
            }
        }
        false
    }

    /// How many keys with a slot are not idle, judging by about `sample` slots.
    pub(crate) fn keys_in_debt(&self, sample: usize) -> usize {
        let Some(keys) = self.keys() else { return 0 };
        let state = &mut State::blank();
        keys.table
            .estimate(sample, |it| self.read(Cell::of(it), state).is_some() && !state.is_idle())
    }
}
