//! The `tickgate` harness.

fn main() {}
