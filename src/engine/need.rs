//! Weighs how much a new key needs a slot against what a resident would lose with it.

use super::WhenFull;
use crate::{
    algorithm::{Extras, State},
    base::{Nanos, Owed, Units},
};

/// A key that shares is busy once it counts so many units. Keys that call once hardly ever meet so many
/// others. With less, the keys of a large flood would seem busy, and push out the clients that have slots.
const BUSY: Units = 8;

/// How much a key needs a slot, in a table where it could share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// The key takes a slot only if one is free.
    Slight,
    /// The key counts so many units, and takes the slot of one that owes half as much at most.
    Busy(Units),
    /// Shared words cannot hold the key's state. It takes the slot of any key whose state they can
    /// hold.
    Pressing,
}

impl Need {
    /// The need of a key that has nothing but so many `units`.
    #[inline(always)]
    pub(super) fn of(units: Units) -> Self {
        if units >= BUSY { Self::Busy(units) } else { Self::Slight }
    }

    #[inline(always)]
    pub(super) fn outweighs(self, loss: &Loss) -> bool {
        match self {
            _ if loss.needs_slot => false,
            Self::Slight => false,
            Self::Busy(units) => loss.owed <= Owed::whole(units / 2),
            Self::Pressing => true,
        }
    }
}

/// What a key would lose with its slot. The key with the least loss goes first, and the fields are
/// compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Loss {
    /// Whether the key has waiters or, in a table that shares, a pause. Among the shared words,
    /// that pause would hold up strangers too.
    pub(super) needs_slot: bool,
    paused_until: Nanos,
    owed: Owed,
    /// The reading of the clock on which the key was judged.
    pub(super) at: Nanos,
}

impl Loss {
    pub(super) fn of(state: &State, when_full: WhenFull) -> Self {
        let Extras { queued, paused_until, .. } = state.extras;
        let is_paused = paused_until > state.now;
        Self {
            needs_slot: queued > 0 || (when_full == WhenFull::Share && is_paused),
            paused_until: if is_paused { paused_until } else { Nanos::ZERO },
            owed: state.owed(),
            at: state.now,
        }
    }

    /// The loss of a key that has nothing but its use.
    pub(super) fn plain(owed: Owed, at: Nanos) -> Self {
        Self { needs_slot: false, paused_until: Nanos::ZERO, owed, at }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused_until != Nanos::ZERO
    }

    pub(super) fn is_nothing(&self) -> bool {
        !self.needs_slot && !self.is_paused() && self.owed == Owed::NOTHING
    }
}
