//! Stands in for tickgate's `cpu` module: a thread is on the core that the model gives it.

use std::cell::Cell;

loom::thread_local! {
    static CORE: Cell<usize> = Cell::new(0);
}

/// Moves this thread to `core`.
pub fn pin(core: usize) {
    CORE.with(|current| current.set(core));
}

pub fn current() -> usize {
    CORE.with(Cell::get)
}

pub fn refresh() {}

pub fn count() -> usize {
    2
}
