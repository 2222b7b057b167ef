//! `tickgate simulate`: built-in traffic through each policy.

mod traffic;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use tickgate::Algorithm;

pub(crate) use self::traffic::{Scale, Traffic};
use crate::{
    args::SimulateArgs,
    given::GivenPolicy,
    run::{self, Look, Outcome},
    trace::Trace,
    view::{Document, Section, text},
};

#[derive(Serialize)]
struct Figures {
    seed: u64,
    results: Vec<Trial>,
}

/// One policy on one pattern.
#[derive(Serialize)]
struct Trial {
    traffic: Traffic,
    #[serde(flatten)]
    outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    exact_log_admitted: Option<u64>,
    #[serde(skip)]
    exact_log: Option<Outcome>,
}

pub(crate) fn main(args: &SimulateArgs) -> Result<()> {
    args.output.check(&[])?;
    let scale = Scale::of(args.policies.iter().map(|given| given.policy))?;
    let patterns = if args.traffic.is_empty() { Traffic::value_variants() } else { &args.traffic };

    let (mut results, mut sections) = (Vec::new(), Vec::new());
    for &traffic in patterns {
        let trace = traffic.generate(scale, args.seed)?;
        let trial = |(colour, given)| {
            Trial::run(
                traffic,
                &trace,
                given,
                Look { colour, has_charts: args.output.has_charts() },
            )
        };
        let trials: Vec<_> = args.policies.iter().enumerate().map(trial).collect();
        sections.push(section(traffic, &trials));
        results.extend(trials);
    }
    let scaled = format!("Traffic is scaled to {}, with seed {}.", scale.policy, args.seed);
    let (title, notes) = ("tickgate simulate".into(), vec![scaled, run::LEGEND.into()]);
    let document = Document { title, notes, warnings: Vec::new(), sections };
    args.output.deliver(&Figures { seed: args.seed, results }, &document)
}

fn section(traffic: Traffic, trials: &[Trial]) -> Section {
    let outcomes = trials.iter().flat_map(|trial| [Some(&trial.outcome), trial.exact_log.as_ref()]);
    Section {
        findings: trials.iter().filter_map(Trial::finding).collect(),
        ..run::section(traffic.heading().into(), &outcomes.flatten().collect::<Vec<_>>())
    }
}

impl Trial {
    fn run(traffic: Traffic, trace: &Trace, given: &GivenPolicy, look: Look) -> Self {
        let (outcome, exact_log) =
            (run::policy(trace, given, look), run::exact_log(trace, given, look));
        let exact_log_admitted = exact_log.as_ref().map(|log| log.calls.admitted);
        Self { traffic, outcome, exact_log_admitted, exact_log }
    }

    /// The price of this algorithm on this traffic, if it shows.
    fn finding(&self) -> Option<String> {
        let (outcome, policy) = (&self.outcome, self.outcome.rule);
        let peak = outcome.peak_units_per_period?;
        let finding = match policy.algorithm() {
            Algorithm::FixedWindow if peak > policy.limit() => format!(
                "let {} through in one period: {:.2} times its limit",
                text::count(peak),
                peak as f64 / policy.limit() as f64
            ),
            Algorithm::LeakyBucket if outcome.delayed > 0 => format!(
                "delayed {} of what it admitted, by up to {}",
                text::percent(outcome.delayed, outcome.calls.admitted),
                text::duration(outcome.delay_max)
            ),
            Algorithm::SlidingWindow => {
                let (admitted, exact) = (outcome.calls.admitted, self.exact_log_admitted?);
                format!(
                    "admitted {} where an exact log admits {}: an error of {}{}",
                    text::count(admitted),
                    text::count(exact),
                    if admitted < exact { "-" } else { "+" },
                    text::percent(admitted.abs_diff(exact), exact)
                )
            }
            _ => return None,
        };
        Some(format!("{} {finding}.", outcome.label))
    }
}
