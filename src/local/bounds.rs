//! The two numbers of a cap on calls in flight, which a user changes one at a time.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    base::Units,
    policy::{Policy, PolicyError},
};

pub(crate) struct Bounds {
    /// Whoever changes either number holds this lock until the new policy is in force.
    limit: Mutex<Units>,
    /// How many permits may be waited for. Relaxed, and not loom's: it publishes nothing.
    max_waiting: AtomicU64,
}

/// Puts a policy in force. That cannot fail for a cap, whose algorithm never changes.
pub(crate) trait SetPolicy: FnOnce(Policy) -> Result<(), PolicyError> {}

impl<F: FnOnce(Policy) -> Result<(), PolicyError>> SetPolicy for F {}

impl Bounds {
    pub(crate) fn new(limit: Units) -> Self {
        Self { limit: Mutex::new(limit), max_waiting: AtomicU64::new(Units::MAX) }
    }

    /// The policy of a key that has this `limit`.
    pub(crate) fn policy_of(&self, limit: Units) -> Policy {
        Policy::in_flight(limit, self.max_waiting.load(Relaxed))
    }

    pub(crate) fn set_limit(&self, limit: Units, set_policy: impl SetPolicy) {
        let mut known = self.lock();
        *known = limit;
        let _ = set_policy(self.policy_of(limit));
    }

    pub(crate) fn set_max_waiting(&self, permits: Units, set_policy: impl SetPolicy) {
        let limit = self.lock();
        self.max_waiting.store(permits, Relaxed);
        let _ = set_policy(self.policy_of(*limit));
    }

    fn lock(&self) -> MutexGuard<'_, Units> {
        self.limit.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
