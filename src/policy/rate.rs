//! A count in a period, and the packed form in which a limiter keeps it.

use std::{fmt, time::Duration};

use super::{
    PolicyError,
    decimal::{Decimal, decimal_text, parse_decimal},
    period::period_text,
};
use crate::base::{Nanos, Units};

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
        let count = exact.or_else(|_| parse_decimal(&format!("{count:.9}")))?;
        Ok(Self { count, period })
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

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = decimal_text(self.count.digits.into(), self.count.places);
        f.pad(&format!("{count}/{}", period_text(self.period)))
    }
}

impl fmt::Debug for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rate({self})")
    }
}

/// The rate of a valid policy in 16 bytes, for a limiter to keep.
#[derive(Clone, Copy, Default)]
pub(crate) struct ShortRate {
    digits: u64,
    period: Period,
}

/// How a rate was spelled, but for the digits of its count.
///
/// ```text
/// 63                        4 3      0
/// [  period in nanoseconds  ][ places ]
/// ```
///
/// The places are the count's decimal places: `0.25/s` has two.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Period(pub(crate) u64);

impl Period {
    const PLACES_BITS: u32 = 4;

    #[inline]
    pub(crate) fn of(rate: Rate) -> Self {
        let nanos = Nanos::saturating_from(rate.period);
        Self((nanos.0 << Self::PLACES_BITS) | u64::from(rate.count.places))
    }

    fn nanos(self) -> Nanos {
        Nanos(self.0 >> Self::PLACES_BITS)
    }

    fn places(self) -> u32 {
        self.0 as u32 % (1 << Self::PLACES_BITS)
    }

    /// Makes the rate whole again. `count` is given the period, and returns the units in it with 40
    /// fractional bits. Those are rounded to the places that the rate was spelled with.
    pub(crate) fn rate(self, count: impl FnOnce(Nanos) -> u128) -> ShortRate {
        const FRACTION_BITS: u32 = 40;
        const HALF: u128 = 1 << (FRACTION_BITS - 1);
        let digits = count(self.nanos()) * 10u128.pow(self.places());
        ShortRate { digits: ((digits + HALF) >> FRACTION_BITS) as u64, period: self }
    }
}

impl From<Rate> for ShortRate {
    #[inline]
    fn from(rate: Rate) -> Self {
        Self { digits: rate.count.digits, period: Period::of(rate) }
    }
}

impl From<ShortRate> for Rate {
    fn from(ShortRate { digits, period }: ShortRate) -> Self {
        let count = Decimal { digits, places: period.places() };
        Self { count, period: Duration::from_nanos(period.nanos().0) }
    }
}
