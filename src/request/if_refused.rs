//! Whether a caller is willing to wait.

use crate::{
    algorithm::Op,
    base::{Nanos, Units},
};

/// What a caller does if its first try is refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfRefused {
    Leave,
    Wait,
}

impl IfRefused {
    #[inline(always)]
    pub(crate) fn of(max_wait: Nanos) -> Self {
        if max_wait == Nanos::ZERO { Self::Leave } else { Self::Wait }
    }

    /// The operation of that first try.
    #[inline(always)]
    pub(super) fn first_try(self, cost: Units) -> Op<'static> {
        match self {
            Self::Leave => Op::Take(cost),
            Self::Wait => Op::TakeBeforeWaiting(cost),
        }
    }
}
