//! `tickgate replay`: a recorded trace through each policy.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    args::ReplayArgs,
    output::{self, as_nanos},
    run::{self, Outcome},
    trace::{self, Reading, Source},
    view::{Document, text},
};

#[derive(Serialize)]
struct Figures {
    requests: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<usize>,
    #[serde(rename = "span_ns", serialize_with = "as_nanos")]
    span: Duration,
    skipped_lines: u64,
    results: Vec<Outcome>,
}

pub(crate) fn main(args: &ReplayArgs) -> Result<()> {
    let source = Source::new(&args.file);
    args.output.check(Some(source))?;
    let reading = trace::read(source, &args.reading).with_context(|| source.to_string())?;
    let Reading { trace, layout, skipped_lines, warnings } = reading;
    for warning in &warnings {
        output::complain("warning", &format!("{source}: {warning}"));
    }

    let figures = Figures {
        requests: trace.len(),
        keys: trace.key_count(),
        span: trace.span(),
        skipped_lines,
        results: args.policies.iter().map(|given| run::policy(&trace, given)).collect(),
    };
    let keys = figures.keys.map(|keys| format!(" from {}", text::counted(keys as u64, "key")));
    let summary = format!(
        "{}{} over {}. Read as {layout}.",
        text::counted(figures.requests as u64, "request"),
        keys.unwrap_or_default(),
        text::duration(figures.span),
    );
    let document = Document {
        title: format!("tickgate replay: {source}"),
        notes: vec![summary, run::LEGEND.into()],
        warnings,
        sections: vec![run::section("Results".into(), &figures.results.iter().collect::<Vec<_>>())],
    };
    args.output.deliver(&figures, &document)
}
