//! A verdict with its status.

use std::{fmt, time::Duration};

use crate::{
    algorithm::Status,
    base::{Denied, Reason, Units},
};

/// A verdict, with the status that a client needs to pace itself.
#[derive(Clone, Copy)]
#[must_use = "the request may have been refused"]
pub struct Decision {
    pub(crate) verdict: Result<(), Denied>,
    pub(crate) status: Status,
    /// What was asked for.
    pub(crate) cost: Units,
    pub(crate) degraded: bool,
}

/// Two decisions are equal if all their methods answer alike.
impl PartialEq for Decision {
    fn eq(&self, other: &Self) -> bool {
        let shown = |it: &Self| {
            (it.verdict, it.degraded, it.limit(), it.remaining(), it.reset_after(), it.window())
        };
        shown(self) == shown(other)
    }
}

impl Eq for Decision {}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decision")
            .field("verdict", &self.verdict)
            .field("limit", &self.limit())
            .field("remaining", &self.remaining())
            .field("reset_after", &self.reset_after())
            .field("window", &self.window())
            .field("degraded", &self.degraded)
            .finish()
    }
}

impl Decision {
    #[inline]
    pub(crate) fn new(cost: Units, verdict: Result<(), Denied>, status: Status) -> Self {
        Self { verdict, status, cost, degraded: false }
    }

    /// Whether the request passed, and so was charged.
    #[inline]
    #[must_use]
    pub fn is_admitted(&self) -> bool {
        self.verdict.is_ok()
    }

    /// Whether Redis gave no answer, so that the choice for an outage decided. A local limiter's
    /// decisions never are.
    #[inline]
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        self.degraded
    }

    /// What `try_acquire_n` would have returned.
    ///
    /// # Errors
    /// If the request was refused.
    #[inline]
    pub fn verdict(&self) -> Result<(), Denied> {
        self.verdict
    }

    /// Why the request was refused, if it was.
    #[must_use]
    pub fn reason(&self) -> Option<Reason> {
        self.verdict.err().map(|denied| denied.reason())
    }

    /// A refusal's [`Denied::retry_after`]. It is `None` if the request passed, or never can.
    #[inline]
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.verdict.err()?.retry_after()
    }

    /// The policy's [limit](crate::Policy::limit).
    #[inline]
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.status.rule.limit()
    }

    /// The units available just after this decision.
    #[inline]
    #[must_use]
    pub fn remaining(&self) -> u64 {
        self.status.remaining()
    }

    /// How long until the whole limit is available again, if nobody calls.
    #[inline]
    #[must_use]
    pub fn reset_after(&self) -> Duration {
        self.status.reset_after().duration()
    }

    /// The time in which the policy yields its limit: a window's period, or the time that a
    /// bucket takes to fill. It is zero for `unlimited` and `closed`.
    #[inline]
    #[must_use]
    pub fn window(&self) -> Duration {
        self.status.rule.window().duration()
    }
}
