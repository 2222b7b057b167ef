//! Picks the chosen cells out of each row, and hands them on in batches.

use std::{borrow::Cow, ops::Range, sync::mpsc::SyncSender};

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    access_log,
    columns::Parts,
    json,
    layout::Format,
    lines::{Line, Lines},
};
use crate::view::text::excerpt;

/// A batch goes when it has either. That is enough for the hand-over to cost nothing, and little
/// enough to stay in the cache.
const BATCH_ROWS: usize = 2_048;
const BATCH_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Batch {
    /// All the cells, end to end.
    text: String,
    rows: Vec<Row>,
}

struct Row {
    line: u64,
    cells: Result<Parts<Range<usize>>>,
}

impl Batch {
    /// Calls `visit` with the number of each row's line, and its cells or what is wrong with it.
    pub(super) fn try_for_each(
        self,
        mut visit: impl FnMut(u64, Result<Parts<&str>>) -> Result<()>,
    ) -> Result<()> {
        self.rows.into_iter().try_for_each(|Row { line, cells }| {
            let text = |range: &Range<usize>| Ok(&self.text[range.clone()]);
            visit(line, cells.and_then(|cells| cells.try_map(text)))
        })
    }

    /// Returns whether more rows may follow.
    fn fill(
        &mut self,
        lines: &mut Lines,
        format: &mut Format,
        chosen: &Parts<usize>,
    ) -> Result<bool> {
        let mut line = Line::default();
        while self.rows.len() < BATCH_ROWS && self.text.len() < BATCH_BYTES {
            if !lines.read(&mut line)? {
                return Ok(false);
            }
            if line.is_blank() {
                continue;
            }
            if let Format::Delimited { splitter, .. } = format {
                splitter.split(&line, lines)?;
            }
            let cells = self.pick(format, &line, chosen);
            self.rows.push(Row { line: line.number, cells });
        }
        Ok(true)
    }

    fn pick(
        &mut self,
        format: &Format,
        line: &Line,
        chosen: &Parts<usize>,
    ) -> Result<Parts<Range<usize>>> {
        let mut keep = |cell: Cow<'_, str>| {
            let start = self.text.len();
            self.text.push_str(cell.trim());
            start..self.text.len()
        };
        match format {
            Format::Delimited { splitter, width } => {
                splitter.check_width(*width)?;
                chosen.try_map(|&column| {
                    ensure!(
                        column < splitter.len(),
                        "it is too short to have a column {}",
                        column + 1
                    );
                    utf8(splitter.field(column)).map(&mut keep)
                })
            }
            Format::JsonLines(paths) => {
                let object = json::Object::parse(&line.text)?;
                chosen.try_map(|&column| object.get(&paths[column]).map(&mut keep))
            }
            Format::AccessLog => {
                let values = access_log::split(&line.text)
                    .context("it is not in the common or the combined log format")?;
                chosen.try_map(|&column| utf8(values[column]).map(&mut keep))
            }
        }
    }
}

/// Sends every row, until the input ends or fails, or the receiver has gone.
pub(super) fn send_all(
    mut lines: Lines,
    format: &mut Format,
    chosen: &Parts<usize>,
    sender: SyncSender<Batch>,
) -> Result<()> {
    loop {
        let mut batch = Batch::default();
        // The rows before a failure are sent too, so that the first fault is the one reported.
        let more = batch.fill(&mut lines, format, chosen);
        if sender.send(batch).is_err() || !more? {
            return Ok(());
        }
    }
}

fn utf8(cell: &[u8]) -> Result<Cow<'_, str>> {
    str::from_utf8(cell).map(Cow::from).map_err(|_| {
        let text = excerpt(&String::from_utf8_lossy(cell));
        anyhow!("`{text}` is not UTF-8: save the file as UTF-8")
    })
}
