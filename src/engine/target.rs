//! Names one limit of a store, and the policy that a caller brings for it.

use crate::{
    algorithm::{Packed, Weight},
    policy::Period,
    table::KeyHash,
};

/// Which limit of a store an operation is for.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) key: KeyHash,
    /// The key's own policy. With `Packed::NONE`, the key goes by the store's.
    pub(crate) own: Packed,
    /// The period with which that policy was written.
    pub(crate) period: Period,
    pub(super) other_policy: OtherPolicy,
    /// Only a key that shares its store's one total has a weight. With none, the target is that total itself.
    pub(crate) weight: Option<Weight>,
}

/// What becomes of a key that has another policy than the target's.
///
/// With the weight it fills a whole word, so that `Target` has no padding. A copy of a padded struct reads a whole
/// word where one byte was just written, and the processor stalls on that.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum OtherPolicy {
    /// The key is taken to the target's policy.
    Replace,
    /// The key keeps the policy that it was last given.
    Keep,
}

impl Target {
    pub(crate) const KEYLESS: Self = Self::of(KeyHash::KEYLESS);

    #[inline(always)]
    pub(crate) const fn of(key: KeyHash) -> Self {
        Self {
            key,
            own: Packed::NONE,
            period: Period(0),
            other_policy: OtherPolicy::Replace,
            weight: None,
        }
    }

    /// A key that shares a total.
    #[inline(always)]
    pub(crate) const fn weighted(key: KeyHash, weight: Weight) -> Self {
        Self { weight: Some(weight), ..Self::of(key) }
    }

    #[inline(always)]
    pub(crate) fn has_own_policy(&self) -> bool {
        !self.own.is_none()
    }

    /// Whether a key that has another policy is taken to this one.
    #[inline(always)]
    pub(super) fn gives_rule(&self) -> bool {
        self.other_policy == OtherPolicy::Replace
    }
}
