//! The one screen that `compare` starts with: what each algorithm gives and costs, and which to pick.

use std::iter;

use anyhow::Result;

use super::measure::{Kind, Run};
use crate::{
    given::{ALGORITHMS, GivenPolicy},
    run::{self, Look},
    simulate::{Scale, Traffic},
    view::{Section, Table, text},
};

/// For each of [`ALGORITHMS`], what it guarantees at 100/s, and what it is good for.
const TRAITS: [(&str, &str); 5] = [
    ("100 at once, then 100 a second", "most uses: an average rate, with room for bursts"),
    ("one every 10 ms; the rest queue", "pacing calls to something that takes no bursts"),
    ("100 in each window", "quotas that renew, as by the day or the month"),
    ("roughly 100 in a second", "a window with a softer edge, in one word a key"),
    ("at most 100 in any second", "hard caps, such as logins or a provider that bans"),
];

/// `loads` has the measurements of one limit under each load. Those and the ones `among_clients` are in
/// the order of the algorithms.
pub(super) fn sections(
    loads: &[&[Run]],
    among_clients: &[Run],
    most_threads: u16,
) -> Result<Vec<Section>> {
    // Among clients, and then on one limit under each load.
    let speeds = |algorithm: usize, threads: u16| {
        let is_wanted = move |run: &&Run| {
            matches!(run.limiter, Kind::Plain | Kind::Clients) && run.threads == threads
        };
        let groups = iter::once(among_clients).chain(loads.iter().copied());
        let runs = groups.filter_map(move |runs| runs.iter().filter(is_wanted).nth(algorithm));
        runs.map(|run| run.decisions_per_s as f64)
    };
    let (mut algorithms, mut picks) = (Vec::new(), Vec::new());
    for (index, (name, (guarantee, purpose))) in ALGORITHMS.into_iter().zip(TRAITS).enumerate() {
        let given: GivenPolicy = format!("{name} 100/s").parse()?;
        let burst = Traffic::EdgeBurst.generate(Scale::of([given.policy].into_iter())?, 0)?;
        let peak = run::policy(&burst, &given, Look::default()).peak_units_per_period;
        let mut row = vec![name.into(), guarantee.into(), text::count(peak.unwrap_or(0))];
        row.extend(speeds(index, 1).take(3).map(|speed| format!("{:.1} ns", 1e9 / speed)));
        algorithms.push(row);
        picks.push(vec![name.into(), purpose.into()]);
    }
    let calls = [1].into_iter().chain(Some(most_threads).filter(|&most| most > 1)).map(|threads| {
        [threads.to_string()].into_iter().chain(speeds(0, threads).map(text::rounded)).collect()
    });

    let section = |heading: &str, labels, figures, rows, findings: &[&str]| Section {
        heading: heading.into(),
        tables: vec![Table { labels, figures, rows }],
        findings: findings.iter().map(|&finding| finding.into()).collect(),
        ..Section::default()
    };
    Ok(vec![
        section(
            "The algorithms",
            &["algorithm", "at 100/s it guarantees"],
            &["edge", "clients", "admit", "refuse"],
            algorithms,
            &[
                "Edge: the most let through in 1 s, of 300 calls around a window's edge.",
                "Clients: a call on one thread, for one of 100,000 clients that each have 100/s.",
                "Admit, refuse: the same for one limit. Under a low limit, admitting costs more.",
            ],
        ),
        section(
            "Calls a second with a token bucket",
            &[],
            &["threads", "100,000 clients", "one limit: admitting", "refusing", "overloaded"],
            calls.collect(),
            &["Beside governor: cargo bench -p benches --bench governor"],
        ),
        section(
            "Which to pick",
            &["take", "for"],
            &[],
            picks,
            &["--all adds sharded and keyed limiters. `tickgate tune` finds a limit in a log."],
        ),
    ])
}
