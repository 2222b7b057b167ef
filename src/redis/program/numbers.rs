//! A policy in whole numbers that Lua holds exactly.

use crate::{
    algorithm::Kind,
    base::Units,
    policy::{Calendar, Policy},
};

pub(in crate::redis) const NANOS_PER_MICRO: u64 = 1_000;
/// The most that `scaled` in `algorithm.lua` multiplies or divides by.
const MAX_TERM: u128 = (1 << 49) - 1;

/// The numbers that the script decides by, in the order of the wire.
#[derive(Clone, Copy, Default)]
pub(super) struct PolicyNumbers {
    pub(super) limit: Units,
    /// The units that a bucket earns in each `span`. It is 0 for any other algorithm.
    pub(super) count: u64,
    /// The microseconds in which a bucket earns `count` units, or the length of a window. It is 0
    /// for months and for permits.
    pub(super) span: u64,
    /// The days by which the edges of a calendar window are moved.
    pub(super) days: i64,
    /// The microseconds by which they are moved.
    pub(super) shift: i64,
}

/// A policy that `plain.lua` can decide by. The fields are those of [`PolicyNumbers`].
#[derive(Clone, Copy)]
pub(in crate::redis) enum PlainPolicy {
    /// A unit has `span` parts, and `count` parts are earned in a microsecond.
    Bucket {
        count: u64,
        span: u64,
    },
    Window {
        span: u64,
        shift: i64,
    },
}

impl PolicyNumbers {
    pub(super) fn of(policy: &Policy, kind: Kind) -> Self {
        let micro = u128::from(NANOS_PER_MICRO);
        let (units, nanos) = policy.rate().map_or((0, 0), |rate| rate.fraction());
        let mut numbers = Self { limit: policy.limit(), ..Self::default() };
        if matches!(kind, Kind::Token | Kind::Leaky) {
            let (count, span) = fraction_below(units * micro, nanos);
            numbers.count = count as u64;
            numbers.span = span as u64;
        } else if kind != Kind::Count && !policy.is_calendar_month() {
            numbers.span = (nanos / micro) as u64;
        }
        if kind == Kind::Wall {
            let calendar = Calendar::of(policy.scale());
            numbers.days = calendar.days;
            numbers.shift = calendar.shift / NANOS_PER_MICRO as i64;
        }
        numbers
    }

    pub(super) fn plain(self, kind: Kind) -> Option<PlainPolicy> {
        let Self { limit, count, span, shift, .. } = self;
        // The short path keeps a debt in one number, and adds a cost to it.
        let is_exact_in_parts = u128::from(limit) * u128::from(span) < 1 << 52;
        match kind {
            Kind::Token if is_exact_in_parts => Some(PlainPolicy::Bucket { count, span }),
            Kind::Fixed | Kind::Wall if span > 0 => Some(PlainPolicy::Window { span, shift }),
            _ => None,
        }
    }
}

impl PlainPolicy {
    /// A debt is counted in parts of a unit. A window's parts are whole units.
    pub(in crate::redis) fn parts_per_unit(self) -> u64 {
        match self {
            Self::Bucket { span, .. } => span,
            Self::Window { .. } => 1,
        }
    }
}

/// `above / below` in its lowest terms or, if those are too large, the nearest fraction under it
/// that fits.
fn fraction_below(mut above: u128, mut below: u128) -> (u128, u128) {
    const LOWER: usize = 0;

    // This goes by continued fractions. A lower and an upper bound take turns, and in its turn each
    // moves towards the other by adding the other's terms some times over.
    let mut bounds = [(0, 1), (1, 0)];
    let mut moving = LOWER;
    while let Some(steps) = above.checked_div(below) {
        let resting = 1 - moving;
        let (count, span) = bounds[moving];
        let (more_count, more_span) = bounds[resting];
        let fitting = steps.min(steps_that_fit(count, more_count));
        let fitting = fitting.min(steps_that_fit(span, more_span));
        bounds[moving] = (count + fitting * more_count, span + fitting * more_span);
        if fitting < steps {
            return bounds[LOWER];
        }
        (above, below) = (below, above % below);
        moving = resting;
    }
    // The bound that moved last has reached the fraction itself.
    bounds[1 - moving]
}

/// How often `step` can be added to `term` within [`MAX_TERM`].
fn steps_that_fit(term: u128, step: u128) -> u128 {
    (MAX_TERM - term).checked_div(step).unwrap_or(u128::MAX)
}
