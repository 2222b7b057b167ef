//! Runs a trace through a limiter on a manual clock, and records what became of it.
//!
//! Keys do not affect each other, so they run one after another, each on a fresh limiter that
//! starts at the trace's time zero. No key can be forgotten, and none takes memory once it is done.

mod charts;
mod joint;
mod rounding;
mod show;
mod spared;
mod timeline;
mod trailing;

use std::{cmp::Reverse, time::Duration};

use serde::Serialize;
use tickgate::{Algorithm, Limiter, ManualClock, Policy};

pub(crate) use self::{
    joint::Joint,
    rounding::rounding_warnings,
    show::{LEGEND, section},
};
use self::{joint::LimitOutcome, trailing::Trailing};
use crate::{
    given::GivenPolicy,
    output::as_nanos,
    spread::Spread,
    trace::{Arrival, Trace, Units},
    view::{Chart, Ink},
};

/// How many of the keys refused most are listed.
const LISTED_KEYS: usize = 10;

#[derive(Serialize)]
pub(crate) struct Outcome {
    /// The policy as it was typed.
    policy: String,
    #[serde(flatten)]
    pub(crate) calls: Calls,
    admitted_units: Units,
    /// The most that one key got in any span of one period. `None` for a policy with no period.
    pub(crate) peak_units_per_period: Option<Units>,
    pub(crate) delayed: u64,
    #[serde(rename = "delay_p50_ns", serialize_with = "as_nanos")]
    delay_p50: Duration,
    #[serde(rename = "delay_p99_ns", serialize_with = "as_nanos")]
    delay_p99: Duration,
    #[serde(rename = "delay_max_ns", serialize_with = "as_nanos")]
    pub(crate) delay_max: Duration,
    #[serde(skip_serializing_if = "Option::is_none")]
    most_denied: Option<Vec<KeyCalls>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    limits: Vec<LimitOutcome>,

    /// The policy with its defaults written out.
    #[serde(skip)]
    pub(crate) label: String,
    #[serde(skip)]
    pub(crate) rule: Policy,
    #[serde(skip)]
    delay_curve: Vec<Duration>,
    #[serde(skip)]
    pub(crate) ink: Ink,
    #[serde(skip)]
    pub(crate) charts: Vec<Chart>,
}

/// How an outcome is drawn.
#[derive(Clone, Copy, Default)]
pub(crate) struct Look {
    pub(crate) colour: usize,
    /// They take another pass over the trace.
    pub(crate) has_charts: bool,
}

/// The limit of one key. It answers a request with its delay, or `None` to refuse.
trait Limit: FnMut(Arrival) -> Option<Duration> {}

impl<F: FnMut(Arrival) -> Option<Duration>> Limit for F {}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Calls {
    pub(crate) admitted: u64,
    pub(crate) denied: u64,
}

impl Calls {
    pub(crate) fn total(self) -> u64 {
        self.admitted + self.denied
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.admitted += other.admitted;
        self.denied += other.denied;
    }
}

#[derive(Serialize)]
struct KeyCalls {
    key: String,
    #[serde(flatten)]
    calls: Calls,
}

pub(crate) fn policy(trace: &Trace, given: &GivenPolicy, look: Look) -> Outcome {
    let (clock, style) = (&ManualClock::new(), (given.policy.to_string(), Ink::Solid(look.colour)));
    run(trace, given, style, look.has_charts, || limiter(trace, given.policy, clock))
}

/// The `denied` of [`policy`], several times faster.
pub(crate) fn refusals(trace: &Trace, policy: Policy) -> u64 {
    let clock = &ManualClock::new();
    let spend = |left: Units, arrival: Arrival| left.checked_sub(arrival.cost);
    let keys = trace.by_key().map(|(_, arrivals)| arrivals);
    let above_the_limit = keys.filter(|it| it.clone().try_fold(policy.limit(), spend).is_none());
    let verdicts = above_the_limit.flat_map(|arrivals| arrivals.map(limiter(trace, policy, clock)));
    verdicts.filter(Option::is_none).count() as u64
}

/// Each request is one `try_acquire_n`, or for a leaky bucket one `reserve`.
fn limiter(trace: &Trace, policy: Policy, clock: &ManualClock) -> impl Limit {
    // Its reading is its wall time, which `start=utc` and `month` go by.
    let (zero, queues) = (trace.wall_zero(), policy.algorithm() == Algorithm::LeakyBucket);
    clock.set(zero);
    let limiter = Limiter::with_clock(policy, clock.clone());
    move |Arrival { at, cost, .. }| {
        clock.set(zero + at);
        if queues {
            limiter.reserve(cost, Duration::MAX).ok().map(|place| place.delay())
        } else {
            limiter.try_acquire_n(cost).ok().map(|()| Duration::ZERO)
        }
    }
}

/// What a sliding window approximates: a log of every admission, which holds the last period to
/// the limit exactly. `None` for other policies.
pub(crate) fn exact_log(trace: &Trace, given: &GivenPolicy, look: Look) -> Option<Outcome> {
    let policy = given.policy;
    let rate = policy.rate().filter(|_| policy.algorithm() == Algorithm::SlidingWindow)?;
    let style = (format!("exact log {rate}"), Ink::Dashed(look.colour));
    let outcome = run(trace, given, style, look.has_charts, || {
        let mut log = Trailing::new(rate.period());
        move |Arrival { at, cost, .. }| {
            (cost <= policy.limit() - log.units_at(at)).then(|| {
                log.push(at, cost);
                Duration::ZERO
            })
        }
    });
    Some(outcome)
}

/// `fresh` makes the limit of one key.
fn run<L: Limit>(
    trace: &Trace,
    given: &GivenPolicy,
    (label, ink): (String, Ink),
    has_charts: bool,
    fresh: impl Fn() -> L,
) -> Outcome {
    let (mut total, mut delays, mut most_denied) = (Calls::default(), Spread::new(), Vec::new());
    let (mut admitted_units, mut peak, mut delayed): (Units, Units, u64) = (0, 0, 0);
    // What the current key got lately, by the time at which it went.
    let mut last_period = given.policy.rate().map(|rate| Trailing::new(rate.period()));
    for (key, arrivals) in trace.by_key() {
        let (mut limit, mut calls) = (fresh(), Calls::default());
        for arrival @ Arrival { at, cost, .. } in arrivals {
            let Some(delay) = limit(arrival) else {
                calls.denied += 1;
                continue;
            };
            calls.admitted += 1;
            admitted_units = admitted_units.saturating_add(cost);
            delayed += u64::from(!delay.is_zero());
            delays.record(delay);
            // A cost of 0 passes the queue, so it would enter the log out of order.
            if let Some(log) = last_period.as_mut().filter(|_| cost > 0) {
                peak = peak.max(log.push(at + delay, cost));
            }
        }
        last_period.iter_mut().for_each(Trailing::clear);
        total.add(calls);
        list(&mut most_denied, key, calls);
    }
    let outcome = Outcome {
        policy: given.text.clone(),
        calls: total,
        admitted_units,
        peak_units_per_period: last_period.map(|_| peak),
        delayed,
        delay_p50: delays.percentile(50.0),
        delay_p99: delays.percentile(99.0),
        delay_max: delays.max(),
        most_denied: trace.key_count().map(|_| most_denied),
        limits: Vec::new(),
        label,
        rule: given.policy,
        delay_curve: delays.curve(),
        ink,
        charts: Vec::new(),
    };
    if has_charts {
        Outcome { charts: charts::of(trace, &outcome, fresh), ..outcome }
    } else {
        outcome
    }
}

/// Keeps the keys that were refused most, sorted by refusals and then by name.
fn list(most_denied: &mut Vec<KeyCalls>, key: &str, calls: Calls) {
    let rank = most_denied.partition_point(|listed| {
        (Reverse(listed.calls.denied), listed.key.as_str()) < (Reverse(calls.denied), key)
    });
    if calls.denied > 0 && rank < LISTED_KEYS {
        most_denied.insert(rank, KeyCalls { key: key.into(), calls });
        most_denied.truncate(LISTED_KEYS);
    }
}
