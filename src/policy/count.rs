//! Numbers in a policy's text, with the multipliers and nouns that people put after them.

use super::{
    PolicyError,
    decimal::{Decimal, parse_decimal, too_large},
    error::bad,
};

/// The prefixes that multiply a number, in lower case. The longest come first, so that `ki` is not
/// read as `k`.
const MULTIPLIERS: [(&str, u64); 8] = [
    ("ki", 1 << 10),
    ("mi", 1 << 20),
    ("gi", 1 << 30),
    ("ti", 1 << 40),
    ("k", 1_000),
    ("m", 1_000_000),
    ("g", 1_000_000_000),
    ("t", 1_000_000_000_000),
];

/// What is counted, in the singular. Any other word might change the number, as `million` would.
const NOUNS: [&str; 17] = [
    "r",
    "req",
    "request",
    "q",
    "query",
    "querie",
    "call",
    "hit",
    "op",
    "operation",
    "event",
    "msg",
    "message",
    "token",
    "unit",
    "time",
    "byte",
];

fn is_noun(word: &str) -> bool {
    let word = word.to_lowercase();
    word.is_empty() || NOUNS.contains(&word.strip_suffix('s').unwrap_or(&word))
}

/// Reads a number such as `10`, `1.5k`, `10 MiB` or `100 requests`.
pub(super) fn parse_count(text: &str) -> Result<Decimal, PolicyError> {
    let (number, words) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    if words.contains(|c: char| !c.is_alphabetic() && c != ' ') {
        return parse_decimal(text);
    }
    let Decimal { digits, mut places } = parse_decimal(number.trim())?;
    let mut digits = u128::from(digits) * u128::from(multiplier_in(words)?);
    // A `Decimal` has no trailing zero after the point.
    while places > 0 && digits.is_multiple_of(10) {
        digits /= 10;
        places -= 1;
    }
    let digits = digits.try_into().map_err(|_| too_large(text))?;
    Ok(Decimal { digits, places })
}

/// What the `words` after a number multiply it by.
fn multiplier_in(words: &str) -> Result<u64, PolicyError> {
    if is_noun(words) {
        return Ok(1);
    }
    let starts_with = |prefix: &str| {
        words.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    let (prefix, multiplier) =
        MULTIPLIERS.into_iter().find(|(prefix, _)| starts_with(prefix)).unwrap_or(("", 1));
    let noun = words[prefix.len()..].trim();
    if noun == "b" || ["bit", "bits"].contains(&&*noun.to_lowercase()) {
        return Err(bad(
            words,
            "is in bits, and a unit is a byte: divide by 8, and write `B`, as in `MB`",
        ));
    }
    if words == "m" {
        return Err(bad(words, "could be milli or million: write `M`, or a decimal such as `0.5`"));
    }
    if noun == "B" || is_noun(noun) {
        return Ok(multiplier);
    }
    Err(bad(
        words,
        "is not known: after a number, write nothing, `k`, `M`, `MB`, `MiB` or `requests`",
    ))
}
