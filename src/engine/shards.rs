//! A cache line for each thread: its lease and its counts of calls.
//!
//! A shard has one owner, so spending and counting are a plain load and store. Other threads can
//! therefore never know how much of a lease is spent: the owner's last stores may not have arrived.
//! They can *stop* it, which leaves it for the owner to settle, or *revoke* it and charge it whole.

use crossbeam_utils::CachePadded;

use crate::{
    algorithm::{Lease, MAX_LEASE, Run},
    answer::{Counted, Stats},
    base::{
        NUMBERS, Nanos, Units,
        sync::{
            AtomicU64,
            Ordering::{AcqRel, Acquire, Relaxed, Release},
        },
        threads,
    },
};

/// The flag of a lease that may spend no more. It is the sign bit, so that one signed comparison
/// tells whether a cost can be spent.
const STOPPED: u64 = 1 << 63;
/// The owner is between two leases. Stopping clears the lower bit, so that the next does not begin.
const RENEWING: u64 = STOPPED | 1 << 62;
/// One call, in [`Shard::spent`]. The units lie in the 32 bits below it, as does the size of a
/// lease.
const CALL: u64 = 1 << 32;
/// One call, in [`Shard::run`]. A *run* is a number of calls in a row that the word pays for, after
/// which a thread asks for a lease.
const CALL_OF_A_RUN: u64 = 1 << 56;

#[derive(Default)]
pub(crate) struct Shard {
    /// The size of the lease, and the flags above. Every change is AcqRel. So a thread that stops or
    /// revokes it comes after the grant, and an owner that renews after that sees why it was done.
    lease: AtomicU64,
    /// The calls that this lease has paid for, above its units. From here on an owner is the only
    /// writer, and others read only for estimates and counts: all is Relaxed unless it says so.
    /// The first shard has no owner, and its counts are added to atomically.
    spent: AtomicU64,
    /// When the lease began or, while there is none, the run.
    granted_at: AtomicU64,
    /// How many calls are left of the present run, above the units that it has taken from the word.
    run: AtomicU64,
    counts: [AtomicU64; Counted::KINDS],
    /// The last handle of a free buffer, or zero. With it, writing a record takes nothing from a
    /// stack that other threads use too.
    pub(crate) spare: AtomicU64,
    /// Whether a `PrivateShard` has it. Acquire and Release order one owner after another.
    is_taken: AtomicU64,
}

impl Shard {
    /// Pays `cost` from the lease, if it covers that.
    #[inline(always)]
    pub(crate) fn spend(&self, cost: Units) -> bool {
        self.spend_from(&mut self.spent(), cost)
    }

    /// As [`Shard::spend`], for an owner with a copy of [`Shard::spent`]. That spares each call the
    /// wait for the last one's store.
    #[inline(always)]
    pub(crate) fn spend_from(&self, spent: &mut u64, cost: Units) -> bool {
        let after = spent.wrapping_add(cost).wrapping_add(CALL);
        // Relaxed: the owner filled it itself, and a stop that has returned is seen by coherence.
        let lease = self.lease.load(Relaxed);
        let is_covered = (1..=MAX_LEASE).contains(&cost) && i64::from(after as u32) <= lease as i64;
        if is_covered {
            *spent = after;
            self.spent.store(after, Relaxed);
        }
        is_covered
    }

    #[inline(always)]
    pub(crate) fn spent(&self) -> u64 {
        self.spent.load(Relaxed)
    }

    #[inline]
    pub(crate) fn has_lease(&self) -> bool {
        !self.lease.load(Relaxed).is_multiple_of(CALL)
    }

    /// What is held and not spent. Only the owner can be sure of it.
    pub(crate) fn unspent(&self) -> Units {
        (self.lease.load(Relaxed) % CALL).saturating_sub(self.spent() % CALL)
    }

    pub(crate) fn granted_at(&self) -> Nanos {
        Nanos(self.granted_at.load(Relaxed))
    }

    /// Counts a call that the word has paid for, and says whether the run is over. A run that was
    /// never [started](Shard::start_run) is over.
    #[inline(always)]
    pub(crate) fn extend_run(&self, cost: Units) -> bool {
        let run = self.run.load(Relaxed);
        if run >= CALL_OF_A_RUN {
            // A byte of calls, each of a lease's size at most, never carries into that byte.
            self.run.store(run - CALL_OF_A_RUN + cost.min(MAX_LEASE), Relaxed);
        }
        run < 2 * CALL_OF_A_RUN
    }

    pub(crate) fn run(&self) -> Run {
        Run { units: self.run.load(Relaxed) % CALL_OF_A_RUN, since: self.granted_at() }
    }

    /// Starts a run of so many `calls`. It counts from the time of the last [`Shard::begin`].
    pub(crate) fn start_run(&self, calls: u8) {
        self.run.store(u64::from(calls) * CALL_OF_A_RUN, Relaxed);
    }

    /// Ends the lease, for its owner, who then owes its settlement and a [`Shard::begin`].
    pub(crate) fn end(&self) -> Lease {
        let size = self.lease.swap(RENEWING, AcqRel) % CALL;
        let spent = self.spent();
        let admitted = &self.counts[Counted::Admitted as usize];
        self.spent.store(0, Relaxed);
        // Release pairs with `calls`, which would otherwise find these calls in both places.
        admitted.store(admitted.load(Relaxed) + spent / CALL, Release);
        // What was spent of a lease that is gone was charged when it was revoked.
        Lease { size, spent: size.min(spent % CALL), granted_at: self.granted_at() }
    }

    /// Begins a lease of `size`, which may be 0. It fails if the shard was stopped since its
    /// [`Shard::end`], and then the caller owes that lease's settlement.
    pub(crate) fn begin(&self, size: Units, now: Nanos) -> bool {
        self.granted_at.store(now.0, Relaxed);
        self.lease.compare_exchange(RENEWING, size, AcqRel, Relaxed).is_ok()
    }

    /// Lets no more be spent, of this lease or of one that is being granted.
    pub(crate) fn stop(&self) {
        let stop = |lease| (lease != 0).then_some((lease % CALL) | STOPPED);
        let _ = self.lease.fetch_update(AcqRel, Relaxed, stop);
    }

    /// Takes the lease from its owner. The caller owes its settlement, as if all were spent.
    pub(crate) fn revoke(&self) -> Option<Lease> {
        // Read first, so that it is this lease's time or an earlier one's.
        let granted_at = self.granted_at();
        let take = |lease| (lease % CALL != 0).then_some(0);
        let size = self.lease.fetch_update(AcqRel, Relaxed, take).ok()? % CALL;
        Some(Lease { size, spent: size, granted_at })
    }

    /// Becomes the owner of a shard that belongs to no thread's number, if it has none.
    pub(crate) fn take(&self) -> bool {
        self.is_taken.compare_exchange(0, 1, Acquire, Relaxed).is_ok()
    }

    pub(crate) fn give_back(&self) {
        self.is_taken.store(0, Release);
    }

    #[inline(always)]
    pub(crate) fn count(&self, counted: Counted) {
        let count = &self.counts[counted as usize];
        count.store(count.load(Relaxed) + 1, Relaxed);
    }

    fn calls(&self, counted: Counted) -> u64 {
        let calls = self.counts[counted as usize].load(Acquire);
        calls + if counted == Counted::Admitted { self.spent() / CALL } else { 0 }
    }
}

/// A shard for each of the lowest thread numbers. No thread has the number 0, so the threads that
/// find no shard count in that one together.
pub(crate) struct Shards(Box<[CachePadded<Shard>]>);

impl Default for Shards {
    fn default() -> Self {
        Self::for_threads(threads::cores())
    }
}

impl Shards {
    /// Shards for so many `busy` threads, and for the others that most programs have beside those.
    pub(crate) fn for_threads(busy: usize) -> Self {
        Self::exactly(busy.saturating_mul(4).saturating_add(8).min(NUMBERS))
    }

    pub(crate) fn exactly(len: usize) -> Self {
        Self((0..len).map(|_| CachePadded::default()).collect())
    }

    /// This thread's shard. A thread has none before its first count or lease.
    #[inline(always)]
    pub(crate) fn own(&self) -> Option<&Shard> {
        self.0.get(threads::number()).map(|shard| &**shard)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Shard> + Clone {
        self.0.iter().map(|shard| &**shard)
    }

    #[inline(always)]
    pub(crate) fn count(&self, counted: Counted) {
        match self.own() {
            Some(shard) => shard.count(counted),
            None => self.count_together(counted),
        }
    }

    #[cold]
    fn count_together(&self, counted: Counted) {
        threads::take_number();
        self.0[0].counts[counted as usize].fetch_add(1, Relaxed);
    }

    #[cfg(any(feature = "tower", feature = "redis"))]
    #[inline]
    pub(crate) fn record(&self, counted: Counted, degraded: bool) {
        self.count(counted);
        if degraded {
            self.count(Counted::Degraded);
        }
    }

    #[cfg(any(feature = "tower", feature = "redis"))]
    pub(crate) fn stats(&self) -> Stats {
        merge(self.iter())
    }
}

/// The counts of all `shards`.
pub(crate) fn merge<'a>(shards: impl Iterator<Item = &'a Shard> + Clone) -> Stats {
    let sum = |counted| shards.clone().map(|shard| shard.calls(counted)).sum::<u64>();
    let delayed = sum(Counted::Delayed);
    Stats {
        admitted: (sum(Counted::Admitted) + delayed).saturating_sub(sum(Counted::Undone)),
        refused: sum(Counted::Refused),
        would_refuse: sum(Counted::WouldRefuse),
        delayed,
        degraded: sum(Counted::Degraded),
        shared: sum(Counted::Shared),
        fill: 0,
        keys_forgotten: sum(Counted::KeyForgotten),
        keys_refused: sum(Counted::KeyRefused),
    }
}
