//! The two buckets. In a token bucket, a request goes once the debt, with its cost, is within the
//! burst. In a leaky one it goes once all before it have drained, and may queue while it fits.
//!
//! Time is a position on a scale, measured in *steps*, and one unit is `2^shift` steps. The word
//! is the position at which nothing is owed any more. Keeping one position, and not a level with
//! a timestamp, is what makes a stale time harmless: it only makes the debt look larger.

use super::{Pace, demand::Demand};
use crate::{
    base::{Denied, Nanos, Owed, Units, Word},
    policy::{INVERSE_BITS, SLOPE_BITS},
};

/// A position on the scale, or a distance along it.
type Steps = u64;

#[derive(Clone, Copy)]
pub(super) struct Bucket {
    pub(super) is_leaky: bool,
    /// The burst of a token bucket, or the capacity of a leaky one.
    pub(super) limit: Units,
    /// One unit is `2^shift` steps. The shift is chosen so that a nanosecond is more than 2 steps
    /// and at most 10.
    pub(super) shift: u32,
    /// The steps in one nanosecond, with [`SLOPE_BITS`] fractional bits. It is rounded up, so that
    /// a caller who is exactly on time passes.
    pub(super) slope: u64,
    /// The nanoseconds in one step, with [`INVERSE_BITS`] fractional bits, rounded down. It spares
    /// refusals a division.
    pub(super) inverse: u64,
}

impl Bucket {
    /// The word after a request that goes now.
    #[inline(always)]
    pub(super) fn take(&self, word: Word, now: Nanos, demand: Demand) -> Result<Word, Denied> {
        let position = self.position(now);
        let headroom = self.headroom(demand.total());
        if word.0 > position + headroom {
            return Err(Denied::after(self.time_to(word.0 - headroom, now)));
        }
        Ok(Word(word.0.max(position) + self.steps(demand.cost)))
    }

    /// The most that may be owed when `units` go.
    #[inline(always)]
    fn headroom(&self, units: Units) -> Steps {
        if self.is_leaky { 0 } else { self.steps(self.limit - units) }
    }

    /// Where `now` lies on the scale.
    ///
    /// A time is below 2^60, so it can be shifted before it is multiplied. That leaves the answer
    /// in one register.
    #[inline]
    fn position(&self, now: Nanos) -> Steps {
        ((u128::from(now.0 << (64 - SLOPE_BITS)) * u128::from(self.slope)) >> 64) as Steps
    }

    /// The length of `units` on the scale. They must be within the limit.
    #[inline]
    fn steps(&self, units: Units) -> Steps {
        units << self.shift
    }

    /// The span from `now` to the first nanosecond at or past `target`.
    #[inline]
    fn time_to(&self, target: Steps, now: Nanos) -> Nanos {
        // The estimate is short by under half a nanosecond before it is rounded up, so it is the
        // answer or one less.
        let product = u128::from(target) * u128::from(self.inverse);
        let estimate = ((product + ((1 << INVERSE_BITS) - 1)) >> INVERSE_BITS) as u64;
        let reached = ((u128::from(estimate) * u128::from(self.slope)) >> SLOPE_BITS) as Steps;
        Nanos(estimate + u64::from(reached < target)).since(now)
    }

    /// How far `word` lies ahead of `now`.
    #[inline]
    fn debt(&self, word: Word, now: Nanos) -> Steps {
        word.0.saturating_sub(self.position(now))
    }

    #[inline]
    pub(super) fn available(&self, word: Word, now: Nanos) -> Units {
        let debt = self.debt(word, now);
        if self.is_leaky && debt > 0 {
            return 0;
        }
        self.steps(self.limit).saturating_sub(debt) >> self.shift
    }

    /// How long until what is owed is within the burst or, in a leaky bucket, has drained.
    pub(super) fn clears_in(&self, word: Word, now: Nanos) -> Nanos {
        self.time_to(word.0.saturating_sub(self.headroom(0)), now)
    }

    /// How long until the level has fallen so far that `cost` fits.
    pub(super) fn room_in(&self, word: Word, now: Nanos, cost: Units) -> Nanos {
        self.time_to(word.0.saturating_sub(self.steps(self.limit - cost)), now)
    }

    /// The rate, as so many units in so many nanoseconds.
    #[cfg(feature = "http")]
    pub(super) fn rate(&self) -> (u128, u128) {
        (self.slope.into(), 1 << (self.shift + SLOPE_BITS))
    }

    pub(super) fn pace(&self) -> Pace {
        Pace(self.slope >> self.shift)
    }

    /// The word that owes `debt` at `now`, rounded up to a step.
    pub(super) fn owing(&self, now: Nanos, debt: Owed) -> Word {
        let steps = debt.0.div_ceil(1 << (64 - self.shift));
        Word::saturating_from(u128::from(self.position(now)) + steps)
    }

    /// The word once `cost` is recorded, whether or not it fits.
    #[inline]
    pub(super) fn charge(&self, word: Word, now: Nanos, cost: Units) -> Word {
        let tail = word.0.max(self.position(now));
        Word::saturating_from(u128::from(tail) + (u128::from(cost) << self.shift))
    }

    /// The word once up to `units` of the debt are given back.
    pub(super) fn refund(&self, word: Word, now: Nanos, units: Units) -> Word {
        let credit = (u128::from(units) << self.shift).min(self.debt(word, now).into());
        Word(word.0 - credit as Steps)
    }

    #[inline]
    pub(super) fn owed(&self, word: Word, now: Nanos) -> Owed {
        Owed(u128::from(self.debt(word, now)) << (64 - self.shift))
    }

    /// What the bucket has earned since it was full.
    pub(super) fn spilled(&self, word: Word, now: Nanos) -> Owed {
        Owed(u128::from(self.position(now).saturating_sub(word.0)) << (64 - self.shift))
    }

    /// What the rate yields in `span`.
    #[inline]
    pub(super) fn earned_in(&self, span: Nanos) -> Owed {
        self.spilled(Word::IDLE, span.min(Nanos::MAX_UPTIME))
    }

    #[inline]
    pub(super) fn idle_in(&self, word: Word, now: Nanos) -> Nanos {
        self.time_to(word.0, now)
    }

    /// The time in which `units`, at most the limit, are earned.
    #[inline]
    pub(super) fn time_for(&self, units: Units) -> Nanos {
        self.time_to(self.steps(units), Nanos::ZERO)
    }
}
