//! A policy as the script runs it: in whole numbers that Lua holds exactly.

use std::fmt;

use crate::{
    algorithm::{Level, Rule, Status},
    denied::Denied,
    policy::{Algorithm, Policy, PolicyError, WindowStart},
    units::{Nanos, Units},
};

/// The server's unit of time.
pub(super) type Micros = u64;

pub(super) const NANOS_PER_MICRO: u64 = 1_000;
/// A bucket's debt is at most twice this, so that it stays below 2^53 with one more cost.
const MAX_BUCKET: u128 = 1 << 51;
/// A rate is rounded down by less than one part in this.
const PRECISION: u128 = 1_000_000_000;

/// The branches of the script, by the numbers that `open.lua` has for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Branch {
    /// `unlimited` and `closed` never go to Redis.
    Switch = 0,
    Token,
    Leaky,
    Fixed,
    Month,
    First,
    Sliding,
    Rolling,
}

impl Branch {
    pub(super) fn is_bucket(self) -> bool {
        match self {
            Self::Token | Self::Leaky => true,
            Self::Switch | Self::Fixed | Self::Month | Self::First => false,
            Self::Sliding | Self::Rolling => false,
        }
    }

    /// How many bytes of a state come before its tail.
    pub(super) fn size(self) -> u8 {
        match self {
            Self::Token | Self::Leaky => 32,
            Self::Fixed | Self::Month | Self::First => 16,
            Self::Sliding => 24,
            Self::Switch | Self::Rolling => 0,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Program {
    pub(super) policy: Policy,
    pub(super) branch: Branch,
    /// The rate is `count` units in `span`. A window's span is its period.
    pub(super) count: Units,
    pub(super) span: Micros,
    /// Whether it is one key's, and not the limiter's.
    pub(super) is_own: bool,
}

impl Program {
    pub(super) fn new(policy: Policy) -> Result<Self, PolicyError> {
        let branch = match (policy.algorithm(), policy.edges().start) {
            (Algorithm::TokenBucket, _) => Branch::Token,
            (Algorithm::LeakyBucket, _) => Branch::Leaky,
            (Algorithm::FixedWindow, _) if policy.is_calendar_month() => Branch::Month,
            (Algorithm::FixedWindow, WindowStart::First) => Branch::First,
            (Algorithm::FixedWindow, _) => Branch::Fixed,
            (Algorithm::SlidingWindow, _) => Branch::Sliding,
            (Algorithm::RollingWindow, _) => Branch::Rolling,
            (Algorithm::Unlimited | Algorithm::Closed, _) => Branch::Switch,
        };
        let inexact = |fix: &str| {
            PolicyError::new(format!("the numbers of Redis scripts cannot hold `{policy}`: {fix}"))
        };
        let micro = u128::from(NANOS_PER_MICRO);
        let (count, span) = match policy.rate().map(|rate| rate.fraction()) {
            None => (0, 0),
            Some((units, nanos)) if branch.is_bucket() => {
                bucket_rate(units * micro, nanos, policy.limit())
                    .ok_or_else(|| inexact("use a rounder rate or a smaller bucket"))?
            }
            Some((units, nanos)) if nanos.is_multiple_of(micro) => (units, nanos / micro),
            Some(_) => return Err(inexact("use a period of whole microseconds")),
        };
        Ok(Self { policy, branch, count: count as Units, span: span as Micros, is_own: false })
    }

    #[inline]
    pub(super) fn rule(&self) -> Rule {
        Rule::new(&self.policy)
    }

    /// The verdict on `cost`, if no state can change it.
    #[inline]
    pub(super) fn settles(&self, cost: Units) -> Option<Result<(), Denied>> {
        if cost > self.policy.limit() {
            return Some(Err(Denied::NEVER.explained(self.policy.limit() == 0, Nanos::ZERO)));
        }
        (cost == 0 || self.branch == Branch::Switch).then_some(Ok(()))
    }

    /// `at` is wall time, which is what a correction finds its charge by.
    #[inline]
    pub(super) fn status(&self, at: Nanos, level: Level) -> Status {
        let mut rule = self.rule();
        if rule.follows_wall() {
            rule.set_wall(at, at, at);
        }
        Status::known(rule, at, level)
    }

    #[inline]
    pub(super) fn idle(&self) -> Status {
        let (remaining, none) = (self.policy.limit(), Nanos::ZERO);
        self.status(none, Level { remaining, more_in: none, reset_after: none })
    }

    /// The least by which so many `units` ahead in the queue delay a caller.
    pub(super) fn least_time_for(&self, units: Units) -> Nanos {
        let nanos = |spans: u128| spans * u128::from(self.span * NANOS_PER_MICRO);
        let nanos = match self.branch {
            Branch::Switch => 0,
            Branch::Token | Branch::Leaky => nanos(units.into()) / u128::from(self.count),
            // February is shorter than the span.
            Branch::Month => nanos((units / self.count).into()) * 28 / 30,
            Branch::Fixed | Branch::First | Branch::Sliding | Branch::Rolling => {
                nanos((units / self.count).into())
            }
        };
        Nanos(nanos.min((u64::MAX / 2).into()) as u64)
    }
}

/// The part of a key's name that keeps states apart which mean different things.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (algorithm, span) = (self.policy.algorithm(), self.span);
        match self.branch {
            Branch::Switch | Branch::Token | Branch::Leaky => algorithm.fmt(f),
            Branch::Fixed | Branch::Sliding | Branch::Rolling => write!(f, "{algorithm}-{span}us"),
            Branch::First => write!(f, "{algorithm}-first-{span}us"),
            Branch::Month => write!(f, "{algorithm}-month"),
        }
    }
}

/// `units / micros` in terms that fit a bucket of `limit`: exactly, or else just below.
fn bucket_rate(units: u128, micros: u128, limit: Units) -> Option<(u128, u128)> {
    let longest = MAX_BUCKET / u128::from(limit);
    let exact = fraction_below(units, micros, longest);
    if exact.0 * micros == exact.1 * units {
        return Some(exact);
    }
    // A shorter span leaves more room for debt and reservations.
    [fraction_below(units, micros, longest >> 10), exact]
        .into_iter()
        .find(|&(count, span)| units * span - count * micros < (units * span).div_ceil(PRECISION))
}

/// The largest fraction up to `above / below` whose denominator is at most `longest` and whose numerator
/// fits, by continued fractions.
fn fraction_below(mut above: u128, mut below: u128, longest: u128) -> (u128, u128) {
    // Each step moves one of two bounds towards the other, and they take turns.
    let (mut bounds, mut moving) = ([(0, 1), (1, 0)], 0);
    while let Some(steps) = above.checked_div(below) {
        let ((count, span), (more_count, more_span)) = (bounds[moving], bounds[1 - moving]);
        let room = [(MAX_BUCKET - count, more_count), (longest.saturating_sub(span), more_span)];
        let fit =
            room.iter().filter_map(|(room, each)| room.checked_div(*each)).fold(steps, u128::min);
        bounds[moving] = (count + fit * more_count, span + fit * more_span);
        if fit < steps {
            return bounds[0];
        }
        (above, below, moving) = (below, above % below, 1 - moving);
    }
    bounds[1 - moving]
}
