//! Use that is *set aside*: it is remembered, and holds no caller up.
//!
//! | Algorithm | What is set aside | Until |
//! |---|---|---|
//! | A bucket | What a smaller policy has no room for. It counts again under a larger one. | It is paid, or has lapsed |
//! | A fixed window | Its count above a lowered limit, once a charge has gone on into the next window | The window ends |
//! | A fixed window whose use ends in a later one | What the windows before that one have above their limit. They admit no more under any limit, but a tally needs the count. | That window opens |
//! | A sliding window | What leases may have spent in the window before. No refund reaches that. | The window ends |
//!
//! A bucket pays with what it earns while it is full, and would otherwise spill. So over any sequence of
//! policies, each unit is earned once, at the rate that was in force. For example, `100/h` is drained and
//! lowered to `10/h`: 10 units count, and 90 are set aside. Two idle hours later the bucket has been full
//! for one, so 80 are left, and a return to `100/h` finds 20 available.

use super::{Kind, Pace, State};
use crate::base::{Nanos, Owed, Units, Word};

/// The shortest time for which a bucket remembers what it has set aside. Within that time, a
/// controller that changes the rate back and forth gets the rates that it has asked for, and not
/// the highest of them.
const KEPT_FOR: Nanos = Nanos(600 * 1_000_000_000);

impl State {
    /// What is set aside now.
    #[inline]
    pub(super) fn aside(&self) -> Owed {
        if self.now >= self.extras.aside_until {
            return Owed::NOTHING;
        }
        let stored = Owed::whole(self.extras.aside).plus(Owed(self.extras.aside_fraction.into()));
        match self.rule.kind() {
            Kind::Token | Kind::Leaky => {
                stored.minus(self.rule.bucket().spilled(self.word, self.now))
            }
            _ => stored,
        }
    }

    pub(super) fn set_aside(&mut self, units: Owed, until: Nanos) {
        if units == Owed::NOTHING {
            return self.drop_aside();
        }
        self.extras.aside = units.rounded_down();
        self.extras.aside_fraction = units.0 as u64;
        self.extras.aside_until = until;
    }

    pub(super) fn drop_aside(&mut self) {
        self.extras.aside = 0;
        self.extras.aside_fraction = 0;
        self.extras.aside_until = Nanos::ZERO;
        self.extras.aside_fastest = Pace::default();
    }

    /// If a fixed window's use runs on into a later window, this sets aside the part of `used` that its word
    /// does not count.
    pub(super) fn set_aside_the_rest_of(&mut self, used: Owed) {
        let fixed = self.rule.fixed();
        let last = fixed.last_use(self.word).index;
        let next = fixed.windows.index(self.now) + 1;
        if last >= next {
            let lapses_with = if fixed.is_overdrawn(self.word) { next } else { last };
            self.set_aside(used.minus(self.recorded().owed()), fixed.windows.start(lapses_with));
        }
    }

    /// The word to store in place of `next`, in a bucket that has something set aside. The old word says
    /// how much has been paid, so that is taken off here, and the new word must not say it again.
    #[cold]
    pub(super) fn pay_aside(&mut self, next: Word) -> Word {
        self.set_aside(self.aside(), self.extras.aside_until);
        next.max(self.rule.bucket().owing(self.now, Owed::NOTHING))
    }

    /// Makes a bucket owe `counted` at the end of any pause, and sets `aside` aside.
    pub(super) fn set_debt(&mut self, counted: Owed, aside: Owed) {
        if counted != Owed::NOTHING || aside != Owed::NOTHING || self.word != Word::IDLE {
            self.word = self.rule.bucket().owing(self.resumes_at(), counted);
        }
        self.set_aside(aside, self.extras.aside_until.max(self.now.plus(Nanos(1))));
        self.lower_to(self.word);
    }

    /// Lets what a bucket has set aside lapse once the `fastest` policy would have earned it back, beside
    /// all that this one admits meanwhile. If none was faster than this one, only idle time pays for it.
    pub(super) fn keep_aside_for_a_while(&mut self, fastest: Pace) {
        let aside = self.aside();
        if aside != Owed::NOTHING {
            let own = self.rule.pace();
            let fastest = fastest.max(own).max(self.extras.aside_fastest);
            let gain = Pace(fastest.0.saturating_sub(own.0.saturating_add(1)));
            self.extras.aside_fastest = fastest;
            self.extras.aside_until = self.resumes_at().plus(gain.time_for(aside).max(KEPT_FOR));
        }
    }

    /// How long until nothing is set aside, if nobody calls.
    pub(super) fn aside_ends_in(&self) -> Nanos {
        let aside = self.aside();
        if aside == Owed::NOTHING {
            return Nanos::ZERO;
        }
        let lapses_in = self.extras.aside_until.since(self.now);
        match self.rule.kind() {
            Kind::Token | Kind::Leaky => {
                lapses_in.min(self.recorded().idle_in().plus(self.rule.pace().time_for(aside)))
            }
            _ => lapses_in,
        }
    }

    /// Gives `units` back to a bucket that has something set aside. They go to what holds callers up
    /// first. An overdraft is the exception: it stands for all that is owed, so that must fall before it
    /// does. In a pause neither may, since what is set aside may be the burst that the pause has taken away.
    pub(super) fn refund_beside_aside(&mut self, units: Units) {
        let then = self.recorded().at(self.resumes_at());
        let counted = then.owed();
        let aside = self.aside();
        let units = Owed::whole(units);
        if then.clears_in() == Nanos::ZERO {
            self.set_debt(counted.minus(units), aside.minus(units.minus(counted)));
        } else if self.paused_for() == Nanos::ZERO {
            self.set_debt(counted.minus(units.minus(aside)), aside.minus(units));
        }
    }
}
