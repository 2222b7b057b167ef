//! One limiter under as many calls as some threads can make.

use std::{
    hint::black_box,
    sync::{PoisonError, RwLock},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use fastrand::Rng;
use serde::Serialize;
use tickgate::{Algorithm, Clock, KeyedLimiter, Limiter, Policy, ShardedLimiter, TscClock};

use crate::{output::as_nanos, run::Calls, spread::Spread};

/// One call in this many is timed, so that reading the clock hardly slows the rest. It is prime,
/// so that the samples do not fall in step with a shard's leases.
const CALLS_PER_SAMPLE: u64 = 251;

/// Room for a key for each thread, and so much that two seldom share a cache line.
const MAX_KEYS: usize = 1 << 16;

/// How many clients call under [`Kind::Clients`].
pub(super) const CLIENTS: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Plain,
    Sharded,
    Private,
    /// Each thread has a key of its own.
    Keyed,
    /// Each call is for one of [`CLIENTS`] keys, at random.
    Clients,
}

impl Kind {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// How many separate limits the calls of so many `threads` go to.
    fn limits(self, threads: u16) -> u64 {
        match self {
            Self::Plain | Self::Sharded | Self::Private => 1,
            Self::Keyed => threads.into(),
            Self::Clients => CLIENTS,
        }
    }
}

#[derive(Serialize)]
pub(super) struct Run {
    pub(super) policy: String,
    pub(super) limiter: Kind,
    pub(super) threads: u16,
    #[serde(flatten)]
    pub(super) calls: Calls,
    pub(super) allowed: u64,
    /// From before the limiter was built until its last caller had stopped.
    #[serde(rename = "span_ns", serialize_with = "as_nanos")]
    span: Duration,
    pub(super) decisions_per_s: u64,
    #[serde(rename = "latency_p50_ns", serialize_with = "as_nanos")]
    pub(super) p50: Duration,
    #[serde(rename = "latency_p99_ns", serialize_with = "as_nanos")]
    pub(super) p99: Duration,
    #[serde(rename = "latency_p999_ns", serialize_with = "as_nanos")]
    pub(super) p999: Duration,
    #[serde(skip)]
    pub(super) latency_curve: Vec<Duration>,
}

/// Reads the limiters' own clock. Another one would drift from it, and make `allowed` untrue.
#[derive(Clone, Copy)]
struct Stopwatch {
    clock: TscClock,
    start_nanos: u64,
}

impl Stopwatch {
    fn start() -> Self {
        let clock = TscClock::new();
        Self { clock, start_nanos: clock.now_nanos() }
    }

    /// When `call` began, and how long it took together with one reading of the clock.
    #[inline(always)]
    fn time(self, call: impl FnOnce()) -> (Duration, Duration) {
        let before = self.clock.now_nanos();
        call();
        let after = self.clock.now_nanos();
        let between = |from: u64, to: u64| Duration::from_nanos(to.saturating_sub(from));
        (between(self.start_nanos, before), between(before, after))
    }

    fn elapsed(self) -> Duration {
        self.time(|| ()).0
    }
}

/// The median latency of doing nothing, which every measured latency includes.
pub(super) fn timer_overhead() -> Duration {
    let (watch, mut spread) = (Stopwatch::start(), Spread::new());
    for _ in 0..10_000 {
        spread.record(watch.time(|| ()).1);
    }
    spread.percentile(50.0)
}

pub(super) fn measure(policy: Policy, kind: Kind, threads: u16, span: Duration) -> Result<Run> {
    let watch = Stopwatch::start();
    let mut untimed = Calls::default();
    let mut work = match kind {
        Kind::Plain => {
            let limiter = Limiter::new(policy);
            race(watch, threads, span, |_| || limiter.try_acquire().is_ok())
        }
        Kind::Sharded => {
            let limiter = ShardedLimiter::new(policy);
            race(watch, threads, span, |_| || limiter.try_acquire().is_ok())
        }
        Kind::Private => {
            let limiter = ShardedLimiter::builder(policy).shards(threads.into()).build();
            race(watch, threads, span, |_| {
                let mut shard = limiter.private_shard();
                move || shard.try_acquire().is_ok()
            })
        }
        Kind::Keyed => {
            let limiter = &KeyedLimiter::new(policy, MAX_KEYS)?;
            race(watch, threads, span, |key| move || limiter.try_acquire(black_box(&key)).is_ok())
        }
        Kind::Clients => {
            let limiter = &KeyedLimiter::new(policy, CLIENTS as usize)?;
            // Each client calls once beforehand, so that the table's growth is not timed.
            let admitted =
                (0..CLIENTS).filter(|key| limiter.try_acquire(key).is_ok()).count() as u64;
            untimed = Calls { admitted, denied: CLIENTS - admitted };
            race(watch, threads, span, |thread| {
                let mut random = Rng::with_seed(thread.into());
                move || limiter.try_acquire(&random.u64(..CLIENTS)).is_ok()
            })
        }
    }?;
    let busy = work.ended.saturating_sub(work.began).max(Duration::from_nanos(1));
    let decisions_per_s = (work.calls.total() as f64 / busy.as_secs_f64()) as u64;
    work.calls.add(untimed);
    Ok(Run {
        policy: policy.to_string(),
        limiter: kind,
        threads,
        calls: work.calls,
        allowed: allowed(policy, work.ended) * kind.limits(threads),
        span: work.ended,
        decisions_per_s,
        p50: work.latency.percentile(50.0),
        p99: work.latency.percentile(99.0),
        p999: work.latency.percentile(99.9),
        latency_curve: work.latency.curve(),
    })
}

/// The most calls of `try_acquire` that `policy` lets pass in a limiter's first `span`.
fn allowed(policy: Policy, span: Duration) -> u64 {
    let limit = policy.limit();
    let Some(rate) = policy.rate() else { return limit };
    let earned = rate.units_in(span);
    match policy.algorithm() {
        Algorithm::LeakyBucket => 1 + earned,
        Algorithm::FixedWindow | Algorithm::RollingWindow => limit * (1 + earned / limit),
        // Only the first window opens at once. After a full one, the next opens at the rate, from
        // one unit.
        Algorithm::SlidingWindow => limit.max(1 + earned),
        _ => limit + earned,
    }
}

/// What one thread did, or several.
struct Work {
    calls: Calls,
    latency: Spread,
    began: Duration,
    ended: Duration,
}

impl Work {
    fn merge(mut self, other: Self) -> Self {
        self.calls.add(other.calls);
        self.latency.merge(&other.latency);
        Self { began: self.began.min(other.began), ended: self.ended.max(other.ended), ..self }
    }
}

/// `caller` makes the call of each thread, from its number.
fn race<F: FnMut() -> bool>(
    watch: Stopwatch,
    threads: u16,
    duration: Duration,
    caller: impl Fn(u16) -> F + Sync,
) -> Result<Work> {
    // The write lock holds the threads back until all exist. Unlike a barrier, it also lets them
    // go if one fails to start.
    let deadline = RwLock::new(Duration::ZERO);
    let run = &|number| {
        let (latency, decide) = (Spread::new(), caller(number));
        let deadline = *deadline.read().unwrap_or_else(PoisonError::into_inner);
        call_until(watch, deadline, latency, decide)
    };
    thread::scope(|scope| {
        let mut gate = deadline.write().unwrap_or_else(PoisonError::into_inner);
        let callers = (0..threads)
            .map(|number| thread::Builder::new().spawn_scoped(scope, move || run(number)))
            .collect::<Result<Vec<_>, _>>()
            .with_context(|| format!("cannot start {threads} threads: lower --threads"))?;
        *gate = watch.elapsed() + duration;
        drop(gate);
        let works = callers.into_iter().map(|caller| caller.join().expect("no decision panics"));
        works.reduce(Work::merge).context("a measurement needs a thread")
    })
}

fn call_until(
    watch: Stopwatch,
    deadline: Duration,
    mut latency: Spread,
    mut decide: impl FnMut() -> bool,
) -> Work {
    let (began, mut admitted, mut total) = (watch.elapsed(), 0, 0);
    loop {
        for _ in 1..CALLS_PER_SAMPLE {
            admitted += u64::from(decide());
        }
        let (now, took) = watch.time(|| admitted += u64::from(black_box(decide())));
        latency.record(took);
        total += CALLS_PER_SAMPLE;
        if now >= deadline {
            let calls = Calls { admitted, denied: total - admitted };
            return Work { calls, latency, began, ended: watch.elapsed() };
        }
    }
}

#[cfg(test)]
mod tests {
    use tickgate::ManualClock;

    use super::*;

    #[test]
    fn allowed_is_what_a_greedy_caller_gets() {
        for text in
            ["10/s burst=4", "leaky-bucket 10/s", "fixed-window 10/s", "sliding-window 10/s"]
        {
            let (policy, clock) = (text.parse().unwrap(), ManualClock::new());
            let (limiter, mut admitted) = (Limiter::with_clock(policy, clock.clone()), 0);
            // A sliding window's bound for later windows is reached only by a caller who asks at a
            // window's very last instant.
            let steps = if policy.algorithm() == Algorithm::SlidingWindow { 40 } else { 200 };
            for _ in 0..steps {
                while limiter.try_acquire().is_ok() {
                    admitted += 1;
                }
                assert_eq!(admitted, allowed(policy, clock.now()), "{text} at {:?}", clock.now());
                clock.advance(Duration::from_millis(50));
            }
        }
    }
}
