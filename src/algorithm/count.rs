//! The rule of an `InFlight`. The word is how many permits are out, and time gives none back.

use super::demand::Demand;
use crate::base::{Denied, Nanos, Owed, Units, Word};

/// The wait that a refusal suggests. Nobody knows when a permit will come back.
pub(crate) const RETRY: Nanos = Nanos(1_000_000_000);

#[derive(Clone, Copy)]
pub(super) struct Count {
    pub(super) limit: Units,
}

impl Count {
    #[inline(always)]
    pub(super) fn take(&self, word: Word, _: Nanos, demand: Demand) -> Result<Word, Denied> {
        let fits = word.0 + demand.total() <= self.limit;
        if fits { Ok(Word(word.0 + demand.cost)) } else { Err(Denied::after(RETRY)) }
    }

    #[inline]
    pub(super) fn available(&self, word: Word, _: Nanos) -> Units {
        self.limit.saturating_sub(word.0)
    }

    pub(super) fn clears_in(&self, word: Word, _: Nanos) -> Nanos {
        if word.0 > self.limit { RETRY } else { Nanos::ZERO }
    }

    pub(super) fn charge(&self, word: Word, _: Nanos, cost: Units) -> Word {
        Word::saturating_from(u128::from(word.0) + u128::from(cost))
    }

    pub(super) fn refund(&self, word: Word, _: Nanos, units: Units) -> Word {
        Word(word.0.saturating_sub(units))
    }

    #[inline]
    pub(super) fn owed(&self, word: Word, _: Nanos) -> Owed {
        Owed::whole(word.0)
    }

    pub(super) fn idle_in(&self, word: Word, _: Nanos) -> Nanos {
        if word.0 > 0 { RETRY } else { Nanos::ZERO }
    }
}
