//! Where a limit stands just after a decision.

use super::{Meter, Rule, Standing, State};
use crate::{
    base::{Nanos, Units, Word},
    policy::Policy,
};

/// The numbers that change from one decision to the next.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    /// The largest cost that would pass.
    pub(crate) remaining: Units,
    /// How long until more than `remaining` is available. It is zero if that is the whole limit.
    pub(crate) more_in: Nanos,
    /// How long until the whole limit is available.
    pub(crate) reset_after: Nanos,
}

/// Where a status gets its numbers. Most callers read one number or none, so each is worked out
/// from the word when it is read, if it can be.
#[derive(Clone, Copy)]
enum LevelSource {
    Word(Word),
    /// A word whose own clock read another time than the status's.
    #[cfg(feature = "redis")]
    WordAt(Word, Nanos),
    Known(Level),
}

#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub(crate) rule: Rule,
    /// The time of the decision, on the limiter's clock. It is no later than the charge.
    pub(crate) at: Nanos,
    source: LevelSource,
}

impl Status {
    /// The status of a limit whose whole state is `word`.
    #[inline]
    pub(crate) fn of(rule: Rule, word: Word, at: Nanos) -> Self {
        Self { rule, at, source: LevelSource::Word(word) }
    }

    /// The status to show for a user's own limit, of which only a verdict is known. It reads as
    /// `unlimited` if the request `has_passed`, and otherwise as `closed`.
    pub(crate) fn of_a_verdict(has_passed: bool) -> Self {
        let policy = if has_passed { Policy::unlimited() } else { Policy::closed() };
        Self::of(Rule::new(&policy), Word::IDLE, Nanos::ZERO)
    }

    /// The same as [`Status::of`], for a `word` that was written at that time.
    #[inline(always)]
    pub(crate) fn after_a_charge(mut rule: Rule, word: Word, at: Nanos) -> Self {
        rule.written_at(at);
        Self::of(rule, word, at)
    }

    #[cfg(feature = "redis")]
    #[inline]
    pub(crate) fn known(rule: Rule, at: Nanos, level: Level) -> Self {
        Self { rule, at, source: LevelSource::Known(level) }
    }

    #[inline]
    pub(crate) fn remaining(&self) -> Units {
        match self.source {
            LevelSource::Word(word) => Meter::new(&self.rule, word, self.at).available(),
            #[cfg(feature = "redis")]
            LevelSource::WordAt(word, time) => Meter::new(&self.rule, word, time).available(),
            LevelSource::Known(level) => level.remaining,
        }
    }

    /// See [`Level::more_in`].
    #[inline]
    pub(crate) fn more_in(&self, remaining: Units) -> Nanos {
        match self.source {
            LevelSource::Word(word) => Meter::new(&self.rule, word, self.at).more_in(remaining),
            #[cfg(feature = "redis")]
            LevelSource::WordAt(word, time) => {
                Meter::new(&self.rule, word, time).more_in(remaining)
            }
            LevelSource::Known(level) => level.more_in,
        }
    }

    #[inline]
    pub(crate) fn reset_after(&self) -> Nanos {
        match self.source {
            LevelSource::Word(word) => Meter::new(&self.rule, word, self.at).idle_in(),
            #[cfg(feature = "redis")]
            LevelSource::WordAt(word, time) => Meter::new(&self.rule, word, time).idle_in(),
            LevelSource::Known(level) => level.reset_after,
        }
    }

    #[inline]
    pub(crate) fn level(&self) -> Level {
        let remaining = self.remaining();
        Level { remaining, more_in: self.more_in(remaining), reset_after: self.reset_after() }
    }

    #[inline]
    pub(crate) fn with_level(self, level: Level) -> Self {
        Self { source: LevelSource::Known(level), ..self }
    }

    /// This status of a total's word, as a key with that `standing` sees it. Nobody may be waiting.
    #[inline]
    pub(crate) fn for_one_key(self, standing: Standing) -> Self {
        let LevelSource::Word(word) = self.source else { return self };
        let (total, burst) = (Meter::new(&self.rule, word, self.at), self.rule.limit());
        let remaining = standing.available(total.available(), burst);
        let more_in = match remaining + 1 {
            more if more > burst => Nanos::ZERO,
            more => total.due_in(0, more, standing.leaves_beside(more, burst)),
        };
        self.with_level(Level { remaining, more_in, reset_after: total.idle_in() })
    }

    /// This status, for a charge that was dated back to `at`.
    pub(crate) fn charged_at(self, at: Nanos) -> Self {
        Self { at, ..self.with_level(self.level()) }
    }

    /// This status, with its time given as `at` on another clock.
    #[cfg(feature = "redis")]
    #[inline]
    pub(crate) fn on_another_clock(self, at: Nanos) -> Self {
        let source = match self.source {
            LevelSource::Word(word) => LevelSource::WordAt(word, self.at),
            source => source,
        };
        Self { at, source, ..self }
    }

    /// This status once `span` has passed. What was earned meanwhile is not counted.
    #[cfg(feature = "redis")]
    pub(crate) fn aged(self, span: Nanos) -> Self {
        let level = self.level();
        let more_in = level.more_in.minus(span);
        let reset_after = level.reset_after.minus(span);
        self.with_level(Level { more_in, reset_after, ..level })
    }
}

impl State {
    #[inline]
    pub(crate) fn status(&self) -> Status {
        let status = Status::of(self.in_force(), self.word, self.now);
        let has_more_than_a_word =
            self.log.is_some() || self.shared.is_some() || self.standing.is_some();
        if self.has_ahead() || self.extras.leased > 0 || has_more_than_a_word {
            return status.with_level(self.level());
        }
        status
    }

    /// The level of a limit that has more than a word: waiters, a pause, leases, a log, tallies or a standing.
    fn level(&self) -> Level {
        let remaining = self.available();
        let has_all = remaining >= self.in_force().limit();
        let more_in = if has_all { Nanos::ZERO } else { self.due_in(remaining + 1) };
        let reset_after = match self.held_up_by() {
            Some(shared) => shared.until().since(self.now).max(self.paused_for()),
            None => self.paused_for().plus(self.once_served(|meter| meter.idle_in())),
        };
        Level { remaining, more_in, reset_after }
    }
}
