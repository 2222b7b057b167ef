//! Taking a cost from a word that has been read, and trying again after a lost race.
//!
//! An old reading of the clock makes a word's debt look larger than it is. So any reading is good to
//! admit on, but a refusal needs one that was taken after its word was loaded. The one exception is
//! `give_up_if_overloaded`, for very fast buckets.
//!
//! The loser of a race tries again at once, on its old reading. Its failed swap has left the cache line
//! with its core, and reading the clock would take long enough to lose that again. The loops are
//! lock-free: each retry means that another thread's swap went through.

use super::sight::{Form, Sight};
use crate::{
    algorithm::{Kind, Meter, Packed, Rule, Standing, Status},
    answer::{Counted, Decision},
    base::{Denied, Nanos, Units, Verdict, Word},
    clock::Clock,
    engine::{
        DynStore, Store,
        word::{Cell, Stored, Swap},
    },
};

/// What the caller of a short path wants to know: a [`Verdict`], or a whole [`Decision`].
pub(crate) trait ShortAnswer: Sized {
    /// The answer to a decision that was made at `now`. The limit's use just after it is `word`.
    fn new(cost: Units, verdict: Verdict, rule: &Rule, word: Word, now: Nanos) -> Self;

    /// Runs `decide`, which is a path that gives no status, if that is enough for this type of answer.
    /// It is not enough for a [`Decision`], which gets `None` and is charged nothing.
    fn if_verdict_suffices(decide: impl FnOnce() -> Option<Verdict>) -> Option<Self>;

    /// Turns this answer about a total into that for a key which shares it, and has that `standing`.
    fn for_one_key(self, standing: impl FnOnce() -> Standing) -> Self;

    fn verdict(&self) -> Verdict;
}

impl ShortAnswer for Verdict {
    #[inline(always)]
    fn new(_: Units, verdict: Verdict, _: &Rule, _: Word, _: Nanos) -> Self {
        verdict
    }

    #[inline(always)]
    fn if_verdict_suffices(decide: impl FnOnce() -> Option<Verdict>) -> Option<Self> {
        decide()
    }

    #[inline(always)]
    fn for_one_key(self, _: impl FnOnce() -> Standing) -> Self {
        self
    }

    #[inline(always)]
    fn verdict(&self) -> Verdict {
        *self
    }
}

impl ShortAnswer for Decision {
    #[inline(always)]
    fn new(cost: Units, verdict: Verdict, rule: &Rule, word: Word, now: Nanos) -> Self {
        let status = match verdict {
            Ok(()) => Status::after_a_charge(*rule, word, now),
            Err(_) => Status::of(*rule, word, now),
        };
        Self::new(cost, verdict, status)
    }

    #[inline(always)]
    fn if_verdict_suffices(_: impl FnOnce() -> Option<Verdict>) -> Option<Self> {
        None
    }

    #[inline(always)]
    fn for_one_key(self, standing: impl FnOnce() -> Standing) -> Self {
        Self { status: self.status.for_one_key(standing()), ..self }
    }

    #[inline(always)]
    fn verdict(&self) -> Verdict {
        self.verdict
    }
}

/// What one try has come to.
#[derive(Clone, Copy)]
pub(super) enum Attempt {
    /// The cost is charged, and this is the new word.
    Admitted(Word),
    /// Nothing was written.
    Refused(Denied),
    /// Another thread has changed the word since it was read, to this.
    LostRace(Stored),
}

/// Whether an attempt [notes the latest time](Store::note_latest_time) before it stores its word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LatestTime {
    Skip,
    Note,
}

impl<C: Clock + ?Sized> Store<C> {
    /// Tries once to take `cost` from the word that was seen.
    #[inline(always)]
    pub(super) fn attempt(
        &self,
        sight: Sight<'_>,
        rule: &Rule,
        now: Nanos,
        cost: Units,
        latest: LatestTime,
    ) -> Attempt {
        match Meter::new(rule, sight.word, now).take(cost, 0) {
            Err(denied) => Attempt::Refused(denied),
            Ok(next) => {
                if latest == LatestTime::Note {
                    self.note_latest_time(rule, now);
                }
                match self.replace(sight, next) {
                    Swap::Won => Attempt::Admitted(next),
                    Swap::Lost(found) => Attempt::LostRace(found),
                }
            }
        }
    }

    /// Counts `answer` if it is an admission, and gives it back.
    #[inline(always)]
    pub(super) fn counted<A: ShortAnswer>(&self, answer: A) -> A {
        if answer.verdict().is_ok() {
            self.count(Counted::Admitted);
        }
        answer
    }

    /// Stores `next` in place of the word that was seen, unless another thread has changed that.
    #[inline(always)]
    pub(super) fn replace(&self, sight: Sight<'_>, next: Word) -> Swap {
        let Sight { cell, stored, packed, form, .. } = sight;
        match form {
            Form::Plain(mask) => cell.swap(stored, mask.store(next)),
            Form::WithOwnRule(period) => {
                let records = &self.rare.get().expect("it has the record that was seen").records;
                let shard = self.own_shard();
                match records.write_own_rule(next, packed, period, shard) {
                    Some(new) => {
                        records.swap(stored, new.into(), shard, |new| cell.swap(stored, new))
                    }
                    // The general path sees to a lack of memory.
                    None => Swap::Lost(stored),
                }
            }
        }
    }
}

impl DynStore<'_> {
    /// A bucket needs the [latest time](Store::note_latest_time) only if its clock can step back.
    #[inline(always)]
    pub(super) fn latest_time_for_a_bucket(&self) -> LatestTime {
        if self.clock().is_monotonic() { LatestTime::Skip } else { LatestTime::Note }
    }

    /// Decides on the plain word in `cell`, if that is a token bucket's. This is small enough to end up
    /// in the caller's code.
    #[inline(always)]
    pub(super) fn take_from_bucket<A: ShortAnswer>(
        &self,
        cell: Cell<'_>,
        cost: Units,
    ) -> Option<A> {
        let latest = self.latest_time_for_a_bucket();
        let mut sight = self.see(cell)?;
        if !sight.packed.is_in_force(Kind::Token) || cost == 0 {
            return None;
        }
        let rule = sight.packed.rule_of(Kind::Token);
        let now = self.now();
        match self.attempt(sight, &rule, now, cost, latest) {
            Attempt::Admitted(word) => return Some(A::new(cost, Ok(()), &rule, word, now)),
            Attempt::Refused(denied) => {
                return Some(A::new(cost, Err(denied), &rule, sight.word, now));
            }
            Attempt::LostRace(found) => self.move_to_found(&mut sight, found)?,
        }
        // Another thread was faster. This tries its word without reading the clock again, which is safe: a
        // cost that fits at an old time fits at any later one too.
        let old_time = now;
        let denied = loop {
            match self.attempt(sight, &rule, old_time, cost, latest) {
                Attempt::Admitted(word) => {
                    return Some(A::new(cost, Ok(()), &rule, word, old_time));
                }
                Attempt::Refused(denied) => break denied,
                Attempt::LostRace(found) => self.move_to_found(&mut sight, found)?,
            }
        };
        self.refuse_after_race(sight, &rule, cost, denied, old_time)
    }

    /// Answers a call that has lost a race, and whose cost did not fit the new word at `old_time`. With `None`,
    /// a longer path decides afresh.
    #[inline(always)]
    fn refuse_after_race<A: ShortAnswer>(
        &self,
        sight: Sight<'_>,
        rule: &Rule,
        cost: Units,
        denied: Denied,
        old_time: Nanos,
    ) -> Option<A> {
        if may_be_another_keys_word(sight) {
            return None;
        }
        let now = self.now();
        let age = now.since(old_time);
        let is_still_too_early = age < denied.wait;
        if is_still_too_early {
            let denied = denied.with_wait(denied.wait.minus(age));
            return Some(A::new(cost, Err(denied), rule, sight.word, now));
        }
        self.give_up_if_overloaded(sight, rule, cost, old_time, now)
    }

    /// Refuses the loser of a race on a very fast and overloaded bucket, although units have been earned since.
    ///
    /// If it tried again, it could lose the race for each next unit too, hundreds of times in a row. The refusal
    /// was true at `old_time`, at most 2 µs ago, and tells the caller to come back at once. A user can turn this off
    /// with `slack(0)`, and a clock of the user's, such as a test's, always gets exact answers.
    #[inline(always)]
    fn give_up_if_overloaded<A: ShortAnswer>(
        &self,
        sight: Sight<'_>,
        rule: &Rule,
        cost: Units,
        old_time: Nanos,
        now: Nanos,
    ) -> Option<A> {
        let is_on_the_default_clock = self.clock().as_tsc().is_some();
        let owed = Meter::new(rule, sight.word, now).owed();
        if is_on_the_default_clock && self.slack().forgives_a_race(rule, owed, now.since(old_time))
        {
            return Some(A::new(cost, Err(Denied::after(Nanos(1))), rule, sight.word, old_time));
        }
        None
    }

    /// Tries once for a key that already goes by the rule `own`, if that is a token bucket's. This
    /// ends up in the caller's code too, which saves a tenth of the call.
    #[inline(always)]
    pub(super) fn take_from_own_bucket(
        &self,
        cell: Cell<'_>,
        own: Packed,
        cost: Units,
    ) -> Option<Verdict> {
        if !own.is_in_force(Kind::Token) || cost == 0 {
            return None;
        }
        let sight = self.see_own(cell, own)?;
        let latest = self.latest_time_for_a_bucket();
        match self.attempt(sight, &own.rule_of(Kind::Token), self.now(), cost, latest) {
            Attempt::Admitted(_) => Some(Ok(())),
            Attempt::Refused(denied) => Some(Err(denied)),
            Attempt::LostRace(_) => None,
        }
    }

    /// Tries once on a word that has just been seen, under any algorithm. A lost race gives `None`
    /// too.
    ///
    /// It has no loop, since the compiler would prepare every algorithm's numbers in front of that.
    #[inline(always)]
    pub(super) fn take_seen<A: ShortAnswer>(&self, sight: Sight<'_>, cost: Units) -> Option<A> {
        if cost == 0 {
            return None;
        }
        // Under `unlimited` too, the general path puts a calendar's wrong date right.
        if sight.packed.is_unlimited() && !sight.packed.rule().follows_wall() {
            return A::if_verdict_suffices(|| Some(Ok(())));
        }
        let now = self.now();
        self.with_rule(
            sight.packed,
            sight.word,
            now,
            #[inline(always)]
            |rule| match self.attempt(sight, rule, now, cost, LatestTime::Note) {
                Attempt::Admitted(word) => Some(A::new(cost, Ok(()), rule, word, now)),
                Attempt::Refused(denied) => Some(A::new(cost, Err(denied), rule, sight.word, now)),
                Attempt::LostRace(_) => None,
            },
        )?
    }

    /// Tries once on whatever lies in `cell`, for a caller that comes with the rule `own`, or with
    /// none. An admission is counted.
    #[inline(always)]
    pub(super) fn take_in<A: ShortAnswer>(
        &self,
        cell: Cell<'_>,
        own: Packed,
        cost: Units,
    ) -> Option<A> {
        match self.see_under(cell, own) {
            Some(sight) => self.take_seen(sight, cost).map(|answer| self.counted(answer)),
            None => A::if_verdict_suffices(
                #[inline(always)]
                || match self.ready_refusal(cell, own, cost) {
                    Some(denied) => Some(Err(denied)),
                    None if own.is_none() && self.rule.likely_kind() == Kind::Rolling => {
                        self.take_from_log(cell, cost)
                    }
                    None => None,
                },
            ),
        }
    }
}

/// Whether the word that a lost swap has found may be another key's, after this race:
///
/// 1. Another key takes over the slot.
/// 2. Our swap fails, and returns that key's word.
/// 3. Our key gets the slot back, so `move_to_found` sees the right owner.
///
/// An admission on that word would fail its next swap. A refusal swaps nothing, so it must ask this.
///
/// It only asks whether the slot still has the bits that the swap returned, which are now `sight.stored`. After
/// step 3 it has others, since each key's word is stored under a mask of its own. Any other write gives `true`
/// as well, which does no harm: a longer path then decides.
#[inline(always)]
fn may_be_another_keys_word(sight: Sight<'_>) -> bool {
    sight.cell.has_a_key() && !sight.cell.is_still(sight.stored)
}
