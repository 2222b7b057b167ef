//! How a state's use is saved and recalled, and how one state takes in another's.

use super::{Detail, Kind, Log, State, Use};
use crate::base::{Nanos, Owed, Units};

impl State {
    /// All use that still counts, from the oldest on.
    pub(crate) fn uses(&self) -> Vec<Use> {
        let Self { rule, word, now, .. } = self;
        let meter = self.recorded();
        let all = Use { units: meter.owed().rounded_up(), ends_in: meter.idle_in() };
        let mut uses = match rule.kind() {
            Kind::Sliding => rule.sliding().uses(*word, *now).into(),
            Kind::Rolling => rule.rolling().uses(meter.log, *now).collect(),
            // Earlier windows admit no more, so only what they have above the limit matters.
            Kind::Fixed | Kind::Wall if rule.follows_wall() || self.is_dated() => {
                let earlier =
                    Use { units: self.aside().rounded_up(), ends_in: self.aside_ends_in() };
                vec![earlier, Use { units: rule.fixed().last_use(*word).count, ..all }]
            }
            _ => vec![all],
        };
        uses.retain(|it| it.units > 0 && it.ends_in > Nanos::ZERO);
        uses
    }

    /// Whether the state has [`Detail::Dated`].
    fn is_dated(&self) -> bool {
        let Self { rule, word, now, .. } = *self;
        match rule.kind() {
            Kind::Fixed => rule.fixed().is_dated(word, now),
            Kind::Sliding => rule.sliding().is_capped(word, now),
            _ => false,
        }
    }

    pub(crate) fn detail(&self) -> Option<Detail> {
        if self.rule.is_logged_first() {
            Some(Detail::Logged)
        } else if self.is_dated() {
            Some(Detail::Dated)
        } else if self.aside() != Owed::NOTHING
            && !matches!(self.rule.kind(), Kind::Sliding | Kind::Wall)
        {
            let lapses_in = self.extras.aside_until.since(self.now);
            let fastest = self.extras.aside_fastest;
            Some(Detail::SetAside { units: self.aside(), lapses_in, fastest })
        } else {
            None
        }
    }

    /// Records `uses` in a state that has none. They were made under this rule, perhaps before its time
    /// began. If none is left, the last of them ended `idle_for` ago.
    pub(crate) fn recall(&mut self, uses: &[Use], detail: Option<Detail>, idle_for: Nanos) {
        if detail == Some(Detail::Logged) && self.rule.kind() == Kind::First {
            self.rule = self.rule.logged();
        }
        self.recall_uses(uses, detail == Some(Detail::Dated));
        if let ([earlier, _], Kind::Fixed | Kind::Wall) = (uses, self.rule.kind()) {
            self.set_aside(Owed::whole(earlier.units), self.now.plus(earlier.ends_in));
        }
        let Some(Detail::SetAside { units, lapses_in, fastest }) = detail else { return };
        let until = self.now.plus(lapses_in);
        if self.rule.is_bucket() {
            let bucket = self.rule.bucket();
            self.word = self.word.max(bucket.owing(self.now, Owed::NOTHING));
            self.extras.aside_fastest = fastest;
            self.set_aside(units.minus(bucket.earned_in(idle_for)), until);
        } else if self.rule.kind() == Kind::Fixed {
            self.set_aside(units, until);
        }
    }

    fn recall_uses(&mut self, uses: &[Use], is_dated: bool) {
        let Self { rule, now, .. } = *self;
        let Some(&Use { units, ends_in }) = uses.last() else { return };
        match rule.kind() {
            // The least debt that ends in that nanosecond, since the time was rounded up.
            Kind::Token | Kind::Leaky => {
                let end = now.plus(ends_in.since(Nanos(1))).min(Nanos::MAX_UPTIME);
                self.word = rule.bucket().owing(end, Owed(1));
            }
            Kind::Wall => self.count_in_window_ending(ends_in, units),
            Kind::Fixed => {
                let limit = rule.limit();
                let later = (ends_in.0 - 1) / rule.window().0;
                if is_dated {
                    let present = rule.fixed().windows.index(now);
                    self.word = rule.fixed().counting(present + later, units);
                } else {
                    let in_the_last = (units - 1) % limit + 1;
                    self.charge(units.min(later.saturating_mul(limit).saturating_add(in_the_last)));
                }
            }
            Kind::First => {
                let all = uses.iter().fold(0, |sum: Units, it| sum.saturating_add(it.units));
                self.word = rule.first().ending_in(ends_in, now, all);
            }
            Kind::Sliding => self.set_word(rule.sliding().recall(uses, is_dated, now)),
            Kind::Rolling => self.log = Some(rule.rolling().recall(uses, now)),
            Kind::Count | Kind::Override => {}
        }
    }

    /// Gives a fixed window's state this `count`, in the window that closes in about `span`.
    pub(super) fn count_in_window_ending(&mut self, span: Nanos, count: Units) {
        let fixed = self.rule.fixed();
        // The middle of that window, since its end is known only to a reading of the clock.
        let middle = self.now.plus(span.since(Nanos(self.rule.window().0 / 2)));
        let last = fixed.windows.index(middle);
        self.word = fixed.counting(last, count);
        self.reserve_until(fixed.windows.start(last));
    }

    /// Adds what `other` has used, under any rule and on any clock. It keeps its times if both rules
    /// know them.
    pub(super) fn take_in(&mut self, other: &Self) {
        self.keep_a_log_if(other);
        let old_window = other.rule.window();
        let new_window = self.rule.window();
        let mut other = other.clone();
        other.inherit_again_under(&self.rule);
        let mut is_dated = false;
        match self.rule.kind() {
            Kind::Token | Kind::Leaky => return self.owe_for(&other),
            Kind::Fixed if self.rule.counts_as(&other.rule) => {
                other.convert(other.rule.with_limit(self.rule.limit()));
                return self.take_in_window(&other);
            }
            Kind::Rolling | Kind::First if self.rule.kind() == other.rule.kind() => {}
            Kind::Sliding if self.rule.counts_as(&other.rule) => {
                other.convert(other.rule.with_limit(self.rule.limit()));
                let is_overdrawn = |it: &Self| it.rule.sliding().is_overdrawn(it.word, it.now);
                is_dated = !is_overdrawn(self) && !is_overdrawn(&other);
            }
            _ => return self.adopt(Owed::whole(other.used().rounded_up())),
        }
        let moved = |it: Use| Use { ends_in: it.ends_in.plus(new_window).since(old_window), ..it };
        let mut uses = self.uses();
        uses.extend(other.uses().into_iter().map(moved).filter(|it| it.ends_in > Nanos::ZERO));
        uses.sort_by_key(|it| it.ends_in);
        self.recall_uses(&uses, is_dated);
    }

    /// [`State::take_in`], between fixed windows with one limit. Use beyond the present window
    /// stays as far ahead.
    fn take_in_window(&mut self, other: &Self) {
        let fixed = self.rule.fixed();
        let limit = Owed::whole(self.rule.limit());
        let ahead = |it: &Self| it.recorded().idle_in().0.saturating_sub(1) / it.rule.window().0;
        let beyond_the_present = |it: &Self| {
            if ahead(it) > 0 { it.recorded().owed().minus(limit) } else { Owed::NOTHING }
        };
        let used = self.used().plus(other.used());
        if other.is_dated() && ahead(other) > 0 {
            let own = beyond_the_present(self);
            let count = fixed.last_use(other.word).count;
            self.drop_aside();
            self.set_word(fixed.counting(fixed.windows.index(self.now) + ahead(other), count));
            self.charge(own.rounded_up());
        } else {
            self.adopt(other.used().minus(beyond_the_present(other)));
            self.charge(beyond_the_present(other).rounded_up());
        }
        self.set_aside_the_rest_of(used);
    }

    /// Keeps the greater of its own use and that of `other`, and the longer pause.
    pub(super) fn cover(&mut self, other: &Self) {
        self.keep_a_log_if(other);
        let mut other = Self { now: self.now, ..other.clone() };
        other.convert(self.rule);
        let Self { rule, word, now, .. } = *self;
        let own = self.owed();
        let theirs = other.owed();
        // Use that ends later is the greater, and of two that end together, the larger.
        let theirs_is_greater =
            (other.recorded().idle_in(), theirs) > (self.recorded().idle_in(), own);
        match rule.kind() {
            _ if theirs == Owed::NOTHING => {}
            Kind::Token | Kind::Leaky => {
                self.set_word(word.max(other.word));
                if other.aside() > self.aside() {
                    self.word = self.word.max(rule.bucket().owing(now, Owed::NOTHING));
                    self.copy_aside(&other);
                }
            }
            Kind::Fixed | Kind::Wall if theirs_is_greater => {
                self.set_word(other.word);
                self.copy_aside(&other);
                self.reserve_until(other.extras.reserved_until);
            }
            Kind::Fixed | Kind::Wall => {}
            _ if own == Owed::NOTHING => {
                self.set_word(other.word);
                self.log = other.log.map(Log::edited);
            }
            Kind::Sliding => self.set_word(rule.sliding().greater(word, other.word, now)),
            _ => self.charge(theirs.rounded_up().saturating_sub(own.rounded_up())),
        }
        self.extras.paused_until = self.extras.paused_until.max(other.extras.paused_until);
        self.lower_to(self.word);
    }

    /// Makes a key with `start=first` go by a log if `other` does, whose use it is about to get.
    fn keep_a_log_if(&mut self, other: &Self) {
        if other.rule.is_logged_first() && self.rule.kind() == Kind::First {
            self.convert(self.rule.logged());
        }
    }

    fn copy_aside(&mut self, other: &Self) {
        self.extras.aside_fastest = other.extras.aside_fastest;
        self.set_aside(other.aside(), other.extras.aside_until);
    }
}
