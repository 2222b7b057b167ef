//! The date that a fixed window counts from, and its text.

use std::{fmt, num::NonZeroU64, str::FromStr};

use super::{
    PolicyError,
    calendar::{DAY, SECOND, first_day, month_of},
    parse::bad,
};

const MINUTE: i64 = 60 * SECOND;
const FORM: &str = "write it as `2026-01-31`, or as `2026-01-31T09:30+01:00`";

/// One edge of a fixed window's windows, such as the day on which a customer subscribed. The other
/// edges lie whole periods, or whole months, before and after it.
///
/// Its text is a date from 1970 to 2249, then perhaps a time of day to the second, then perhaps an
/// offset. Without those it is midnight in UTC.
///
/// ```
/// use tickgate::{Policy, StartDate};
///
/// let plan = Policy::calendar_month_from(50_000, StartDate::new(2026, 1, 31)?)?;
/// assert_eq!(plan.to_string(), "fixed-window 50000/month start=2026-01-31");
/// assert!("2026-01-01T00:00+01:00".parse::<StartDate>().is_ok());
/// # Ok::<(), tickgate::PolicyError>(())
/// ```
///
/// From the top, its bits are the seconds since 1970 on the local clock, 5 bits of the day of the
/// month, and 12 bits of the offset in minutes, plus 2,048.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StartDate(NonZeroU64);

impl StartDate {
    /// Midnight in UTC, at the start of that day.
    ///
    /// # Errors
    /// If there is no such day from 1970 to 2249.
    pub fn new(year: u16, month: u8, day: u8) -> Result<Self, PolicyError> {
        format!("{year:04}-{month}-{day}").parse()
    }

    #[inline]
    pub(super) fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }

    pub(super) fn bits(self) -> u64 {
        self.0.get()
    }

    /// Nanoseconds since 1970, on the local clock.
    #[inline]
    pub(super) fn local(self) -> i64 {
        (self.bits() >> 17) as i64 * SECOND
    }

    #[inline]
    pub(super) fn day_of_month(self) -> i64 {
        (self.bits() >> 12) as i64 % 32
    }

    /// Nanoseconds that the local clock is ahead of UTC.
    #[inline]
    pub(super) fn offset(self) -> i64 {
        (self.bits() as i64 % 4_096 - 2_048) * MINUTE
    }
}

/// The numbers between `marks`, if each has one to four digits.
fn numbers(text: &str, marks: &[char]) -> Option<Vec<i64>> {
    let is_short = |it: &&str| it.len() <= 4 && it.bytes().all(|byte| byte.is_ascii_digit());
    text.split(marks).map(|part| Some(part).filter(is_short)?.parse().ok()).collect()
}

/// In minutes.
fn parse_offset(text: &str) -> Option<i64> {
    let name = ["UTC", "GMT", "Z"].iter().find_map(|name| text.strip_prefix(name));
    let Some((sign, size)) = name.unwrap_or(text).trim().split_at_checked(1) else {
        return name.unwrap_or(text).trim().is_empty().then_some(0);
    };
    let minutes = match numbers(size, &[':'])?[..] {
        [both] if size.len() == 4 => [both / 100, both % 100],
        [hours] => [hours, 0],
        [hours, minutes] => [hours, minutes],
        _ => return None,
    };
    let [hours @ ..24, minutes @ ..60] = minutes else { return None };
    [("+", 1), ("-", -1)].iter().find(|it| it.0 == sign).map(|it| it.1 * (60 * hours + minutes))
}

impl FromStr for StartDate {
    type Err = PolicyError;

    fn from_str(typed: &str) -> Result<Self, PolicyError> {
        let typed: String = typed.trim().chars().take(64).collect();
        let (text, fail) = (typed.to_ascii_uppercase(), |problem: &str| Err(bad(&typed, problem)));
        // The date ends at the first character that is no digit, after its two marks.
        let mut marks = text.char_indices().filter(|(_, it)| !it.is_ascii_digit());
        let (date, rest) = text.split_at(marks.nth(2).map_or(text.len(), |(at, _)| at));
        let rest = rest.strip_prefix('T').unwrap_or(rest).trim_start();
        let zone = rest.trim_start_matches(|it: char| it.is_ascii_digit() || ":.".contains(it));
        let time = &rest[..rest.len() - zone.len()];
        let (time, fraction) = time.split_once('.').unwrap_or((time, ""));

        let Some(&[year @ 1_000..=9_999, month, day]) = numbers(date, &['-', '/', '.']).as_deref()
        else {
            return match text.starts_with(char::is_alphabetic) {
                true => fail(&format!(
                    "is not a start: use `first` or `utc`, or a date. For a time zone, give its \
                     offset: {FORM}"
                )),
                false => fail(&format!("is not a date: {FORM}")),
            };
        };
        if !(1970..2250).contains(&year) || !(1..=12).contains(&month) {
            return fail(&format!("is not a date from 1970 to 2249: {FORM}"));
        }
        let month = (year - 1970) * 12 + month - 1;
        let days = first_day(month + 1) - first_day(month);
        if !(1..=days).contains(&day) {
            return fail(&format!(
                "does not exist: write a day from 1 to {days}. For the last day of each month, \
                 write a 31st, such as `{year}-01-31`"
            ));
        }
        let seconds = match numbers(time, &[':']).as_deref() {
            _ if fraction.contains(|digit| digit != '0') => {
                return fail("is finer than a second: leave out the fraction");
            }
            _ if time.is_empty() => 0,
            Some(&[hour @ ..24, minute @ ..60]) => 60 * (60 * hour + minute),
            Some(&[hour @ ..24, minute @ ..60, second @ ..60]) => {
                60 * (60 * hour + minute) + second
            }
            _ => return fail(&format!("has no time of day from 00:00 to 23:59:59: {FORM}")),
        };
        let Some(offset) = parse_offset(zone.trim()) else {
            return fail(&format!("needs an offset from UTC, and no name of a time zone: {FORM}"));
        };
        let local = (first_day(month) + day - 1) * (DAY / SECOND) + seconds;
        let bits = (local << 17) + (day << 12) + offset + 2_048;
        Ok(Self::from_bits(bits as u64).expect("the day is not zero"))
    }
}

impl fmt::Display for StartDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (month, seconds) = (month_of(self.local() / DAY), self.local() % DAY / SECOND);
        write!(f, "{}-{:02}-{:02}", 1970 + month / 12, month % 12 + 1, self.day_of_month())?;
        if seconds == 0 && self.offset() == 0 {
            return Ok(());
        }
        write!(f, "T{:02}:{:02}", seconds / 3_600, seconds / 60 % 60)?;
        if seconds % 60 != 0 {
            write!(f, ":{:02}", seconds % 60)?;
        }
        let (sign, minutes) =
            (if self.offset() < 0 { '-' } else { '+' }, self.offset().abs() / MINUTE);
        match minutes {
            0 => f.write_str("Z"),
            _ => write!(f, "{sign}{:02}:{:02}", minutes / 60, minutes % 60),
        }
    }
}

impl fmt::Debug for StartDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StartDate({self})")
    }
}
