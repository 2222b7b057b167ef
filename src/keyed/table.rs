//! A flat table of words. A key at rest equals an absent key, so its slot is reused in place and
//! nothing has to sweep.

use std::{collections::TryReserveError, sync::PoisonError};

use super::{
    WhenFull,
    slot::{Line, Moved, Resident, Slot},
};
use crate::{
    algorithm::{Request, State, Take},
    clock::Clock,
    decision::Denied,
    per_core::PerCore,
    policy::{Policy, PolicyError},
    stats::{Stats, Tally},
    store::{Cell, Engine, KeyHash, Mask, Step, Store, Stored, Verdict},
    sync::{AtomicU64, Mutex, MutexGuard, Ordering::Relaxed},
    units::{Nanos, Owed, Units, Word},
};

/// How many slots a key may live in. At this table's load, all of them are in debt with a
/// probability below 10^-9: see `docs/keys.md`.
const PROBES: usize = 96;
const MAX_STRIPES: usize = 1_024;
/// Counters for more cores than this would break the bound of 32 bytes a key.
const MAX_TALLIES: usize = 256;

/// Serialises the insertion of the keys that hash to it.
#[derive(Default)]
struct Stripe {
    lock: Mutex<()>,
    /// The latest time at which one of those keys lost its slot. A key that comes back starts no
    /// earlier, or a backward step would let it earn the same time twice. Relaxed: it is raised
    /// before the slot changes hands, and loaded after that was seen.
    forgotten_at: AtomicU64,
}

impl Stripe {
    fn lock(&self) -> MutexGuard<'_, ()> {
        // Only a user's clock can panic under the lock, and no slot is half taken when it runs.
        self.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The best place that a search found for a new key.
enum Place<'a> {
    Unused(&'a Slot),
    /// The slot of the key that owes least, with the word that was judged.
    Owned(Resident<'a>, Stored, State),
    /// Every slot is changing hands.
    None,
}

pub(crate) struct Table<C> {
    lines: Box<[Line]>,
    /// How many lines a key's slots may start at.
    homes: usize,
    probes: usize,
    engine: Engine<C>,
    tallies: PerCore<Tally>,
    /// The length is a power of two.
    stripes: Box<[Stripe]>,
    when_full: WhenFull,
}

impl<C: Clock> Table<C> {
    pub(crate) fn new(
        engine: Engine<C>,
        len: usize,
        when_full: WhenFull,
    ) -> Result<Self, TryReserveError> {
        let (mut lines, probes) = (Vec::new(), PROBES.min(len));
        lines.try_reserve_exact(len.div_ceil(Line::SLOTS))?;
        lines.resize_with(len.div_ceil(Line::SLOTS), Line::default);
        let stripes = (len / 16).clamp(2, MAX_STRIPES).next_power_of_two();
        Ok(Self {
            homes: lines.len() - probes.div_ceil(Line::SLOTS) + 1,
            lines: lines.into_boxed_slice(),
            probes,
            engine,
            tallies: PerCore::with_len(crate::cpu::count().min(MAX_TALLIES)),
            stripes: (0..stripes).map(|_| Stripe::default()).collect(),
            when_full,
        })
    }

    /// The first line that `key` may live in. The top bits of its hash choose it.
    #[inline]
    fn home(&self, key: KeyHash) -> usize {
        ((u128::from(key.0) * self.homes as u128) >> 64) as usize
    }

    #[inline]
    fn neighbourhood(&self, key: KeyHash) -> impl Iterator<Item = &Slot> {
        self.lines[self.home(key)..].iter().flat_map(|line| &line.0).take(self.probes)
    }

    fn stripe(&self, key: KeyHash) -> &Stripe {
        &self.stripes[key.0 as usize & (self.stripes.len() - 1)]
    }

    /// Runs `step` on the word of `key`, if the key is resident. Takes no lock.
    #[inline]
    fn apply_resident<T>(&self, key: KeyHash, step: impl Step<T>) -> Option<T> {
        for slot in self.neighbourhood(key) {
            let owner = slot.owner();
            if owner == key {
                // A slot that is being taken from the key still bears its name for a moment, while
                // the key may already live further on.
                if let Ok(answer) = self.engine.update(slot.of(key), step) {
                    return Some(answer);
                }
            } else if owner == KeyHash::NONE {
                break;
            }
        }
        None
    }

    /// The state of a key that was not found, and the mask of the generation that it would join.
    fn absent(&self, key: KeyHash) -> (State, Mask) {
        let (state, mask) = self.engine.fresh();
        let now = state.now.max(Nanos(self.stripe(key).forgotten_at.load(Relaxed)));
        (State { now, ..state }, mask)
    }

    /// Runs `step` for a key that is not in its home line, and inserts the key if it must.
    #[inline(never)]
    fn apply_elsewhere<T>(&self, key: KeyHash, step: impl Step<T>) -> T {
        self.apply_resident(key, step).unwrap_or_else(|| self.apply_absent(key, step))
    }

    #[inline(never)]
    fn apply_absent<T>(&self, key: KeyHash, step: impl Step<T>) -> T {
        // A look, a refusal or a switch stores nothing, so it needs neither a slot nor the lock.
        if let (Word::REST, answer) = step.run(&self.absent(key).0) {
            return answer;
        }
        let _inserting = self.stripe(key).lock();
        loop {
            if let Some(answer) = self.apply_resident(key, step) {
                return answer;
            }
            let (fresh, mask) = self.absent(key);
            let (word, answer) = step.run(&fresh);
            if word == Word::REST {
                return answer;
            }
            let place = self.search(key, &fresh, mask);
            if let Some(shut) = self.shut_out(&place, &fresh) {
                return step.run(&shut).1;
            }
            self.engine.announce(&fresh);
            if let Some(slot) = self.take(place, key) {
                slot.settle(mask.salted(key.0).store(word));
                return answer;
            }
        }
    }

    /// Finds a slot that is unused or at rest in the first line that has one, or else the slot that
    /// owes least. Of a line's keys at rest, the one that came to rest first goes: taking just any
    /// would let two light clients push each other out on every call.
    fn search(&self, key: KeyHash, fresh: &State, mask: Mask) -> Place<'_> {
        let mut least: Option<(Owed, Resident<'_>, Stored, State)> = None;
        for (index, slot) in self.neighbourhood(key).enumerate() {
            if index % Line::SLOTS == 0 && matches!(least, Some((Owed::NOTHING, ..))) {
                break;
            }
            let resident = match slot.owner() {
                KeyHash::NONE => return Place::Unused(slot),
                owner => slot.of(owner),
            };
            let Some((stored, state)) = self.judge(resident, fresh, mask) else { continue };
            let owed = state.owed();
            if least
                .as_ref()
                .is_none_or(|(less, .., other)| (owed, state.word) < (*less, other.word))
            {
                least = Some((owed, resident, stored, state));
            }
        }
        match least {
            Some((Owed::NOTHING, resident, stored, state)) => Place::Owned(resident, stored, state),
            // `fresh` is older than these words. That is safe to take a slot at rest on, but
            // whether this one is in debt must be judged on a reading taken after its word.
            Some((_, resident, stored, _)) => match self.engine.ledger(resident).ok() {
                Some((again, state)) if again == stored => Place::Owned(resident, stored, state),
                _ => Place::None,
            },
            None => Place::None,
        }
    }

    /// Another key's word and state. `fresh` and `mask` save reading the clock and the rule for
    /// each key: under a stripe's lock, a word in the mask's slot is of the mask's generation.
    #[inline(always)]
    fn judge(&self, other: Resident<'_>, fresh: &State, mask: Mask) -> Option<(Stored, State)> {
        let (stored, _) = other.load().ok()?;
        if !mask.covers(stored) {
            return self.engine.ledger(other).ok();
        }
        let word = mask.salted(other.salt()).open(stored);
        Some((stored, State { rule: self.engine.complete(fresh.rule), word, ..*fresh }))
    }

    /// If the table refuses new keys and `place` is in debt: a state that refuses until it is not.
    fn shut_out(&self, place: &Place<'_>, fresh: &State) -> Option<State> {
        match (self.when_full, place) {
            (WhenFull::RefuseNew, Place::Owned(.., other)) if other.owed() != Owed::NOTHING => {
                self.tallies.local().keys_refused.bump();
                Some(State { rule: fresh.rule.shut_for(other.rests_in()), ..*fresh })
            }
            _ => None,
        }
    }

    /// Takes `place` for `key`, unless another thread has changed it.
    fn take<'a>(&self, place: Place<'a>, key: KeyHash) -> Option<&'a Slot> {
        match place {
            Place::Unused(slot) => slot.take_unused(key).then_some(slot),
            Place::Owned(Resident { slot, owner }, stored, state) => {
                self.stripe(owner).forgotten_at.fetch_max(state.now.0, Relaxed);
                let taken = slot.take_over(stored, key);
                if taken && state.owed() != Owed::NOTHING {
                    self.tallies.local().keys_forgotten.bump();
                }
                taken.then_some(slot)
            }
            Place::None => {
                crate::sync::spin(1);
                None
            }
        }
    }

    fn residents(&self) -> impl Iterator<Item = Resident<'_>> {
        self.lines.iter().flat_map(|line| &line.0).map(|slot| slot.of(slot.owner()))
    }

    pub(crate) fn set_policy(&self, policy: Policy) -> Result<(), PolicyError> {
        let mut editor = self.engine.edit();
        let change = editor.change(policy)?;
        // An insertion that read the old rule could land behind the walk. After this, none is left.
        for stripe in &self.stripes {
            drop(stripe.lock());
        }
        self.residents().for_each(|resident| change.convert(resident));
        Ok(())
    }

    pub(crate) fn keys_in_debt(&self) -> usize {
        let states = self.residents().filter_map(|resident| self.engine.ledger(resident).ok());
        states.filter(|(_, state)| state.owed() != Owed::NOTHING).count()
    }

    /// Puts `key` at rest, and returns its state before.
    pub(crate) fn reset(&self, key: KeyHash) -> State {
        self.apply(key, |state: &State| (Word::REST, *state))
    }

    /// Puts `key` at rest, and returns what it owed, also under `unlimited` and `closed`.
    pub(crate) fn take_debt(&self, key: KeyHash) -> Units {
        let editor = self.engine.edit();
        let before = self.reset(key);
        let rule = if before.rule.is_switch() { editor.ledger() } else { before.rule };
        State { rule, ..before }.owed().rounded_up()
    }

    pub(crate) fn stats(&self) -> Stats {
        Tally::merge(self.tallies.iter())
    }
}

impl<C: Clock> Store for Table<C> {
    type Clock = C;

    #[inline]
    fn engine(&self) -> &Engine<C> {
        &self.engine
    }

    #[inline(always)]
    fn apply<T>(&self, key: KeyHash, step: impl Step<T>) -> T {
        match self.engine.update(self.lines[self.home(key)].guess(key), step) {
            Ok(answer) => answer,
            Err(Moved) => self.apply_elsewhere(key, step),
        }
    }

    #[inline]
    fn count<R: Request>(&self, verdict: &Verdict<R>) {
        self.tallies.local().count::<R>(verdict);
    }

    fn probe(&self, key: KeyHash, cost: Units) -> Result<(), Denied> {
        let fits = |state: &State| Take(cost).step(state);
        if let Some(verdict) = self.apply_resident(key, |state: &State| (state.word, fits(state).1))
        {
            return verdict;
        }
        // A new key must also find room. Without the lock this is a forecast, which is all that a
        // probe is.
        let (fresh, mask) = self.absent(key);
        let (word, verdict) = fits(&fresh);
        if word == Word::REST || self.when_full != WhenFull::RefuseNew {
            return verdict;
        }
        self.shut_out(&self.search(key, &fresh, mask), &fresh).map_or(verdict, |shut| fits(&shut).1)
    }
}
