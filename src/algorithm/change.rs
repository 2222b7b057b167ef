//! What becomes of use when its rule changes.

use super::{Kind, Rule, State};
use crate::units::{Nanos, Owed, Word};

/// How long a key's bucket remembers what it has set aside: far longer than any reload takes.
const KEPT_FOR: Nanos = Nanos(600 * 1_000_000_000);

impl State {
    /// Goes over to `next`, having used as much.
    pub(crate) fn convert(&mut self, next: Rule) {
        let Self { rule, word, now, .. } = *self;
        if rule.decides_as(&next) {
            return;
        }
        let owed = self.recorded().owed();
        self.rule = next;
        match next.kind() {
            Kind::Fixed | Kind::Wall if rule.counts_as(&next) => {
                self.set_word(rule.fixed().resized(word, now, &next.fixed()));
            }
            Kind::Sliding if rule.counts_as(&next) => {
                self.set_word(rule.sliding().resized(word, now, &next.sliding()));
            }
            Kind::First | Kind::Rolling if rule.counts_as(&next) => {}
            _ => {
                (self.word, self.log) = (Word::IDLE, None);
                self.adopt(owed);
                self.lower_to(self.word);
            }
        }
    }

    /// As [`State::convert`], for a key, so that going back and forth gains nothing.
    ///
    /// A bucket forgets use above its new burst. But during a reload, threads disagree about a key's
    /// policy, and each trip to the smaller and back would refill the larger. So what is forgotten is
    /// set aside, and counts again if the key goes to another bucket soon.
    pub(crate) fn hand_over(&mut self, next: Rule) {
        let (now, aside) = (self.now, Owed::whole(self.aside()));
        let since = self.extras.aside_until.since(KEPT_FOR).min(now);
        (self.extras.aside, self.extras.aside_until) = (0, Nanos::ZERO);
        if !(self.rule.is_bucket() && next.is_bucket()) {
            return self.convert(next);
        }
        // Meanwhile the word has earned at the old rate, so the rest of the new one's goes here.
        let [slow, fast] = [self.rule, next].map(|rule| rule.bucket().earned(since, now).0);
        let used = self.used().0.saturating_add(aside.0.saturating_sub(fast.saturating_sub(slow)));
        // The fraction stays in the word. Rounding it away on each trip would starve the key.
        let excess = Owed(used.saturating_sub(Owed::whole(next.limit()).0)).rounded_up();
        if excess > 0 {
            (self.extras.aside, self.extras.aside_until) = (excess, now.plus(KEPT_FOR));
        }
        self.rule = next;
        self.lower_to(next.bucket().adopt(Word::IDLE, now, Owed(used - Owed::whole(excess).0)));
    }
}
