//! A chart's horizontal axis: numbers, labels, or the dates of a trace.

use std::time::Duration;

use jiff::Timestamp;
use plotters::coord::{ranged1d::Ranged, types::RangedCoordf64};

use super::text;

/// So many dates fit side by side.
const MAX_DATES: u32 = 5;
const MAX_NUMBERS: usize = 12;
/// The distances between dates: a unit in milliseconds, its multiples, and how such a date is written.
const STEPS: [(u64, &[u64], &str); 3] = [
    (1, &[1, 2, 5, 10, 20, 50, 100, 200, 500], "%H:%M:%S%.3f"),
    (1_000, &[1, 2, 5, 10, 15, 30], "%H:%M:%S"),
    (60_000, &[1, 2, 5, 10, 15, 30, 60, 120, 180, 360], "%H:%M"),
];
const DAY_MS: u64 = 86_400_000;

#[derive(Clone)]
pub(crate) struct Axis {
    pub(super) name: String,
    /// With none, the axis shows round numbers.
    ticks: Vec<(f64, String)>,
    /// There are values only at the ticks.
    pub(super) is_discrete: bool,
}

impl Axis {
    pub(crate) fn numbers(name: String) -> Self {
        Self { name, ticks: Vec::new(), is_discrete: false }
    }

    /// The labels are at 0, 1, 2 and so on.
    pub(crate) fn labels(name: &str, labels: impl IntoIterator<Item = String>) -> Self {
        let ticks = (0..).map(f64::from).zip(labels).collect();
        Self { name: name.into(), ticks, is_discrete: true }
    }

    /// An axis of seconds from `start`, with round times as its ticks.
    pub(crate) fn dates(start: Timestamp, span: Duration) -> Self {
        let least = (span / MAX_DATES).as_millis() as u64 + 1;
        let usual = STEPS.iter().find_map(|&(unit, steps, format)| {
            Some((steps.iter().map(|step| step * unit).find(|&step| step >= least)?, format))
        });
        let (step, format) = usual.unwrap_or((least.next_multiple_of(DAY_MS), "%Y-%m-%d"));
        let first = (start.as_millisecond() as u64).next_multiple_of(step);
        let tick = |millis: u64| {
            let at = Timestamp::from_millisecond(millis as i64).ok()?;
            let format =
                if millis.is_multiple_of(DAY_MS) && step >= 60_000 { "%Y-%m-%d" } else { format };
            Some((at.duration_since(start).as_secs_f64(), at.strftime(format).to_string()))
        };
        let ticks = (0..=u64::from(MAX_DATES)).filter_map(|index| tick(first + index * step));
        let ticks = ticks.filter(|(at, _)| (0.0..=span.as_secs_f64()).contains(at)).collect();
        let name = format!("UTC, from {}", start.strftime("%Y-%m-%d %H:%M:%S"));
        Self { name, ticks, is_discrete: false }
    }

    /// Where the axis is marked, and with what, if it ends at `end`.
    pub(super) fn ticks(&self, end: f64) -> Vec<(f64, String)> {
        if !self.ticks.is_empty() {
            return self.ticks.clone();
        }
        let numbers = RangedCoordf64::from(0.0..end).key_points(MAX_NUMBERS);
        numbers.into_iter().map(|at| (at, text::rounded(at))).collect()
    }
}
