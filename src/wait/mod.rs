//! Waiting. `docs/internals/concurrency.md` gives the design as a whole.
//!
//! A waiter holds nothing in the word. It is charged when its turn comes, so one who leaves has
//! nothing to give back, and a change reaches all who wait. There is one kind of [`Wait`]: it is for
//! a list of claims, and most lists have one.

#[cfg(any(feature = "tokio", feature = "async"))]
pub(crate) mod budget;
mod claim;
mod few;
pub(crate) mod line;
mod lock;
mod progress;
mod queue;
mod sleep;
mod slotless;
#[cfg(any(feature = "tokio", feature = "async"))]
mod timer;
mod waiters;

pub use self::claim::Claim;
#[cfg(feature = "redis")]
pub(crate) use self::claim::Outcome;
#[cfg(feature = "redis")]
pub(crate) use self::progress::stands;
pub(crate) use self::{
    claim::{Asker, Claims, Joint, Refusal},
    lock::review_all,
    sleep::{Parts, Shared, Wait},
};
#[cfg(any(feature = "tokio", feature = "async"))]
pub(crate) use self::{sleep::Sleeping, timer::Timer};
