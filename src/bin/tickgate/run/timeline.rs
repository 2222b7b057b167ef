//! Offered and admitted traffic over time, in a bounded number of bins.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    trace::{Trace, Units},
    view::{Axis, Chart, Ink, Series, text},
};

/// The trace takes at most this many bins. A queue that drains after it may take as many again.
const TRACE_BINS: u32 = 200;
/// Widths that line up with usual periods, and with times in whole seconds.
const WIDTHS_MS: [u64; 20] = [
    1, 2, 5, 10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 30_000, 60_000, 300_000,
    600_000, 1_800_000, 3_600_000, 21_600_000,
];
const DAY: Duration = Duration::from_secs(86_400);

/// Units, as floats because they are only drawn and their sum has no bound.
#[derive(Clone, Copy, Default)]
struct Bin {
    offered: f64,
    admitted: f64,
}

pub(super) struct Timeline {
    start: Option<Timestamp>,
    pub(super) width: Duration,
    bins: Vec<Bin>,
    /// How two figures in one bin become one.
    merge: fn(f64, f64) -> f64,
}

impl Timeline {
    pub(super) fn new(trace: &Trace, merge: fn(f64, f64) -> f64) -> Self {
        let (span, start) = (trace.span(), text::date(trace.wall_zero().as_nanos() as i64));
        let least = span / TRACE_BINS;
        let width = WIDTHS_MS.map(Duration::from_millis).into_iter().find(|&width| width >= least);
        let width = width.unwrap_or_else(|| DAY * least.div_duration_f64(DAY).ceil() as u32);
        let bins = vec![Bin::default(); span.div_duration_f64(width).ceil() as usize];
        Self { start, width, bins, merge }
    }

    pub(super) fn offer(&mut self, at: Duration, units: Units) {
        let (merge, bin) = (self.merge, self.bin(at));
        bin.offered = merge(bin.offered, units as f64);
    }

    pub(super) fn admit(&mut self, at: Duration, units: Units) {
        let (merge, bin) = (self.merge, self.bin(at));
        bin.admitted = merge(bin.admitted, units as f64);
    }

    fn bin(&mut self, at: Duration) -> &mut Bin {
        let mut index = (at.as_nanos() as u64 / self.width.as_nanos() as u64) as usize;
        while index >= 2 * TRACE_BINS as usize {
            self.widen();
            index /= 2;
        }
        if index >= self.bins.len() {
            self.bins.resize(index + 1, Bin::default());
        }
        &mut self.bins[index]
    }

    fn widen(&mut self) {
        let merge = |pair: &[Bin]| Bin {
            offered: pair.iter().map(|bin| bin.offered).fold(0.0, self.merge),
            admitted: pair.iter().map(|bin| bin.admitted).fold(0.0, self.merge),
        };
        self.bins = self.bins.chunks(2).map(merge).collect();
        self.width *= 2;
    }

    pub(super) fn chart(&self, title: String, y_name: String, ink: Ink) -> Chart {
        let span = self.width * self.bins.len() as u32;
        let (x, unit) = match (self.start, text::time_unit(span / 2)) {
            (Some(start), _) => (Axis::dates(start, span), 1.0),
            (None, (name, unit)) => (Axis::numbers(format!("time ({name})")), unit),
        };
        let width = self.width.as_secs_f64() / unit;
        let steps = |name: &str, ink, height: fn(&Bin) -> f64| {
            let edges = (0..).map(f64::from).zip(&self.bins).flat_map(|(index, bin)| {
                [(index * width, height(bin)), ((index + 1.0) * width, height(bin))]
            });
            Series { name: name.into(), ink, points: edges.collect() }
        };
        let offered = steps("offered", Ink::Backdrop, |bin| bin.offered);
        let admitted = steps("admitted", ink, |bin| bin.admitted);
        Chart { title, x, y_name, logarithmic: false, series: vec![offered, admitted] }
    }
}
