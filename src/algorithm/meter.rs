//! Recorded use, read by the algorithm that the rule names.

use super::{Kind, Log, Rule, demand::Demand};
use crate::base::{Denied, Nanos, Owed, Units, Verdict, Word};

/// A cost that fits only without the shards' leases meets this wait at least. Those belong to
/// threads that are between two steps, so the wait is about one turn of the scheduler.
const LEASES_CLEAR_IN: Nanos = Nanos(100_000);

/// What was used, under a rule and at a time.
#[derive(Clone, Copy)]
pub(crate) struct Meter<'a> {
    pub(super) rule: &'a Rule,
    pub(super) word: Word,
    pub(super) now: Nanos,
    /// The log, which is empty unless the rule is a rolling window's.
    pub(super) log: &'a Log,
}

/// Calls the method of that name on the rule's algorithm, such as `Bucket::take` for `by_kind!(self.take(..))`.
/// The two kinds that have no word follow the semicolon.
macro_rules! by_kind {
    ($meter:ident.$method:ident($($arg:expr),*); $($kind:pat => $other:expr),+) => {{
        let Meter { rule, word, now, .. } = $meter;
        match rule.kind() {
            Kind::Token | Kind::Leaky => rule.bucket().$method(word, now, $($arg),*),
            Kind::Fixed | Kind::Wall => rule.fixed().$method(word, now, $($arg),*),
            Kind::Sliding => rule.sliding().$method(word, now, $($arg),*),
            Kind::First => rule.first().$method(word, now, $($arg),*),
            Kind::Count => rule.count().$method(word, now, $($arg),*),
            $($kind => $other,)+
        }
    }};
}

impl<'a> Meter<'a> {
    /// A meter for use that is all in a word.
    #[inline(always)]
    pub(crate) fn new(rule: &'a Rule, word: Word, now: Nanos) -> Self {
        Self { rule, word, now, log: &Log::EMPTY }
    }

    /// A meter for a rolling window's use.
    #[inline(always)]
    pub(super) fn of_log(rule: &'a Rule, log: &'a Log, now: Nanos) -> Self {
        Self { rule, word: Word::IDLE, now, log }
    }

    #[inline(always)]
    pub(super) fn at(self, now: Nanos) -> Self {
        Self { now, ..self }
    }

    /// The word after a cost of at least 1 that goes now, and leaves room for `leased`.
    #[inline(always)]
    pub(crate) fn take(self, cost: Units, leased: Units) -> Result<Word, Denied> {
        let spare = self.rule.limit().checked_sub(cost).ok_or(Denied::NEVER)?;
        if leased > spare {
            // `held_up` is not inlined, and needs its meter in memory. With a copy, only this rare branch pays for that.
            let copy = self;
            return Err(copy.held_up(cost));
        }
        let after =
            |wait| if wait == Nanos::ZERO { Ok(self.word) } else { Err(Denied::after(wait)) };
        by_kind!(self.take(Demand { cost, leased });
            Kind::Rolling => after(self.rule.rolling().falls_in(self.log, self.now, spare - leased)),
            Kind::Override => after(self.rule.opens_in()))
    }

    /// When one unit will pass, if that is not now. Nothing passes before `paused_until`.
    #[inline(always)]
    pub(super) fn refuses_until(self, paused_until: Nanos) -> Option<Nanos> {
        let since = self.now.max(paused_until);
        let wait = match self.at(since).take(1, 0) {
            Ok(_) => Nanos::ZERO,
            Err(denied) => denied.wait,
        };
        let due = since.plus(wait);
        (due > self.now).then_some(due)
    }

    /// The refusal of a cost that cannot fit until some leases have ended.
    #[cold]
    fn held_up(self, cost: Units) -> Denied {
        Denied::after(self.due_in(0, cost, 0).max(LEASES_CLEAR_IN))
    }

    /// How long until `cost` could go after `ahead` other units, at the least.
    pub(super) fn due_in(self, ahead: Units, cost: Units, leased: Units) -> Nanos {
        let Self { rule, word, now, log } = self;
        let all = || ahead.saturating_add(cost + leased);
        let word = match rule.kind() {
            _ if cost == 0 => return Nanos::ZERO,
            _ if ahead == 0 || cost > rule.limit() => word,
            Kind::Token | Kind::Leaky | Kind::Fixed | Kind::Wall | Kind::Count | Kind::Override => {
                self.serve(ahead)
            }
            Kind::Sliding => return rule.sliding().all_fit_in(word, now, all()),
            Kind::First => return rule.first().all_fit_in(word, now, all()),
            Kind::Rolling => return rule.rolling().all_fit_in(log, now, all()),
        };
        Self { word, ..self }.take(cost, leased).map_or_else(|early| early.wait, |_| Nanos::ZERO)
    }

    /// The largest cost that could go now.
    #[inline(always)]
    pub(crate) fn available(self) -> Units {
        let Self { rule, now, log, .. } = self;
        by_kind!(self.available();
            Kind::Rolling => rule.limit().saturating_sub(rule.rolling().used(log, now)),
            Kind::Override => if rule.opens_in() == Nanos::ZERO { Units::MAX } else { 0 })
    }

    /// How long until more than `available` can go, or zero if that is all that ever can.
    #[inline]
    pub(super) fn more_in(self, available: Units) -> Nanos {
        if available >= self.rule.limit() { Nanos::ZERO } else { self.due_in(0, available + 1, 0) }
    }

    /// How long until what is owed is within what the policy allows.
    pub(super) fn clears_in(self) -> Nanos {
        by_kind!(self.clears_in();
            Kind::Rolling => self.rule.rolling().falls_in(self.log, self.now, self.rule.limit()),
            Kind::Override => self.rule.opens_in())
    }

    /// What was used and is not yet earned back.
    #[inline(always)]
    pub(crate) fn owed(self) -> Owed {
        by_kind!(self.owed();
            Kind::Rolling => Owed::whole(self.rule.rolling().used(self.log, self.now)),
            Kind::Override => Owed::NOTHING)
    }

    /// Whether nothing is owed.
    #[inline(always)]
    pub(crate) fn is_idle(self) -> bool {
        match self.rule.kind() {
            // A sliding window's exact debt takes a long division.
            Kind::Sliding => self.rule.sliding().is_idle(self.word, self.now),
            _ => self.owed() == Owed::NOTHING,
        }
    }

    /// Whether nothing is owed, and nothing has been taken for about `span`.
    #[inline(always)]
    pub(crate) fn has_rested_for(self, span: Nanos) -> bool {
        let Self { rule, word, now, .. } = self;
        match rule.kind() {
            // These two cannot be read as of a window before their limiter's latest.
            Kind::Sliding => self.is_idle() && rule.sliding().unused_for(word, now) >= span,
            Kind::Wall => self.is_idle() && rule.fixed().unused_for(word, now) >= span,
            _ => Self { now: now.minus(span), ..self }.is_idle(),
        }
    }

    /// How long until nothing is owed.
    #[inline]
    pub(super) fn idle_in(self) -> Nanos {
        by_kind!(self.idle_in();
            Kind::Rolling => self.rule.rolling().idle_in(self.log, self.now),
            Kind::Override => if self.rule.limit() == 0 { Nanos::ZERO } else { self.rule.opens_in() })
    }

    // The methods below give the next word. They leave a log alone, which `State` edits itself.

    /// Records `cost` whether or not it fits, saturating.
    #[inline]
    pub(super) fn charge(self, cost: Units) -> Word {
        by_kind!(self.charge(cost); Kind::Rolling | Kind::Override => self.word)
    }

    /// The word once `units` that wait have gone, as far as the word can say.
    pub(super) fn serve(self, units: Units) -> Word {
        match self.rule.kind() {
            Kind::Fixed | Kind::Wall => self.rule.fixed().serve(self.word, self.now, units),
            _ => self.charge(units),
        }
    }

    pub(super) fn refund(self, units: Units) -> Word {
        by_kind!(self.refund(units); Kind::Rolling | Kind::Override => self.word)
    }
}

impl Log {
    /// Adds a `cost` of at least 1, if it fits under the rolling window's `rule`.
    #[inline(always)]
    pub(crate) fn take(&mut self, rule: &Rule, now: Nanos, cost: Units) -> Verdict {
        Meter::of_log(rule, self, now).take(cost, 0)?;
        rule.rolling().charge(self, now, cost);
        Ok(())
    }

    /// When one more unit will pass, if that is not now.
    #[inline(always)]
    pub(crate) fn refuses_until(&self, rule: &Rule, now: Nanos) -> Option<Nanos> {
        Meter::of_log(rule, self, now).refuses_until(Nanos::ZERO)
    }
}
