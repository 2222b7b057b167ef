//! A word for each key, in a table. An idle key equals an absent one, so it may lose its slot.

use super::{
    AnyStore, Target,
    overflow::Overflow,
    room::{Debt, Room},
    update::Seen,
    word::{Cell, Stored},
};
use crate::{
    algorithm::{Extras, Kind, Op, State},
    denied::Verdict,
    stats::Counted,
    sync::{AtomicU64, Ordering::Relaxed},
    table::{Bits, KeyHash, Moved, Place, Table, Values, Worth},
    units::{Nanos, Owed, Word},
};

/// What happens to a new key when all the slots that it may use belong to keys in debt.
///
/// None of the choices drops a pause, or takes the slot of a key that has waiters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// Let it share a limit with a few other new keys, chosen by its hash. No key passes more than
    /// its policy allows, but one may be refused for what a stranger has used. Counted by
    /// [`Stats::shared`](crate::Stats::shared).
    #[default]
    Share,
    /// Forget the one that owes least. A flood can then free any key that owes no more than the
    /// flood's own do. Counted by [`Stats::keys_forgotten`](crate::Stats::keys_forgotten).
    ForgetLeast,
    /// Refuse the new key until one of them is idle. A `charge` for it is not recorded, and
    /// returns that wait. Counted by [`Stats::keys_refused`](crate::Stats::keys_refused).
    RefuseNew,
}

/// The key has its name, and all that it had to inherit.
pub(crate) const NAMED: u64 = 1;

pub(crate) struct Keys {
    pub(crate) table: Table,
    pub(crate) overflow: Overflow,
    pub(super) when_full: WhenFull,
    pub(super) max_keys: usize,
    /// If the keys are kept: for each that has a name, its refusals above the bit [`NAMED`].
    pub(crate) marks: Option<Values>,
    /// For each stripe, the latest time at which one of its keys lost its slot. A key that comes
    /// back starts no earlier, or a backward step would let it earn the same time twice. Relaxed: it
    /// is raised before the slot changes hands, and loaded after that was seen.
    forgotten_at: Box<[AtomicU64]>,
    /// Until then the table is taken to be full. Relaxed: it only shortens a search.
    pub(super) crowded_until: AtomicU64,
}

impl Keys {
    pub(crate) fn new(table: Table, max_keys: usize, when_full: WhenFull) -> Self {
        Self {
            forgotten_at: (0..table.stripes()).map(|_| AtomicU64::new(0)).collect(),
            table,
            overflow: Overflow::new(max_keys),
            when_full,
            max_keys,
            marks: None,
            crowded_until: AtomicU64::new(0),
        }
    }

    /// Lock-free.
    #[inline]
    pub(super) fn count_refusal(&self, key: KeyHash) {
        #[inline(never)]
        fn count(marks: &Values, key: KeyHash) {
            marks.update(key, 1, |mark| (mark + if mark > 0 { 2 * NAMED } else { 0 }, ()));
        }
        self.marks.as_ref().inspect(|marks| count(marks, key));
    }

    pub(crate) fn refusals(&self, key: KeyHash) -> u64 {
        self.marks.as_ref().map_or(0, |marks| marks.get(key) / (2 * NAMED))
    }

    pub(super) fn forgotten_at(&self, key: KeyHash) -> Nanos {
        Nanos(self.forgotten_at[self.table.stripe_of(key)].load(Relaxed))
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
            let (seen, is_shared) = self.read_absent(keys, target, state);
            // The key's own window would have opened at a time that the shared word does not know.
            let stays = state.rule.kind() == Kind::First
                && (matches!(op, Op::Cover(_)) || (is_shared && state.owed() > Owed::NOTHING));
            let (verdict, has_changed) = self.apply(target, seen.packed, op, state);
            let debt = Debt::of(state, keys.when_full);
            let may_share = keys.when_full == WhenFull::Share && !debt.needs_slot;
            // A new key must also find room. For these two that is a forecast.
            let is_forecast =
                keys.when_full == WhenFull::RefuseNew && matches!(op, Op::Look | Op::Peek(1..));
            if !has_changed && (!is_forecast || state.switch.is_some()) {
                if is_shared && verdict.is_err() {
                    self.count(Counted::Shared);
                }
                return verdict;
            }
            if has_changed && inserting.is_none() {
                // Look again under the lock, so that two threads do not both insert the key.
                inserting = Some(table.lock(table.stripe_of(key)));
                continue;
            }
            if stays && !may_share && state.extras.own.is_none() {
                // It must have a slot, so nothing more passes until its own window has surely ended.
                state.charge(state.rule.limit().saturating_sub(state.owed().rounded_up()));
            }
            let room = match stays && may_share {
                true => Room::In(Nanos::NEVER),
                false => self.find_room(keys, key, &seen, debt),
            };
            match room {
                Room::In(_) if may_share => {
                    if op.needs() > 0 {
                        self.count(Counted::Shared);
                    }
                    return self.share(keys, key, op, state);
                }
                Room::In(wait) => return self.shut_out(keys, target, op, state, wait),
                Room::At(place) if !has_changed || self.insert(keys, key, &place, seen, state) => {
                    return verdict;
                }
                Room::At(_) => {}
            }
        }
    }

    /// The state of a key that has no slot, and whether that is a shared word's debt.
    fn read_absent(&self, keys: &Keys, target: &Target, state: &mut State) -> (Seen, bool) {
        let seen = self.read_shared(keys, target.key, state);
        state.tidy();
        let is_shared = seen.stored != Stored::NOBODYS && !state.is_idle();
        if !is_shared {
            (state.word, state.extras, state.log) = (Word::IDLE, Extras::default(), None);
            if !target.own.is_none() && target.own.switch_bits() == 0 {
                (state.extras.own, state.extras.own_period) = (target.own, target.period);
                self.set_rule(state, seen.packed, state.now);
            }
        }
        (Seen { stored: Stored::NOBODYS, ..seen }, is_shared)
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
        let mut is_forgotten = false;
        if let Place::Owned(other, bits, debt) = place {
            keys.forgotten_at[keys.table.stripe_of(other.owner)].fetch_max(debt.at.0, Relaxed);
            seen.stored = Stored(bits.0);
            is_forgotten = !debt.is_nothing() && keys.when_full == WhenFull::ForgetLeast;
            if !debt.is_nothing() && (!is_forgotten || debt.is_paused()) {
                // First, so that it is in one place or the other at all times.
                let lost = &mut State::blank();
                if self.read(Cell::of(*other), lost).is_none_or(|it| it.stored != seen.stored) {
                    return false;
                }
                let op = if is_forgotten { Op::Pause(lost.paused_for()) } else { Op::Cover(lost) };
                let _ = self.share(keys, other.owner, &op, &mut State::blank());
            }
        }
        seen.mask = seen.mask.salted(key.0);
        let has_won = self.write_by(&seen, state, |new| place.take(key, Bits(new.0)));
        if has_won && is_forgotten {
            self.count(Counted::KeyForgotten);
        }
        has_won
    }

    /// Answers `op` for a key that can have no slot for another `wait`. What cannot be refused goes to
    /// its shared word.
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
            Op::Charge(_) | Op::Excess(_) if keys.when_full != WhenFull::Share => {
                self.count(Counted::KeyRefused);
            }
            Op::Pause(_) => return self.share(keys, target.key, op, state),
            Op::Charge(_) | Op::Excess(_) | Op::Restore(_) | Op::Cover(_) => {
                // The shared word earns at the table's rate, so another policy's use is kept as time.
                let pause = Op::Pause(state.idle_in());
                let op = if state.extras.own.is_none() { op } else { &pause };
                return self.share(keys, target.key, op, state);
            }
            _ => self.count(Counted::KeyRefused),
        }
        self.read_absent(keys, target, state);
        state.switch = Some(wait.min(Nanos::MAX_UPTIME));
        state.apply(op)
    }

    /// Reads the state of `key` if it has a slot, and says whether it has and is not idle.
    pub(crate) fn owes_in_a_slot(&self, key: KeyHash, state: &mut State) -> bool {
        let read = |resident| self.read(Cell::of(resident), state).ok_or(Moved);
        self.keys().is_some_and(|keys| keys.table.find(key, read).is_some()) && !state.is_idle()
    }

    /// How many keys with a slot are not idle. It reads `most` slots of each level, and takes those for
    /// a sample.
    pub(crate) fn keys_in_debt(&self, most: usize) -> usize {
        let state = &mut State::blank();
        let mut is_in_debt = |it| self.read(Cell::of(it), state).is_some() && !state.is_idle();
        let levels = self.keys().into_iter().flat_map(|keys| keys.table.residents());
        let in_debt = levels.map(|level| {
            let len = level.len();
            let found = level.take(most).filter(|resident| is_in_debt(*resident)).count();
            (found as u64 * len as u64 / len.min(most) as u64) as usize
        });
        in_debt.sum()
    }
}
