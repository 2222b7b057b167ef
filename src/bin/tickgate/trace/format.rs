//! Takes a line out of its wrappers, and splits it into fields.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use super::{
    delimited::Splitter,
    json,
    named::Named,
    pattern::{Pattern, Slot},
};

/// What a collector or a tool has put around each line.
pub(super) enum Wrapper {
    /// Its last field is the line.
    Prefix(Pattern),
    Member(&'static str),
}

impl Wrapper {
    pub(super) fn open<'a>(&mut self, line: Cow<'a, [u8]>) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Prefix(pattern) => {
                let span = pattern.split(&line).then(|| pattern.span(0))?;
                Some(match line {
                    Cow::Borrowed(line) => line[span].into(),
                    Cow::Owned(line) => line[span].to_vec().into(),
                })
            }
            Self::Member(name) => {
                let mut inner = json::string_in(&line, name)?;
                inner.truncate(inner.trim_end().len());
                Some(inner.into_bytes().into())
            }
        }
    }
}

pub(super) enum Format {
    Delimited { splitter: Box<Splitter>, width: usize },
    Json(Vec<json::Path>),
    Named(Named),
    Pattern(Pattern),
}

/// The fields of one line.
pub(super) enum Fields<'a> {
    Delimited(&'a Splitter),
    Json(json::Object<'a>, &'a [json::Path]),
    Named(&'a [u8], &'a Named),
    Pattern(&'a [u8], &'a Pattern),
}

impl Format {
    /// Those of a log's fields.
    pub(super) fn names(&self) -> &[String] {
        match self {
            Self::Delimited { .. } | Self::Json(_) => &[],
            Self::Named(Named { names, .. }) | Self::Pattern(Pattern { names, .. }) => names,
        }
    }

    /// A delimited row may span lines, so its splitter must have been given it.
    pub(super) fn split<'a>(&'a mut self, line: &'a [u8]) -> Result<Fields<'a>> {
        Ok(match self {
            Self::Delimited { splitter, width } => {
                splitter.check_width(*width)?;
                Fields::Delimited(splitter)
            }
            Self::Json(paths) => Fields::Json(json::Object::parse(line)?, paths),
            Self::Named(log) => log.check(line).map(|()| Fields::Named(line, log))?,
            Self::Pattern(pattern) => {
                ensure!(pattern.split(line), MISFIT);
                Fields::Pattern(line, pattern)
            }
        })
    }
}

pub(super) const MISFIT: &str = "it is not in the log format of the other lines";

impl<'a> Fields<'a> {
    #[inline]
    pub(super) fn get(&self, slot: Slot) -> Result<Cow<'a, [u8]>> {
        Ok(match *self {
            Self::Delimited(splitter) => {
                ensure!(slot < splitter.len(), "it is too short to have a column {}", slot + 1);
                splitter.field(slot).into()
            }
            Self::Json(ref object, paths) => match object.get(&paths[slot])? {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            },
            Self::Named(line, log) => log.get(line, slot).into(),
            Self::Pattern(line, pattern) => line[pattern.span(slot)].into(),
        })
    }
}
