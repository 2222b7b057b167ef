//! Short paths: the common calls, decided without building a [`State`](crate::algorithm::State).
//!
//! Each stands in front of the general path, [`StoredLimit::run`](super::StoredLimit::run), and uses the same
//! arithmetic, [`Meter`](crate::algorithm::Meter). Each gives `None`, with nothing charged, for a case
//! that it leaves to the general path. `request/plain/tests.rs` runs both on the same calls and allows no
//! difference. Two refusals do differ on purpose, on the default clock only: the repeated one in
//! `flood.rs`, and that of a lost race in `attempt.rs`.
//!
//! | File | Decides for |
//! |---|---|
//! | `keyless.rs` | A limiter without keys |
//! | `flood.rs` | The same, while it refuses one thread at full speed |
//! | `key.rs` | A key that has a slot |
//! | `new_key.rs` | A key that has none |
//! | `log.rs` | A rolling window, with or without keys |
//! | `batch.rs` | Several keys of one table |
//! | `plan.rs` | One of several limits on a request |
//! | `fair.rs` | A key that shares a total |
//! | `permits.rs` | Calls in flight |
//!
//! They share `sight.rs`, which reads a word with its rule, and `attempt.rs`, which swaps it.

mod attempt;
mod batch;
mod fair;
mod flood;
mod key;
mod keyless;
mod log;
mod new_key;
mod permits;
mod plan;
mod sight;

#[cfg(loom)]
pub(crate) use self::flood::Flood;
pub(crate) use self::{
    attempt::ShortAnswer,
    batch::BATCH,
    plan::{Algorithms, Plan},
};
