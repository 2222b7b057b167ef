//! Orders, the keys that they are for, and the calls in which they travel.

use std::sync::Arc;

use super::op::RemoteOp;
use crate::{
    redis::{namespace::Name, program::Program},
    table::KeyHash,
};

/// All that an order must know of its key.
#[derive(Clone)]
pub(in crate::redis) struct Address {
    /// This process finds the key by its hash.
    pub(in crate::redis) hash: KeyHash,
    /// Redis finds the key by the program's prefix and this name.
    pub(in crate::redis) name: Arc<Name>,
    /// The policy that the key comes with.
    pub(in crate::redis) program: Arc<Program>,
}

impl Address {
    pub(in crate::redis) fn is_same_key(&self, other: &Self) -> bool {
        self.name.stored == other.name.stored && self.program.prefix == other.program.prefix
    }
}

/// One operation on one key.
#[derive(Clone)]
pub(in crate::redis) struct Order {
    pub(in crate::redis) address: Address,
    pub(in crate::redis) op: RemoteOp,
    pub(in crate::redis) origin: Origin,
}

/// Where the state of a key comes from, if Redis has none under its name.
#[derive(Clone)]
pub(in crate::redis) enum Origin {
    /// The key starts idle.
    None,
    /// The state moves from [`Name::old`], if there is one under that name.
    OldName,
    /// These bytes were exported from the old name, which may lie on another server.
    Bytes(Vec<u8>),
}

/// Orders that run with nothing in between.
pub(in crate::redis) struct Call {
    pub(in crate::redis) orders: Vec<Order>,
    /// In a joint call, all orders take their costs or none does. In any other call, an order runs only if
    /// the one before it has no delay.
    pub(in crate::redis) is_joint: bool,
}
