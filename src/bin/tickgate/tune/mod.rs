//! `tickgate tune`: how low a limit can be for a recorded trace.

mod search;
mod show;
mod template;

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use self::search::Search;
pub(crate) use self::template::{Percent, Template};
use crate::{
    args::TuneArgs,
    given::ALGORITHMS,
    input::Input,
    run::{self, Look, Outcome},
    trace::View,
    view::{Section, text},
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
    #[serde(flatten)]
    search: Search,
    #[serde(flatten)]
    outcome: Outcome,
}

pub(crate) fn main(args: &TuneArgs) -> Result<()> {
    let mut options = args.input.options.clone();
    options.want(&View::default());
    let mut input = Input::read(&args.input, &options)?;
    let trace = &input.reading.traces[0];
    let (requests, allowed) = (trace.len() as u64, args.refuse.of(trace.len()));

    let period = if trace.span() < LEAST_FOR_MINUTES { "s" } else { "min" };
    let usual = ALGORITHMS.map(|algorithm| Template(format!("{algorithm} ?/{period}")));
    let templates = if args.policies.is_empty() { &usual[..] } else { &args.policies };
    let style = ProgressStyle::with_template("tuning {bar:20} {pos} of {len} done, {wide_msg}")?;
    let progress = ProgressBar::new(templates.len() as u64).with_style(style);
    let progress = progress.with_finish(ProgressFinish::AndClear);

    let (mut results, mut unanswered) = (Vec::new(), Vec::new());
    for (colour, template) in progress.wrap_iter(templates.iter().enumerate()) {
        let search = Search::run(allowed, (BUDGET / trace.len()).min(MAX_VALUES), |value| {
            let given = template.with(value).ok()?;
            progress.set_message(text::printable(&format!("trying {}", given.text)));
            Some(run::refusals(trace, given.policy))
        });
        match search {
            Ok(search) => {
                let look = Look { colour, has_charts: args.input.output.has_charts() };
                let outcome = run::policy(trace, &template.with(search.value)?, look);
                results.push(Answer { template: template.0.clone(), outcome, search });
            }
            Err(reason) => unanswered.push(Unanswered { template: template.0.clone(), reason }),
        }
    }
    let failure = |it: &Unanswered| format!("`{}` has no answer: {}", it.template, it.reason);
    let failures: Vec<_> = unanswered.iter().map(failure).collect();
    ensure!(!results.is_empty(), failures.join("; "));
    let outcomes: Vec<_> = results.iter().map(|answer| &answer.outcome).collect();
    let rounding = run::rounding_warnings(&mut input.reading.traces, &outcomes, None)?;
    input.warn(results.iter().filter_map(show::unsteadiness).chain(rounding));

    let (share, most) = (args.refuse.0, text::counted(allowed, "request"));
    let heading = format!("The lowest limits that refuse at most {share}%, which is {most}");
    let all =
        Section { findings: failures, charts: Vec::new(), ..run::section(heading, &outcomes) };
    let own = results.iter().map(|answer| show::section(answer, requests, allowed));
    let sections = [all].into_iter().chain(own).collect();
    let figures = Figures { allowed_denied: allowed, results, unanswered };
    input.deliver("tune", figures, sections)
}
