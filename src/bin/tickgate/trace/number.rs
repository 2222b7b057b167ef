//! Exact decimal numbers, as programs and spreadsheets write them.

use anyhow::{Context, Result, ensure};
use rust_decimal::{Decimal, prelude::ToPrimitive};

use super::Units;
use crate::view::text::excerpt;

/// What may stand between thousands and means nothing else.
const GROUP_MARKS: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\''];

/// Takes a decimal point or a decimal comma, an exponent, and spaces between thousands.
pub(super) fn decimal(text: &str) -> Option<Decimal> {
    if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return text.parse().ok();
    }
    let is_group = |group: &str| group.bytes().take_while(u8::is_ascii_digit).count() == 3;
    // Most text that gets here is a time of day, which the first test turns away cheaply.
    if text.bytes().any(|byte| byte == b':') || !text.split(GROUP_MARKS).skip(1).all(is_group) {
        return None;
    }
    let text = text.replace(GROUP_MARKS, "").replace(',', ".");
    if text.contains(['e', 'E']) { Decimal::from_scientific(&text).ok() } else { text.parse().ok() }
}

pub(super) fn cost(text: &str) -> Result<Units> {
    if let Ok(units) = text.parse() {
        return Ok(units);
    }
    ensure!(!text.is_empty(), "the cost is missing");
    ensure!(
        !may_mark_thousands(text),
        "the cost `{text}` is ambiguous, because its mark may be for thousands or for decimals: \
         write costs with digits only"
    );
    let whole = decimal(text).filter(|number| number.is_integer());
    whole.and_then(|number| number.to_u64()).with_context(|| {
        format!("the cost `{}` is not a whole number from 0 to 2^64 - 1", excerpt(text))
    })
}

/// `1,500` or `12.000`
fn may_mark_thousands(text: &str) -> bool {
    text.split_once([',', '.']).is_some_and(|(before, after)| {
        let digits = before.bytes().chain(after.bytes()).all(|byte| byte.is_ascii_digit());
        digits && (1..=3).contains(&before.len()) && !before.starts_with('0') && after.len() == 3
    })
}
