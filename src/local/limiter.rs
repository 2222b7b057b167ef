//! The limiter without keys, and its options.

use std::fmt;

use super::{
    limit::{Limit, pass_on},
    operations::operations,
    snapshot::{self, Snapshot, SnapshotError},
};
use crate::{
    algorithm::Slack,
    answer::{Counted, Decision, Stats},
    base::{Units, Verdict},
    clock::{Clock, TscClock},
    engine::{Leasing, Store, StoredLimit, Target},
    policy::{Policy, PolicyError},
    request::{IfRefused, LocalLimit, PlainCall, plain},
    wait,
};

/// Enforces one [`Policy`] for all its callers. Threads share it by reference or in an `Arc`.
///
/// ```
/// let limiter = tickgate::Limiter::new("2/min".parse()?);
/// assert!(limiter.try_acquire_n(2).is_ok());
/// let wait = limiter.try_acquire().unwrap_err().retry_after();
/// assert!(wait <= Some(std::time::Duration::from_secs(30)));
/// # Ok::<(), tickgate::PolicyError>(())
/// ```
///
/// Call [`try_acquire`](Self::try_acquire) to refuse what is over the limit, or `acquire` to [wait](crate::guide::waiting) for it.
/// The limiter counts its calls only if you build it with [`keep_stats`](LimiterBuilder::keep_stats).
///
/// # How exact it is
///
/// It keeps the limit in one atomic word, and never admits more than its policy allows. Below 100,000 units
/// a second it is exact. On a clock that you give it, it is exact at any rate.
///
/// A faster limiter that you call at full speed *leases* batches of units to the calling threads, which spend them
/// without reading the clock. It may then refuse early, by no more than it earns in 1 ms and no more than 1% of
/// its burst. Over time it still admits at least 99% of its rate. [`LimiterBuilder::slack`] sets how early it may refuse.
///
/// Two more [small exceptions](crate::guide::limiters#promises) make refusals fast under a flood. `slack(0)` turns off both those and leases.
pub struct Limiter<C = TscClock> {
    pub(crate) store: Store<C>,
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
            keeps_stats: false,
        }
    }
}

impl<C: Clock> Limiter<C> {
    /// An exact limiter on `clock`, with its whole limit available.
    pub fn with_clock(policy: Policy, clock: C) -> Self {
        Self { store: Store::keyless(&policy, clock, Units::MAX, Leasing::NEVER) }
    }

    operations!(&Self, '_);

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        self.store.as_dyn().policy()
    }

    /// Changes the policy while the limiter runs. Deciding threads never wait for it.
    ///
    /// What was used stays used, even if the policy was `unlimited` or `closed` in between. So what is available
    /// afterwards is the new limit less that use.
    ///
    /// If more was used than the new limit, callers wait no longer than if they had used exactly the new limit.
    /// The rest counts again if you raise the limit later. So no sequence of policies admits more than the most
    /// generous of them would have. Setting the policy that is in force changes nothing.
    ///
    /// When this returns, every thread and every waiter goes by the new policy. Reservations keep their times.
    ///
    /// # Errors
    /// If the algorithm or a window's period would change. The old policy stays in force.
    ///
    /// ```
    /// let limiter = tickgate::Limiter::new("10/h".parse()?);
    /// limiter.try_acquire_n(8)?;
    /// limiter.set_policy("30/h".parse()?)?;
    /// assert_eq!(limiter.available(), 22);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set_policy(&self, policy: Policy) -> Result<(), PolicyError> {
        wait::set_policy(self.store.as_dyn(), policy)
    }

    /// Saves what has been used, and any pause. See [the guide](crate::guide::keys#across-a-restart).
    #[must_use]
    pub fn snapshot(&self) -> Snapshot {
        snapshot::of_keyless(self.store.as_dyn())
    }

    /// Takes over the use and any pause that a [`snapshot`](Self::snapshot) saved, as
    /// [`KeyedLimiter::restore`](crate::KeyedLimiter::restore) does.
    ///
    /// # Errors
    /// If the snapshot has impossible numbers, `set_policy` would refuse the change, or this limiter
    /// has never had a limit. Nothing is restored then.
    pub fn restore(&self, snapshot: Snapshot) -> Result<(), SnapshotError> {
        snapshot::restore_keyless(self.store.as_dyn(), &snapshot)
    }

    /// The counts of its calls, if it was built with [`keep_stats`](LimiterBuilder::keep_stats).
    #[must_use]
    pub fn stats(&self) -> Option<Stats> {
        self.store.keeps_stats().then(|| self.store.as_dyn().stats())
    }

    #[inline(always)]
    pub(crate) fn local(&self) -> LocalLimit<'_> {
        LocalLimit(self.stored())
    }
}

impl<'a, C: Clock> PlainCall<'a> for &'a Limiter<C> {
    #[inline(always)]
    fn stored(self) -> StoredLimit<'a> {
        self.store.as_dyn().limit(Target::KEYLESS)
    }

    #[inline(always)]
    fn take(self, cost: Units, if_refused: IfRefused) -> Verdict {
        plain::take_keyless(&self.store, self.store.own_shard(), cost, if_refused)
    }

    #[inline(always)]
    fn take_with_status(self, cost: Units, if_refused: IfRefused) -> Decision {
        plain::check_keyless(&self.store, cost, if_refused)
    }

    #[inline(always)]
    fn count_refusal(self) {
        self.store.count_if_kept(Counted::Refused);
    }
}

impl<C: Clock> Limit for Limiter<C> {
    pass_on!(|self| self, boxed by Box::pin, claim: Some(self.claim(0)));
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
    keeps_stats: bool,
}

impl<C: Clock> LimiterBuilder<C> {
    /// Uses `clock` in place of the default. The limiter is then exact, unless you give it a slack.
    pub fn clock<D: Clock>(self, clock: D) -> LimiterBuilder<D> {
        let slack = if self.slack == Slack::Brief { Slack::Units(0) } else { self.slack };
        let Self { policy, initial_level, keeps_stats, .. } = self;
        LimiterBuilder { policy, clock, initial_level, slack, keeps_stats }
    }

    /// Sets how many units may still be left when the limiter refuses a call, once it is called at full speed.
    /// With 0 it is always exact. More slack lets threads take longer [leases](crate::guide::limiters#leases), which
    /// is faster where the burst is small.
    pub fn slack(self, units: u64) -> Self {
        Self { slack: Slack::Units(units), ..self }
    }

    /// Starts with `units` left, as if the rest of the limit had just been taken. In a leaky
    /// bucket that is the room left in the queue. The default is the whole limit.
    pub fn initial_level(self, units: u64) -> Self {
        Self { initial_level: units, ..self }
    }

    /// Counts the calls that pass and those that are refused, for [`Limiter::stats`]. Each thread counts in
    /// a cache line of its own, so that takes about 512 bytes for each core, and slows no other thread.
    ///
    /// ```
    /// let limiter = tickgate::Limiter::builder("1/h".parse()?).keep_stats().build();
    /// for _ in 0..3 {
    ///     let _ = limiter.try_acquire();
    /// }
    /// let stats = limiter.stats().unwrap();
    /// assert_eq!((stats.admitted(), stats.refused()), (1, 2));
    /// # Ok::<(), tickgate::PolicyError>(())
    /// ```
    pub fn keep_stats(self) -> Self {
        Self { keeps_stats: true, ..self }
    }

    /// Builds the limiter. Its time, and its first window, start now.
    pub fn build(self) -> Limiter<C> {
        self.build_with(Leasing::when_hot)
    }

    /// `leasing` says how the limiter is to lease, given its slack.
    pub(super) fn build_with(self, leasing: impl FnOnce(Slack) -> Leasing) -> Limiter<C> {
        let store =
            Store::keyless(&self.policy, self.clock, self.initial_level, leasing(self.slack));
        if self.keeps_stats {
            store.as_dyn().keep_stats();
        }
        Limiter { store }
    }

    /// Makes the slack 1% of the limit in force, on any clock.
    pub(super) fn slack_of_one_percent(self) -> Self {
        Self { slack: Slack::Percent, ..self }
    }
}
