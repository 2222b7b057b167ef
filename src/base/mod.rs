//! What all other modules may use: the types of numbers, a refusal, atomics and thread numbers.

mod denied;
#[cfg(not(loom))]
pub(crate) mod sync;
mod thread_numbers;
#[cfg(not(loom))]
pub(crate) mod threads;
mod ticket;
mod units;

pub use self::denied::{Denied, Reason};
pub(crate) use self::{
    denied::Verdict,
    thread_numbers::{NUMBERS, ThreadNumbers},
    ticket::Ticket,
    units::{Nanos, Owed, Units, Word},
};
// Each test root of `loom-tests` supplies these two modules itself.
#[cfg(loom)]
pub(crate) use crate::{sync, threads};
