//! Changing the policy while deciders go on.
//!
//! The plain call reads one rule, which cannot be overwritten while a word goes by it. So a change
//! puts the new rule in the spare cell and converts each word to that side. Then it puts the rule in
//! the main cell, and moves each word back. A change that stalls holds up no decision.

use std::sync::PoisonError;

use super::{
    DynStore, Policies,
    update::Seen,
    word::{Cell, Mask, Side, Stored},
};
use crate::{
    algorithm::{Packed, State},
    base::sync::{
        MutexGuard,
        Ordering::{Acquire, Relaxed, Release},
        fence,
    },
    policy::{Policy, PolicyError},
};

impl DynStore<'_> {
    /// Takes the lock for changes. No change is under way while it is held.
    pub(crate) fn hold_changes(&self) -> MutexGuard<'_, ()> {
        // Only a user's code can panic under the lock: a key's, which changes nothing here, or a
        // clock's, which `Clock` forbids.
        self.rare().changing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the lock of the policies. Hold it only to copy them.
    pub(crate) fn policies(&self) -> MutexGuard<'_, Policies> {
        self.rare().policies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn policy(&self) -> Policy {
        self.policies().in_force
    }

    /// How a new key would be stored, but for its salt. A retry means that a change has moved on.
    #[inline(always)]
    pub(super) fn current(&self) -> Seen {
        let generation = &self.rare().generation;
        loop {
            // Acquire pairs with the store in `move_all_words`. The fence is as in `Cell::is_still`.
            let loaded = generation.load(Acquire);
            let side = Side::of(loaded);
            let (packed, mask) = self.rule_cell(side).read();
            fence(Acquire);
            if generation.load(Relaxed) == loaded {
                return Seen { stored: Stored::NOBODYS, side, packed, mask };
            }
        }
    }

    /// Changes the policy, and returns whether anything is decided differently now. Those who wait
    /// are not told.
    pub(crate) fn set_policy(&self, policy: Policy) -> Result<bool, PolicyError> {
        let rare = self.rare();
        let _changing = self.hold_changes();
        let mut policies = self.policies();
        policies.in_force.check_change(&policy)?;
        let recording = if policy.rate().is_some() { policy } else { policies.recording };
        *policies = Policies { in_force: policy, recording };
        drop(policies);
        let old = self.rule.read().0;
        let next = old.followed_by(Packed::of(&policy));
        if next == old {
            return Ok(false);
        }
        // If there is no memory now, the first decision asks again.
        rare.records.prepare(&next.rule(), self.keys().map_or(1, |keys| keys.table.slots()));
        self.settle_idle();
        self.move_all_words(Side::Spare, next);
        self.move_all_words(Side::Main, next);
        self.resume_leasing(&next.rule());
        self.let_shares_follow(&old.rule(), &next.rule());
        Ok(true)
    }

    /// Puts the rule `next` on a `side` that no word is on, and takes every word there. The caller
    /// holds the lock for changes.
    fn move_all_words(&self, side: Side, next: Packed) {
        let rare = self.rare();
        // Relaxed: only the holder of the lock writes it.
        let generation = rare.generation.load(Relaxed) + 1;
        let mask = Mask::of(generation);
        self.rule_cell(side).write(next, mask);
        rare.generation.store(generation, Release);
        let state = &mut State::blank();
        match self.keys() {
            None => self.move_word(self.cell(None), side, next, mask, state),
            Some(keys) => {
                // An insertion on the old side could land behind a walk. After this, none is left.
                keys.table.wait_for_insertions();
                keys.table.walk(|it| self.move_word(Cell::of(it), side, next, mask, state));
            }
        }
    }

    /// Takes one word to `side`, whose rule is `next`.
    ///
    /// The change takes effect for a word at the swap that takes it to the spare side. A key with
    /// its own rule moves too, because it may go back to the table's at any time.
    fn move_word(&self, cell: Cell<'_>, side: Side, next: Packed, mask: Mask, state: &mut State) {
        while let Some(seen) = self.read(cell, state).filter(|seen| seen.side != side) {
            if side == Side::Spare && state.extras.own.is_none() {
                let rule = self.prepare_for(next, state);
                if !self.leases_suit(state, &rule) {
                    continue;
                }
                state.convert(rule);
            }
            if self.write(cell, &Seen { side, mask: mask.salted(cell.salt()), ..seen }, state) {
                return;
            }
        }
    }
}
