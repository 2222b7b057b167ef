//! Reading states out of a store, and putting them into one.

use super::{AnyStore, Limit, word::Cell};
use crate::{
    algorithm::{Kind, Op, Packed, State, Use},
    policy::Policy,
    table::KeyHash,
    units::Nanos,
};

/// Where a state lies.
pub(crate) enum Home {
    Slot(KeyHash),
    /// A word's number, and how many there are.
    Shared(usize, usize),
}

impl AnyStore<'_> {
    /// Visits every key and shared word that is not idle, while deciders go on. A key that moves
    /// meanwhile may be visited twice. The shared words come last, so that a key which loses its slot
    /// meanwhile is found there.
    pub(crate) fn visit(&self, visit: &mut dyn FnMut(Home, &State)) {
        let Some(keys) = self.keys() else { return };
        let state = &mut State::blank();
        let mut visit_cell = |home, cell: Cell<'_>| {
            if self.read(cell, state).is_some() && !state.is_idle() {
                visit(home, state);
            }
        };
        keys.table.walk(|resident| visit_cell(Home::Slot(resident.owner), Cell::of(resident)));
        let cells = keys.overflow.cells();
        let len = cells.len();
        for (number, cell) in cells.enumerate() {
            visit_cell(Home::Shared(number, len), cell);
        }
    }
}

impl Limit<'_> {
    /// Makes this limit at least as strict as one that has `uses` under `policy`, and a pause. Keys that
    /// shared a word with `start=first` go on sharing, since their own windows are not known.
    pub(crate) fn restore(
        &self,
        policy: &Policy,
        uses: &[Use],
        paused_for: Nanos,
        is_shared: bool,
    ) {
        let saved = &mut State::blank();
        self.store.set_rule(saved, Packed::of(policy), self.store.now());
        saved.recall(uses);
        saved.extras.paused_until = saved.now.plus(paused_for).min(Nanos::MAX_UPTIME);
        let shares = is_shared && saved.rule.kind() == Kind::First;
        let _ = self
            .run(&if shares { Op::Cover(saved) } else { Op::Restore(saved) }, &mut State::blank());
    }
}
