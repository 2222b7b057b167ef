//! A policy as the script runs it: in whole numbers that Lua holds exactly.

use std::fmt::Write;

use crate::{
    algorithm::{Kind, Level, Rule, Status},
    base::{Denied, Nanos, Units, Verdict},
    policy::{Calendar, Policy, PolicyError},
};

pub(super) const NANOS_PER_MICRO: u64 = 1_000;
/// The most that `scaled` in `steps.lua` multiplies or divides by.
const MAX_TERM: u128 = (1 << 49) - 1;

/// Tells a limiter's queue from those of other processes. A double holds it exactly.
pub(super) type Process = u64;

/// A policy that `plain.lua` can decide by. Times are microseconds.
#[derive(Clone, Copy)]
pub(super) enum Plain {
    /// The parts of a unit that are earned in a microsecond, and that make one.
    Bucket {
        count: u64,
        span: u64,
    },
    Window {
        span: u64,
        shift: i64,
    },
}

pub(crate) struct Program {
    pub(super) policy: Policy,
    /// What use is recorded by. Under `unlimited` or `closed` it is the limit before, if there was one.
    pub(super) recording: Policy,
    pub(super) rule: Rule,
    /// Whether the policy is one key's, and not the limiter's.
    pub(super) is_own: bool,
    /// What the names of its keys begin with. It keeps states apart which mean different things.
    pub(super) prefix: String,
    /// For `policy_at` in `run.lua`.
    pub(super) argument: Vec<u8>,
    pub(super) plain: Option<Plain>,
}

impl Program {
    pub(super) fn check(policy: &Policy) -> Result<(), PolicyError> {
        let period = policy.rate().filter(|_| policy.algorithm().is_window()).map(|it| it.period());
        if period.is_none_or(|period| period.subsec_nanos().is_multiple_of(1_000)) {
            return Ok(());
        }
        let problem = format!("Redis cannot time `{policy}`: use a period of whole microseconds");
        Err(PolicyError::new(problem))
    }

    /// `policy` has passed [`Program::check`], and `usual` is the limiter's program until now.
    pub(super) fn new(
        (namespace, process): (&str, Process),
        policy: Policy,
        usual: Option<&Self>,
        is_own: bool,
    ) -> Self {
        let recording = usual.filter(|_| policy.rate().is_none()).map_or(policy, |it| it.recording);
        let (units, nanos) = recording.rate().map_or((0, 0), |rate| rate.fraction());
        let (kind, micro) = (Rule::new(&recording).kind(), u128::from(NANOS_PER_MICRO));
        let (count, span) = match kind {
            Kind::Token | Kind::Leaky => fraction_below(units * micro, nanos),
            _ if kind == Kind::Count || recording.is_calendar_month() => (0, 0),
            _ => (0, nanos / micro),
        };
        let mut prefix = format!("{namespace}{}", recording.algorithm());
        _ = match kind {
            Kind::Token | Kind::Leaky | Kind::Count | Kind::Switch => Ok(()),
            Kind::First => write!(prefix, "-first-{span}us"),
            Kind::Wall if span == 0 => write!(prefix, "-month"),
            Kind::Fixed | Kind::Wall | Kind::Sliding | Kind::Rolling => write!(prefix, "-{span}us"),
        };
        let code = match kind {
            Kind::Token | Kind::Switch => 1,
            Kind::Leaky => 2,
            Kind::Fixed => 3,
            Kind::Wall => 4,
            Kind::First => 5,
            Kind::Sliding => 6,
            Kind::Rolling => 7,
            Kind::Count => 8,
        };
        let calendar = (kind == Kind::Wall).then(|| Calendar::of(recording.scale()));
        let (days, shift) = calendar.map_or((0, 0), |it| (it.days, it.shift / micro as i64));
        let switch = if policy.rate().is_some() { 0 } else { 1 + u8::from(policy.limit() == 0) };
        let mut argument =
            vec![code, switch, is_own.into(), usual.is_some_and(|it| it.rule.is_switch()).into()];
        let numbers = [recording.limit() as i64, count as i64, span as i64, days, shift];
        let numbers = numbers.into_iter().chain([process as i64]);
        argument.extend(numbers.flat_map(|number| (number as f64).to_be_bytes()));
        if is_own && switch == 0 && kind != Kind::Count {
            let text = policy.to_string();
            argument.extend(format!("{text:0$}", text.len().next_multiple_of(8)).bytes());
        }
        let (is_small, count, span) =
            (u128::from(policy.limit()) * span < 1 << 52, count as u64, span as u64);
        let plain = match kind {
            _ if switch != 0 || is_own => None,
            Kind::Token if is_small => Some(Plain::Bucket { count, span }),
            Kind::Fixed | Kind::Wall if span > 0 => Some(Plain::Window { span, shift }),
            _ => None,
        };
        Self { policy, recording, rule: Rule::new(&policy), is_own, prefix, argument, plain }
    }

    /// A limiter that has never had a limit names no key in Redis.
    #[inline]
    pub(super) fn has_keys(&self) -> bool {
        self.recording.rate().is_some()
    }

    pub(super) fn counts_permits(&self) -> bool {
        self.recording.algorithm() == crate::Algorithm::InFlight
    }

    /// The verdict on `cost`, if no state can change it.
    #[inline]
    pub(super) fn settles(&self, cost: Units) -> Option<Verdict> {
        if cost > self.policy.limit() {
            return Some(Err(Denied::NEVER.explained(self.policy.limit() == 0, Nanos::ZERO)));
        }
        (cost == 0 || !self.has_keys()).then_some(Ok(()))
    }

    #[inline]
    pub(super) fn idle(&self) -> Status {
        let (remaining, none) = (self.policy.limit(), Nanos::ZERO);
        status(self.rule, none, Level { remaining, more_in: none, reset_after: none })
    }

    /// The least by which so many `units` ahead in the queue delay a caller.
    pub(super) fn least_time_for(&self, units: Units) -> Nanos {
        let Some((count, nanos)) = self.policy.rate().map(|rate| rate.fraction()) else {
            return Nanos::ZERO;
        };
        let nanos = match u128::from(units) {
            units if !self.policy.algorithm().is_window() => units.saturating_mul(nanos) / count,
            // February is shorter than the period.
            units if self.policy.is_calendar_month() => units / count * nanos / 30 * 28,
            units => units / count * nanos,
        };
        Nanos(nanos.min(Nanos::MAX_UPTIME.0.into()) as u64)
    }
}

/// `at` is wall time, which is what a correction finds its charge by.
#[inline]
pub(super) fn status(mut rule: Rule, at: Nanos, level: Level) -> Status {
    if rule.follows_wall() {
        rule.set_wall(at, at, at);
    }
    Status::known(rule, at, level)
}

/// `above / below` in its lowest terms or, if those are too large, the nearest fraction under it that fits.
fn fraction_below(mut above: u128, mut below: u128) -> (u128, u128) {
    // By continued fractions: each step moves one of two bounds towards the other, and they take turns.
    let (mut bounds, mut moving) = ([(0, 1), (1, 0)], 0);
    while let Some(steps) = above.checked_div(below) {
        let ((count, span), (more_count, more_span)) = (bounds[moving], bounds[1 - moving]);
        let room = [(count, more_count), (span, more_span)].into_iter();
        let fit = room
            .filter_map(|(had, each)| (MAX_TERM - had).checked_div(each))
            .fold(steps, u128::min);
        bounds[moving] = (count + fit * more_count, span + fit * more_span);
        if fit < steps {
            return bounds[0];
        }
        (above, below, moving) = (below, above % below, 1 - moving);
    }
    bounds[1 - moving]
}
