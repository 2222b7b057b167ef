//! Where the permits of a local cap on calls in flight come from, and go back to.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::{
    algorithm::Op,
    answer::{Lender, Permit},
    base::{Nanos, Units, threads},
    engine::{DynStore, Target},
    table::KeyHash,
    wait,
};

/// A few references to one store. A permit clones one of them, and a clone writes to a count. With one
/// for all threads, that count would be a contended cache line.
pub(crate) struct Lenders(Box<[Arc<dyn Lender>]>);

impl Lenders {
    pub(crate) fn new(store: &Arc<DynStore<'static>>) -> Self {
        let len = (2 * threads::cores()).next_power_of_two();
        Self((0..len).map(|_| Arc::new(CachePadded::new(Arc::clone(store))) as _).collect())
    }

    /// The permit for `units` that have just been taken from the limit of `key`.
    #[inline]
    pub(crate) fn permit(&self, key: KeyHash, units: Units) -> Permit {
        let lender = Arc::clone(&self.0[threads::number() & (self.0.len() - 1)]);
        Permit { lender, key, units, is_degraded: false }
    }
}

impl Lender for CachePadded<Arc<DynStore<'static>>> {
    fn take_back(&self, key: KeyHash, units: Units) {
        let limit = self.limit(Target::of(key));
        // The short path fails if anybody waits for this key.
        if self.give_back_permits(key, units) {
            wait::offer_slot(limit);
        } else {
            wait::give_back(limit, &Op::Surplus(units, Nanos::ZERO));
        }
    }
}
