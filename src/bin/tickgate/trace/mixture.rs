//! Notices a file that mixes requests with other kinds of line, and suggests a `--where` for it.
//!
//! It sees only the lines that decided the format, so it costs a long file nothing more.

use super::{
    columns::{Chosen, Column},
    known::{KIND_COLUMNS, MESSAGE_COLUMNS, REQUEST_COLUMNS, REQUEST_WORDS},
    layout::Layout,
    lines::Line,
};
use crate::view::text::{self, excerpt};

/// The longest name or value that is offered for pasting into a shell, in bytes.
const MAX_SUGGESTED_BYTES: usize = 60;

/// A column, and its value in each line of the sample.
struct Sampled {
    name: String,
    values: Vec<String>,
}

pub(super) fn warning(layout: &mut Layout, chosen: &Chosen, sample: &[Line]) -> Option<String> {
    // A known server's requests are told from its other lines already.
    if !chosen.marks.is_empty() {
        return None;
    }
    let mut kind_columns = layout.columns.with_names(&KIND_COLUMNS);
    if layout.is_bare_table {
        kind_columns.extend(layout.columns.find("1"));
    }
    // A user who selects by the kind has seen the mixture.
    if kind_columns.is_empty() || kind_columns.iter().any(|it| chosen.filter.reads(it.slot)) {
        return None;
    }
    let request_columns = layout.columns.with_names(&REQUEST_COLUMNS);
    // So has a user who asks for the lines that have a client, a status or a method.
    if request_columns.iter().any(|it| chosen.filter.requires(it.slot)) {
        return None;
    }
    let kinds = sampled(&kind_columns, layout, chosen, sample);
    let signs = sampled(&request_columns, layout, chosen, sample);

    let is_partly_empty = |sign: &&Sampled| (1..sign.values.len()).contains(&sign.count(""));
    if let Some(sign) = signs.iter().find(is_partly_empty)
        && let Some(warning) = by_missing_value(sign, &kinds)
    {
        return Some(warning);
    }
    if let Some(warning) = kinds.iter().find_map(by_request_word) {
        return Some(warning);
    }
    let has_key = chosen.views.iter().any(|(keys, _)| !keys.is_empty());
    if signs.is_empty() && !has_key {
        return kinds.iter().find_map(only_messages);
    }
    None
}

/// The values of `columns` in those lines of `sample` that can be read and pass the filter.
fn sampled(
    columns: &[Column],
    layout: &mut Layout,
    chosen: &Chosen,
    sample: &[Line],
) -> Vec<Sampled> {
    let empty = |column: &Column| Sampled { name: column.name.clone(), values: Vec::new() };
    let mut all: Vec<_> = columns.iter().map(empty).collect();
    for line in sample {
        layout.peek(line, |fields| {
            if chosen.filter.objection(fields).is_some() {
                return;
            }
            for (sampled, column) in all.iter_mut().zip(columns) {
                sampled.values.push(column.text_in(fields));
            }
        });
    }
    all
}

/// Some lines lack `sign`, which every request has.
fn by_missing_value(sign: &Sampled, kinds: &[Sampled]) -> Option<String> {
    let condition = match kinds.iter().find_map(|kind| kind.condition_for_lines_with(sign)) {
        Some(condition) => condition,
        // Without messages, an empty value is more likely a request that lacks it.
        None if kinds.iter().any(Sampled::is_message) => suggestion(&sign.name, "!=", "")?,
        None => return None,
    };
    let lacking = text::count(sign.count("") as u64);
    let lines = text::counted(sign.values.len() as u64, "line");
    let name = excerpt(&sign.name);
    Some(mixed(&format!("`{name}` is missing in {lacking} of {lines} sampled"), &condition))
}

/// A column has several kinds, and one of them is called a request.
fn by_request_word(kind: &Sampled) -> Option<String> {
    // A message that comes only once may hold a request's own details, and is then no kind.
    let is_kind = |value: &&String| !kind.is_message() || kind.count(value) > 1;
    let kinds = || kind.values.iter().filter(is_kind);
    let with_word = |word: &&str| kinds().find(|value| value.to_lowercase().contains(word));
    let request = REQUEST_WORDS.iter().find_map(with_word)?;
    let other = kind.values.iter().find(|value| *value != request)?;
    let evidence = format!(
        "`{}` has both `{}` and `{}`",
        excerpt(&kind.name),
        excerpt(request),
        excerpt(other)
    );
    Some(mixed(&evidence, &suggestion(&kind.name, "=", request)?))
}

/// The lines have messages, and nothing that a request has.
fn only_messages(kind: &Sampled) -> Option<String> {
    let names_a_request =
        |value: &String| REQUEST_WORDS.iter().any(|word| value.to_lowercase().contains(word));
    if !kind.is_message() || kind.values.iter().all(names_a_request) {
        return None;
    }
    Some(format!(
        "its lines seem to be messages, with no client, status or method, and each was counted as \
         a request: if only some are, pass --where {}=VALUE",
        excerpt(&kind.name)
    ))
}

fn mixed(evidence: &str, condition: &str) -> String {
    format!(
        "it seems to mix kinds of line, and each was counted as a request: {evidence}. \
         To count one kind, pass {condition}"
    )
}

/// A `--where` that is safe to paste into a shell, or `None` if the log's text is not plain enough.
fn suggestion(name: &str, sign: &str, value: &str) -> Option<String> {
    let is_plain = |c: char| c.is_alphanumeric() || " _-.:/@".contains(c);
    for text in [name, value] {
        if text.len() > MAX_SUGGESTED_BYTES || !text.chars().all(is_plain) {
            return None;
        }
    }
    let condition = format!("{name}{sign}{value}");
    if condition.contains([' ', '!']) {
        return Some(format!("--where '{condition}'"));
    }
    Some(format!("--where {condition}"))
}

impl Sampled {
    fn count(&self, value: &str) -> usize {
        self.values.iter().filter(|it| *it == value).count()
    }

    fn is_message(&self) -> bool {
        MESSAGE_COLUMNS.iter().any(|name| self.name.eq_ignore_ascii_case(name))
    }

    /// A condition on this column that keeps exactly the lines in which `sign` has a value.
    fn condition_for_lines_with(&self, sign: &Self) -> Option<String> {
        let pairs = || self.values.iter().zip(&sign.values);
        let (wanted, _) = pairs().find(|(_, sign)| !sign.is_empty())?;
        for (kind, sign) in pairs() {
            let is_request = !sign.is_empty();
            if (kind == wanted) != is_request {
                return None;
            }
        }
        suggestion(&self.name, "=", wanted)
    }
}
