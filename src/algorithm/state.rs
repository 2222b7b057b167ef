//! All that is known of one limit at one instant, and the ways in which its use changes.

use super::{Kind, Log, Meter, Override, OverrideBits, Pace, Packed, Rule, SharedUse, Standing};
use crate::{
    base::{Nanos, Owed, Units, Word},
    policy::{Period, Policy},
};

/// What a limit may have beside its use. Most limits have none of it, and then every field is zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Extras {
    /// The sum of the costs of all who are in the queue.
    pub(crate) queued: Units,
    /// The time by which the queue should have moved. If it has not, perhaps nobody in it is polled
    /// any more.
    pub(crate) overdue_at: Nanos,
    /// The end of a pause. Nothing passes before this time.
    pub(crate) paused_until: Nanos,
    /// The units that shards may spend without asking.
    pub(crate) leased: Units,
    /// How many shards have a part of those units.
    pub(crate) leases: u64,
    /// A key's own rule. It is never `unlimited` or `closed`.
    pub(crate) own: Packed,
    /// The period with which the key's own policy was written.
    pub(crate) own_period: Period,
    /// The `unlimited` or `closed` that a key was last given. It is kept only for the key's
    /// waiters.
    pub(crate) own_override: OverrideBits,
    /// The whole units of the use that is [set aside](super::aside).
    pub(crate) aside: Units,
    /// The rest of that use, in 2^64ths of a unit.
    pub(crate) aside_fraction: u64,
    /// When that use lapses.
    pub(crate) aside_until: Nanos,
    /// In a bucket, the highest rate of the policies that it has had since that use was made.
    pub(crate) aside_fastest: Pace,
    /// Until this time, use in a calendar's later windows was reserved, and is no sign of a wrong
    /// date.
    pub(crate) reserved_until: Nanos,
    /// A waiter has been served late. Until this time, [`State::take_before_waiting`] dates charges back.
    pub(crate) backdate_until: Nanos,
}

/// The parts of a [`Receipt`](super::Receipt) that a state does not otherwise have.
#[derive(Clone, Copy, Default)]
pub(super) struct Done {
    pub(super) units: Units,
    pub(super) due: Nanos,
    pub(super) before: Word,
}

/// One thread's copy of a limit. The engine reads it, applies an operation to it, and stores it.
#[derive(Clone)]
pub(crate) struct State {
    /// The rule that records the use, also under an override.
    pub(crate) rule: Rule,
    /// What decides in place of the rule, if anything does.
    pub(crate) overridden_by: Option<Override>,
    pub(crate) word: Word,
    pub(crate) now: Nanos,
    pub(crate) extras: Extras,
    /// The log of a rolling window. `None` stands for an empty one.
    pub(crate) log: Option<Log>,
    /// For a key that has no slot, the tallies that it has inherited its use from. Its next call will
    /// inherit them again, so they say how long it must wait.
    pub(crate) shared: Option<SharedUse>,
    /// For a key that shares a total, what it must leave for the other keys. The word is then the total's.
    pub(crate) standing: Option<Standing>,
    /// Whether a key has just been given another policy, which its waiters must hear of.
    pub(crate) has_new_rule: bool,
    /// Whether the word differs from the stored one because [its date was set
    /// right](State::set_date_right).
    pub(crate) was_misdated: bool,
    /// What the last operation has done, for [`State::reply`].
    pub(super) done: Done,
}

impl State {
    /// A place to read a state into. Returning one would copy the room for a log each time.
    #[inline(always)]
    pub(crate) fn blank() -> Self {
        Self {
            rule: Rule::CLOSED,
            overridden_by: None,
            word: Word::IDLE,
            now: Nanos::ZERO,
            extras: Extras::default(),
            log: None,
            shared: None,
            standing: None,
            has_new_rule: false,
            was_misdated: false,
            done: Done::default(),
        }
    }

    /// Whether an [`Override`] decides in place of the rule.
    #[inline(always)]
    pub(crate) fn is_overridden(&self) -> bool {
        self.overridden_by.is_some()
    }

    /// Whether this is the state of a key for which its table has no slot.
    pub(crate) fn finds_no_room(&self) -> bool {
        matches!(self.overridden_by, Some(Override::TableFull { .. }))
    }

    /// The rule that decides.
    #[inline]
    pub(crate) fn in_force(&self) -> Rule {
        match self.overridden_by {
            Some(it) => it.in_place_of(&self.rule),
            None => self.rule,
        }
    }

    /// The key's own policy, if it has one.
    pub(crate) fn own_policy(&self) -> Option<Policy> {
        let Extras { own, own_period, .. } = self.extras;
        if own.is_none() { None } else { Some(own.policy_per(own_period, &self.rule)) }
    }

    /// The use, as read by the rule that recorded it.
    #[inline(always)]
    pub(super) fn recorded(&self) -> Meter<'_> {
        let Self { ref rule, word, now, .. } = *self;
        Meter { rule, word, now, log: self.log.as_ref().unwrap_or(&Log::EMPTY) }
    }

    /// Reads the use by the rule [in force](State::in_force).
    #[inline(always)]
    pub(super) fn decided<T>(&self, read: impl FnOnce(Meter<'_>) -> T) -> T {
        let overriding = self.overridden_by.map(|it| it.in_place_of(&self.rule));
        read(Meter { rule: overriding.as_ref().unwrap_or(&self.rule), ..self.recorded() })
    }

    /// What was used and is not yet earned back, with what is set aside.
    pub(crate) fn owed(&self) -> Owed {
        self.recorded().owed().plus(self.aside())
    }

    /// [`State::owed`], without the time that a bucket is paused for. The word has that time as
    /// debt, but nobody has used it.
    pub(crate) fn used(&self) -> Owed {
        match self.rule.kind() {
            Kind::Token | Kind::Leaky => {
                self.recorded().at(self.resumes_at()).owed().plus(self.aside())
            }
            // What a sliding window has set aside is in its count too.
            Kind::Sliding => self.recorded().owed(),
            _ => self.owed(),
        }
    }

    /// The end of the pause, or now if there is none.
    pub(crate) fn resumes_at(&self) -> Nanos {
        self.now.max(self.extras.paused_until)
    }

    /// The tallies that hold this key up, if it has no slot and its rule is in force.
    #[inline]
    pub(super) fn held_up_by(&self) -> Option<&SharedUse> {
        if self.is_overridden() { None } else { self.shared.as_ref() }
    }

    /// Whether the limit is as if nobody had called.
    pub(crate) fn is_idle(&self) -> bool {
        !self.has_ahead() && self.owed() == Owed::NOTHING
    }

    /// Whether the limit is idle, and nothing has been taken for about `span`.
    pub(crate) fn has_rested_for(&self, span: Nanos) -> bool {
        self.is_idle() && self.recorded().has_rested_for(span)
    }

    /// How long until the limit is as if nobody had called. The queue is left out.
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
        let Extras { paused_until, reserved_until, backdate_until, .. } = extras;
        for until in [paused_until, reserved_until, backdate_until] {
            if *until <= self.now {
                *until = Nanos::ZERO;
            }
        }
        if !self.has_waiters() {
            self.extras.overdue_at = Nanos::ZERO;
            self.extras.own_override = OverrideBits::NONE;
        }
        if self.extras.aside_until != Nanos::ZERO && self.aside() == Owed::NOTHING {
            self.drop_aside();
        }
    }

    /// Lets a key with `start=first` go by its log, if it has one, until that is empty: see [`Rule::logged`].
    #[cold]
    pub(crate) fn follow_log(&mut self) {
        let first = self.rule;
        self.rule = first.logged();
        if self.recorded().is_idle() {
            self.rule = first;
            self.log = None;
        }
    }

    /// Moves a count that was made while the wall clock was far ahead to the present window.
    #[inline]
    pub(crate) fn set_date_right(&mut self) {
        self.was_misdated = false;
        if self.rule.doubts(self.word, self.now) && self.extras.reserved_until <= self.now {
            let word = self.rule.fixed().brought_back(self.word, self.now);
            self.was_misdated = word != self.word;
            self.word = word;
        }
    }

    /// Replaces the word, and keeps what is set aside and the rule's latest time in step with it.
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
        if cost == 0 {
            return;
        }
        match self.rule.kind() {
            Kind::Rolling => self.charge_log(cost),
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

    /// Records `cost` in a rolling window's log, whether or not it fits.
    #[inline(always)]
    pub(super) fn charge_log(&mut self, cost: Units) {
        let log = self.log.get_or_insert(Log::EMPTY);
        self.rule.rolling().charge(log, self.now, cost);
    }

    /// Gives back up to `units` of the present window's use.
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

    /// Gives back `units` of the charge with this [`Rule::charge_time`], as far as that still counts.
    pub(super) fn correct(&mut self, units: Units, charge_time: Nanos) {
        let Self { rule, word, now, .. } = *self;
        match rule.kind() {
            // These kinds do not mind when the charge was made.
            Kind::Token | Kind::Leaky | Kind::Count => self.refund(units),
            Kind::Fixed | Kind::Wall if rule.fixed().is_present(charge_time, now) => {
                self.refund(units)
            }
            Kind::Sliding => self.set_word(rule.sliding().correct(word, now, units, charge_time)),
            Kind::First => self.set_word(rule.first().correct(word, now, units, charge_time)),
            Kind::Rolling => {
                if let Some(log) = &mut self.log {
                    rule.rolling().correct(log, now, units, charge_time);
                }
            }
            Kind::Fixed | Kind::Wall | Kind::Override => {}
        }
    }

    /// Sets the word. In a pause, a bucket's word stays high enough that the pause ends with one
    /// unit available at most.
    pub(super) fn lower_to(&mut self, word: Word) {
        let rule = self.rule;
        let until = self.extras.paused_until;
        let spare = match rule.kind() {
            Kind::Token if until > self.now => rule.limit() - 1,
            Kind::Leaky if until > self.now => 0,
            _ => return self.set_word(word),
        };
        self.set_word(word.max(Meter::new(&rule, Word::IDLE, until).charge(spare)));
    }
}
