//! Several limits on every request, each with its own key and cost: all are charged, or none.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tickgate::{Algorithm, Combined, KeyedLimiter, ManualClock, Policy};

use super::{Look, Outcome, run};
use crate::{
    given::GivenPolicy,
    trace::{Arrival, Trace, Units},
    view::Ink,
};

/// Each limit, with the index of the trace that has its keys and costs.
pub(crate) struct Joint<'a>(Vec<(&'a GivenPolicy, usize)>);

/// One limit's part in a joint result.
#[derive(Serialize)]
pub(super) struct Share {
    pub(super) policy: String,
    /// The requests for which this limit had the longest wait.
    pub(super) denied: u64,
    pub(super) admitted_units: Units,
    pub(super) peak_units_per_period: Option<Units>,
}

impl<'a> Joint<'a> {
    /// There is none of no limits.
    pub(crate) fn new(limits: impl Iterator<Item = (&'a GivenPolicy, usize)>) -> Option<Self> {
        Some(Self(limits.collect())).filter(|joint| !joint.0.is_empty())
    }

    pub(crate) fn policies(&self) -> impl Iterator<Item = Policy> {
        self.0.iter().map(|(given, _)| given.policy)
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let queues = self.policies().filter(|policy| policy.algorithm() == Algorithm::LeakyBucket);
        queues
            .map(|it| format!("nothing waits under --limit, so `{it}` refuses what it would queue"))
    }

    pub(crate) fn refusals(&self, traces: &[Trace]) -> Result<u64> {
        Ok(self.decide(traces)?.1.iter().sum())
    }

    /// The units, the peak and the keys are those of the first limit that has keys, or else of the first.
    pub(crate) fn run(&self, traces: &[Trace], look: Look) -> Result<Outcome> {
        let (is_admitted, refusals) = self.decide(traces)?;
        let verdict = |Arrival { row, .. }| is_admitted[row as usize].then_some(Duration::ZERO);
        let (mut outcomes, mut limits, mut charts) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (&(given, trace), denied)) in self.0.iter().zip(refusals).enumerate() {
            let (trace, policy) = (&traces[trace], given.text.clone());
            let style = (policy.clone(), Ink::Solid(look.colour + index));
            let mut outcome = run(trace, given, style, look.has_charts, || verdict);
            let Outcome { admitted_units, peak_units_per_period, .. } = outcome;
            limits.push(Share { policy, denied, admitted_units, peak_units_per_period });
            charts.append(&mut outcome.charts);
            outcomes.push(outcome);
        }
        let lead = outcomes.iter().position(|outcome| outcome.most_denied.is_some()).unwrap_or(0);
        let policy = limits.iter().map(|limit| &*limit.policy).collect::<Vec<_>>().join(" and ");
        let label = "all limits together".into();
        Ok(Outcome { policy, label, limits, charts, ..outcomes.swap_remove(lead) })
    }

    /// Whether each row is admitted, and how many each limit refuses.
    fn decide(&self, traces: &[Trace]) -> Result<(Vec<bool>, Vec<u64>)> {
        let (clock, zero) = (ManualClock::new(), traces[0].wall_zero());
        clock.set(zero);
        let table = |&(given, trace): &(&GivenPolicy, usize)| {
            // With room to spare, no key is forgotten.
            let max_keys = traces[trace].key_count().unwrap_or(1) * 5 / 4 + 1;
            Ok((KeyedLimiter::<u32>::with_clock(given.policy, max_keys, clock.clone())?, trace))
        };
        let tables = self.0.iter().map(table).collect::<Result<Vec<_>>>()?;
        let keys: Vec<_> = traces.iter().map(Trace::key_numbers).collect();

        let (mut is_admitted, mut refusals) = (vec![false; traces[0].len()], vec![0; tables.len()]);
        let mut claims = Vec::new();
        for (at, row) in traces[0].by_time() {
            clock.set(zero + at);
            claims.clear();
            claims.extend(tables.iter().map(|(table, trace)| {
                table.key(&keys[*trace][row as usize]).claim(traces[*trace].cost(row))
            }));
            match Combined::new(&claims).try_acquire() {
                Ok(()) => is_admitted[row as usize] = true,
                Err(refusal) => refusals[refusal.index()] += 1,
            }
        }
        Ok((is_admitted, refusals))
    }
}
