//! Which columns hold the time, the key and the cost.

use std::{cmp::Reverse, fmt, ops::Range};

use anyhow::{Result, bail, ensure};

use super::{
    Options,
    filter::Filter,
    format::Fields,
    known::SERVERS,
    part::{self, ALIASES, Part},
    pattern::Slot,
    time::{self, TimeUnit},
};
use crate::view::text::excerpt;

/// The usual names of a time column, the most certain first, as [`simplified`] writes them.
const TIME_NAMES: &str = "timestamp datetime ts time epoch date t msec timeiso8601 timelocal";
/// A time with one of these in its name may be the request's start, where the usual one is its end.
const START_WORDS: [&str; 4] = ["start", "begin", "receiv", "arriv"];
const UNIT_NAMES: [(TimeUnit, &[&str]); 4] = [
    (TimeUnit::Ms, &["ms", "millis", "milliseconds"]),
    (TimeUnit::Us, &["us", "µs", "micros", "microseconds"]),
    (TimeUnit::Ns, &["ns", "nanos", "nanoseconds"]),
    (TimeUnit::S, &["s", "sec", "secs", "seconds"]),
];
/// How many names a message lists.
const LISTED_NAMES: usize = 20;

#[derive(Clone)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) slot: Slot,
    pub(super) part: Part,
}

impl Column {
    /// The value in a line of any kind. It is empty where the line lacks the field, and the whole
    /// field where that does not hold what the column expects.
    pub(super) fn text_in(&self, fields: &Fields<'_>) -> String {
        let field = fields.get(self.slot).unwrap_or_default();
        match self.part.of(&field) {
            Ok(text) => text.into(),
            Err(_) => String::from_utf8_lossy(&field).trim().into(),
        }
    }
}

/// The columns that are read, and what each is for, by its index among them. The first is the time.
pub(super) struct Chosen {
    pub(super) columns: Vec<Column>,
    /// Where the time is only that of the day.
    pub(super) date: Option<usize>,
    /// Where the time is the response's end.
    pub(super) took: Option<(usize, TimeUnit)>,
    /// The fields that every request has, and how each starts.
    pub(super) marks: Vec<(Slot, &'static str)>,
    pub(super) filter: Filter,
    /// For each view, the keys, of which the first that is not empty counts, and the costs, which add up.
    pub(super) views: Vec<(Range<usize>, Range<usize>)>,
}

impl fmt::Display for Chosen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |index: usize| format!("`{}`", excerpt(&self.columns[index].name));
        self.date.iter().try_for_each(|&date| write!(f, "date from {}, ", name(date)))?;
        write!(f, "time from {}", name(0))?;
        self.took.iter().try_for_each(|&(took, _)| write!(f, " less {}", name(took)))?;
        for (keys, costs) in &self.views {
            keys.clone().take(1).try_for_each(|key| write!(f, ", key from {}", name(key)))?;
            if !costs.is_empty() {
                write!(f, ", cost from {}", Vec::from_iter(costs.clone().map(name)).join(" + "))?;
            }
        }
        Ok(())
    }
}

/// The columns of a trace. With no header, their names are their numbers.
pub(super) struct Columns {
    all: Vec<Column>,
    /// The first value of each.
    sample: Vec<String>,
    /// Where a log has its client, under whatever name.
    client: Option<Column>,
}

impl Columns {
    pub(super) const BEST_FIT: usize = 3;

    pub(super) fn of_table(names: Vec<String>, sample: Vec<String>) -> Self {
        let column = |(slot, name): (Slot, String)| Column {
            slot,
            part: if is_named(&name, "client") { Part::Label } else { Part::Whole },
            name,
        };
        Self { all: names.into_iter().enumerate().map(column).collect(), sample, client: None }
    }

    /// Those that repeat a field come last, so that they change no column's number.
    pub(super) fn of_log(fields: &[String], synonyms: &[(&str, &str)]) -> Self {
        let (mut all, mut last) = (Vec::new(), Vec::new());
        for (slot, field) in fields.iter().enumerate() {
            let itself = [(field.as_str(), Part::Whole)];
            let parts = part::columns_of(field).unwrap_or(&itself);
            for &(name, part) in parts {
                let list = if parts.len() > 1 && name == field { &mut last } else { &mut all };
                list.push(Column { name: name.into(), slot, part });
            }
        }
        // A field of its own name comes before a part of another.
        all.retain(|column| column.name == fields[column.slot] || !fields.contains(&column.name));
        all.append(&mut last);
        let mut columns = Self { all, sample: Vec::new(), client: None };
        for &(own, usual) in synonyms {
            let Some(slot) = fields.iter().position(|field| is_named(field, own)) else { continue };
            for &(name, part) in part::columns_of(usual).unwrap_or_default() {
                if columns.find(name).is_err() {
                    columns.all.push(Column { name: name.into(), slot, part });
                }
            }
        }
        columns.sample.resize(columns.all.len(), String::new());
        Self { client: columns.find("client").ok(), ..columns }
    }

    /// Takes a line's values as a sample, and says how well they fit: 1, and 1 more each for a time and for
    /// having no wrong client.
    pub(super) fn fit(&mut self, fields: &Fields<'_>) -> usize {
        let field = |column: &Column| fields.get(column.slot).unwrap_or_default();
        let is_client_right = self.client.iter().all(|it| it.part.of(&field(it)).is_ok());
        let mut has_time = false;
        for (column, sample) in self.all.iter().zip(&mut self.sample) {
            let field = field(column);
            let value = column.part.of(&field).unwrap_or_default();
            has_time = has_time || time::is_evident(value);
            if sample.is_empty() {
                *sample = value.into();
            }
        }
        1 + usize::from(has_time) + usize::from(is_client_right)
    }

    /// Whether a column that is named for the time has one, or else any column has a date.
    pub(super) fn has_time(&self, options: &Options) -> bool {
        let named = self.matching(|name, _| names_the_time(name, options));
        named.iter().any(|&index| time::is_possible(self.value(index)))
            || (named.is_empty() && self.sample.iter().any(|value| time::is_evident(value)))
    }

    pub(super) fn choose(&self, options: &Options) -> Result<Chosen> {
        let named = |name: &str| self.all.iter().position(|column| is_named(&column.name, name));
        let server = SERVERS.iter().find(|it| it.columns.iter().all(|name| named(name).is_some()));
        let (time, took) = match (&options.time, server) {
            (Some(name), _) => (self.index_of(name)?, None),
            (None, Some(server)) => (self.index_of(server.columns[0])?, server.took),
            (None, None) => (self.guess_time()?, None),
        };
        let took = took.and_then(|(name, unit)| Some((named(name)?, unit)));
        let filter = Filter::new(&options.conditions, self)?;
        let mut marks = Vec::new();
        for &(name, start) in server.map_or(&[][..], |server| server.marks) {
            let Some(index) = named(name) else { continue };
            let slot = self.all[index].slot;
            // The user's choice of values for this field replaces the server's.
            if !filter.selects_by(slot) {
                marks.push((slot, start));
            }
        }
        let date = self.date_for(time);
        let times = [time].into_iter().chain(date).chain(took.map(|(index, _)| index));
        let mut columns: Vec<_> = times.map(|index| self.all[index].clone()).collect();
        let took = took.map(|(_, unit)| (columns.len() - 1, unit));
        let mut add = |more: Option<Result<Vec<Column>>>| {
            let start = columns.len();
            columns.extend(more.transpose()?.unwrap_or_default());
            anyhow::Ok(start..columns.len())
        };
        let views = options.views.iter().map(|view| {
            let keys = add(view.key.as_deref().map(|name| self.keys(name)))?;
            Ok((keys, add(view.cost.as_deref().map(|sum| self.costs(sum)))?))
        });
        let views = views.collect::<Result<_>>()?;
        Ok(Chosen { columns, date: date.map(|_| 1), took, marks, filter, views })
    }

    /// The columns that have these names, or what a server calls them.
    pub(super) fn with_names(&self, names: &[&str]) -> Vec<Column> {
        names.iter().filter_map(|name| self.find(name).ok()).collect()
    }

    /// A request that has no forwarded address came from its client directly.
    fn keys(&self, name: &str) -> Result<Vec<Column>> {
        let mut keys = vec![self.find(name)?];
        if let (Part::FirstHop, Ok(client)) = (keys[0].part, self.find("client")) {
            let before = Column { part: Part::WhoForwarded, ..client.clone() };
            keys.extend((client.part == Part::WhoClient).then_some(before));
            keys.push(client);
        }
        Ok(keys)
    }

    fn costs(&self, sum: &str) -> Result<Vec<Column>> {
        match self.all.iter().any(|column| column.name == sum) {
            true => Ok(vec![self.find(sum)?]),
            false => sum.split('+').map(|name| self.find(name.trim())).collect(),
        }
    }

    /// As [`Columns::index_of`], else by what a server calls it.
    pub(super) fn find(&self, wanted: &str) -> Result<Column> {
        let is_own_name = self.all.iter().any(|column| is_named(&column.name, wanted));
        let usual = ALIASES.into_iter().find(|(name, ..)| !is_own_name && is_named(name, wanted));
        let (_, part, aliases) = usual.unwrap_or(("", Part::Whole, ""));
        for alias in aliases.split_whitespace() {
            let mut found = self.matching(|name, _| is_named(name, alias));
            if found.is_empty() {
                found =
                    self.matching(|name, _| name.rsplit('.').take(1).any(|it| is_named(it, alias)));
            }
            ensure!(found.len() < 2, "`{wanted}` may be any of {}: name one", self.list(found));
            if let [index] = found[..] {
                return Ok(Column { part, ..self.all[index].clone() });
            }
        }
        Ok(self.all[self.index_of(wanted)?].clone())
    }

    /// By its exact name, else by its name however it is written, else by its number.
    fn index_of(&self, wanted: &str) -> Result<usize> {
        let mut found = self.matching(|name, _| name == wanted);
        if found.is_empty() {
            found = self.matching(|name, _| is_named(name, wanted));
        }
        let shown = excerpt(wanted);
        match (found.as_slice(), wanted.parse::<usize>()) {
            (&[index], _) => Ok(index),
            ([], Ok(number)) if (1..=self.all.len()).contains(&number) => Ok(number - 1),
            ([], _) => {
                let all = self.list(self.similar_first(wanted));
                bail!("there is no column `{shown}`: the columns are {all}")
            }
            _ => bail!("several columns are named `{shown}`: give its number, from 1"),
        }
    }

    fn guess_time(&self) -> Result<usize> {
        let evident = self.matching(|_, value| time::is_evident(value));
        // A column called `time` may be a duration, beside another that holds the date.
        let named = (0..self.all.len())
            .filter_map(|index| Some((time_name_rank(&self.all[index].name)?, index)))
            .min();
        let has_rival = |chosen: usize| {
            let mut others = evident.iter().filter(|&&other| other != chosen);
            others.any(|&other| names_a_start(&self.all[other].name))
        };
        let fix = |among| format!("pass --time with one of {}", self.list(among));
        match (named, evident.as_slice()) {
            (Some((_, index)), _) if evident.contains(&index) && has_rival(index) => {
                bail!("several columns may have the request's start: {}", fix(evident))
            }
            (Some((_, index)), others) if others.is_empty() || others.contains(&index) => Ok(index),
            (Some((_, index)), _) if self.date_for(index).is_some() => Ok(index),
            // The next column may have the time of day.
            (None, &[index]) => Ok(index + usize::from(self.are_halves(index, index + 1))),
            (None, _) if self.all.len() == 1 => Ok(0),
            _ => {
                bail!("cannot tell which column has the time: {}", fix(self.times_first()))
            }
        }
    }

    /// All columns, with those that may have the request's time first, since a list may be cut short.
    fn times_first(&self) -> Vec<usize> {
        let mut all = Vec::from_iter(0..self.all.len());
        all.sort_by_cached_key(|&index| {
            let name = &self.all[index].name;
            let has_time = time::is_evident(self.value(index));
            let is_likely = has_time && names_a_start(name);
            Reverse((is_likely, has_time, time_name_rank(name).is_some()))
        });
        all
    }

    /// All columns. If a list would be cut short, those whose names contain `wanted` come first.
    fn similar_first(&self, wanted: &str) -> Vec<usize> {
        let mut all = Vec::from_iter(0..self.all.len());
        if all.len() > LISTED_NAMES {
            let wanted = simplified(wanted);
            all.sort_by_cached_key(|&index| !simplified(&self.all[index].name).contains(&wanted));
        }
        all
    }

    /// The column that has the date, if `clock` has only a time of day.
    fn date_for(&self, clock: usize) -> Option<usize> {
        (0..self.all.len()).find(|&date| self.are_halves(date, clock))
    }

    fn are_halves(&self, date: usize, clock: usize) -> bool {
        let (date, clock) = (self.value(date), self.value(clock));
        !date.is_empty() && clock.contains(':') && time::is_evident(&format!("{date} {clock}"))
    }

    fn value(&self, index: usize) -> &str {
        self.sample.get(index).map_or("", String::as_str)
    }

    /// `test` takes a column's name and its first value.
    fn matching(&self, test: impl Fn(&str, &str) -> bool) -> Vec<usize> {
        (0..self.all.len())
            .filter(|&index| test(&self.all[index].name, self.value(index)))
            .collect()
    }

    fn list(&self, indices: impl IntoIterator<Item = usize>) -> String {
        let mut names = indices.into_iter().map(|it| format!("`{}`", excerpt(&self.all[it].name)));
        let listed = Vec::from_iter(names.by_ref().take(LISTED_NAMES)).join(", ");
        listed + names.next().map_or("", |_| " and more")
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

fn names_a_start(name: &str) -> bool {
    let name = simplified(name);
    START_WORDS.iter().any(|word| name.contains(word))
}

fn time_name_rank(name: &str) -> Option<usize> {
    let name = simplified(split_unit(name).map_or(name, |(name, _)| name));
    TIME_NAMES.split(' ').position(|usual| usual == name)
}

/// Takes `time_ms` or `Time (ms)` apart.
pub(super) fn split_unit(name: &str) -> Option<(&str, TimeUnit)> {
    let (name, word) = name.trim_end_matches([')', ']']).rsplit_once(['_', '-', ' ', '(', '['])?;
    let word = word.to_lowercase();
    UNIT_NAMES.iter().find(|(_, words)| words.contains(&&*word)).map(|&(unit, _)| (name, unit))
}
