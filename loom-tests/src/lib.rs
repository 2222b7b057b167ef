//! Runs tickgate's source files under loom. `docs/concurrency.md` says what the models check.
//!
//! A test root includes the source and imports [`sync`] and [`cpu`] in place of the crate's own.

pub mod cpu;
mod race;
pub mod sync;
pub mod variant;

pub use race::{Model, Race};
