//! What a limiter enforces: an algorithm, a rate and a limit.

mod calendar;
mod count;
mod date;
mod error;
mod parse;
mod rate;
mod scale;
#[cfg(feature = "serde")]
mod serde;
mod text;

use std::time::Duration;

pub(crate) use calendar::{Calendar, Window};
pub use date::StartDate;
pub use error::PolicyError;
pub use rate::Rate;
pub(crate) use rate::{Period, ShortRate};
pub(crate) use scale::{GRAINS, INVERSE_BITS, SLOPE_BITS, Scale, slice_of};

use crate::base::{Nanos, Units};

const MIN_PERIOD: Duration = Duration::from_millis(1);
const MAX_PERIOD: Duration = Duration::from_nanos(Nanos::YEAR.0);
/// 10^10 a second, which fills a word in 29 years.
const MAX_UNITS_PER_NANO: u128 = 10;
const MAX_LIMIT: Units = 1_000_000_000_000;
/// A sliding window keeps two counts of 20 bits.
const MAX_SLIDING_LIMIT: Units = 1_000_000;
/// Wall time reaches 7 times as far as a limiter's own, so a word has room for a lower rate.
const MAX_WALL_UNITS_PER_SECOND: u128 = 100_000_000;
/// What [`Policy::rate`] gives as the period of a calendar month.
const NOMINAL_MONTH: Duration = Duration::from_secs(30 * 86_400);
const MAX_FILL: Nanos = Nanos(10 * Nanos::YEAR.0);

/// The way a [`Policy`] decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// See [`Policy::token_bucket`].
    TokenBucket,
    /// See [`Policy::leaky_bucket`].
    LeakyBucket,
    /// See [`Policy::fixed_window`].
    FixedWindow,
    /// See [`Policy::sliding_window`].
    SlidingWindow,
    /// See [`Policy::unlimited`].
    Unlimited,
    /// See [`Policy::closed`].
    Closed,
    /// See [`Policy::rolling_window`].
    RollingWindow,
    /// That of an [`InFlight`](crate::InFlight). No policy of the user's has it.
    #[doc(hidden)]
    InFlight,
}

/// Where the windows of a [fixed window](Policy::fixed_window_from) begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WindowStart {
    /// They follow each other from the limiter's creation, and in Redis from the Unix epoch.
    #[default]
    Creation,
    /// `start=first`: a window opens with the first request that finds none open. It may end late
    /// by 1/1,000 of the period, or by 1 ms.
    First,
    /// `start=utc`: they follow each other from the Unix epoch, on the
    /// [wall clock](crate::Clock::unix_nanos). Whole weeks begin on Mondays.
    Utc,
    /// `start=2026-01-31`: on the wall clock, with one edge at that instant.
    Date(StartDate),
}

impl Algorithm {
    /// What the text form calls a bucket's size.
    fn size_option(self) -> Option<&'static str> {
        match self {
            Self::TokenBucket => Some("burst"),
            Self::LeakyBucket => Some("capacity"),
            Self::FixedWindow | Self::SlidingWindow | Self::RollingWindow => None,
            Self::Unlimited | Self::Closed | Self::InFlight => None,
        }
    }

    pub(crate) fn is_window(self) -> bool {
        match self {
            Self::FixedWindow | Self::SlidingWindow | Self::RollingWindow => true,
            Self::TokenBucket | Self::LeakyBucket | Self::Unlimited | Self::Closed => false,
            Self::InFlight => false,
        }
    }

    fn max_limit(self) -> Units {
        match self {
            Self::SlidingWindow => MAX_SLIDING_LIMIT,
            Self::TokenBucket | Self::LeakyBucket | Self::FixedWindow | Self::RollingWindow => {
                MAX_LIMIT
            }
            Self::InFlight => MAX_LIMIT,
            Self::Unlimited => Units::MAX,
            Self::Closed => 0,
        }
    }
}

/// A valid limit, built from text or from a [`Rate`].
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
/// The text is `[algorithm] count/period [burst=N | capacity=N | start=first | start=utc | start=DATE]`, or
/// `unlimited`, or `closed`, in any letter case. A period is `ms`, `s`, `min`, `h` or `d`, spelled
/// out or not, with an optional count (`7/30s`). A fixed window's may be `month`.
/// A bucket's count may be a decimal, and is read exactly. Common
/// spellings such as `100 rps`, `10MB/s` and `70/week` are [read too](crate::guide::policies).
///
/// Periods run from 1 ms to 366 days, rates to 10^10 a second, and limits to 10^12 (10^6 for a
/// sliding window). A bucket may take up to 10 years to fill. A [`WindowStart`] has
/// [narrower ranges](Policy::fixed_window_from).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Policy {
    algorithm: Algorithm,
    rate: Option<Rate>,
    limit: Units,
    edges: Edges,
    /// It follows from the rest. A key's own policy comes with each request, so it is kept ready.
    scale: Scale,
}

/// Where a fixed window's edges lie. The other algorithms have the default.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Edges {
    pub(crate) start: WindowStart,
    /// Months start at `Utc` or at a date.
    pub(crate) is_monthly: bool,
}

impl Edges {
    pub(crate) const DEFAULT: Self = Self::from(WindowStart::Creation);

    pub(crate) const fn from(start: WindowStart) -> Self {
        Self { start, is_monthly: false }
    }

    /// These edges, with no regard for their date.
    fn undated(self) -> Self {
        match self.start {
            WindowStart::Date(_) => Self { start: WindowStart::Utc, ..self },
            WindowStart::Creation | WindowStart::First | WindowStart::Utc => self,
        }
    }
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
    /// If a value is zero or [out of range](Policy). `Utc` and a date take 10^8 a second. `First` takes
    /// a period of whole milliseconds, and a count of at least 2 million: 134 million for a minute,
    /// and 137 billion for a day. The error names the most for a period.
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

    fn months(rate: Rate, limit: Units, start: WindowStart) -> Result<Self, PolicyError> {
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

    /// Like a fixed window, but the previous window still counts, by the share of the current
    /// one that is yet to come.
    ///
    /// # Errors
    /// If a value is zero or [out of range](Policy).
    pub fn sliding_window(rate: Rate) -> Result<Self, PolicyError> {
        Self::checked(Algorithm::SlidingWindow, rate, rate.whole_count())
    }

    /// Admits everything and records nothing.
    #[must_use]
    pub const fn unlimited() -> Self {
        Self::switch(Algorithm::Unlimited, Units::MAX, Nanos::ZERO)
    }

    /// Admits nothing but a cost of 0.
    #[must_use]
    pub const fn closed() -> Self {
        Self::switch(Algorithm::Closed, 0, Nanos::NEVER)
    }

    /// So many permits at once, and so many that may be waited for.
    pub(crate) fn in_flight(limit: Units, max_waiting: Units) -> Self {
        let (limit, scale) =
            (limit.min(MAX_LIMIT), Scale { shift: 0, grain: 0, factor: 0, span: max_waiting });
        let rate = Rate::per_second(limit).into();
        if limit == 0 {
            Self::closed()
        } else {
            Self::from_parts(Algorithm::InFlight, rate, limit, Edges::DEFAULT, scale)
        }
    }

    const fn switch(algorithm: Algorithm, limit: Units, opens_in: Nanos) -> Self {
        Self {
            algorithm,
            rate: None,
            limit,
            edges: Edges::DEFAULT,
            scale: Scale::switch(opens_in, Nanos::ZERO),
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

    /// Puts together what was a valid limit's.
    pub(crate) fn from_parts(
        algorithm: Algorithm,
        rate: ShortRate,
        limit: Units,
        edges: Edges,
        scale: Scale,
    ) -> Self {
        Self { algorithm, rate: Some(rate.into()), limit, edges, scale }
    }

    /// Whether a running limiter can go from `self` to `next`.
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
        Err(PolicyError::new(format!(
            "cannot change `{self}` to `{next}` while it runs: keep the {cause}, or build a new limiter"
        )))
    }

    fn checked(algorithm: Algorithm, rate: Rate, limit: Units) -> Result<Self, PolicyError> {
        Self::with_edges(algorithm, rate, limit, Edges::DEFAULT)
    }

    fn with_edges(
        algorithm: Algorithm,
        rate: Rate,
        limit: Units,
        edges: Edges,
    ) -> Result<Self, PolicyError> {
        let size = algorithm.size_option().unwrap_or("count");
        let max_limit = algorithm.max_limit();
        let fail = |problem: String| Err(PolicyError::new(problem));

        if !(MIN_PERIOD..=MAX_PERIOD).contains(&rate.period()) {
            return fail(format!("the period of `{rate}` is out of range: use 1 ms to 366 days"));
        }
        let (units, nanos) = rate.fraction();
        if units == 0 {
            return fail(format!("the rate `{rate}` is zero: use a positive count, or `closed`"));
        }
        if units > nanos * MAX_UNITS_PER_NANO {
            return fail(format!("the rate `{rate}` is too high: use at most 10^10 a second"));
        }
        if algorithm.is_window() && !rate.is_whole() {
            return fail(format!(
                "a window cannot hold the fraction in `{rate}`: use a whole count and a longer period"
            ));
        }
        if !(1..=max_limit).contains(&limit) {
            return fail(format!(
                "`{size}={limit}` is out of range for a {algorithm}: use 1 to {max_limit}"
            ));
        }
        if u128::from(limit) * nanos > u128::from(MAX_FILL.0) * units {
            return fail(format!(
                "`{size}={limit}` takes over 10 years to fill at `{rate}`: lower it or raise the rate"
            ));
        }
        let period = Nanos::saturating_from(rate.period());
        let scale = match (algorithm, edges.start) {
            (Algorithm::TokenBucket | Algorithm::LeakyBucket, _) => Scale::bucket(rate),
            (Algorithm::RollingWindow, _) => Scale::rolling(period),
            (_, WindowStart::Utc | WindowStart::Date(_))
                if units * 1_000_000_000 > nanos * MAX_WALL_UNITS_PER_SECOND =>
            {
                return fail(format!(
                    "the rate `{rate}` is too high for the wall clock: use at most 10^8 a second"
                ));
            }
            (_, WindowStart::First) => match Scale::first(period) {
                None => {
                    return fail(format!(
                        "`start=first` cannot time `{rate}`: use a period of whole milliseconds"
                    ));
                }
                Some(scale) if limit > scale.max_first_count() => {
                    let most = scale.max_first_count();
                    return fail(format!(
                        "the count of `{rate}` is too high for `start=first`: use at most {most} in that period"
                    ));
                }
                Some(scale) => scale,
            },
            (_, WindowStart::Utc | WindowStart::Date(_)) => Scale::wall(period, edges),
            (_, WindowStart::Creation) => Scale::windows(period),
        };
        Ok(Self { algorithm, rate: Some(rate), limit, edges, scale })
    }
}
