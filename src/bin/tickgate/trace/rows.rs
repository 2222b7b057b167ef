//! Picks the chosen cells out of each row, and hands them on in batches.

use std::{borrow::Cow, sync::mpsc::SyncSender};

use anyhow::{Error, Result, anyhow};

use super::{
    columns::Chosen,
    format::{Fields, Format, MISFIT},
    layout::Layout,
    lines::{Line, Lines},
};
use crate::view::text::quoted;

/// A batch goes when it has either. That is enough for the hand-over to cost nothing, and little
/// enough to stay in the cache.
const BATCH_ROWS: usize = 2_048;
const BATCH_BYTES: usize = 128 << 10;

pub(super) struct Batch {
    /// All the cells, end to end.
    text: String,
    /// Where each starts, and where the last ends.
    edges: Vec<usize>,
    rows: Vec<(Place, Result<usize, Unread>)>,
}

pub(super) type Row<'a> = Result<Cells<'a>, Unread>;

/// Why a row gives no request.
pub(super) enum Unread {
    Bad(Error),
    /// It is a server's message about something else, which starts so.
    Message(String),
    /// `--where` leaves it out, for this reason.
    Unwanted(String),
}

impl From<Error> for Unread {
    fn from(error: Error) -> Self {
        Self::Bad(error)
    }
}

/// The line on which a row starts.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) line: u64,
    /// See [`Line::is_cut`].
    pub(super) is_cut: bool,
}

/// One row's values of the chosen columns.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    text: &'a str,
    edges: &'a [usize],
}

impl<'a> Cells<'a> {
    pub(super) fn get(self, index: usize) -> &'a str {
        &self.text[self.edges[index]..self.edges[index + 1]]
    }
}

impl Batch {
    pub(super) fn visit(self, mut visit: impl FnMut(Place, Row<'_>) -> Result<()>) -> Result<()> {
        let Self { text, edges, rows } = self;
        rows.into_iter().try_for_each(|(place, first)| {
            visit(place, first.map(|first| Cells { text: &text, edges: &edges[first..] }))
        })
    }

    /// Returns whether more rows may follow.
    fn fill(&mut self, lines: &mut Lines, layout: &mut Layout, chosen: &Chosen) -> Result<bool> {
        let mut line = Line::default();
        while self.rows.len() < BATCH_ROWS && self.text.len() < BATCH_BYTES {
            if !lines.read(&mut line)? {
                return Ok(false);
            }
            if line.is_blank() {
                continue;
            }
            if let Format::Delimited { splitter, .. } = &mut layout.format {
                splitter.split(&line, lines)?;
            } else if let Format::Named(log) = &mut layout.format
                && log.obeys(&line.text)
            {
                continue;
            }
            let mut wrappers = layout.wrappers.iter_mut();
            let inner =
                wrappers.try_fold(Cow::from(&line.text), |text, wrapper| wrapper.open(text));
            let first = match inner {
                Some(inner) if inner.is_empty() => continue,
                Some(inner) => self.pick(layout, &inner, chosen),
                None => Err(anyhow!(MISFIT).into()),
            };
            self.rows.push((Place { line: line.number, is_cut: line.is_cut }, first));
        }
        Ok(true)
    }

    /// Returns the index of the row's first cell.
    fn pick(&mut self, layout: &mut Layout, line: &[u8], chosen: &Chosen) -> Result<usize, Unread> {
        let (message, first) = (|| Unread::Message(quoted(line)), self.edges.len() - 1);
        let fields = match layout.format.split(line) {
            Ok(fields) => fields,
            Err(bad) => {
                // Rows of a kind that is left out may be wider than the others.
                if let Format::Delimited { splitter, .. } = &layout.format
                    && let Some(reason) = chosen.filter.objection(&Fields::Delimited(splitter))
                {
                    return Err(Unread::Unwanted(reason));
                }
                return Err(if layout.is_message(line) { message() } else { bad.into() });
            }
        };
        for &(slot, start) in &chosen.marks {
            let value = fields.get(slot)?;
            if value.is_empty() || !value.starts_with(start.as_bytes()) {
                return Err(message());
            }
        }
        if let Some(reason) = chosen.filter.objection(&fields) {
            return Err(Unread::Unwanted(reason));
        }
        for column in &chosen.columns {
            self.text.push_str(column.part.of(&fields.get(column.slot)?)?);
            self.edges.push(self.text.len());
        }
        Ok(first)
    }
}

/// Sends every row, until the input ends or fails, or the receiver has gone.
pub(super) fn send_all(
    lines: &mut Lines,
    layout: &mut Layout,
    chosen: &Chosen,
    sender: SyncSender<Batch>,
) -> Result<()> {
    if let Format::Pattern(pattern) = &mut layout.format {
        let is_chosen = |slot| chosen.columns.iter().any(|column| column.slot == slot);
        pattern.shorten(|slot| is_chosen(slot) || chosen.filter.reads(slot));
    }
    loop {
        let mut batch = Batch { text: String::new(), edges: vec![0], rows: Vec::new() };
        // The rows before a failure are sent too, so that the first fault is the one reported.
        let more = batch.fill(lines, layout, chosen);
        if sender.send(batch).is_err() || !more? {
            return Ok(());
        }
    }
}
