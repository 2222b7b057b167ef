//! Carries out orders while Redis gives no answer.
//!
//! | File | Holds |
//! |---|---|
//! | `table.rs` | `Fallback`, with the local table that stands in for Redis |
//! | `catch_up.rs` | How a key in that table starts from what Redis last said |
//! | `orders.rs` | What each order does to a key in that table |
//! | `permits.rs` | Requests for permits, which need no table |
//! | `when_down.rs` | The user's choice of what an outage means |

mod catch_up;
mod orders;
mod permits;
mod table;
mod when_down;

pub(super) use self::table::Fallback;
pub use self::when_down::WhenDown;
