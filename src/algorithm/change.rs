//! What becomes of use when its rule changes.
//!
//! There is one rule, for a limiter, a key, a key's own policy and a transfer: no sequence of policies
//! admits more than the most generous of them would have. So use is never forgotten. But a smaller limit
//! must not be a ban either, so it counts no more of that use than it has room for, and the rest is
//! [set aside](super::aside). An overdraft lasts as long as it would under the faster of the two policies.
//!
//! `redis/lua/bucket_policy.lua` and `redis/lua/fixed_window_changes.lua` do the same.

use super::{Kind, Pace, Rule, State};
use crate::base::{Nanos, Owed, Word};

/// Use that is carried over into a bucket from another rule.
#[derive(Clone, Copy)]
struct CarriedUse {
    /// All that is owed, with what is set aside.
    all: Owed,
    /// The part of it that holds callers up.
    counted: Owed,
    /// The highest rate of the policies that it was owed under.
    fastest: Pace,
}

impl State {
    /// Replaces the rule with `next`, and keeps the use.
    pub(crate) fn convert(&mut self, next: Rule) {
        let Self { rule, word, now, .. } = *self;
        if rule.decides_as(&next) {
            return;
        }
        match next.kind() {
            Kind::Token | Kind::Leaky => {
                let debt = self.debt_under(&next);
                self.start_afresh(next);
                self.owe(debt, now);
            }
            Kind::Fixed | Kind::Wall if rule.counts_as(&next) => self.resize_window(next),
            Kind::Sliding if rule.counts_as(&next) => {
                self.rule = next;
                self.set_word(rule.sliding().resized(word, now, &next.sliding()));
            }
            Kind::First | Kind::Rolling if rule.counts_as(&next) => self.rule = next,
            _ => {
                let used = self.used();
                self.start_afresh(next);
                self.adopt(used);
            }
        }
    }

    /// Replaces the rule, and forgets the use.
    pub(super) fn start_afresh(&mut self, rule: Rule) {
        self.drop_aside();
        self.rule = rule;
        self.word = Word::IDLE;
        self.log = None;
    }

    /// Adds use that was made under another algorithm. It holds callers up no longer than the whole
    /// of this limit would.
    pub(crate) fn adopt(&mut self, used: Owed) {
        let Self { rule, word, now, .. } = *self;
        match rule.kind() {
            Kind::Token | Kind::Leaky => {
                let counted = used.min(Owed::whole(rule.limit()));
                self.owe(CarriedUse { all: used, counted, fastest: rule.pace() }, now);
            }
            Kind::Fixed | Kind::Wall => self.set_word(rule.fixed().adopt(word, now, used)),
            Kind::Sliding => self.set_word(rule.sliding().adopt(word, now, used)),
            Kind::First | Kind::Rolling | Kind::Count => self.charge(used.rounded_up()),
            Kind::Override => {}
        }
    }

    /// Adds to this bucket what `other` has used, under any rule and on any clock.
    /// Its pause comes along, or the time that is left of that would be earned twice.
    pub(super) fn owe_for(&mut self, other: &Self) {
        self.owe(other.debt_under(&self.rule), self.now.plus(other.paused_for()));
    }

    /// What this state's use comes to in the bucket `next`, at the end of any pause.
    fn debt_under(&self, next: &Rule) -> CarriedUse {
        let all = self.used();
        let room = Owed::whole(next.limit());
        let fastest = self.rule.pace().max(self.extras.aside_fastest);
        if self.rule.kind() != next.kind() {
            return CarriedUse { all, counted: all.min(room), fastest };
        }
        let old = self.recorded().at(self.resumes_at());
        let counted = old.owed();
        let old_room = Owed::whole(self.rule.limit());
        // A leaky bucket lets nothing pass while anything is owed, so all of its debt is an overdraft.
        let is_leaky = next.kind() == Kind::Leaky;
        let within = if is_leaky { Owed::NOTHING } else { counted.min(old_room) };
        let overdraft = next.bucket().earned_in(old.clears_in()).min(all.minus(within));
        if is_leaky {
            return CarriedUse { all, counted: overdraft.max(counted.min(room)), fastest };
        }
        // What was set aside fills the room that a larger burst adds, and takes none that was free.
        let mut within = within.plus(room.minus(old_room)).min(room);
        let has_a_unit = counted.plus(Owed::whole(1)) <= old_room;
        if has_a_unit && self.resumes_at() > self.now {
            within = within.min(room.minus(Owed::whole(1)));
        }
        CarriedUse { all, counted: within.plus(overdraft).min(all), fastest }
    }

    /// Adds `debt` to this bucket, which earns nothing `before` a time. The sum is an overdraft only as
    /// far as its two parts were.
    fn owe(&mut self, debt: CarriedUse, before: Nanos) {
        let room = Owed::whole(self.rule.limit());
        let own = self.recorded().at(self.resumes_at()).owed();
        let most = room.plus(own.minus(room)).plus(debt.counted.minus(room));
        let counted = own.plus(debt.counted).min(most);
        let aside = self.used().plus(debt.all).minus(counted);
        if before > self.resumes_at() {
            self.extras.paused_until = before.min(Nanos::MAX_UPTIME);
        }
        self.set_debt(counted, aside);
        self.keep_aside_for_a_while(debt.fastest);
    }

    /// Gives a fixed window the limit of `next`.
    fn resize_window(&mut self, next: Rule) {
        let Self { rule, word, now, .. } = *self;
        let excess = self.aside().rounded_up();
        let until = self.extras.aside_until;
        let used = self.used();
        self.drop_aside();
        self.rule = next;
        // With an excess, the window is one that was charged above a lowered limit: see `State::charge`.
        let still_above = (rule.limit() + excess).saturating_sub(next.limit());
        if excess == 0 || next.limit() < rule.limit() || !rule.fixed().is_overdrawn(word) {
            self.set_word(rule.fixed().resized(word, now, &next.fixed()));
            if !next.fixed().is_overdrawn(self.word) {
                self.set_aside_the_rest_of(used);
            }
        } else {
            let owed = rule.fixed().owed(word, now).rounded_up().saturating_add(excess);
            self.set_word(next.fixed().charge(Word::IDLE, now, owed - still_above));
            self.set_aside(Owed::whole(still_above), until);
        }
    }
}
