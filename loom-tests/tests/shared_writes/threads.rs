//! Stands in for tickgate's `threads` module: one thread plays a thread on every core in turn.

use std::{cell::Cell, sync::LazyLock};

use crate::base::ThreadNumbers;

pub const CORES: usize = 64;

thread_local! {
    static CORE: Cell<usize> = const { Cell::new(0) };
}

/// Moves this thread to the next core.
pub fn rotate() {
    CORE.set((CORE.get() + 1) % CORES);
}

pub fn core() -> usize {
    CORE.get()
}

pub fn number() -> usize {
    core() + 1
}

pub fn take_number() {}

/// None of those threads ever ends.
pub(crate) fn numbers() -> &'static ThreadNumbers {
    static NUMBERS: LazyLock<ThreadNumbers> = LazyLock::new(|| {
        let numbers = ThreadNumbers::default();
        (0..CORES).for_each(|_| _ = numbers.take_any());
        numbers
    });
    &NUMBERS
}

pub fn cores() -> usize {
    CORES
}
