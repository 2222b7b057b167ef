//! An answer of `tune`, with its refusals against the limit.

use super::{
    Answer,
    search::{NEIGHBOURS, Point},
};
use crate::view::{Axis, Chart, Section, Series, Table, text};

const BAR_CHARS: f64 = 24.0;

pub(super) fn section(answer: &Answer, requests: u64, allowed: u64) -> Section {
    Section {
        heading: format!("{}: refusals against the limit", answer.template),
        tables: vec![table(answer, requests)],
        charts: [&[chart(answer, allowed)], &answer.outcome.charts[..]].concat(),
        ..Section::default()
    }
}

/// The neighbours, and every fourth of the other points.
fn table(answer: &Answer, requests: u64) -> Table {
    let is_shown = |(index, point): &(usize, &Point)| {
        point.value.abs_diff(answer.search.value) <= NEIGHBOURS
            || index % 4 == 1
            || index + 1 == answer.search.curve.len()
    };
    let points = answer.search.curve.iter().enumerate().filter(is_shown).map(|(_, point)| point);
    let height = |denied: u64| (denied as f64).ln_1p();
    let highest = points.clone().map(|point| height(point.denied)).fold(1.0, f64::max);
    let row = |&Point { value, denied }: &Point| {
        vec![
            if value == answer.search.value { "lowest" } else { "" }.into(),
            answer.template.replace('?', &value.to_string()),
            "█".repeat((BAR_CHARS * height(denied) / highest).ceil() as usize),
            text::count(denied),
            text::percent(denied, requests),
        ]
    };
    let labels = &["", "policy", "logarithmic"];
    Table { labels, figures: &["refused", "share"], rows: points.map(row).collect() }
}

fn chart(answer: &Answer, allowed: u64) -> Chart {
    let points = answer.search.curve.iter().map(|point| (point.value as f64, point.denied as f64));
    let curve =
        Series { name: "refused".into(), ink: answer.outcome.ink, points: points.collect() };
    let level = Series::level(format!("allowed, {}", text::count(allowed)), allowed as f64, &curve);
    Chart {
        title: format!("{}: lowest at {}", answer.template, text::count(answer.search.value)),
        x: Axis::numbers("the value of ?".into()),
        y_name: "refused (0 is drawn as 1)".into(),
        logarithmic: true,
        series: vec![curve, level],
    }
}

pub(super) fn unsteadiness(answer: &Answer) -> Option<String> {
    let [[lower, fewer], [higher, more]] =
        answer.search.rise?.map(|it| [it.value, it.denied].map(text::count));
    Some(format!(
        "under `{}`, refusals do not fall steadily with the limit: {lower} refuses {fewer}, but {higher} \
         refuses {more}. So a higher limit than the answer may refuse too many{}",
        answer.template,
        if answer.search.is_complete { "" } else { ", and a lower one that was not tried may do" },
    ))
}
