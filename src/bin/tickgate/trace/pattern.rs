//! Lines that are described as in nginx's `log_format`: text, with `$name` for each field.
//!
//! A field ends at the text that follows it. Nothing is tried twice, so a match is one pass over the line.

use std::{ops::Range, str::FromStr};

use anyhow::{Context, Error, Result, ensure};

use super::limits;

/// It bounds the time that each byte of a line can take.
const MAX_TEXT_BYTES: usize = 64;

/// Which of a line's fields.
pub(super) type Slot = usize;

/// A field, and the text that follows it.
#[derive(Clone, Default)]
struct Step {
    slot: Option<Slot>,
    kind: Kind,
    /// How many words it has before the one in which it may end.
    more_words: usize,
    end: End,
    /// A space stands for any run of spaces and tabs.
    text: Vec<u8>,
    /// It comes after `$?`, so a line may stop matching here.
    is_optional: bool,
}

#[derive(Clone, Copy, Default)]
enum Kind {
    #[default]
    Any,
    Word,
    Number,
    Time,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum End {
    /// There is only the text.
    #[default]
    NoField,
    BeforeMark(u8),
    BeforeText,
    Word,
    Quote,
    Line,
}

/// Several spellings of one format, and the fields of the line that was split last.
#[derive(Clone, Default)]
pub(super) struct Pattern {
    pub(super) names: Vec<String>,
    spellings: Vec<Vec<Step>>,
    spans: Vec<Range<usize>>,
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pattern = Self::new(&[text])?;
        ensure!(
            !pattern.names.is_empty(),
            "it has no field: write each as $name, as in '$client [$time] \"$request\"'. \
             It is no regular expression"
        );
        Ok(pattern)
    }
}

impl Pattern {
    /// The first of the `spellings` that matches a line counts.
    pub(super) fn new(spellings: &[&str]) -> Result<Self> {
        let mut it = Self::default();
        it.spellings = spellings.iter().map(|text| it.compile(text)).collect::<Result<_>>()?;
        it.spans = vec![0..0; it.names.len()];
        Ok(it)
    }

    fn compile(&mut self, text: &str) -> Result<Vec<Step>> {
        let (mut steps, mut rest) = (vec![Step::default()], text.trim());
        loop {
            let (text, after) = rest.split_at(rest.find('$').unwrap_or(rest.len()));
            ensure!(
                text.len() <= MAX_TEXT_BYTES,
                "over {MAX_TEXT_BYTES} bytes have no field: add $_"
            );
            let step = steps.last_mut().expect("there is a first step");
            step.text = text.replace("\\t", " ").replace('\t', " ").into_bytes();
            step.text.dedup_by(|one, other| (*one, *other) == (b' ', b' '));
            step.end = match step.text[..] {
                _ if step.end == End::NoField || text.is_empty() => step.end,
                [b' '] => End::Word,
                [b' ', ..] if step.is_optional => End::Word,
                [b'"', ..] if step.is_optional => End::Quote,
                [mark] if mark != b'"' => End::BeforeMark(mark),
                _ => End::BeforeText,
            };
            let Some(field) = after.strip_prefix('$') else { break };
            rest = self.compile_field(field, &mut steps)?;
        }
        steps.retain(|step| step.end != End::NoField || !step.text.is_empty());
        Ok(steps)
    }

    /// Compiles the field that `text` starts with, after its `$`, and returns the rest.
    fn compile_field<'a>(&mut self, text: &'a str, steps: &mut Vec<Step>) -> Result<&'a str> {
        if let Some(rest) = text.strip_prefix('?') {
            steps.push(Step { is_optional: true, ..Step::default() });
            return Ok(rest);
        }
        let (name, rest) = match text.strip_prefix('{') {
            Some(braced) => braced.split_once('}').context("a `${` is not closed")?,
            None => {
                let end = text.find(|c: char| !c.is_alphanumeric() && c != '_');
                text.split_at(end.unwrap_or(text.len()))
            }
        };
        ensure!(
            !name.is_empty(),
            "a `$` has no name: write each field as $name. It is no regular expression"
        );
        let (slot, kind) = match name {
            "_" => (None, Kind::Any),
            "word" => (None, Kind::Word),
            "number" => (None, Kind::Number),
            "status" => (Some(self.slot(name)?), Kind::Number),
            "time" => (Some(self.slot(name)?), Kind::Time),
            _ => (Some(self.slot(name)?), Kind::Any),
        };
        let last = steps.last_mut().expect("there is a first step");
        let is_apart = last.end == End::NoField || !last.text.is_empty();
        ensure!(is_apart, "two fields have nothing between them: make them one");
        if slot.is_some() && last.slot == slot && last.text == b" " {
            last.more_words += 1;
            return Ok(rest);
        }
        let (more_words, is_optional) = (usize::from(name == "time_local"), last.is_optional);
        let end = if name == "line" { End::Line } else { End::Word };
        steps.push(Step { slot, kind, more_words, end, text: Vec::new(), is_optional });
        Ok(rest)
    }

    fn slot(&mut self, name: &str) -> Result<Slot> {
        if let Some(slot) = self.names.iter().position(|known| known == name) {
            return Ok(slot);
        }
        ensure!(self.names.len() < limits::COLUMNS, "it has more than {} fields", limits::COLUMNS);
        self.names.push(name.into());
        Ok(self.names.len() - 1)
    }

    /// Leaves out the optional fields after the last that `is_wanted`.
    pub(super) fn shorten(&mut self, is_wanted: impl Fn(Slot) -> bool) {
        for steps in &mut self.spellings {
            let is_needed = |step: &Step| !step.is_optional || step.slot.is_some_and(&is_wanted);
            steps.truncate(steps.iter().rposition(is_needed).map_or(0, |last| last + 1));
        }
    }

    /// Returns whether `line` matches. What follows the pattern's end is ignored.
    pub(super) fn split(&mut self, line: &[u8]) -> bool {
        self.spellings.iter().any(|steps| follow(steps, line, &mut self.spans))
    }

    /// Where a field is in the line that matched last. One that it lacks is empty.
    pub(super) fn span(&self, slot: Slot) -> Range<usize> {
        self.spans[slot].clone()
    }
}

/// Returns whether `line` matches.
fn follow(steps: &[Step], line: &[u8], spans: &mut [Range<usize>]) -> bool {
    spans.fill(0..0);
    let mut rest = line.trim_ascii_start();
    for step in steps {
        let Some(length) = step.length_in(rest) else { return step.is_optional };
        if let Some(slot) = step.slot {
            spans[slot] = line.len() - rest.len()..line.len() - rest.len() + length;
        }
        rest = match (&step.text[..], &rest[length..]) {
            // Most fields are one mark apart.
            ([mark], [first, next, ..]) if mark == first && !is_space(next) => &rest[length + 1..],
            (text, rest) => match after(text, rest) {
                Some(rest) => rest,
                None => return step.is_optional,
            },
        };
    }
    true
}

impl Step {
    /// That of the field.
    fn length_in(&self, text: &[u8]) -> Option<usize> {
        let mut rest = text;
        for _ in 0..self.more_words {
            rest = rest[word(rest)..].trim_ascii_start();
        }
        let in_rest = match self.end {
            End::Word => Some(word(rest)).filter(|length| *length > 0)?,
            End::BeforeMark(mark) => first_of([mark], rest)?,
            End::BeforeText => find(&self.text, rest)?,
            End::Quote => quote(rest).unwrap_or(rest.len()),
            End::Line => rest.len(),
            End::NoField => 0,
        };
        let length = text.len() - rest.len() + in_rest;
        let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'"');
        let fits = match self.kind {
            Kind::Any => true,
            Kind::Word if self.end == End::Word => true,
            Kind::Word => length > 0 && first_of(*b" \t", text).is_none_or(|at| at >= length),
            Kind::Time => first_of([b']'], &text[..length]).is_none(),
            Kind::Number => length > 0 && text[..length].iter().all(is_digit),
        };
        fits.then_some(length)
    }
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// The length of the word that `text` starts with. In quotes, it may have spaces and doubled quotes.
#[inline(always)]
pub(super) fn word(text: &[u8]) -> usize {
    let mut quoted = 0;
    while let Some(inside) = text[quoted..].strip_prefix(b"\"").and_then(quote) {
        quoted += inside + 2;
    }
    first_of(*b" \t", &text[quoted..]).map_or(text.len(), |at| quoted + at)
}

/// Fields are short, so looking at 8 bytes at a time in place is faster than a call of `memchr`.
#[inline(always)]
fn first_of<const N: usize>(wanted: [u8; N], text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (chunks, rest) = text.as_chunks();
    for (index, chunk) in chunks.iter().enumerate() {
        // The lowest byte that is zero is the lowest whose top bit the subtraction sets.
        let differences = wanted.map(|byte| u64::from_le_bytes(*chunk) ^ (ONES * u64::from(byte)));
        let found =
            differences.iter().fold(0, |all, it| all | it.wrapping_sub(ONES) & !it) & (ONES << 7);
        if found != 0 {
            return Some(8 * index + found.trailing_zeros() as usize / 8);
        }
    }
    rest.iter()
        .position(|&byte| wanted.map(|it| it == byte) != [false; N])
        .map(|at| 8 * chunks.len() + at)
}

/// The first quote that has no backslash before it.
fn quote(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += first_of([b'"', b'\\'], text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// What follows `wanted` at the start of `text`.
#[inline(always)]
fn after<'a>(wanted: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
    wanted.iter().try_fold(text, |text, &byte| match text.split_first()? {
        (first, rest) if byte == b' ' => is_space(first).then(|| rest.trim_ascii_start()),
        (first, rest) => (*first == byte).then_some(rest),
    })
}

fn find(wanted: &[u8], text: &[u8]) -> Option<usize> {
    // A mark is rarer than the space before it.
    let (is_spaced, wanted) =
        wanted.strip_prefix(b" ").map_or((false, wanted), |rest| (true, rest));
    let mut at = 0;
    loop {
        at += if wanted[0] == b'"' {
            quote(&text[at..])
        } else {
            first_of([wanted[0]], &text[at..])
        }?;
        let before = text[..at].iter().rev().take_while(|byte| is_spaced && is_space(byte)).count();
        if is_spaced == (before > 0) && after(&wanted[1..], &text[at + 1..]).is_some() {
            return Some(at - before);
        }
        at += 1;
    }
}
