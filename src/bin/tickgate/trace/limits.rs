//! How much input is read.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::lines::Line;
use crate::view::text;

/// Of one line, or of one row whose quoted fields span lines.
pub(super) const LINE_BYTES: usize = 1 << 20;
/// Of one row. Finding the layout tries each of them as a time.
pub(super) const COLUMNS: usize = 1_000;
/// Empty lines count too, so that a file of nothing else ends soon.
const LINES: u64 = 25_000_000;
/// After decompression: 10 million lines of 400 bytes.
const INPUT_BYTES: u64 = 4 << 30;
/// Gzip data that has unpacked to more than this, at more than [`GZIP_RATIO`] to one, is a bomb.
/// Logs unpack at 10 to 30 to one, and one repeated byte at 1,000.
pub(super) const GZIP_FREE_BYTES: u64 = 512 << 20;
pub(super) const GZIP_RATIO: u64 = 200;
/// Of the distinct keys together, which stay in memory.
pub(super) const KEY_BYTES: usize = 1 << 30;
/// How long a limiter may run.
pub(super) const SPAN_YEARS: u64 = 25;
pub(super) const SPAN: Duration = Duration::from_secs(SPAN_YEARS * 366 * 86_400);

pub(crate) fn summary() -> String {
    format!(
        "Limits: {} MiB and {} columns a line, {} lines, {} GiB after decompression, {} GiB of \
         distinct keys, and {SPAN_YEARS} years from the first request to the last.",
        LINE_BYTES >> 20,
        text::count(COLUMNS as u64),
        text::count(LINES),
        INPUT_BYTES >> 30,
        KEY_BYTES >> 30,
    )
}

pub(super) fn check_line(line: &Line) -> Result<()> {
    let (number, most) = (line.number, LINE_BYTES >> 20);
    ensure!(line.text.len() <= LINE_BYTES, "line {number} is longer than the limit of {most} MiB");
    Ok(())
}

/// What has been read, of all files together.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    lines: u64,
    bytes: u64,
}

impl Totals {
    pub(super) fn add(&mut self, lines: u64, bytes: u64) -> Result<()> {
        let (lines, bytes) = (self.lines + lines, self.bytes + bytes);
        let (fix, most) = ("replay a part of it", INPUT_BYTES >> 30);
        ensure!(lines <= LINES, "it has over the limit of {} lines: {fix}", text::count(LINES));
        ensure!(bytes <= INPUT_BYTES, "its text is larger than the limit of {most} GiB: {fix}");
        *self = Self { lines, bytes };
        Ok(())
    }
}
