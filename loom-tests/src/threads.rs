//! Stands in for tickgate's `threads` module: a thread has the number that the model gives it.

use std::cell::Cell;

loom::thread_local! {
    static NUMBER: Cell<usize> = Cell::new(1);
}

/// Gives this thread `number`, which no other that is running may have.
pub fn set_number(number: usize) {
    NUMBER.with(|own| own.set(number));
}

pub fn number() -> usize {
    NUMBER.with(Cell::get)
}

pub fn take_number() {}

pub fn cores() -> usize {
    1
}
