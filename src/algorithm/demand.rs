//! What a request asks of an algorithm.

use crate::base::Units;

/// The units that must fit for a request to pass. The cost is at least 1, and the total is within
/// the limit.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    /// The units that are charged if the request passes.
    pub(super) cost: Units,
    /// The units that are leased to shards. They must fit beside the cost, and are not charged.
    pub(super) leased: Units,
}

impl Demand {
    #[inline]
    pub(super) fn total(self) -> Units {
        self.cost + self.leased
    }
}
