//! Finds the format, the header and the columns in the first lines of a trace.

use std::{borrow::Cow, cmp::Reverse};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Options,
    columns::{Columns, names_the_time},
    delimited::{Separator, Splitter},
    filter::Relation,
    format::{Fields, Format, Wrapper},
    known::{KnownTable, TABLES},
    lines::Line,
    pattern::Pattern,
    time,
};
use crate::view::text::quoted;

/// How many lines are searched.
pub(super) const HEAD_LINES: usize = 64;

/// One way to read a file.
pub(super) struct Layout {
    /// The outermost first.
    pub(super) wrappers: Vec<Wrapper>,
    pub(super) format: Format,
    pub(super) name: String,
    pub(super) columns: Columns,
    /// How every request starts, in a log that has other messages too.
    pub(super) request_start: Option<Pattern>,
    /// How lines start that are messages even if they name HTTP.
    pub(super) message_start: Option<Pattern>,
    /// It is a table whose columns have only numbers for names.
    pub(super) is_bare_table: bool,
    /// The sum of [`Columns::fit`] over the first lines.
    pub(super) score: usize,
    /// How many of the first lines are a title.
    pub(super) title_lines: usize,
    /// The index of the first that is neither a title nor the header.
    pub(super) data: usize,
}

impl Layout {
    /// A format with no header has no title either, so any line above is a bad line.
    pub(super) fn new(name: &str, format: Format, columns: Columns) -> Self {
        Self {
            wrappers: Vec::new(),
            format,
            name: name.into(),
            columns,
            request_start: None,
            message_start: None,
            is_bare_table: false,
            score: 0,
            title_lines: 0,
            data: 0,
        }
    }

    /// Shows `visit` the fields of `line` alone, if it has any.
    pub(super) fn peek(&mut self, line: &Line, visit: impl FnOnce(&Fields<'_>)) {
        if line.text.starts_with(b"#") {
            return;
        }
        if let Format::Delimited { splitter, .. } = &self.format {
            visit(&Fields::Delimited(&splitter.split_apart(line)));
            return;
        }
        let mut wrappers = self.wrappers.iter_mut();
        let inner = wrappers.try_fold(Cow::from(&line.text), |text, wrapper| wrapper.open(text));
        if let Some(inner) = inner
            && let Ok(fields) = self.format.split(&inner)
        {
            visit(&fields);
        }
    }

    /// Whether a line that does not fit is the server's own. One that names HTTP may be another's request.
    pub(super) fn is_message(&mut self, line: &[u8]) -> bool {
        if self.message_start.as_mut().is_some_and(|start| start.split(line)) {
            return true;
        }
        self.request_start.as_mut().is_some_and(|start| !start.split(line))
            && memchr::memmem::find(line, b" HTTP/").is_none()
    }

    /// `head` has lines, and none is blank. Those of an array are its elements.
    pub(super) fn find(head: &[Line], is_array: bool, options: &Options) -> Result<Self> {
        let first = format!("line {}, `{}`", head[0].number, quoted(&head[0].text));
        if let Some(mut layout) = Self::by_any_line(head, options)? {
            if is_array {
                layout.name = layout.name.replace("JSON Lines", "a JSON array");
            }
            return Ok(layout);
        }
        ensure!(options.pattern.is_none(), "the pattern matches no line near {first}");
        if let Some(table) = Self::known_table(head) {
            return Ok(table);
        }
        let table = Self::unnamed_table(head, options)?;
        ensure!(
            table.is_some() || !head.iter().any(|line| line.text.contains(&0)),
            "it is not text: save it as CSV in UTF-8, and compress it with gzip only"
        );
        let fix = "a trace is CSV, JSON or a known log, or has a --pattern";
        table.with_context(|| format!("no time was found near {first}: {fix}"))
    }

    /// A log may start with lines of another kind, so the search goes on until most lines are read.
    fn by_any_line(head: &[Line], options: &Options) -> Result<Option<Self>> {
        let lines: Vec<_> = head.iter().map(|line| Cow::from(&line.text)).collect();
        let guesses = options.pattern.is_none();
        if let Some(found) = guesses.then(|| Self::headed(&lines)).flatten() {
            return Ok(Some(found));
        }
        let reads_most = |log: &Self| 2 * log.score > Columns::BEST_FIT * lines.len();
        let (mut objects, mut log) = (None::<Self>, None::<Self>);
        for index in 0..head.len() {
            let next = Self::log(0, &lines[index..], options);
            if guesses && objects.is_none() {
                objects = Self::json(&lines[index..]);
                // Around a log, the objects have the collector's time, and hold other messages too.
                let wraps_log = next.as_ref().is_some_and(reads_most) && !options.names_a_column();
                let is_enough = |found: &mut Self| {
                    log.as_ref().is_none_or(|log| log.score < found.score)
                        && found.columns.choose(options).is_ok()
                };
                if !wraps_log && let Some(found) = objects.take_if(is_enough) {
                    return Ok(Some(found));
                }
            }
            log = log.into_iter().chain(next).min_by_key(|it| Reverse(it.score));
            match &log {
                Some(log) if reads_most(log) => break,
                None if guesses && objects.is_none() => {
                    if let Some(table) = Self::named_table(head, index, options) {
                        return Ok(Some(table));
                    }
                    ensure!(
                        !matches!(lines[index].trim_ascii(), b"[" | b"{"),
                        "it is one JSON document, but no array of objects: take that out, as with `jq -c '.NAME[]'`"
                    );
                }
                _ => {}
            }
        }
        Ok(log.or(objects))
    }

    /// A table whose header is at `index` and calls a column by a name for the time.
    fn named_table(head: &[Line], index: usize, options: &Options) -> Option<Self> {
        let (separator, _) = splits(&head[index])
            // `Date,2024-01-31` above a table is no header.
            .filter(|(_, names)| !names.iter().any(|name| time::is_evident(name)))
            .filter(|(_, names)| names.iter().any(|name| names_the_time(name, options)))
            .min_by_key(|(_, names)| Reverse(names.len()))?;
        Some(Self::table(head, separator, Some(index), index + 1, options))
    }

    /// A table with no header, whose columns are known from the first request in it.
    fn known_table(head: &[Line]) -> Option<Self> {
        for (separator, row) in head.iter().flat_map(splits) {
            let Some(known) = TABLES.iter().find(|known| is_request_of(known, &row)) else {
                continue;
            };
            let names = known.columns.iter().map(|name| name.to_string()).collect();
            let splitter = Box::new(Splitter::new(separator));
            let format = Format::Delimited { splitter, width: known.columns.len() };
            return Some(Self::new(known.name, format, Columns::of_table(names, row)));
        }
        None
    }

    /// A table with no such header. It is found by its first time.
    fn unnamed_table(head: &[Line], options: &Options) -> Result<Option<Self>> {
        let first_row = |is_time: fn(&str) -> bool| {
            head.iter().enumerate().find_map(|(index, line)| {
                let found = splits(line).find(|(_, row)| row.iter().any(|cell| is_time(cell)));
                found.map(|(separator, row)| (index, separator, row.len()))
            })
        };
        // A title may have a number in it, so small numbers are tried last.
        let found = first_row(time::is_evident).or_else(|| first_row(time::is_possible));
        let Some((index, mut separator, mut width)) = found else { return Ok(None) };

        // `17,5` is one time with a decimal comma, or two columns.
        if width == 1 && head[index].text.contains(&b',') {
            let by_comma = |index: usize| Splitter::peek(Separator::COMMA, &head[index]).len();
            let is_split = match index.checked_sub(1) {
                Some(above) => by_comma(above) > 1,
                None if options.names_a_column() => true,
                None => bail!(
                    "the comma in line {} may be a decimal comma or a separator: add a header, \
                     or pass --time 1 if it is a separator",
                    head[index].number
                ),
            };
            if is_split {
                (separator, width) = (Separator::COMMA, by_comma(index));
            }
        }

        // Rows above with a cell that starts like a number are data, even if their time is bad.
        let row = |index: usize| Splitter::peek(separator, &head[index]);
        let is_numeric = |cell: &String| cell.starts_with(|c: char| c.is_ascii_digit());
        let is_data =
            |&index: &usize| row(index).len() == width && row(index).iter().any(is_numeric);
        let data = (0..index).rev().take_while(is_data).last().unwrap_or(index);
        let header = data.checked_sub(1).filter(|&above| row(above).len() == width);
        Ok(Some(Self::table(head, separator, header, data, options)))
    }

    fn table(
        head: &[Line],
        separator: Separator,
        header: Option<usize>,
        data: usize,
        options: &Options,
    ) -> Self {
        let fields = |index: usize| head.get(index).map(|line| Splitter::peek(separator, line));
        // Each kind of row may have columns of its own, so one that `--where` asks for is the sample.
        let wanted = (data..head.len()).filter_map(fields).find(|row| is_asked_for(row, options));
        let sample = wanted.or_else(|| fields(data)).unwrap_or_default();
        let numbers = || (1..=sample.len()).map(|number| number.to_string()).collect();
        let names = header.and_then(fields).unwrap_or_else(numbers);
        let width = names.len();
        let format = Format::Delimited { splitter: Box::new(Splitter::new(separator)), width };
        let name = match width {
            1 => "one column".into(),
            _ => format!("columns separated by {}", separator.plural),
        };
        let table = Self::new(&name, format, Columns::of_table(names, sample));
        Self { title_lines: header.unwrap_or(data), data, is_bare_table: header.is_none(), ..table }
    }
}

/// Whether `row` has the first cell, the width and the times of a request in the `known` table.
fn is_request_of(known: &KnownTable, row: &[String]) -> bool {
    let has_time = |wanted: &str| {
        let index = known.columns.iter().position(|name| *name == wanted);
        index.and_then(|index| row.get(index)).is_some_and(|cell| time::is_evident(cell))
    };
    // An editor may have trimmed the last cell, which is mostly a space.
    let is_wide_enough = row.len() + 1 >= known.columns.len();
    is_wide_enough && row[0] == known.request && has_time("start") && has_time("end")
}

/// Whether `row` has a value that `--where` asks for.
fn is_asked_for(row: &[String], options: &Options) -> bool {
    let mut wanted = options.conditions.iter().filter(|it| it.relation == Relation::Is);
    wanted.any(|condition| !condition.value.is_empty() && row.contains(&condition.value))
}

/// The fields of `line` under each separator.
fn splits(line: &Line) -> impl Iterator<Item = (Separator, Vec<String>)> {
    Separator::ALL.into_iter().map(|separator| (separator, Splitter::peek(separator, line)))
}
