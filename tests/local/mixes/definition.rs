//! One key's limit under the most generous policy that it could have, written from the definitions. It
//! keeps every event, and shares nothing with the crate.

/// Milliseconds since the tables were first built. The period of every policy is a minute.
pub(super) type Millis = i64;
pub(super) const PERIOD: Millis = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Algorithm {
    Token,
    Leaky,
    Fixed,
    First,
    Utc,
    Sliding,
    Rolling,
}

#[derive(Clone, Copy)]
enum Event {
    Used(i64),
    /// So many units of the use at that time were given back.
    GivenBack(i64, Millis),
}

pub(super) struct Definition {
    algorithm: Algorithm,
    /// The units a period, and a bucket's burst.
    count: i64,
    burst: i64,
    /// The wall time at time zero.
    born_at: Millis,
    events: Vec<(Millis, Event)>,
}

impl Definition {
    pub(super) fn new(algorithm: Algorithm, count: u64, burst: u64, born_at: Millis) -> Self {
        Self { algorithm, count: count as i64, burst: burst as i64, born_at, events: Vec::new() }
    }

    pub(super) fn record(&mut self, now: Millis, units: u64) {
        self.events.push((now, Event::Used(units as i64)));
    }

    pub(super) fn give_back(&mut self, now: Millis, units: u64, used_at: Millis) {
        self.events.push((now, Event::GivenBack(units as i64, used_at)));
    }

    pub(super) fn reset(&mut self) {
        self.events.clear();
    }

    pub(super) fn allows(&self, now: Millis, cost: u64) -> bool {
        let (cost, count) = (cost as i64, self.count);
        let opening = now - now % PERIOD;
        match self.algorithm {
            Algorithm::Token => self.debt(now) + cost * PERIOD <= self.burst * PERIOD,
            Algorithm::Leaky => self.debt(now) == 0 && cost <= self.burst,
            Algorithm::Fixed => self.count_with_overdraft(now) + cost <= count,
            Algorithm::Utc => self.used_since(now - (self.born_at + now) % PERIOD) + cost <= count,
            Algorithm::First => self.used_since(self.first_opening(now)) + cost <= count,
            Algorithm::Rolling => self.used_since(now - PERIOD + 1) + cost <= count,
            Algorithm::Sliding => {
                let current = self.used_since(opening);
                let previous = self.used_since(opening - PERIOD) - current;
                let carried = (previous * (PERIOD - now % PERIOD) - PERIOD).max(0);
                carried + (current + cost) * PERIOD <= count * PERIOD
            }
        }
    }

    /// What was used from `time` on, and has not been given back.
    fn used_since(&self, time: Millis) -> i64 {
        let units = |&(at, event): &(Millis, Event)| match event {
            Event::Used(units) if at >= time => units,
            Event::GivenBack(units, used_at) if used_at >= time => -units,
            Event::Used(_) | Event::GivenBack(..) => 0,
        };
        self.events.iter().map(units).sum()
    }

    /// A bucket's debt, in units times the period.
    fn debt(&self, now: Millis) -> i64 {
        let (mut debt, mut then) = (0, 0);
        for &(at, event) in self.events.iter().chain(&[(now, Event::Used(0))]) {
            debt = (debt - (at - then) * self.count).max(0);
            debt = match event {
                Event::Used(units) => debt + units * PERIOD,
                Event::GivenBack(units, _) => (debt - units * PERIOD).max(0),
            };
            then = at;
        }
        debt
    }

    /// A fixed window's count. Each window pays off one limit of what the earlier ones have left.
    fn count_with_overdraft(&self, now: Millis) -> i64 {
        let (mut used, mut window) = (0, 0);
        for &(at, event) in self.events.iter().chain(&[(now, Event::Used(0))]) {
            used = (used - (at / PERIOD - window) * self.count).max(0);
            window = at / PERIOD;
            used += match event {
                Event::Used(units) => units,
                Event::GivenBack(units, used_at) if used_at / PERIOD == window => -units,
                Event::GivenBack(..) => 0,
            };
        }
        used
    }

    /// When the window with `start=first` that is open at `now` opened.
    fn first_opening(&self, now: Millis) -> Millis {
        let uses = self.events.iter().filter(|(_, event)| matches!(event, Event::Used(_)));
        let times = uses.map(|(at, _)| *at).chain([now]);
        times.reduce(|opening, at| if at >= opening + PERIOD { at } else { opening }).unwrap_or(now)
    }
}
