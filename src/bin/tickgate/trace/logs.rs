//! Which of the known log formats a file has, and what is wrapped around its lines.

use std::{borrow::Cow, cmp::Reverse};

use super::{
    Options,
    columns::Columns,
    format::{Format, Wrapper},
    json,
    known::{
        FORMATS, GREP, HEADED, Known, LogFormat, MEMBERS, PAIRED, PREFIXES, SelfNamed, TIMED_PAIRS,
    },
    layout::Layout,
    named::Named,
    pattern::Pattern,
};

const MAX_WRAPPERS: usize = 4;

type Text<'a> = Cow<'a, [u8]>;

fn pattern(spellings: &[&str]) -> Pattern {
    Pattern::new(spellings).expect("the known patterns are valid")
}

impl Layout {
    /// Of the ways to read the first of `lines`, the one that reads most of them all.
    /// They are inside `depth` wrappers.
    pub(super) fn log(depth: usize, lines: &[Text<'_>], options: &Options) -> Option<Self> {
        let unwrapped = |name: &str, mut wrapper: Wrapper| {
            wrapper.open(Cow::Borrowed(&lines[0])).filter(|_| depth < MAX_WRAPPERS)?;
            let inner = Vec::from_iter(lines.iter().filter_map(|it| wrapper.open(it[..].into())));
            let mut found = Self::log(depth + 1, &inner, options)?;
            found.wrappers.insert(0, wrapper);
            Some(Self { name: format!("{} {name}", found.name), ..found })
        };
        let behind = |known: Known| {
            unwrapped(&format!("behind {}", known.0), Wrapper::Prefix(pattern(known.1)))
        };
        let in_member = |name: &'static str| {
            unwrapped(&format!("in the JSON member `{name}`"), Wrapper::Member(name))
        };

        let mut ways = Vec::new();
        if let Some(own) = &options.pattern {
            let format = Format::Pattern(own.clone());
            ways.push(Self::of_log("the given pattern", format, &[]).fitted(lines));
            ways.extend(MEMBERS.map(in_member));
            ways.extend(PREFIXES.map(behind));
        } else if json::starts_object(&lines[0]) {
            let objects = (depth > 0).then(|| Self::json(lines)).flatten();
            if objects.as_ref().is_some_and(|found| found.columns.choose(options).is_ok()) {
                return objects;
            }
            return MEMBERS.into_iter().find_map(in_member).or(objects);
        } else {
            ways.extend(PREFIXES.map(behind));
            let paired = PAIRED.into_iter().filter_map(|row| Self::self_named(row, lines));
            let timed = Self::self_named(TIMED_PAIRS, lines);
            let formats = paired.chain(FORMATS.map(Self::known)).chain(timed);
            ways.extend(
                formats.map(|it| it.fitted(lines).filter(|it| it.columns.has_time(options))),
            );
        }
        ways.push(behind(GREP));
        ways.into_iter().flatten().min_by_key(|found| Reverse(found.score))
    }

    /// The columns are the members of all the first objects, since any may lack some.
    pub(super) fn json(lines: &[Text<'_>]) -> Option<Self> {
        lines.first().filter(|first| json::starts_object(first))?;
        let objects = Vec::from_iter(lines.iter().filter_map(|it| json::Object::parse(it).ok()));
        let score = objects.len() * Columns::BEST_FIT;
        let (paths, sample): (Vec<_>, _) = json::members(&objects).into_iter().unzip();
        let columns = Columns::of_table(paths.iter().map(|path| path.join(".")).collect(), sample);
        Some(Self { score, ..Self::new("JSON Lines", Format::Json(paths), columns) })
    }

    /// A log that names its fields in a header.
    pub(super) fn headed(lines: &[Text<'_>]) -> Option<Self> {
        let mut layout = HEADED.into_iter().find_map(|row| Self::self_named(row, lines))?;
        lines.iter().filter(|line| !line.starts_with(b"#")).for_each(|line| _ = layout.fit(line));
        Some(layout)
    }

    fn self_named((name, naming, tabs, synonyms): SelfNamed, lines: &[Text<'_>]) -> Option<Self> {
        Some(Self::of_log(name, Format::Named(Named::new(naming, tabs, lines)?), synonyms))
    }

    fn known(format: LogFormat) -> Self {
        let mut layout = Self::of_log(format.name, Format::Pattern(pattern(format.spellings)), &[]);
        if !format.request_starts.is_empty() {
            layout.request_start = Some(pattern(format.request_starts));
        }
        if !format.message_starts.is_empty() {
            layout.message_start = Some(pattern(format.message_starts));
        }
        layout
    }

    fn of_log(name: &str, format: Format, synonyms: &[(&str, &str)]) -> Self {
        let columns = Columns::of_log(format.names(), synonyms);
        Self::new(name, format, columns)
    }

    /// `None` unless the first of `lines` fits.
    fn fitted(mut self, lines: &[Text<'_>]) -> Option<Self> {
        self.score = self.fit(&lines[0])?;
        self.score += lines[1..].iter().filter_map(|line| self.fit(line)).sum::<usize>();
        Some(self)
    }

    fn fit(&mut self, line: &[u8]) -> Option<usize> {
        let fit = self.format.split(line).ok().map(|fields| self.columns.fit(&fields));
        fit.or_else(|| self.is_message(line).then_some(Columns::BEST_FIT))
    }
}
