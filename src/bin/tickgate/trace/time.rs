//! The times of a trace. Some have a meaning only together with the rest of the file.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use rust_decimal::Decimal;

use super::{
    Request, Stamp,
    date::{self, DateOrder, Dates},
    number,
};
use crate::view::text::excerpt;

const MILLI: i64 = 1_000_000;
const DAY: i64 = 86_400_000 * MILLI;
/// March 1973 in seconds. A smaller number does not count from the Unix epoch.
const LEAST_EPOCH: i128 = 100_000_000;
/// The numbers by which spreadsheets know the days from 1995 to 2064.
const SPREADSHEET_DAYS: Range<i128> = 35_000..60_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum TimeUnit {
    Ns,
    Us,
    Ms,
    S,
    D,
}

impl TimeUnit {
    /// The unit that puts `whole` between the years 1973 and 5138.
    fn of_epoch(whole: i128) -> Self {
        match whole {
            ..100_000_000_000 => Self::S,
            100_000_000_000..100_000_000_000_000 => Self::Ms,
            100_000_000_000_000..100_000_000_000_000_000 => Self::Us,
            _ => Self::Ns,
        }
    }

    /// Caddy can be set to write whole numbers of another unit. Its seconds are never whole.
    pub(super) fn duration(self, text: &str) -> Result<Stamp> {
        let is_sure = |it: &Decimal| {
            self != Self::S || it.is_zero() || !text.bytes().all(|byte| byte.is_ascii_digit())
        };
        let nanos = number::decimal(text).filter(is_sure).and_then(|number| self.stamp(number));
        let fix = "pass --time to take the response's end for the time";
        nanos.with_context(|| format!("the duration `{}` has no known unit: {fix}", excerpt(text)))
    }

    fn stamp(self, number: Decimal) -> Option<Stamp> {
        // A spreadsheet's day is a float that stands for a whole millisecond.
        let (unit, grain) = match self {
            Self::Ns => (1, 1),
            Self::Us => (1_000, 1),
            Self::Ms => (MILLI, 1),
            Self::S => (1_000 * MILLI, 1),
            Self::D => (DAY / MILLI, MILLI),
        };
        let (unit, scale): (i128, _) = (unit.into(), 10i128.pow(number.scale()));
        let grains = (number.mantissa().checked_mul(unit)? + scale / 2).div_euclid(scale);
        Stamp::try_from(grains).ok()?.checked_mul(grain)
    }
}

fn whole_part(number: Decimal) -> i128 {
    number.mantissa() / 10i128.pow(number.scale())
}

/// Whether `text` is a date, or a number large enough to count from the epoch.
pub(super) fn is_evident(text: &str) -> bool {
    match number::decimal(text) {
        Some(number) => whole_part(number) >= LEAST_EPOCH,
        None => is_possible(text),
    }
}

/// Whether `text` is a date or any number.
pub(super) fn is_possible(text: &str) -> bool {
    // A miss tries every spelling, so words are turned away first.
    text.contains(|c: char| c.is_ascii_digit())
        && (number::decimal(text).is_some() || Times::default().read(text, 0).is_ok())
}

#[derive(Default)]
pub(super) struct Times {
    pub(super) unit: Option<TimeUnit>,
    order: Option<DateOrder>,
    dates: Dates,
    /// Dates are read day first until one shows the order. This holds, by row, how many days later
    /// each of them is if read month first.
    month_first_shifts: Vec<i16>,
    first_ambiguous: Option<String>,
    /// Numbers that were taken for seconds for want of a unit, and those that look like days.
    small_numbers: usize,
    spreadsheet_days: usize,
}

impl Times {
    pub(super) fn new(order: Option<DateOrder>) -> Self {
        Self { order, ..Self::default() }
    }

    /// The time of the request that becomes `row`. [`finish`](Self::finish) may still move it.
    pub(super) fn read(&mut self, text: &str, row: usize) -> Result<Stamp> {
        ensure!(!text.is_empty(), "the time is missing");
        let in_brackets = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        let text = in_brackets.filter(|date| date.contains(':')).unwrap_or(text);
        let stamp = if let Some(stamp) = self.dates.minute.read(text) {
            Some(stamp)
        } else if date::needs_order(text) {
            self.read_in_order(text, row)?
        } else if let Some(number) = number::decimal(text) {
            Some(self.read_number(text, number)?)
        } else {
            self.dates.plain(text)
        };
        let fix = "write a whole date, as in 2024-01-31T12:00:00Z, or a number";
        stamp.with_context(|| format!("`{}` is not a time: {fix}", excerpt(text)))
    }

    fn read_number(&mut self, text: &str, number: Decimal) -> Result<Stamp> {
        let whole = whole_part(number);
        // A spreadsheet that saves 1710460770123 as 1.71046E+12 has merged hours of requests.
        let is_rounded = memchr::memchr2(b'e', b'E', text.as_bytes())
            .is_some_and(|digits| digits < "1.710460770".len());
        ensure!(
            whole < LEAST_EPOCH || !is_rounded,
            "the time `{text}` has lost its last digits: save the column as plain numbers"
        );
        if self.unit.is_none() && whole < LEAST_EPOCH {
            self.small_numbers += 1;
            self.spreadsheet_days += usize::from(SPREADSHEET_DAYS.contains(&whole));
        }
        let unit = self.unit.unwrap_or(TimeUnit::of_epoch(whole));
        unit.stamp(number).with_context(|| {
            format!("the time `{}` is out of range: check --time-unit", excerpt(text))
        })
    }

    fn read_in_order(&mut self, text: &str, row: usize) -> Result<Option<Stamp>> {
        use DateOrder::{DayFirst, MonthFirst};
        if let Some(stamp) = self.order.and_then(|order| date::in_order(order, text)) {
            return Ok(Some(stamp));
        }
        let (order, stamp) = match [DayFirst, MonthFirst].map(|order| date::in_order(order, text)) {
            [None, None] => return Ok(None),
            [Some(stamp), None] => (DayFirst, stamp),
            [None, Some(stamp)] => (MonthFirst, stamp),
            [Some(day_first), Some(month_first)] => {
                self.first_ambiguous.get_or_insert_with(|| excerpt(text));
                self.month_first_shifts.resize(row, 0);
                self.month_first_shifts.push(((month_first - day_first) / DAY) as i16);
                return Ok(Some(day_first));
            }
        };
        ensure!(
            *self.order.get_or_insert(order) == order,
            "`{}` has its day and month in the other order than --date-order or an earlier line",
            excerpt(text)
        );
        Ok(Some(stamp))
    }

    /// Settles what single values left open, and returns a warning if it had to assume a unit.
    pub(super) fn finish(&self, requests: &mut [Request]) -> Result<Option<String>> {
        let shifts = &self.month_first_shifts;
        // Moving all requests by the same time changes no result.
        let shift_of = |row: usize| shifts.get(row).copied().unwrap_or(0);
        let order_matters = (0..requests.len()).any(|row| shift_of(row) != shift_of(0));
        match (self.order, &self.first_ambiguous) {
            (None, Some(example)) if order_matters => bail!(
                "dates such as `{example}` may have the day or the month first: \
                 pass --date-order day-first or --date-order month-first"
            ),
            (Some(DateOrder::MonthFirst), _) => {
                for (request, &days) in requests.iter_mut().zip(shifts) {
                    request.stamp += i64::from(days) * DAY;
                }
            }
            _ => {}
        }
        ensure!(
            self.spreadsheet_days < requests.len(),
            "the times may be seconds or a spreadsheet's days: pass --time-unit s or --time-unit d"
        );
        let warning = "small numbers were read as seconds: pass --time-unit to say what they are";
        Ok((self.small_numbers > 0).then(|| warning.into()))
    }
}
