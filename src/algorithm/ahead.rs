//! Taking units while others may wait, or a pause last.
//!
//! Those who wait are not in the word. A newcomer passes only if its cost fits beside all of
//! theirs, and is otherwise told the time that it would take to serve them first.

use super::{Extras, Kind, Meter, State};
use crate::base::{Denied, Nanos, Reason, Units, Word};

/// How far back a waiter's charge may be dated. A timer of 1 ms is late by up to two ticks, and
/// without this a bucket would spill what it earned meanwhile.
pub(crate) const LATE: Nanos = Nanos(2_000_000);

/// A waiter's turn. Its cost is charged as of the first instant at which it fitted.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub(crate) cost: Units,
    /// The units that must still fit afterwards. The rest of the queue comes later.
    pub(crate) beside: Units,
    /// No earlier than this, nor than [`LATE`] before now.
    pub(crate) since: Nanos,
    /// The units that leave the queue if it goes.
    pub(crate) leaving: Units,
}

impl State {
    #[inline]
    pub(super) fn has_ahead(&self) -> bool {
        self.extras.queued > 0 || self.extras.paused_until > self.now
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
        if !has_a_cause || matches!(self.rule.kind(), Kind::Wall | Kind::Count | Kind::Switch) {
            return None;
        }
        self.recorded().refuses_until(paused_until)
    }

    /// Whether whoever finds it so should move the queue on.
    #[inline]
    pub(crate) fn is_overdue(&self) -> bool {
        self.extras.queued > 0 && self.extras.overdue_at <= self.now
    }

    /// Reads the use as it would be at the end of any pause, if all who wait were charged then.
    pub(super) fn once_served<T>(&self, read: impl FnOnce(Meter<'_>) -> T) -> T {
        let (queued, now) = (self.extras.queued, self.now.plus(self.paused_for()));
        if queued == 0 || self.switch.is_some() {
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
        match self.switch {
            _ if self.paused_for() > Nanos::ZERO => 0,
            Some(opens_in) => {
                if opens_in == Nanos::ZERO {
                    Units::MAX
                } else {
                    0
                }
            }
            None => self.once_served(|meter| meter.available()).saturating_sub(self.extras.held),
        }
    }

    /// How long until what is owed, with all who wait, is within what the policy allows.
    pub(crate) fn clears_in(&self) -> Nanos {
        let own = self.paused_for().plus(self.once_served(|meter| meter.clears_in()));
        let shared = self.held_up_by().map(|it| it.falls_to(self.rule.limit(), self.now));
        shared.map_or(own, |clears_at| own.max(clears_at.since(self.now)))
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
        let held = if self.switch.is_some() { 0 } else { self.extras.held };
        let since = since.max(self.extras.paused_until);
        let due = since.plus(self.decided(|meter| meter.at(since).due_in(ahead, cost, held)));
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

    /// If it does not allow `delay`, a retry passes once it does.
    fn allows(&self, cost: Units, delay: Nanos, max_wait: Nanos) -> Result<(), Denied> {
        if delay == Nanos::NEVER {
            return Err(self.explain(Denied::NEVER));
        }
        if self.in_force().counts_permits() && delay.min(max_wait) != Nanos::ZERO {
            let has_room = self.extras.queued.saturating_add(cost) <= self.rule.max_waiting();
            return if has_room {
                Ok(())
            } else {
                Err(Denied::after(delay).because(Reason::QueueFull))
            };
        }
        let room_in = self.room_in(cost);
        match Denied::after(room_in.max(delay.since(max_wait))) {
            Denied { wait: Nanos::ZERO, .. } => Ok(()),
            full if room_in.min(max_wait) > Nanos::ZERO => {
                Err(self.explain(full.because(Reason::QueueFull)))
            }
            denied => Err(self.explain(denied)),
        }
    }

    /// Gives a refusal its reason, if this state has one beyond its use.
    pub(crate) fn explain(&self, denied: Denied) -> Denied {
        let has_no_room = self.finds_no_room() && denied.wait != Nanos::NEVER;
        let denied = if has_no_room { denied.because(Reason::TableFull) } else { denied };
        // Nobody knows when a permit comes back, however long this one has waited.
        let is_guess = self.rule.kind() == Kind::Count && denied.wait != Nanos::NEVER;
        let denied = if is_guess { denied.with_wait(super::count::RETRY) } else { denied };
        denied.explained(self.switch == Some(Nanos::NEVER), self.paused_for())
    }

    /// How long until a leaky bucket has room to queue `cost`, which is within its capacity.
    pub(crate) fn room_in(&self, cost: Units) -> Nanos {
        if cost == 0 || self.rule.kind() != Kind::Leaky || self.switch.is_some() {
            return Nanos::ZERO;
        }
        match self.once_served(|it| it.rule.bucket().room_in(it.word, it.now, cost)) {
            Nanos::ZERO => Nanos::ZERO,
            wait => wait.plus(self.paused_for()),
        }
    }

    /// Takes all of `cost` now, or nothing.
    #[inline]
    pub(super) fn take(&mut self, cost: Units) -> Result<(), Denied> {
        if self.has_ahead() || self.switch.is_some() || self.shared.is_some() {
            self.may_wait(cost, Nanos::ZERO)?;
        }
        self.take_at(self.now, cost)
    }

    /// Takes `cost` as of `time`, with no regard for what is ahead. A switch records nothing.
    #[inline]
    fn take_at(&mut self, time: Nanos, cost: Units) -> Result<(), Denied> {
        if cost == 0 || self.switch.is_some() {
            return Ok(());
        }
        let word = self.recorded().at(time).take(cost, self.extras.held)?;
        let now = std::mem::replace(&mut self.now, time);
        if self.rule.kind() == Kind::Rolling {
            self.charge(cost)
        } else {
            self.set_word(word)
        }
        self.now = now;
        Ok(())
    }

    /// Takes `cost` for the first time at which it fits, and returns that. It comes before those
    /// who wait, since the word cannot keep a gap for them.
    pub(super) fn reserve(&mut self, cost: Units, max_wait: Nanos) -> Result<Nanos, Denied> {
        let can_reserve = self.in_force().can_reserve();
        let delay = if can_reserve { self.due_behind(0, cost) } else { Nanos::ZERO };
        if delay == Nanos::ZERO && !(can_reserve && self.extras.queued > 0) {
            return self.take(cost).map(|()| self.now);
        }
        self.allows(cost, delay, max_wait)?;
        let due = self.now.plus(delay);
        if cost + self.extras.held > self.rule.limit() {
            return Err(Denied::after(delay));
        } else if !self.rule.is_bucket() {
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

    /// Says that the word has a reservation, if that would look like a wrong date.
    pub(super) fn reserve_until(&mut self, due: Nanos) {
        if self.rule.follows_wall()
            && self.rule.fixed().brought_back(self.word, self.now) != self.word
        {
            self.extras.reserved_until = self.extras.reserved_until.max(due);
        }
    }

    /// As [`State::take`], for a caller that would wait. If that is a waiter who was woken late, it
    /// would have come earlier, so it is charged as of then.
    pub(super) fn take_next(&mut self, cost: Units) -> Result<(), Denied> {
        if self.extras.behind_until <= self.now || self.has_ahead() {
            return self.take(cost);
        }
        let turn = Turn { cost, beside: 0, since: Nanos::ZERO, leaving: 0 };
        let due = self.turn_due(turn).map_err(|denied| self.explain(denied))?;
        self.take_at(due, cost)
    }

    /// The time as of which `turn` can go, if that has come.
    pub(crate) fn turn_due(&self, turn: Turn) -> Result<Nanos, Denied> {
        // A key without a slot has no word that a charge could be dated back in.
        let has_no_word = self.finds_no_room() || self.shared.is_some();
        let earliest = if has_no_word { self.now } else { self.now.since(LATE) };
        let since = turn.since.clamp(earliest, self.now);
        match self.due_from(since, turn.beside, turn.cost) {
            Nanos::NEVER => Err(Denied::NEVER),
            due if due > self.now => Err(Denied::after(due.since(self.now))),
            due => Ok(due),
        }
    }

    pub(super) fn take_turn(&mut self, turn: Turn) -> Result<Nanos, Denied> {
        let due = self.turn_due(turn)?;
        self.take_at(due, turn.cost)?;
        self.extras.queued = self.extras.queued.saturating_sub(turn.leaving);
        if self.rule.is_bucket() && due < self.now && !self.has_ahead() && self.available() > 0 {
            self.extras.behind_until = self.now.plus(LATE);
        }
        Ok(due)
    }
}
