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
    /// Visits every key and shared word that is not idle, while deciders go on. The shared words
    /// come last, so that a key which loses its slot meanwhile is found there.
    pub(crate) fn visit(&self, visit: &mut dyn FnMut(Home, &State)) {
        let (Some(keys), state) = (self.keys(), &mut State::blank()) else { return };
        let slots = keys.table.residents().flatten().map(|it| (Home::Slot(it.owner), Cell::of(it)));
        let shared = std::iter::once_with(|| keys.overflow.cells()).flat_map(|cells| {
            let len = cells.len();
            cells.enumerate().map(move |(number, cell)| (Home::Shared(number, len), cell))
        });
        for (home, cell) in slots.chain(shared) {
            if self.read(cell, state).is_some() && !state.is_idle() {
                visit(home, state);
            }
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
