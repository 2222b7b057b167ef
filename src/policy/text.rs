//! A policy as its text, and the words that the text is made of.

use std::fmt;

use super::{Algorithm, Policy, Rate, WindowStart};

/// In the order of the variants, up to the last that can be written.
pub(super) const NAMES: [(Algorithm, &str); Algorithm::RollingWindow as usize + 1] = [
    (Algorithm::TokenBucket, "token-bucket"),
    (Algorithm::LeakyBucket, "leaky-bucket"),
    (Algorithm::FixedWindow, "fixed-window"),
    (Algorithm::SlidingWindow, "sliding-window"),
    (Algorithm::Unlimited, "unlimited"),
    (Algorithm::Closed, "closed"),
    (Algorithm::RollingWindow, "rolling-window"),
];

const MILLI: u128 = 1_000_000;

/// Units of time in nanoseconds, longest first. The first spelling is the one written.
pub(super) const PERIODS: [(u128, &[&str]); 5] = [
    (86_400_000 * MILLI, &["d", "day", "days"]),
    (3_600_000 * MILLI, &["h", "hr", "hrs", "hour", "hours"]),
    (60_000 * MILLI, &["min", "m", "mins", "minute", "minutes"]),
    (1_000 * MILLI, &["s", "sec", "secs", "second", "seconds"]),
    (MILLI, &["ms", "msec", "millis", "millisecond", "milliseconds"]),
];

/// `digits / 10^places`, without trailing zeros.
fn decimal_text(digits: u128, places: u32) -> String {
    let scale = 10u128.pow(places);
    let text = format!("{}.{:02$}", digits / scale, digits % scale, places as usize);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

impl fmt::Display for Algorithm {
    /// The name in a policy's text, such as `token-bucket`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES.get(*self as usize).map_or("in-flight", |(_, name)| name))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = decimal_text(self.count.digits.into(), self.count.places);
        let nanos = self.period.as_nanos();
        f.pad(&match PERIODS.iter().find(|(unit, _)| nanos.is_multiple_of(*unit)) {
            _ if nanos == 0 => format!("{count}/0s"),
            Some((unit, names)) if nanos == *unit => format!("{count}/{}", names[0]),
            Some((unit, names)) => format!("{count}/{}{}", nanos / unit, names[0]),
            None => format!("{count}/{}ms", decimal_text(nanos, MILLI.ilog10())),
        })
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { algorithm, rate, limit, edges, .. } = self;
        let start = match edges.start {
            WindowStart::First => " start=first".into(),
            WindowStart::Utc if !edges.is_monthly => " start=utc".into(),
            WindowStart::Date(date) => format!(" start={date}"),
            WindowStart::Creation | WindowStart::Utc => String::new(),
        };
        f.pad(&match (rate, algorithm.size_option()) {
            _ if edges.is_monthly => format!("{algorithm} {limit}/month{start}"),
            (Some(rate), Some(option)) => format!("{algorithm} {rate} {option}={limit}"),
            (Some(rate), None) => format!("{algorithm} {rate}{start}"),
            (None, _) => algorithm.to_string(),
        })
    }
}

impl fmt::Debug for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rate({self})")
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Policy({self})")
    }
}
