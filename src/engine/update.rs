//! The general path: read a limit's state, apply an operation, store it.

use super::{
    DynStore, Store, Target,
    word::{Cell, Mask, Side, Stored, Swap},
};
use crate::{
    algorithm::{Extras, Kind, Op, OverrideBits, Packed, Rule, State},
    base::{
        Nanos, Owed, Verdict,
        sync::{self, Ordering::Relaxed},
    },
    clock::Clock,
    table::Resident,
};

/// The latest time is noted only this often, so that noting it costs busy deciders one load.
const LATEST_GRAIN: Nanos = Nanos(1_000_000);

/// How a state was stored when it was read. Writing the next state needs this.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub(super) stored: Stored,
    pub(super) side: Side,
    /// The store's policy on that side.
    pub(super) packed: Packed,
    /// That policy's mask, salted for this key.
    pub(super) mask: Mask,
}

/// What has come of applying an operation to a state, before anything is stored.
pub(super) struct Effect {
    pub(super) verdict: Verdict,
    /// Whether the state has to be stored.
    pub(super) has_changed: bool,
}

impl DynStore<'_> {
    /// Applies `op` atomically, and leaves the state after it. `None` means that the key has gone.
    ///
    /// Lock-free: each retry means that another thread's swap went through.
    pub(super) fn update(
        &self,
        key: Option<Resident<'_>>,
        target: &Target,
        op: &Op,
        state: &mut State,
    ) -> Option<Verdict> {
        let cell = self.cell(key);
        loop {
            let seen = self.read(cell, state)?;
            let Effect { verdict, has_changed } = self.apply(target, seen.packed, op, state);
            if !has_changed || self.write(cell, &seen, state) {
                return Some(verdict);
            }
        }
    }

    /// Copies the limit in `cell` into `state`. `None` means that the key has gone.
    ///
    /// The clock is read after the word. An earlier reading would take what others have since
    /// earned for debt, and charge a lease's spends to a time before they happened.
    #[inline(always)]
    pub(super) fn read(&self, cell: Cell<'_>, state: &mut State) -> Option<Seen> {
        let seen = loop {
            let stored = cell.load()?;
            let side = match stored.handle() {
                Some(handle) => self.rare().records.read(handle, state),
                None => {
                    state.extras = Extras::default();
                    state.log = None;
                    if stored.is_plain_on_main() { Side::Main } else { Side::Spare }
                }
            };
            let (packed, mask) = self.rule_cell(side).read();
            if cell.is_still(stored) {
                break Seen { stored, side, packed, mask: mask.salted(cell.salt()) };
            }
        };
        if seen.stored.handle().is_none() {
            state.word = seen.mask.open(seen.stored);
        }
        self.set_rule(state, seen.packed, self.now());
        state.set_date_right();
        Some(seen)
    }

    /// Gives `state` its time and the rule that it goes by, in a store whose policy is `packed`.
    #[inline(always)]
    pub(super) fn set_rule(&self, state: &mut State, packed: Packed, now: Nanos) {
        let Extras { own, own_override, .. } = state.extras;
        let packed = if own.is_none() { packed } else { own };
        state.overridden_by = own_override.unpack().or(packed.override_bits().unpack());
        state.now = now;
        state.rule = packed.rule();
        state.has_new_rule = false;
        state.shared = None;
        state.standing = None;
        self.complete(&mut state.rule, now);
        if state.rule.kind() == Kind::First && state.log.is_some() {
            state.follow_log();
        }
    }

    /// Fills in the parts of `rule` that depend on the time, for a word that has just been loaded.
    ///
    /// Like the other functions here, it works in place. A copy of what has just been written
    /// stalls the processor for as long as a decision takes.
    #[inline(always)]
    pub(super) fn complete(&self, rule: &mut Rule, now: Nanos) {
        if rule.follows_wall() {
            let wall = self.uptime.wall_at(now).min(Nanos::MAX_WALL);
            rule.set_wall(now, wall, Nanos(self.rare().newest_wall.load(Relaxed)));
        }
        if rule.has_own_edges()
            && let Some(moved) = self.moved_edges()
        {
            rule.move_edges(moved);
        }
        if rule.kind() == Kind::Sliding {
            rule.written_at(Nanos(self.latest.load(Relaxed)));
        }
    }

    /// Makes `state` ready to be converted to `next`, and returns that rule,
    /// [completed](Self::complete).
    ///
    /// The state's time is first moved up to the latest that was noted. If the clock has stepped
    /// back, the time in between would otherwise count as debt under the old rate and be earned
    /// under the new one.
    pub(super) fn prepare_for(&self, next: Packed, state: &mut State) -> Rule {
        let latest = Nanos(self.latest.load(Relaxed));
        if state.now < latest {
            state.now = latest;
            self.complete(&mut state.rule, latest);
        }
        let mut next = next.rule();
        self.complete(&mut next, state.now);
        let stays_logged = next.kind() == Kind::First
            && state.rule.is_logged_first()
            && next.logged().counts_as(&state.rule)
            && state.owed() != Owed::NOTHING;
        if stays_logged { next.logged() } else { next }
    }

    /// Gives a key the policy that `target` asks for, and applies `op` to its `state`. The store's
    /// policy is `packed`.
    #[inline(always)]
    pub(super) fn apply(
        &self,
        target: &Target,
        packed: Packed,
        op: &Op,
        state: &mut State,
    ) -> Effect {
        let State { word, extras, .. } = *state;
        let had_log = state.log.is_some();
        if target.own != extras.own || extras.own_override != OverrideBits::NONE {
            if state.is_idle() {
                self.forget_rule(target, packed, state);
            }
            // A look that names no policy sees the key's own.
            let sees_the_keys_own = op.is_look() && target.own.is_none();
            if target.gives_rule() && !sees_the_keys_own {
                self.give_rule(target, packed, state);
            }
            state.has_new_rule &= !op.is_look();
        }
        let verdict = state.apply(op);
        state.tidy();
        let has_changed = state.word != word
            || state.was_misdated
            || state.extras != extras
            || state.log.as_ref().map_or(had_log, |log| log.is_edited);
        Effect { verdict, has_changed: has_changed && !op.is_look() }
    }

    /// Takes an idle key's own policy away. An idle key equals an absent one, which has the policy
    /// that it comes with, or else its `table`'s.
    fn forget_rule(&self, target: &Target, table: Packed, state: &mut State) {
        let Target { own, period, .. } =
            if target.own.has_override() { Target::KEYLESS } else { *target };
        let next = self.prepare_for(if own.is_none() { table } else { own }, state);
        state.convert(next);
        state.extras.own = own;
        state.extras.own_period = period;
        state.extras.own_override = OverrideBits::NONE;
        state.overridden_by = if own.is_none() { table.override_bits().unpack() } else { None };
    }

    /// Takes a key to the target's own policy or, with none, to its `table`'s. Even a refusal
    /// stores that change, or its retry time would not hold.
    fn give_rule(&self, &Target { own, period, .. }: &Target, table: Packed, state: &mut State) {
        let given = if own.is_none() { table } else { own };
        let follows_table = own.is_none() && state.extras.own.is_none();
        let own_override = if follows_table { OverrideBits::NONE } else { given.override_bits() };
        state.has_new_rule = own_override != state.extras.own_override;
        state.extras.own_override = own_override;
        state.overridden_by = given.override_bits().unpack();
        if !given.has_override() && own != state.extras.own {
            let next = self.prepare_for(given, state);
            state.convert(next);
            state.extras.own = own;
            state.extras.own_period = period;
            state.has_new_rule = true;
        }
    }

    /// Replaces what was `seen` with `state`, and says whether it has. It fails if another thread
    /// has changed the word, or if there is no memory.
    #[inline(always)]
    pub(super) fn write(&self, cell: Cell<'_>, seen: &Seen, state: &State) -> bool {
        match self.write_by(seen, state, |new| cell.swap(seen.stored, new)) {
            Some(swapped) => swapped.has_won(),
            None => {
                self.do_without_a_record(cell, state.rule.kind());
                false
            }
        }
    }

    /// Deals with a lack of memory for a record. A key gives up its slot, and goes on among the
    /// shared words. Those cannot hold permits, and a limiter without keys has none, so in these
    /// two cases the caller waits for a buffer.
    #[cold]
    fn do_without_a_record(&self, cell: Cell<'_>, kind: Kind) {
        match self.keys().zip(cell.resident()) {
            Some((keys, resident)) if kind != Kind::Count => self.move_out(keys, resident),
            _ => sync::yield_now(),
        }
    }

    /// Stores `state` as a plain word or as a record, by calling `swap` with what the atomic is to
    /// hold. `None` means that there is no memory.
    #[inline(always)]
    pub(super) fn write_by(
        &self,
        seen: &Seen,
        state: &State,
        swap: impl FnOnce(Stored) -> Swap,
    ) -> Option<Swap> {
        self.note_latest_time(&state.rule, state.now);
        let plain = seen.mask.store(state.word);
        let needs_record =
            state.extras != Extras::default() || state.log.is_some() || plain.handle().is_some();
        if !needs_record && seen.stored.handle().is_none() {
            return Some(swap(plain));
        }
        let records = &self.rare().records;
        let shard = self.own_shard();
        let new = if needs_record { records.write(state, seen.side, shard)?.into() } else { plain };
        Some(records.swap(seen.stored, new, shard, swap))
    }
}

impl<C: Clock + ?Sized> Store<C> {
    /// Keeps the highest reading of the clock at which a word was stored, to within [`LATEST_GRAIN`].
    /// Call it before the word is stored. That *latest time* has three uses:
    ///
    /// - If the clock steps back, a change of policy takes place at the latest time, and not before it.
    /// - A sliding window's word has only the low bits of its window's number. The latest time gives the rest.
    /// - For windows on the wall clock, this also keeps when the newest one opened. If that clock steps
    ///   back, no earlier window is opened again.
    #[inline(always)]
    pub(super) fn note_latest_time(&self, rule: &Rule, now: Nanos) {
        let latest = || Nanos(self.latest.load(Relaxed));
        let begins_a_window = rule.kind() == Kind::Sliding && rule.window_start(now) > latest();
        if begins_a_window || now.0 >= latest().0 + LATEST_GRAIN.0 {
            self.latest.fetch_max(now.0, Relaxed);
        }
        if rule.follows_wall()
            && let Some(newest_wall) = self.rare.get().map(|it| &it.newest_wall)
        {
            let newest = Nanos(newest_wall.load(Relaxed));
            let opening = rule.wall_opening();
            if opening > newest {
                newest_wall.fetch_max(opening.0, Relaxed);
            } else if rule.is_wrong_date(newest) {
                _ = newest_wall.compare_exchange(newest.0, opening.0, Relaxed, Relaxed);
            }
        }
    }
}
