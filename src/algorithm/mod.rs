//! What a limit does, as pure functions: no atomics and no clock.
//!
//! [`State::apply`] carries out an [`Op`]. Every function is total: any 63-bit word and any time up
//! to `Nanos::MAX_UPTIME` give an answer without overflow, and a time that is too early only makes
//! the answer stricter.
//!
//! | To learn | Read |
//! |---|---|
//! | What a policy is compiled to | `rule.rs` and `kind.rs`; then `packed.rs`, `overrides.rs`, `edges.rs` and `wall_clock.rs` |
//! | The arithmetic of one algorithm | `bucket.rs`, `count.rs` and the four `*_window.rs`. `meter.rs` chooses among them. |
//! | What an operation does | `op.rs`, `state.rs` and `receipt.rs`; `ahead.rs` for queues and pauses |
//! | What becomes of use under another policy | `change.rs` and `aside.rs`; `saved.rs` in another limiter |
//! | How a key without a slot is judged | `tally.rs` and `shared.rs` |
//! | How keys share one total | `fair.rs` |
//! | How much a thread may spend without asking | `slack.rs` and `lease.rs` |

mod ahead;
mod aside;
mod bucket;
mod change;
mod count;
mod demand;
mod edges;
mod fair;
mod first_window;
mod fixed_window;
mod kind;
mod lease;
mod log;
mod meter;
mod op;
mod overrides;
mod pace;
mod packed;
mod receipt;
mod rolling_window;
mod rule;
mod saved;
mod shared;
mod slack;
mod sliding_window;
mod sliding_word;
mod state;
mod status;
mod tally;
mod uses;
mod wall_clock;
mod windows;

#[cfg(any(feature = "redis", feature = "reqwest"))]
pub(crate) use self::count::RETRY;
#[cfg(feature = "redis")]
pub(crate) use self::status::Level;
pub(crate) use self::{
    ahead::{LATE, Turn},
    fair::{
        Charging, Distance, Frontier, Place, Point, Standing, Stride, Weight, is_plenty, weight_of,
    },
    kind::Kind,
    lease::{Lease, Run, Wish},
    log::{FULL, Log},
    meter::Meter,
    op::Op,
    overrides::{Override, OverrideBits},
    pace::Pace,
    packed::Packed,
    receipt::{Applied, Receipt},
    rule::Rule,
    slack::{LONG_RUN, MAX_LEASE, Slack},
    state::{Extras, State},
    status::Status,
    tally::{SharedUse, Tally},
    uses::{Detail, Use},
    windows::MovedEdges,
};
