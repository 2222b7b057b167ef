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
    /// The debt that a smaller bucket has no room for, as of when it was last full.
    aside: i128,
    aside_until: Nanos,
    /// The highest `count` since that debt was made.
    fastest: Units,
    /// What each window has admitted.
    used: BTreeMap<i128, Units>,
    /// The windows that a smaller limit has put above it. Their excess ends with them.
    cut: BTreeSet<i128>,
    /// A fixed window that was charged while it was cut, and its count above the limit until then.
    excess: Option<(i128, Units)>,
    /// A fixed window admits nothing before this one, since it was lowered while it was overdrawn.
    opens: i128,
    /// The windows that had a use within half an interval of their end.
    late: BTreeSet<i128>,
    paused_until: Nanos,
}

impl Model {
    pub(crate) fn new(spec: Spec) -> Self {
        let (used, cut, late) = Default::default();
        let (aside, aside_until, fastest, opens) = Default::default();
        Self {
            spec,
            rests_at: 0,
            aside,
            aside_until,
            fastest,
            used,
            cut,
            excess: None,
            opens,
            late,
            paused_until: 0,
        }
    }

    /// What is set aside. A full bucket's earnings pay for it.
    fn aside_at(&self, now: Nanos) -> i128 {
        let spilled = (now * self.spec.count - self.rests_at).max(0);
        if now < self.aside_until { (self.aside - spilled).max(0) } else { 0 }
    }

    /// Makes a bucket owe `debt` at the end of any pause, beside what is set `aside`.
    fn owe(&mut self, now: Nanos, debt: i128, aside: i128) {
        self.rests_at = now.max(self.paused_until) * self.spec.count + debt;
        self.aside = aside;
    }

    /// Sets when the debt that is set aside lapses. It was made at a rate of `count`.
    fn keep_aside(&mut self, now: Nanos, count: Units) {
        self.fastest = count.max(self.spec.count);
        let earned_in = self.aside.checked_div(self.fastest - self.spec.count).unwrap_or(1 << 60);
        self.aside_until = now.max(self.paused_until) + earned_in.max(600_000_000_000);
    }

    fn excess_in(&self, window: i128) -> Units {
        self.excess.filter(|(its, _)| *its == window).map_or(0, |(_, units)| units)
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
        let window = window.max(self.opens);
        let used = (self.used_in(window) + units).max(0);
        self.used.insert(window, used);
        if used <= self.spec.limit {
            self.cut.remove(&window);
        }
    }

    /// What a sliding window's previous count still weighs, times the period.
    fn carried(&self, now: Nanos) -> i128 {
        let period = self.spec.period;
        let (window, to_come) = (now / period, period - now % period);
        let faded = if self.late.contains(&(window - 1)) { period / 2 } else { period };
        (self.before(window) * to_come - faded).max(0)
    }

    /// The limit less what is owed, rounded down. A leaky bucket's is the room in its queue.
    pub(crate) fn room(&self, now: Nanos) -> Units {
        let Spec { limit, period, .. } = self.spec;
        let window = now / period;
        match self.spec.kind {
            Kind::Token | Kind::Leaky => limit + (-self.debt(now)).div_euclid(self.spec.span()),
            Kind::Fixed if window < self.opens => 0,
            Kind::Fixed => limit - self.used_in(window),
            Kind::Sliding => limit - self.used_in(window) + (-self.carried(now)).div_euclid(period),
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
        self.aside = self.aside_at(now);
        self.rests_at = now * self.spec.count + self.debt(now) + cost * self.spec.span();
        let Spec { limit, period, kind, .. } = self.spec;
        let window = (now / period).max(self.opens);
        // What is charged above the limit is an overdraft, also in a window that was cut.
        if cost > 0 && self.used_in(window) + cost > limit {
            if kind == Kind::Fixed && self.cut.contains(&window) {
                self.excess =
                    Some((window, self.used_in(window) - limit)).filter(|_| window == now / period);
                self.used.insert(window, limit);
            }
            self.cut.retain(|cut| *cut < window - i128::from(kind == Kind::Sliding));
        }
        // An overdraft that keeps its windows goes on as it has begun.
        if now / period < self.opens {
            let all = self.used_in(window) + cost;
            let later = if self.cut.contains(&window) { 0 } else { (all - 1) / limit };
            self.opens += later;
            self.used.insert(self.opens, all - later * limit);
            return;
        }
        self.add(now / period, cost);
        self.late.extend(
            (cost > 0 && 2 * limit * (period - now % period) <= period).then_some(now / period),
        );
    }

    pub(crate) fn refund(&mut self, now: Nanos, units: Units) {
        let (window, Spec { kind, limit, .. }) = (now / self.spec.period, self.spec);
        let (aside, given) = (self.aside_at(now), units * self.spec.span());
        let debt = self.debt(now.max(self.paused_until));
        // What is set aside is given back last, or first if the bucket is overdrawn. Then a pause stops it.
        if aside > 0 && debt > self.free() && now < self.paused_until {
            return;
        }
        let from_aside = if debt > self.free() { given } else { (given - debt).max(0) }.min(aside);
        self.owe(now, (debt - given + from_aside).max(0), aside - from_aside);
        let excess = self.excess_in(window);
        if kind == Kind::Fixed && excess > 0 && self.used_in(window) - units <= limit {
            self.excess = None;
            self.cut.insert(window);
            self.add(window, excess - units);
        } else if window >= self.opens {
            self.add(window, -units);
        }
        self.keep_paused(now);
    }

    /// The debt up to which a bucket is not overdrawn.
    fn free(&self) -> i128 {
        if self.spec.kind == Kind::Token { self.spec.limit * self.spec.span() } else { 0 }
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

    pub(crate) fn pause(&mut self, now: Nanos, span: Nanos) {
        self.paused_until = self.paused_until.max(now + span);
        self.keep_paused(now);
    }

    /// A bucket ends a pause with one unit at most.
    fn keep_paused(&mut self, now: Nanos) {
        let spare = if self.spec.kind == Kind::Token { self.spec.limit - 1 } else { 0 };
        if now < self.paused_until {
            let least = self.paused_until * self.spec.count + spare * self.spec.span();
            (self.aside, self.rests_at) = (self.aside_at(now), self.rests_at.max(least));
        }
    }

    /// Goes on under `spec`, which has the same algorithm and period.
    pub(crate) fn change(&mut self, now: Nanos, spec: Spec) {
        let old = self.spec;
        if spec.text() == old.text() {
            return;
        }
        assert_eq!(spec.span(), old.span());
        match old.kind {
            Kind::Token | Kind::Leaky => self.change_bucket(now, spec),
            Kind::Fixed => self.change_fixed(now / old.period, spec),
            Kind::Sliding => {
                let counts = [now / old.period - 1, now / old.period];
                let is_over = |window: &i128, limit| self.used_in(*window) > limit;
                let weighing = &counts[usize::from(self.carried(now) == 0)..];
                let is_overdrawn =
                    weighing.iter().any(|it| is_over(it, old.limit) && !self.cut.contains(it));
                let cut = counts.into_iter().filter(|it| !is_overdrawn && is_over(it, spec.limit));
                (self.cut, self.spec) = (cut.collect(), spec);
            }
        }
    }

    fn change_bucket(&mut self, now: Nanos, spec: Spec) {
        let (old, unit, aside) = (self.spec, spec.span(), self.aside_at(now));
        let debt = self.debt(now.max(self.paused_until));
        let over = (debt - self.free()).max(0);
        // An overdraft lasts as long as it would at the faster rate.
        let over_now = (over * spec.count / old.count).min(over + aside);
        let counted = if spec.kind == Kind::Leaky {
            over_now.max(debt.min(spec.limit * unit))
        } else {
            let keeps_a_unit = now < self.paused_until && debt <= (old.limit - 1) * unit;
            let within = debt - over + (spec.limit - old.limit).max(0) * unit;
            within.min((spec.limit - Units::from(keeps_a_unit)) * unit) + over_now
        };
        let counted = counted.min(debt + aside);
        self.spec = spec;
        self.owe(now, counted, debt + aside - counted);
        self.keep_aside(now, if aside > 0 { self.fastest } else { old.count });
        self.keep_paused(now);
    }

    fn change_fixed(&mut self, present: i128, spec: Spec) {
        let (old, window) = (self.spec.limit, present.max(self.opens));
        let (used, excess) = (self.used_in(window), self.excess_in(window));
        let is_overdrawn = used > old && !self.cut.contains(&window);
        (self.spec, self.excess) = (spec, None);
        self.used.clear();
        self.cut.clear();
        if is_overdrawn && spec.limit > old {
            let still_above = (old + excess - spec.limit).max(0);
            self.excess = Some((window, still_above));
            self.used.insert(window, used + excess - still_above);
            return;
        }
        let later = if is_overdrawn { (used - 1) / old } else { 0 };
        self.opens = window + later;
        self.used.insert(self.opens, used - later * old);
        self.cut.extend((used - later * old > spec.limit).then_some(self.opens));
    }

    /// The model of a key that moves to a table of `spec`, in which it is new. It has no pause, and no
    /// overdraft but a leaky bucket's.
    pub(crate) fn moved(&self, now: Nanos, spec: Spec) -> Self {
        let (unit, mut moved) = (spec.span(), self.clone());
        if self.spec.kind == spec.kind {
            moved.change(now, spec);
            return moved;
        }
        let aside = if self.spec.is_bucket() { self.aside_at(now) } else { 0 };
        let Spec { kind, period, .. } = self.spec;
        let debt = match kind {
            Kind::Token | Kind::Leaky => self.debt(now) + aside,
            Kind::Fixed => self.used_in(now / period) * unit,
            Kind::Sliding => {
                let in_full = Self { cut: BTreeSet::new(), ..self.clone() };
                self.used_in(now / period) * unit + in_full.carried(now)
            }
        };
        let used = (debt + unit - 1) / unit;
        moved = Self::new(spec);
        if spec.is_bucket() {
            moved.owe(now, debt.min(spec.limit * unit), (debt - spec.limit * unit).max(0));
            moved.keep_aside(now, if aside > 0 { self.fastest } else { self.spec.count });
        } else {
            moved.record(now, used);
            moved.cut.extend((used > spec.limit).then_some(now / spec.period));
        }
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
