//! The four algorithms in exact fractions, written from their definitions. It shares no code and
//! no representation with the crate.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::collections::{BTreeMap, BTreeSet};

pub(crate) type Nanos = i128;
pub(crate) type Units = i128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Token,
    Leaky,
    Fixed,
    Sliding,
}

/// A policy of `count / 10^places` units a `period`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spec {
    pub(crate) kind: Kind,
    pub(crate) count: Units,
    pub(crate) places: u32,
    pub(crate) period: Nanos,
    pub(crate) limit: Units,
}

impl Spec {
    pub(crate) fn text(&self) -> String {
        let Self { count, places, period, limit, .. } = *self;
        let (scale, width) = (10i128.pow(places), places as usize);
        let (millis, nanos) = (period / 1_000_000, period % 1_000_000);
        let rate = format!("{}.{:0width$}/{millis}.{nanos:06}ms", count / scale, count % scale);
        match self.kind {
            Kind::Token => format!("token-bucket {rate} burst={limit}"),
            Kind::Leaky => format!("leaky-bucket {rate} capacity={limit}"),
            Kind::Fixed => format!("fixed-window {rate}"),
            Kind::Sliding => format!("sliding-window {rate}"),
        }
    }

    pub(crate) fn is_bucket(&self) -> bool {
        matches!(self.kind, Kind::Token | Kind::Leaky)
    }

    /// The time in which `count` whole units are earned.
    pub(crate) fn span(&self) -> Nanos {
        self.period * 10i128.pow(self.places)
    }

    /// The time in which `units` are earned, rounded up.
    pub(crate) fn time_for(&self, units: Units) -> Nanos {
        (units * self.span() + self.count - 1) / self.count
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub(crate) spec: Spec,
    /// When a bucket owes nothing, in nanoseconds times `count`.
    rests_at: i128,
    /// What each window has admitted.
    used: BTreeMap<i128, Units>,
    /// The windows that a smaller limit has put above it. Their excess ends with them.
    cut: BTreeSet<i128>,
    /// The windows that had a use within half an interval of their end.
    late: BTreeSet<i128>,
    paused_until: Nanos,
}

impl Model {
    pub(crate) fn new(spec: Spec) -> Self {
        let (used, cut, late) = Default::default();
        Self { spec, rests_at: 0, used, cut, late, paused_until: 0 }
    }

    /// A bucket's debt, in units times the span.
    fn debt(&self, now: Nanos) -> i128 {
        (self.rests_at - now * self.spec.count).max(0)
    }

    fn used_in(&self, window: i128) -> Units {
        match self.used.range(..=window).next_back() {
            Some((last, used)) if *last == window => *used,
            // A fixed window pays off its excess in the next ones.
            Some((last, used)) if self.spec.kind == Kind::Fixed && !self.cut.contains(last) => {
                (used - (window - last) * self.spec.limit).max(0)
            }
            _ => 0,
        }
    }

    /// What the window before `window` weighs when it has just ended.
    fn before(&self, window: i128) -> Units {
        let used = self.used_in(window - 1);
        if self.cut.contains(&(window - 1)) { used.min(self.spec.limit) } else { used }
    }

    fn add(&mut self, window: i128, units: Units) {
        let used = (self.used_in(window) + units).max(0);
        self.used.insert(window, used);
        if used <= self.spec.limit {
            self.cut.remove(&window);
        }
    }

    /// The limit less what is owed, rounded down. A leaky bucket's is the room in its queue.
    pub(crate) fn room(&self, now: Nanos) -> Units {
        let Spec { limit, period, .. } = self.spec;
        let (window, to_come) = (now / period, period - now % period);
        match self.spec.kind {
            Kind::Token | Kind::Leaky => limit + (-self.debt(now)).div_euclid(self.spec.span()),
            Kind::Fixed => limit - self.used_in(window),
            Kind::Sliding => {
                let faded = if self.late.contains(&(window - 1)) { period / 2 } else { period };
                let carried = (self.before(window) * to_come - faded).max(0);
                limit - self.used_in(window) + (-carried).div_euclid(period)
            }
        }
    }

    pub(crate) fn available(&self, now: Nanos) -> Units {
        self.available_by(now, 0)
    }

    /// What is available, were a bucket's refill `ahead` of its time.
    pub(crate) fn available_by(&self, now: Nanos, ahead: Nanos) -> Units {
        let is_draining = self.spec.kind == Kind::Leaky && self.debt(now + ahead) > 0;
        if is_draining || now < self.paused_until { 0 } else { self.room(now + ahead).max(0) }
    }

    pub(crate) fn fits(&self, now: Nanos, cost: Units) -> bool {
        cost <= self.available(now)
    }

    /// The first instant from `now` at which `cost` fits, found by bisection.
    pub(crate) fn fits_at(&self, now: Nanos, cost: Units) -> Nanos {
        let (mut early, mut late) = (now - 1, now + (1 << 60));
        while late - early > 1 {
            let middle = (early + late) / 2;
            *(if self.fits(middle, cost) { &mut late } else { &mut early }) = middle;
        }
        late
    }

    /// Records `cost` whether or not it fits.
    pub(crate) fn record(&mut self, now: Nanos, cost: Units) {
        self.rests_at = now * self.spec.count + self.debt(now) + cost * self.spec.span();
        let Spec { limit, period, .. } = self.spec;
        self.add(now / period, cost);
        self.late.extend(
            (cost > 0 && 2 * limit * (period - now % period) <= period).then_some(now / period),
        );
    }

    pub(crate) fn refund(&mut self, now: Nanos, units: Units) {
        self.rests_at -= self.debt(now).min(units * self.spec.span());
        self.add(now / self.spec.period, -units);
        self.keep_paused(now);
    }

    /// A charge of `charged` at `then` should have been `actual`.
    pub(crate) fn correct(&mut self, now: Nanos, then: Nanos, charged: Units, actual: Units) {
        let (window, present) = (then / self.spec.period, now / self.spec.period);
        if actual >= charged {
            self.record(now, actual - charged);
        } else if self.spec.is_bucket() || window == present {
            self.refund(now, charged - actual);
        } else if self.spec.kind == Kind::Sliding && window + 1 == present {
            self.add(window, actual - charged);
        }
    }

    /// Takes the uses so far to have been as early in their windows as can be.
    pub(crate) fn date_back(&mut self) {
        self.late.clear();
    }

    /// Whether the policy says what a charge above the limit does. It leaves that open in a sliding
    /// window that a cut has put above its limit.
    pub(crate) fn can_overdraw(&self, now: Nanos) -> bool {
        self.spec.kind != Kind::Sliding || self.cut.range(now / self.spec.period - 1..).count() == 0
    }

    pub(crate) fn pause(&mut self, now: Nanos, span: Nanos) {
        self.paused_until = self.paused_until.max(now + span);
        self.keep_paused(now);
    }

    /// A bucket ends a pause with one unit at most.
    fn keep_paused(&mut self, now: Nanos) {
        let spare = if self.spec.kind == Kind::Token { self.spec.limit - 1 } else { 0 };
        if now < self.paused_until {
            let least = self.paused_until * self.spec.count + spare * self.spec.span();
            self.rests_at = self.rests_at.max(least);
        }
    }

    /// Goes on under `spec`, which has the same algorithm and period.
    pub(crate) fn change(&mut self, now: Nanos, spec: Spec) {
        let old = self.spec;
        if spec.text() == old.text() {
            return;
        }
        assert_eq!(spec.span(), old.span());
        let debt = self.debt(now).min(spec.limit * spec.span());
        let window = now / old.period;
        self.add(window, 0);
        (self.rests_at, self.spec) = (now * spec.count + debt, spec);
        for window in [window - 1, window] {
            if self.used_in(window) <= spec.limit {
                self.cut.remove(&window);
            } else if spec.limit < old.limit {
                self.cut.insert(window);
            }
        }
        self.keep_paused(now);
    }

    /// The model of a key that moves to a table of `spec`, in which it is new.
    pub(crate) fn moved(&self, now: Nanos, spec: Spec) -> Self {
        if (self.spec.kind, spec.kind) == (Kind::Sliding, Kind::Sliding) {
            // The counts keep their windows, and what they weigh under the new limit.
            let (mut moved, window) = (self.clone(), now / spec.period);
            moved.change(now, spec);
            moved.used = [window - 1, window].map(|it| (it, moved.before(it + 1))).into();
            moved.cut.clear();
            return moved;
        }
        let (used, mut moved) = (self.spec.limit - self.room(now), Self::new(spec));
        moved.record(now, if spec.is_bucket() { used.min(spec.limit) } else { used });
        moved.cut.extend((used > spec.limit).then_some(now / spec.period));
        moved
    }

    /// How far the crate may be from this model: 1 ns in a bucket, and nothing in a window.
    pub(crate) fn tolerance(&self) -> Nanos {
        self.spec.is_bucket().into()
    }
}

/// Panics unless an exact limiter admits every (time, cost) of `departures`, within `tolerance`.
pub(crate) fn assert_obeyed(spec: Spec, mut departures: Vec<(Nanos, Units)>, tolerance: Nanos) {
    departures.sort_by_key(|(time, _)| *time);
    let mut model = Model::new(spec);
    for (time, cost) in departures {
        assert!(model.fits(time + tolerance, cost), "{}: {cost} went at {time}", spec.text());
        model.record(time, cost);
    }
}
