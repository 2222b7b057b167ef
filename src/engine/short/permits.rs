//! Taking and giving back the permits of calls in flight. Neither reads the clock.

use crate::{
    algorithm::{Kind, Meter, Packed},
    answer::Counted,
    base::{Nanos, Units, Word},
    engine::{DynStore, word::Cell},
    table::KeyHash,
};

impl DynStore<'_> {
    /// Takes permits from a plain word, and says whether it has.
    #[inline]
    pub(crate) fn take_permits(&self, key: KeyHash, units: Units) -> bool {
        let take = |packed: Packed, word| {
            if packed.kind_in_force() != Kind::Count {
                return None;
            }
            Meter::new(&packed.rule_of(Kind::Count), word, Nanos::ZERO).take(units, 0).ok()
        };
        let has_taken = units > 0 && self.step(key, take).is_some();
        if has_taken {
            self.count(Counted::Admitted);
        }
        has_taken
    }

    /// Gives permits back to a plain word, and says whether it has. While anybody waits, the word is
    /// a record, so nobody has to be told.
    #[inline]
    pub(crate) fn give_back_permits(&self, key: KeyHash, units: Units) -> bool {
        self.step(key, |_, word| word.0.checked_sub(units).map(Word)).is_some()
    }

    /// Replaces the plain word of `key` with the `next` one, if there are both.
    #[inline(always)]
    fn step(&self, key: KeyHash, next: impl Fn(Packed, Word) -> Option<Word>) -> Option<()> {
        loop {
            let sight = self.see(Cell::of(self.locate(self.guess(key))?))?;
            if self.replace(sight, next(sight.packed, sight.word)?).has_won() {
                return Some(());
            }
        }
    }
}
