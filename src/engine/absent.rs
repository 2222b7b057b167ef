//! An operation on a key that has no slot. The key gets one, or shares a word, or is shut out.

use super::{
    AnyStore, Keys, Target, WhenFull,
    room::{Debt, Judge, Room},
    update::Seen,
    word::{Cell, Stored, Swap},
};
use crate::{
    algorithm::{Extras, Kind, Op, State},
    denied::Verdict,
    stats::Counted,
    sync,
    table::{Bits, Inserting, Occupant, Place},
    units::{Nanos, Owed, Word},
};

/// An operation on an absent key, and what stays the same while it is tried.
pub(super) struct Absent<'a> {
    pub(super) store: &'a AnyStore<'a>,
    pub(super) keys: &'a Keys,
    pub(super) target: &'a Target,
    pub(super) op: &'a Op<'a>,
    /// The table has failed to grow for this operation, which now takes it to be full.
    pub(super) is_out_of_memory: bool,
}

/// What the operation would do, if the key had a slot.
struct Trial {
    /// How a new key is stored, but for its salt.
    current: Seen,
    verdict: Verdict,
    has_changed: bool,
    /// Whether the key starts from a shared word's debt.
    is_shared: bool,
    /// With `start=first`, the key's own window would have opened at a time that the shared word
    /// does not know. So the key goes on sharing if it can.
    should_go_on_sharing: bool,
}

impl Absent<'_> {
    /// Applies the operation, and leaves the state after it. `None` means that nothing was done,
    /// and the caller must look for the key again.
    pub(super) fn run(&mut self, state: &mut State) -> Option<Verdict> {
        let trial = self.try_out(state);
        if !trial.has_changed {
            return self.answer(&trial, state);
        }
        // Two threads must not both insert the key, so all is read again under the lock.
        let inserting = self.keys.table.lock(self.target.key);
        if !inserting.is_absent() {
            return None;
        }
        let trial = self.try_out(state);
        if !trial.has_changed {
            return self.answer(&trial, state);
        }
        self.store_somewhere(inserting, &trial, state)
    }

    /// Applies the operation to the state that the key starts from, and stores nothing.
    fn try_out(&self, state: &mut State) -> Trial {
        let (current, is_shared) = self.read(state);
        let has_a_shared_window = is_shared && state.owed() > Owed::NOTHING;
        let should_go_on_sharing = state.rule.kind() == Kind::First
            && (has_a_shared_window || matches!(self.op, Op::Cover(_)));
        let (verdict, has_changed) = self.store.apply(self.target, current.packed, self.op, state);
        Trial { current, verdict, has_changed, is_shared, should_go_on_sharing }
    }

    /// Reads the state that the key starts from, and says whether that is a shared word's debt.
    fn read(&self, state: &mut State) -> (Seen, bool) {
        let Self { store, keys, target, .. } = *self;
        let seen = store.read_shared(keys, target.key, state);
        state.tidy();
        let is_shared = seen.stored != Stored::NOBODYS && !state.is_idle();
        if !is_shared {
            (state.word, state.extras, state.log) = (Word::IDLE, Extras::default(), None);
            if !target.own.is_none() && target.own.switch_bits() == 0 {
                (state.extras.own, state.extras.own_period) = (target.own, target.period);
                store.set_rule(state, seen.packed, state.now);
            }
        }
        (Seen { stored: Stored::NOBODYS, ..seen }, is_shared)
    }

    fn judge(&self, trial: &Trial, now: Nanos) -> Judge<'_> {
        let mut rule = trial.current.packed.rule();
        self.store.complete(&mut rule, now);
        Judge::new(self.store, &trial.current, rule, now)
    }

    /// Ends an operation that has nothing to store.
    fn answer(&self, trial: &Trial, state: &mut State) -> Option<Verdict> {
        let Self { keys, target, op, .. } = *self;
        // A table that refuses new keys must not promise room that it does not have.
        let is_forecast = keys.when_full == WhenFull::RefuseNew
            && matches!(op, Op::Look | Op::Peek(1..))
            && state.switch.is_none();
        if is_forecast && keys.table.next_split(target.key).is_none() {
            let (around, wanted) = (keys.table.neighbourhood(target.key), self.debt(state));
            match self.judge(trial, state.now).find_room(keys, &around, None, wanted) {
                Room::NoneFor(wait) => return Some(self.shut_out(state, wait)),
                Room::Unknown => return look_again(),
                Room::At(..) | Room::After(_) => {}
            }
        } else if !is_forecast && trial.is_shared && trial.verdict.is_err() {
            self.store.count(Counted::Shared);
        }
        Some(trial.verdict)
    }

    fn debt(&self, state: &State) -> Debt {
        Debt::of(state, self.keys.when_full)
    }

    /// Stores `state` in a slot or, if there is none, does what a full table does.
    fn store_somewhere(
        &mut self,
        inserting: Inserting<'_>,
        trial: &Trial,
        state: &mut State,
    ) -> Option<Verdict> {
        let Self { store, keys, target, .. } = *self;
        let wanted = self.debt(state);
        let may_share = keys.when_full == WhenFull::Share && !wanted.needs_slot;
        if trial.should_go_on_sharing && may_share {
            return Some(self.share(state));
        }
        if trial.should_go_on_sharing && state.extras.own.is_none() {
            // It must have a slot, so nothing more passes until its own window has surely ended.
            state.charge(state.rule.limit().saturating_sub(state.owed().rounded_up()));
        }
        let split = keys.table.next_split(target.key).filter(|_| !self.is_out_of_memory);
        let mut judge = self.judge(trial, state.now);
        if !state.extras.own.is_none() {
            judge.release_records(keys, &inserting, split.is_some());
        }
        match judge.find_room(keys, &inserting, split, wanted) {
            Room::At(place, lost) => {
                if place.occupant.is_some_and(|it| !self.displace(&inserting, it, lost)) {
                    return None;
                }
                self.fill(&inserting, &place, trial, state);
                drop(inserting);
                judge.grow_if_crowded(keys, target.key, &place);
                Some(trial.verdict)
            }
            Room::After(split) => {
                drop(inserting);
                let provide = |slots| store.provide_for(trial.current.packed, slots);
                self.is_out_of_memory = !keys.table.grow_through(split, &provide);
                None
            }
            Room::NoneFor(_) if may_share => Some(self.share(state)),
            Room::NoneFor(wait) => Some(self.shut_out(state, wait)),
            Room::Unknown => {
                drop(inserting);
                look_again()
            }
        }
    }

    /// Takes its slot from an `occupant` that has `debt`, unless its word has changed since.
    fn displace(&self, inserting: &Inserting<'_>, occupant: Occupant<'_>, debt: Debt) -> bool {
        let Self { store, keys, .. } = *self;
        let is_forgotten = !debt.is_nothing() && keys.when_full == WhenFull::ForgetLeast;
        let keeps_something = if is_forgotten { debt.is_paused() } else { !debt.is_nothing() };
        if keeps_something {
            // That goes to its shared word first, so that it is in one place or the other at all times.
            let lost = &mut State::blank();
            let seen = store.read(Cell::of(occupant.resident), lost);
            if seen.is_none_or(|seen| seen.stored != Stored(occupant.bits.0)) {
                return false;
            }
            let op = if is_forgotten { Op::Pause(lost.paused_for()) } else { Op::Cover(lost) };
            let _ = store.share(keys, occupant.resident.owner, &op, &mut State::blank());
        }
        let is_evicted = store.evict(keys, inserting, occupant, debt.at);
        if is_evicted && is_forgotten {
            store.count(Counted::KeyForgotten);
        }
        is_evicted
    }

    fn fill(&self, inserting: &Inserting<'_>, place: &Place<'_>, trial: &Trial, state: &State) {
        let seen = Seen { mask: trial.current.mask.salted(self.target.key.0), ..trial.current };
        self.store.write_by(&seen, state, |new| {
            inserting.fill(place, Bits(new.0));
            Swap::Won
        });
    }

    /// Applies the operation to the key's shared word.
    fn share(&self, state: &mut State) -> Verdict {
        if self.op.needs() > 0 {
            self.store.count(Counted::Shared);
        }
        self.store.share(self.keys, self.target.key, self.op, state)
    }

    /// Answers for a key that can have no slot for another `wait`. What cannot be refused goes to its
    /// shared word.
    fn shut_out(&self, state: &mut State, wait: Nanos) -> Verdict {
        let Self { store, keys, target, op, .. } = *self;
        match op {
            Op::Look | Op::Queue { .. } => {}
            Op::Charge(_) | Op::Excess(_) if keys.when_full != WhenFull::Share => {
                store.count(Counted::KeyRefused);
            }
            Op::Pause(_) => return store.share(keys, target.key, op, state),
            Op::Charge(_) | Op::Excess(_) | Op::Restore(_) | Op::Cover(_) => {
                // The shared word earns at the table's rate, so another policy's use is kept as time.
                let pause = Op::Pause(state.idle_in());
                let op = if state.extras.own.is_none() { op } else { &pause };
                return store.share(keys, target.key, op, state);
            }
            _ => store.count(Counted::KeyRefused),
        }
        self.read(state);
        state.switch = Some(wait.min(Nanos::MAX_UPTIME));
        state.apply(op)
    }
}

/// Another thread is changing the slots. It gets the processor before the next try.
fn look_again() -> Option<Verdict> {
    sync::yield_now();
    None
}
