//! What a store runs on a word.

use crate::{algorithm::State, units::Word};

/// A pure function from a state to the word to store and an answer. It may run many times.
///
/// The methods borrow, because copying a step's fields on the stack stalls the loads that follow.
pub(crate) trait Step<T>: Copy {
    fn run(&self, state: &State) -> (Word, T);

    /// Whether a later clock reading could not have given a better answer. After a lost race, a
    /// step runs first on a reading that is older than its word, and is stored only if this holds.
    #[inline(always)]
    fn is_best(&self, _answer: &T) -> bool {
        true
    }
}

impl<T, F: Fn(&State) -> (Word, T) + Copy> Step<T> for F {
    #[inline(always)]
    fn run(&self, state: &State) -> (Word, T) {
        self(state)
    }
}

/// A step that can write and still give less than was asked for, and its [`Step::is_best`].
#[derive(Clone, Copy)]
pub(crate) struct Graded<S, B>(pub(crate) S, pub(crate) B);

impl<T, S: Step<T>, B: Fn(&T) -> bool + Copy> Step<T> for Graded<S, B> {
    #[inline(always)]
    fn run(&self, state: &State) -> (Word, T) {
        self.0.run(state)
    }

    #[inline(always)]
    fn is_best(&self, answer: &T) -> bool {
        self.1(answer)
    }
}
