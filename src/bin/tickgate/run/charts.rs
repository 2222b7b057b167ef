//! What was offered and admitted over time: in total or, with keys, for the busiest against the limit.

use std::{cmp::Reverse, time::Duration};

use tickgate::Rate;

use super::{Limit, Outcome, timeline::Timeline, trailing::Trailing};
use crate::{
    trace::{Arrival, Trace, Units},
    view::{Chart, Series, text},
};

/// How many keys get a chart of their own.
const CHARTED_KEYS: usize = 3;

pub(super) fn of<L: Limit>(trace: &Trace, outcome: &Outcome, fresh: impl Fn() -> L) -> Vec<Chart> {
    if let Some(rate) = outcome.rule.rate().filter(|_| trace.key_count().is_some()) {
        return busiest(trace, rate, outcome, fresh);
    }
    let mut total = Timeline::new(trace, |sum, units| sum + units);
    for (_, arrivals) in trace.by_key() {
        let mut limit = fresh();
        for arrival in arrivals {
            total.offer(arrival.at, arrival.cost);
            limit(arrival).inspect(|delay| total.admit(arrival.at + *delay, arrival.cost));
        }
    }
    let y_name = format!("units per {}", text::duration(total.width));
    vec![total.chart(outcome.label.clone(), y_name, outcome.ink)]
}

/// A key is as busy as the most that it offered in any span of one period.
fn busiest<L: Limit>(trace: &Trace, rate: Rate, of: &Outcome, fresh: impl Fn() -> L) -> Vec<Chart> {
    let follow = |arrivals: &mut dyn Iterator<Item = Arrival>, timeline: &mut Timeline| {
        let (mut limit, mut peak) = (fresh(), 0);
        let (mut offered, mut admitted) =
            (Trailing::new(rate.period()), Trailing::new(rate.period()));
        for arrival @ Arrival { at, cost, .. } in arrivals.filter(|arrival| arrival.cost > 0) {
            let units = offered.push(at, cost);
            timeline.offer(at, units);
            peak = units.max(peak);
            limit(arrival)
                .inspect(|delay| timeline.admit(at + *delay, admitted.push(at + *delay, cost)));
        }
        peak
    };
    let (mut all, mut top) = (Timeline::new(trace, f64::max), Vec::<(Reverse<Units>, &str)>::new());
    for (key, mut arrivals) in trace.by_key() {
        top.push((Reverse(follow(&mut arrivals, &mut all)), key));
        top.sort_unstable();
        top.truncate(CHARTED_KEYS);
    }
    let of_key = |&(_, key): &(_, &str)| {
        let (mut own, (_, mut arrivals)) =
            (Timeline::new(trace, f64::max), trace.by_key().find(|it| it.0 == key)?);
        follow(&mut arrivals, &mut own);
        Some((text::key(key), own))
    };
    let timelines = [("the busiest key at each time".into(), all)].into_iter();
    let chart = |(whose, timeline): (String, Timeline)| {
        let y_name = format!("most units in {}", text::duration(rate.period()));
        let mut chart = timeline.chart(format!("{}: {whose}", of.label), y_name, of.ink);
        let limit = Series::level(format!("the limit, {rate}"), count_of(rate), &chart.series[0]);
        chart.series.push(limit);
        chart
    };
    timelines.chain(top.iter().filter_map(of_key)).map(chart).collect()
}

/// A count may have a fraction.
fn count_of(rate: Rate) -> f64 {
    const PERIODS: u32 = 100;
    rate.units_in(Duration::saturating_mul(rate.period(), PERIODS)) as f64 / f64::from(PERIODS)
}
