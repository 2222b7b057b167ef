//! Exact decimal numbers, and their text.

use super::{PolicyError, error::bad};

/// An exact decimal: `digits / 10^places`, with no trailing zero after the point.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Decimal {
    pub(super) digits: u64,
    pub(super) places: u32,
}

impl Decimal {
    /// This keeps a rate's denominator below 2^85, so that products with a limit fit in 128 bits.
    pub(super) const MAX_PLACES: u32 = 9;

    /// The number that `digits` is divided by.
    pub(super) fn scale(self) -> u64 {
        10u64.pow(self.places)
    }
}

/// Reads a number such as `10`, `1_000` or `0.5`.
pub(super) fn parse_decimal(text: &str) -> Result<Decimal, PolicyError> {
    let is_digits = |part: &str| {
        part.split('_').all(|run| !run.is_empty() && run.bytes().all(|b| b.is_ascii_digit()))
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    if !is_digits(whole) || !is_digits(fraction) {
        let why =
            if text.contains(',') { " (a comma could mark thousands or decimals)" } else { "" };
        let problem =
            format!("is not a positive number{why}: write it like `10`, `1_000` or `0.5`");
        return Err(bad(text, &problem));
    }
    let fraction = fraction.replace('_', "");
    let fraction = fraction.trim_end_matches('0');
    let places = fraction.len() as u32;
    if places > Decimal::MAX_PLACES {
        return Err(bad(text, "has too many decimal places: use at most 9"));
    }
    let digits = (whole.replace('_', "") + fraction).parse().map_err(|_| too_large(text))?;
    Ok(Decimal { digits, places })
}

pub(super) fn too_large(text: &str) -> PolicyError {
    bad(text, "is too large: use at most 19 digits")
}

/// Writes `digits / 10^places`, without trailing zeros.
pub(super) fn decimal_text(digits: u128, places: u32) -> String {
    let scale = 10u128.pow(places);
    let text = format!("{}.{:02$}", digits / scale, digits % scale, places as usize);
    text.trim_end_matches('0').trim_end_matches('.').into()
}
