//! Where limits are stored, and how threads change them. `docs/internals/concurrency.md` has the argument.
//!
//! A limit is one atomic word: a plain state, or the handle of an immutable record. Every operation
//! is an [`Op`](crate::algorithm::Op), which `update.rs` applies. That is the *general path*. The
//! common calls try a *short path* first, and those are in `short/`.
//!
//! | To learn | Read |
//! |---|---|
//! | What a limiter holds | `store.rs` and `rare.rs`; `creation.rs` and `capacity.rs` build it |
//! | How an operation is carried out | `stored_limit.rs`, `target.rs`, `update.rs` and `word.rs` |
//! | Where a state lies that needs more than a word | `records.rs`, `layout.rs` and `pool.rs` |
//! | How a key finds its word | `keys.rs` and `keyed.rs` |
//! | What becomes of a key without a slot | `absent.rs`, `room.rs`, `need.rs`, `shared.rs` and `shared_word.rs` |
//! | How keys share one total | `fair/` |
//! | How busy threads avoid the word | `leases.rs`, `leasing.rs`, `heat.rs` and `shards.rs` |
//! | How a policy is changed, use is saved, and calls are counted | `change.rs`, `saving.rs` and `counting.rs` |

mod absent;
mod capacity;
mod change;
mod counting;
mod creation;
mod fair;
mod heat;
mod keyed;
mod keys;
mod layout;
mod leases;
mod leasing;
mod need;
mod pool;
mod rare;
mod records;
mod room;
mod saving;
pub(crate) mod shards;
mod shared;
mod shared_word;
pub(crate) mod short;
mod store;
mod stored_limit;
mod target;
mod update;
mod word;

#[cfg(feature = "redis")]
pub(crate) use self::capacity::sized_for;
pub use self::{capacity::CapacityError, keys::WhenFull};
pub(crate) use self::{
    capacity::{keys_for, shares_for},
    fair::{NextWaiter, Shares},
    keys::{Keys, NAMED},
    leasing::Leasing,
    rare::Policies,
    short::{Algorithms, BATCH, Plan, ShortAnswer},
    store::{DynStore, Store},
    stored_limit::StoredLimit,
    target::Target,
};
