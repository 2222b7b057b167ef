//! Parses the cells of each row, and keeps the request or the reason why there is none.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{
    Options, Reading, Source, Stamp, TraceBuilder, Units,
    columns::{self, Chosen},
    layout::Layout,
    limits,
    lines::Line,
    number,
    rows::{Cells, Place, Row, Unread},
    time::{TimeUnit, Times},
};
use crate::view::text::{self, excerpt, quoted};

/// A file by its index, and a line in it.
type Position = (usize, u64);

#[derive(Default)]
pub(super) struct Collector<'a> {
    pub(super) sources: &'a [Source],
    skips_bad_lines: bool,
    time_unit: Option<TimeUnit>,
    file: usize,
    is_log: bool,
    has_log: bool,
    /// The formats and columns that were met, in words.
    layouts: Vec<String>,
    views: Vec<Collected>,
    times: Times,
    first: Option<Position>,
    titles: Skipped,
    bad_lines: Skipped,
    cut_lines: Skipped,
    messages: Skipped,
    unwanted: Skipped,
    /// Each `--where`, as the user gave it.
    conditions: Vec<String>,
    warnings: Vec<String>,
    /// The extreme times as they were first read.
    earliest: (Stamp, Position),
    latest: (Stamp, Position),
}

/// The requests as one view has them.
#[derive(Default)]
struct Collected {
    builder: TraceBuilder,
    /// That of the row at hand.
    cost: Option<Units>,
    is_by_client: bool,
    keyless: u64,
    unforwarded: u64,
}

impl<'a> Collector<'a> {
    pub(super) fn new(sources: &'a [Source], options: &Options) -> Self {
        Self {
            sources,
            skips_bad_lines: options.skip_bad_lines,
            time_unit: options.time_unit,
            conditions: options.conditions.iter().map(ToString::to_string).collect(),
            views: options.views.iter().map(|_| Collected::default()).collect(),
            times: Times::new(options.date_order),
            earliest: (Stamp::MAX, (0, 0)),
            latest: (Stamp::MIN, (0, 0)),
            ..Self::default()
        }
    }

    pub(super) fn start(&mut self, file: usize, layout: &Layout, chosen: &Chosen, head: &[Line]) {
        (self.file, self.is_log) = (file, !layout.format.names().is_empty());
        self.has_log |= self.is_log || !chosen.marks.is_empty();
        let named_unit = columns::split_unit(&chosen.columns[0].name).map(|(_, unit)| unit);
        self.times.unit = self.time_unit.or(named_unit);
        for line in &head[..layout.title_lines] {
            self.titles.add((file, line.number), || format!("`{}`", quoted(&line.text)));
        }
        for (view, (keys, _)) in self.views.iter_mut().zip(&chosen.views) {
            view.is_by_client |= keys.clone().any(|key| chosen.columns[key].part.is_client());
        }
        let described = format!("{}, {chosen}", layout.name);
        if !self.layouts.contains(&described) {
            self.layouts.push(described);
        }
    }

    pub(super) fn warn(&mut self, file: usize, warning: String) {
        self.warnings.push(match self.sources {
            [_] => warning,
            sources => format!("{}: {warning}", sources[file]),
        });
    }

    pub(super) fn add(&mut self, chosen: &Chosen, place: Place, cells: Row<'_>) -> Result<()> {
        let Place { line, is_cut } = place;
        let position = (self.file, line);
        let (stamp, cells) = match cells.and_then(|cells| Ok((self.parse(chosen, cells)?, cells))) {
            Ok(read) => read,
            Err(Unread::Message(start)) => {
                self.messages.add(position, || format!("`{start}`"));
                return Ok(());
            }
            Err(Unread::Unwanted(reason)) => {
                self.unwanted.add(position, || reason);
                return Ok(());
            }
            Err(Unread::Bad(problem)) if is_cut || self.skips_bad_lines => {
                let skipped = if is_cut { &mut self.cut_lines } else { &mut self.bad_lines };
                skipped.add(position, || format!("{problem:#}"));
                return Ok(());
            }
            Err(Unread::Bad(why)) => {
                bail!("line {line}: {why:#} (--skip-bad-lines skips such lines)")
            }
        };
        // People leave out a table's last line end, and servers do not.
        if is_cut && self.is_log {
            let warning =
                format!("line {line} has no end, so it may be cut off: it was read as it is");
            self.warn(self.file, warning);
        }
        self.first.get_or_insert(position);
        self.earliest = self.earliest.min((stamp, position));
        self.latest = self.latest.max((stamp, position));
        for (view, (keys, _)) in self.views.iter_mut().zip(&chosen.views) {
            let found = keys.clone().find(|&key| !cells.get(key).is_empty());
            let key = (!keys.is_empty()).then(|| found.map_or("", |key| cells.get(key)));
            view.keyless += u64::from(key == Some(""));
            view.unforwarded += u64::from(keys.len() > 1 && found == Some(keys.end - 1));
            view.builder.push(stamp, key)?;
            view.builder.costs.extend(view.cost);
        }
        Ok(())
    }

    fn parse(&mut self, chosen: &Chosen, cells: Cells<'_>) -> Result<Stamp> {
        for (view, (_, costs)) in self.views.iter_mut().zip(&chosen.views) {
            view.cost = costs.clone().try_fold(None, |sum: Option<Units>, cost| {
                let sum = number::cost(cells.get(cost))?.checked_add(sum.unwrap_or(0));
                sum.map(Some).context("the costs add up to more than 2^64 - 1")
            })?;
        }
        let took = chosen.took.map_or(Ok(0), |(took, unit)| unit.duration(cells.get(took)))?;
        // The time is read last, because `Times` takes note of it and the row must then be kept.
        let (row, time) = (self.views[0].builder.requests.len(), cells.get(0));
        let stamp = match chosen.date.filter(|_| !time.is_empty()) {
            Some(date) => self.times.read(&format!("{} {time}", cells.get(date)), row),
            None => self.times.read(time, row),
        };
        Ok(stamp?.saturating_sub(took))
    }

    fn name(&self, (file, line): Position) -> String {
        match self.sources {
            [_] => format!("line {line}"),
            sources => format!("line {line} of {}", sources[file]),
        }
    }

    fn skipped(&self, skipped: &Skipped, kind: &str) -> Option<String> {
        let (position, detail) = skipped.first.as_ref()?;
        let lines = text::counted(skipped.count, "line");
        Some(format!("skipped {lines} {kind}, starting with {}: {detail}", self.name(*position)))
    }

    pub(super) fn finish(mut self) -> Result<Reading> {
        let unread = [
            self.skipped(&self.bad_lines, "that cannot be read"),
            self.skipped(&self.cut_lines, "with the end cut off"),
        ];
        let messages = self.skipped(&self.messages, "with no request");
        let conditions = self.conditions.join(" ");
        let unwanted = self.skipped(&self.unwanted, &format!("because of `{conditions}`"));
        let Some(first) = self.first else {
            let reasons = unread.iter().chain([&messages, &unwanted]).flatten();
            let reasons = reasons.map(|why| format!(": {why}"));
            if unwanted.is_some() {
                bail!("no request matches --where{}", String::from_iter(reasons));
            }
            bail!("it has no requests{}", String::from_iter(reasons));
        };
        let mut warnings = Vec::from_iter(self.skipped(&self.titles, "above the table"));
        warnings.extend(unread.into_iter().flatten());
        warnings.append(&mut self.warnings);
        for (index, view) in self.views.iter_mut().enumerate() {
            view.builder.look_up_keys()?;
            let assumed_unit = self.times.finish(&mut view.builder.requests)?;
            warnings.extend(assumed_unit.filter(|_| index == 0));
            warnings.extend(view.warnings()?);
        }

        let requests = &self.views[0].builder.requests;
        let stamps = || requests.iter().map(|request| request.stamp);
        let (zero, end) = (stamps().min().unwrap_or(0), stamps().max().unwrap_or(0));
        let span = Duration::from_nanos(end.abs_diff(zero));
        ensure!(
            span <= limits::SPAN,
            "the times in {} and {} are more than the limit of {} years apart",
            self.name(self.earliest.1),
            self.name(self.latest.1),
            limits::SPAN_YEARS
        );
        let values: String = self.views.iter().map(Collected::first_request).collect();
        let (place, time) = (self.name(first), text::stamp(requests[0].stamp));
        let mut notes = vec![
            format!("Read as {}.", self.layouts.join("; and as ")),
            format!("The first request, in {place}, has the time {time}{values}."),
        ];
        notes.extend(messages.map(|skipped| format!("The reader {skipped}.")));
        if let Some(skipped) = unwanted {
            notes.push(format!("The reader {skipped}."));
        } else if !self.conditions.is_empty() {
            notes.push(format!("The reader skipped no line because of `{conditions}`."));
        }
        let traces = self.views.into_iter().map(|view| view.builder.build(zero, span));
        Ok(Reading {
            traces: traces.collect::<Result<_>>()?,
            notes,
            has_notes_to_check: self.has_log || !self.conditions.is_empty(),
            skipped_lines: self.titles.count + self.bad_lines.count + self.cut_lines.count,
            warnings,
        })
    }
}

impl Collected {
    fn warnings(&self) -> Result<impl Iterator<Item = String>> {
        ensure!(
            !self.is_by_client || self.keyless < self.builder.requests.len() as u64,
            "no request has a client that is an address or a host name: choose another key"
        );
        let counts = [
            (self.keyless, "had no key: all such share one limit"),
            (self.unforwarded, "had no forwarded address: there the client is the key"),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        Ok(counts.map(|(count, what)| format!("{} {what}", text::counted(count, "request"))))
    }

    fn first_request(&self) -> String {
        let TraceBuilder { requests, costs, keys, .. } = &self.builder;
        let key = requests[0].key.and_then(|key| keys.resolve(key));
        let key = key.map(|key| format!(", key `{}`", excerpt(key)));
        let cost = costs.first().map(|cost| format!(", cost {}", text::count(*cost)));
        key.into_iter().chain(cost).collect()
    }
}

/// Lines that were left out for one kind of reason.
#[derive(Default)]
struct Skipped {
    count: u64,
    first: Option<(Position, String)>,
}

impl Skipped {
    fn add(&mut self, position: Position, detail: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(|| (position, detail()));
    }
}
