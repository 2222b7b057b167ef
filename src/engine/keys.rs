//! A word for each key, in a table. An idle key equals an absent one, so it may lose its slot.

use std::collections::TryReserveError;

use super::{
    AnyStore, Target,
    update::Seen,
    word::{Cell, Side, Stored},
};
use crate::{
    algorithm::{Extras, Meter, Op, State},
    denied::Verdict,
    stats::Counted,
    sync::{AtomicU64, OnceLock, Ordering::Relaxed},
    table::{Bits, KeyHash, Moved, Place, Resident, Table, Worth},
    units::{Nanos, Owed, Word},
};

/// How soon a key that finds no room may ask again, at the soonest, if its neighbours have waiters.
const QUEUES_MOVE_IN: Nanos = Nanos(1_000_000);

/// The two arrays are Relaxed: a time is raised before its key's slot changes hands, and loaded
/// after that was seen.
pub(crate) struct Keys {
    pub(crate) table: Table,
    refuses_new: bool,
    /// For each stripe, the latest time at which one of its keys lost its slot. A key that comes
    /// back starts no earlier, or a backward step would let it earn the same time twice.
    forgotten_at: Box<[AtomicU64]>,
    /// The ends of the pauses that have no slot, by hash. Absent keys that share one share its pause.
    pauses: OnceLock<Box<[AtomicU64]>>,
}

/// What a key would lose with its slot. Of idle keys, the one that has been idle longest goes first:
/// taking just any would let two light clients push each other out on every call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Debt {
    has_waiters: bool,
    paused_until: Nanos,
    owed: Owed,
    word: Word,
    /// The reading on which it was judged.
    at: Nanos,
}

impl Worth for Debt {
    #[inline]
    fn is_nothing(&self) -> bool {
        !self.has_waiters && self.paused_until == Nanos::ZERO && self.owed == Owed::NOTHING
    }
}

impl Debt {
    fn of(state: &State) -> Self {
        let Extras { queued, paused_until, .. } = state.extras;
        let paused_until = if paused_until > state.now { paused_until } else { Nanos::ZERO };
        Self {
            has_waiters: queued > 0,
            paused_until,
            owed: state.owed(),
            word: state.word,
            at: state.now,
        }
    }
}

impl Keys {
    pub(crate) fn new(slots: usize, refuses_new: bool) -> Result<Self, TryReserveError> {
        let table = Table::new(slots)?;
        let forgotten_at = (0..table.stripes()).map(|_| AtomicU64::new(0)).collect();
        Ok(Self { table, refuses_new, forgotten_at, pauses: OnceLock::new() })
    }

    fn pause_without_slot(&self, key: KeyHash, until: Nanos) {
        if until != Nanos::ZERO {
            let new = || (0..self.table.slots()).map(|_| AtomicU64::new(0)).collect();
            let pauses = self.pauses.get_or_init(new);
            pauses[key.among(pauses.len())].fetch_max(until.0, Relaxed);
        }
    }
}

impl AnyStore<'_> {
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

    /// For a key that is not in the first row in which it may be.
    fn run_further(&self, keys: &Keys, target: &Target, op: &Op, state: &mut State) -> Verdict {
        let (table, key, mut inserting) = (&keys.table, target.key, None);
        loop {
            let update = |resident| self.update(Some(resident), target, op, state).ok_or(Moved);
            if let Some(verdict) = table.find(key, update) {
                return verdict;
            }
            let seen = self.read_absent(keys, target, state);
            let (verdict, has_changed) = self.apply(target, seen.packed, op, state);
            // A new key must also find room. For these two that is a forecast.
            let is_forecast = keys.refuses_new && matches!(op, Op::Look | Op::Peek(1..));
            if !has_changed && (!is_forecast || state.switch.is_some()) {
                return verdict;
            }
            if has_changed && inserting.is_none() {
                // Look again under the lock, so that two threads do not both insert the key.
                inserting = Some(table.lock(table.stripe_of(key)));
                continue;
            }
            let (place, room_in) = self.find_room(keys, key, &seen, state.now);
            if let Some(wait) = room_in {
                return self.shut_out(keys, target, op, state, wait);
            }
            if !has_changed || self.insert(keys, key, &place, seen, state) {
                return verdict;
            }
        }
    }

    /// The state of a key that has no slot.
    fn read_absent(&self, keys: &Keys, target: &Target, state: &mut State) -> Seen {
        let (seen, key) = (self.current(), target.key);
        let forgotten_at = Nanos(keys.forgotten_at[keys.table.stripe_of(key)].load(Relaxed));
        let now = self.now().max(forgotten_at);
        (state.word, state.extras, state.log) = (Word::IDLE, Extras::default(), None);
        if target.own.switch_bits() == 0 {
            state.extras.own = target.own;
        }
        self.set_rule(state, seen.packed, now);
        if let Some(pauses) = keys.pauses.get() {
            let _ = state
                .apply(&Op::Pause(Nanos(pauses[key.among(pauses.len())].load(Relaxed)).since(now)));
            state.tidy();
        }
        seen
    }

    /// The best place for `key`, and how long until there is room if it may not have that.
    fn find_room<'a>(
        &self,
        keys: &'a Keys,
        key: KeyHash,
        current: &Seen,
        now: Nanos,
    ) -> (Place<'a, Debt>, Option<Nanos>) {
        // The usual words share one rule and one reading.
        let (mut rule, state) = (current.packed.rule(), &mut State::blank());
        self.complete(&mut rule, now);
        let place = keys.table.search(key, |other| {
            let stored = Cell::of(other).load()?;
            if !(stored.is_usual() && current.side == Side::Main) {
                return self.judge(other, state);
            }
            let word = current.mask.salted(other.owner.0).open(stored);
            rule.written_at(Nanos(self.latest.load(Relaxed)));
            let owed = Meter::new(&rule, word, now).owed();
            Some((
                Bits(stored.0),
                Debt { has_waiters: false, paused_until: Nanos::ZERO, owed, word, at: now },
            ))
        });
        let Place::Owned(resident, bits, debt) = place else { return (place, None) };
        if debt.is_nothing() {
            return (place, None);
        }
        // That reading is older than the word. It is safe to take an idle slot on, but whether this
        // one is in debt must be judged on a later one.
        let Some((_, debt)) = self.judge(resident, state).filter(|(again, _)| *again == bits)
        else {
            return (Place::None, None);
        };
        let room_in = match debt.has_waiters {
            true => Some(state.idle_in().max(QUEUES_MOVE_IN)),
            false => {
                (keys.refuses_new && !debt.is_nothing()).then(|| state.idle_in().max(Nanos(1)))
            }
        };
        (Place::Owned(resident, bits, debt), room_in)
    }

    /// It also takes an idle key back to its table's rule, so that records do not pile up in slots
    /// that nobody needs.
    fn judge(&self, other: Resident<'_>, state: &mut State) -> Option<(Bits, Debt)> {
        let cell = Cell::of(other);
        let seen = self.read(cell, state)?;
        let debt = Debt::of(state);
        if !debt.is_nothing() || state.extras.own.is_none() {
            return Some((Bits(seen.stored.0), debt));
        }
        let next = self.prepare_for(seen.packed, state);
        state.hand_over(next);
        (state.extras, state.log) = (Extras::default(), None);
        self.write(cell, &seen, state);
        self.judge(other, state)
    }

    /// Takes `place` for `state`, unless another thread has changed it.
    fn insert(
        &self,
        keys: &Keys,
        key: KeyHash,
        place: &Place<'_, Debt>,
        mut seen: Seen,
        state: &State,
    ) -> bool {
        let mut is_in_debt = false;
        if let Place::Owned(other, bits, debt) = place {
            keys.forgotten_at[keys.table.stripe_of(other.owner)].fetch_max(debt.at.0, Relaxed);
            keys.pause_without_slot(other.owner, debt.paused_until);
            (seen.stored, is_in_debt) = (Stored(bits.0), !debt.is_nothing());
        }
        seen.mask = seen.mask.salted(key.0);
        let has_won = self.write_by(&seen, state, |new| place.take(key, Bits(new.0)));
        if has_won && is_in_debt {
            self.count(Counted::KeyForgotten);
        }
        has_won
    }

    /// Answers `op` for a key that can have no slot for another `wait`. A pause is never dropped.
    fn shut_out(
        &self,
        keys: &Keys,
        target: &Target,
        op: &Op,
        state: &mut State,
        wait: Nanos,
    ) -> Verdict {
        match op {
            Op::Look | Op::Queue { .. } => {}
            Op::Pause(_) => keys.pause_without_slot(target.key, state.extras.paused_until),
            _ => self.count(Counted::KeyRefused),
        }
        self.read_absent(keys, target, state);
        state.switch = Some(wait.min(Nanos::MAX_UPTIME));
        state.apply(op)
    }

    /// How many keys are not idle. It walks the table.
    pub(crate) fn keys_in_debt(&self) -> usize {
        let state = &mut State::blank();
        let residents = self.keys().into_iter().flat_map(|keys| keys.table.residents());
        let mut is_in_debt =
            |cell| self.read(cell, state).is_some() && !Debt::of(state).is_nothing();
        residents.map(Cell::of).filter(|cell| is_in_debt(*cell)).count()
    }
}
