//! One limit across many processes, kept in Redis.
//!
//! A request is answered by this process, from a lease or a remembered refusal; or else by Redis; or, in
//! an outage, by the fallback that the user chose.

mod claim;
mod client;
mod entries;
mod error;
mod fallback;
mod lease;
mod limit;
mod link;
mod namespace;
mod order;
mod permits;
mod program;
mod queue;
mod remote;
mod script;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use self::{
    claim::{Bundle, MustSplit, RemoteClaim},
    limit::{Options, RemoteLimiter},
    namespace::{Name, ShowParts},
    order::RemoteReceipt,
    remote::RemoteLimit,
};
pub use self::{
    client::{RedisClient, RedisClientBuilder},
    error::{RedisError, RedisErrorKind},
    fallback::WhenDown,
    namespace::TupleKey,
};

/// No code of the user's runs under any of these locks.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
