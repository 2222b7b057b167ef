//! Which columns hold the time, the key and the cost.

use anyhow::{Result, bail};

use super::{
    Options,
    time::{self, TimeUnit},
};
use crate::view::text::excerpt;

/// The usual names of a time column, the most certain first, as [`simplified`] writes them.
const TIME_NAMES: [&str; 7] = ["timestamp", "datetime", "ts", "time", "epoch", "date", "t"];
const UNIT_NAMES: [(TimeUnit, &[&str]); 4] = [
    (TimeUnit::Ms, &["ms", "millis", "milliseconds"]),
    (TimeUnit::Us, &["us", "µs", "micros", "microseconds"]),
    (TimeUnit::Ns, &["ns", "nanos", "nanoseconds"]),
    (TimeUnit::S, &["s", "sec", "secs", "seconds"]),
];
/// How many names a message lists.
const LISTED_NAMES: usize = 20;

/// One thing for each part of a request. The key and the cost are there only if asked for.
pub(super) struct Parts<T> {
    pub(super) time: T,
    /// Where `time` is only the time of day.
    pub(super) date: Option<T>,
    pub(super) key: Option<T>,
    pub(super) cost: Option<T>,
}

impl<T> Parts<T> {
    pub(super) fn try_map<U>(&self, mut convert: impl FnMut(&T) -> Result<U>) -> Result<Parts<U>> {
        Ok(Parts {
            time: convert(&self.time)?,
            date: self.date.as_ref().map(&mut convert).transpose()?,
            key: self.key.as_ref().map(&mut convert).transpose()?,
            cost: self.cost.as_ref().map(&mut convert).transpose()?,
        })
    }
}

/// The columns of a trace. With no header, their names are their numbers.
pub(super) struct Columns {
    pub(super) names: Vec<String>,
    /// The values of the first request.
    pub(super) sample: Vec<String>,
}

impl Columns {
    pub(super) fn choose(&self, options: &Options) -> Result<Parts<usize>> {
        let find = |name: &Option<String>| name.as_deref().map(|name| self.find(name)).transpose();
        let time = find(&options.time)?.map_or_else(|| self.guess_time(), Ok)?;
        Ok(Parts {
            time,
            date: self.date_for(time),
            key: find(&options.key)?,
            cost: find(&options.cost)?,
        })
    }

    /// By its exact name, else by its name however it is written, else by its number.
    fn find(&self, wanted: &str) -> Result<usize> {
        let mut found = self.matching(|index| self.names[index] == wanted);
        if found.is_empty() {
            found = self.matching(|index| is_named(&self.names[index], wanted));
        }
        let wanted_text = excerpt(wanted);
        match (found.as_slice(), wanted.parse::<usize>()) {
            (&[index], _) => Ok(index),
            ([], Ok(number)) if (1..=self.names.len()).contains(&number) => Ok(number - 1),
            ([], _) => bail!("there is no column `{wanted_text}`: the columns are {}", self.list()),
            _ => bail!("several columns are named `{wanted_text}`: give its number, from 1"),
        }
    }

    fn guess_time(&self) -> Result<usize> {
        let evident = self.matching(|index| time::is_evident(self.value(index)));
        // A column called `time` may be a duration, beside another that holds the date.
        let named = (0..self.names.len())
            .filter_map(|index| Some((time_name_rank(&self.names[index])?, index)))
            .min();
        match (named, evident.as_slice()) {
            (Some((_, index)), others) if others.is_empty() || others.contains(&index) => Ok(index),
            (Some((_, index)), _) if self.date_for(index).is_some() => Ok(index),
            (None, &[index]) => Ok(self.clock_for(index).unwrap_or(index)),
            (None, _) if self.names.len() == 1 => Ok(0),
            _ => bail!(
                "cannot tell which column has the time: pass --time with one of {}",
                self.list()
            ),
        }
    }

    /// The column that has the date, if `clock` has only a time of day.
    fn date_for(&self, clock: usize) -> Option<usize> {
        (0..self.names.len()).find(|&date| self.are_halves(date, clock))
    }

    /// The column that has the time of day, if `date` has none.
    fn clock_for(&self, date: usize) -> Option<usize> {
        Some(date + 1).filter(|&clock| self.are_halves(date, clock))
    }

    fn are_halves(&self, date: usize, clock: usize) -> bool {
        let (date, clock) = (self.value(date), self.value(clock));
        !date.is_empty() && clock.contains(':') && time::is_evident(&format!("{date} {clock}"))
    }

    fn value(&self, index: usize) -> &str {
        self.sample.get(index).map_or("", String::as_str)
    }

    fn matching(&self, test: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.names.len()).filter(|&index| test(index)).collect()
    }

    fn list(&self) -> String {
        let names = self.names.iter().take(LISTED_NAMES).map(|name| format!("`{}`", excerpt(name)));
        let more = if self.names.len() > LISTED_NAMES { " and more" } else { "" };
        names.collect::<Vec<_>>().join(", ") + more
    }
}

/// Only letters and digits, in lower case: `Context Tokens` is `context_tokens`.
fn simplified(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn is_named(name: &str, wanted: &str) -> bool {
    let name = simplified(name);
    !name.is_empty() && name == simplified(wanted)
}

/// Whether a header would have this name for the time.
pub(super) fn names_the_time(name: &str, options: &Options) -> bool {
    match &options.time {
        Some(wanted) if wanted.parse::<usize>().is_err() => is_named(name, wanted),
        _ => time_name_rank(name).is_some(),
    }
}

fn time_name_rank(name: &str) -> Option<usize> {
    let name = simplified(split_unit(name).map_or(name, |(name, _)| name));
    TIME_NAMES.iter().position(|&usual| usual == name)
}

/// Takes `time_ms` or `Time (ms)` apart.
pub(super) fn split_unit(name: &str) -> Option<(&str, TimeUnit)> {
    let (name, word) = name.trim_end_matches([')', ']']).rsplit_once(['_', '-', ' ', '(', '['])?;
    let word = word.to_lowercase();
    UNIT_NAMES.iter().find(|(_, words)| words.contains(&&*word)).map(|&(unit, _)| (name, unit))
}
