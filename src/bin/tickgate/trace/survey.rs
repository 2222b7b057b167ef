//! Settles how a file is read, also where its first lines hold no request.
//!
//! A server may write many messages before its first request. Those show neither the format of a
//! request nor its columns, so the lines after them are searched for a better sample.

use anyhow::Result;
use memchr::memmem::Finder;

use super::{
    Options,
    columns::Chosen,
    filter::Relation,
    format::Format,
    known::{MESSAGE_COLUMNS, REQUEST_COLUMNS, REQUEST_SIGNS},
    layout::{HEAD_LINES, Layout},
    lines::{Line, Lines},
    mixture,
    named::Naming,
};

/// The search ends after this many lines or bytes. They stay in memory until they are read again.
const SEARCHED_LINES: usize = 100_000;
const SEARCHED_BYTES: usize = 32 << 20;

/// How a file is read.
pub(super) struct Survey {
    pub(super) layout: Layout,
    pub(super) chosen: Chosen,
    /// Says that the file seems to mix kinds of line.
    pub(super) warning: Option<String>,
}

/// What a sample has shown, from the least to the most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Evidence {
    /// It cannot be read, or only as a table with no header, as almost any text can.
    Nothing,
    /// It has named columns, but none that is particular to a request.
    Columns,
    Requests,
    /// It is from a known server, whose requests can be told from its other lines.
    Server,
}

impl Survey {
    /// Gives the lines of data in `head`, and all that it has read after them, back to `lines`.
    pub(super) fn new(head: &[Line], lines: &mut Lines, options: &Options) -> Result<Self> {
        let mut best = Self::of_sample(head, lines.is_array, options);
        let (mut later, mut best_sample) = (Vec::new(), Vec::new());
        if head.len() == HEAD_LINES && best.as_ref().map_or(true, Self::may_miss_requests) {
            later = match read_ahead(lines) {
                Ok(later) => later,
                // The fault that comes first in the file is the one reported.
                Err(fault) => return best.and(Err(fault)),
            };
            for sign in signs(options) {
                let sample = lines_with(sign, &later);
                if sample.is_empty() {
                    continue;
                }
                let Ok(found) = Self::of_sample(&sample, lines.is_array, options) else { continue };
                let to_beat = best.as_ref().map_or(Evidence::Nothing, Self::evidence);
                // A header belongs at the top, so one that is found further down is a row of data.
                if found.layout.data == 0 && found.evidence() > to_beat {
                    (best, best_sample) = (Ok(found), sample);
                }
            }
        }
        let mut survey = best?;
        let data = &head[survey.layout.data..];
        let sample = [data, &best_sample].concat();
        survey.warning = mixture::warning(&mut survey.layout, &survey.chosen, &sample);
        lines.give_back(data.iter().cloned().chain(later));
        Ok(survey)
    }

    fn of_sample(sample: &[Line], is_array: bool, options: &Options) -> Result<Self> {
        let layout = Layout::find(sample, is_array, options)?;
        let chosen = layout.columns.choose(options)?;
        Ok(Self { layout, chosen, warning: None })
    }

    fn evidence(&self) -> Evidence {
        if !self.chosen.marks.is_empty() || self.layout.request_start.is_some() {
            Evidence::Server
        } else if self.layout.is_bare_table {
            Evidence::Nothing
        } else if self.layout.columns.with_names(&REQUEST_COLUMNS).is_empty() {
            Evidence::Columns
        } else {
            Evidence::Requests
        }
    }

    fn may_miss_requests(&self) -> bool {
        if self.evidence() == Evidence::Server {
            return false;
        }
        let has_messages = !self.layout.columns.with_names(&MESSAGE_COLUMNS).is_empty();
        match &self.layout.format {
            Format::Pattern(_) => false,
            Format::Delimited { .. } => self.layout.is_bare_table,
            Format::Json(_) => has_messages,
            Format::Named(log) => match log.naming {
                Naming::Header(_) => false,
                Naming::Pairs(_) => has_messages,
                // A collector has put the time there, and may have gathered several programs' lines.
                Naming::TimedPairs => true,
            },
        }
    }
}

fn read_ahead(lines: &mut Lines) -> Result<Vec<Line>> {
    let (mut later, mut bytes) = (Vec::new(), 0);
    while later.len() < SEARCHED_LINES && bytes < SEARCHED_BYTES {
        let mut line = Line::default();
        if !lines.read(&mut line)? {
            break;
        }
        bytes += line.text.len();
        later.push(line);
    }
    Ok(later)
}

/// Texts that a request may have and a message may lack: the usual ones, then what the user named.
fn signs(options: &Options) -> Vec<&str> {
    let mut signs = REQUEST_SIGNS.to_vec();
    for condition in &options.conditions {
        if condition.relation == Relation::Is && !condition.value.is_empty() {
            signs.push(&condition.value);
        }
        signs.push(&condition.column);
    }
    for view in &options.views {
        signs.extend(view.key.as_deref());
        signs.extend(view.cost.as_deref());
    }
    signs
}

fn lines_with(sign: &str, lines: &[Line]) -> Vec<Line> {
    let finder = Finder::new(sign);
    let has_sign = |line: &&Line| finder.find(&line.text).is_some() && !line.is_blank();
    lines.iter().filter(has_sign).take(HEAD_LINES).cloned().collect()
}
