//! `tickgate tune`: how low a limit can be for a recorded trace.

mod search;
mod show;
mod template;

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub(crate) use self::template::{Percent, Template};
use self::{search::Search, template::Value};
use crate::{
    args::TuneArgs,
    given::ALGORITHMS,
    input::Input,
    run::{self, Look, Outcome, Rounding},
    trace::View,
    view::text,
};

/// A shorter trace has too few minutes to say anything about one.
const LEAST_FOR_MINUTES: Duration = Duration::from_secs(300);
/// The decisions that may go into values below an answer: about a second's worth.
const BUDGET: usize = 20_000_000;
/// For a tiny trace, a value's cost is that of making its policy.
const MAX_VALUES: usize = 10_000;

#[derive(Serialize)]
struct Figures {
    allowed_denied: u64,
    results: Vec<Answer>,
    unanswered: Vec<Unanswered>,
}

#[derive(Serialize)]
struct Unanswered {
    template: String,
    reason: String,
}

#[derive(Serialize)]
struct Answer {
    template: String,
    value: Value,
    #[serde(flatten)]
    outcome: Outcome,
    steady: bool,
    curve: Vec<Point>,
    #[serde(skip)]
    search: Search,
}

#[derive(Serialize)]
struct Point {
    value: Value,
    denied: u64,
}

pub(crate) fn main(args: &TuneArgs) -> Result<()> {
    let mut options = args.input.options.clone();
    options.want(&View::default());
    let mut input = Input::read(&args.input, &options, &args.output)?;
    let trace = &input.traces[0];
    let (requests, allowed) = (trace.len() as u64, args.refuse.of(trace.len()));

    let period = if trace.span() < LEAST_FOR_MINUTES { "s" } else { "min" };
    let usual = ALGORITHMS.map(|algorithm| Template(format!("{algorithm} ?/{period}")));
    let templates = if args.policies.is_empty() { &usual[..] } else { &args.policies };
    let style = ProgressStyle::with_template("tuning {bar:20} {pos} of {len} done, {wide_msg}")?;
    let progress = ProgressBar::new(templates.len() as u64).with_style(style);
    let progress = progress.with_finish(ProgressFinish::AndClear);

    let (mut results, mut unanswered, mut rounding) = (Vec::new(), Vec::new(), Rounding::default());
    for (colour, template) in progress.wrap_iter(templates.iter().enumerate()) {
        let search = Search::run(allowed, (BUDGET / trace.len()).min(MAX_VALUES), |value| {
            let given = template.with(value).ok()?;
            progress.set_message(text::printable(&format!("trying {}", given.text)));
            Some(run::refusals(trace, given.policy))
        });
        let search = match search {
            Ok(search) => search,
            Err(reason) => {
                unanswered.push(Unanswered { template: template.0.clone(), reason });
                continue;
            }
        };
        let given = template.with(search.answer)?;
        let outcome = run::policy(trace, &given, Look::solid(colour, args.output.has_charts()));
        rounding.watch(&outcome, [given.policy], move |traces| {
            Ok(run::refusals(&traces[0], given.policy))
        });
        results.push(Answer {
            template: template.0.clone(),
            value: search.answer,
            outcome,
            steady: search.rise().is_none(),
            curve: search.curve().map(|(value, denied)| Point { value, denied }).collect(),
            search,
        });
    }
    let failure = |it: &Unanswered| format!("`{}` has no answer: {}", it.template, it.reason);
    let failures: Vec<_> = unanswered.iter().map(failure).collect();
    ensure!(!results.is_empty(), failures.join("; "));
    let warnings = rounding.warnings(&mut input.traces)?;
    input.warn(results.iter().filter_map(show::unsteadiness).chain(warnings).collect());

    let heading = format!(
        "The lowest limits that refuse at most {}%, which is {}",
        args.refuse.0,
        text::counted(allowed, "request")
    );
    let mut sections = show::sections(heading, &results, requests, allowed);
    sections[0].findings = failures;
    let figures = Figures { allowed_denied: allowed, results, unanswered };
    input.deliver("tune", figures, sections, &args.output)
}
