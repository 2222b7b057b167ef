//! All that is known of one limit at one instant, and the ways in which its use changes.

use super::{Kind, Log, Meter, Pace, Packed, Rule, SharedUse, op::Done};
use crate::{
    base::{Nanos, Owed, Units, Word},
    policy::Period,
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
    /// The use that is [set aside](super::aside): whole units, and 2^64ths of one more.
    pub(crate) aside: Units,
    pub(crate) aside_fraction: u64,
    pub(crate) aside_until: Nanos,
    /// In a bucket, the highest rate of the policies that it has had since that use was made.
    pub(crate) aside_fastest: Pace,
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
    /// For a key that has no slot, the tallies that it has inherited its use from. Its next call will
    /// inherit them again, so they say how long it must wait.
    pub(crate) shared: Option<SharedUse>,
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
            shared: None,
            has_new_rule: false,
            was_misdated: false,
            done: Done::default(),
        }
    }

    /// Whether something other than the rule decides.
    #[cfg(feature = "redis")]
    pub(crate) fn is_switched(&self) -> bool {
        self.switch.is_some()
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
        self.recorded().owed().plus(self.aside())
    }

    /// The same, without the time that a bucket is paused for. That is no use.
    pub(crate) fn used(&self) -> Owed {
        match self.rule.kind() {
            Kind::Token | Kind::Leaky => {
                self.recorded().at(self.resumes_at()).owed().plus(self.aside())
            }
            // What it has set aside is in its count too.
            Kind::Sliding => self.recorded().owed(),
            _ => self.owed(),
        }
    }

    /// The end of the pause, or now if there is none.
    pub(super) fn resumes_at(&self) -> Nanos {
        self.now.max(self.extras.paused_until)
    }

    /// The tallies that hold this key up, if it has no slot and its rule is in force.
    #[inline]
    pub(super) fn held_up_by(&self) -> Option<&SharedUse> {
        self.shared.as_ref().filter(|_| self.switch.is_none())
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
        let owes_for = match self.rule.kind() {
            Kind::Sliding => self.rule.sliding().owes_for(self.word, self.now),
            _ => self.recorded().idle_in(),
        };
        owes_for.max(self.paused_for()).max(self.aside_ends_in())
    }

    /// Forgets the extras that have lapsed, so that the word can be plain again.
    #[inline]
    pub(crate) fn tidy(&mut self) {
        let extras = &mut self.extras;
        let Extras { paused_until, reserved_until, behind_until, .. } = extras;
        for until in [paused_until, reserved_until, behind_until] {
            *until = if *until <= self.now { Nanos::ZERO } else { *until };
        }
        if extras.queued == 0 {
            (extras.overdue_at, extras.own_switch) = (Nanos::ZERO, 0);
        }
        if extras.aside_until != Nanos::ZERO && self.aside() == Owed::NOTHING {
            self.drop_aside();
        }
    }

    /// Lets a key with `start=first` go by its log, if it has one, until that is empty: see [`Rule::logged`].
    #[cold]
    pub(crate) fn follow_log(&mut self) {
        let (first, logged) = (self.rule, self.rule.logged());
        self.rule = logged;
        if self.recorded().is_idle() {
            (self.rule, self.log) = (first, None);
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
    pub(super) fn set_word(&mut self, mut word: Word) {
        if word != self.word {
            if self.extras.aside_until != Nanos::ZERO && self.rule.is_bucket() {
                word = self.pay_aside(word);
            }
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
            Kind::Fixed => {
                // Use above a lowered limit ends with its window, and an overdraft must not. So the
                // word goes on with the overdraft, and the rest is kept in case the limit is raised.
                if let Some((excess, until)) = self.rule.fixed().excess(self.word, self.now) {
                    self.set_aside(Owed::whole(excess), until);
                }
                self.set_word(self.recorded().charge(cost));
            }
            _ => self.set_word(self.recorded().charge(cost)),
        }
    }

    /// Gives back up to `units` of the present window's.
    pub(super) fn refund(&mut self, mut units: Units) {
        let Self { rule, word, now, .. } = *self;
        let aside = self.aside();
        match rule.kind() {
            _ if aside == Owed::NOTHING => {}
            Kind::Token | Kind::Leaky => return self.refund_beside_aside(units),
            Kind::Sliding => {
                let current = rule.sliding().current(word, now);
                units = units.min(current.saturating_sub(aside.rounded_up()));
            }
            _ => {
                let count = rule.limit().saturating_add(aside.rounded_up());
                if let Some(word) = rule.fixed().without_overdraft(word, now, count, units) {
                    self.drop_aside();
                    return self.set_word(word);
                }
            }
        }
        match &mut self.log {
            Some(log) => rule.rolling().refund(log, now, units),
            None => self.lower_to(self.recorded().refund(units)),
        }
    }

    /// Gives back `units` of the charge with this [`Rule::stamp`], as far as that still counts.
    pub(super) fn correct(&mut self, units: Units, stamp: Nanos) {
        let Self { rule, word, now, .. } = *self;
        match rule.kind() {
            // These do not mind when the charge was made.
            Kind::Token | Kind::Leaky | Kind::Count => self.refund(units),
            Kind::Fixed | Kind::Wall if rule.fixed().is_present(stamp, now) => self.refund(units),
            Kind::Sliding => self.set_word(rule.sliding().correct(word, now, units, stamp)),
            Kind::First => self.set_word(rule.first().correct(word, now, units, stamp)),
            Kind::Rolling => {
                if let Some(log) = &mut self.log {
                    rule.rolling().correct(log, now, units, stamp);
                }
            }
            Kind::Fixed | Kind::Wall | Kind::Switch => {}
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
