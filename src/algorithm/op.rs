//! Every operation on a limit, as data, and the one function that carries them out.

use super::{Kind, Lease, Packed, State, Turn, Wish};
use crate::base::{Denied, Nanos, Owed, Units, Verdict, Word};

/// A cost of 0 always passes. Under a switch, only corrections and leases change the use.
#[derive(Clone, Copy)]
pub(crate) enum Op<'a> {
    /// Reads the state, and stores nothing.
    Look,
    /// Does nothing but what all others do first: give a key the caller's policy.
    Follow,
    /// Answers as [`Op::Take`] would, and takes nothing.
    Peek(Units),
    /// All of the cost now, or nothing.
    Take(Units),
    /// The same, for a caller that will wait if it must.
    Next(Units),
    /// As much of the cost as there is now. It is refused if that is nothing.
    TakeUpTo(Units),
    /// All of the cost, for the first time at which it fits.
    Reserve {
        cost: Units,
        max_wait: Nanos,
    },
    Turn(Turn),
    /// Records a cost whether or not it fits.
    Charge(Units),
    /// Charges what a decision turned out to cost beyond its estimate.
    Excess(Units),
    /// Gives back so many units of the charge with this [`Rule::stamp`](super::Rule::stamp).
    Surplus(Units, Nanos),
    Refund(Units),
    /// Withdraws a reservation that is not yet due.
    Cancel(Receipt),
    /// Withdraws a charge that its caller never heard of.
    Undo(Receipt),
    /// Adds use from another limiter. It is refused if there is no rule to record it by.
    Adopt(&'a State),
    /// Uses at least as much as that state does now, and is paused as long.
    Restore(&'a State),
    Pause(Nanos),
    /// Forgets the use, and ends a pause.
    Reset,
    /// Says what is in the queue now.
    Queue {
        units: Units,
        overdue_at: Nanos,
    },
    /// Ends one lease of a shard, and perhaps begins the next.
    Lease(Lease, Option<Wish>),
}

/// What an operation has done, or why it was refused.
pub(crate) type Applied = Result<Receipt, Denied>;

/// The parts of a [`Receipt`] that the state does not otherwise have.
#[derive(Clone, Copy, Default)]
pub(super) struct Done {
    units: Units,
    due: Nanos,
    before: Word,
}

/// What an operation did.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    /// What it has taken, or leased.
    pub(crate) units: Units,
    /// The time for which it has. After a pause, it is when the pause before ended or ends.
    pub(crate) due: Nanos,
    before: Word,
    after: Word,
    /// The words mean nothing under another.
    rule: Packed,
}

impl Receipt {
    /// There is nothing to give back.
    pub(crate) const NONE: Self = Self {
        units: 0,
        due: Nanos::ZERO,
        before: Word::IDLE,
        after: Word::IDLE,
        rule: Packed::NONE,
    };

    /// The receipt for `units` that took the word from `before` to `after` at `now`, under `rule`.
    #[inline(always)]
    pub(crate) fn new(units: Units, now: Nanos, before: Word, after: Word, rule: Packed) -> Self {
        Self { units, due: now, before, after, rule }
    }

    pub(crate) fn moved_word(&self) -> bool {
        self.before != self.after
    }
}

impl Op<'_> {
    /// Whether it stores nothing, not even a key's new policy.
    #[inline]
    pub(crate) fn is_look(&self) -> bool {
        matches!(self, Self::Look | Self::Charge(0) | Self::Reserve { cost: 0, .. })
            || matches!(self, Self::Peek(0) | Self::Take(0) | Self::Next(0) | Self::TakeUpTo(0))
    }

    /// How many units it needs room for.
    #[inline]
    pub(crate) fn needs(&self) -> Units {
        match *self {
            Self::Peek(cost) | Self::Take(cost) | Self::Next(cost) | Self::TakeUpTo(cost) => cost,
            Self::Reserve { cost, .. } => cost,
            Self::Turn(Turn { cost, beside, .. }) => cost.saturating_add(beside),
            _ => 0,
        }
    }
}

impl State {
    /// It leaves the rest of the reply for [`State::reply`] to give, since passing that up through
    /// each caller takes longer than most operations do.
    pub(crate) fn apply(&mut self, op: &Op) -> Verdict {
        let (before, mut units, mut due) = (self.word, 0, self.now);
        match *op {
            Op::Look | Op::Follow => {}
            Op::Peek(cost) => self.may_wait(cost, Nanos::ZERO)?,
            Op::Take(cost) => units = self.take(cost).map(|()| cost)?,
            Op::Next(cost) => units = self.take_next(cost).map(|()| cost)?,
            Op::TakeUpTo(most) => {
                units = self.available().max(1).min(most);
                self.take(units)?;
            }
            Op::Reserve { cost, max_wait } => (units, due) = (cost, self.reserve(cost, max_wait)?),
            Op::Turn(turn) => (units, due) = (turn.cost, self.take_turn(turn)?),
            Op::Charge(_) | Op::Refund(_) | Op::Cancel(_) if self.switch.is_some() => {}
            Op::Charge(cost) | Op::Excess(cost) => self.charge(cost),
            Op::Surplus(units, stamp) => self.correct(units, stamp),
            Op::Refund(units) => self.refund(units),
            Op::Cancel(receipt) if receipt.due <= self.now => {}
            Op::Cancel(receipt) => _ = self.withdraw(receipt),
            Op::Undo(receipt) => self.undo(receipt),
            Op::Adopt(_) if self.rule.is_switch() || self.finds_no_room() => Err(Denied::NEVER)?,
            Op::Adopt(other) => self.take_in(other),
            Op::Restore(other) => self.cover(other),
            Op::Pause(span) => {
                let until = self.now.plus(span).min(Nanos::MAX_UPTIME);
                due = self.extras.paused_until;
                self.extras.paused_until = due.max(until);
                self.lower_to(self.word);
            }
            Op::Reset => {
                (self.word, self.log, self.extras.paused_until) = (Word::IDLE, None, Nanos::ZERO);
                self.drop_aside();
            }
            Op::Queue { units, overdue_at } => {
                (self.extras.queued, self.extras.overdue_at) = (units, overdue_at);
            }
            Op::Lease(ended, wish) => {
                self.settle(ended);
                units = wish.map_or(0, |wish| self.grant(wish, ended));
            }
        }
        self.done = Done { units, due, before };
        Ok(())
    }

    /// The reply to the operation that has just been applied with this `verdict`.
    #[inline(always)]
    pub(crate) fn reply(&self, verdict: Verdict) -> Applied {
        let Done { units, due, before } = self.done;
        let rule = if self.switch.is_some() { Packed::NONE } else { self.rule.pack() };
        verdict.map(|()| Receipt { units, due, before, after: self.word, rule })
    }

    /// Whether this is a key for which its table has no slot.
    pub(crate) fn finds_no_room(&self) -> bool {
        self.switch.is_some_and(|opens_in| ![Nanos::ZERO, Nanos::NEVER].contains(&opens_in))
    }

    /// Withdraws a charge as if it had never been made, and says whether nothing is left to do.
    fn withdraw(&mut self, receipt: Receipt) -> bool {
        match self.rule.kind() {
            Kind::Count if receipt.rule != Packed::NONE => self.refund(receipt.units),
            _ if self.rule.is_switch() || receipt.rule != self.rule.pack() => {}
            Kind::Rolling => self.correct(receipt.units, receipt.due),
            // Only the last may leave. Closing a gap further up would give the next caller the
            // same time as one who already has a reservation.
            _ if receipt.after == self.word => self.lower_to(receipt.before),
            _ => return false,
        }
        true
    }

    /// Gives back as much of a charge as still counts, though others have been made since. A whole refund
    /// could hand out units that the limit has earned back meanwhile, and that somebody else has used.
    fn undo(&mut self, receipt: Receipt) {
        if self.withdraw(receipt) {
            return;
        }
        let (Self { rule, now, .. }, Receipt { units, due, before, after, .. }) = (&*self, receipt);
        match rule.kind() {
            // With a reservation ahead, there is no gap that could be closed.
            Kind::Token if self.recorded().clears_in() == Nanos::ZERO => {
                let bucket = rule.bucket();
                let would_have_spilled =
                    bucket.earned_in(now.since(due)).minus(bucket.owed(before, due));
                self.refund(Owed::whole(units).minus(would_have_spilled).rounded_down());
            }
            Kind::Fixed | Kind::Wall if rule.fixed().ends_in_the_present(after, *now) => {
                self.refund(units);
            }
            Kind::Sliding | Kind::First => self.correct(units, due),
            _ => {}
        }
    }
}
