//! Refusing a flood without reading the clock.
//!
//! Reading the counter is nearly all the time that a refusal takes, and a long wait needs no exact
//! time. So a thread that is refused at full speed remembers its answer. It gives that answer again
//! while the word is the same and the system's coarse clock has not ticked. Any refund, pause or change
//! of policy changes the word. Nothing is ever admitted on this clock.

use std::{cell::Cell, ptr};

use crate::{
    algorithm::{Slack, State},
    base::{Denied, Nanos, Units, sync::Ordering::Relaxed},
    clock::{Clock, Tick},
    engine::{DynStore, Store, word::Stored},
};

/// Only a wait above this is repeated. It is several ticks long, so it has not ended within one.
const LONG_WAIT: Nanos = Nanos(30_000_000);
/// So many refusals within one tick are a flood. An answer is also repeated no more often than this,
/// so it is only microseconds old as long as the flood keeps its speed.
const RUN: u32 = 256;

thread_local! {
    static FLOOD: Flood = const { Flood::new() };
}

/// What a thread asks of a limiter. Equal questions within one tick get equal answers.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Question {
    /// The store's address.
    address: usize,
    /// When the store was built. Another store may get its address later.
    built_at: u64,
    cost: Units,
}

/// One thread's last long refusal.
pub(crate) struct Flood {
    /// The word that has refused. It is `Stored::NOBODYS` while there is no answer to repeat.
    word: Cell<Stored>,
    question: Cell<Question>,
    answer: Cell<Denied>,
    /// The tick in which the present run of refusals began.
    tick: Cell<Tick>,
    /// How many refusals are left of that run.
    left: Cell<u32>,
}

impl Flood {
    pub(crate) const fn new() -> Self {
        Self {
            word: Cell::new(Stored::NOBODYS),
            question: Cell::new(Question { address: 0, built_at: 0, cost: 0 }),
            answer: Cell::new(Denied::NEVER),
            tick: Cell::new(Tick(0)),
            left: Cell::new(RUN),
        }
    }

    /// The answer that `store` gave, if it still stands.
    #[inline(always)]
    pub(crate) fn repeat<C: Clock + ?Sized>(
        &self,
        store: &Store<C>,
        cost: Units,
        tick: impl FnOnce() -> Tick,
    ) -> Option<Denied> {
        // Relaxed: nothing is read through the word, and coherence shows any change that has returned.
        if self.word.get().0 != store.word.load(Relaxed) {
            return None;
        }
        let left = self.left.get();
        if self.question.get() != store.question(cost) || left == 1 {
            return None;
        }
        if tick() != self.tick.get() {
            self.word.set(Stored::NOBODYS);
            return None;
        }
        self.left.set(left - 1);
        Some(self.answer.get())
    }

    /// Counts a refusal with a long wait that was not repeated, and says whether it ends a run.
    #[inline(always)]
    fn ends_run(&self) -> bool {
        self.left.update(|left| left - 1);
        self.left.get() == 0
    }

    /// Begins the next run. If the last one lay within one tick, this asks `store` for the answer to
    /// repeat. `tick` was read before this call, so that answer is no older than the tick.
    pub(crate) fn begin_run(&self, store: &DynStore<'_>, cost: Units, tick: Option<Tick>) {
        self.left.set(RUN);
        self.word.set(Stored::NOBODYS);
        let Some(tick) = tick else { return };
        let is_flood = self.tick.replace(tick) == tick;
        if is_flood && let Some((word, denied)) = store.lasting_refusal(cost) {
            self.question.set(store.question(cost));
            self.answer.set(denied);
            self.word.set(word);
        }
    }
}

impl<C: Clock + ?Sized> Store<C> {
    #[inline(always)]
    fn question(&self, cost: Units) -> Question {
        Question { address: ptr::from_ref(self).addr(), built_at: self.uptime.origin(), cost }
    }

    /// This thread's last answer, if it is flooding this store and that answer still stands.
    #[inline(always)]
    #[allow(unsafe_code, reason = "a thread-local lends its value only to a closure")]
    pub(super) fn refuse_again(&self, cost: Units) -> Option<Denied> {
        // Only the address is taken inside `with`. With the work inside it, the compiler stops
        // inlining `with` as soon as a program has two such calls, and a refusal takes a third longer.
        let flood = FLOOD.with(ptr::from_ref);
        // SAFETY: a thread-local lives until its thread ends, and this reference ends with this call.
        let flood = unsafe { &*flood };
        flood.repeat(self, cost, Tick::now)
    }
}

impl DynStore<'_> {
    /// Call it after each refusal of a store without keys.
    #[inline(always)]
    pub(super) fn watch_for_a_flood(&self, denied: Denied, cost: Units) {
        let is_on_the_default_clock = || self.clock().as_tsc().is_some();
        if denied.wait > LONG_WAIT && is_on_the_default_clock() && FLOOD.with(Flood::ends_run) {
            self.end_run(cost);
        }
    }

    #[cold]
    #[inline(never)]
    fn end_run(&self, cost: Units) {
        let may_be_inexact = self.slack() != Slack::EXACT;
        let tick = (may_be_inexact && Tick::is_short()).then(Tick::now);
        FLOOD.with(|flood| flood.begin_run(self, cost, tick));
    }

    /// The refusal of `cost` and the word that gives it, if only time or another word can end it.
    fn lasting_refusal(&self, cost: Units) -> Option<(Stored, Denied)> {
        let state = &mut State::blank();
        let seen = self.read(self.cell(None), state)?;
        let denied = state.may_wait(cost, Nanos::ZERO).err()?;
        // A refusal is what makes a decider move an overdue queue on, and take idle leases back.
        let needs_deciders = state.extras.queued > 0 || state.extras.leased > 0;
        (denied.wait > LONG_WAIT && !needs_deciders).then_some((seen.stored, denied))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Limiter, ManualClock};

    /// A limiter that has just been spent, and a flood that has run into it within tick 0.
    fn flooded(text: &str) -> (Box<Limiter<ManualClock>>, ManualClock, Flood) {
        let (clock, flood) = (ManualClock::new(), Flood::new());
        let limiter = Box::new(Limiter::with_clock(text.parse().unwrap(), clock.clone()));
        while limiter.try_acquire().is_ok() {}
        flood.begin_run(limiter.store.as_dyn(), 1, Some(Tick(0)));
        (limiter, clock, flood)
    }

    #[test]
    fn a_refusal_is_repeated_for_one_run_within_its_tick() {
        for text in ["60/min", "fixed-window 9/d start=utc", "rolling-window 5/h", "closed"] {
            let (limiter, clock, flood) = flooded(text);
            let denied = limiter.try_acquire().unwrap_err();
            clock.advance(Duration::from_millis(3));
            let repeated =
                std::iter::from_fn(|| flood.repeat(limiter.store.as_dyn(), 1, || Tick(0)));
            assert_eq!(repeated.collect::<Vec<_>>(), [denied; RUN as usize - 1], "{text}");
            assert!(flood.ends_run());
        }
    }

    #[test]
    fn it_is_not_repeated_to_another_question_or_in_another_tick() {
        let (limiter, _, flood) = flooded("60/min");
        let (twin, ..) = flooded("60/min");
        assert_eq!(flood.repeat(limiter.store.as_dyn(), 2, || Tick(0)), None);
        assert_eq!(flood.repeat(twin.store.as_dyn(), 1, || Tick(0)), None);
        assert!(flood.repeat(limiter.store.as_dyn(), 1, || Tick(0)).is_some());
        assert_eq!(flood.repeat(limiter.store.as_dyn(), 1, || Tick(1)), None);
    }

    #[test]
    fn a_short_wait_and_a_slow_caller_get_no_repeated_answer() {
        let (limiter, _, flood) = flooded("1/30ms");
        assert_eq!(flood.repeat(limiter.store.as_dyn(), 1, || Tick(0)), None);

        let (limiter, _, flood) = flooded("1/31ms");
        assert!(flood.repeat(limiter.store.as_dyn(), 1, || Tick(0)).is_some());
        flood.begin_run(limiter.store.as_dyn(), 1, Some(Tick(1)));
        assert_eq!(flood.repeat(limiter.store.as_dyn(), 1, || Tick(1)), None);
    }
}
