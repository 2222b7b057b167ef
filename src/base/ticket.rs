//! The order of arrival.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A caller's place in the order of arrival. It is the same in every queue of the process, so those
/// who stand in several never wait for each other in a circle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

impl Ticket {
    pub(crate) fn draw() -> Self {
        // Relaxed: nothing is published through it. That is also why it need not be loom's.
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}
