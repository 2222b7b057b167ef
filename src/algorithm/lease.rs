//! How much a shard may spend without asking, and what that does to the limit.
//!
//! A lease is held, not prepaid: every decision leaves room for all that is held, and what was
//! spent is charged when the lease ends. So it can be spent at any time with no look at the clock.

use super::{Kind, Op, Rule, State};
use crate::base::{Nanos, Owed, Units};

/// The most that all leases hold together. It keeps a lease clear of its shard's flags.
pub(crate) const MAX_LEASE: Units = 1 << 30;
/// So many quick calls in a row show that a thread is busy. One that has been refused a lease makes as many
/// before it asks again.
pub(crate) const LONG_RUN: u8 = 64;
/// By default a `Limiter` may refuse early by what it earns in this time, if that is [`FAST`] or more.
const SLACK_TIME: Nanos = Nanos(1_000_000);
const FAST: Units = 100;
/// Longer than a cache line takes to go to another core and back.
const ONE_RACE: Nanos = Nanos(2_000);
/// A renewal takes as long as several calls on the word, so a shorter lease gains nothing.
const SHORTEST: Units = 16;
/// Longer than a thread that is only descheduled is usually away. No lease is meant to last longer.
const SHORTEST_EXPIRY: Nanos = Nanos(10_000_000);

/// How many units early a refusal may come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Slack {
    /// That of a `Limiter`: what it earns in [`SLACK_TIME`], and 1% of the limit at most.
    #[default]
    Brief,
    /// That of a `ShardedLimiter`: 1% of the limit.
    Percent,
    Units(Units),
}

impl Slack {
    /// What all leases may hold together: half the slack. The other half covers spends that are
    /// charged later than they happened.
    pub(crate) fn budget(self, rule: &Rule) -> Units {
        let slack = match self {
            _ if !rule.allows_leases() => 0,
            Self::Brief => match rule.yield_in(SLACK_TIME) {
                ..FAST => 0,
                earned => earned.min(rule.limit() / 100),
            },
            Self::Percent => rule.limit() / 100,
            Self::Units(units) => units.min(rule.limit()),
        };
        Some((slack / 2).min(MAX_LEASE)).filter(|budget| *budget >= self.shortest()).unwrap_or(0)
    }

    /// Whether a call that has lost a race may be refused on a reading of that `age`. Only a fast
    /// bucket's may, while over half its burst is still `owed`, and never by more than a slack that the user
    /// has chosen.
    #[inline(always)]
    pub(crate) fn forgives_a_race(self, rule: &Rule, owed: Owed, age: Nanos) -> bool {
        let earned_in = |span| rule.bucket().earned_in(span);
        let is_allowed = match self {
            Self::Units(units) => units > 0 && earned_in(age) <= Owed::whole(units),
            Self::Brief | Self::Percent => true,
        };
        let is_fast = earned_in(SLACK_TIME) >= Owed::whole(FAST);
        let is_overloaded = owed.0 > Owed::whole(rule.limit()).0 / 2;
        is_allowed && is_fast && is_overloaded && age <= ONE_RACE
    }

    /// A slack that the user has chosen is used, however small it is.
    fn shortest(self) -> Units {
        if matches!(self, Self::Units(_)) { 2 } else { SHORTEST }
    }

    /// How many calls in a row a thread makes before it asks for its first lease.
    pub(crate) fn first_run(self) -> u8 {
        if matches!(self, Self::Units(_)) { 2 } else { LONG_RUN }
    }

    /// How long a lease may go unrenewed before another thread may revoke it. That wastes the budget
    /// at most, which is then 1% of what the limit has earned meanwhile.
    pub(crate) fn expiry(self, rule: &Rule) -> Nanos {
        let worth = u128::from(rule.window().0) * u128::from(self.budget(rule));
        Nanos((worth / u128::from(rule.limit().max(1))) as u64).times(100).max(SHORTEST_EXPIRY)
    }
}

/// A lease that has ended. The default is none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lease {
    pub(crate) size: Units,
    pub(crate) spent: Units,
    pub(crate) granted_at: Nanos,
}

/// The units that a thread has taken from the word, in calls of its own, since a time.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) units: Units,
    pub(crate) since: Nanos,
}

/// The request for a lease.
#[derive(Clone, Copy)]
pub(crate) struct Wish {
    pub(crate) slack: Slack,
    /// For a private shard, how many of those there are. Each has an equal part of the budget.
    pub(crate) privates: Option<u64>,
    /// What a call costs. A lease that pays for fewer than two is of no use.
    pub(crate) cost: Units,
    /// What shows the thread's need. With none, the lease that has just ended does.
    pub(crate) run: Option<Run>,
    /// If that took longer than this for each call, the thread is not busy and gets no lease.
    pub(crate) pace: Nanos,
}

impl Wish {
    /// The largest lease that the thread has shown a need for at `now`: no more than it has taken since
    /// it got busy, nor than it would spend before the lease could expire.
    fn need(&self, ended: Lease, now: Nanos) -> Units {
        // Each lease is as large as all that came before it, so leases double. The time of one includes the
        // call that finds it spent.
        let (units, since, since_it_got_busy) = match self.run {
            Some(Run { units, since }) => (units, since, units),
            None => (ended.spent.saturating_add(self.cost), ended.granted_at, 2 * ended.spent),
        };
        let took = now.since(since);
        if took.times(self.cost) > self.pace.times(units) {
            return 0;
        }
        let until_it_expires = u128::from(units) * u128::from(SHORTEST_EXPIRY.0);
        (until_it_expires / u128::from(took.0.max(1))).min(since_it_got_busy.into()) as Units
    }
}

impl State {
    /// Charges what was spent of `lease`, and frees the rest.
    pub(super) fn settle(&mut self, Lease { size, spent, granted_at }: Lease) {
        if size == 0 {
            return;
        }
        self.charge(spent);
        let extras = &mut self.extras;
        (extras.held, extras.leases) = (extras.held - size, extras.leases - 1);
        if spent < size {
            extras.overdue_at = Nanos::ZERO;
        }
        // Spends of an earlier window are now in this one's count, where a refund must not reach them.
        let opened = || self.rule.window_start(self.now);
        if self.rule.kind() == Kind::Sliding && spent > 0 && granted_at < opened() {
            let closes_at = opened().plus(self.rule.window());
            self.set_aside(self.aside().plus(Owed::whole(spent)), closes_at);
        }
    }

    /// Holds a lease for a shard whose last one was `ended`, and returns its size, or 0.
    pub(super) fn grant(&mut self, wish: Wish, ended: Lease) -> Units {
        let Wish { slack, privates, cost, .. } = wish;
        if self.has_ahead() || self.switch.is_some() {
            return 0;
        }
        let (budget, held) = (slack.budget(&self.rule), self.extras.held);
        // Threads that have a lease share the budget, and leave a part for the next.
        let part = budget / privates.unwrap_or(self.extras.leases + 2);
        let size = wish.need(ended, self.now).min(part).min(budget.saturating_sub(held));
        // Near the limit, a lease would hide units that others need.
        if size < slack.shortest() || size / 2 < cost || self.available() < 2 * size {
            return 0;
        }
        (self.extras.held, self.extras.leases) = (held + size, self.extras.leases + 1);
        size
    }

    /// Whether so little is owed that revoking leases wastes nothing for long.
    pub(crate) fn is_nearly_idle(&self) -> bool {
        self.recorded().owed() <= Owed::whole(self.extras.held)
    }

    /// Whether `op` would go through with no leases, and never can beside those that there are.
    pub(crate) fn leases_block(&self, op: &Op) -> bool {
        let patience = match *op {
            // Revoking later would charge a later window. No lease follows while anyone waits.
            _ if self.extras.queued > 0 => Nanos::NEVER,
            Op::Reserve { max_wait, .. } => max_wait,
            _ => Nanos::ZERO,
        };
        let (cost, paused_for) = (op.needs(), self.paused_for());
        self.rule.limit().checked_sub(cost).is_some_and(|spare| self.extras.held > spare)
            && self.switch.is_none()
            && self.recorded().due_in(0, cost, 0).max(paused_for) <= patience
    }

    /// Counts the leases as used, but for `unspent` units.
    pub(crate) fn count_leases(&mut self, unspent: Units) {
        let spent = std::mem::take(&mut self.extras.held).saturating_sub(unspent);
        self.charge(spent);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_limiter_holds_half_of_a_milliseconds_worth_or_of_1_percent_of_its_burst() {
        for (policy, budget) in [
            ("99_999/s burst=1_000_000", 0),
            ("100_000/s", 50),
            ("1_000_000_000/s", 500_000),
            ("1_000_000_000/s burst=10_000", 50),
            ("1_000_000_000/s burst=3_199", 0),
            ("fixed-window 60_000_000/min", 500),
            ("sliding-window 1_000_000/ms", 5_000),
            ("leaky-bucket 1_000_000/s capacity=1_000_000", 0),
            ("rolling-window 1_000_000/s", 0),
            ("fixed-window 1_000_000/s start=first", 0),
        ] {
            let rule = Rule::new(&policy.parse().unwrap());
            assert_eq!(Slack::Brief.budget(&rule), budget, "{policy}");
        }
    }

    #[test]
    fn only_a_fast_and_overloaded_bucket_forgives_a_race_and_only_a_short_one() {
        for (policy, slack, owed, age, forgives) in [
            ("100_000/s burst=100", Slack::Brief, 99, 2_000, true),
            ("100_000/s burst=100", Slack::Brief, 99, 2_001, false),
            ("99_999/s burst=100", Slack::Brief, 99, 1, false),
            ("1G/s burst=100", Slack::Brief, 51, 100, true),
            ("1G/s burst=100", Slack::Brief, 50, 100, false),
            ("10M/s burst=100", Slack::Units(0), 99, 0, false),
            ("10M/s burst=100", Slack::Units(3), 99, 299, true),
            ("10M/s burst=100", Slack::Units(3), 99, 301, false),
        ] {
            let (rule, owed) = (Rule::new(&policy.parse().unwrap()), Owed::whole(owed));
            assert_eq!(slack.forgives_a_race(&rule, owed, Nanos(age)), forgives, "{policy} {age}");
        }
    }
}
