//! The operations on a word, written once for every algorithm and every store.

use super::{Edition, Rule};
use crate::{
    decision::{Denied, Standing},
    units::{Nanos, Owed, Units, Word},
};

/// All that a step may look at.
#[derive(Clone, Copy)]
pub(crate) struct State {
    pub(crate) rule: Rule,
    pub(crate) word: Word,
    pub(crate) now: Nanos,
    /// Units that shards may spend without asking. Zero in the other stores.
    pub(crate) held: Units,
}

impl State {
    /// The state once `word` is stored. A write also moves a sliding window's `newest`.
    #[inline]
    pub(crate) fn with_word(&self, word: Word) -> Self {
        match self.rule.newer_window(self.now) {
            Some(start) if word != self.word => {
                Self { rule: self.rule.with_newest(|| start), word, ..*self }
            }
            _ => Self { word, ..*self },
        }
    }

    #[inline]
    pub(crate) fn available(&self) -> Units {
        self.rule.available(self.word, self.now).saturating_sub(self.held)
    }

    #[inline(always)]
    pub(crate) fn owed(&self) -> Owed {
        self.rule.owed(self.word, self.now)
    }

    #[inline]
    pub(crate) fn rests_in(&self) -> Nanos {
        self.rule.rests_in(self.word, self.now)
    }

    pub(crate) fn clears_in(&self) -> Nanos {
        self.rule.clears_in(self.word, self.now)
    }

    #[inline]
    pub(crate) fn standing(&self) -> Standing {
        Standing {
            limit: self.rule.limit(),
            remaining: self.available(),
            reset_after: self.rests_in(),
            window: self.rule.window(),
        }
    }

    /// The state after `cost` is recorded, whether or not it fits.
    #[inline]
    pub(crate) fn charged(&self, cost: Units) -> Self {
        if cost == 0 { *self } else { self.with_word(self.rule.charge(self.word, self.now, cost)) }
    }

    /// The word after `credit`, which is the same word if nothing can be given back.
    pub(crate) fn credited(&self, credit: Credit) -> Word {
        match credit {
            Credit::Refund(units) => self.rule.refund(self.word, self.now, units),
            Credit::Cancel(ticket) if ticket.due <= self.now => self.word,
            // Only the last in line may leave. Closing a gap further up would give the next
            // caller the same time as one who is already waiting.
            Credit::Cancel(ticket) | Credit::Undo(ticket) => {
                let is_last = ticket.after == self.word && ticket.edition == self.rule.edition();
                if is_last { ticket.before } else { self.word }
            }
        }
    }
}

/// A way to give units back.
#[derive(Clone, Copy)]
pub(crate) enum Credit {
    Refund(Units),
    /// Withdraws a booking that is not yet due.
    Cancel(Ticket),
    /// Withdraws a booking that the caller never heard of.
    Undo(Ticket),
}

/// What a booking did to the word.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    before: Word,
    after: Word,
    due: Nanos,
    edition: Edition,
}

/// A place in line.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Booking {
    pub(crate) delay: Nanos,
    pub(crate) ticket: Ticket,
}

impl Booking {
    /// Goes at once, and has nothing to give back.
    pub(crate) const SETTLED: Self = Self {
        delay: Nanos::ZERO,
        ticket: Ticket { before: Word::REST, after: Word::REST, due: Nanos::ZERO, edition: 0 },
    };
}

/// A request that can be refused.
pub(crate) trait Request: Copy {
    type Grant: Copy;

    fn cost(&self) -> Units;

    /// The grant for the whole cost, now.
    fn prepaid(&self) -> Self::Grant;

    /// Whether `grant` is as good as [`Request::prepaid`].
    #[inline]
    fn is_in_full(&self, grant: &Self::Grant) -> bool {
        !Self::is_delayed(grant)
    }

    #[inline]
    fn is_delayed(_grant: &Self::Grant) -> bool {
        false
    }

    /// The step for a cost above zero.
    fn decide(&self, state: &State) -> Result<(Word, Self::Grant), Denied>;

    /// The word to store, and the answer. A refusal and a cost of 0 leave the word as it is.
    #[inline(always)]
    fn step(&self, state: &State) -> (Word, Result<Self::Grant, Denied>) {
        if self.cost() == 0 {
            return (state.word, Ok(self.prepaid()));
        }
        match self.decide(state) {
            Ok((word, grant)) => (word, Ok(grant)),
            Err(denied) => (state.word, Err(denied)),
        }
    }
}

/// All of the cost now, or nothing.
#[derive(Clone, Copy)]
pub(crate) struct Take(pub(crate) Units);

impl Request for Take {
    type Grant = ();

    #[inline]
    fn cost(&self) -> Units {
        self.0
    }

    #[inline]
    fn prepaid(&self) {}

    #[inline(always)]
    fn decide(&self, &State { rule, word, now, held }: &State) -> Result<(Word, ()), Denied> {
        Ok((rule.take(word, now, rule.demand(self.0, held)?)?, ()))
    }
}

/// As much of the cost as there is now. It is refused if that is nothing.
#[derive(Clone, Copy)]
pub(crate) struct TakeUpTo(pub(crate) Units);

impl Request for TakeUpTo {
    type Grant = Units;

    #[inline]
    fn cost(&self) -> Units {
        self.0
    }

    #[inline]
    fn prepaid(&self) -> Units {
        self.0
    }

    #[inline]
    fn is_in_full(&self, taken: &Units) -> bool {
        *taken == self.0
    }

    #[inline]
    fn decide(&self, state: &State) -> Result<(Word, Units), Denied> {
        let units = state.available().min(self.0).max(1);
        Take(units).decide(state).map(|(word, ())| (word, units))
    }
}

/// All of the cost, within `max_wait`.
#[derive(Clone, Copy)]
pub(crate) struct Reserve {
    pub(crate) cost: Units,
    pub(crate) max_wait: Nanos,
}

impl Request for Reserve {
    type Grant = Booking;

    #[inline]
    fn cost(&self) -> Units {
        self.cost
    }

    #[inline]
    fn prepaid(&self) -> Booking {
        Booking::SETTLED
    }

    #[inline]
    fn is_delayed(booking: &Booking) -> bool {
        booking.delay != Nanos::ZERO
    }

    #[inline]
    fn decide(&self, &State { rule, word, now, held }: &State) -> Result<(Word, Booking), Denied> {
        let (after, delay) =
            rule.reserve(word, now, rule.demand(self.cost, held)?, self.max_wait)?;
        let ticket = Ticket { before: word, after, due: now.plus(delay), edition: rule.edition() };
        Ok((after, Booking { delay, ticket }))
    }
}
