//! What an operation has charged, and how that is taken back.

use super::{Kind, Packed, State, state::Done};
use crate::base::{Denied, Nanos, Owed, Units, Verdict, Word};

/// What an operation has done, or why it was refused.
pub(crate) type Applied = Result<Receipt, Denied>;

/// What an operation did.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    /// The units that the operation has taken, or leased.
    pub(crate) units: Units,
    /// The time for which the units were taken. After a pause, it is when the previous pause ended
    /// or ends.
    pub(crate) due: Nanos,
    before: Word,
    after: Word,
    /// The rule under which the charge was made. The two words mean nothing under another.
    rule: Packed,
}

impl Receipt {
    /// The receipt of an operation that has nothing to give back.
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

impl State {
    /// The reply to the operation that has just been applied with this `verdict`.
    #[inline(always)]
    pub(crate) fn reply(&self, verdict: Verdict) -> Applied {
        let Done { units, due, before } = self.done;
        let rule = if self.is_overridden() { Packed::NONE } else { Packed::of_limit(&self.rule) };
        verdict.map(|()| Receipt { units, due, before, after: self.word, rule })
    }

    /// How many units the operation has taken that has just passed.
    pub(crate) fn units_taken(&self) -> Units {
        self.done.units
    }

    /// Withdraws a charge as if it had never been made, and says whether nothing is left to do.
    pub(super) fn withdraw(&mut self, receipt: Receipt) -> bool {
        match self.rule.kind() {
            Kind::Count if receipt.rule != Packed::NONE => self.refund(receipt.units),
            _ if self.rule.is_override() || receipt.rule != Packed::of_limit(&self.rule) => {}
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
    pub(super) fn undo(&mut self, receipt: Receipt) {
        if self.withdraw(receipt) {
            return;
        }
        let Self { rule, now, .. } = &*self;
        let Receipt { units, due, before, after, .. } = receipt;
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
