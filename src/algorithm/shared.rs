//! What is known of a key that has no slot, in terms that mean the same under every policy.
//!
//! Such a key's use is mixed with that of a few strangers, in two [`Tally`]s. It is judged as if it had
//! used all of both just now, which is never too little. So it needs no algorithm of its own: it
//! [inherits](State::inherit) the sum, and its own rule decides.

use super::{Kind, Meter, Rule, State};
use crate::base::{Nanos, Owed, Units, Word};

/// A calendar's tally outlasts a step back of the wall clock by this, or by a 64th of a shorter window.
const LONGEST_STEP: Nanos = Nanos(900 * 1_000_000_000);

/// How long a calendar's tally outlasts a window of this `length`. A tally goes by the limiter's clock, and
/// the wall clock may step back, or drift by 1 in 4,096.
#[inline(always)]
fn margin_of(length: Nanos) -> Nanos {
    Nanos(length.0 / 64).min(LONGEST_STEP).plus(Nanos(length.0 / 4_096))
}

/// So many units at most, of which none counts from `until` on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) units: Units,
    pub(crate) until: Nanos,
}

impl Tally {
    /// A shared word rounds the end of its tally up to this.
    pub(crate) const TICK: Nanos = Nanos(1_000_000);
}

/// All that a key may have used. The default is nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct SharedUse(pub(crate) [Tally; 2]);

impl SharedUse {
    /// This use, less any that is from a fixed window of `rule` which has closed by `now`. Its tally outlasts
    /// that window a little, and a key that inherited it would owe it for all of the next one.
    #[inline(always)]
    pub(crate) fn still_counted_by(self, rule: &Rule, now: Nanos) -> Self {
        if !matches!(rule.kind(), Kind::Fixed | Kind::Wall) || self.until() <= now {
            return self;
        }
        let length = rule.window();
        // Twice, since the last month may have been longer, and the wall clock may have drifted.
        let margin = if rule.follows_wall() { margin_of(length).times(2) } else { Nanos::ZERO };
        let lingers_for = margin.plus(Tally::TICK).min(Nanos(length.0 / 2));
        let closed_by = rule.window_end(now).plus(lingers_for).since(length);
        Self(self.0.map(|tally| if tally.until < closed_by { Tally::default() } else { tally }))
    }

    /// The units that count at `time`.
    #[inline(always)]
    pub(crate) fn units_at(&self, time: Nanos) -> Units {
        let counting = |tally: Tally| if tally.until > time { tally.units } else { 0 };
        counting(self.0[0]).saturating_add(counting(self.0[1]))
    }

    /// Whether it counts as much as `tally`, for as long.
    pub(crate) fn covers(&self, tally: Tally) -> bool {
        self.units_at(tally.until.since(Nanos(1))) >= tally.units
    }

    /// When the last of it stops counting.
    #[inline(always)]
    pub(crate) fn until(&self) -> Nanos {
        self.0[0].until.max(self.0[1].until)
    }

    /// The first time from `since` on at which no more than `most` units count.
    #[inline(always)]
    pub(super) fn falls_to(&self, most: Units, since: Nanos) -> Nanos {
        let sooner = self.0[0].until.min(self.0[1].until);
        if self.units_at(since) <= most {
            since
        } else if self.units_at(sooner) <= most {
            sooner
        } else {
            self.until()
        }
    }

    /// The first time from `since` on at which `rule` has room for `cost`, or for all of its limit.
    #[inline(always)]
    pub(crate) fn fits_at(&self, rule: &Rule, cost: Units, since: Nanos) -> Nanos {
        let is_leaky = rule.kind() == Kind::Leaky;
        self.falls_to(if is_leaky { 0 } else { rule.limit().saturating_sub(cost) }, since)
    }
}

impl Meter<'_> {
    /// Until when a tally must count the use that this meter has.
    #[inline(always)]
    pub(crate) fn tallied_until(self) -> Nanos {
        let Self { rule, now, .. } = self;
        now.plus(match rule.kind() {
            Kind::Wall => self.idle_in().plus(margin_of(rule.window())),
            // A correction may come for as long as the key's use would lie in a log.
            Kind::First => self.idle_in().max(rule.window()),
            Kind::Sliding => rule.sliding().counted_for(self.word, now),
            _ => self.idle_in(),
        })
    }
}

impl State {
    /// Starts this state, which has no use yet, from all that its key may have used.
    pub(crate) fn inherit(&mut self, shared: SharedUse) {
        let units = shared.units_at(self.now);
        let (limit, ends_in) = (self.rule.limit(), shared.until().since(self.now));
        match self.rule.kind() {
            _ if units == 0 => self.lower_to(Word::IDLE),
            // What is above the limit may be a stranger's, under a larger policy. It must not last for
            // as long as this one would take to earn it.
            Kind::Token | Kind::Leaky => {
                let most = Owed::whole(limit).plus(self.rule.bucket().earned_in(ends_in));
                let counted = Owed::whole(units).min(most);
                self.extras.aside_until = shared.until();
                self.set_debt(counted, Owed::whole(units).minus(counted));
            }
            Kind::Fixed | Kind::Wall if units > limit => {
                self.count_in_window_ending(ends_in, units)
            }
            Kind::First => {
                self.rule = self.rule.logged();
                self.charge(units);
            }
            // A tally does not say when its use was made, or under which limit it was judged to be late.
            Kind::Sliding => {
                self.charge(units);
                self.set_word(self.rule.sliding().made_late(self.word, self.now));
            }
            _ => self.charge(units),
        }
        // So far there is nothing to store.
        self.tidy();
        if let Some(log) = &mut self.log {
            log.is_edited = false;
        }
    }

    /// Whether this state, which has inherited `shared`, counts that use for about as long as a tally
    /// does. If not, some of it was made under a slower policy than this one.
    pub(crate) fn outlasts(&self, shared: SharedUse) -> bool {
        // A slower window ends a whole period later, but a slower bucket may end any time later.
        let leeway =
            if self.rule.is_bucket() { Nanos::ZERO } else { Nanos(self.rule.window().0 / 8) };
        shared.until() <= self.recorded().tallied_until().plus(leeway).plus(Tally::TICK)
    }

    /// If this state is that of a key that shares, it inherits its use again under the limit of `next`.
    ///
    /// A tally does not say under which plan its use was made. For example, 7 units fit in a table of
    /// `30/min`, but are an overdraft on a plan of `3/min`. A change from the table's policy would lose that.
    pub(super) fn inherit_again_under(&mut self, next: &Rule) {
        let Some(shared) = self.shared.filter(|_| self.rule.can_become(next)) else { return };
        match next.kind() {
            Kind::Token | Kind::Leaky => self.start_afresh(*next),
            Kind::Fixed | Kind::Sliding => self.start_afresh(self.rule.with_limit(next.limit())),
            // In the other kinds of window, use ends at the same time under any limit.
            _ => return,
        }
        self.inherit(shared);
    }

    /// All of this state's use, as one tally.
    pub(crate) fn tally(&self) -> Tally {
        let (used, mut until) = (self.used(), self.recorded().tallied_until());
        if self.rule.is_bucket() && self.aside() != Owed::NOTHING {
            let earned_at = self.resumes_at().plus(self.extras.aside_fastest.time_for(used));
            until = until.max(earned_at.min(self.now.plus(self.aside_ends_in())));
        }
        Tally { units: used.rounded_up(), until }
    }
}
