//! Use in a form that outlives a limiter, and how one state takes in another.

use super::{Kind, Log, State};
use crate::units::{Nanos, Owed, Units, Word};

/// So many units, and when the last of them stops counting. What they do until then depends on the
/// algorithm: a bucket earns them back evenly, a fixed window in whole limits, and a sliding one lets
/// them fade in their last period.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub(crate) units: Units,
    pub(crate) ends_in: Nanos,
}

impl State {
    /// All use that still counts, from the oldest on.
    pub(crate) fn uses(&self) -> Vec<Use> {
        let (Self { rule, word, now, .. }, meter) = (self, self.recorded());
        let all = Use { units: meter.owed().rounded_up(), ends_in: meter.idle_in() };
        let mut uses = match rule.kind() {
            Kind::Sliding => rule.sliding().uses(*word, *now).into(),
            Kind::Rolling => rule.rolling().uses(meter.log, *now).collect(),
            // Earlier windows admit no more, so only the last one's count matters.
            Kind::Wall => vec![Use { units: rule.fixed().last_use(*word).1, ..all }],
            // What a smaller limit has put above a window ends with it.
            Kind::Fixed => {
                let most = all.ends_in.0.div_ceil(rule.window().0).saturating_mul(rule.limit());
                vec![Use { units: all.units.min(most), ..all }]
            }
            Kind::Token | Kind::Leaky | Kind::First | Kind::Count | Kind::Switch => vec![all],
        };
        uses.retain(|it| it.units > 0 && it.ends_in > Nanos::ZERO);
        uses
    }

    /// Adds what `other` has used, under any rule and on any clock. It keeps its times if both rules
    /// know them.
    pub(super) fn take_in(&mut self, other: &Self) {
        let (old, new) = (other.rule.window(), self.rule.window());
        let mut other = other.clone();
        match self.rule.kind() {
            Kind::Rolling | Kind::First if self.rule.kind() == other.rule.kind() => {}
            Kind::Sliding if self.rule.counts_as(&other.rule) => {
                other.convert(other.rule.with_limit(self.rule.limit()));
            }
            _ => return self.adopt(Owed::whole(other.used().rounded_up())),
        }
        let moved = |it: Use| Use { ends_in: it.ends_in.plus(new).since(old), ..it };
        let mut uses = self.uses();
        uses.extend(other.uses().into_iter().map(moved).filter(|it| it.ends_in > Nanos::ZERO));
        uses.sort_by_key(|it| it.ends_in);
        self.recall(&uses);
    }

    /// Records `uses` in place of any that it has. They were made under this rule, perhaps before its
    /// time began.
    pub(crate) fn recall(&mut self, uses: &[Use]) {
        let Self { rule, now, .. } = *self;
        let Some(&Use { units, ends_in }) = uses.last() else { return };
        match rule.kind() {
            // A nanosecond less, because the time was rounded up and the rate is too.
            Kind::Token | Kind::Leaky => {
                let end = now.plus(ends_in.since(Nanos(1))).min(Nanos::MAX_UPTIME);
                self.word = rule.bucket().charge(Word::IDLE, end, 0);
            }
            Kind::Wall => {
                // The middle of that window, since its end is known only to a reading of the clock.
                let due = now.plus(ends_in.since(Nanos(rule.window().0 / 2)));
                let last = rule.fixed().windows.index(due);
                self.word = rule.fixed().counting(last, units);
                self.reserve_until(rule.fixed().windows.start(last));
            }
            Kind::Fixed => {
                let (limit, later) = (rule.limit(), (ends_in.0 - 1) / rule.window().0);
                self.charge(
                    units.min(later.saturating_mul(limit).saturating_add((units - 1) % limit + 1)),
                );
            }
            Kind::First => {
                let all = uses.iter().fold(0, |sum: Units, it| sum.saturating_add(it.units));
                self.word = rule.first().ending_in(ends_in, now, all);
            }
            Kind::Sliding => self.set_word(rule.sliding().recall(uses, now)),
            Kind::Rolling => self.log = Some(rule.rolling().recall(uses, now)),
            Kind::Count | Kind::Switch => {}
        }
    }

    /// Uses at least as much as `other`, and is paused as long. Use that comes back in pieces can be
    /// compared only in its sum, so one who must be sure at all later times too `adds` it.
    pub(super) fn cover(&mut self, other: &Self, adds: bool) {
        let mut other = Self { now: self.now, ..other.clone() };
        other.convert(self.rule);
        let [own, theirs] = [&*self, &other].map(|it| it.recorded().owed());
        match self.rule.kind() {
            _ if theirs == Owed::NOTHING => {}
            Kind::Token | Kind::Leaky => self.set_word(self.word.max(other.word)),
            _ if own == Owed::NOTHING => {
                self.set_word(other.word);
                self.reserve_until(other.extras.reserved_until);
                self.log = other.log.map(Log::edited);
            }
            Kind::Sliding | Kind::Rolling | Kind::First if adds => self.charge(theirs.rounded_up()),
            _ => self.charge(theirs.rounded_up().saturating_sub(own.rounded_up())),
        }
        self.extras.paused_until = self.extras.paused_until.max(other.extras.paused_until);
        self.lower_to(self.word);
    }

    /// Call it after a charge to a word that keys share. With `start=first`, each of them would have
    /// opened a window of its own, so the count lasts until a period has passed with no charge.
    pub(crate) fn keep_open(&mut self) {
        if self.rule.kind() == Kind::First {
            let count = self.recorded().owed().rounded_up();
            self.word = self.rule.first().ending_in(Nanos::NEVER, self.now, count);
        }
    }
}
