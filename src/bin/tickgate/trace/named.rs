//! Logs that name their own fields: beside each value, or in a line above them.

use std::{borrow::Cow, iter};

use anyhow::{Result, ensure};

use super::{format::MISFIT, limits, pattern, pattern::Slot, time};

#[derive(Clone, Copy)]
pub(super) enum Naming {
    /// This mark stands between each name and its value.
    Pairs(u8),
    /// The first word is the time, and pairs with `=` follow. Other words, such as a host, are ignored.
    TimedPairs,
    /// The names follow this, in any letter case.
    Header(&'static str),
}

#[derive(Clone)]
pub(super) struct Named {
    pub(super) naming: Naming,
    /// With none, spaces separate the fields, and one that has spaces is in quotes.
    separator: Option<u8>,
    /// Spaces may separate a header's names where tabs separate the values, as in CloudFront's logs.
    has_spaced_header: bool,
    /// No line of data has followed the latest such header yet.
    is_separator_open: bool,
    pub(super) names: Vec<String>,
    /// The fields of a line, as the latest header has them.
    order: Vec<Slot>,
}

impl Named {
    /// It has the names in all pairs of `lines`, if the first has several, or those of the first header.
    pub(super) fn new(naming: Naming, tabs: bool, lines: &[Cow<'_, [u8]>]) -> Option<Self> {
        let separator = tabs.then_some(b'\t');
        let mut log = Self {
            naming,
            separator,
            has_spaced_header: !tabs,
            is_separator_open: false,
            names: Vec::new(),
            order: Vec::new(),
        };
        if let Naming::Header(_) = naming {
            lines.iter().find(|line| log.obeys(line) && !log.names.is_empty())?;
            return Some(log);
        }
        let mut names = log.fields(&lines[0]).filter(|(name, _)| !name.is_empty());
        if let Naming::TimedPairs = naming {
            names.next().filter(|(_, time)| str::from_utf8(time).is_ok_and(time::is_evident))?;
        }
        names.nth(1)?;
        let logged = Vec::from_iter(lines.iter().filter(|line| log.check(line).is_ok()));
        let pairs = logged.into_iter().flat_map(|line| log.fields(line).take(limits::COLUMNS));
        for (name, _) in Vec::from_iter(pairs.filter(|(name, _)| !name.is_empty())) {
            log.slot(name);
        }
        Some(log)
    }

    fn slot(&mut self, name: &[u8]) -> Slot {
        let name = String::from_utf8_lossy(name);
        let slot = self.names.iter().position(|known| *known == name).unwrap_or(self.names.len());
        if slot == self.names.len() && slot < limits::COLUMNS {
            self.names.push(name.into());
        }
        slot
    }

    /// Returns whether `line` is a directive and no request. A server that restarts may change its fields.
    pub(super) fn obeys(&mut self, line: &[u8]) -> bool {
        let Naming::Header(header) = self.naming else { return false };
        let (start, mut names) = line.split_at(header.len().min(line.len()));
        // `#Fields: a,b` heads a table.
        let is_table = names.contains(&b',') && line.get("#Fields".len()) == Some(&b':');
        if start.eq_ignore_ascii_case(header.as_bytes()) && !is_table {
            if self.has_spaced_header {
                (self.separator, self.is_separator_open) = (None, true);
            } else if let [separator, rest @ ..] = names {
                // The header shows which separator the lines have.
                (self.separator, names) = (Some(*separator), rest);
            }
            let names = Vec::from_iter(self.fields(names).take(limits::COLUMNS));
            self.order = names.iter().map(|(_, name)| self.slot(name)).collect();
        }
        line.starts_with(b"#")
    }

    /// Each name, which is empty but in a pair, and its value.
    fn fields<'a>(&self, line: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let (naming, separator, mut rest) = (self.naming, self.separator, line);
        let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.@".contains(byte);
        iter::from_fn(move || {
            let text = if separator.is_some() { rest } else { rest.trim_ascii_start() };
            text.first()?;
            let length = text.iter().take_while(is_in_name).count();
            let (name, text) = match naming {
                Naming::TimedPairs if rest.len() == line.len() => (&b"time"[..], text),
                Naming::TimedPairs if length > 0 && text.get(length) == Some(&b'=') => {
                    (&text[..length], &text[length + 1..])
                }
                Naming::Pairs(mark) if length > 0 && text.get(length) == Some(&mark) => {
                    (&text[..length], &text[length + 1..])
                }
                _ => (&text[..0], text),
            };
            let value = match separator {
                Some(separator) => text.split(|&byte| byte == separator).next()?,
                None => &text[..pattern::word(text)],
            };
            rest = text.get(value.len() + 1..).unwrap_or_default();
            let unquoted = value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\""));
            Some((name, unquoted.unwrap_or(value)))
        })
    }

    /// Where tabs alone give a line the fields of its header, a space is part of a value.
    fn settle_separator(&mut self, line: &[u8]) {
        self.is_separator_open = false;
        self.separator = Some(b'\t');
        if self.fields(line).count() != self.order.len() {
            self.separator = None;
        }
    }

    pub(super) fn check(&mut self, line: &[u8]) -> Result<()> {
        if self.is_separator_open {
            self.settle_separator(line);
        }
        let mut fields = self.fields(line);
        if let Naming::TimedPairs = self.naming {
            ensure!(fields.skip(1).any(|(name, _)| !name.is_empty()), MISFIT);
            return Ok(());
        }
        if let Naming::Pairs(_) = self.naming {
            ensure!(fields.next().is_some_and(|(name, _)| !name.is_empty()), MISFIT);
            return Ok(());
        }
        // With one more or less, some would be in the wrong column.
        let (found, named) = (fields.count(), self.order.len());
        ensure!(found == named, "it has {found} fields where the header names {named}");
        Ok(())
    }

    /// One that is missing is empty.
    pub(super) fn get<'a>(&self, line: &'a [u8], slot: Slot) -> &'a [u8] {
        let mut fields = self.fields(line);
        let field = match self.naming {
            Naming::Pairs(_) | Naming::TimedPairs => {
                fields.find(|(name, _)| *name == self.names[slot].as_bytes())
            }
            Naming::Header(_) => fields.zip(&self.order).find(|it| *it.1 == slot).map(|it| it.0),
        };
        field.map_or(&[], |(_, value)| value)
    }
}
