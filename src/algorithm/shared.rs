//! How a key that has no slot is judged.
//!
//! Such a key's use is mixed with that of a few strangers, in two [`Tally`]s. It is judged as if it
//! had used all of both just now, which is never too little. So it needs no algorithm of its own:
//! it [inherits](State::inherit) the sum, and its own rule decides.

use super::{Kind, Meter, Rule, SharedUse, State, Tally, tally::margin_of};
use crate::base::{Nanos, Owed, Word};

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
        let limit = self.rule.limit();
        let ends_in = shared.until().since(self.now);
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
        let Some(shared) = self.shared else { return };
        if !self.rule.can_become(next) {
            return;
        }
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
        let used = self.used();
        let mut until = self.recorded().tallied_until();
        if self.rule.is_bucket() && self.aside() != Owed::NOTHING {
            let earned_at = self.resumes_at().plus(self.extras.aside_fastest.time_for(used));
            until = until.max(earned_at.min(self.now.plus(self.aside_ends_in())));
        }
        Tally { units: used.rounded_up(), until }
    }
}
