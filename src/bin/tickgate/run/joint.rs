//! Several limits on every request, each with its own key and cost: all are charged, or none.

use std::{mem, time::Duration};

use anyhow::Result;
use serde::Serialize;
use tickgate::{Algorithm, Claim, Combined, FairLimiter, KeyedLimiter, ManualClock, Policy};

use super::{Look, Outcome, run, spared::Fairness};
use crate::{
    given::{GivenLimit, GivenPolicy},
    trace::{Arrival, Options, Row, Trace, Units, View},
    view::Ink,
};

pub(crate) struct Joint<'a>(Vec<JointLimit<'a>>);

struct JointLimit<'a> {
    given: &'a GivenPolicy,
    /// The index of the trace that has its keys and costs. A total that is shared fairly has no keys there.
    trace: usize,
    /// For such a total, the index of the trace that has the keys which share it.
    shared_by: Option<usize>,
}

/// One limit's part in a joint result.
#[derive(Serialize)]
pub(super) struct LimitOutcome {
    pub(super) policy: String,
    /// The requests for which this limit had the longest wait.
    pub(super) denied: u64,
    pub(super) admitted_units: Units,
    pub(super) peak_units_per_period: Option<Units>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fair: Option<Fairness>,
}

/// How a run treats the limits that have `fair=`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Totals {
    SharedFairly,
    InOrderOfArrival,
}

/// What a run has decided.
struct Verdicts {
    /// For each row.
    is_admitted: Vec<bool>,
    /// For each limit.
    refusals: Vec<u64>,
}

impl<'a> Joint<'a> {
    /// Asks the `options` for the traces that these `limits` need. There is no joint of no limits.
    pub(crate) fn new(limits: &'a [GivenLimit], options: &mut Options) -> Option<Self> {
        let limit = |GivenLimit { given, view, fair_by }: &'a GivenLimit| {
            let Some(column) = fair_by else {
                return JointLimit { given, trace: options.want(view), shared_by: None };
            };
            let trace = options.want(&View { key: Some(String::new()), ..view.clone() });
            let keys = options.want(&View { key: Some(column.clone()), ..view.clone() });
            JointLimit { given, trace, shared_by: Some(keys) }
        };
        (!limits.is_empty()).then(|| Self(limits.iter().map(limit).collect()))
    }

    pub(crate) fn policies(&self) -> impl Iterator<Item = Policy> {
        self.0.iter().map(|limit| limit.given.policy)
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let queues = self.policies().filter(|policy| policy.algorithm() == Algorithm::LeakyBucket);
        queues
            .map(|it| format!("nothing waits under --limit, so `{it}` refuses what it would queue"))
    }

    pub(crate) fn refusals(&self, traces: &[Trace]) -> Result<u64> {
        Ok(self.decide(traces, Totals::SharedFairly)?.refusals.iter().sum())
    }

    /// The units, the peak and the keys are those of the first limit that has keys, or else of the first.
    pub(crate) fn run(&self, traces: &[Trace], look: Look) -> Result<Outcome> {
        let Verdicts { is_admitted, refusals } = self.decide(traces, Totals::SharedFairly)?;
        let has_shares = self.0.iter().any(|limit| limit.shared_by.is_some());
        let without_shares = match has_shares {
            true => self.decide(traces, Totals::InOrderOfArrival)?.is_admitted,
            false => Vec::new(),
        };
        let verdict = |Arrival { row, .. }| is_admitted[row as usize].then_some(Duration::ZERO);
        let (mut outcomes, mut limits, mut charts) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (limit, denied)) in self.0.iter().zip(refusals).enumerate() {
            let policy = limit.given.text.clone();
            let style = (policy.clone(), Ink::Solid(look.colour + index));
            let mut outcome =
                run(&traces[limit.trace], limit.given, style, look.has_charts, || verdict);
            let compare =
                |keys: usize| Fairness::compare(&traces[keys], &is_admitted, &without_shares);
            let mut fair = limit.shared_by.map(compare);
            if let Some(fair) = &mut fair {
                outcome.most_denied = Some(mem::take(&mut fair.most_denied));
            }
            let Outcome { admitted_units, peak_units_per_period, .. } = outcome;
            limits.push(LimitOutcome {
                policy,
                denied,
                admitted_units,
                peak_units_per_period,
                fair,
            });
            charts.append(&mut outcome.charts);
            outcomes.push(outcome);
        }
        let lead = outcomes.iter().position(|outcome| outcome.most_denied.is_some()).unwrap_or(0);
        let policy = limits.iter().map(|limit| &*limit.policy).collect::<Vec<_>>().join(" and ");
        let label = "all limits together".into();
        Ok(Outcome { policy, label, limits, charts, ..outcomes.swap_remove(lead) })
    }

    fn decide(&self, traces: &[Trace], totals: Totals) -> Result<Verdicts> {
        let (clock, zero) = (ManualClock::new(), traces[0].wall_zero());
        clock.set(zero);
        let start = |limit| Running::start(limit, traces, totals, &clock);
        let limits = self.0.iter().map(start).collect::<Result<Vec<_>>>()?;

        let mut verdicts =
            Verdicts { is_admitted: vec![false; traces[0].len()], refusals: vec![0; limits.len()] };
        let mut claims = Vec::new();
        for (at, row) in traces[0].by_time() {
            clock.set(zero + at);
            claims.clear();
            claims.extend(limits.iter().map(|limit| limit.claim(row)));
            match Combined::new(&claims).try_acquire() {
                Ok(()) => verdicts.is_admitted[row as usize] = true,
                Err(refusal) => verdicts.refusals[refusal.index()] += 1,
            }
        }
        Ok(verdicts)
    }
}

/// One limit during a run.
struct Running<'a> {
    limiter: AnyKeyed,
    trace: &'a Trace,
    /// The number of each row's key.
    keys: Vec<u32>,
}

enum AnyKeyed {
    EachItsOwn(KeyedLimiter<u32, ManualClock>),
    Fair(FairLimiter<u32, ManualClock>),
}

impl<'a> Running<'a> {
    fn start(
        limit: &JointLimit,
        traces: &'a [Trace],
        totals: Totals,
        clock: &ManualClock,
    ) -> Result<Self> {
        let shared_by = limit.shared_by.filter(|_| totals == Totals::SharedFairly);
        let trace = &traces[shared_by.unwrap_or(limit.trace)];
        // With room to spare, no key is forgotten.
        let max_keys = trace.key_count().unwrap_or(1) * 5 / 4 + 1;
        let (policy, clock) = (limit.given.policy, clock.clone());
        let limiter = match shared_by {
            Some(_) => AnyKeyed::Fair(FairLimiter::builder(policy, max_keys).clock(clock).build()?),
            None => AnyKeyed::EachItsOwn(KeyedLimiter::with_clock(policy, max_keys, clock)?),
        };
        Ok(Self { limiter, trace, keys: trace.key_numbers() })
    }

    fn claim(&self, row: Row) -> Claim<'_> {
        let (key, cost) = (&self.keys[row as usize], self.trace.cost(row));
        match &self.limiter {
            AnyKeyed::EachItsOwn(table) => table.key(key).claim(cost),
            AnyKeyed::Fair(total) => total.key(key).claim(cost),
        }
    }
}
