//! The tables and charts of several outcomes on one trace.

use std::time::Duration;

use super::{KeyCalls, Outcome, joint::LimitOutcome, spared::KeyChange};
use crate::{
    spread::Spread,
    view::{Chart, Section, Series, Table, text},
};

/// Explains the one column that does not explain itself.
pub(crate) const LEGEND: &str =
    "Peak is the most units that one limit admitted in any span of one period, wherever it starts.";

pub(crate) fn section(heading: String, outcomes: &[&Outcome]) -> Section {
    let timelines = outcomes.iter().flat_map(|outcome| &outcome.charts).cloned();
    let mut tables = vec![totals(outcomes)];
    tables.extend(outcomes.iter().filter_map(|outcome| limits(outcome)));
    tables.extend(most_denied(outcomes));
    let mut findings = Vec::new();
    for limit in outcomes.iter().flat_map(|outcome| &outcome.limits) {
        let Some(fair) = &limit.fair else { continue };
        tables.extend(changes(&["keys that fair shares spare most"], &fair.most_spared));
        tables.extend(changes(&["keys that they hold back most"], &fair.most_held_back));
        findings.push(format!(
            "Shared fairly, `{}` refuses {} less often and {} more often. In order of arrival, {} would be refused in all.",
            limit.policy,
            text::counted(fair.keys_spared, "key"),
            text::counted(fair.keys_held_back, "key"),
            text::counted(fair.denied_without, "request"),
        ));
    }
    let charts = timelines.chain(delays(outcomes)).collect();
    Section { heading, tables, findings, charts, ..Section::default() }
}

fn changes(labels: &'static [&'static str], keys: &[KeyChange]) -> Option<Table> {
    let row = |it: &KeyChange| {
        let figures = [it.requests, it.denied_without, it.denied].map(text::count);
        [text::key(&it.key)].into_iter().chain(figures).collect()
    };
    let figures = &["requests", "refused without", "refused with"];
    (!keys.is_empty()).then(|| Table { labels, figures, rows: keys.iter().map(row).collect() })
}

fn limits(outcome: &Outcome) -> Option<Table> {
    let row = |limit: &LimitOutcome| {
        vec![
            limit.policy.clone(),
            text::count(limit.denied),
            text::percent(limit.denied, outcome.calls.total()),
            text::count(limit.admitted_units),
            limit.peak_units_per_period.map_or("-".into(), text::count),
        ]
    };
    let (figures, rows) =
        (&["refused", "share", "admitted units", "peak"], outcome.limits.iter().map(row).collect());
    (!outcome.limits.is_empty()).then_some(Table { labels: &["limit"], figures, rows })
}

fn totals(outcomes: &[&Outcome]) -> Table {
    let row = |outcome: &&Outcome| {
        let peak = outcome.peak_units_per_period.filter(|_| outcome.limits.is_empty());
        let delay = |span| if outcome.delayed == 0 { "-".into() } else { text::duration(span) };
        vec![
            outcome.label.clone(),
            text::count(outcome.calls.admitted),
            text::count(outcome.calls.denied),
            text::percent(outcome.calls.denied, outcome.calls.total()),
            peak.map_or("-".into(), text::count),
            text::count(outcome.delayed),
            delay(outcome.delay_p50),
            delay(outcome.delay_p99),
            delay(outcome.delay_max),
        ]
    };
    Table {
        labels: &["policy"],
        figures: &["admitted", "refused", "share", "peak", "delayed", "delay p50", "p99", "max"],
        rows: outcomes.iter().map(row).collect(),
    }
}

fn most_denied(outcomes: &[&Outcome]) -> Option<Table> {
    let mut rows = Vec::new();
    for outcome in outcomes {
        for (rank, KeyCalls { key, calls }) in outcome.most_denied.iter().flatten().enumerate() {
            rows.push(vec![
                if rank == 0 { outcome.label.clone() } else { String::new() },
                text::key(key),
                text::count(calls.admitted),
                text::count(calls.denied),
            ]);
        }
    }
    let labels = &["policy", "keys refused most"];
    (!rows.is_empty()).then_some(Table { labels, figures: &["admitted", "refused"], rows })
}

fn delays(outcomes: &[&Outcome]) -> Option<Chart> {
    let longest = outcomes.iter().map(|outcome| outcome.delay_max).max()?;
    let (unit_name, unit) = text::time_unit(longest);
    let delaying = outcomes.iter().filter(|outcome| outcome.delayed > 0);
    let series = delaying.map(|outcome| {
        let curve = outcome.delay_curve.iter().map(|delay| delay.as_secs_f64() / unit);
        Series::at_labels(outcome.label.clone(), outcome.ink, curve)
    });
    (longest > Duration::ZERO).then(|| Chart {
        title: "Latency added to admitted requests".into(),
        x: Spread::axis(),
        y_name: format!("delay ({unit_name})"),
        logarithmic: false,
        series: series.collect(),
    })
}
