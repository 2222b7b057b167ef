//! The plain call on a key. An admission is counted here. A refusal is not, since its caller may go on
//! to wait.

use super::attempt::ShortAnswer;
use crate::{
    algorithm::{Kind, Packed},
    base::{Units, Verdict},
    clock::Clock,
    engine::{DynStore, Store, word::Cell},
    table::{KeyHash, Resident},
};

impl<C: Clock + ?Sized> Store<C> {
    /// The slot in which `key` is most likely to be. The store must have keys.
    #[inline(always)]
    pub(crate) fn guess(&self, key: KeyHash) -> Resident<'_> {
        self.keys().expect("only a table has handles for keys").table.guess(key)
    }
}

impl<C: Clock> Store<C> {
    /// Decides for a token bucket's key that lives in the `guess`. This is the part that ends up in
    /// the caller's code.
    #[inline(always)]
    pub(crate) fn try_take_key<A: ShortAnswer>(
        &self,
        guess: Resident<'_>,
        cost: Units,
    ) -> Option<A> {
        if self.rule.likely_kind() != Kind::Token {
            return None;
        }
        self.as_dyn().take_from_bucket(Cell::of(guess), cost).map(|answer| self.counted(answer))
    }

    /// [`Store::try_take_key`], for a key that comes with the rule `own`.
    #[inline(always)]
    pub(crate) fn try_take_own_key(
        &self,
        guess: Resident<'_>,
        own: Packed,
        cost: Units,
    ) -> Option<Verdict> {
        self.as_dyn()
            .take_from_own_bucket(Cell::of(guess), own, cost)
            .map(|answer| self.counted(answer))
    }
}

impl DynStore<'_> {
    /// The slot of the key that was thought to live in `guess`, if it has one.
    #[inline(always)]
    pub(super) fn locate<'a>(&'a self, guess: Resident<'a>) -> Option<Resident<'a>> {
        if guess.is_here() { Some(guess) } else { self.find(guess.owner) }
    }

    #[inline(never)]
    fn find(&self, key: KeyHash) -> Option<Resident<'_>> {
        let keys = self.keys()?;
        // In a flood, each call misses the cache in the table and at its shared words. This way the
        // two misses overlap.
        keys.shared.prefetch(key);
        keys.table.find(key)
    }

    /// Tries once for a key that lives in `resident`, and comes with the rule `own`, or with none.
    #[inline(always)]
    pub(crate) fn try_take_resident<A: ShortAnswer>(
        &self,
        resident: Resident<'_>,
        own: Packed,
        cost: Units,
    ) -> Option<A> {
        self.take_in(Cell::of(resident), own, cost)
    }

    /// Tries once for any key, whether it is in its home row, further on, or has no slot.
    #[inline(always)]
    pub(crate) fn try_take_any_key<A: ShortAnswer>(
        &self,
        guess: Resident<'_>,
        own: Packed,
        cost: Units,
    ) -> Option<A> {
        match self.locate(guess) {
            Some(resident) => self.try_take_resident(resident, own, cost),
            None if own.is_none() => self.take_new(guess.owner, cost).map(|it| self.counted(it)),
            None => None,
        }
    }
}
