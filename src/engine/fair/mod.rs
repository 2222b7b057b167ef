//! A store whose keys share one total. `algorithm/fair.rs` has the arithmetic.
//!
//! The total is the store's one word, as in any limiter without keys. That word alone decides how much passes, so no
//! race on anything here can exceed it. A key has a word of its own, its place, which only says how much of the
//! total it must leave. A decision reads the place, swaps the total's word, and then moves the place.
//!
//! | File | Job |
//! |---|---|
//! | `shares.rs` | What is kept for each key |
//! | `frontier.rs` | The frontier, in atomics |
//! | `usable_burst.rs` | How busy keys go on after the total was emptied |
//! | `next_waiter.rs` | What deciders know of the waiter who goes next |
//! | `run.rs` | The general path. The short one is `short/fair.rs`. |

mod frontier;
mod next_waiter;
mod run;
mod shares;
mod usable_burst;

pub(super) use self::run::FairTarget;
pub(crate) use self::{next_waiter::NextWaiter, shares::Shares};
