//! A refusal.

use std::{error::Error, fmt, num::NonZeroU8, time::Duration};

use crate::base::Nanos;

/// Whether a request has passed.
pub(crate) type Verdict = Result<(), Denied>;

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Reason {
    /// Too little of the limit is left, now or within the caller's longest wait.
    Limit,
    /// The cost is above the whole limit.
    TooLarge,
    /// The limit is paused.
    Paused,
    /// The policy is `closed`.
    Closed,
    /// The caller would wait, and a leaky bucket has no room for it to.
    QueueFull,
    /// The table has no room for the key.
    TableFull,
    /// Redis gave no answer, and the choice for an outage is to refuse.
    Outage,
    /// One request names the same key with two policies. Each needs a limiter of its own.
    TwoPolicies,
}

impl Reason {
    const ALL: [Self; 8] = [
        Self::Limit,
        Self::TooLarge,
        Self::Paused,
        Self::Closed,
        Self::QueueFull,
        Self::TableFull,
        Self::Outage,
        Self::TwoPolicies,
    ];
}

/// A refusal. Nothing was charged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Denied {
    pub(crate) wait: Nanos,
    /// From the lowest bit: a one, whether it is degraded, and the reason. As one field that is never
    /// zero, it lets a verdict be returned in two registers.
    cause: NonZeroU8,
}

const DEGRADED: u8 = 2;

impl Denied {
    /// A refusal of your own, for a mock or another [`Limit`](crate::Limit).
    ///
    /// A `retry_after` of `None` says that the call can never pass. With [`Reason::Limit`], that is
    /// what [`Reason::TooLarge`] means, and the refusal has that reason.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickgate::{Denied, Reason};
    ///
    /// let denied = Denied::new(Reason::Paused, Some(Duration::from_secs(3)));
    /// assert_eq!(denied.to_string(), "rate limit paused: retry after 3s");
    /// ```
    #[must_use]
    pub fn new(reason: Reason, retry_after: Option<Duration>) -> Self {
        const LONGEST: Nanos = Nanos(Nanos::NEVER.0 - 1);
        match retry_after {
            None if reason == Reason::TooLarge => Self::NEVER,
            None => Self::NEVER.because(reason),
            Some(wait) => Self::after(Nanos::saturating_from(wait).min(LONGEST)).because(reason),
        }
    }

    pub(crate) const NEVER: Self = Self::after(Nanos::NEVER);
    pub(crate) const TWO_POLICIES: Self = Self::NEVER.because(Reason::TwoPolicies);

    /// A refusal because too little is left. If the `wait` is `NEVER`, the cost is too large.
    #[inline]
    pub(crate) const fn after(wait: Nanos) -> Self {
        Self { wait, cause: NonZeroU8::MIN }
    }

    /// The refusal of a wait that would end at `due`. A retry passes once that is within its limit.
    pub(crate) fn too_late(due: Nanos, deadline: Nanos) -> Self {
        if due == Nanos::NEVER {
            Self::NEVER
        } else {
            Self::after(due.since(deadline).max(Nanos(1)))
        }
    }

    pub(crate) const fn because(self, reason: Reason) -> Self {
        let cause =
            NonZeroU8::MIN.saturating_add(self.cause.get() & DEGRADED | (reason as u8) << 2);
        Self { cause, ..self }
    }

    /// Gives this refusal the reason `Closed` or `Paused`, if its limit is that.
    pub(crate) fn explained(self, is_closed: bool, paused_for: Nanos) -> Self {
        match self.wait {
            Nanos::NEVER if is_closed => self.because(Reason::Closed),
            wait if wait != Nanos::NEVER && paused_for > Nanos::ZERO => {
                self.because(Reason::Paused)
            }
            _ => self,
        }
    }

    /// Marks this refusal as made in an outage.
    #[cfg(feature = "redis")]
    pub(crate) fn degraded(self) -> Self {
        Self { cause: self.cause | DEGRADED, ..self }
    }

    /// Gives this refusal another wait, and keeps its reason.
    pub(crate) fn with_wait(self, wait: Nanos) -> Self {
        Self { wait, ..self }
    }

    /// Why the request was refused.
    #[must_use]
    pub fn reason(&self) -> Reason {
        match Reason::ALL[usize::from(self.cause.get() >> 2)] {
            Reason::Limit if self.wait == Nanos::NEVER => Reason::TooLarge,
            reason => reason,
        }
    }

    /// See [`Decision::is_degraded`](crate::Decision::is_degraded).
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        self.cause.get() & DEGRADED != 0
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
            .field("reason", &self.reason())
            .field("retry_after", &self.retry_after())
            .field("degraded", &self.is_degraded())
            .finish()
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.reason() {
            Reason::Limit => "rate limit exceeded",
            Reason::TooLarge => "rate limit exceeded: the cost can never fit",
            Reason::Paused => "rate limit paused",
            Reason::Closed => "rate limit closed",
            Reason::QueueFull => "rate limit's queue is full",
            Reason::TableFull => "rate limit has no room for another key",
            Reason::Outage => "rate limit's store gives no answer",
            Reason::TwoPolicies => "one key cannot have two policies: give each its own limiter",
        })?;
        self.retry_after().map_or(Ok(()), |wait| write!(f, ": retry after {wait:?}"))
    }
}

impl Error for Denied {}
