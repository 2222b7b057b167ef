//! The built-in patterns of traffic. Times are in periods, and amounts in multiples of the rate.

use std::{ops::Range, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use serde::Serialize;
use tickgate::{Limiter, ManualClock, Policy, WindowStart};

use crate::{
    trace::{Trace, TraceBuilder},
    view::text,
};

/// Keeps the largest pattern at 7 million requests.
const MAX_UNITS: u64 = 100_000;
const PERIODS: f64 = 10.0;
const QUIET_CLIENTS: u32 = 20;

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Traffic {
    SteadyOverload,
    EdgeBurst,
    IdleThenBurst,
    Poisson,
    NoisyClient,
}

/// The size of the traffic, taken from a policy.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    pub(super) policy: Policy,
    period: Duration,
    /// The requests that the rate yields in a period, and at least 1.
    per_period: f64,
    /// The wall time at which the traffic starts.
    zero: Duration,
}

impl Scale {
    /// From the first policy that has a rate.
    pub(crate) fn of(mut policies: impl Iterator<Item = Policy> + Clone) -> Result<Self> {
        let (policy, rate) = policies
            .clone()
            .find_map(|policy| Some((policy, policy.rate()?)))
            .context("the traffic is scaled to a rate: add a policy such as `100/s`")?;
        let per_period = rate.units_in(rate.period()).max(1);
        ensure!(
            per_period.max(policy.limit()) <= MAX_UNITS,
            "`{policy}` is too large to simulate: scale its count and limit down to {}",
            text::count(MAX_UNITS)
        );
        let zero = policies.find_map(|it| wait_for_edge(it, rate.period())).unwrap_or_default();
        Ok(Self { policy, period: rate.period(), per_period: per_period as f64, zero })
    }
}

/// From the wall time `now` to a calendar window's next edge. Traffic that starts so late meets that edge
/// after `now`, as it does the edge of a window that starts with it.
fn wait_for_edge(policy: Policy, now: Duration) -> Option<Duration> {
    policy.window_start().filter(|it| matches!(it, WindowStart::Utc | WindowStart::Date(_)))?;
    let clock = ManualClock::new();
    clock.set(now);
    let limiter = Limiter::with_clock(policy, clock);
    limiter.try_acquire_n(policy.limit()).ok()?;
    limiter.try_acquire().err()?.retry_after()
}

impl Traffic {
    pub(super) fn heading(self) -> &'static str {
        match self {
            Self::SteadyOverload => "steady-overload: twice the rate, evenly, for 10 periods",
            Self::EdgeBurst => {
                "edge-burst: three periods' worth in a fifth of a period, across a window's edge"
            }
            Self::IdleThenBurst => {
                "idle-then-burst: half the rate, three idle periods, then three times the limit"
            }
            Self::Poisson => "poisson: random arrivals that average the rate, for 10 periods",
            Self::NoisyClient => {
                "noisy-client: a limit each for 20 clients at 0.1 times the rate and one at 5 times"
            }
        }
    }

    /// The same seed gives the same trace, whichever other patterns run.
    pub(crate) fn generate(self, scale: Scale, seed: u64) -> Result<Trace> {
        let mut script =
            Script { scale, rng: Rng::with_seed(seed), trace: TraceBuilder::default() };
        let (rate, limit) = (scale.per_period, scale.policy.limit() as f64);
        let periods = match self {
            Self::SteadyOverload => {
                script.evenly(2.0 * rate * PERIODS, 0.0..PERIODS)?;
                PERIODS
            }
            Self::EdgeBurst => {
                script.evenly(3.0 * rate, 0.9..1.1)?;
                3.0
            }
            Self::IdleThenBurst => {
                script.evenly(rate, 0.0..2.0)?;
                script.evenly(3.0 * limit.max(rate), 5.4..5.6)?;
                8.0
            }
            Self::Poisson => {
                script.randomly(rate, None)?;
                PERIODS
            }
            Self::NoisyClient => {
                script.randomly(5.0 * rate, Some("noisy"))?;
                for client in 1..=QUIET_CLIENTS {
                    script.randomly(0.1 * rate, Some(&format!("quiet-{client}")))?;
                }
                PERIODS
            }
        };
        script.trace.build(scale.zero.as_nanos() as i64, scale.period.mul_f64(periods))
    }
}

struct Script {
    scale: Scale,
    rng: Rng,
    trace: TraceBuilder,
}

impl Script {
    fn request(&mut self, periods: f64, key: Option<&str>) -> Result<()> {
        let nanos = self.scale.period.as_nanos() as f64 * periods;
        self.trace.push(self.scale.zero.as_nanos() as i64 + nanos.round() as i64, key)
    }

    fn evenly(&mut self, requests: f64, during: Range<f64>) -> Result<()> {
        let gap = (during.end - during.start) / requests;
        (0..requests as u32)
            .try_for_each(|index| self.request(during.start + gap * f64::from(index), None))
    }

    /// A Poisson process: the gaps are exponential.
    fn randomly(&mut self, per_period: f64, key: Option<&str>) -> Result<()> {
        let mut now = 0.0;
        loop {
            now -= (1.0 - self.rng.f64()).ln() / per_period;
            if now >= PERIODS {
                return Ok(());
            }
            self.request(now, key)?;
        }
    }
}
