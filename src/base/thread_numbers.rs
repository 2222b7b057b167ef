//! Small numbers, each of which belongs to one thread at a time.

use crate::base::sync::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

/// Numbers run from 1 to below this. More shards would break a table's bound of 32 bytes a key.
pub(crate) const NUMBERS: usize = 256;

/// A bit for each number that is taken. Taking one acquires and giving it back releases, so each
/// holder goes on from what the last one wrote under that number.
pub(crate) struct ThreadNumbers([AtomicU64; NUMBERS / 64]);

impl Default for ThreadNumbers {
    fn default() -> Self {
        // The number 0 is marked as taken, so that no thread gets it.
        Self(std::array::from_fn(|index| AtomicU64::new(if index == 0 { 1 } else { 0 })))
    }
}

impl ThreadNumbers {
    /// Takes the lowest number that is free. This is lock-free.
    pub(crate) fn take_any(&self) -> Option<usize> {
        self.0.iter().enumerate().find_map(|(index, taken)| {
            // Adding 1 carries into the lowest clear bit, and overflows if there is none.
            let set_lowest_clear = |bits: u64| bits.checked_add(1).map(|carried| bits | carried);
            let before = taken.fetch_update(Acquire, Relaxed, set_lowest_clear).ok()?;
            Some(64 * index + before.trailing_ones() as usize)
        })
    }

    /// Whether nobody has `number`. The answer is only a hint, and publishes nothing.
    pub(crate) fn is_free(&self, number: usize) -> bool {
        let bit = 1 << (number % 64);
        self.0[number / 64].load(Relaxed) & bit == 0
    }

    /// Runs `work` as the holder of `number`, if nobody has it. Returns whether it ran.
    pub(crate) fn borrow(&self, number: usize, work: impl FnOnce()) -> bool {
        let bit = 1 << (number % 64);
        let take = |bits| (bits & bit == 0).then_some(bits | bit);
        let is_free = self.0[number / 64].fetch_update(Acquire, Relaxed, take).is_ok();
        if is_free {
            work();
            self.give_back(number);
        }
        is_free
    }

    pub(crate) fn give_back(&self, number: usize) {
        self.0[number / 64].fetch_and(!(1 << (number % 64)), Release);
    }
}
