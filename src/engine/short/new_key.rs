//! The plain call on a key that has no slot, and goes by its table's rule.

use super::attempt::Answer;
use crate::{
    algorithm::{Kind, Meter, Rule},
    denied::Denied,
    engine::{
        AnyStore, Keys,
        room::Judge,
        update::Seen,
        word::{Side, Stored},
    },
    stats::Counted,
    table::{Bits, KeyHash},
    units::{Nanos, Units, Word},
};

/// What an absent key's call comes to, before anything is stored.
struct Newcomer {
    /// How the key's shared word is stored, or would be.
    shared: Seen,
    /// The use that the key starts from: that of its shared word, unless that is idle.
    word: Word,
    rule: Rule,
    now: Nanos,
    /// The word after the call.
    next: Result<Word, Denied>,
}

impl AnyStore<'_> {
    /// It refuses with no lock. It admits into a free slot or, while the table is known to be full,
    /// on the key's shared word.
    #[inline(never)]
    pub(super) fn take_new<A: Answer>(&self, key: KeyHash, cost: Units) -> Option<A> {
        let keys = self.keys().filter(|_| cost > 0)?;
        let may_be_refused = keys.overflow.find(key).is_some_and(|cell| cell.load().is_some());
        if may_be_refused {
            let Newcomer { word, rule, now, next, .. } = self.newcomer(keys, key, cost)?;
            if let Err(denied) = next {
                if word != Word::IDLE {
                    self.count(Counted::Shared);
                }
                return Some(A::new(cost, Err(denied), &rule, word, now));
            }
        }
        self.admit_new(keys, key, cost)
    }

    #[inline(always)]
    fn admit_new<A: Answer>(&self, keys: &Keys, key: KeyHash, cost: Units) -> Option<A> {
        // Some rules store nothing, and others more than a word. Neither should take the lock twice.
        match self.rule.read().0.kind_in_force() {
            Kind::Rolling | Kind::Switch => return None,
            _ => {}
        }
        let inserting = keys.table.lock(key);
        if !inserting.is_absent() {
            return None;
        }
        let Newcomer { shared, word, rule, now, next } = self.newcomer(keys, key, cost)?;
        let next = next.ok()?;
        // Keys with `start=first` share a word by rules of their own, which the general path has.
        let may_share = rule.kind() != Kind::First;
        if word != Word::IDLE && !may_share {
            return None;
        }
        let mut judge = Judge::new(self, &shared, rule, now);
        let split = keys.table.next_split(key);
        let seems_full = split.is_none() && keys.seems_full(now);
        if let Some(place) = judge.free_place(&inserting, split, seems_full) {
            if place.occupant.is_some_and(|it| !self.evict(keys, &inserting, it, now)) {
                return None;
            }
            self.note(&rule, now);
            inserting.fill(&place, Bits(shared.mask.salted(key.0).store(next).0));
            drop(inserting);
            judge.grow_if_crowded(keys, key, &place);
        } else if seems_full && may_share {
            self.note(&rule, now);
            if !keys.overflow.find(key)?.swap(shared.stored, shared.mask.store(next)).has_won() {
                return None;
            }
            self.count(Counted::Shared);
        } else {
            return None;
        }
        Some(A::new(cost, Ok(()), &rule, next, now))
    }

    #[inline(always)]
    fn newcomer(&self, keys: &Keys, key: KeyHash, cost: Units) -> Option<Newcomer> {
        // The generation comes first. If it has moved on by the time that the shared word is read,
        // that word is not on the main side, or the caller holds no lock and stores nothing.
        let mut shared = self.current();
        let mut word = Word::IDLE;
        if let Some(cell) = keys.overflow.find(key).filter(|cell| cell.load().is_some()) {
            let sight = self.see(cell)?;
            (shared.stored, shared.packed, word) = (sight.stored, sight.packed, sight.word);
        }
        if shared.side != Side::Main {
            return None;
        }
        let now = self.now().max(keys.forgotten_at(key));
        self.with_rule(
            shared.packed,
            word,
            now,
            #[inline(always)]
            |rule| {
                if shared.stored != Stored::NOBODYS && Meter::new(rule, word, now).is_idle() {
                    word = Word::IDLE;
                }
                let next = Meter::new(rule, word, now).take(cost, 0);
                Newcomer { shared, word, rule: *rule, now, next }
            },
        )
    }
}
