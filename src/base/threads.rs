//! This thread's number, which names its shard in every limiter. `loom-tests` swaps this module for
//! its own.

use std::{cell::Cell, num::NonZero, sync::LazyLock, thread};

use crate::base::ThreadNumbers;

/// The number of a thread that has not asked for one yet.
const UNASKED: usize = usize::MAX;
/// The number of a thread that found none free, or is ending.
const NONE: usize = usize::MAX - 1;

thread_local! {
    /// This thread's number, or [`UNASKED`] or [`NONE`]. Those two lie above all numbers, so one comparison
    /// finds that a thread has no shard. It has no destructor, so that reading it is one load.
    static NUMBER: Cell<usize> = const { Cell::new(UNASKED) };
    static ENDING: Ending = const { Ending };
}

pub(crate) fn numbers() -> &'static ThreadNumbers {
    static NUMBERS: LazyLock<ThreadNumbers> = LazyLock::new(ThreadNumbers::default);
    &NUMBERS
}

/// The number of cores that this process may use.
pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    *CORES
}

/// This thread's number, which no other living thread has. If it has none, this is above all numbers.
#[inline(always)]
pub(crate) fn number() -> usize {
    NUMBER.get()
}

/// Gives this thread a number until it ends, if it has not asked before.
#[inline]
pub(crate) fn take_number() {
    if NUMBER.get() == UNASKED {
        // Touching `ENDING` registers its destructor. That fails if the thread is ending already.
        let number = ENDING.try_with(|_| numbers().take_any()).unwrap_or(None);
        NUMBER.set(number.unwrap_or(NONE));
    }
}

/// Gives the thread's number back when the thread ends.
struct Ending;

impl Drop for Ending {
    fn drop(&mut self) {
        match NUMBER.replace(NONE) {
            NONE | UNASKED => {}
            number => numbers().give_back(number),
        }
    }
}
