//! What can decide in place of a rule.

use super::{Kind, Rule};
use crate::{
    base::{Nanos, Units},
    policy::Scale,
};

/// An answer that all requests get, whatever has been used.
///
/// It lies over a limit's rule and does not replace it. So the recorded use keeps its meaning, and
/// counts again once the override has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Override {
    /// The policy is `unlimited`, so everything passes.
    Unlimited,
    /// The policy is `closed`, so nothing ever passes.
    Closed,
    /// The key's table has no slot for it, and nothing passes until it has one.
    TableFull { room_in: Nanos },
}

impl Override {
    /// The rule that decides while this override lies over `rule`.
    pub(super) fn in_place_of(self, rule: &Rule) -> Rule {
        let (limit, scale) = match self {
            Self::Unlimited => (Units::MAX, Scale::of_override(Nanos::ZERO, Nanos::ZERO)),
            Self::Closed => (0, Scale::of_override(Nanos::NEVER, Nanos::ZERO)),
            Self::TableFull { room_in } => {
                (rule.limit(), Scale::of_override(room_in, rule.window()))
            }
        };
        Rule::from_parts(Kind::Override, limit, scale)
    }
}

/// The override that a policy asks for, if any, as it lies in a [`Packed`](super::Packed) or in a
/// record.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct OverrideBits(pub(crate) u64);

impl OverrideBits {
    pub(crate) const NONE: Self = Self(0);
    pub(super) const UNLIMITED: Self = Self(1 << 4);
    pub(super) const CLOSED: Self = Self(1 << 5);
    pub(super) const MASK: u64 = Self::UNLIMITED.0 | Self::CLOSED.0;

    #[inline]
    pub(crate) fn unpack(self) -> Option<Override> {
        match self {
            Self::NONE => None,
            Self::CLOSED => Some(Override::Closed),
            _ => Some(Override::Unlimited),
        }
    }
}
