//! Turns the rows of a source into a trace.

use std::{borrow::Cow, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;

use super::{
    Source, Stamp, Trace, TraceBuilder, Units, access_log,
    columns::{self, Parts},
    date::DateOrder,
    json,
    layout::{Format, HEAD_LINES, Layout},
    limits,
    lines::{Line, Lines},
    number,
    time::{TimeUnit, Times},
};
use crate::view::text::{self, excerpt};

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

    let mut titles = Skipped::default();
    for line in &head[..layout.title_lines] {
        titles.add(line, || format!("`{}`", excerpt(&String::from_utf8_lossy(&line.text))));
    }
    lines.give_back(head.into_iter().skip(layout.lines_before_data));

    let named_unit = columns::split_unit(&layout.columns.names[chosen.time]).map(|(_, unit)| unit);
    let mut times = Times::new(options.time_unit.or(named_unit), options.date_order);
    let (mut builder, mut bad) = (TraceBuilder::new(), Skipped::default());
    let (mut line, mut keyless, mut bounds) = (Line::default(), 0, Bounds::default());
    while lines.read(&mut line)? {
        if line.is_blank() {
            continue;
        }
        if let Format::Delimited { splitter, .. } = &mut layout.format {
            splitter.split(&line, &mut lines)?;
        }
        let row = builder.requests.len();
        match request(&layout.format, &line, &chosen, |time| times.read(time, row)) {
            Ok((stamp, key, cost)) => {
                let key = key.as_deref().map(str::trim);
                keyless += u64::from(key == Some(""));
                bounds.include(stamp, &line);
                builder.push(stamp, key, cost)?;
            }
            Err(problem) if options.skip_bad_lines => bad.add(&line, || format!("{problem:#}")),
            Err(problem) => {
                bail!("line {}: {problem:#} (--skip-bad-lines skips such lines)", line.number)
            }
        }
    }

    let bad_lines = bad.warning("that cannot be read");
    if builder.requests.is_empty() {
        bail!("it has no requests{}", bad_lines.map(|why| format!(": {why}")).unwrap_or_default());
    }
    let assumed_unit = times.finish(&mut builder.requests)?;
    let keyless = (keyless > 0).then(|| {
        format!("{} had no key: all such share one limit", text::counted(keyless, "request"))
    });
    let warnings = [titles.warning("above the table"), bad_lines, assumed_unit, keyless];
    Ok(Reading {
        trace: from_earliest(builder, &bounds)?,
        layout: describe(&layout, &chosen),
        skipped_lines: titles.count + bad.count,
        warnings: warnings.into_iter().flatten().collect(),
    })
}

/// The time, the key and the cost in one row.
fn request<'a>(
    format: &'a Format,
    line: &'a Line,
    chosen: &Parts<usize>,
    read_time: impl FnOnce(&str) -> Result<Stamp>,
) -> Result<(Stamp, Option<Cow<'a, str>>, Option<Units>)> {
    let cells = match format {
        Format::Delimited { splitter, width } => {
            splitter.check_width(*width)?;
            chosen.try_map(|&column| {
                ensure!(column < splitter.len(), "it is too short to have a column {}", column + 1);
                utf8(splitter.field(column))
            })
        }
        Format::JsonLines(paths) => {
            let object = json::Object::parse(&line.text)?;
            chosen.try_map(|&column| object.get(&paths[column]))
        }
        Format::AccessLog => {
            let values = access_log::split(&line.text)
                .context("it is not in the common or the combined log format")?;
            chosen.try_map(|&column| utf8(values[column]))
        }
    }?;
    let cost = cells.cost.map(|cost| number::cost(cost.trim())).transpose()?;
    let time = match cells.date {
        Some(date) => format!("{date} {}", cells.time).into(),
        None => cells.time,
    };
    // The time is read last, because `Times` takes note of it and the row must then be kept.
    Ok((read_time(time.trim())?, cells.key, cost))
}

fn utf8(cell: &[u8]) -> Result<Cow<'_, str>> {
    str::from_utf8(cell).map(Cow::from).map_err(|_| {
        anyhow!(
            "`{}` is not UTF-8: save the file as UTF-8",
            excerpt(&String::from_utf8_lossy(cell))
        )
    })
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

fn from_earliest(builder: TraceBuilder, bounds: &Bounds) -> Result<Trace> {
    let stamps = || builder.requests.iter().map(|request| request.stamp);
    let (earliest, latest) = (stamps().min().unwrap_or(0), stamps().max().unwrap_or(0));
    let span = Duration::from_nanos(latest.abs_diff(earliest));
    ensure!(
        span <= limits::SPAN,
        "the times in line {} and line {} are more than the limit of {} years apart",
        bounds.earliest.1,
        bounds.latest.1,
        limits::SPAN_YEARS
    );
    Ok(builder.build(earliest, span))
}

/// The extreme times as they were first read, each with the number of its line.
struct Bounds {
    earliest: (Stamp, u64),
    latest: (Stamp, u64),
}

impl Default for Bounds {
    fn default() -> Self {
        Self { earliest: (Stamp::MAX, 0), latest: (Stamp::MIN, 0) }
    }
}

impl Bounds {
    fn include(&mut self, stamp: Stamp, line: &Line) {
        self.earliest = self.earliest.min((stamp, line.number));
        self.latest = self.latest.max((stamp, line.number));
    }
}

/// Lines that were left out for one kind of reason.
#[derive(Default)]
struct Skipped {
    count: u64,
    first: Option<String>,
}

impl Skipped {
    fn add(&mut self, line: &Line, detail: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(|| format!("line {}: {}", line.number, detail()));
    }

    fn warning(&self, kind: &str) -> Option<String> {
        let lines = text::counted(self.count, "line");
        self.first.as_ref().map(|first| format!("skipped {lines} {kind}, starting with {first}"))
    }
}
