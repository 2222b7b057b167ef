//! How far from exact a limiter's answers may be, and how large that lets its leases get.

use super::Rule;
use crate::base::{Nanos, Owed, Units};

/// The most that all leases hold together. It keeps a lease clear of its shard's flags.
pub(crate) const MAX_LEASE: Units = 1 << 30;
/// So many quick calls in a row show that a thread is busy. One that has been refused a lease makes as many
/// before it asks again.
pub(crate) const LONG_RUN: u8 = 64;
/// By default a `Limiter` may refuse early by what it earns in this time, if that is [`FAST`] or
/// more.
const SLACK_TIME: Nanos = Nanos(1_000_000);
/// A limit is fast if it earns so many units in [`SLACK_TIME`].
const FAST: Units = 100;
/// The longest that one lost race can take. It is longer than a cache line takes to go to another
/// core and back.
const ONE_RACE: Nanos = Nanos(2_000);
/// The smallest lease that is worth having. A renewal takes as long as several calls on the word.
const SHORTEST: Units = 16;
/// The least time after which a lease may be revoked. It is longer than a thread that is only
/// descheduled is usually away. No lease is meant to last longer.
pub(super) const SHORTEST_EXPIRY: Nanos = Nanos(10_000_000);

/// How many units early a refusal may come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Slack {
    /// The default of a `Limiter`: what it earns in [`SLACK_TIME`], and 1% of the limit at most.
    #[default]
    Brief,
    /// The default of a `ShardedLimiter`: 1% of the limit.
    Percent,
    /// The user has chosen so many units.
    Units(Units),
}

impl Slack {
    /// No refusal may come early, so the limiter takes no leases and repeats no answer.
    pub(crate) const EXACT: Self = Self::Units(0);

    /// What all leases may hold together: half the slack. The other half covers spends that are
    /// charged later than they happened.
    pub(crate) fn budget(self, rule: &Rule) -> Units {
        if !rule.allows_leases() {
            return 0;
        }
        let slack = match self {
            Self::Brief => match rule.yield_in(SLACK_TIME) {
                ..FAST => 0,
                earned => earned.min(rule.limit() / 100),
            },
            Self::Percent => rule.limit() / 100,
            Self::Units(units) => units.min(rule.limit()),
        };
        let budget = (slack / 2).min(MAX_LEASE);
        if budget >= self.shortest() { budget } else { 0 }
    }

    /// Whether a call that has lost a race may be refused on a reading of that `age`. It may only
    /// if the bucket is fast and over half its burst is still `owed`, and never by more than a
    /// slack that the user has chosen.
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

    /// The smallest lease that is granted. A slack that the user has chosen is used, however small
    /// it is.
    pub(super) fn shortest(self) -> Units {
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
