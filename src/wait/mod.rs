//! Waiting for local limits. `docs/internals/concurrency.md` lists the races and their guards.
//!
//! A waiter is not charged until its turn comes. So one who leaves before that has nothing to give back,
//! and a change reaches all who wait. The engine knows only the sum of the costs that wait, and leaves
//! room for it.
//!
//! | File | Job |
//! |---|---|
//! | `queue.rs` | A plain queue: who goes when, and who is woken |
//! | `one.rs` | A request that waits for one limit |
//! | `several.rs`, `holds.rs` | Fairness among requests that wait for several limits at once |
//! | `key_order.rs`, `key_turns.rs` | Which key is served next, where keys share one total |
//! | `progress.rs`, `sleep.rs` | A wait of either kind, and how a thread or a task sleeps in it |
//! | `tell.rs` | The operations of other callers that waiters must hear of |

#[cfg(any(feature = "tokio", feature = "async"))]
pub(crate) mod budget;
mod caller;
mod claims;
mod forecast;
mod holds;
mod key_order;
mod key_turns;
pub(crate) mod line;
mod one;
mod progress;
mod queue;
mod queues;
mod several;
mod sleep;
mod slotless;
mod tell;
#[cfg(any(feature = "tokio", feature = "async"))]
mod timer;
mod waiter;

pub use self::claims::Claim;
#[cfg(any(feature = "redis", loom))]
pub(crate) use self::progress::Polled;
#[cfg(feature = "redis")]
pub(crate) use self::several::should_stand;
pub(crate) use self::{
    claims::{ClaimList, Claims, Refusal, Taken},
    progress::{Wait, WaitEnd},
    queues::{count_waiters, make_queues},
    sleep::block,
    tell::{
        apply, give_back, move_on_if_overdue, offer_slot, pause, pause_total, reset, review_all,
        set_policy, tell_of_own_policy,
    },
};
#[cfg(any(feature = "tokio", feature = "async"))]
pub(crate) use self::{sleep::TaskSleep, timer::Timer};
