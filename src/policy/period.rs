//! The period of a rate, as text such as `s`, `30min` or `2 weeks`.

use std::time::Duration;

use super::{
    PolicyError,
    decimal::{decimal_text, parse_decimal},
    error::bad,
};

/// A millisecond, in nanoseconds.
const MILLI: u128 = 1_000_000;

#[derive(Clone, Copy)]
struct PeriodUnit {
    nanos: u128,
    /// The spellings that are read. The first is the one that is written.
    names: &'static [&'static str],
}

/// The units that are both read and written, longest first.
const UNITS: [PeriodUnit; 5] = [
    PeriodUnit { nanos: 86_400_000 * MILLI, names: &["d", "day", "days"] },
    PeriodUnit { nanos: 3_600_000 * MILLI, names: &["h", "hr", "hrs", "hour", "hours"] },
    PeriodUnit { nanos: 60_000 * MILLI, names: &["min", "m", "mins", "minute", "minutes"] },
    PeriodUnit { nanos: 1_000 * MILLI, names: &["s", "sec", "secs", "second", "seconds"] },
    PeriodUnit { nanos: MILLI, names: &["ms", "msec", "millis", "millisecond", "milliseconds"] },
];

/// A week is read and never written, so that `7d` stays as it is.
const WEEK: PeriodUnit =
    PeriodUnit { nanos: 7 * UNITS[0].nanos, names: &["w", "wk", "wks", "week", "weeks"] };

/// Writes `period` in the longest unit that divides it, or else as a fraction of milliseconds.
pub(super) fn period_text(period: Duration) -> String {
    let nanos = period.as_nanos();
    if nanos == 0 {
        return "0s".to_owned();
    }
    match UNITS.iter().find(|unit| nanos.is_multiple_of(unit.nanos)) {
        Some(unit) if nanos == unit.nanos => unit.names[0].to_owned(),
        Some(unit) => format!("{}{}", nanos / unit.nanos, unit.names[0]),
        None => format!("{}ms", decimal_text(nanos, MILLI.ilog10())),
    }
}

/// Reads a unit of time, with an optional count before it.
pub(super) fn parse_period(text: &str) -> Result<Duration, PolicyError> {
    let (count, name) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let name = name.to_lowercase();
    let mut units = UNITS.into_iter().chain([WEEK]);
    let Some(unit) = units.find(|unit| unit.names.contains(&name.as_str())) else {
        return Err(match name.trim_end_matches('s') {
            "mo" | "month" => bad(
                text,
                "has no one length: use days, such as `30d`, or one `month` in a fixed-window",
            ),
            "y" | "yr" | "year" => bad(text, "has no one length: use days, such as `365d`"),
            _ => bad(text, "is not a period: use ms, s, min, h, d or week, such as `s` or `30s`"),
        });
    };
    let count = parse_decimal(if count.is_empty() { "1" } else { count.trim() })?;
    let scaled = u128::from(count.digits) * unit.nanos;
    let scale = u128::from(count.scale());
    if scaled % scale != 0 {
        return Err(bad(text, "is finer than a nanosecond: round it"));
    }
    u64::try_from(scaled / scale)
        .map(Duration::from_nanos)
        .map_err(|_| bad(text, "is out of range: use 1 ms to 366 days"))
}
