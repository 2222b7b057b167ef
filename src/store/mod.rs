//! What the local limiters share: the store interface, the compare-and-swap loop, and the public
//! operations on top of them.

mod change;
mod engine;
mod operations;
mod rules;
mod step;

use std::hash::{BuildHasher, Hash};

pub(crate) use engine::{Cell, Engine};
pub(crate) use operations::operations;
pub(crate) use rules::{Mask, Stored};
pub(crate) use step::{Graded, Step};

use crate::{
    algorithm::{Booking, Credit, Request, Reserve, State, Take},
    clock::Clock,
    decision::{Denied, Standing},
    units::{Nanos, Units},
};

/// Names one word of a store. Only the keyed store has more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyHash(pub(crate) u64);

impl KeyHash {
    pub(crate) const NONE: Self = Self(0);
    /// Shared by all requests that have no key. Any value but `NONE` would do.
    #[cfg(any(feature = "tower", feature = "redis"))]
    pub(crate) const KEYLESS: Self = Self(0x6b65_796c_6573_7321);

    #[inline]
    pub(crate) fn of(key: impl Hash, hasher: &impl BuildHasher) -> Self {
        // The table uses the top bits, which a weak hasher may leave empty. Multiplying by an odd
        // number fills them and merges no two hashes.
        match Self(hasher.hash_one(key).wrapping_mul(0x9e37_79b9_7f4a_7c15)) {
            Self::NONE => Self(u64::MAX),
            hash => hash,
        }
    }
}

/// The answer to a request.
pub(crate) type Verdict<R> = Result<<R as Request>::Grant, Denied>;

/// Whether `request` got all that it asked for, with no delay.
#[inline(always)]
pub(crate) fn is_in_full<R: Request>(request: R, verdict: &Verdict<R>) -> bool {
    verdict.as_ref().is_ok_and(|grant| request.is_in_full(grant))
}

/// A place where words live. Its one job is [`Store::apply`]; a store overrides the other methods
/// where it keeps something beside the word.
pub(crate) trait Store: Sync {
    type Clock: Clock;

    fn engine(&self) -> &Engine<Self::Clock>;

    /// Runs `step` atomically on the word of `key`.
    fn apply<T>(&self, key: KeyHash, step: impl Step<T>) -> T;

    /// Counts an answer, if this store keeps counts.
    #[inline]
    fn count<R: Request>(&self, _verdict: &Verdict<R>) {}

    #[inline(always)]
    fn admit<R: Request>(&self, key: KeyHash, request: R) -> Verdict<R> {
        let verdict = self.apply(
            key,
            Graded(
                #[inline(always)]
                move |state: &State| request.step(state),
                move |verdict: &Verdict<R>| is_in_full(request, verdict),
            ),
        );
        self.count::<R>(&verdict);
        verdict
    }

    /// Admits, and says where the limit stands afterwards.
    #[inline]
    fn check<R: Request>(&self, key: KeyHash, request: R) -> (Verdict<R>, Standing) {
        let step = move |state: &State| {
            let (word, verdict) = request.step(state);
            (word, (verdict, state.with_word(word)))
        };
        let is_best = move |(verdict, _): &(Verdict<R>, State)| is_in_full(request, verdict);
        let (verdict, state) = self.apply(key, Graded(step, is_best));
        self.count::<R>(&verdict);
        (verdict, state.standing())
    }

    /// Whether `cost` would pass now. Charges nothing.
    fn probe(&self, key: KeyHash, cost: Units) -> Result<(), Denied> {
        Take(cost).step(&self.look(key)).1
    }

    /// The state of `key` as it is now.
    #[inline]
    fn look(&self, key: KeyHash) -> State {
        self.apply(key, |state: &State| (state.word, *state))
    }

    /// Records `cost` whether or not it fits, and returns the state after it.
    fn debit(&self, key: KeyHash, cost: Units) -> State {
        self.apply(key, debit_step(cost))
    }

    /// Returns whether anything was given back.
    fn credit(&self, key: KeyHash, credit: Credit) -> bool {
        self.apply(key, credit_step(credit))
    }
}

pub(crate) fn debit_step(cost: Units) -> impl Step<State> {
    let step = move |state: &State| {
        let after = state.charged(cost);
        (after.word, after)
    };
    Graded(step, |after: &State| after.clears_in() == Nanos::ZERO)
}

pub(crate) fn credit_step(credit: Credit) -> impl Step<bool> {
    move |state: &State| {
        let word = state.credited(credit);
        (word, word != state.word)
    }
}

/// A store of any type, for reservations, waits and combined limits.
pub(crate) trait AnyStore: Sync {
    fn clock(&self) -> &dyn Clock;
    /// As [`Store::probe`], and counts a refusal.
    fn screen(&self, key: KeyHash, cost: Units) -> Result<(), Denied>;
    fn book(&self, key: KeyHash, cost: Units, max_wait: Nanos) -> Result<Booking, Denied>;
    fn give_back(&self, key: KeyHash, credit: Credit) -> bool;
}

impl<S: Store> AnyStore for S {
    fn clock(&self) -> &dyn Clock {
        self.engine().clock()
    }

    fn screen(&self, key: KeyHash, cost: Units) -> Result<(), Denied> {
        self.probe(key, cost).inspect_err(|&denied| self.count::<Take>(&Err(denied)))
    }

    #[inline]
    fn book(&self, key: KeyHash, cost: Units, max_wait: Nanos) -> Result<Booking, Denied> {
        self.admit(key, Reserve { cost, max_wait })
    }

    fn give_back(&self, key: KeyHash, credit: Credit) -> bool {
        self.credit(key, credit)
    }
}
