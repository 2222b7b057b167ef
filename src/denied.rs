//! A refusal.

use std::{error::Error, fmt, time::Duration};

use crate::units::Nanos;

/// Whether a request has passed.
pub(crate) type Verdict = Result<(), Denied>;

/// A refusal. Nothing was charged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Denied {
    pub(crate) wait: Nanos,
    cause: Cause,
}

/// What else there is to a refusal. It is one field, so that a verdict is returned in two registers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Limit,
    #[cfg_attr(not(feature = "redis"), allow(dead_code, reason = "only Redis has outages"))]
    Outage,
}

impl Denied {
    pub(crate) const NEVER: Self = Self::after(Nanos::NEVER);

    #[inline]
    pub(crate) const fn after(wait: Nanos) -> Self {
        Self { wait, cause: Cause::Limit }
    }

    /// The refusal of a wait that would end at `due`. A retry passes once that is within its limit.
    pub(crate) fn too_late(due: Nanos, deadline: Nanos) -> Self {
        if due == Nanos::NEVER {
            Self::NEVER
        } else {
            Self::after(due.since(deadline).max(Nanos(1)))
        }
    }

    /// This refusal, made in an outage.
    #[cfg(feature = "redis")]
    pub(crate) fn degraded(self) -> Self {
        Self { cause: Cause::Outage, ..self }
    }

    /// This refusal, with another wait.
    #[cfg(feature = "redis")]
    pub(crate) fn with_wait(self, wait: Nanos) -> Self {
        Self { wait, ..self }
    }

    /// See [`Decision::is_degraded`](crate::Decision::is_degraded).
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        self.cause == Cause::Outage
    }

    /// How long until the same call passes, if nobody else calls first.
    ///
    /// `None` means that it never will under this policy: the cost is above the limit, or the
    /// policy is `closed`.
    #[inline]
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        (self.wait != Nanos::NEVER).then(|| self.wait.duration())
    }
}

impl fmt::Debug for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Denied")
            .field("retry_after", &self.retry_after())
            .field("degraded", &self.is_degraded())
            .finish()
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.retry_after() {
            Some(wait) => write!(f, "rate limit exceeded: retry after {wait:?}"),
            None => f.write_str("rate limit exceeded: the cost can never fit"),
        }
    }
}

impl Error for Denied {}
