//! Stores a state that needs more than a word as a *record*: some numbers in a buffer.
//!
//! A record is never changed in place. A writer fills a buffer that nobody else has, swaps the
//! handle, and frees the old buffer. A reader may be copying that while it is filled again, so it
//! checks afterwards that the handle is still there.
//!
//! `layout.rs` says where the numbers lie.

use super::{
    layout::{self, FRONT, Front, MOST_FIELDS},
    pool::{Numbering, Pool},
    word::{RecordHandle, Side, Stored, Swap},
};
use crate::{
    algorithm::{FULL, Kind, Log, Packed, Rule, State},
    base::{
        Nanos, Word,
        sync::{
            AtomicU64, OnceLock,
            Ordering::{Relaxed, Release},
            fence,
        },
    },
    engine::shards::Shard,
    policy::Period,
};

/// How many numbers the buffers of each *class* hold. Each class has a pool of its own.
const WIDTHS: [usize; 6] = [
    FRONT,              // A key's own rule, a pause, a queue or leases
    8,                  // A short log
    12,                 // A short log and a key's own rule
    MOST_FIELDS + 5,    // Any mix of those
    3 + FULL,           // A full log
    MOST_FIELDS + FULL, // Everything
];

/// The smallest class whose buffers hold `width` numbers.
#[inline(always)]
fn class_for(width: usize) -> usize {
    WIDTHS.iter().position(|room| *room >= width).expect("the last is wide enough for all")
}

pub(super) struct Records {
    /// How the buffers are numbered. Each pool has this too, but with a copy here, a buffer's place
    /// is worked out while its pool is fetched.
    numbering: Numbering,
    pools: [OnceLock<Box<Pool>>; WIDTHS.len()],
}

impl Records {
    /// The records of a store with so many `words`.
    pub(super) fn new(words: usize) -> Self {
        Self { numbering: Numbering::new(words), pools: Default::default() }
    }

    /// Allocates a log for so many `words` if `rule` keeps one, so that no decision has to. Returns
    /// whether there was memory.
    pub(super) fn prepare(&self, rule: &Rule, words: usize) -> bool {
        let width = layout::width_of_only(&Log::EMPTY, rule.limit());
        rule.kind() != Kind::Rolling || self.pool(class_for(width)).allocate_for(words)
    }

    /// Allocates what a word with leases needs: a header, the word, two fields, and two more for a
    /// sliding window. A calendar's reservations need less.
    pub(super) fn prepare_for_leases(&self) {
        self.pool(class_for(6)).allocate_for(1);
    }

    #[inline(always)]
    fn pool(&self, class: usize) -> &Pool {
        self.pools[class].get_or_init(|| Box::new(Pool::new(class, WIDTHS[class], self.numbering)))
    }

    #[inline(always)]
    fn buffer(&self, handle: RecordHandle) -> &[AtomicU64] {
        self.pool(Pool::class_of(handle)).buffer(self.numbering.number_of(handle))
    }

    /// Copies a record into `state`. The copy is whole only if the handle is still there afterwards.
    pub(super) fn read(&self, handle: RecordHandle, state: &mut State) -> Side {
        layout::read(self.buffer(handle), state)
    }

    /// The first numbers of a record. What is read from them is whole only if the handle is still
    /// there afterwards.
    #[inline(always)]
    pub(super) fn front(&self, handle: RecordHandle) -> Front<'_> {
        Front::of(self.buffer(handle))
    }

    /// Fills a buffer with `state`. The caller passes its own `shard`, and owes the handle to
    /// [`Records::swap`]. `None` means that there is no memory for a buffer.
    pub(super) fn write(
        &self,
        state: &State,
        side: Side,
        shard: Option<&Shard>,
    ) -> Option<RecordHandle> {
        let (handle, buffer) = self.take(class_for(layout::width_of(state)), shard)?;
        layout::write(buffer, state, side);
        Some(handle)
    }

    /// [`Records::write`], for a key on the main side that has only a `word` and its `own` rule.
    #[inline(always)]
    pub(super) fn write_own_rule(
        &self,
        word: Word,
        own: Packed,
        period: Period,
        shard: Option<&Shard>,
    ) -> Option<RecordHandle> {
        let (handle, buffer) = self.take(class_for(FRONT), shard)?;
        Front::of(buffer).write_own_rule(word, own, period);
        Some(handle)
    }

    /// Copies the log of a record that has nothing else, and says whether it is such a record. The copy is
    /// whole only if the handle is still there afterwards.
    #[inline(always)]
    pub(super) fn read_only_log(&self, handle: RecordHandle, log: &mut Log) -> bool {
        layout::read_only_log(self.buffer(handle), log)
    }

    /// [`Records::write`], for a limit on the main side that has only a `log`, as it stands at `now`.
    #[inline(always)]
    pub(super) fn write_only_log(
        &self,
        log: &Log,
        rule: &Rule,
        now: Nanos,
        shard: Option<&Shard>,
    ) -> Option<RecordHandle> {
        let (handle, buffer) =
            self.take(class_for(layout::width_of_only(log, rule.limit())), shard)?;
        layout::write_only_log(buffer, log, log.refuses_until(rule, now));
        Some(handle)
    }

    /// A buffer of `class` that is the caller's alone. It is the spare of its `shard`, if that fits.
    #[inline(always)]
    fn take(&self, class: usize, shard: Option<&Shard>) -> Option<(RecordHandle, &[AtomicU64])> {
        let mut spare = None;
        if let Some(shard) = shard {
            let kept = RecordHandle(shard.spare.load(Relaxed));
            if !kept.is_none() && Pool::class_of(kept) == class {
                shard.spare.store(0, Relaxed);
                spare = Some(kept);
            }
        }
        let taken = self.pool(class).take(spare);
        // Pairs with the fence in `Cell::is_still`: who reads any of what is written from here on sees
        // that the buffer's last handle has left.
        fence(Release);
        taken
    }

    /// Replaces `old` with `new` through `swap`, and frees the record that is in no atomic afterwards.
    #[inline(always)]
    pub(super) fn swap(
        &self,
        old: Stored,
        new: Stored,
        shard: Option<&Shard>,
        swap: impl FnOnce(Stored) -> Swap,
    ) -> Swap {
        let swapped = swap(new);
        let unused = if swapped.has_won() { old } else { new };
        if let Some(handle) = unused.handle() {
            self.free(handle, shard);
        }
        swapped
    }

    /// Takes back a buffer whose handle is in no atomic. It becomes the spare of the caller's `shard`.
    #[inline(always)]
    pub(super) fn free(&self, handle: RecordHandle, shard: Option<&Shard>) {
        let mut surplus = handle;
        if let Some(shard) = shard
            && !handle.is_none()
        {
            surplus = RecordHandle(shard.spare.load(Relaxed));
            shard.spare.store(handle.0, Relaxed);
        }
        if !surplus.is_none() {
            self.pool(Pool::class_of(surplus)).free(surplus);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_mix_of_fields_comes_back_and_no_handle_does() {
        let (records, mut seen) = (Records::new(layout::MIXES as usize), HashSet::new());
        let shard = Shard::default();
        for (side, own) in
            [(Side::Main, None), (Side::Spare, Some(&shard)), (Side::Main, Some(&shard))]
        {
            let write = |mix| (mix, records.write(&layout::state_with(mix), side, own).unwrap());
            for (mix, handle) in (0..layout::MIXES).map(write).collect::<Vec<_>>() {
                let (mut state, written) = (State::blank(), layout::state_with(mix));
                assert!(records.read(handle, &mut state) == side && seen.insert(handle.0));
                assert!(state.word == written.word && state.extras == written.extras);
                assert_eq!(state.log.map(|log| log.head()), written.log.map(|log| log.head()));
                assert!(state.log.is_none_or(|log| log.entries() == [mix; 7]));
                records.free(handle, own);
            }
        }
    }
}
