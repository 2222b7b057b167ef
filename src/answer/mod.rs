//! What limiters give their callers: a decision, a permit, a limit's usage, and counts of calls.

mod decision;
mod permit;
#[cfg(feature = "serde")]
mod serialize;
mod stats;
mod usage;

pub use self::{decision::Decision, permit::Permit, stats::Stats, usage::Usage};
pub(crate) use self::{permit::Lender, stats::Counted};
