//! A policy: how one is built, what it tells, and the text that it prints as.

use std::{fmt, time::Duration};

use super::{
    Algorithm, Edges, PolicyError, Rate, Scale, ShortRate, StartDate, WindowStart,
    ranges::{MAX_LIMIT, checked_scale},
};
use crate::base::{Nanos, Units};

/// What [`Policy::rate`] gives as the period of a calendar month.
pub(super) const NOMINAL_MONTH: Duration = Duration::from_secs(30 * 86_400);

/// What a limiter allows: an algorithm and its numbers. Parse one from text, or build one from a [`Rate`].
/// Either way the numbers are checked, so every `Policy` is valid. [The guide](crate::guide::policies) helps you to choose one.
///
/// ```
/// use tickgate::{Policy, Rate};
///
/// let policy: Policy = "10 per second burst=20".parse()?;
/// assert_eq!(policy, Policy::token_bucket(Rate::per_second(10), 20)?);
/// assert_eq!(policy.to_string(), "token-bucket 10/s burst=20");
/// # Ok::<(), tickgate::PolicyError>(())
/// ```
///
/// # The text
///
/// The text is `[algorithm] count/period [option]`, or `unlimited`, or `closed`, in any letter case.
///
/// - Without an algorithm, you get a token bucket.
/// - The count is a whole number. A bucket's may also be a decimal, which is read exactly.
/// - The period is `ms`, `s`, `min`, `h` or `d`, spelled out or not, and may have a number, as in `7/30s`. A fixed window also takes `month`.
/// - The option is `burst=N` for a token bucket, `capacity=N` for a leaky bucket, and `start=first`, `start=utc` or
///   `start=DATE` for a fixed window.
///
/// Common spellings such as `100 rps`, `10MB/s` and `70/week` are [read too](crate::guide::policies).
///
/// # Ranges
///
/// | What | Range |
/// |---|---|
/// | Period | 1 ms to 366 days |
/// | Rate | Up to 10^10 a second |
/// | Burst, capacity or count | Up to 10^12; 10^6 for a sliding window |
/// | Time for a bucket to fill | Up to 10 years |
///
/// A fixed window with a [`WindowStart`] has [narrower ranges](Policy::fixed_window_from).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Policy {
    algorithm: Algorithm,
    rate: Option<Rate>,
    limit: Units,
    edges: Edges,
    /// This follows from the other fields. A key's own policy comes with each request, so it is kept ready.
    scale: Scale,
}

impl Policy {
    /// Starts full, refills continuously at `rate`, and holds at most `burst`.
    ///
    /// # Errors
    /// If a value is zero or [out of range](Policy).
    pub fn token_bucket(rate: Rate, burst: u64) -> Result<Self, PolicyError> {
        Self::checked(Algorithm::TokenBucket, rate, burst)
    }

    /// Spaces requests evenly at `rate`, never in a burst, and queues up to `capacity`.
    ///
    /// `try_acquire` passes only when the bucket is empty. `reserve` and `acquire` join the queue.
    ///
    /// # Errors
    /// If a value is zero or [out of range](Policy).
    pub fn leaky_bucket(rate: Rate, capacity: u64) -> Result<Self, PolicyError> {
        Self::checked(Algorithm::LeakyBucket, rate, capacity)
    }

    /// Admits the rate's count in each period. Windows count from the limiter's creation.
    ///
    /// # Errors
    /// If a value is zero or [out of range](Policy).
    pub fn fixed_window(rate: Rate) -> Result<Self, PolicyError> {
        Self::checked(Algorithm::FixedWindow, rate, rate.whole_count())
    }

    /// A fixed window whose windows begin as `start` says.
    ///
    /// # Errors
    /// If a value is zero or [out of range](Policy). Some starts have narrower ranges:
    ///
    /// - With `Utc` or a date, the rate may be 10^8 a second at most.
    /// - With `First`, the period must be whole milliseconds, and the largest count depends on it. Any period takes 2 million,
    ///   a minute up to 134 million, and a day up to 137 billion. The error names the largest count for your period.
    pub fn fixed_window_from(rate: Rate, start: WindowStart) -> Result<Self, PolicyError> {
        Self::with_edges(Algorithm::FixedWindow, rate, rate.whole_count(), Edges::from(start))
    }

    /// A fixed window that admits `count` in each calendar month, in UTC. Its [`rate`](Self::rate)
    /// takes a month for 30 days, and its decisions go by the true length.
    ///
    /// # Errors
    /// If `count` is zero or above 10^12.
    pub fn calendar_month(count: u64) -> Result<Self, PolicyError> {
        Self::months(Rate::new(count, NOMINAL_MONTH), count, WindowStart::Utc)
    }

    /// As [`calendar_month`](Self::calendar_month), from the day and time of `date` in each month. In a
    /// month that is too short, that is its last day.
    ///
    /// # Errors
    /// If `count` is zero or above 10^12.
    pub fn calendar_month_from(count: u64, date: StartDate) -> Result<Self, PolicyError> {
        Self::months(Rate::new(count, NOMINAL_MONTH), count, WindowStart::Date(date))
    }

    pub(super) fn months(
        rate: Rate,
        limit: Units,
        start: WindowStart,
    ) -> Result<Self, PolicyError> {
        Self::with_edges(Algorithm::FixedWindow, rate, limit, Edges { start, is_monthly: true })
    }

    /// Never admits more than the rate's count in *any* span of one period.
    ///
    /// Up to a count of 32, a unit comes back one period after its use, to the microsecond. Above,
    /// it may come back late by 1/32 of the period, and never early.
    ///
    /// # Errors
    /// If a value is zero or [out of range](Policy).
    pub fn rolling_window(rate: Rate) -> Result<Self, PolicyError> {
        Self::checked(Algorithm::RollingWindow, rate, rate.whole_count())
    }

    /// Like a fixed window, but the previous window's use still counts, and fades as the present window goes by.
    /// With a quarter of the present window yet to come, about a quarter of that use counts.
    ///
    /// # Errors
    /// If a value is zero or [out of range](Policy).
    pub fn sliding_window(rate: Rate) -> Result<Self, PolicyError> {
        Self::checked(Algorithm::SlidingWindow, rate, rate.whole_count())
    }

    /// Admits everything and records nothing.
    #[must_use]
    pub const fn unlimited() -> Self {
        Self::of_override(Algorithm::Unlimited, Units::MAX, Nanos::ZERO)
    }

    /// Admits nothing but a cost of 0.
    #[must_use]
    pub const fn closed() -> Self {
        Self::of_override(Algorithm::Closed, 0, Nanos::NEVER)
    }

    /// The policy of an `InFlight`, which has `limit` permits and lets `max_waiting` more be waited for.
    pub(crate) fn in_flight(limit: Units, max_waiting: Units) -> Self {
        if limit == 0 {
            return Self::closed();
        }
        let limit = limit.min(MAX_LIMIT);
        let rate = Rate::per_second(limit).into();
        let scale = Scale::permits(max_waiting);
        Self::from_parts(Algorithm::InFlight, rate, limit, Edges::DEFAULT, scale)
    }

    /// `unlimited` or `closed`, which have no rate.
    const fn of_override(algorithm: Algorithm, limit: Units, opens_in: Nanos) -> Self {
        Self {
            algorithm,
            rate: None,
            limit,
            edges: Edges::DEFAULT,
            scale: Scale::of_override(opens_in, Nanos::ZERO),
        }
    }

    /// The way this policy decides.
    #[inline]
    #[must_use]
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// The long-run rate. `unlimited` and `closed` have none.
    #[must_use]
    pub fn rate(&self) -> Option<Rate> {
        self.rate
    }

    /// The largest cost that can pass: the burst, the capacity, or a window's count.
    #[inline]
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Where a fixed window's windows begin. Other algorithms have none, and months have `Utc` or a date.
    #[must_use]
    pub fn window_start(&self) -> Option<WindowStart> {
        (self.algorithm == Algorithm::FixedWindow).then_some(self.edges.start)
    }

    /// Whether its windows are [calendar months](Self::calendar_month).
    #[must_use]
    pub fn is_calendar_month(&self) -> bool {
        self.edges.is_monthly
    }

    #[inline]
    pub(crate) fn edges(&self) -> Edges {
        self.edges
    }

    #[inline]
    pub(crate) fn scale(&self) -> Scale {
        self.scale
    }

    /// Puts the parts of a valid policy together again, without checking them.
    pub(crate) fn from_parts(
        algorithm: Algorithm,
        rate: ShortRate,
        limit: Units,
        edges: Edges,
        scale: Scale,
    ) -> Self {
        Self { algorithm, rate: Some(rate.into()), limit, edges, scale }
    }

    /// Checks that a running limiter can go from `self` to `next`.
    #[inline]
    pub(crate) fn check_change(&self, next: &Self) -> Result<(), PolicyError> {
        let (Some(old), Some(new)) = (self.rate, next.rate) else {
            return Ok(());
        };
        let cause = if self.algorithm != next.algorithm {
            "algorithm"
        } else if self.algorithm.is_window() && old.period() != new.period() {
            "window period"
        } else if self.edges.undated() != next.edges.undated() {
            "edges of the windows"
        } else {
            return Ok(());
        };
        Err(self.cannot_change(next, cause))
    }

    #[cold]
    fn cannot_change(&self, next: &Self, cause: &str) -> PolicyError {
        PolicyError::new(format!(
            "cannot change `{self}` to `{next}` while it runs: keep the {cause}, or build a new limiter"
        ))
    }

    /// A policy with the default edges, if its numbers are in range.
    pub(super) fn checked(
        algorithm: Algorithm,
        rate: Rate,
        limit: Units,
    ) -> Result<Self, PolicyError> {
        Self::with_edges(algorithm, rate, limit, Edges::DEFAULT)
    }

    pub(super) fn with_edges(
        algorithm: Algorithm,
        rate: Rate,
        limit: Units,
        edges: Edges,
    ) -> Result<Self, PolicyError> {
        let scale = checked_scale(algorithm, rate, limit, edges)?;
        Ok(Self { algorithm, rate: Some(rate), limit, edges, scale })
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { algorithm, rate, limit, edges, .. } = self;
        let start = match edges.start {
            WindowStart::First => " start=first".into(),
            WindowStart::Utc if !edges.is_monthly => " start=utc".into(),
            WindowStart::Date(date) => format!(" start={date}"),
            WindowStart::Creation | WindowStart::Utc => String::new(),
        };
        if edges.is_monthly {
            return f.pad(&format!("{algorithm} {limit}/month{start}"));
        }
        f.pad(&match (rate, algorithm.size_option()) {
            (Some(rate), Some(option)) => format!("{algorithm} {rate} {option}={limit}"),
            (Some(rate), None) => format!("{algorithm} {rate}{start}"),
            (None, _) => algorithm.to_string(),
        })
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Policy({self})")
    }
}
