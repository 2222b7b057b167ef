//! Dates with a time of day, in the usual spellings. One with no offset is in UTC.

use clap::ValueEnum;
use jiff::{
    Timestamp,
    civil::{Date, Time},
    fmt::{strtime::BrokenDownTime, temporal::Pieces},
    tz::Offset,
};

use super::{SECOND, Stamp};

/// Dates that have one meaning.
const DATES: &str = "%d/%b/%Y|%Y/%m/%d|%Y-%m-%d|%Y.%m.%d|%d.%m.%Y|%d-%b-%Y|%d %b %Y|%d %B %Y|\
                     %b %d, %Y|%B %d, %Y|%a, %d %b %Y|%a %b %d %H:%M:%S %Y";
const DAY_FIRST: [&str; 2] = ["%d/%m/%Y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 2] = ["%m/%d/%Y", "%m-%d-%Y"];
const TIMES_12_HOURS: [&str; 2] = ["%I:%M:%S%.f %p", "%I:%M %p"];
const TIMES_24_HOURS: [&str; 2] = ["%H:%M:%S%.f", "%H:%M"];

/// What `01/02/2024` means.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// Remembers the spelling that matched last, because a file keeps to one and a miss is slow.
#[derive(Default)]
pub(super) struct Dates {
    last: Option<&'static str>,
    pub(super) minute: Minute,
}

/// A date that was read, without its seconds. Most lines are in the minute of the line before.
#[derive(Default)]
pub(super) struct Minute {
    before: String,
    after: String,
    start: Stamp,
}

impl Minute {
    pub(super) fn read(&self, text: &str) -> Option<Stamp> {
        let seconds = text.strip_prefix(&self.before).filter(|_| !self.before.is_empty())?;
        self.start.checked_add(nanos_in(seconds.strip_suffix(&self.after)?)?)
    }

    /// It learns nothing unless `text` has seconds, which agree with `stamp`.
    fn learn(&mut self, text: &str, stamp: Stamp) -> Option<()> {
        let (first, _) = text.match_indices(':').next()?;
        let run = |from: usize, mark: u8| {
            from + text
                .bytes()
                .skip(from)
                .take_while(|&it| it.is_ascii_digit() || it == mark)
                .count()
        };
        let clock = &text[first..run(first, b':')];
        // A colon also stands between a year and its hour.
        let colons =
            1 + usize::from(text[..first].bytes().rev().take(3).all(|it| it.is_ascii_digit()));
        let from = first + clock.match_indices(':').nth(colons)?.0 + 1;
        let to = run(from, b'.');
        let nanos = nanos_in(&text[from..to]).filter(|&it| it == stamp.rem_euclid(60 * SECOND))?;
        self.start = stamp.checked_sub(nanos)?;
        text[..from].clone_into(&mut self.before);
        text[to..].clone_into(&mut self.after);
        Some(())
    }
}

/// Of `07` or `07.25`.
fn nanos_in(seconds: &str) -> Option<Stamp> {
    let (whole, fraction) = match seconds.as_bytes() {
        whole @ [b'0'..=b'5', _] => (whole, &[][..]),
        all @ [b'0'..=b'5', _, b'.', _, ..] if all.len() <= 12 => (&all[..2], &all[3..]),
        _ => return None,
    };
    let add = |sum: Stamp, digit: &u8| {
        digit.is_ascii_digit().then(|| 10 * sum + Stamp::from(digit - b'0'))
    };
    Some(whole.iter().chain(fraction).try_fold(0, add)? * 10i64.pow(9 - fraction.len() as u32))
}

impl Dates {
    /// A date that reads the same whatever the [`DateOrder`].
    pub(super) fn plain(&mut self, text: &str) -> Option<Stamp> {
        let stamp = self.last.and_then(|date| spelled(date, text)).or_else(|| {
            self.last = None;
            iso(text).or_else(|| {
                DATES.split('|').find_map(|it| spelled(it, text).inspect(|_| self.last = Some(it)))
            })
        })?;
        self.minute.learn(text, stamp);
        Some(stamp)
    }
}

/// Whether `text` starts like `1/2/` or `01-02-`, whose meaning depends on the [`DateOrder`].
pub(super) fn needs_order(text: &str) -> bool {
    fn after_number(text: &str) -> Option<&str> {
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        (1..=2).contains(&digits).then(|| text[digits..].strip_prefix(['/', '-']))?
    }
    after_number(text).and_then(after_number).is_some()
}

pub(super) fn in_order(order: DateOrder, text: &str) -> Option<Stamp> {
    let dates = match order {
        DateOrder::DayFirst => &DAY_FIRST,
        DateOrder::MonthFirst => &MONTH_FIRST,
    };
    dates.iter().find_map(|date| spelled(date, text))
}

fn iso(text: &str) -> Option<Stamp> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset();
    // A zone's name with no offset would need a database of zones.
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    stamp(pieces.date(), pieces.time().unwrap_or_default(), offset.unwrap_or(Offset::UTC))
}

fn spelled(date_format: &str, text: &str) -> Option<Stamp> {
    let (date, rest) = prefix(date_format, text)?;
    let rest = rest.trim_start_matches([' ', ':', ',', 'T', '@']);
    let (time, offset) = match rest {
        "" => (date.to_time().ok()?, Offset::UTC),
        _ if rest.contains(',') => time_of_day(&rest.replace(',', "."))?,
        _ => time_of_day(rest)?,
    };
    stamp(date.to_date().ok()?, time, offset)
}

fn time_of_day(text: &str) -> Option<(Time, Offset)> {
    let text = ["Z", "UTC", "GMT"].iter().find_map(|utc| text.strip_suffix(utc)).unwrap_or(text);
    let has_am_or_pm = text.bytes().any(|byte| byte.eq_ignore_ascii_case(&b'm'));
    let formats = if has_am_or_pm { TIMES_12_HOURS } else { TIMES_24_HOURS };
    let (time, rest) = formats.iter().find_map(|format| prefix(format, text))?;
    let offset = match rest.trim() {
        "" => Offset::UTC,
        zone => {
            let format = if zone.len() == "+0000".len() { "%z" } else { "%:::z" };
            BrokenDownTime::parse(format, zone).ok()?.offset()?
        }
    };
    Some((time.to_time().ok()?, offset))
}

/// Parses the start of `text`, and returns the rest too.
fn prefix<'a>(format: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (parsed, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    Some((parsed, text.get(length..)?))
}

/// A stamp holds the years 1678 to 2261, so this also refuses a year of two digits.
fn stamp(date: Date, time: Time, offset: Offset) -> Option<Stamp> {
    let instant: Timestamp = offset.to_timestamp(date.to_datetime(time)).ok()?;
    instant.as_nanosecond().try_into().ok()
}
