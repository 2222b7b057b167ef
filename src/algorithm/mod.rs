//! What a limit does, as pure functions: no atomics and no clock.
//!
//! [`State::apply`] carries out an [`Op`]. Every function is total: any 63-bit word and any time up
//! to `Nanos::MAX_UPTIME` give an answer without overflow, and a time that is too early only makes
//! the answer stricter.

mod ahead;
mod aside;
mod bucket;
mod change;
mod count;
mod first_window;
mod fixed_window;
mod lease;
mod log;
mod meter;
mod op;
mod rolling_window;
mod rule;
mod saved;
mod shared;
mod sliding_window;
mod state;
mod status;
mod windows;

pub(crate) use self::{
    ahead::{LATE, Turn},
    aside::Pace,
    lease::{LONG_RUN, Lease, MAX_LEASE, Run, Slack, Wish},
    log::{FULL, Log},
    meter::Meter,
    op::{Applied, Op, Receipt},
    rule::{Kind, Packed, Rule},
    saved::{Detail, Use},
    shared::{SharedUse, Tally},
    state::{Extras, State},
    status::Status,
    windows::MovedEdges,
};
#[cfg(feature = "redis")]
pub(crate) use self::{count::RETRY, status::Level};
use crate::base::Units;

/// What a request asks of a word. `1 <= cost` and `cost + held <= limit`.
#[derive(Clone, Copy)]
struct Demand {
    /// Charged if the request passes.
    cost: Units,
    /// Leased to shards. It must fit beside the cost, and is not charged.
    held: Units,
}

impl Demand {
    #[inline]
    fn total(self) -> Units {
        self.cost + self.held
    }
}
