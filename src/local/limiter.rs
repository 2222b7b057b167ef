//! The plain limiter.

use std::fmt;

use super::{
    Local,
    operations::{keyless_operations, operations},
};
use crate::{
    algorithm::Slack,
    answer::Decision,
    base::{Units, Verdict},
    clock::{Clock, TscClock},
    engine::{AnyStore, HasStore, Leasing, Store, StoredLimit, Target},
    policy::Policy,
    wait::Asker,
};

/// One limit, in one atomic word. Share it by reference or in an `Arc`.
///
/// ```
/// let limiter = tickgate::Limiter::new("2/min".parse()?);
/// assert!(limiter.try_acquire_n(2).is_ok());
/// let wait = limiter.try_acquire().unwrap_err().retry_after();
/// assert!(wait <= Some(std::time::Duration::from_secs(30)));
/// # Ok::<(), tickgate::PolicyError>(())
/// ```
///
/// It never admits more than its policy allows. Below 100,000 units a second it is exact, and so it
/// is on any clock that you give it. A faster one that is called at full speed leases units to the
/// calling threads, which spend them without reading the clock. It may then refuse early, by no
/// more than it earns in 1 ms and no more than 1% of its burst, and over time it admits at least 99%
/// of its rate. [`LimiterBuilder::slack`] changes that. Two more [small exceptions](crate::guide::limiters#promises)
/// make refusals fast under a flood, and `slack(0)` turns those off too.
///
/// It keeps no counts; a [`ShardedLimiter`](crate::ShardedLimiter) has `stats`.
pub struct Limiter<C = TscClock> {
    store: Store<C>,
}

impl<'a, C: Clock> Local<'a> for &'a Limiter<C> {
    #[inline(always)]
    fn limit(self) -> StoredLimit<'a> {
        self.store.any().limit(Target::KEYLESS)
    }

    #[inline(always)]
    fn take(self, cost: Units, asker: Asker) -> Verdict {
        let shard = self.store.own_shard();
        self.store
            .try_take(shard, cost)
            .unwrap_or_else(|| self.store.any().take_keyless(shard, cost, asker))
    }

    #[inline(always)]
    fn take_and_look(self, cost: Units, asker: Asker) -> Decision {
        match self.store.try_take_word(cost) {
            Some(decision) => decision,
            None => self.limit().take_and_look_further(cost, asker),
        }
    }

    #[inline(always)]
    fn count_refusal(self) {}
}

impl Limiter {
    /// A limiter on the default clock, with its whole limit available.
    #[must_use]
    pub fn new(policy: Policy) -> Self {
        Self::builder(policy).build()
    }

    /// Starts a limiter with options.
    pub fn builder(policy: Policy) -> LimiterBuilder {
        LimiterBuilder {
            policy,
            clock: TscClock::new(),
            initial_level: Units::MAX,
            slack: Slack::Brief,
        }
    }
}

impl<C: Clock> Limiter<C> {
    /// An exact limiter on `clock`, with its whole limit available.
    pub fn with_clock(policy: Policy, clock: C) -> Self {
        Self { store: Store::keyless(&policy, clock, Units::MAX, Leasing::NEVER) }
    }

    operations!(&Self, '_);
    keyless_operations!();
}

impl<C: Clock> HasStore for Limiter<C> {
    fn store(&self) -> &AnyStore<'_> {
        &self.store
    }
}

impl<C: Clock> fmt::Debug for Limiter<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("policy", &self.policy()).finish_non_exhaustive()
    }
}

/// The options of a [`Limiter`].
#[derive(Clone, Debug)]
#[must_use = "call `build`"]
pub struct LimiterBuilder<C = TscClock> {
    policy: Policy,
    clock: C,
    initial_level: Units,
    slack: Slack,
}

impl<C: Clock> LimiterBuilder<C> {
    /// Uses `clock` in place of the default. The limiter is then exact, unless you give it a slack.
    pub fn clock<D: Clock>(self, clock: D) -> LimiterBuilder<D> {
        let slack = if self.slack == Slack::Brief { Slack::Units(0) } else { self.slack };
        LimiterBuilder { policy: self.policy, clock, initial_level: self.initial_level, slack }
    }

    /// How many units early a refusal may come, once the limiter is called at full speed. With 0 it
    /// is always exact. More gives longer leases, which is faster where the burst is small.
    pub fn slack(self, units: u64) -> Self {
        Self { slack: Slack::Units(units), ..self }
    }

    /// Starts with `units` left, as if the rest of the limit had just been taken. In a leaky
    /// bucket that is the room left in the queue. The default is the whole limit.
    pub fn initial_level(self, units: u64) -> Self {
        Self { initial_level: units, ..self }
    }

    /// Builds the limiter. Its time, and its first window, start now.
    pub fn build(self) -> Limiter<C> {
        let leasing = Leasing::when_hot(self.slack);
        Limiter { store: Store::keyless(&self.policy, self.clock, self.initial_level, leasing) }
    }
}
