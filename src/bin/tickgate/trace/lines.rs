//! Numbered lines that end in LF, CRLF or CR, within the limits. The elements of a JSON array count
//! as lines.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Cursor, Read},
    mem,
};

use anyhow::Result;

use super::{array, limits, limits::Totals};

const BUFFER_BYTES: usize = 64 << 10;
/// How far an array's first element may be from the start.
const START_BYTES: u64 = 1 << 10;
/// A shorter run of NULs inside a line is no padding, but a sign of something that is not text.
const LEAST_PADDING: u64 = 8;

#[derive(Clone, Default)]
pub(super) struct Line {
    /// From 1, as an editor shows it.
    pub(super) number: u64,
    /// Bytes, so that a column which is not used need not be valid UTF-8.
    pub(super) text: Vec<u8>,
    /// The input, or padding, came before the line's end.
    pub(super) is_cut: bool,
}

impl Line {
    /// Whether it has nothing but spaces, or is a spreadsheet's row of empty cells.
    pub(super) fn is_blank(&self) -> bool {
        self.text.iter().all(|byte| matches!(byte, b' ' | b'\t' | b',' | b';' | b'"'))
    }
}

pub(super) struct Lines {
    input: BufReader<Box<dyn Read>>,
    /// Lines that were looked at, and come again.
    returned: VecDeque<Line>,
    /// That of the line which the input is in.
    number: u64,
    pub(super) totals: Totals,
    /// An LF that follows belongs to the line that has ended.
    after_cr: bool,
    /// How many NUL bytes were skipped.
    pub(super) padding: u64,
    pub(super) is_array: bool,
    pub(super) is_inside_array: bool,
}

impl Lines {
    pub(super) fn new(mut input: Box<dyn Read>, totals: Totals) -> Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        let is_array = array::starts_array(&start);
        let input = Box::new(Cursor::new(start).chain(input));
        Ok(Self {
            input: BufReader::with_capacity(BUFFER_BYTES, input),
            returned: VecDeque::new(),
            number: 1,
            totals,
            after_cr: false,
            padding: 0,
            is_array,
            is_inside_array: is_array,
        })
    }

    /// Takes up to `most` lines that are not blank.
    pub(super) fn take(&mut self, most: usize) -> Result<Vec<Line>> {
        let (mut taken, mut line) = (Vec::new(), Line::default());
        while taken.len() < most && self.read(&mut line)? {
            if !line.is_blank() {
                taken.push(mem::take(&mut line));
            }
        }
        Ok(taken)
    }

    pub(super) fn give_back(&mut self, lines: impl IntoIterator<Item = Line>) {
        self.returned.extend(lines);
    }

    /// Replaces `line` with the next one, and returns whether there was one.
    pub(super) fn read(&mut self, line: &mut Line) -> Result<bool> {
        if let Some(returned) = self.returned.pop_front() {
            *line = returned;
            return Ok(true);
        }
        line.text.clear();
        line.is_cut = !if self.is_array { self.fill_element(line)? } else { self.fill(line)? };
        if line.is_cut && line.text.is_empty() {
            return Ok(false);
        }
        self.totals.add(1, line.text.len() as u64 + 1)?;
        Ok(true)
    }

    /// Returns whether the line had an end.
    fn fill(&mut self, line: &mut Line) -> Result<bool> {
        if mem::take(&mut self.after_cr) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        line.number = self.number;
        loop {
            let buffer = self.input.fill_buf()?;
            let length = memchr::memchr3(b'\n', b'\r', 0, buffer).unwrap_or(buffer.len());
            let end = buffer.get(length).copied();
            line.text.extend_from_slice(&buffer[..length]);
            limits::check_line(line)?;
            self.input.consume(length);
            match end {
                Some(0) => match self.skip(|byte| byte == 0)? {
                    run if line.text.is_empty() => self.padding += run,
                    run @ ..LEAST_PADDING => line.text.extend((0..run).map(|_| 0)),
                    run => {
                        self.padding += run;
                        return Ok(false);
                    }
                },
                Some(end) => {
                    (self.after_cr, self.number) = (end == b'\r', self.number + 1);
                    self.input.consume(1);
                    return Ok(true);
                }
                None if length == 0 => return Ok(false),
                None => {}
            }
        }
    }

    fn fill_element(&mut self, line: &mut Line) -> Result<bool> {
        let (mut number, mut is_inside) = (self.number, self.is_inside_array);
        self.skip(|byte| {
            match byte {
                b'\n' => number += 1,
                b'[' | b']' => is_inside = byte == b'[',
                _ => return byte == b',' || byte.is_ascii_whitespace(),
            }
            true
        })?;
        (line.number, self.is_inside_array) = (number, is_inside);
        let is_whole = array::read_element(&mut self.input, line)?;
        self.number = number + memchr::memchr_iter(b'\n', &line.text).count() as u64;
        Ok(is_whole)
    }

    /// Returns how many bytes it has skipped.
    fn skip(&mut self, mut skips: impl FnMut(u8) -> bool) -> Result<u64> {
        let mut skipped = 0;
        loop {
            let buffer = self.input.fill_buf()?;
            let length = buffer.iter().take_while(|&&byte| skips(byte)).count();
            let is_done = length < buffer.len() || length == 0;
            self.input.consume(length);
            self.totals.add(0, length as u64)?;
            skipped += length as u64;
            if is_done {
                return Ok(skipped);
            }
        }
    }
}
