//! The three local limiters, through the public API.

#[path = "../support"]
mod support {
    pub(crate) mod model;
    pub(crate) mod random;
}

use std::time::Duration;

use tickgate::{Denied, ManualClock, Policy, ShardedLimiter};

/// Runs the body on a `Limiter`, on a `ShardedLimiter` with no slack and on one that leases, and on
/// one key of a `KeyedLimiter`, each on a fresh manual clock. The third name takes `set_policy`.
macro_rules! on_each_limiter {
    ($policy:expr, |$limiter:ident, $clock:pat_param| $body:block) => {
        on_each_limiter!($policy, |$limiter, $clock, _| $body)
    };
    ($policy:expr, |$limiter:ident, $clock:pat_param, $owner:pat_param| $body:block) => {{
        use tickgate::{KeyedLimiter, Limiter, ManualClock, ShardedLimiter};
        let policy = $crate::policy($policy);
        let clocks = [(); 4].map(|()| ManualClock::new());
        let plain = Limiter::with_clock(policy, clocks[0].clone());
        let sharded = ShardedLimiter::builder(policy).slack(0).clock(clocks[1].clone()).build();
        let keyed = KeyedLimiter::<str>::with_clock(policy, 4, clocks[2].clone()).unwrap();
        {
            let ($limiter, $clock, $owner) = (&plain, &clocks[0], &plain);
            $body
        }
        {
            let ($limiter, $clock, $owner) = (&sharded, &clocks[1], &sharded);
            $body
        }
        {
            let ($limiter, $clock, $owner) = (keyed.key("alice"), &clocks[2], &keyed);
            $body
        }
        {
            let leasing = $crate::leasing(policy, &clocks[3]);
            let clock = $crate::Settling(&leasing, &clocks[3]);
            let ($limiter, $clock, $owner) = (&leasing, clock, &leasing);
            $body
        }
    }};
}

/// A lease is a quarter of the limit, and any cost up to an eighth fetches one.
fn leasing(policy: Policy, clock: &ManualClock) -> ShardedLimiter<ManualClock> {
    let builder = ShardedLimiter::builder(policy).shards(1).slack(policy.limit() / 2);
    builder.clock(clock.clone()).build()
}

/// A clock that settles the leases before it moves, so that their spends are charged on time and
/// the answers are exact. Those in `tests/leases` let leases grow old.
struct Settling<'a>(&'a ShardedLimiter<ManualClock>, &'a ManualClock);

impl Settling<'_> {
    fn set(&self, time: Duration) {
        self.0.refund(0);
        self.1.set(time);
    }

    fn advance(&self, span: Duration) {
        self.set(self.now() + span);
    }
}

impl std::ops::Deref for Settling<'_> {
    type Target = ManualClock;

    fn deref(&self) -> &ManualClock {
        self.1
    }
}

mod any_limit;
mod calendars;
mod changes;
mod combined;
mod corrections;
mod edges;
mod engine;
mod exact;
mod exact_changes;
mod fair;
mod fast_paths;
mod floods;
mod growth;
mod in_flight;
mod in_parts;
mod keys;
mod logged;
#[cfg(feature = "serde")]
mod mixes;
mod own_policies;
mod pauses;
mod policy_text;
#[cfg(feature = "tokio")]
mod queue;
#[cfg(feature = "tokio")]
mod queue_simulation;
mod queue_threads;
mod repeated_refusals;
mod rolling;
mod snapshots;
mod starts;
mod threads;
mod throttled;
mod usage;
mod waiting;
#[cfg(feature = "tokio")]
mod waiting_async;

const FOREVER: Duration = Duration::MAX;
const ZERO: Duration = Duration::ZERO;
const ALGORITHMS: [&str; 4] = ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"];
/// Every algorithm, with `#` for a rate.
const EVERY_KIND: [&str; 7] = [
    "token-bucket #",
    "leaky-bucket #",
    "fixed-window #",
    "fixed-window # start=first",
    "fixed-window # start=utc",
    "sliding-window #",
    "rolling-window #",
];

fn policy(text: &str) -> Policy {
    text.parse().unwrap()
}

fn nanos(count: u64) -> Duration {
    Duration::from_nanos(count)
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// How many calls pass before the first refusal.
fn drain(mut call: impl FnMut() -> Result<(), Denied>) -> usize {
    (0..10_000_000).take_while(|_| call().is_ok()).count()
}

/// The wait that a refusal names.
#[track_caller]
fn wait<T: std::fmt::Debug>(refused: Result<T, Denied>) -> Option<Duration> {
    refused.unwrap_err().retry_after()
}
