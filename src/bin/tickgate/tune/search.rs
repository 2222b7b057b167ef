//! The least value at which few enough requests are refused.
//!
//! Refusals mostly fall as a limit rises, so doubling and halving find a value that will do. With costs, a
//! higher limit can let one large request in and so keep many small ones out. So the values below are then
//! tried one by one, as far as there is time.

use std::collections::BTreeMap;

use serde::Serialize;

use super::template::Value;
use crate::view::text;

/// How many on each side of the answer are always tried.
pub(super) const NEIGHBOURS: Value = 3;
/// The curve has so many steps from 0 to twice the answer.
const STEPS: u128 = 16;

#[derive(Serialize)]
pub(super) struct Search {
    pub(super) value: Value,
    steady: bool,
    /// The answer's neighbours and a few values further off, in order.
    pub(super) curve: Vec<Point>,
    /// Two values in a row of those tried, of which the higher refuses more. It is the pair nearest the answer.
    #[serde(skip)]
    pub(super) rise: Option<[Point; 2]>,
    /// No value below the answer was left out.
    #[serde(skip)]
    pub(super) is_complete: bool,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Point {
    pub(super) value: Value,
    pub(super) denied: u64,
}

impl Search {
    /// `refusals` is `None` for a value that is too large for a policy. After the answer is found, `budget`
    /// more values are tried below it. The error says why there is none.
    pub(super) fn run(
        allowed: u64,
        budget: usize,
        mut refusals: impl FnMut(Value) -> Option<u64>,
    ) -> Result<Self, String> {
        let mut tried = BTreeMap::new();
        let mut passes = |value: Value| {
            let refused = tried.get(&value).copied().or_else(|| refusals(value))?;
            tried.insert(value, refused);
            Some(refused <= allowed)
        };
        // `high` passes or is too large, and `low` does not pass.
        let (mut low, mut high): (Value, Value) = (0, 1);
        while high < Value::MAX && passes(high) == Some(false) {
            (low, high) = (high, high.saturating_mul(2));
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if passes(middle) == Some(false) { &mut low } else { &mut high }) = middle;
        }
        if passes(high) != Some(true) {
            let best = tried.iter().min_by_key(|(_, refused)| **refused);
            let (&value, &fewest) = best.ok_or("no value makes a policy")?;
            let allowed = text::counted(allowed, "request");
            let [fewest, value, low] = [fewest, value, low].map(text::count);
            return Err(format!(
                "no value refuses as few as {allowed}: the best is {fewest}, at {value}, and the \
                 policy takes none above {low}"
            ));
        }
        let mut does = |value: &Value| passes(*value) == Some(true);
        let least = Self::curve_around(high).filter(&mut does).min().unwrap_or(high);
        let below = (1..least).rev().take(budget).filter(&mut does).min().unwrap_or(least);
        let value = Self::curve_around(below).filter(does).min().unwrap_or(below);

        let points = tried.iter().map(|(&value, &denied)| Point { value, denied });
        let rises =
            points.clone().zip(points.clone().skip(1)).filter(|it| it.1.denied > it.0.denied);
        let rise = rises.min_by_key(|(lower, _)| lower.value.abs_diff(value)).map(Into::into);
        let around: Vec<_> = Self::curve_around(value).collect();
        let curve = points.filter(|point| around.contains(&point.value)).collect();
        let is_complete = least - 1 <= budget as Value;
        Ok(Self { value, steady: rise.is_none(), curve, rise, is_complete })
    }

    fn curve_around(answer: Value) -> impl Iterator<Item = Value> {
        let steps = (1..=STEPS)
            .filter_map(move |step| (2 * u128::from(answer) * step / STEPS).try_into().ok());
        steps
            .chain(answer.saturating_sub(NEIGHBOURS)..=answer.saturating_add(NEIGHBOURS))
            .filter(|value| *value > 0)
    }
}
