//! Rows of fields separated by commas, semicolons or tabs.

use anyhow::{Result, ensure};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use memchr::{memchr, memchr_iter};

use super::{
    limits::{COLUMNS, LINE_BYTES},
    lines::{Line, Lines},
};
use crate::view::text;

#[derive(Clone, Copy)]
pub(super) struct Separator {
    byte: u8,
    pub(super) plural: &'static str,
}

impl Separator {
    const TAB: Self = Self { byte: b'\t', plural: "tabs" };
    const SEMICOLON: Self = Self { byte: b';', plural: "semicolons" };
    pub(super) const COMMA: Self = Self { byte: b',', plural: "commas" };
    /// The comma is last, because it also occurs inside numbers and dates.
    pub(super) const ALL: [Self; 3] = [Self::TAB, Self::SEMICOLON, Self::COMMA];
}

/// Splits one row at a time, and holds its fields.
#[derive(Clone)]
pub(super) struct Splitter {
    separator: Separator,
    parser: Reader,
    /// The fields end to end, unquoted.
    bytes: Vec<u8>,
    /// How much of `bytes` the parser has filled.
    used: usize,
    ends: Vec<usize>,
}

impl Splitter {
    pub(super) fn new(separator: Separator) -> Self {
        let parser = ReaderBuilder::new().delimiter(separator.byte).build();
        Self { separator, parser, bytes: Vec::new(), used: 0, ends: Vec::new() }
    }

    /// The fields of `line` alone, for finding the layout.
    pub(super) fn peek(separator: Separator, line: &Line) -> Vec<String> {
        let mut row = Self::new(separator);
        row.feed(&line.text);
        (0..row.len().min(COLUMNS))
            .map(|index| String::from_utf8_lossy(row.field(index)).into())
            .collect()
    }

    /// Splits `line` alone in the same way, and leaves this splitter as it is.
    pub(super) fn split_apart(&self, line: &Line) -> Self {
        let mut row = Self::new(self.separator);
        row.feed(&line.text);
        row
    }

    /// Splits the row that starts at `line`. A quoted field may go on into further `lines`.
    pub(super) fn split(&mut self, line: &Line, lines: &mut Lines) -> Result<()> {
        self.ends.clear();
        if memchr(b'"', &line.text).is_none() {
            self.split_unquoted(&line.text);
        } else {
            self.split_quoted(line, lines)?;
        }
        let (number, most) = (line.number, || text::count(COLUMNS as u64));
        ensure!(self.len() <= COLUMNS, "line {number} has over the limit of {} columns", most());
        Ok(())
    }

    fn split_quoted(&mut self, line: &Line, lines: &mut Lines) -> Result<()> {
        self.used = 0;
        let (mut complete, mut more) = (self.feed(&line.text), Line::default());
        while !complete {
            let goes_on = self.used + self.len() <= LINE_BYTES && lines.read(&mut more)?;
            ensure!(goes_on, "line {}: a quote is not closed", line.number);
            complete = self.feed(&more.text);
        }
        Ok(())
    }

    /// Most rows have no quote, and a search is several times faster than the parser.
    fn split_unquoted(&mut self, line: &[u8]) {
        self.bytes.clear();
        let mut start = 0;
        for end in memchr_iter(self.separator.byte, line).chain([line.len()]) {
            self.bytes.extend_from_slice(&line[start..end]);
            self.ends.push(self.bytes.len());
            start = end + 1;
        }
    }

    /// Returns whether the row has ended.
    fn feed(&mut self, line: &[u8]) -> bool {
        let room = self.used + line.len() + 1;
        if self.bytes.len() < room {
            self.bytes.resize(room, 0);
        }
        for mut input in [line, b"\n"] {
            loop {
                // The parser honours a quote only as the first byte of a field: `a, "b, c"`.
                while self.used == self.start(self.len()) && input.starts_with(b" ") {
                    input = &input[1..];
                }
                if input.is_empty() {
                    break;
                }
                let (result, read, written) =
                    self.parser.read_field(input, &mut self.bytes[self.used..]);
                input = &input[read..];
                self.used += written;
                if let ReadFieldResult::Field { record_end } = result {
                    self.ends.push(self.used);
                    if record_end {
                        return true;
                    }
                }
            }
        }
        false
    }

    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |previous| self.ends[previous])
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    /// Without the spaces around it. A field past the end is empty.
    pub(super) fn field(&self, index: usize) -> &[u8] {
        self.ends.get(index).map_or(&[], |&end| self.bytes[self.start(index)..end].trim_ascii())
    }

    /// Fails if the row has values beyond `width` columns. They mean a separator inside a value,
    /// which has pushed the later values into the wrong columns.
    pub(super) fn check_width(&self, width: usize) -> Result<()> {
        ensure!(
            (width..self.len()).all(|index| self.field(index).is_empty()),
            "it has {} fields where the first row has {width}: quote values that hold the separator",
            self.len()
        );
        Ok(())
    }
}
