//! Reads files, one after another, into one set of requests.

use std::{sync::mpsc, thread};

use anyhow::{Context, Result, bail};

use super::{
    Options, Source, Trace,
    collect::Collector,
    layout::HEAD_LINES,
    limits::Totals,
    lines::Lines,
    rows::{self, Batch},
    survey::Survey,
};
use crate::view::text;

const BATCHES_IN_FLIGHT: usize = 4;

pub(crate) struct Reading {
    /// One for each view that was asked for, all of the same requests.
    pub(crate) traces: Vec<Trace>,
    /// The formats, the columns and the first request, in sentences.
    pub(crate) notes: Vec<String>,
    /// Whether the meaning of the fields was taken from a known format, and not from the file, or
    /// `--where` has chosen the lines. The notes are then shown even beside JSON.
    pub(crate) has_notes_to_check: bool,
    /// Titles and bad lines. Empty rows are not counted.
    pub(crate) skipped_lines: u64,
    pub(crate) warnings: Vec<String>,
}

pub(crate) fn read(sources: &[Source], options: &Options) -> Result<Reading> {
    let (mut collector, mut totals) = (Collector::new(sources, options), Totals::default());
    for (index, source) in sources.iter().enumerate() {
        let read = |mut lines: Lines| {
            read_file(&mut lines, index, options, &mut collector).map(|()| lines.totals)
        };
        let lines = source.open().and_then(|text| Lines::new(text, totals));
        totals = lines.and_then(read).with_context(|| source.to_string())?;
    }
    collector.finish().with_context(|| Source::name_all(sources))
}

fn read_file(lines: &mut Lines, index: usize, options: &Options, to: &mut Collector) -> Result<()> {
    let head = lines.take(HEAD_LINES)?;
    // A log that was just rotated has no lines, or only its directives.
    let is_bare = head.len() < HEAD_LINES && head.iter().all(|line| line.text.starts_with(b"#"));
    if is_bare && to.sources.len() > 1 {
        to.warn(index, "it has no requests".into());
        return Ok(());
    }
    if head.is_empty() {
        bail!("it is empty{}", if lines.padding > 0 { " but for NUL bytes" } else { "" });
    }
    let Survey { mut layout, chosen, warning } = Survey::new(&head, lines, options)?;
    to.start(index, &layout, &chosen, &head);
    if let Some(warning) = warning {
        to.warn(index, warning);
    }

    // Splitting the rows and parsing their values each take about half of the time.
    let (sender, batches) = mpsc::sync_channel::<Batch>(BATCHES_IN_FLIGHT);
    thread::scope(|scope| {
        let add = |batch: Batch| batch.visit(|place, row| to.add(&chosen, place, row));
        let collect = || batches.into_iter().try_for_each(add);
        let collecting =
            thread::Builder::new().spawn_scoped(scope, collect).context("cannot start a thread")?;
        let sent = rows::send_all(lines, &mut layout, &chosen, sender);
        collecting.join().expect("parsing does not panic").and(sent)
    })?;
    if lines.padding > 0 {
        let bytes = text::counted(lines.padding, "NUL byte");
        to.warn(index, format!("skipped {bytes} of padding, as a crash or a rotation leaves: requests may be lost there"));
    }
    if lines.is_inside_array {
        to.warn(index, "the JSON array has no end, so the file was cut off".into());
    }
    Ok(())
}
