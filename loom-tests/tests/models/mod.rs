//! The models. `shipped.rs` checks them all, and `faults.rs` runs some on faulty code.

mod caller;
pub mod changes;
pub mod clocks;
pub mod combined;
pub mod fair;
pub mod keys;
pub mod lease_changes;
pub mod leases;
pub mod moves;
pub mod numbers;
pub mod own_rules;
pub mod permits;
pub mod queue;
pub mod records;
pub mod reservations;
pub mod several;
pub mod stores;
pub mod threads;
pub mod values;
pub mod word;

use std::{ops::Deref, time::Duration};

use crate::{Clock, Limiter, ManualClock, Policy, ShardedLimiter};

pub const TOKEN: &str = "token-bucket";
pub const LEAKY: &str = "leaky-bucket";
pub const FIXED: &str = "fixed-window";
pub const SLIDING: &str = "sliding-window";
pub const ROLLING: &str = "rolling-window";
pub const FIRST: &str = "fixed-window # start=first";
pub const UTC: &str = "fixed-window # start=utc";

/// A limiter and its clock. The clock is a loom atomic too, so its readings race like any other.
pub struct Timed<L> {
    limiter: L,
    clock: ManualClock,
}

impl<L> Timed<L> {
    fn new(build: impl FnOnce(ManualClock) -> L) -> Self {
        // Loom makes it at its first use, which must be before any thread starts.
        crate::base::threads::numbers();
        let clock = ManualClock::new();
        Self { limiter: build(clock.clone()), clock }
    }

    /// Sets the clock to `millis` after the limiter's creation.
    fn at(&self, millis: u64) -> &L {
        self.clock.set(Duration::from_millis(millis));
        &self.limiter
    }

    /// Prepares the limiter with `calls`, which must pass.
    fn after<T, E>(self, calls: impl FnOnce(&Self) -> Result<T, E>) -> Self {
        assert!(calls(&self).is_ok());
        self
    }
}

impl<L> Deref for Timed<L> {
    type Target = L;

    fn deref(&self) -> &L {
        &self.limiter
    }
}

fn policy(algorithm: &str, rate: &str) -> Policy {
    let (name, option) = algorithm.split_once(" #").unwrap_or((algorithm, ""));
    format!("{name} {rate}{option}").parse().unwrap()
}

fn exact(algorithm: &str, rate: &str) -> Timed<Limiter<ManualClock>> {
    Timed::new(|clock| Limiter::with_clock(policy(algorithm, rate), clock))
}

type Sharded = Timed<ShardedLimiter<ManualClock>>;

/// 800 a second with a slack of 8. So the first lease is 2 units, only a cost of 1 gets it, and there
/// is no second beside it.
fn sharded(algorithm: &str) -> Sharded {
    let builder = ShardedLimiter::builder(policy(algorithm, "800/s")).shards(2).slack(8);
    busy(Timed::new(|clock| builder.clock(clock).build()))
}

/// Every thread of `limiter` is one call short of the two that show a need for a lease.
fn busy<C: Clock>(limiter: Timed<ShardedLimiter<C>>) -> Timed<ShardedLimiter<C>> {
    for shard in limiter.store.as_dyn().all_shards() {
        shard.start_run(2);
        shard.extend_run(1);
    }
    limiter
}

/// The first thread has made `calls` calls: one got a lease, and the third used it up.
fn leased(algorithm: &str, calls: usize) -> Sharded {
    let limiter = sharded(algorithm);
    assert_eq!(singles(&limiter, calls), calls);
    limiter
}

/// All that can still be taken, once every thread has settled.
fn left(limiter: &Sharded) -> u64 {
    for number in [2, 1] {
        loom_tests::threads::set_number(number);
        limiter.refund(0);
    }
    limiter.try_acquire_up_to(u64::MAX)
}

/// Asks for one unit `calls` times, and returns how many passed.
fn singles(limiter: &ShardedLimiter<ManualClock>, calls: usize) -> usize {
    (0..calls).filter(|_| limiter.try_acquire().is_ok()).count()
}

fn verdict<T, E>(result: Result<T, E>) -> &'static str {
    if result.is_ok() { "ok" } else { "no" }
}
