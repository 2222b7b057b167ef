//! Offered and admitted traffic over time, in a bounded number of bins.

use std::time::Duration;

use crate::{
    trace::Units,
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
    width: Duration,
    bins: Vec<Bin>,
}

impl Timeline {
    pub(super) fn new(span: Duration) -> Self {
        let least = span / TRACE_BINS;
        let width = WIDTHS_MS.map(Duration::from_millis).into_iter().find(|&width| width >= least);
        let width = width.unwrap_or_else(|| DAY * least.div_duration_f64(DAY).ceil() as u32);
        let bins = vec![Bin::default(); span.div_duration_f64(width).ceil() as usize];
        Self { width, bins }
    }

    pub(super) fn offer(&mut self, at: Duration, cost: Units) {
        self.bin(at).offered += cost as f64;
    }

    pub(super) fn admit(&mut self, at: Duration, cost: Units) {
        self.bin(at).admitted += cost as f64;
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
            offered: pair.iter().map(|bin| bin.offered).sum(),
            admitted: pair.iter().map(|bin| bin.admitted).sum(),
        };
        self.bins = self.bins.chunks(2).map(merge).collect();
        self.width *= 2;
    }

    pub(super) fn chart(&self, title: String, ink: Ink) -> Chart {
        let (unit_name, unit) = text::time_unit(self.width * self.bins.len() as u32 / 2);
        let width = self.width.as_secs_f64() / unit;
        let steps = |name: &str, ink, height: fn(&Bin) -> f64| {
            let edges = (0..).map(f64::from).zip(&self.bins).flat_map(|(index, bin)| {
                [(index * width, height(bin)), ((index + 1.0) * width, height(bin))]
            });
            Series { name: name.into(), ink, points: edges.collect() }
        };
        Chart {
            title,
            x: Axis { name: format!("time ({unit_name})"), labels: Vec::new() },
            y_name: format!("units per {}", text::duration(self.width)),
            logarithmic: false,
            series: vec![
                steps("offered", Ink::Backdrop, |bin| bin.offered),
                steps("admitted", ink, |bin| bin.admitted),
            ],
        }
    }
}
