//! Lines that are described as in nginx's `log_format`: text, with `$name` for each field.
//!
//! A field ends at the text that follows it. Nothing is tried twice, so a match is one pass over the line.

use std::{iter, ops::Range, str::FromStr};

use anyhow::{Context, Error, Result, bail, ensure};
use memchr::{memchr, memchr2};

use super::limits;

/// It bounds the time that each byte of a line can take.
const MAX_TEXT_BYTES: usize = 64;

/// Which of a line's fields.
pub(super) type Slot = usize;

#[derive(Clone)]
enum Token {
    /// A space stands for any run of spaces and tabs.
    Text(Vec<u8>),
    Field(Field),
    /// `$?`: a line may stop matching anywhere after this.
    Optional,
}

#[derive(Clone)]
struct Field {
    slot: Option<Slot>,
    kind: Kind,
    /// How many words it has before the one in which it may end.
    more_words: usize,
    end: End,
}

#[derive(Clone, Copy)]
enum Kind {
    Any,
    Word,
    Number,
    Time,
}

#[derive(Clone)]
enum End {
    Before(Vec<u8>),
    Word,
    Quote,
    Line,
}

/// Several spellings of one format, and the fields of the line that was split last.
#[derive(Clone, Default)]
pub(super) struct Pattern {
    pub(super) names: Vec<String>,
    spellings: Vec<Vec<Token>>,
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

    fn compile(&mut self, text: &str) -> Result<Vec<Token>> {
        let (mut tokens, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let (text, after) = rest.split_at(rest.find('$').unwrap_or(rest.len()));
            if !text.is_empty() {
                ensure!(
                    text.len() <= MAX_TEXT_BYTES,
                    "over {MAX_TEXT_BYTES} bytes have no field: add $_"
                );
                let mut text = text.replace("\\t", " ").replace('\t', " ").into_bytes();
                text.dedup_by(|one, other| (*one, *other) == (b' ', b' '));
                tokens.push(Token::Text(text));
            }
            rest = match after.strip_prefix('$') {
                Some(field) => self.compile_field(field, &mut tokens)?,
                None => "",
            };
        }
        let mut is_optional = false;
        for index in 0..tokens.len() {
            let (token, later) = tokens[index..].split_first_mut().expect("the index is inside");
            match (token, later.first()) {
                (Token::Optional, _) => is_optional = true,
                (Token::Field(_), Some(Token::Field(_))) => {
                    bail!("two fields have nothing between them: make them one")
                }
                (Token::Field(field), Some(Token::Text(text))) => {
                    field.end = match text[..] {
                        [b' '] => End::Word,
                        [b' ', ..] if is_optional => End::Word,
                        [b'"', ..] if is_optional => End::Quote,
                        _ => End::Before(text.clone()),
                    };
                }
                _ => {}
            }
        }
        Ok(tokens)
    }

    /// Compiles the field that `text` starts with, after its `$`, and returns the rest.
    fn compile_field<'a>(&mut self, text: &'a str, tokens: &mut Vec<Token>) -> Result<&'a str> {
        if let Some(rest) = text.strip_prefix('?') {
            tokens.push(Token::Optional);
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
        if let [.., Token::Field(last), Token::Text(between)] = &mut tokens[..]
            && slot.is_some_and(|_| last.slot == slot && between == b" ")
        {
            last.more_words += 1;
            tokens.pop();
            return Ok(rest);
        }
        let more_words = usize::from(name == "time_local");
        let end = if name == "line" { End::Line } else { End::Word };
        tokens.push(Token::Field(Field { slot, kind, more_words, end }));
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
        for tokens in &mut self.spellings {
            let last_needed = tokens.iter().rposition(|token| match token {
                Token::Optional => true,
                Token::Field(field) => field.slot.is_some_and(&is_wanted),
                Token::Text(_) => false,
            });
            if tokens.iter().any(|token| matches!(token, Token::Optional)) {
                tokens.truncate(last_needed.map_or(0, |last| last + 1));
            }
        }
    }

    /// Returns whether `line` matches. What follows the pattern's end is ignored.
    pub(super) fn split(&mut self, line: &[u8]) -> bool {
        let Self { spellings, spans, .. } = self;
        spellings.iter().any(|tokens| {
            spans.fill(0..0);
            let (mut at, mut is_optional) = (spaces(line), false);
            let is_whole = tokens.iter().all(|token| {
                let length = match token {
                    Token::Text(text) => length_of(text, &line[at..]),
                    Token::Field(field) => field.length_in(&line[at..]).inspect(|length| {
                        field.slot.into_iter().for_each(|slot| spans[slot] = at..at + length);
                    }),
                    Token::Optional => {
                        is_optional = true;
                        Some(0)
                    }
                };
                length.inspect(|length| at += length).is_some()
            });
            is_whole || is_optional
        })
    }

    /// Where a field is in the line that matched last. One that it lacks is empty.
    pub(super) fn span(&self, slot: Slot) -> Range<usize> {
        self.spans[slot].clone()
    }
}

impl Field {
    fn length_in(&self, text: &[u8]) -> Option<usize> {
        let start = iter::repeat_n((), self.more_words).fold(0, |at, ()| {
            let end = at + word(&text[at..]);
            end + spaces(&text[end..])
        });
        let rest = &text[start..];
        let length = start
            + match &self.end {
                End::Word => Some(word(rest)).filter(|length| *length > 0)?,
                End::Quote => quote(rest).unwrap_or(rest.len()),
                End::Line => rest.len(),
                End::Before(next) => find(next, rest)?,
            };
        let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'"');
        let fits = match self.kind {
            Kind::Any => true,
            Kind::Time => memchr(b']', &text[..length]).is_none(),
            Kind::Word => length > 0 && !text[..length].iter().any(is_space),
            Kind::Number => length > 0 && text[..length].iter().all(is_digit),
        };
        fits.then_some(length)
    }
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn spaces(text: &[u8]) -> usize {
    text.iter().take_while(|byte| is_space(byte)).count()
}

/// The length of the word that `text` starts with. In quotes, it may have spaces and doubled quotes.
pub(super) fn word(text: &[u8]) -> usize {
    let mut quoted = 0;
    while let Some(inside) = text[quoted..].strip_prefix(b"\"").and_then(quote) {
        quoted += inside + 2;
    }
    quoted + text[quoted..].iter().take_while(|byte| !is_space(byte)).count()
}

/// The first quote that has no backslash before it.
fn quote(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// The length of `wanted` at the start of `text`.
fn length_of(wanted: &[u8], text: &[u8]) -> Option<usize> {
    wanted.iter().try_fold(0, |at, &byte| match byte {
        b' ' => Some(at + spaces(&text[at..])).filter(|end| *end > at),
        _ => (text.get(at) == Some(&byte)).then_some(at + 1),
    })
}

fn find(wanted: &[u8], text: &[u8]) -> Option<usize> {
    // A mark is rarer than the space before it.
    let (is_spaced, wanted) =
        wanted.strip_prefix(b" ").map_or((false, wanted), |rest| (true, rest));
    let mut at = 0;
    loop {
        at += if wanted[0] == b'"' { quote(&text[at..]) } else { memchr(wanted[0], &text[at..]) }?;
        let before = text[..at].iter().rev().take_while(|byte| is_spaced && is_space(byte)).count();
        if is_spaced == (before > 0) && length_of(wanted, &text[at..]).is_some() {
            return Some(at - before);
        }
        at += 1;
    }
}
