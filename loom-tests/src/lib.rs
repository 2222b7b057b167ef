//! Runs tickgate's source files under loom. `docs/internals/concurrency.md` says what the models check.
//!
//! A test root includes the source and imports [`sync`] and [`threads`] in place of the crate's own.

pub mod fault;
mod race;
pub mod sync;
pub mod threads;

pub use race::{Model, Race};
