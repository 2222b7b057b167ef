//! `tickgate compare`: the speed of each algorithm in each limiter, on real threads.

mod measure;
mod summary;

use std::{iter, thread, time::Duration};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;
use tickgate::Policy;

use self::measure::{CLIENTS, Kind, Run, measure, timer_overhead};
use crate::{
    args::CompareArgs,
    given::ALGORITHMS,
    output::{self, as_nanos},
    spread::Spread,
    view::{Axis, Chart, Document, Ink, Section, Series, Table, text},
};

const KINDS: [Kind; 4] = [Kind::Plain, Kind::Sharded, Kind::Private, Kind::Keyed];

/// Admitting, refusing and overload take different paths, so each is measured under its own policies.
const LOADS: [(&str, u64, &str); 3] = [
    ("Admitting: limits of 10G a second, and 1G for a sliding window", 10_000_000, "ms"),
    ("Refusing: limits of 100k a second", 1_000, "10ms"),
    ("Overload: limits of 10M a second", 100_000, "10ms"),
];
/// Each client's limit, when there are many. Some of the calls pass, and some are refused.
const CLIENT_RATE: &str = "100/s";
/// A sliding window counts no higher.
const MAX_SLIDING_COUNT: u64 = 1_000_000;

#[derive(Serialize)]
struct Figures {
    debug_build: bool,
    #[serde(rename = "timer_overhead_ns", serialize_with = "as_nanos")]
    timer_overhead: Duration,
    results: Vec<Run>,
}

pub(crate) fn main(args: &CompareArgs) -> Result<()> {
    args.output.check(&[])?;
    let (debug_build, mut warnings) = (cfg!(debug_assertions), Vec::new());
    if debug_build {
        let warning = "this is a debug build: for figures that mean something, use --release";
        output::complain("warning", warning);
        warnings.push(warning.into());
    }

    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut thread_counts = doubling_up_to(args.threads.unwrap_or(cores.try_into()?));
    let (most_threads, mut kinds) = (thread_counts[thread_counts.len() - 1], &KINDS[..]);
    if !(args.all || args.output.is_json() || args.output.has_charts()) {
        kinds = &[Kind::Plain];
        thread_counts.retain(|threads| [1, most_threads].contains(threads));
    }
    let runs_a_load = ALGORITHMS.len() * kinds.len() * thread_counts.len();
    let runs = LOADS.len() * runs_a_load + ALGORITHMS.len() * thread_counts.len();
    let each = Duration::from_millis(args.duration_ms) / runs as u32;

    let progress = ProgressBar::new(runs as u64).with_finish(ProgressFinish::AndClear);
    let mut results = Vec::new();
    let mut measure_all = |policy: Policy, kind: Kind| -> Result<()> {
        for &threads in &thread_counts {
            results.push(measure(policy, kind, threads, each)?);
            progress.inc(1);
        }
        Ok(())
    };
    for (_, count, period) in LOADS {
        for algorithm in ALGORITHMS {
            let most = if algorithm == "sliding-window" { MAX_SLIDING_COUNT } else { count };
            let policy = format!("{algorithm} {}/{period}", count.min(most)).parse()?;
            for &kind in kinds {
                measure_all(policy, kind)?;
            }
        }
    }
    for algorithm in ALGORITHMS {
        measure_all(format!("{algorithm} {CLIENT_RATE}").parse()?, Kind::Clients)?;
    }
    drop(progress);

    let (loads, among_clients) = results.split_at(LOADS.len() * runs_a_load);
    let (loads, timer_overhead) = (loads.chunks(runs_a_load), timer_overhead());
    let mut sections =
        summary::sections(&Vec::from_iter(loads.clone()), among_clients, most_threads)?;
    let legend = [
        format!("Latencies include {} for reading the clock.", text::duration(timer_overhead)),
        "Allowed is the most that the policy permits. A row that reaches it admits no faster."
            .into(),
        "In a keyed row, each thread has a key of its own.".into(),
    ];
    sections.extend(LOADS.iter().zip(loads).map(|((heading, ..), runs)| Section {
        findings: legend.to_vec(),
        is_for_page_only: !args.all,
        ..section(heading, runs, &thread_counts)
    }));
    sections.push(Section {
        heading: format!("Among {} clients, each with {CLIENT_RATE}", text::count(CLIENTS)),
        tables: vec![table(among_clients)],
        is_for_page_only: !args.all,
        ..Section::default()
    });
    let (each, cores) = (text::duration(each), text::counted(cores as u64, "core"));
    let notes =
        vec![format!("Each speed is from {each} of try_acquire, on this machine's {cores}.")];
    let document = Document { title: "tickgate compare".into(), notes, warnings, sections };
    args.output.deliver(&Figures { debug_build, timer_overhead, results }, &document)
}

/// 1, 2, 4 and so on, ending with `most`.
fn doubling_up_to(most: u16) -> Vec<u16> {
    let next = |&count: &u16| (count < most).then(|| count.saturating_mul(2).min(most));
    iter::successors(Some(1), next).collect()
}

fn table(measurements: &[Run]) -> Table {
    Table {
        labels: &["policy", "limiter"],
        figures: &["threads", "decisions/s", "p50", "p99", "p99.9", "admitted", "allowed"],
        rows: measurements.iter().map(row).collect(),
    }
}

fn section(heading: &str, measurements: &[Run], thread_counts: &[u16]) -> Section {
    // Sixteen lines in one chart could not be told apart.
    let charts =
        KINDS.chunks(2).flat_map(|pair| charts(pair, measurements, thread_counts)).collect();
    Section {
        heading: heading.into(),
        tables: vec![table(measurements)],
        charts,
        ..Section::default()
    }
}

/// The first of the two `kinds` is drawn solid and the second dashed, in a colour for each algorithm.
fn charts(kinds: &[Kind], measurements: &[Run], thread_counts: &[u16]) -> Vec<Chart> {
    let (mut scaling, mut latency) = (Vec::new(), Vec::new());
    for (number, runs) in measurements.chunks(thread_counts.len()).enumerate() {
        let Some(last) = runs.last().filter(|last| kinds.contains(&last.limiter)) else { continue };
        let algorithm = last.policy.split(' ').next().unwrap_or_default();
        let name = format!("{algorithm}, {}", last.limiter.name());
        let ink =
            if last.limiter == kinds[0] { Ink::Solid } else { Ink::Dashed }(number / KINDS.len());
        let speeds = runs.iter().map(|run| run.decisions_per_s as f64);
        scaling.push(Series::at_labels(name.clone(), ink, speeds));
        let nanos = last.latency_curve.iter().map(|latency| latency.as_nanos() as f64);
        latency.push(Series::at_labels(name, ink, nanos));
    }
    let most_threads = thread_counts.last().map_or(1, |&threads| threads.into());
    vec![
        Chart {
            title: "Scaling by threads".into(),
            x: Axis::labels("threads", thread_counts.iter().map(u16::to_string)),
            y_name: "decisions a second".into(),
            logarithmic: false,
            series: scaling,
        },
        Chart {
            title: format!("Latency on {}", text::counted(most_threads, "thread")),
            x: Spread::axis(),
            y_name: "latency (ns)".into(),
            logarithmic: true,
            series: latency,
        },
    ]
}

fn row(run: &Run) -> Vec<String> {
    vec![
        run.policy.clone(),
        run.limiter.name(),
        run.threads.to_string(),
        text::rounded(run.decisions_per_s as f64),
        text::duration(run.p50),
        text::duration(run.p99),
        text::duration(run.p999),
        text::count(run.calls.admitted),
        text::count(run.allowed),
    ]
}
