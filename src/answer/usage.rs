//! Where a limit stands, for a look that changes nothing.

use std::time::Duration;

use crate::{
    algorithm::Status,
    base::{Nanos, Units},
    policy::Policy,
};

/// Where a limit stands. Asking for it charges nothing and is not counted.
///
/// ```
/// let clients = tickgate::KeyedLimiter::<str>::new("5/h".parse()?, 1_000)?;
/// clients.try_acquire_n("alice", 2)?;
/// assert_eq!(clients.usage("alice").remaining(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    policy: Policy,
    remaining: Units,
    reset_after: Duration,
    paused_for: Option<Duration>,
    pub(crate) waiting: usize,
    pub(crate) refused: u64,
}

impl Usage {
    /// With no waiters and no refusals.
    pub(crate) fn new(policy: Policy, status: Status, paused_for: Nanos) -> Self {
        Self {
            policy,
            remaining: status.remaining(),
            reset_after: status.reset_after().duration(),
            paused_for: (paused_for != Nanos::ZERO).then(|| paused_for.duration()),
            waiting: 0,
            refused: 0,
        }
    }

    /// The policy that it goes by. A key that owes has the one that it last came with.
    #[must_use]
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// The largest cost that would pass now.
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// How long until the whole limit is available again, if nobody calls.
    #[must_use]
    pub fn reset_after(&self) -> Duration {
        self.reset_after
    }

    /// What is left of a pause.
    #[must_use]
    pub fn paused_for(&self) -> Option<Duration> {
        self.paused_for
    }

    /// How many callers wait for it in this process.
    #[must_use]
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// The refusals of a key in a table with [`keep_keys`](crate::KeyedBuilder::keep_keys), since it
    /// was last idle or earlier. It is 0 for all other limits.
    #[must_use]
    pub fn refused(&self) -> u64 {
        self.refused
    }
}
