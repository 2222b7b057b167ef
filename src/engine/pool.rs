//! Buffers of one size. They are reused and never deallocated, so a stalled reader may always look.

use super::word::RecordHandle;
use crate::base::sync::{
    self, AtomicU64, OnceLock,
    Ordering::{Acquire, Relaxed, Release},
};

/// The lowest bits of a handle name its pool:
///
/// ```text
///  55                                  3 2     0
/// [ uses of the buffer | buffer's number | class ]
/// ```
///
/// The count of uses takes all that the number leaves: 40 bits in a store with one word, 32 with a
/// million keys, and never under 26.
const CLASS_BITS: u32 = 3;
/// The first chunk has this many buffers. Numbers start at four times that.
const FIRST_CHUNK: usize = 8;
const FIRST_NUMBER: usize = 4 * FIRST_CHUNK;
/// The buffers beyond one for each word. A shard may keep one, and a thread has one while it
/// writes, so thousands of threads would have to be stalled there for another to wait.
const IN_FLIGHT: usize = 4_096;
/// No pool numbers more buffers, so that a handle has room to count. They would take 6 GiB or more.
const MOST_NUMBERS: usize = 1 << 27;

/// How the buffers of a store are numbered. It is the same for all its pools.
#[derive(Clone, Copy)]
pub(super) struct Numbering {
    /// One above the last number.
    end: usize,
    /// The bits of a handle below its count of uses.
    mask: u64,
}

impl Numbering {
    /// The numbering for a store with so many `words`.
    pub(super) fn new(words: usize) -> Self {
        let end = (FIRST_NUMBER + IN_FLIGHT).saturating_add(words).min(MOST_NUMBERS);
        Self { end, mask: ((end as u64).next_power_of_two() << CLASS_BITS) - 1 }
    }

    #[inline(always)]
    pub(super) fn number_of(self, handle: RecordHandle) -> usize {
        ((handle.0 & self.mask) >> CLASS_BITS) as usize
    }

    #[inline(always)]
    fn one_use(self) -> u64 {
        self.mask + 1
    }
}

pub(super) struct Pool {
    class: usize,
    width: usize,
    numbering: Numbering,
    /// The buffers, in chunks that are allocated when they are first needed. Each four chunks are
    /// twice the size of the four before, so at most a quarter of the memory is never used.
    chunks: Box<[OnceLock<Box<[AtomicU64]>>]>,
    /// The next number that has never been used. Relaxed: nothing is published through it.
    unused: AtomicU64,
    /// The top of a stack of free buffers, as its last handle, or zero if the stack is empty. The
    /// first number of each free buffer is the last handle of the one below it.
    free: AtomicU64,
}

/// The chunk that has buffer `number`, and how many buffers that is meant for.
#[inline(always)]
fn chunk_of(number: usize) -> (usize, usize) {
    // The top three bits of a number are 4 to 7, and choose among the four chunks of its size.
    let shift = (number / 4).ilog2() as usize;
    let chunks_before = 4 * (shift - FIRST_CHUNK.ilog2() as usize);
    (chunks_before + (number >> shift) - 4, 1 << shift)
}

impl Pool {
    pub(super) fn new(class: usize, width: usize, numbering: Numbering) -> Self {
        Self {
            class,
            width,
            numbering,
            chunks: (0..=chunk_of(numbering.end).0).map(|_| OnceLock::new()).collect(),
            unused: AtomicU64::new(FIRST_NUMBER as u64),
            free: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn class_of(handle: RecordHandle) -> usize {
        handle.0 as usize % (1 << CLASS_BITS)
    }

    /// Allocates a buffer for each of `words` now, and a few for writers. Returns whether it could.
    pub(super) fn allocate_for(&self, words: usize) -> bool {
        let mut number = FIRST_NUMBER;
        while number < FIRST_NUMBER + words + FIRST_CHUNK - 1 {
            if !self.provide(number) {
                return false;
            }
            number += chunk_of(number).1;
        }
        true
    }

    /// Allocates the chunk of buffer `number` unless it is there, and says whether it is there now.
    fn provide(&self, number: usize) -> bool {
        if number >= self.numbering.end {
            return false;
        }
        let (chunk, len) = chunk_of(number);
        if self.chunks[chunk].get().is_none() {
            let buffers = len.min(self.numbering.end - number / len * len);
            let Some(memory) = sync::zeroed(buffers * self.width) else { return false };
            self.chunks[chunk].get_or_init(|| memory);
        }
        true
    }

    #[inline(always)]
    fn buffer_of(&self, handle: RecordHandle) -> &[AtomicU64] {
        self.buffer(self.numbering.number_of(handle))
    }

    #[inline(always)]
    pub(super) fn buffer(&self, number: usize) -> &[AtomicU64] {
        let (chunk, len) = chunk_of(number);
        let index = number & (len - 1);
        let chunk =
            self.chunks[chunk].get().expect("a number is given out once its chunk is there");
        &chunk[index * self.width..][..self.width]
    }

    /// A buffer that is now the caller's alone, and its new handle. It is `spare`, if there is one. `None`
    /// means that all are in use, and there is no memory for more.
    #[inline(always)]
    pub(super) fn take(&self, spare: Option<RecordHandle>) -> Option<(RecordHandle, &[AtomicU64])> {
        let last = match spare {
            Some(spare) => spare.0,
            None => self.pop()?,
        };
        let handle = RecordHandle((last + self.numbering.one_use()) % (1 << RecordHandle::BITS));
        Some((handle, self.buffer_of(handle)))
    }

    /// The last handle of a free buffer. If none is free, it gives one that has never been used.
    fn pop(&self) -> Option<u64> {
        // Acquire pairs with `free`. If the top has been taken meanwhile its link is nonsense, but
        // it comes back only as another handle, so the swap fails.
        let link = |top| (top != 0).then(|| self.buffer_of(RecordHandle(top))[0].load(Relaxed));
        if let Ok(last) = self.free.fetch_update(Acquire, Acquire, link) {
            return Some(last);
        }
        let next = |number| self.provide(number as usize).then_some(number + 1);
        let number = self.unused.fetch_update(Relaxed, Relaxed, next).ok()?;
        Some(number << CLASS_BITS | self.class as u64)
    }

    pub(super) fn free(&self, handle: RecordHandle) {
        // The first Release publishes the link, and the swap that freed the buffer. The second is
        // to a reader of the record what the fence in `Records::take` is.
        let link = &self.buffer_of(handle)[0];
        let _ = self.free.fetch_update(Release, Relaxed, |top| {
            link.store(top, Release);
            Some(handle.0)
        });
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::{collections::HashSet, ptr};

    use super::*;

    #[test]
    fn a_handle_counts_uses_in_26_bits_at_least() {
        let count_bits = |words| RecordHandle::BITS - Numbering::new(words).one_use().ilog2();
        assert_eq!([1, 1_900_000, 2_000_000_000, usize::MAX].map(count_bits), [40, 32, 26, 26]);
    }

    #[test]
    fn buffers_are_apart_up_to_the_last_and_are_reused() {
        let pool = Pool::new(4, 3, Numbering::new(1_000));
        for _ in 0..3 {
            let taken: Vec<_> = (0..1_000 + IN_FLIGHT).map(|_| pool.take(None).unwrap()).collect();
            assert!(pool.take(None).is_none());
            let places = taken.iter().flat_map(|(_, buffer)| buffer.iter().map(ptr::from_ref));
            assert_eq!(places.collect::<HashSet<_>>().len(), 3 * taken.len());
            assert!(taken.iter().all(|(handle, _)| Pool::class_of(*handle) == 4));
            taken.iter().for_each(|(handle, _)| pool.free(*handle));
        }
    }
}
