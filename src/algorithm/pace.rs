//! A rate as one number, so that the rates of different policies can be compared.

use crate::base::{Nanos, Owed, Units};

/// A rate, in units for each 2^60 nanoseconds, rounded down. It fits, since no policy earns over 10
/// units in a nanosecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pace(pub(crate) u64);

impl Pace {
    const BITS: u32 = 60;

    pub(super) fn of(units: Units, span: Nanos) -> Self {
        let pace = (u128::from(units) << Self::BITS).checked_div(span.0.into());
        Self(pace.map_or(0, |pace| pace.min(u64::MAX.into()) as u64))
    }

    /// How long it takes to earn `units`, or `Nanos::MAX_UPTIME` if that is less.
    pub(super) fn time_for(self, units: Owed) -> Nanos {
        let a_nanosecond = u128::from(self.0) << (64 - Self::BITS);
        let nanos = if a_nanosecond == 0 { u128::MAX } else { units.0.div_ceil(a_nanosecond) };
        Nanos(nanos.min(Nanos::MAX_UPTIME.0.into()) as u64)
    }
}
