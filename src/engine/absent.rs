//! An operation on a key that has no slot. The key gets one, or shares, or is shut out.

use super::{
    DynStore, Keys, Target, WhenFull,
    need::{Loss, Need},
    room::{Judge, Room},
    update::{Effect, Seen},
    word::{Cell, Stored, Swap},
};
use crate::{
    algorithm::{Extras, Op, Override, SharedUse, State, Tally},
    answer::Counted,
    base::{Denied, Nanos, Owed, Verdict, Word, sync},
    table::{Bits, Candidate, Inserting, KeyHash, Occupant, Resident},
};

/// When a key that was shut out for lack of memory should try again. Nobody knows the true time.
const MEMORY_MAY_RETURN_IN: Nanos = Nanos(1_000_000_000);

/// An operation on an absent key, and what stays the same while it is tried.
pub(super) struct Absent<'a> {
    pub(super) store: &'a DynStore<'a>,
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
    /// The tallies that the key has inherited its use from.
    shared: SharedUse,
    /// How much use it has inherited.
    inherited: Owed,
    /// The caller names no policy, and the use may be that of a slower one than the table's. A slot would
    /// let the table's policy earn it back.
    must_share: bool,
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
        let Self { store, target, op, .. } = *self;
        let (current, shared) = self.read(state);
        let is_shared = shared.units_at(state.now) > 0;
        let names_no_policy =
            target.own.is_none() && (!target.gives_rule() || state.rule.is_override());
        let must_share = is_shared && names_no_policy && !state.outlasts(shared);
        let inherited = if is_shared { state.used() } else { Owed::NOTHING };
        // A reservation goes by the state alone, since it is made only if that gets a slot.
        if is_shared && !matches!(op, Op::Reserve { .. }) {
            state.shared = Some(shared);
        }
        let Effect { verdict, mut has_changed } = store.apply(target, current.packed, op, state);
        // The key may have inherited as much as it is given, from tallies that end sooner.
        if let Op::Restore(saved) = op {
            has_changed |= is_shared && !shared.covers(saved.tally());
        }
        Trial { current, verdict, has_changed, shared, inherited, must_share }
    }

    /// Reads the state that the key starts from, how it would be stored, and what it has inherited.
    fn read(&self, state: &mut State) -> (Seen, SharedUse) {
        let Self { store, keys, target, .. } = *self;
        let current = store.current();
        let shared = keys.shared.use_of(target.key);
        state.word = Word::IDLE;
        state.extras = Extras::default();
        state.log = None;
        if target.has_own_policy() && !target.own.has_override() {
            state.extras.own = target.own;
            state.extras.own_period = target.period;
        }
        store.set_rule(state, current.packed, keys.earliest_for(target.key, store.now()));
        let shared = shared.still_counted_by(&state.rule, state.now);
        state.was_misdated = false;
        state.extras.paused_until = keys.shared.paused_until(target.key);
        if shared.until().max(state.extras.paused_until) > Nanos::ZERO {
            state.inherit(shared);
        }
        (current, shared)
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
            && !state.is_overridden();
        if is_forecast && keys.table.next_split(target.key).is_none() {
            let around = keys.table.neighbourhood(target.key);
            match self.judge(trial, state.now).find_room(keys, &around, None, Need::Pressing) {
                Room::NoneFor(wait) => return Some(self.shut_out(state, wait)),
                Room::Unknown => return look_again(),
                Room::At(..) | Room::After(_) => {}
            }
        }
        match trial.verdict {
            Err(denied) if trial.inherited != Owed::NOTHING && !is_forecast => {
                self.store.count(Counted::Shared);
                Some(Err(self.refusal(denied, state)))
            }
            verdict => Some(verdict),
        }
    }

    /// The refusal for a key that stays without a slot, and whose state alone has been `denied`.
    fn refusal(&self, denied: Denied, state: &mut State) -> Denied {
        let Op::Reserve { cost, .. } = *self.op else { return denied };
        state.shared = Some(self.read(state).1);
        state.may_wait(cost, Nanos::ZERO).err().unwrap_or(denied)
    }

    /// How much a key needs a slot, which has come to `state` by this operation.
    fn need(&self, trial: &Trial, state: &State) -> Need {
        let has_given_back = state.used() < trial.inherited && !matches!(self.op, Op::Reset);
        let is_pressing = Loss::of(state, self.keys.when_full).needs_slot
            || has_given_back
            || self.has_reserved_ahead(trial, state);
        if is_pressing { Need::Pressing } else { Need::of(state.used().rounded_up()) }
    }

    fn has_reserved_ahead(&self, trial: &Trial, state: &State) -> bool {
        let receipt = state.reply(trial.verdict);
        matches!(self.op, Op::Reserve { .. }) && receipt.is_ok_and(|it| it.due > state.now)
    }

    /// Stores `state` in a slot or, if there is none, does what a full table does.
    fn store_somewhere(
        &mut self,
        inserting: Inserting<'_>,
        trial: &Trial,
        state: &mut State,
    ) -> Option<Verdict> {
        let Self { store, keys, target, .. } = *self;
        if trial.must_share {
            return Some(self.share(trial, state));
        }
        let mut split = keys.table.next_split(target.key);
        if self.is_out_of_memory {
            split = None;
        }
        let mut judge = self.judge(trial, state.now);
        if !state.extras.own.is_none() {
            judge.release_records(keys, &inserting, split.is_some());
        }
        match judge.find_room(keys, &inserting, split, self.need(trial, state)) {
            Room::At(place, lost) => {
                if let Some(occupant) = place.occupant
                    && !store.displace(keys, &inserting, occupant, lost)
                {
                    return None;
                }
                if !self.fill(&inserting, &place, trial, state) {
                    return Some(self.do_without_a_slot(trial, state, MEMORY_MAY_RETURN_IN));
                }
                state.shared = None;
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
            Room::NoneFor(wait) => Some(self.do_without_a_slot(trial, state, wait)),
            Room::Unknown => {
                drop(inserting);
                look_again()
            }
        }
    }

    /// Stores `state` in the slot at `place`, and says whether it has. It fails if the key needs a
    /// record, and there is no memory for one.
    fn fill(
        &self,
        inserting: &Inserting<'_>,
        place: &Candidate<'_>,
        trial: &Trial,
        state: &State,
    ) -> bool {
        let seen = Seen { mask: trial.current.mask.salted(self.target.key.0), ..trial.current };
        let filled = self.store.write_by(&seen, state, |new| {
            inserting.fill(place, Bits(new.0));
            Swap::Won
        });
        filled.is_some()
    }

    /// Ends the operation for a key that can have no slot for another `wait`.
    fn do_without_a_slot(&self, trial: &Trial, state: &mut State, wait: Nanos) -> Verdict {
        // A pause and a restore cannot be refused.
        if self.keys.when_full == WhenFull::Share
            || matches!(self.op, Op::Pause(_) | Op::Restore(_))
        {
            self.share(trial, state)
        } else {
            self.shut_out(state, wait)
        }
    }

    /// Stores among the shared words what the operation has added to `state`. They take nothing back, and
    /// cannot say whose queue it is, or for what time a reservation was made.
    fn share(&self, trial: &Trial, state: &mut State) -> Verdict {
        let Self { store, keys, target, op, .. } = *self;
        if op.needs() > 0 {
            store.count(Counted::Shared);
        }
        if self.has_reserved_ahead(trial, state) {
            return Err(self.refusal(Denied::after(Nanos(1)), state));
        }
        let added = match *op {
            // An overdrawn window does not count all that it has inherited, so the difference could be less.
            Op::Charge(units) if !state.is_overridden() => units,
            Op::Excess(units) => units,
            _ => state.used().minus(trial.inherited).rounded_up(),
        };
        if matches!(op, Op::Pause(_) | Op::Restore(_)) {
            keys.cover(target.key, state);
        } else if added > 0 {
            let mut until = state.tally().until;
            if trial.must_share {
                until = until.max(trial.shared.until());
            }
            keys.shared.add(target.key, Tally { units: added, until }, &state.rule, state.now);
        }
        // The status must be of no later time than the charge, and an override that the key came
        // with stays.
        let State { now, overridden_by, .. } = *state;
        state.shared = Some(self.read(state).1);
        state.now = now;
        state.overridden_by = overridden_by;
        trial.verdict
    }

    /// Answers for a key that can have no slot for another `wait`.
    fn shut_out(&self, state: &mut State, wait: Nanos) -> Verdict {
        if !matches!(self.op, Op::Look | Op::Queue { .. }) {
            self.store.count(Counted::KeyRefused);
        }
        self.read(state);
        state.overridden_by = Some(Override::TableFull { room_in: wait.min(Nanos::MAX_UPTIME) });
        state.apply(self.op)
    }
}

impl Keys {
    /// Makes the shared words as strict for `key` as `state` is, which has all of that key's use.
    fn cover(&self, key: KeyHash, state: &State) {
        if state.paused_for() > Nanos::ZERO {
            self.shared.pause(key, state.extras.paused_until);
        }
        self.shared.cover(key, SharedUse([state.tally(), Tally::default()]), state.now);
    }
}

impl DynStore<'_> {
    /// Moves a key from its slot to the shared words, unless its word changes meanwhile.
    pub(super) fn move_out(&self, keys: &Keys, resident: Resident<'_>) {
        let inserting = keys.table.lock(resident.owner);
        let state = &mut State::blank();
        if let Some(seen) = self.read(Cell::of(resident), state) {
            keys.cover(resident.owner, state);
            let occupant = Occupant { resident, bits: Bits(seen.stored.0) };
            self.evict(keys, &inserting, occupant, state.now);
        }
    }

    /// Takes its slot from an `occupant` that stands to suffer this `loss`, unless its word has
    /// changed since it was judged.
    fn displace(
        &self,
        keys: &Keys,
        inserting: &Inserting<'_>,
        occupant: Occupant<'_>,
        loss: Loss,
    ) -> bool {
        let is_forgotten = !loss.is_nothing() && keys.when_full == WhenFull::ForgetLeast;
        let keeps_its_state = if is_forgotten { loss.is_paused() } else { !loss.is_nothing() };
        if keeps_its_state {
            // What it keeps goes to the shared words first, so that it is in one place or the other at all times.
            let key = occupant.resident.owner;
            let lost = &mut State::blank();
            let seen = self.read(Cell::of(occupant.resident), lost);
            if seen.is_none_or(|seen| seen.stored != Stored(occupant.bits.0)) {
                return false;
            }
            keys.cover(key, lost);
        }
        let is_evicted = self.evict(keys, inserting, occupant, loss.at);
        if is_evicted && is_forgotten {
            self.count(Counted::KeyForgotten);
        }
        is_evicted
    }
}

/// Another thread is changing the slots. It gets the processor before the next try.
fn look_again() -> Option<Verdict> {
    sync::yield_now();
    None
}
