//! Names one limit of a store, and the policy that a caller brings for it.

use crate::{algorithm::Packed, policy::Period, table::KeyHash};

/// Which limit of a store an operation is for.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) key: KeyHash,
    /// The key's own policy. With `Packed::NONE`, the key goes by the store's.
    pub(crate) own: Packed,
    /// The period with which that policy was written.
    pub(crate) period: Period,
    /// Whether a key that has another policy is taken to this one.
    pub(super) gives_rule: bool,
}

impl Target {
    pub(crate) const KEYLESS: Self = Self::of(KeyHash::KEYLESS);

    #[inline(always)]
    pub(crate) const fn of(key: KeyHash) -> Self {
        Self { key, own: Packed::NONE, period: Period(0), gives_rule: true }
    }
}
