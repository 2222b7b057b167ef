//! The trace that `replay` and `tune` are given, and what both say about it.

use std::{mem, time::Duration};

use anyhow::Result;
use serde::Serialize;

use crate::{
    args::InputArgs,
    output::{self, Output, as_nanos},
    run,
    trace::{self, Options, Reading, Source, Trace},
    view::{Document, Section, text},
};

pub(crate) struct Input<'a> {
    pub(crate) reading: Reading,
    name: String,
    output: &'a Output,
}

#[derive(Serialize)]
struct Figures<T> {
    requests: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<usize>,
    #[serde(rename = "span_ns", serialize_with = "as_nanos")]
    span: Duration,
    skipped_lines: u64,
    #[serde(flatten)]
    own: T,
}

impl<'a> Input<'a> {
    pub(crate) fn read(args: &'a InputArgs, options: &Options) -> Result<Self> {
        let (sources, output) = (Source::list(&args.files)?, &args.output);
        output.check(&sources)?;
        let (mut reading, name) = (trace::read(&sources, options)?, Source::name_all(&sources));
        // The JSON is the same for every format, and a wrong guess must not go unseen.
        if reading.has_notes_to_check && output.is_json() {
            output::complain("note", &format!("{name}: {}", reading.notes.join(" ")));
        }
        let warnings = mem::take(&mut reading.warnings);
        let mut input = Self { reading, name, output };
        input.warn(warnings);
        Ok(input)
    }

    pub(crate) fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            if !self.reading.warnings.contains(&warning) {
                output::complain("warning", &format!("{}: {warning}", self.name));
                self.reading.warnings.push(warning);
            }
        }
    }

    /// Shows a command's `own` figures and `sections`, after what is known of the trace.
    pub(crate) fn deliver(
        self,
        command: &str,
        own: impl Serialize,
        sections: Vec<Section>,
    ) -> Result<()> {
        let Reading { traces, notes, warnings, skipped_lines, .. } = self.reading;
        let (requests, span) = (traces[0].len(), traces[0].span());
        let keys = traces.iter().find_map(Trace::key_count);
        let whose = keys.map(|keys| format!(" from {}", text::counted(keys as u64, "key")));
        let (count, whose) = (text::counted(requests as u64, "request"), whose.unwrap_or_default());
        let summary = format!("{count}{whose} over {}.", text::duration(span));
        let notes = [summary].into_iter().chain(notes).chain([run::LEGEND.into()]).collect();
        let title = format!("tickgate {command}: {}", self.name);
        let document = Document { title, notes, warnings, sections };
        self.output.deliver(&Figures { requests, keys, span, skipped_lines, own }, &document)
    }
}
