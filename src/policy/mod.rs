//! What a limiter enforces: an algorithm, a rate and a limit.
//!
//! `definition.rs` has [`Policy`] itself, and `parse.rs` reads one from text. Every policy is checked by
//! `ranges.rs`, and carries the numbers of `scale.rs` for its algorithm.

mod algorithm;
mod calendar;
mod count;
mod date;
mod decimal;
mod definition;
mod edges;
mod error;
mod gregorian;
mod parse;
mod period;
mod ranges;
mod rate;
mod scale;
#[cfg(feature = "serde")]
mod serde;

pub use self::{
    algorithm::Algorithm, date::StartDate, definition::Policy, edges::WindowStart,
    error::PolicyError, rate::Rate,
};
pub(crate) use self::{
    calendar::{Calendar, Window},
    edges::Edges,
    rate::{Period, ShortRate},
    scale::{GRAINS, INVERSE_BITS, SLOPE_BITS, Scale, slice_of},
};
