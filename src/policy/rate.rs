use std::time::Duration;

use super::{PolicyError, count::parse_decimal};
use crate::base::{Nanos, Units};

/// An exact decimal: `digits / 10^places`, with no trailing zero after the point.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Decimal {
    pub(super) digits: u64,
    pub(super) places: u32,
}

impl Decimal {
    /// Keeps a rate's denominator below 2^85, so that products with a limit fit in 128 bits.
    pub(super) const MAX_PLACES: u32 = 9;

    pub(super) fn scale(self) -> u64 {
        10u64.pow(self.places)
    }
}

/// A count in a period. It is validated when it becomes part of a [`Policy`](crate::Policy).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rate {
    pub(super) count: Decimal,
    pub(super) period: Duration,
}

impl Rate {
    /// `count` units in each `period`.
    #[must_use]
    pub const fn new(count: u64, period: Duration) -> Self {
        Self { count: Decimal { digits: count, places: 0 }, period }
    }

    /// `count` units in each `period`, for a count that a configuration file gives as a float.
    ///
    /// It is read as the decimal that it prints as, so `0.1` is exactly a tenth, and is rounded to
    /// nine places if it has more.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let rate = tickgate::Rate::from_f64(0.1 + 0.2, Duration::from_secs(1))?;
    /// assert_eq!(rate.to_string(), "0.3/s");
    /// # Ok::<(), tickgate::PolicyError>(())
    /// ```
    ///
    /// # Errors
    /// If `count` is not a number from 10^-9 up to 10^19.
    pub fn from_f64(count: f64, period: Duration) -> Result<Self, PolicyError> {
        if !(1e-9..1e19).contains(&count) {
            let problem = format!("the count {count:?} is out of range: use 10^-9 up to 10^19");
            return Err(PolicyError::new(problem));
        }
        let exact = parse_decimal(&count.to_string());
        Ok(Self { count: exact.or_else(|_| parse_decimal(&format!("{count:.9}")))?, period })
    }

    /// `count` units a second.
    #[must_use]
    pub const fn per_second(count: u64) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` units a minute.
    #[must_use]
    pub const fn per_minute(count: u64) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// `count` units an hour.
    #[must_use]
    pub const fn per_hour(count: u64) -> Self {
        Self::new(count, Duration::from_secs(3_600))
    }

    /// `count` units a day.
    #[must_use]
    pub const fn per_day(count: u64) -> Self {
        Self::new(count, Duration::from_secs(86_400))
    }

    /// The period that the count refers to.
    #[must_use]
    pub fn period(&self) -> Duration {
        self.period
    }

    /// The whole units that this rate yields in `span`, saturating.
    #[must_use]
    pub fn units_in(&self, span: Duration) -> u64 {
        let (units, nanos) = self.fraction();
        (units * u128::from(Nanos::saturating_from(span).0))
            .checked_div(nanos)
            .and_then(|whole| whole.try_into().ok())
            .unwrap_or(Units::MAX)
    }

    /// The rate as exactly so many units in so many nanoseconds.
    pub(crate) fn fraction(&self) -> (u128, u128) {
        (self.count.digits.into(), self.period.as_nanos() * u128::from(self.count.scale()))
    }

    pub(super) fn whole_count(&self) -> Units {
        self.count.digits / self.count.scale()
    }

    pub(super) fn is_whole(&self) -> bool {
        self.count.places == 0
    }
}

/// The rate of a valid policy in 16 bytes, for a limiter to keep.
#[derive(Clone, Copy, Default)]
pub(crate) struct ShortRate {
    digits: u64,
    /// The period in nanoseconds, above four bits for the count's places.
    period_and_places: u64,
}

/// How a rate was spelled, but for its count: the second half of a [`ShortRate`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Period(pub(crate) u64);

impl Period {
    #[inline]
    pub(crate) fn of(rate: Rate) -> Self {
        Self(ShortRate::from(rate).period_and_places)
    }

    /// The rate whose count is `count(nanoseconds)`, which has 40 fractional bits.
    pub(crate) fn rate(self, count: impl FnOnce(Nanos) -> u128) -> ShortRate {
        let digits = count(Nanos(self.0 >> 4)) * 10u128.pow(self.0 as u32 % 16);
        ShortRate { digits: ((digits + (1 << 39)) >> 40) as u64, period_and_places: self.0 }
    }
}

impl From<Rate> for ShortRate {
    #[inline]
    fn from(Rate { count, period }: Rate) -> Self {
        let period_and_places = Nanos::saturating_from(period).0 << 4 | u64::from(count.places);
        Self { digits: count.digits, period_and_places }
    }
}

impl From<ShortRate> for Rate {
    fn from(ShortRate { digits, period_and_places }: ShortRate) -> Self {
        let count = Decimal { digits, places: period_and_places as u32 % 16 };
        Self { count, period: Duration::from_nanos(period_and_places >> 4) }
    }
}
