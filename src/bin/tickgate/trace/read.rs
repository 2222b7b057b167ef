//! Turns the rows of a source into a trace.

use std::{sync::mpsc, thread, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::{
    Source, Stamp, Trace, TraceBuilder, Units,
    columns::{self, Parts},
    date::DateOrder,
    layout::{HEAD_LINES, Layout},
    limits,
    lines::Lines,
    number,
    rows::{self, Batch},
    time::{TimeUnit, Times},
};
use crate::view::text::{self, excerpt};

const BATCHES_IN_FLIGHT: usize = 4;

/// A column is given by its name, or by its number from 1.
#[derive(Args)]
pub(crate) struct Options {
    /// Give each value of this column a limit of its own; in an access log, try `client`
    #[arg(long, value_name = "COLUMN")]
    pub(super) key: Option<String>,

    /// The column with each request's cost [default: a cost of 1]
    #[arg(long, value_name = "COLUMN")]
    pub(super) cost: Option<String>,

    /// The column with each request's time [default: found by its name or its values]
    #[arg(long, value_name = "COLUMN")]
    pub(super) time: Option<String>,

    /// The unit of times that are numbers [default: found by their size]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,

    /// How to read 01/02/2024 [default: as other dates in the file show]
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,

    /// Count lines that cannot be read and go on, instead of stopping at the first
    #[arg(long)]
    skip_bad_lines: bool,
}

pub(crate) struct Reading {
    pub(crate) trace: Trace,
    /// The format and the columns, in words.
    pub(crate) layout: String,
    /// Titles and bad lines. Empty rows are not counted.
    pub(crate) skipped_lines: u64,
    pub(crate) warnings: Vec<String>,
}

pub(crate) fn read(source: Source<'_>, options: &Options) -> Result<Reading> {
    let mut lines = Lines::new(source.open()?);
    let head = lines.take(HEAD_LINES)?;
    let mut layout = Layout::find(&head, options)?;
    let chosen = layout.columns.choose(options)?;

    let named_unit = columns::split_unit(&layout.columns.names[chosen.time]).map(|(_, unit)| unit);
    let mut collector = Collector::new(options, named_unit);
    for line in &head[..layout.title_lines] {
        let text = || format!("`{}`", excerpt(&String::from_utf8_lossy(&line.text)));
        collector.titles.add(line.number, text);
    }
    lines.give_back(head.into_iter().skip(layout.lines_before_data));

    // Splitting the rows and parsing their values each take about half of the time.
    let (sender, batches) = mpsc::sync_channel::<Batch>(BATCHES_IN_FLIGHT);
    let collector = thread::scope(|scope| {
        let collect = move || -> Result<Collector> {
            for batch in batches {
                batch.try_for_each(|line, cells| collector.add(line, cells))?;
            }
            Ok(collector)
        };
        let collecting =
            thread::Builder::new().spawn_scoped(scope, collect).context("cannot start a thread")?;
        let sent = rows::send_all(lines, &mut layout.format, &chosen, sender);
        let collector = collecting.join().expect("parsing does not panic")?;
        sent.map(|()| collector)
    })?;
    collector.finish(describe(&layout, &chosen))
}

fn describe(layout: &Layout, chosen: &Parts<usize>) -> String {
    let parts = [
        ("date", chosen.date),
        ("time", Some(chosen.time)),
        ("key", chosen.key),
        ("cost", chosen.cost),
    ];
    let parts = parts.into_iter().filter_map(|(part, column)| {
        Some(format!(", {part} from `{}`", excerpt(&layout.columns.names[column?])))
    });
    layout.format_name.clone() + &parts.collect::<String>()
}

/// Parses the cells of each row, and keeps the request or the reason why there is none.
struct Collector {
    builder: TraceBuilder,
    times: Times,
    skips_bad_lines: bool,
    titles: Skipped,
    bad_lines: Skipped,
    keyless_requests: u64,
    /// The extreme times as they were first read, each with the number of its line.
    earliest: (Stamp, u64),
    latest: (Stamp, u64),
}

impl Collector {
    fn new(options: &Options, named_unit: Option<TimeUnit>) -> Self {
        Self {
            builder: TraceBuilder::new(),
            times: Times::new(options.time_unit.or(named_unit), options.date_order),
            skips_bad_lines: options.skip_bad_lines,
            titles: Skipped::default(),
            bad_lines: Skipped::default(),
            keyless_requests: 0,
            earliest: (Stamp::MAX, 0),
            latest: (Stamp::MIN, 0),
        }
    }

    fn add(&mut self, line: u64, cells: Result<Parts<&str>>) -> Result<()> {
        match cells.and_then(|cells| Ok((self.parse(&cells)?, cells.key))) {
            Ok(((stamp, cost), key)) => {
                self.keyless_requests += u64::from(key == Some(""));
                self.earliest = self.earliest.min((stamp, line));
                self.latest = self.latest.max((stamp, line));
                self.builder.push(stamp, key, cost)
            }
            Err(problem) if self.skips_bad_lines => {
                self.bad_lines.add(line, || format!("{problem:#}"));
                Ok(())
            }
            Err(problem) => bail!("line {line}: {problem:#} (--skip-bad-lines skips such lines)"),
        }
    }

    fn parse(&mut self, cells: &Parts<&str>) -> Result<(Stamp, Option<Units>)> {
        let cost = cells.cost.map(number::cost).transpose()?;
        // The time is read last, because `Times` takes note of it and the row must then be kept.
        let row = self.builder.requests.len();
        let stamp = match cells.date {
            Some(date) if !cells.time.is_empty() => {
                self.times.read(&format!("{date} {}", cells.time), row)
            }
            _ => self.times.read(cells.time, row),
        };
        Ok((stamp?, cost))
    }

    fn finish(self, layout: String) -> Result<Reading> {
        let Self { mut builder, times, titles, bad_lines, keyless_requests, .. } = self;
        let skipped = bad_lines.warning("that cannot be read");
        if builder.requests.is_empty() {
            bail!(
                "it has no requests{}",
                skipped.map(|why| format!(": {why}")).unwrap_or_default()
            );
        }
        let assumed_unit = times.finish(&mut builder.requests)?;

        let stamps = || builder.requests.iter().map(|request| request.stamp);
        let (zero, end) = (stamps().min().unwrap_or(0), stamps().max().unwrap_or(0));
        let span = Duration::from_nanos(end.abs_diff(zero));
        ensure!(
            span <= limits::SPAN,
            "the times in line {} and line {} are more than the limit of {} years apart",
            self.earliest.1,
            self.latest.1,
            limits::SPAN_YEARS
        );

        let keyless = (keyless_requests > 0).then(|| {
            let requests = text::counted(keyless_requests, "request");
            format!("{requests} had no key: all such share one limit")
        });
        let warnings = [titles.warning("above the table"), skipped, assumed_unit, keyless];
        Ok(Reading {
            trace: builder.build(zero, span),
            layout,
            skipped_lines: titles.count + bad_lines.count,
            warnings: warnings.into_iter().flatten().collect(),
        })
    }
}

/// Lines that were left out for one kind of reason.
#[derive(Default)]
struct Skipped {
    count: u64,
    first: Option<String>,
}

impl Skipped {
    fn add(&mut self, line: u64, detail: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(|| format!("line {line}: {}", detail()));
    }

    fn warning(&self, kind: &str) -> Option<String> {
        let lines = text::counted(self.count, "line");
        self.first.as_ref().map(|first| format!("skipped {lines} {kind}, starting with {first}"))
    }
}
