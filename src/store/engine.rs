//! The one compare-and-swap loop, with the clock and the rule that it reads.

use std::{convert::Infallible, sync::PoisonError};

use super::{
    Step,
    change::Editor,
    rules::{Mask, Role, Rules, SlotIndex, Stored, Version},
};
use crate::{
    algorithm::{Kind, Rule, State},
    clock::Clock,
    policy::Policy,
    sync::{
        self, AtomicU64, Mutex,
        Ordering::{AcqRel, Acquire, Relaxed},
    },
    units::{Nanos, Units, Word},
};

/// Spin hints after a lost race. While the loser stays away, the winner has the cache line to
/// itself and decides several times at full speed. More would raise throughput a little and the
/// tail a lot. `docs/benchmarks.md` has both figures at this value.
const BACKOFF_PAUSES: u32 = 32;

/// The atomic that holds a word, and whatever must be read with it.
pub(crate) trait Cell: Copy {
    /// Why the word is no longer there.
    type Gone;

    fn atomic(&self) -> &AtomicU64;

    /// The word, and the units held against it.
    fn load(&self) -> Result<(Stored, Units), Self::Gone>;

    /// See [`Mask::salted`].
    #[inline]
    fn salt(&self) -> u64 {
        0
    }
}

impl Cell for &AtomicU64 {
    type Gone = Infallible;

    #[inline]
    fn atomic(&self) -> &AtomicU64 {
        self
    }

    #[inline]
    fn load(&self) -> Result<(Stored, Units), Infallible> {
        // Acquire pairs with the compare-and-swap in `Engine::swap`.
        Ok((Stored(AtomicU64::load(self, Acquire)), 0))
    }
}

/// What an attempt starts from.
#[derive(Clone, Copy)]
struct Seen {
    version: Version,
    stored: Stored,
    /// Where the rule of `stored` is.
    slot: SlotIndex,
    held: Units,
}

/// What a successful attempt did to the word.
enum Effect {
    Read,
    Wrote,
}

pub(crate) struct Engine<C> {
    clock: C,
    /// The clock's reading at creation.
    origin: u64,
    pub(super) rules: Rules,
    /// The start of the latest sliding window that was written. It is raised before such a word
    /// is stored and loaded after one is, so the word's own ordering carries it: all is Relaxed.
    newest: AtomicU64,
    /// The edit lock. No decision takes it.
    policy: Mutex<Policy>,
}

impl<C: Clock> Engine<C> {
    pub(crate) fn new(policy: Policy, clock: C) -> Self {
        let rule = Rule::new(&policy, 0);
        Self {
            origin: clock.now_nanos(),
            clock,
            rules: Rules::new(&rule),
            newest: AtomicU64::new(0),
            policy: Mutex::new(policy),
        }
    }

    /// The atomic of a new limiter that has `available` units to give, or its limit.
    pub(crate) fn first_word(&self, available: Units) -> AtomicU64 {
        let (rule, mask) = self.rules.latest(Role::InForce);
        let state = State { rule, word: Word::REST, now: Nanos::ZERO, held: 0 };
        AtomicU64::new(mask.store(state.charged(rule.limit().saturating_sub(available)).word).0)
    }

    pub(crate) fn clock(&self) -> &C {
        &self.clock
    }

    pub(crate) fn policy(&self) -> Policy {
        *self.edit().policy
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Nanos {
        let reading = self.clock.now_nanos();
        match Nanos(reading.wrapping_sub(self.origin)) {
            now if now < Nanos::MAX_UPTIME => now,
            _ => out_of_range(reading, self.origin),
        }
    }

    /// Runs `step` on the word in `cell` and stores the result, atomically.
    ///
    /// Lock-free: a retry means that another thread's step or change went through.
    #[inline(always)]
    pub(crate) fn update<K: Cell, T>(&self, cell: K, step: impl Step<T>) -> Result<T, K::Gone> {
        // Each algorithm gets its own copy of the loop, with no dispatch inside. Only the default
        // is inlined into the caller: more would cost it registers.
        let seen = self.see(cell)?;
        // Outside a change, the version names the word's slot too. Going by it lets the processor
        // read the rule, and do the sums on the time, while the word is still on its way.
        let slot = seen.version.slot();
        let code = self.rules.kind_code(slot);
        if code == Kind::Token as u8 && seen.version.covers(seen.stored) {
            return self.update_from(Kind::Token, cell, step, Seen { slot, ..seen });
        }
        unlikely();
        match Kind::from_code(code) {
            Kind::Token => self.contend(cell, step),
            Kind::Leaky => self.update_as::<{ Kind::Leaky as u8 }, K, T>(cell, step),
            Kind::Fixed => self.update_as::<{ Kind::Fixed as u8 }, K, T>(cell, step),
            Kind::Sliding => self.update_as::<{ Kind::Sliding as u8 }, K, T>(cell, step),
            _ => self.update_as::<{ Kind::Switch as u8 }, K, T>(cell, step),
        }
    }

    #[inline(never)]
    fn update_as<const KIND: u8, K: Cell, T>(
        &self,
        cell: K,
        step: impl Step<T>,
    ) -> Result<T, K::Gone> {
        let seen = self.see(cell)?;
        if self.rules.kind_code(seen.slot) == KIND {
            self.update_from(Kind::from_code(KIND), cell, step, seen)
        } else {
            self.contend(cell, step)
        }
    }

    #[inline(always)]
    fn update_from<K: Cell, T>(
        &self,
        kind: Kind,
        cell: K,
        step: impl Step<T>,
        seen: Seen,
    ) -> Result<T, K::Gone> {
        match self.attempt(kind, cell, &step, seen, self.now()) {
            Some((_, answer)) => Ok(answer),
            None => self.contend(cell, step),
        }
    }

    #[cold]
    #[inline(never)]
    fn contend<K: Cell, T>(&self, cell: K, step: impl Step<T>) -> Result<T, K::Gone> {
        let kind = |seen: Seen| Kind::from_code(self.rules.kind_code(seen.slot));
        let only_best = move |state: &State| {
            let (word, answer) = step.run(state);
            (if step.is_best(&answer) { word } else { state.word }, answer)
        };
        loop {
            sync::spin(BACKOFF_PAUSES);
            // Reading the clock first keeps its 10 ns out of the race. But others may move the
            // word on while this thread is descheduled in between: that is safe to admit on, and
            // not to refuse, delay or give less on. Such a step is repeated in the other order.
            let early = self.now();
            let seen = self.see(cell)?;
            match self.attempt(kind(seen), cell, &only_best, seen, early) {
                Some((Effect::Wrote, answer)) => return Ok(answer),
                Some((Effect::Read, _)) => {}
                None => continue,
            }
            let seen = self.see(cell)?;
            if let Some((_, answer)) = self.attempt(kind(seen), cell, &step, seen, self.now()) {
                return Ok(answer);
            }
        }
    }

    #[inline(always)]
    fn see<K: Cell>(&self, cell: K) -> Result<Seen, K::Gone> {
        let version = self.rules.version();
        let (stored, held) = cell.load()?;
        Ok(Seen { version, stored, slot: stored.slot(), held })
    }

    /// One try. It fails if the rule or the word has changed since it was seen.
    #[inline(always)]
    fn attempt<T>(
        &self,
        kind: Kind,
        cell: impl Cell,
        step: &impl Step<T>,
        Seen { version, stored, slot, held }: Seen,
        now: Nanos,
    ) -> Option<(Effect, T)> {
        let (rule, mask) = self.rules.of(slot, Role::InForce, version)?;
        let (rule, mask) = (self.complete(rule.known_as(kind)), mask.salted(cell.salt()));
        let state = State { rule, word: mask.open(stored), now, held };
        let (word, answer) = step.run(&state);
        if word == state.word {
            return Some((Effect::Read, answer));
        }
        self.announce(&state);
        swap(cell.atomic(), stored, mask.store(word)).then_some((Effect::Wrote, answer))
    }

    /// `rule`, ready for a word that has just been loaded.
    #[inline(always)]
    pub(crate) fn complete(&self, rule: Rule) -> Rule {
        rule.with_newest(|| Nanos(self.newest.load(Relaxed)))
    }

    /// Must precede the store of a word that was computed from `state`.
    #[inline(always)]
    pub(crate) fn announce(&self, state: &State) {
        if let Some(start) = state.rule.newer_window(state.now) {
            self.newest.fetch_max(start.0, Relaxed);
        }
    }

    /// A word at rest under the latest rule, and the mask to store it with.
    pub(crate) fn fresh(&self) -> (State, Mask) {
        let (rule, mask) = self.rules.latest(Role::InForce);
        (State { rule: self.complete(rule), word: Word::REST, now: self.now(), held: 0 }, mask)
    }

    /// The word in `cell` and its state by the rule that recorded it, so that its debt shows
    /// under `unlimited` and `closed` too.
    #[cold]
    pub(crate) fn ledger<K: Cell>(&self, cell: K) -> Result<(Stored, State), K::Gone> {
        loop {
            let Seen { version, stored, slot, held } = self.see(cell)?;
            if let Some((rule, mask)) = self.rules.of(slot, Role::Ledger, version) {
                let word = mask.salted(cell.salt()).open(stored);
                return Ok((
                    stored,
                    State { rule: self.complete(rule), word, now: self.now(), held },
                ));
            }
        }
    }

    /// Takes the edit lock.
    pub(crate) fn edit(&self) -> Editor<'_, C> {
        // Only a user's clock can panic under the lock, and the policy is whole when it runs.
        Editor { engine: self, policy: self.policy.lock().unwrap_or_else(PoisonError::into_inner) }
    }
}

/// Marks a branch as rare, which keeps the test before it out of a jump table.
#[cold]
#[inline(always)]
fn unlikely() {}

#[cold]
fn out_of_range(reading: u64, origin: u64) -> Nanos {
    if reading < origin { Nanos::ZERO } else { Nanos::MAX_UPTIME }
}

#[inline(always)]
pub(super) fn swap(atomic: &AtomicU64, old: Stored, new: Stored) -> bool {
    // Release publishes what must be seen with the word: its rule, the newest window, a raised
    // hold and a claimed shard. Acquire makes those of earlier writers visible to what this
    // thread does next. A failure publishes and learns nothing.
    atomic.compare_exchange(old.0, new.0, AcqRel, Relaxed).is_ok()
}
