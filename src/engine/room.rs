//! Chooses the slot that a new key gets.

use super::{
    DynStore, Keys, WhenFull,
    need::{Loss, Need},
    update::Seen,
    word::{Cell, Mask, Side, Stored},
};
use crate::{
    algorithm::{Meter, Packed, Rule, State},
    base::{Nanos, Owed, Word, sync::Ordering::Relaxed},
    table::{Bits, Candidate, Inserting, KeyHash, Neighbourhood, Occupant, Reach, Resident, Split},
};

/// How long an idle key keeps its slot while the table can still grow. A client within its limit is
/// idle between its calls. If it lost its slot at once, each of its calls would be an insertion.
const KEPT_WHILE_GROWING: Nanos = Nanos(1_000_000_000);
/// How long an idle key keeps its slot once the table can grow no more, if a slot nearby has been
/// idle for longer. It only has to keep busy clients from pushing each other out.
const KEPT_AT_THE_CEILING: Nanos = Nanos(50_000_000);
/// How soon a key that finds no room may ask again, at the soonest, if its neighbours have waiters.
const QUEUES_MOVE_IN: Nanos = Nanos(1_000_000);
/// After a search has found no room, keys that can share make only short ones for this long.
const SEEMS_FULL_FOR: Nanos = Nanos(10_000_000);

/// What a search for a slot has come to.
pub(super) enum Room<'a> {
    /// The key may have this slot. Its occupant, if it has one, suffers that loss.
    At(Candidate<'a>, Loss),
    /// There is no room until the table has grown.
    After(Split),
    /// There is no room for this long.
    NoneFor(Nanos),
    /// The slots have changed under the search.
    Unknown,
}

/// Judges the residents of a block. All plain words share one rule and one reading of the clock.
///
/// That reading is older than their words, which can only make a debt look larger. Without the block's
/// lock, a change of policy can put the rule out of date too. So only a judgement under the lock may evict.
pub(super) struct Judge<'a> {
    store: &'a DynStore<'a>,
    packed: Packed,
    /// The mask of plain words, unless a change of policy has them on the spare side.
    mask: Option<Mask>,
    rule: Rule,
    now: Nanos,
}

impl<'a> Judge<'a> {
    /// A judge for a `store` whose policy is `current`. The `rule` is that policy's, completed for
    /// `now`.
    #[inline(always)]
    pub(super) fn new(store: &'a DynStore<'a>, current: &Seen, rule: Rule, now: Nanos) -> Self {
        let mask = (current.side == Side::Main).then_some(current.mask);
        Self { store, packed: current.packed, mask, rule, now }
    }

    /// The word that `resident` has `stored`, if that is a plain one.
    #[inline(always)]
    fn open(&mut self, resident: Resident<'_>, stored: Stored) -> Option<Word> {
        let mask = self.mask?;
        if !stored.is_plain_on_main() {
            return None;
        }
        self.rule.written_at(Nanos(self.store.latest.load(Relaxed)));
        Some(mask.salted(resident.owner.0).open(stored))
    }

    /// The bits of `resident`, if it has been idle for `span` at least.
    #[inline(always)]
    fn idle_for(&mut self, resident: Resident<'_>, span: Nanos) -> Option<Bits> {
        let stored = Cell::of(resident).load()?;
        let Some(word) = self.open(resident, stored) else {
            return self.store.record_idle_for(resident, self.now, span);
        };
        Meter::new(&self.rule, word, self.now).has_rested_for(span).then_some(Bits(stored.0))
    }

    /// The bits of `resident`, and what it would lose with its slot.
    #[inline(always)]
    fn loss(&mut self, resident: Resident<'_>, when_full: WhenFull) -> Option<(Bits, Loss)> {
        let stored = Cell::of(resident).load()?;
        let Some(word) = self.open(resident, stored) else {
            return self.store.loss_now(resident, when_full, &mut State::blank());
        };
        let owed = Meter::new(&self.rule, word, self.now).owed();
        Some((Bits(stored.0), Loss::plain(owed, self.now)))
    }

    /// A slot that is unused or idle, and best one that has been idle for a while. The block can still
    /// be `split`, or not. In a table that `seems_full`, the search stays near the key's home.
    #[inline(always)]
    pub(super) fn free_slot<'t>(
        &mut self,
        around: &Neighbourhood<'t>,
        split: Option<Split>,
        seems_full: bool,
    ) -> Option<Candidate<'t>> {
        let searches: &[_] = match split {
            Some(_) => &[(Reach::WholeBlock, KEPT_WHILE_GROWING), (Reach::WholeBlock, Nanos::ZERO)],
            None if seems_full => &[(Reach::Near, Nanos::ZERO)],
            None => &[(Reach::Near, KEPT_AT_THE_CEILING), (Reach::WholeBlock, Nanos::ZERO)],
        };
        for &(reach, span) in searches {
            if let Some(place) = around.first_free(reach, |other| self.idle_for(other, span)) {
                return Some(place);
            }
        }
        None
    }

    /// Lets the table grow if `key` has had to take a `place` outside its home row. Call it with no
    /// lock held.
    #[inline(always)]
    pub(super) fn grow_if_crowded(&mut self, keys: &Keys, key: KeyHash, place: &Candidate<'_>) {
        if !place.is_at_home() {
            let Self { store, packed, .. } = *self;
            keys.table.grow_if_crowded(
                key,
                |other| self.idle_for(other, KEPT_WHILE_GROWING).is_none(),
                &|slots| store.provide_for(packed, slots),
            );
        }
    }

    /// Whether a key with this `need` outweighs one in its home row.
    #[inline(always)]
    pub(super) fn has_lighter_neighbour(&mut self, around: &Neighbourhood<'_>, need: Need) -> bool {
        need != Need::Slight
            && around.nearest().any(|other| {
                self.loss(other, WhenFull::Share).is_some_and(|(_, loss)| need.outweighs(&loss))
            })
    }

    /// The best room for a key that has this `need`.
    pub(super) fn find_room<'t>(
        &mut self,
        keys: &Keys,
        around: &Neighbourhood<'t>,
        split: Option<Split>,
        need: Need,
    ) -> Room<'t> {
        let may_share = keys.when_full == WhenFull::Share && need != Need::Pressing;
        let seems_full = may_share && keys.seems_full(self.now);
        if let Some(place) = self.free_slot(around, split, seems_full) {
            return Room::At(place, Loss::plain(Owed::NOTHING, self.now));
        }
        if let Some(split) = split {
            return Room::After(split);
        }
        if seems_full && !self.has_lighter_neighbour(around, need) {
            return Room::NoneFor(SEEMS_FULL_FOR);
        }
        // In a flood, many keys come this far, and each has a lighter one near it.
        let reach = if seems_full { Reach::Near } else { Reach::WholeBlock };
        let Some(place) = around.least(reach, |other| self.loss(other, keys.when_full)) else {
            return Room::Unknown;
        };
        // An old reading is good to take an idle slot on. Whether this one is in debt must be judged
        // on a reading that comes after its word.
        let Occupant { resident, bits } = place.occupant.expect("the least is a resident");
        let state = &mut State::blank();
        let again = self.store.loss_now(resident, keys.when_full, state);
        let Some((_, loss)) = again.filter(|(again, _)| *again == bits) else {
            return Room::Unknown;
        };
        let may_displace = match keys.when_full {
            WhenFull::Share => need.outweighs(&loss),
            WhenFull::ForgetLeast => !loss.needs_slot,
            WhenFull::RefuseNew => false,
        };
        if loss.is_nothing() || may_displace {
            return Room::At(place, loss);
        }
        if may_share {
            keys.set_seems_full_until(self.now.plus(SEEMS_FULL_FOR));
        }
        let soonest = if state.extras.queued > 0 { QUEUES_MOVE_IN } else { Nanos(1) };
        Room::NoneFor(state.idle_in().max(soonest))
    }

    /// Evicts the keys of the home row that have a record and have long been idle. A key with its own
    /// rule does this before it takes a slot, so that records do not pile up in slots that nobody needs.
    pub(super) fn release_records(
        &mut self,
        keys: &Keys,
        inserting: &Inserting<'_>,
        can_grow: bool,
    ) {
        let span = if can_grow { KEPT_WHILE_GROWING } else { KEPT_AT_THE_CEILING };
        for resident in inserting.nearest() {
            let has_record = Cell::of(resident).load().and_then(Stored::handle).is_some();
            if has_record && let Some(bits) = self.idle_for(resident, span) {
                self.store.evict(keys, inserting, Occupant { resident, bits }, self.now);
            }
        }
    }
}

impl DynStore<'_> {
    /// The bits of `resident`, if it had been idle for `span` at the earlier time `then`.
    #[inline(never)]
    fn record_idle_for(&self, resident: Resident<'_>, then: Nanos, span: Nanos) -> Option<Bits> {
        let state = &mut State::blank();
        let seen = self.read(Cell::of(resident), state)?;
        state.now = state.now.min(then);
        state.has_rested_for(span).then_some(Bits(seen.stored.0))
    }

    /// Reads `resident` into `state`, and gives its bits and its loss on a new reading of the clock.
    fn loss_now(
        &self,
        resident: Resident<'_>,
        when_full: WhenFull,
        state: &mut State,
    ) -> Option<(Bits, Loss)> {
        let seen = self.read(Cell::of(resident), state)?;
        Some((Bits(seen.stored.0), Loss::of(state, when_full)))
    }

    /// Takes its slot from a key that was judged at `now`, unless its word has changed since.
    #[inline(always)]
    pub(super) fn evict(
        &self,
        keys: &Keys,
        inserting: &Inserting<'_>,
        occupant: Occupant<'_>,
        now: Nanos,
    ) -> bool {
        keys.forget_at(occupant.resident.owner, now);
        let is_evicted = inserting.evict(occupant);
        if is_evicted && let Some(handle) = Stored(occupant.bits.0).handle() {
            self.rare().records.free(handle, self.own_shard());
        }
        is_evicted
    }

    /// Allocates the records that so many `slots` need under `packed`, and says whether it could.
    pub(super) fn provide_for(&self, packed: Packed, slots: usize) -> bool {
        self.rare().records.prepare(&packed.rule(), slots)
    }
}
