//! The words that keys without a slot share.
//!
//! A shared word has used at least as much as each of its keys, so sharing frees nobody. It stays so
//! because nothing is given back to it, a key that loses a slot is added to it first, and a key that
//! gets one starts from it. A key is charged here, and gets a slot, only under its block's lock.

use super::{AnyStore, Keys, Target, update::Seen, word::Cell};
use crate::{
    algorithm::{Extras, Op, State},
    denied::Verdict,
    sync::{self, AtomicU64, OnceLock},
    table::{self, KeyHash},
    units::Word,
};

/// The words for each of `max_keys`. After a flood of 3 times as many keys, half are still unused.
const WORDS_A_KEY: usize = 4;

/// A word that was never written is zero.
pub(crate) struct Overflow {
    pub(crate) wanted: usize,
    words: OnceLock<Box<[AtomicU64]>>,
}

impl Overflow {
    pub(super) fn new(max_keys: usize) -> Self {
        Self { wanted: max_keys.saturating_mul(WORDS_A_KEY), words: OnceLock::new() }
    }

    /// There are none until the first is needed.
    pub(super) fn cells(&self) -> impl ExactSizeIterator<Item = Cell<'_>> {
        self.words.get().map_or(&[][..], |words| words).iter().map(Cell::keyless)
    }

    /// Starts to fetch the word of `key`, if there are any words. It is a load, because a processor may
    /// ignore a hint for a page that it has not used lately.
    #[inline(always)]
    pub(super) fn prefetch(&self, key: KeyHash) {
        if let Some(cell) = self.find(key) {
            std::hint::black_box(cell.load());
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, key: KeyHash) -> Option<Cell<'_>> {
        self.words.get().map(|words| Cell::keyless(&words[key.among(words.len())]))
    }

    /// If memory is short, more keys share each word.
    fn cell(&self, key: KeyHash) -> Cell<'_> {
        let words = self.words.get_or_init(|| {
            let sizes =
                std::iter::successors(Some(self.wanted), |len| (*len > 1).then_some(len / 2));
            let words = sizes.into_iter().find_map(sync::zeroed);
            let mut words = words.unwrap_or_else(|| [AtomicU64::new(0)].into());
            table::use_huge_pages(&mut words);
            words
        });
        Cell::keyless(&words[key.among(words.len())])
    }
}

impl AnyStore<'_> {
    /// Reads the word that `key` shares, or an idle state if there is none.
    pub(super) fn read_shared(&self, keys: &Keys, key: KeyHash, state: &mut State) -> Seen {
        let seen = keys.overflow.find(key).and_then(|cell| self.read(cell, state));
        let now = if seen.is_some() { state.now } else { self.now() };
        let seen = seen.unwrap_or_else(|| {
            (state.word, state.extras, state.log) = (Word::IDLE, Extras::default(), None);
            self.current()
        });
        self.set_rule(state, seen.packed, now.max(keys.forgotten_at(key)));
        seen
    }

    /// Applies `op` to the word that `key` shares. The caller holds a block's lock, so a change of
    /// policy waits for it as for an insertion.
    pub(super) fn share(&self, keys: &Keys, key: KeyHash, op: &Op, state: &mut State) -> Verdict {
        let op = match *op {
            Op::Refund(_) | Op::Surplus(..) | Op::Cancel(_) | Op::Undo(_) | Op::Reset => Op::Look,
            // The word cannot say whose queue it is.
            Op::Queue { .. } => Op::Look,
            Op::Restore(other) => Op::Cover(other),
            op => op,
        };
        let cell = keys.overflow.cell(key);
        loop {
            let seen = self.read_shared(keys, key, state);
            let before = state.word;
            let (verdict, has_changed) = self.apply(&Target::of(key), seen.packed, &op, state);
            if state.word != before {
                state.keep_open();
            }
            if !has_changed || self.write(cell, &seen, state) {
                return verdict;
            }
        }
    }
}
