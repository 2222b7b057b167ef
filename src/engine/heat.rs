//! Notices when a `Limiter` is called so often that its threads should get shards.

use crate::base::{
    Nanos,
    sync::{AtomicU64, Ordering::Relaxed},
};

/// A limiter is hot after this many admissions within [`HOT_SPAN`]. It is a power of two.
const HOT: u64 = 64;
pub(super) const HOT_SPAN: Nanos = Nanos(100_000);
/// The time between two admissions of a limiter that is only just hot.
pub(super) const HOT_PACE: Nanos = Nanos(HOT_SPAN.0 / HOT);
/// The bits that hold the count, which goes up to [`HOT`].
const COUNT_MASK: u64 = 2 * HOT - 1;

/// A count of recent admissions.
///
/// ```text
///   63   62                               7 6     0
/// [ off | the time at which the count began | count ]
/// ```
///
/// Every access is Relaxed, and none is a read-modify-write. The count only says when a thread should
/// get a shard, so a lost admission does no harm.
pub(super) struct Heat(AtomicU64);

impl Heat {
    /// The policy in force has no room for leases, or is being changed.
    pub(super) const OFF: u64 = 1 << 63;
    /// Admissions are counted, and there has been none yet.
    pub(super) const COLD: u64 = 0;
    /// The store never leases, under any policy.
    const NEVER: u64 = u64::MAX;

    pub(super) fn never() -> Self {
        Self(AtomicU64::new(Self::NEVER))
    }

    /// Gives a new store that may lease its first `heat`.
    pub(super) fn start(&self, heat: u64) {
        self.0.store(heat, Relaxed);
    }

    /// Counts an admission, and says whether [`HOT`] of them had been counted before.
    #[inline(always)]
    pub(super) fn rise(&self) -> bool {
        let heat = self.0.load(Relaxed);
        if heat & (Self::OFF | HOT) == 0 {
            self.0.store(heat + 1, Relaxed);
        }
        heat & (Self::OFF | HOT) == HOT
    }

    #[inline(always)]
    pub(super) fn is_on(&self) -> bool {
        self.0.load(Relaxed) & Self::OFF == 0
    }

    #[inline(always)]
    pub(super) fn is_never_on(&self) -> bool {
        self.0.load(Relaxed) == Self::NEVER
    }

    /// When the count began, to about 100 ns.
    pub(super) fn counting_since(&self) -> Nanos {
        Nanos(self.0.load(Relaxed))
    }

    /// Begins a new count at `now`.
    pub(super) fn count_from(&self, now: Nanos) {
        self.set(now.0 & !COUNT_MASK);
    }

    /// Sets the heat, unless the store never leases.
    pub(super) fn set(&self, heat: u64) {
        if !self.is_never_on() {
            self.0.store(heat, Relaxed);
        }
    }
}
