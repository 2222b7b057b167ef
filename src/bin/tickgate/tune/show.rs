//! The answers of `tune`, and each one's refusals against its limit.

use super::{Answer, Point, search::NEIGHBOURS};
use crate::{
    run,
    view::{Axis, Chart, Section, Series, Table, text},
};

const BAR_CHARS: f64 = 24.0;

pub(super) fn sections(
    heading: String,
    answers: &[Answer],
    requests: u64,
    allowed: u64,
) -> Vec<Section> {
    let outcomes: Vec<_> = answers.iter().map(|answer| &answer.outcome).collect();
    let all = Section { charts: Vec::new(), ..run::section(heading, &outcomes) };
    let own = |answer: &Answer| Section {
        heading: format!("{}: refusals against the limit", answer.template),
        tables: vec![table(answer, requests)],
        charts: [&[chart(answer, allowed)], &answer.outcome.charts[..]].concat(),
        ..Section::default()
    };
    [all].into_iter().chain(answers.iter().map(own)).collect()
}

/// The neighbours, and every fourth of the other points.
fn table(answer: &Answer, requests: u64) -> Table {
    let is_shown = |(index, point): &(usize, &Point)| {
        point.value.abs_diff(answer.value) <= NEIGHBOURS
            || index % 4 == 1
            || index + 1 == answer.curve.len()
    };
    let points = answer.curve.iter().enumerate().filter(is_shown).map(|(_, point)| point);
    let height = |denied: u64| (denied as f64).ln_1p();
    let highest = points.clone().map(|point| height(point.denied)).fold(1.0, f64::max);
    let row = |&Point { value, denied }: &Point| {
        vec![
            if value == answer.value { "lowest" } else { "" }.into(),
            answer.template.replace('?', &value.to_string()),
            "█".repeat((BAR_CHARS * height(denied) / highest).ceil() as usize),
            text::count(denied),
            text::percent(denied, requests),
        ]
    };
    Table {
        labels: &["", "policy", "logarithmic"],
        figures: &["refused", "share"],
        rows: points.map(row).collect(),
    }
}

fn chart(answer: &Answer, allowed: u64) -> Chart {
    let points = answer.curve.iter().map(|point| (point.value as f64, point.denied as f64));
    let curve =
        Series { name: "refused".into(), ink: answer.outcome.ink, points: points.collect() };
    let level = Series::level(format!("allowed, {}", text::count(allowed)), allowed as f64, &curve);
    Chart {
        title: format!("{}: lowest at {}", answer.template, text::count(answer.value)),
        x: Axis::numbers("the value of ?".into()),
        y_name: "refused (0 is drawn as 1)".into(),
        logarithmic: true,
        series: vec![curve, level],
    }
}

pub(super) fn unsteadiness(answer: &Answer) -> Option<String> {
    let [lower, higher] =
        answer.search.rise()?.map(|(value, refused)| [value, refused].map(text::count));
    Some(format!(
        "under `{}`, refusals do not fall steadily with the limit: {} refuses {}, but {} refuses {}. So a \
         higher limit than the answer may refuse too many{}",
        answer.template,
        lower[0],
        lower[1],
        higher[0],
        higher[1],
        if answer.search.is_complete { "" } else { ", and a lower one that was not tried may do" },
    ))
}
