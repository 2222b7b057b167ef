//! Chooses which fault of the patched source is live. All others behave as the shipped code.

use std::cell::Cell;

// Loom runs all threads of a model on the test's own thread, so they share this.
thread_local! {
    static LIVE: Cell<&'static str> = const { Cell::new("") };
}

/// Turns the fault `name` on for the rest of this test.
pub fn switch_on(name: &'static str) {
    LIVE.set(name);
}

pub fn is_on(name: &str) -> bool {
    LIVE.get() == name
}
