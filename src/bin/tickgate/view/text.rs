//! Numbers and foreign text, as people read them.

use std::time::Duration;

use jiff::Timestamp;
use num_format::{Locale, ToFormattedString};

/// How many characters of a key or a bad value are shown.
const EXCERPT_CHARS: usize = 60;

/// Units of time with their length in seconds, longest first.
const TIME_UNITS: [(&str, f64); 7] = [
    ("d", 86_400.0),
    ("h", 3_600.0),
    ("min", 60.0),
    ("s", 1.0),
    ("ms", 1e-3),
    ("µs", 1e-6),
    ("ns", 1e-9),
];

/// Whether a character acts on a display: controls, line separators, and the invisible marks that
/// hide or reorder text. All of them are in the basic plane.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

fn escape_active(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().map(|c| if is_active(c) { escape(c) } else { c.into() }).collect()
}

/// `text` with each active character spelled out, such as `\u{1b}`.
pub(crate) fn printable(text: &str) -> String {
    escape_active(text, |c| c.escape_default().to_string())
}

/// The same JSON value, with the active characters that JSON allows in strings escaped too.
pub(crate) fn printable_json(json: &str) -> String {
    escape_active(json, |c| if c == '\n' { c.into() } else { format!("\\u{:04x}", u32::from(c)) })
}

/// The start of a text that may be a megabyte long.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// The same of a line from a file, which need not be UTF-8.
pub(crate) fn quoted(line: &[u8]) -> String {
    excerpt(&String::from_utf8_lossy(line))
}

/// `1,234`
pub(crate) fn count(number: u64) -> String {
    number.to_formatted_string(&Locale::en)
}

/// `1 line`, `1,234 lines`
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `12.3%`, `0.49%`, `0.0010%`: one decimal, or as many as two significant digits need.
pub(crate) fn percent(part: u64, whole: u64) -> String {
    let share = 100.0 * part as f64 / whole.max(1) as f64;
    let decimals = if part == 0 { 1 } else { (1.0 - share.log10().floor()).max(1.0) as usize };
    format!("{share:.decimals$}%")
}

pub(crate) fn key(key: &str) -> String {
    if key.is_empty() { "(no key)".into() } else { excerpt(key) }
}

/// The date of so many nanoseconds since the Unix epoch, unless they are too few to count from there.
pub(crate) fn date(nanos: i64) -> Option<Timestamp> {
    const MARCH_1973: u64 = 100_000_000_000_000_000;
    Timestamp::from_nanosecond(nanos.into()).ok().filter(|_| nanos.unsigned_abs() >= MARCH_1973)
}

/// `2024-03-14T21:05:07.25Z`, `0.25 s`
pub(crate) fn stamp(nanos: i64) -> String {
    date(nanos).map_or_else(|| format!("{} s", nanos as f64 / 1e9), |date| date.to_string())
}

/// Three significant digits: `0.25`, `12.3`, `45.6k`, `789M`.
pub(crate) fn rounded(value: f64) -> String {
    let scales = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)];
    let (suffix, scale) =
        scales.into_iter().find(|&(_, scale)| value >= scale).unwrap_or(("", 1.0));
    format!("{}{suffix}", three_digits(value / scale))
}

fn three_digits(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

/// The longest unit that fits in `span`, and its length in seconds.
pub(crate) fn time_unit(span: Duration) -> (&'static str, f64) {
    TIME_UNITS.into_iter().find(|&(_, unit)| span.as_secs_f64() >= unit).unwrap_or(("s", 1.0))
}

/// `12 ns`, `1.5 s`, `57.3 min`
pub(crate) fn duration(span: Duration) -> String {
    let (name, unit) = time_unit(span);
    format!("{} {name}", three_digits(span.as_secs_f64() / unit))
}
