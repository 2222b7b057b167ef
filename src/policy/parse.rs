//! A policy from its text, as people type it. Letter case matters only in `b` and `B`, and `m` and `M`.

use std::{str::FromStr, time::Duration};

use super::{
    Algorithm, Edges, NOMINAL_MONTH, Policy, PolicyError, Rate, WindowStart,
    count::{parse_count, parse_decimal},
    rate::Decimal,
    text::{NAMES, PERIODS},
};
use crate::base::Units;

/// Several times the longest canonical text. It bounds what an error message repeats.
const MAX_TEXT_BYTES: usize = 256;

/// What may stand between the algorithm, the rate and the option.
const GAPS: [char; 4] = [' ', ',', ';', ':'];
/// What may stand between a count and its period.
const PER: [&str; 7] = ["/", " per ", " a ", " an ", " each ", " every ", " in "];
/// A week is read and never written, so that `7d` stays as it is.
const WEEK: (u128, &[&str]) = (7 * PERIODS[0].0, &["w", "wk", "wks", "week", "weeks"]);

impl FromStr for Policy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(PolicyError::new(format!(
                "a policy of {} bytes is too long: the limit is {MAX_TEXT_BYTES}",
                text.len()
            )));
        }
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        // The Kelvin sign is the one other letter whose lower case is ASCII.
        parse_policy(&words.replace('\u{212a}', "K")).map_err(|problem| {
            PolicyError::new(format!("invalid policy `{}`: {problem}", words.escape_debug()))
        })
    }
}

pub(super) fn bad(value: &str, problem: &str) -> PolicyError {
    PolicyError::new(format!("`{}` {problem}", value.escape_debug()))
}

/// Splits at the first of `marks`, in any letter case, into what is before it, it, and the rest.
fn split_at_any<'a>(text: &'a str, marks: &[&str]) -> Option<[&'a str; 3]> {
    let lower = text.to_ascii_lowercase();
    let (at, len) = marks.iter().filter_map(|mark| Some((lower.find(mark)?, mark.len()))).min()?;
    Some([&text[..at], &text[at..at + len], &text[at + len..]])
}

fn parse_policy(text: &str) -> Result<Policy, PolicyError> {
    let (algorithm, rest) = split_algorithm(text)?;
    match (algorithm, rest) {
        (Algorithm::Unlimited, "") => return Ok(Policy::unlimited()),
        (Algorithm::Closed, "") => return Ok(Policy::closed()),
        (Algorithm::Unlimited | Algorithm::Closed, _) => {
            return Err(bad(rest, &format!("cannot follow `{algorithm}`: remove it")));
        }
        _ => {}
    }
    if has_several_rates(rest) {
        let fix = "has several rates: give each its own limiter, and join them with `Combined`";
        return Err(bad(rest, fix));
    }
    let option = split_option(rest);
    let (rate, option) =
        option.map_or((rest, None), |(rate, name, value)| (rate, Some((name, value))));
    if algorithm == Algorithm::FixedWindow {
        return parse_fixed_window(rate, option);
    }
    let rate = parse_rate(rate)?;
    match (option, algorithm.size_option()) {
        // A leaky bucket's capacity counts the unit that is leaving, so one more can wait.
        (None, _) if algorithm == Algorithm::LeakyBucket => {
            Policy::checked(algorithm, rate, rate.whole_count().max(2))
        }
        (None, _) => Policy::checked(algorithm, rate, rate.whole_count().max(1)),
        (Some((name, size)), Some(own)) if own.eq_ignore_ascii_case(name) => {
            Policy::checked(algorithm, rate, parse_size(size)?)
        }
        (Some((name, _)), _) if name.eq_ignore_ascii_case("start") => {
            Err(bad(name, &format!("is not an option of a {algorithm}: use a fixed-window")))
        }
        (Some((name, _)), Some(own)) => {
            Err(bad(name, &format!("is not an option of a {algorithm}: use `{own}`")))
        }
        (Some((name, _)), None) => {
            Err(bad(name, &format!("is not an option of a {algorithm}: remove it")))
        }
    }
}

fn parse_fixed_window(rate: &str, option: Option<(&str, &str)>) -> Result<Policy, PolicyError> {
    let monthly = split_at_any(rate, &PER).filter(|[.., period]| is_a_month(period));
    let rate = match monthly {
        Some([count, ..]) => Rate { count: parse_count(count.trim())?, period: NOMINAL_MONTH },
        None => parse_rate(rate)?,
    };
    let start = match option {
        None => WindowStart::Creation,
        Some((name, value)) if name.eq_ignore_ascii_case("start") => {
            match &*value.to_ascii_lowercase() {
                "first" => WindowStart::First,
                "utc" => WindowStart::Utc,
                _ => WindowStart::Date(value.parse()?),
            }
        }
        Some((name, _)) => return Err(bad(name, "is not an option of a fixed-window: remove it")),
    };
    let limit = rate.whole_count().max(1);
    match (monthly, start) {
        (None, _) => Policy::with_edges(Algorithm::FixedWindow, rate, limit, Edges::from(start)),
        (Some(_), WindowStart::First) => {
            Err(bad("start=first", "cannot begin a calendar month: use days, such as `30d`"))
        }
        (Some(_), WindowStart::Creation) => Policy::months(rate, limit, WindowStart::Utc),
        (Some(_), WindowStart::Utc | WindowStart::Date(_)) => Policy::months(rate, limit, start),
    }
}

fn is_a_month(period: &str) -> bool {
    let period = period.trim().to_lowercase();
    let unit = period.strip_prefix('1').unwrap_or(&period).trim_start();
    ["mo", "month", "months", "calendar month"].contains(&unit)
}

fn split_algorithm(text: &str) -> Result<(Algorithm, &str), PolicyError> {
    if !text.starts_with(char::is_alphabetic) {
        return Ok((Algorithm::TokenBucket, text));
    }
    let spellings = NAMES.iter().flat_map(|&(algorithm, name)| {
        ["-", "_", " ", ""].map(|joint| (algorithm, name.replace('-', joint)))
    });
    for (algorithm, name) in spellings {
        if let Some(["", _, rest]) = split_at_any(text, &[&name])
            && (rest.is_empty() || rest.starts_with(GAPS))
        {
            return Ok((algorithm, rest.trim_start_matches(GAPS)));
        }
    }
    let (first, names) = (text.split(' ').next(), NAMES.map(|(_, name)| name).join(", "));
    Err(bad(first.unwrap_or(text), &format!("is not an algorithm: use one of {names}")))
}

fn has_several_rates(text: &str) -> bool {
    let text = text.replace(" and ", ";").replace([',', '+', '&', '|'], ";");
    let rates_in = |part| split_option(part).map_or(part, |(rate, ..)| rate);
    // A date, or the name of a zone, may have slashes of its own.
    let before_start = split_at_any(&text, &["start"]).map_or(&*text, |[before, ..]| before);
    before_start.matches('/').count() > 1
        || text.split(';').filter(|part| parse_rate(rates_in(part.trim())).is_ok()).count() > 1
}

/// The rate, the option's name and its value.
fn split_option(text: &str) -> Option<(&str, &str, &str)> {
    let (rate, option, size) = match split_at_any(text, &["burst", "capacity", "start"]) {
        Some([rate, option, size]) => (rate, option, size),
        None => {
            let (head, size) = text.split_once('=')?;
            let (rate, option) = head.trim_end().rsplit_once(GAPS).unwrap_or(("", head));
            (rate, option, size)
        }
    };
    Some((rate.trim_end_matches(GAPS), option, size.trim_start_matches([' ', '=', ':'])))
}

fn parse_rate(text: &str) -> Result<Rate, PolicyError> {
    let parts = split_at_any(text, &PER).map(|[count, _, period]| (count, period));
    let Some((count, period)) = parts.or_else(|| split_shorthand(text)) else {
        return Err(match text {
            "" => PolicyError::new("the rate is missing: add one such as `10/s`".into()),
            _ => bad(text, "is not a rate: write a count and a period, such as `10/s`"),
        });
    };
    Ok(Rate { count: parse_count(count.trim())?, period: parse_period(period.trim())? })
}

/// The count and the period of `100 rps`, `60k TPM` or `10 MBps`.
fn split_shorthand(text: &str) -> Option<(&str, &str)> {
    let (rest, period) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count = rest.strip_suffix(['p', 'P'])?;
    // Here `t` is tokens or transactions, not tera.
    let without_noun = count.strip_suffix(['r', 'R', 'q', 'Q', 't', 'T']);
    let count = without_noun.or(count.ends_with(['b', 'B']).then_some(count))?;
    "smhdSMHD".contains(period).then_some((count, period))
}

fn parse_period(text: &str) -> Result<Duration, PolicyError> {
    let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let mut periods = PERIODS.into_iter().chain([WEEK]);
    let Some((unit_nanos, _)) = periods.find(|(_, names)| names.contains(&&*unit)) else {
        return Err(match unit.trim_end_matches('s') {
            "mo" | "month" => bad(
                text,
                "has no one length: use days, such as `30d`, or one `month` in a fixed-window",
            ),
            "y" | "yr" | "year" => bad(text, "has no one length: use days, such as `365d`"),
            _ => bad(text, "is not a period: use ms, s, min, h, d or week, such as `s` or `30s`"),
        });
    };
    let count = parse_decimal(if count.is_empty() { "1" } else { count.trim() })?;
    let (scaled, scale) = (u128::from(count.digits) * unit_nanos, u128::from(count.scale()));
    if scaled % scale != 0 {
        return Err(bad(text, "is finer than a nanosecond: round it"));
    }
    u64::try_from(scaled / scale)
        .map(Duration::from_nanos)
        .map_err(|_| bad(text, "is out of range: use 1 ms to 366 days"))
}

fn parse_size(text: &str) -> Result<Units, PolicyError> {
    match parse_count(text)? {
        Decimal { digits, places: 0 } => Ok(digits),
        _ => Err(bad(text, "is not a whole number: round it")),
    }
}
