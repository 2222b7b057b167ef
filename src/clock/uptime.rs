//! A limiter's own time.

use super::Clock;
use crate::base::Nanos;

/// A limiter's own time: a clock, counted from the limiter's creation up to `Nanos::MAX_UPTIME`.
#[repr(C)]
pub(crate) struct Uptime<C: ?Sized> {
    origin: u64,
    pub(crate) clock: C,
}

impl<C: Clock> Uptime<C> {
    pub(crate) fn new(clock: C) -> Self {
        Self { origin: clock.now_nanos(), clock }
    }
}

impl<C: Clock + ?Sized> Uptime<C> {
    /// The clock's reading at the limiter's creation.
    #[inline(always)]
    pub(crate) fn origin(&self) -> u64 {
        self.origin
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Nanos {
        self.at(self.clock.now_nanos())
    }

    /// Does what [`Uptime::now`] does, with a reading that all limiters on the default clock may use.
    #[inline(always)]
    pub(crate) fn now_by(&self, shared: &mut SharedReading) -> Nanos {
        match self.clock.as_tsc() {
            Some(clock) => self.at(*shared.0.get_or_insert_with(|| clock.now_nanos())),
            None => self.now(),
        }
    }

    #[inline(always)]
    fn at(&self, reading: u64) -> Nanos {
        let origin = self.origin();
        match Nanos(reading.wrapping_sub(origin)) {
            now if now < Nanos::MAX_UPTIME => now,
            _ => out_of_range(reading, origin),
        }
    }

    /// The time since the Unix epoch, given that [`Uptime::now`] has just been `now`.
    #[inline(always)]
    pub(crate) fn wall_at(&self, now: Nanos) -> Nanos {
        match self.clock.as_tsc() {
            Some(clock) => clock.wall_at(now.0.wrapping_add(self.origin())),
            None => Nanos(self.clock.unix_nanos()),
        }
    }
}

/// One reading of the default clock, which is taken when the first limiter needs it.
#[derive(Default)]
pub(crate) struct SharedReading(Option<u64>);

#[cold]
fn out_of_range(reading: u64, origin: u64) -> Nanos {
    if reading < origin { Nanos::ZERO } else { Nanos::MAX_UPTIME }
}
