//! The general path for a key that shares a total.
//!
//! The key's *view* is the total's state, with the key's own waiters and pause, and with what it must leave for
//! others. An operation is judged on that view, by [`State::apply`] as any other is.

use super::shares::{Charged, Shares};
use crate::{
    algorithm::{Charging, Extras, Meter, Op, Point, Rule, State, Stride, Weight, is_plenty},
    answer::Counted,
    base::{Nanos, Units, Verdict},
    engine::{DynStore, Target, update::Effect},
    table::KeyHash,
};

/// One key of a store that is shared fairly.
#[derive(Clone, Copy)]
pub(in crate::engine) struct FairTarget<'a> {
    pub(in crate::engine) store: &'a DynStore<'a>,
    pub(in crate::engine) shares: &'a Shares,
    pub(in crate::engine) key: KeyHash,
    pub(in crate::engine) weight: Weight,
}

impl FairTarget<'_> {
    /// Applies `op`, and leaves the key's view after it.
    #[inline(never)]
    pub(in crate::engine) fn run(self, op: &Op, state: &mut State) -> Verdict {
        match op {
            Op::Queue { .. } | Op::Pause(_) | Op::Reset => self.run_on_key(op, state),
            _ => {
                let verdict = self.run_on_total(op, state);
                let is_a_view = state.standing.is_some();
                if !is_a_view {
                    self.move_key(op, state);
                    self.turn_into_view(op, state);
                }
                verdict
            }
        }
    }

    /// Carries out an operation that leaves the total and the other keys as they are.
    fn run_on_key(self, op: &Op, state: &mut State) -> Verdict {
        let Self { store, shares, key, .. } = self;
        store.read(store.cell(None), state).expect("a keyless word stays");
        self.turn_into_view(op, state);
        match *op {
            Op::Queue { units, .. } => shares.set_queued(key, units),
            Op::Pause(span) => {
                shares.pause(key, state.now.plus(span).min(Nanos::MAX_UPTIME), state.now);
            }
            _ => shares.reset(key),
        }
        // This only changes the view, for the caller's reply.
        state.apply(op)
    }

    /// Applies `op` to the total atomically, and leaves the total's state after it. If `op` was judged and has taken
    /// nothing, it leaves the view that it was judged on.
    ///
    /// Lock-free: each retry means that another thread's swap went through.
    fn run_on_total(self, op: &Op, state: &mut State) -> Verdict {
        let Self { store, .. } = self;
        let cell = store.cell(None);
        loop {
            let seen = store.read(cell, state).expect("a keyless word stays");
            let Extras { queued, overdue_at, paused_until, .. } = state.extras;
            // A correction needs no view. On one, a refund would be held back for the key's pause.
            let is_judged = op.needs() > 0;
            if is_judged {
                self.turn_into_view(op, state);
            }
            let Effect { verdict, has_changed } =
                store.apply(&Target::KEYLESS, seen.packed, op, state);
            if is_judged && (verdict.is_err() || !has_changed) {
                return verdict;
            }
            if is_judged {
                state.standing = None;
                state.extras = Extras { queued, overdue_at, paused_until, ..state.extras };
            }
            if !has_changed || store.write(cell, &seen, state) {
                return verdict;
            }
        }
    }

    /// Moves the key by what `op` has just done to the total, whose `state` that is.
    fn move_key(self, op: &Op, state: &State) {
        let State { rule, word, now, .. } = state;
        let left = Meter::new(rule, *word, *now).available();
        let has_plenty = is_plenty(left, rule.limit()) && !state.has_waiters();
        let charge = |cost, how| {
            if !has_plenty {
                self.charge(cost, how, rule, *now, left);
            }
        };
        let give_back = |units| self.shares.give_back(self.key, self.stride(units, rule));
        match *op {
            _ if state.is_overridden() => {}
            Op::Charge(cost @ 1..) | Op::Excess(cost @ 1..) => charge(cost, Charging::Recorded),
            Op::Refund(units @ 1..) | Op::Surplus(units @ 1.., _) => give_back(units),
            Op::LowerAvailable(_) if state.reply(Ok(())).is_ok_and(|it| it.moved_word()) => {
                self.shares.usable_burst.cut(left);
            }
            Op::Undo(receipt) if receipt.units > 0 => give_back(receipt.units),
            _ if state.units_taken() > 0 => charge(state.units_taken(), Charging::Passed),
            _ => {}
        }
    }

    /// Moves the key forward by a `cost` that the total has been charged at `now`. So many units are `left` in it.
    #[inline(always)]
    pub(in crate::engine) fn charge(
        self,
        cost: Units,
        how: Charging,
        rule: &Rule,
        now: Nanos,
        left: Units,
    ) {
        let had_plenty = is_plenty(left.saturating_add(cost), rule.limit());
        self.shares.frontier.note_if_due(rule, now, had_plenty);
        self.shares.usable_burst.grow(cost, left, rule.limit());
        let charged = self.shares.charge(self.key, self.stride(cost, rule), how);
        if charged == Charged::OneForgotten {
            self.store.count(Counted::KeyForgotten);
        }
    }

    #[inline(always)]
    fn stride(self, cost: Units, rule: &Rule) -> Stride {
        Stride::new(cost, self.weight, rule.limit())
    }

    /// The point from which a call with this `cost` would start.
    pub(in crate::engine) fn start_of(self, cost: Units, rule: &Rule) -> Point {
        self.shares.start_of(self.key, self.stride(cost, rule))
    }

    /// Turns the total's `state` into the view in which `op` is judged.
    fn turn_into_view(self, op: &Op, state: &mut State) {
        let Self { shares, key, .. } = self;
        let mut standing = shares.standing(key, state.rule.limit());
        if state.extras.queued > 0 {
            standing.anybody_waits = true;
            let next = shares.next_waiter.load();
            let start = self.start_of(op.needs(), &state.rule);
            // After a change, a waiter may be too large. It is then about to be refused.
            let can_pass = next.cost <= state.rule.limit();
            if next.key != key && next.start <= start && can_pass {
                standing.waiter_ahead = next.cost;
            }
            state.extras.queued = shares.queued(key);
        }
        let own_pause_ends = shares.paused_until(key, state.now);
        if own_pause_ends > state.resumes_at() {
            state.extras.paused_until = own_pause_ends;
        }
        state.standing = Some(standing);
    }
}

impl DynStore<'_> {
    /// Pauses a total that keys share. Those who wait are not told.
    pub(crate) fn pause_total(&self, span: Nanos) {
        let state = &mut State::blank();
        let _ = self.run_keyless(&Op::Pause(span), state);
        self.cut_usable_burst(state);
    }

    /// Lets any shares follow a total that has just got the rule `next` in place of the `old`.
    pub(in crate::engine) fn let_shares_follow(&self, old: &Rule, next: &Rule) {
        let Some(shares) = self.shares() else { return };
        let state = &mut State::blank();
        let _ = self.run_keyless(&Op::Look, state);
        shares.frontier.follow(next, state.now);
        if next.limit() < old.limit() {
            self.cut_usable_burst(state);
        }
    }

    fn cut_usable_burst(&self, total: &State) {
        if let Some(shares) = self.shares() {
            shares
                .usable_burst
                .cut(Meter::new(&total.rule, total.word, total.resumes_at()).available());
        }
    }
}
