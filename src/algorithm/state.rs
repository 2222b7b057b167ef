//! All that is known of one limit at one instant, and the ways in which its use changes.

use super::{Kind, Log, Meter, Packed, Rule, op::Done};
use crate::{
    policy::Period,
    units::{Nanos, Owed, Units, Word},
};

/// What a limit may have beside its use. Most have none, and then every field is zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Extras {
    /// The costs of all who are in the queue.
    pub(crate) queued: Units,
    /// After this the queue should have moved. Perhaps nobody in it is polled any more.
    pub(crate) overdue_at: Nanos,
    /// Nothing passes before this.
    pub(crate) paused_until: Nanos,
    /// The units that shards may spend without asking, and how many shards have them.
    pub(crate) held: Units,
    pub(crate) leases: u64,
    /// A key's own rule, which is a limit's.
    pub(crate) own: Packed,
    pub(crate) own_period: Period,
    /// The [`Packed::switch_bits`] that a key was last given. They are kept for its waiters alone.
    pub(crate) own_switch: u64,
    /// Units that are remembered until a time. A key's bucket sets aside what a smaller burst has
    /// no room for, and a sliding window what leases may have spent in the window before.
    pub(crate) aside: Units,
    pub(crate) aside_until: Nanos,
    /// Until then, use in a calendar's later windows was reserved, and is no sign of a wrong date.
    pub(crate) reserved_until: Nanos,
    /// A waiter has been let go late. Until then, its next calls may make up for that.
    pub(crate) behind_until: Nanos,
}

#[derive(Clone)]
pub(crate) struct State {
    /// It records the use, also under a switch.
    pub(crate) rule: Rule,
    /// If this is set, it decides in place of the rule, and says how long until anything passes:
    /// zero for `unlimited`, `NEVER` for `closed`, and in between for a key that finds no room.
    pub(crate) switch: Option<Nanos>,
    pub(crate) word: Word,
    pub(crate) now: Nanos,
    pub(crate) extras: Extras,
    /// A rolling window's. `None` stands for an empty one.
    pub(crate) log: Option<Log>,
    /// Whether a key has just been given another policy, which its waiters must hear of.
    pub(crate) has_new_rule: bool,
    /// Whether the word differs from the stored one for [that reason](State::set_date_right).
    pub(crate) was_misdated: bool,
    pub(super) done: Done,
}

impl State {
    /// A place to read a state into. Returning one would copy the room for a log each time.
    #[inline(always)]
    pub(crate) fn blank() -> Self {
        let (word, now, extras) = (Word::IDLE, Nanos::ZERO, Extras::default());
        Self {
            rule: Rule::CLOSED,
            switch: None,
            word,
            now,
            extras,
            log: None,
            has_new_rule: false,
            was_misdated: false,
            done: Done::default(),
        }
    }

    #[inline]
    pub(crate) fn in_force(&self) -> Rule {
        self.switch.map_or(self.rule, |opens_in| self.rule.switched(opens_in))
    }

    /// The use, by the rule that recorded it.
    #[inline(always)]
    pub(super) fn recorded(&self) -> Meter<'_> {
        let Self { ref rule, word, now, .. } = *self;
        Meter { rule, word, now, log: self.log.as_ref().unwrap_or(&Log::EMPTY) }
    }

    /// Reads the use by what decides.
    #[inline(always)]
    pub(super) fn decided<T>(&self, read: impl FnOnce(Meter<'_>) -> T) -> T {
        let switch = self.switch.map(|opens_in| self.rule.switched(opens_in));
        read(Meter { rule: switch.as_ref().unwrap_or(&self.rule), ..self.recorded() })
    }

    /// What was used and is not yet earned back, with what is set aside.
    pub(crate) fn owed(&self) -> Owed {
        Owed(self.recorded().owed().0.saturating_add(Owed::whole(self.aside()).0))
    }

    /// What was used. The time that a bucket is paused for is no use.
    pub(crate) fn used(&self) -> Owed {
        let pause = if self.rule.is_bucket() { self.paused_for() } else { Nanos::ZERO };
        self.recorded().at(self.now.plus(pause)).owed()
    }

    /// Whether it is as if nobody had called.
    pub(crate) fn is_idle(&self) -> bool {
        !self.has_ahead() && self.owed() == Owed::NOTHING
    }

    /// Whether it is idle, and nothing has been taken for about `span`.
    pub(crate) fn has_rested_for(&self, span: Nanos) -> bool {
        self.is_idle() && self.recorded().has_rested_for(span)
    }

    /// How long until it is as if nobody had called. It leaves out the queue.
    pub(crate) fn idle_in(&self) -> Nanos {
        let Extras { paused_until, aside_until, .. } = self.extras;
        self.recorded().idle_in().max(paused_until.max(aside_until).since(self.now))
    }

    pub(super) fn aside(&self) -> Units {
        if self.now < self.extras.aside_until { self.extras.aside } else { 0 }
    }

    /// Forgets the extras that have lapsed, so that the word can be plain again.
    #[inline]
    pub(crate) fn tidy(&mut self) {
        let extras = &mut self.extras;
        let Extras { paused_until, reserved_until, behind_until, .. } = extras;
        for until in [paused_until, reserved_until, behind_until] {
            *until = if *until <= self.now { Nanos::ZERO } else { *until };
        }
        if extras.aside_until <= self.now {
            (extras.aside, extras.aside_until) = (0, Nanos::ZERO);
        }
        if extras.queued == 0 {
            (extras.overdue_at, extras.own_switch) = (Nanos::ZERO, 0);
        }
    }

    /// Moves a count that was made while the wall clock was far ahead to the present window.
    #[inline]
    pub(crate) fn set_date_right(&mut self) {
        self.was_misdated = false;
        if self.rule.doubts(self.word, self.now) && self.extras.reserved_until <= self.now {
            let word = self.rule.fixed().brought_back(self.word, self.now);
            (self.word, self.was_misdated) = (word, word != self.word);
        }
    }

    #[inline]
    pub(super) fn set_word(&mut self, word: Word) {
        if word != self.word {
            self.word = word;
            self.rule.written_at(self.now);
        }
    }

    /// Records `cost` whether or not it fits.
    pub(crate) fn charge(&mut self, cost: Units) {
        match self.rule.kind() {
            _ if cost == 0 => {}
            Kind::Rolling => {
                self.rule.rolling().charge(self.log.get_or_insert(Log::EMPTY), self.now, cost);
            }
            _ => self.set_word(self.recorded().charge(cost)),
        }
    }

    /// Adds use from under another limit. It blocks no longer than all of this limit would.
    pub(crate) fn adopt(&mut self, used: Owed) {
        match self.rule.kind() {
            Kind::Rolling => self.charge(used.rounded_up()),
            _ => self.set_word(self.recorded().adopt(used)),
        }
    }

    /// Gives back up to `units` of the present window's.
    pub(super) fn refund(&mut self, mut units: Units) {
        if self.rule.kind() == Kind::Sliding {
            let current = self.rule.sliding().current(self.word, self.now);
            units = units.min(current.saturating_sub(self.aside()));
        }
        match &mut self.log {
            Some(log) => self.rule.rolling().refund(log, self.now, units),
            None => self.lower_to(self.recorded().refund(units)),
        }
    }

    /// Gives back `units` of the charge with this [`Rule::stamp`], as far as that still counts.
    pub(super) fn correct(&mut self, units: Units, stamp: Nanos) {
        match &mut self.log {
            Some(log) => self.rule.rolling().correct(log, self.now, units, stamp),
            None => self.lower_to(self.recorded().correct(units, stamp)),
        }
    }

    /// Sets the word, but no lower than lets a bucket end its pause with one unit at most.
    pub(super) fn lower_to(&mut self, word: Word) {
        let (rule, until) = (self.rule, self.extras.paused_until);
        let spare = match rule.kind() {
            Kind::Token if until > self.now => rule.limit() - 1,
            Kind::Leaky if until > self.now => 0,
            _ => return self.set_word(word),
        };
        self.set_word(word.max(Meter::new(&rule, Word::IDLE, until).charge(spare)));
    }
}
