//! Numbered lines that end in LF, CRLF or CR, within the limits.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read},
};

use anyhow::{Result, ensure};

use super::limits;

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Line {
    /// From 1, as an editor shows it.
    pub(super) number: u64,
    /// Bytes, so that a column which is not used need not be valid UTF-8.
    pub(super) text: Vec<u8>,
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
    lines_read: u64,
    bytes_read: u64,
    /// An LF that follows belongs to the line that has ended.
    after_cr: bool,
}

impl Lines {
    pub(super) fn new(input: Box<dyn Read>) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        Self { input, returned: VecDeque::new(), lines_read: 0, bytes_read: 0, after_cr: false }
    }

    /// Takes up to `most` lines that are not blank.
    pub(super) fn take(&mut self, most: usize) -> Result<Vec<Line>> {
        let (mut taken, mut line) = (Vec::new(), Line::default());
        while taken.len() < most && self.read(&mut line)? {
            if !line.is_blank() {
                taken.push(std::mem::take(&mut line));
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
        line.number = self.lines_read + 1;
        line.text.clear();
        if !self.fill(line)? && line.text.is_empty() {
            return Ok(false);
        }
        self.lines_read += 1;
        self.bytes_read += line.text.len() as u64 + 1;
        ensure!(self.lines_read <= limits::LINES, limits::too_many_lines());
        ensure!(self.bytes_read <= limits::INPUT_BYTES, limits::input_too_large());
        Ok(true)
    }

    /// Returns whether the line had an end.
    fn fill(&mut self, line: &mut Line) -> Result<bool> {
        if self.after_cr && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        loop {
            let buffer = self.input.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            line.text.extend_from_slice(&buffer[..length]);
            ensure!(line.text.len() <= limits::LINE_BYTES, limits::line_too_long(line.number));
            self.after_cr = buffer.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() || length == 0 {
                return Ok(end.is_some());
            }
        }
    }
}
