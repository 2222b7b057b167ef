//! Finds the format, the header and the columns in the first lines of a trace.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail, ensure};

use super::{
    Options, access_log,
    columns::{Columns, names_the_time},
    delimited::{Separator, Splitter},
    json,
    lines::Line,
    time,
};
use crate::view::text::excerpt;

/// How many lines are searched.
pub(super) const HEAD_LINES: usize = 64;

pub(super) enum Format {
    Delimited { splitter: Box<Splitter>, width: usize },
    JsonLines(Vec<json::Path>),
    AccessLog,
}

pub(super) struct Layout {
    pub(super) format: Format,
    pub(super) format_name: String,
    pub(super) columns: Columns,
    /// How many of the first lines are a title.
    pub(super) title_lines: usize,
    /// How many are a title or the header.
    pub(super) lines_before_data: usize,
}

impl Layout {
    /// `head` has no blank lines.
    pub(super) fn find(head: &[Line], options: &Options) -> Result<Self> {
        let first = head.first().context("it is empty")?;
        for index in 0..head.len() {
            let found = Self::json_lines(&head[index..])
                .or_else(|| Self::access_log(&head[index]))
                .or_else(|| Self::named_table(head, index, options));
            if let Some(layout) = found {
                return Ok(layout);
            }
            let text = head[index].text.trim_ascii();
            ensure!(
                !(text == b"[" || text == b"{" || text.starts_with(b"[{")),
                "it is one JSON document, not one object a line: convert it, as with `jq -c '.[]'`"
            );
        }
        if let Some(layout) = Self::unnamed_table(head, options)? {
            return Ok(layout);
        }
        if head.iter().any(|line| line.text.contains(&0)) {
            bail!("it is not text: save it as CSV in UTF-8, and compress it with gzip only");
        }
        bail!(
            "no time was found near line {}, `{}`: a trace is CSV, JSON Lines or an access log",
            first.number,
            excerpt(&String::from_utf8_lossy(&first.text))
        )
    }

    /// A format with no header has no title either, so any line above is a bad line.
    fn headless(format: Format, format_name: &str, columns: Columns) -> Self {
        let format_name = format_name.into();
        Self { format, format_name, columns, title_lines: 0, lines_before_data: 0 }
    }

    /// The columns are the members of all the first objects, since any may lack some.
    fn json_lines(head: &[Line]) -> Option<Self> {
        head[0]
            .text
            .trim_ascii_start()
            .strip_prefix(b"{")?
            .trim_ascii_start()
            .strip_prefix(b"\"")?;
        let objects = head.iter().filter_map(|line| json::Object::parse(&line.text).ok());
        let (paths, sample): (Vec<_>, _) = json::members(objects).into_iter().unzip();
        let names = paths.iter().map(|path| path.join(".")).collect();
        Some(Self::headless(Format::JsonLines(paths), "JSON Lines", Columns { names, sample }))
    }

    fn access_log(line: &Line) -> Option<Self> {
        let values = access_log::split(&line.text)?;
        let time = String::from_utf8_lossy(values[access_log::TIME]);
        let names = access_log::COLUMNS.map(String::from).into();
        let columns = Columns { names, sample: Vec::new() };
        time::is_evident(&time).then(|| Self::headless(Format::AccessLog, "an access log", columns))
    }

    /// A table whose header is at `index` and calls a column by a name for the time.
    fn named_table(head: &[Line], index: usize, options: &Options) -> Option<Self> {
        let (separator, _) = splits(&head[index])
            // `Date,2024-01-31` above a table is no header.
            .filter(|(_, names)| !names.iter().any(|name| time::is_evident(name)))
            .filter(|(_, names)| names.iter().any(|name| names_the_time(name, options)))
            .min_by_key(|(_, names)| Reverse(names.len()))?;
        Some(Self::table(head, separator, Some(index), index + 1))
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
            let names_columns = [&options.time, &options.key, &options.cost];
            let is_split = match index.checked_sub(1) {
                Some(above) => by_comma(above) > 1,
                None if names_columns.iter().any(|column| column.is_some()) => true,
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
        Ok(Some(Self::table(head, separator, header, data)))
    }

    fn table(head: &[Line], separator: Separator, header: Option<usize>, data: usize) -> Self {
        let fields = |index: usize| head.get(index).map(|line| Splitter::peek(separator, line));
        let sample = fields(data).unwrap_or_default();
        let numbers = || (1..=sample.len()).map(|number| number.to_string()).collect();
        let names = header.and_then(fields).unwrap_or_else(numbers);
        let width = names.len();
        Self {
            format: Format::Delimited { splitter: Box::new(Splitter::new(separator)), width },
            format_name: match width {
                1 => "one column".into(),
                _ => format!("columns separated by {}", separator.plural),
            },
            columns: Columns { names, sample },
            title_lines: header.unwrap_or(data),
            lines_before_data: data,
        }
    }
}

/// The fields of `line` under each separator.
fn splits(line: &Line) -> impl Iterator<Item = (Separator, Vec<String>)> {
    Separator::ALL.into_iter().map(|separator| (separator, Splitter::peek(separator, line)))
}
