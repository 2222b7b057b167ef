//! Takes units while others may be waiting, or a pause may be under way.
//!
//! Those who wait have not been charged. The state has only the sum of their costs. A newcomer passes
//! only if its cost fits beside that, and is otherwise told the time that it would take to serve them first.

use super::{Extras, Kind, Meter, Override, State, count::RETRY};
use crate::base::{Denied, Nanos, Reason, Units, Word};

/// How far back a waiter's charge may be dated. A timer of 1 ms is late by up to two ticks, and
/// without this a bucket would spill what it earned meanwhile.
pub(crate) const LATE: Nanos = Nanos(2_000_000);

/// A waiter's turn. Its cost is charged as of the first instant at which it fitted.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub(crate) cost: Units,
    /// The units that must still fit afterwards. The rest of the queue comes later.
    pub(crate) keep_room_for: Units,
    /// The charge is dated no earlier than this time, nor than [`LATE`] before now. It is never dated
    /// later than now, whatever this says.
    pub(crate) not_before: Nanos,
    /// By how much the sum that waits falls if the charge is made. It is 0 for a caller in no queue.
    pub(crate) dequeued: Units,
}

impl State {
    /// Whether a newcomer has waiters or a pause ahead of it.
    #[inline]
    pub(super) fn has_ahead(&self) -> bool {
        self.extras.queued > 0 || self.extras.paused_until > self.now
    }

    /// Whether anybody waits for this limit or, if it is a share of a total, for any share.
    #[inline(always)]
    pub(crate) fn has_waiters(&self) -> bool {
        self.extras.queued > 0 || self.standing.is_some_and(|standing| standing.anybody_waits)
    }

    /// What is left of a pause.
    #[inline]
    pub(crate) fn paused_for(&self) -> Nanos {
        self.extras.paused_until.since(self.now)
    }

    /// If a pause or a rolling window's log refuses one unit now, this is when one passes. A record
    /// keeps it, so that those refusals need no arithmetic.
    ///
    /// It goes by the rule alone, as if nobody waited. A calendar has none, since the wall clock may step.
    #[inline]
    pub(crate) fn refuses_until(&self) -> Option<Nanos> {
        let Extras { paused_until, .. } = self.extras;
        let has_a_cause = self.log.is_some() || paused_until > self.now;
        if !has_a_cause || matches!(self.rule.kind(), Kind::Wall | Kind::Count | Kind::Override) {
            return None;
        }
        self.recorded().refuses_until(paused_until)
    }

    /// Whether the queue should have moved by now. Whoever finds that it has not should move it on.
    #[inline]
    pub(crate) fn is_overdue(&self) -> bool {
        self.has_waiters() && self.extras.overdue_at <= self.now
    }

    /// Reads the use as it would be at the end of any pause, if all who wait were charged then.
    pub(super) fn once_served<T>(&self, read: impl FnOnce(Meter<'_>) -> T) -> T {
        let queued = self.extras.queued;
        let now = self.now.plus(self.paused_for());
        if queued == 0 || self.is_overridden() {
            return self.decided(|meter| read(meter.at(now)));
        }
        let mut then = Self { now, ..self.clone() };
        match self.rule.kind() {
            Kind::Rolling => then.charge(queued),
            _ => then.set_word(then.recorded().serve(queued)),
        }
        read(then.recorded())
    }

    /// The largest cost that would pass now.
    pub(crate) fn available(&self) -> Units {
        if self.paused_for() > Nanos::ZERO {
            return 0;
        }
        match self.overridden_by {
            Some(Override::Unlimited) => Units::MAX,
            Some(Override::Closed | Override::TableFull { .. }) => 0,
            None => {
                let in_all = self.once_served(|meter| meter.available());
                match self.standing {
                    Some(standing) => standing.available(in_all, self.rule.limit()),
                    None => in_all.saturating_sub(self.extras.leased),
                }
            }
        }
    }

    /// How long until what is owed, with all who wait, is within what the policy allows.
    pub(crate) fn clears_in(&self) -> Nanos {
        let own = self.paused_for().plus(self.once_served(|meter| meter.clears_in()));
        match self.held_up_by() {
            Some(shared) => own.max(shared.falls_to(self.rule.limit(), self.now).since(self.now)),
            None => own,
        }
    }

    /// How long until `cost` could go, after all who wait.
    pub(crate) fn due_in(&self, cost: Units) -> Nanos {
        self.due_behind(self.extras.queued, cost)
    }

    /// How long until `cost` could go, after `ahead` units. In a window, costs that do not fill it
    /// evenly make the true time later, never earlier.
    pub(crate) fn due_behind(&self, ahead: Units, cost: Units) -> Nanos {
        match self.due_from(self.now, ahead, cost) {
            Nanos::NEVER => Nanos::NEVER,
            due => due.since(self.now),
        }
    }

    /// The first time from `since` on at which `cost` could go after `ahead` units.
    fn due_from(&self, since: Nanos, ahead: Units, cost: Units) -> Nanos {
        if cost == 0 {
            return since;
        }
        let (ahead, to_leave) = match self.standing {
            _ if self.is_overridden() => (ahead, 0),
            Some(standing) => (
                ahead.saturating_add(standing.waiter_ahead),
                standing.leaves_beside(cost, self.rule.limit()),
            ),
            None => (ahead, self.extras.leased),
        };
        let since = since.max(self.extras.paused_until);
        let due = since.plus(self.decided(|meter| meter.at(since).due_in(ahead, cost, to_leave)));
        match self.held_up_by() {
            // A tally does not fade, and once it has ended nothing is inherited from it.
            Some(shared) if ahead == 0 && due != Nanos::NEVER => {
                let fits_at = shared.fits_at(&self.rule, cost, since);
                if fits_at > since { fits_at } else { due }
            }
            Some(_) | None => due,
        }
    }

    /// Whether a newcomer can go within `max_wait`, and has room to wait until then.
    pub(crate) fn may_wait(&self, cost: Units, max_wait: Nanos) -> Result<(), Denied> {
        self.allows(cost, self.due_in(cost), max_wait)
    }

    /// Whether a caller who would wait for `max_wait` may have a `cost` that is due after `delay`.
    /// If not, the refusal's wait is how long until it may.
    fn allows(&self, cost: Units, delay: Nanos, max_wait: Nanos) -> Result<(), Denied> {
        if delay == Nanos::NEVER {
            return Err(self.explain(Denied::NEVER));
        }
        let is_willing_to_wait = max_wait != Nanos::ZERO;
        if self.in_force().counts_permits() && is_willing_to_wait && delay != Nanos::ZERO {
            if self.extras.queued.saturating_add(cost) > self.rule.max_waiting() {
                return Err(Denied::after(delay).because(Reason::QueueFull));
            }
            return Ok(());
        }
        let room_in = self.room_in(cost);
        let wait = room_in.max(delay.minus(max_wait));
        if wait == Nanos::ZERO {
            return Ok(());
        }
        let mut denied = Denied::after(wait);
        if is_willing_to_wait && room_in != Nanos::ZERO {
            denied = denied.because(Reason::QueueFull);
        }
        Err(self.explain(denied))
    }

    /// Gives a refusal its reason, if this state has one beyond its use.
    pub(crate) fn explain(&self, mut denied: Denied) -> Denied {
        if denied.wait != Nanos::NEVER {
            if self.finds_no_room() {
                denied = denied.because(Reason::TableFull);
            }
            // Nobody knows when a permit comes back, however long this caller has waited.
            if self.rule.counts_permits() {
                denied = denied.with_wait(RETRY);
            }
        }
        let is_closed = self.overridden_by == Some(Override::Closed);
        denied.explained(is_closed, self.paused_for())
    }

    /// How long until a leaky bucket has room to queue `cost`, which is within its capacity.
    pub(crate) fn room_in(&self, cost: Units) -> Nanos {
        if cost == 0 || self.rule.kind() != Kind::Leaky || self.is_overridden() {
            return Nanos::ZERO;
        }
        match self.once_served(|it| it.rule.bucket().room_in(it.word, it.now, cost)) {
            Nanos::ZERO => Nanos::ZERO,
            wait => wait.plus(self.paused_for()),
        }
    }

    /// Takes all of `cost` now, or nothing.
    #[inline]
    pub(crate) fn take(&mut self, cost: Units) -> Result<(), Denied> {
        let has_other_keys = self.shared.is_some() || self.standing.is_some();
        if self.has_ahead() || self.is_overridden() || has_other_keys {
            self.may_wait(cost, Nanos::ZERO)?;
        }
        self.take_at(self.now, cost)
    }

    /// Takes `cost` as of `time`, with no regard for what is ahead. An override records nothing.
    #[inline]
    fn take_at(&mut self, time: Nanos, cost: Units) -> Result<(), Denied> {
        if cost == 0 || self.is_overridden() {
            return Ok(());
        }
        let word = self.recorded().at(time).take(cost, self.extras.leased)?;
        // The charge is made with the state's clock turned to `time`.
        let now = std::mem::replace(&mut self.now, time);
        if self.rule.kind() == Kind::Rolling {
            self.charge_log(cost);
        } else {
            self.set_word(word);
        }
        self.now = now;
        Ok(())
    }

    /// Takes `cost` for the first time at which it fits, and returns that time. A reservation comes
    /// before those who wait, since the word cannot keep a gap for them.
    pub(super) fn reserve(&mut self, cost: Units, max_wait: Nanos) -> Result<Nanos, Denied> {
        // A key that could book a total ahead would take the shares of the others.
        let can_reserve = self.in_force().can_reserve() && self.standing.is_none();
        let delay = if can_reserve { self.due_behind(0, cost) } else { Nanos::ZERO };
        let passes_waiters = can_reserve && self.extras.queued > 0;
        if delay == Nanos::ZERO && !passes_waiters {
            self.take(cost)?;
            return Ok(self.now);
        }
        self.allows(cost, delay, max_wait)?;
        let due = self.now.plus(delay);
        if cost + self.extras.leased > self.rule.limit() {
            return Err(Denied::after(delay));
        }
        if !self.rule.is_bucket() {
            self.take_at(due, cost)?;
            self.reserve_until(due);
        } else if cost > 0 {
            // `due` is rounded up, so a bucket that was charged as of then would fall behind.
            match self.recorded().at(self.now.plus(self.paused_for())).charge(cost) {
                // That is a time beyond `Nanos::MAX_UPTIME`, which never comes.
                Word::MAX => return Err(Denied::NEVER),
                word => self.set_word(word),
            }
        }
        Ok(due)
    }

    /// Notes that the word has a reservation for `due`, if that would otherwise look like a wrong
    /// date.
    pub(super) fn reserve_until(&mut self, due: Nanos) {
        let looks_misdated = self.rule.follows_wall()
            && self.rule.fixed().brought_back(self.word, self.now) != self.word;
        if looks_misdated {
            self.extras.reserved_until = self.extras.reserved_until.max(due);
        }
    }

    /// Does what [`State::take`] does, for the first try of a caller that would wait.
    ///
    /// Think of a loop of `acquire` calls whose timer has rung late. With a punctual timer, its next few
    /// calls would have come earlier. So for [`LATE`] after a waiter was served late, such first tries
    /// are dated back as a turn is, and the loop gets the whole rate. The limit cannot tell its callers
    /// apart, so this holds for all of them.
    pub(super) fn take_before_waiting(&mut self, cost: Units) -> Result<(), Denied> {
        if self.extras.backdate_until <= self.now || self.has_ahead() {
            return self.take(cost);
        }
        let turn = Turn { cost, keep_room_for: 0, not_before: Nanos::ZERO, dequeued: 0 };
        let due = self.turn_due(turn).map_err(|denied| self.explain(denied))?;
        self.take_at(due, cost)
    }

    /// The time as of which `turn` can go, if that has come.
    pub(crate) fn turn_due(&self, turn: Turn) -> Result<Nanos, Denied> {
        // A key without a slot has no word that a charge could be dated back in.
        let has_no_word = self.finds_no_room() || self.shared.is_some();
        let earliest = if has_no_word { self.now } else { self.now.minus(LATE) };
        let since = turn.not_before.clamp(earliest, self.now);
        match self.due_from(since, turn.keep_room_for, turn.cost) {
            Nanos::NEVER => Err(Denied::NEVER),
            due if due > self.now => Err(Denied::after(due.since(self.now))),
            due => Ok(due),
        }
    }

    /// Charges a waiter whose turn has come, and returns the time as of which it was charged.
    pub(super) fn take_turn(&mut self, turn: Turn) -> Result<Nanos, Denied> {
        let due = self.turn_due(turn)?;
        self.take_at(due, turn.cost)?;
        self.extras.queued = self.extras.queued.saturating_sub(turn.dequeued);
        let was_woken_late = self.rule.is_bucket() && due < self.now;
        if was_woken_late && !self.has_ahead() && self.available() > 0 {
            self.extras.backdate_until = self.now.plus(LATE);
        }
        Ok(due)
    }
}
