//! Which slot a new key gets.

use super::{
    AnyStore, Keys, WhenFull,
    update::Seen,
    word::{Cell, Side},
};
use crate::{
    algorithm::{Extras, Meter, State},
    sync::Ordering::Relaxed,
    table::{Bits, KeyHash, Place, Reach, Resident, Worth},
    units::{Nanos, Owed, Word},
};

/// How soon a key that finds no room may ask again, at the soonest, if its neighbours have waiters.
const QUEUES_MOVE_IN: Nanos = Nanos(1_000_000);
/// After a search has found no room, keys that can share make only short ones for this long.
const CROWDED_FOR: Nanos = Nanos(10_000_000);

/// What a key would lose with its slot. Of idle keys, the one that has been idle longest goes first:
/// taking just any would let two light clients push each other out on every call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Debt {
    /// It has waiters or, in a table that shares, anything else that a shared word should not have.
    pub(super) needs_slot: bool,
    paused_until: Nanos,
    owed: Owed,
    word: Word,
    /// The reading on which it was judged.
    pub(super) at: Nanos,
}

impl Worth for Debt {
    #[inline]
    fn is_nothing(&self) -> bool {
        !self.needs_slot && !self.is_paused() && self.owed == Owed::NOTHING
    }
}

impl Debt {
    pub(super) fn of(state: &State, when_full: WhenFull) -> Self {
        let (Extras { queued, paused_until, own, aside, .. }, owed) = (state.extras, state.owed());
        let is_paused = paused_until > state.now;
        let has_own = owed != Owed::NOTHING && (aside > 0 || !own.is_none());
        Self {
            needs_slot: queued > 0 || (when_full == WhenFull::Share && (is_paused || has_own)),
            paused_until: if is_paused { paused_until } else { Nanos::ZERO },
            owed,
            word: state.word,
            at: state.now,
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused_until != Nanos::ZERO
    }
}

pub(super) enum Room<'a> {
    At(Place<'a, Debt>),
    /// There is none for this long.
    In(Nanos),
}

impl AnyStore<'_> {
    /// For a `key` that would have `wanted` in it. The table grows if it must.
    pub(super) fn find_room<'a>(
        &self,
        keys: &'a Keys,
        key: KeyHash,
        current: &Seen,
        wanted: Debt,
    ) -> Room<'a> {
        // The usual words share one rule and one reading.
        let (now, mut rule, state) = (wanted.at, current.packed.rule(), &mut State::blank());
        self.complete(&mut rule, now);
        let may_share = keys.when_full == WhenFull::Share && !wanted.needs_slot;
        let is_crowded = may_share && now.0 < keys.crowded_until.load(Relaxed);
        let has_memory = |slots| self.rare().records.prepare(&current.packed.rule(), slots);
        let reach = if is_crowded { Reach::Short } else { Reach::Whole(&has_memory) };
        let place = keys.table.search(key, reach, |other| {
            let stored = Cell::of(other).load()?;
            if !(stored.is_usual() && current.side == Side::Main) {
                return self.judge(other, keys.when_full, state);
            }
            let word = current.mask.salted(other.owner.0).open(stored);
            rule.written_at(Nanos(self.latest.load(Relaxed)));
            let (owed, paused_until) = (Meter::new(&rule, word, now).owed(), Nanos::ZERO);
            Some((Bits(stored.0), Debt { needs_slot: false, paused_until, owed, word, at: now }))
        });
        let Place::Owned(resident, bits, debt) = place else { return Room::At(place) };
        if debt.is_nothing() {
            return Room::At(place);
        }
        // That reading is older than the word. It is safe to take an idle slot on, but whether this
        // one is in debt must be judged on a later one.
        let again = self.judge(resident, keys.when_full, state);
        let Some((_, debt)) = again.filter(|(again, _)| *again == bits) else {
            return Room::At(Place::None);
        };
        let may_displace = match keys.when_full {
            WhenFull::Share => wanted.needs_slot && !debt.needs_slot,
            WhenFull::ForgetLeast => !debt.needs_slot,
            WhenFull::RefuseNew => false,
        };
        if debt.is_nothing() || may_displace {
            return Room::At(Place::Owned(resident, bits, debt));
        }
        if may_share && !is_crowded {
            keys.crowded_until.store(now.plus(CROWDED_FOR).0, Relaxed);
        }
        Room::In(state.idle_in().max(if state.extras.queued > 0 {
            QUEUES_MOVE_IN
        } else {
            Nanos(1)
        }))
    }

    /// It also takes an idle key back to its table's rule, so that records do not pile up in slots
    /// that nobody needs.
    fn judge(
        &self,
        other: Resident<'_>,
        when_full: WhenFull,
        state: &mut State,
    ) -> Option<(Bits, Debt)> {
        let cell = Cell::of(other);
        let seen = self.read(cell, state)?;
        let debt = Debt::of(state, when_full);
        if !debt.is_nothing() || state.extras.own.is_none() {
            return Some((Bits(seen.stored.0), debt));
        }
        let next = self.prepare_for(seen.packed, state);
        state.hand_over(next);
        (state.extras, state.log) = (Extras::default(), None);
        self.write(cell, &seen, state);
        self.judge(other, when_full, state)
    }
}
