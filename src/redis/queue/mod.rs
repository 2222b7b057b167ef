//! The callers in this process who wait for a key in Redis.
//!
//! As in a local queue, nobody is charged until it is their turn. Redis knows how much waits in each process
//! and since when, and leaves room for it. Each queue has a task, its *driver*, which asks Redis on behalf of
//! the waiters. So nothing depends on a waiter being polled.
//!
//! | File | Holds |
//! |---|---|
//! | `queueing.rs` | What a caller does: it arrives, stands in the queue, and waits |
//! | `guards.rs` | What a caller owes the queue if its future is dropped |
//! | `driver.rs` | The driver's loop |
//! | `round_trip.rs` | How the driver plans a round trip |
//! | `apply.rs` | How it applies the replies, and gives out turns that were booked ahead |
//! | `review_rates.rs`, `review_permits.rs` | Whom it refuses when the front of the queue cannot go |
//! | `driven.rs` | The queue while the driver has it locked |
//! | `schedule.rs` | When the driver asks next, and what it remembers until then |
//! | `key_queue.rs` | The queue itself, and its waiters |

mod apply;
mod driven;
mod driver;
mod guards;
mod key_queue;
mod queueing;
mod review_permits;
mod review_rates;
mod round_trip;
mod schedule;

pub(crate) use self::key_queue::RemoteAnswer;
pub(super) use self::{
    guards::{Arrival, PlaceInQueue},
    key_queue::{KeyQueue, RemoteWaiter, WaiterKind},
    queueing::Queueing,
    schedule::between,
};
