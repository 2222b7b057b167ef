//! The lock of a limiter's queues, and what others than waiters have to tell those.

use std::{
    collections::BTreeMap,
    sync::{PoisonError, TryLockError},
    task::Waker,
};

use super::queue::{GRACE, Locked};
use crate::{
    algorithm::{Applied, Op, Receipt, State},
    base::{Nanos, sync::MutexGuard},
    engine::{AnyStore, Keys, StoredLimit, Target},
    policy::{Policy, PolicyError},
    table::KeyHash,
    wait::waiters::Waiters,
};

type Guard<'a> = MutexGuard<'a, BTreeMap<KeyHash, Box<Waiters>>>;

#[derive(Default)]
pub(super) struct Queues {
    by_key: crate::base::sync::Mutex<BTreeMap<KeyHash, Box<Waiters>>>,
    pub(super) slotless: super::slotless::Slotless,
}

fn lock<'a>(store: &'a AnyStore<'_>) -> Guard<'a> {
    store.attach::<Queues>().by_key.lock().unwrap_or_else(PoisonError::into_inner)
}

impl StoredLimit<'_> {
    /// Runs `work` on this limit's queue, which is made if there is none and dropped if it ends
    /// empty. Only a newcomer gives the key its policy.
    pub(super) fn with_queue<T>(self, is_new: bool, work: impl FnOnce(&mut Locked<'_>) -> T) -> T {
        self.with_guard(lock(self.store), is_new, work)
    }

    fn with_guard<T>(
        mut self,
        mut queues: Guard<'_>,
        is_new: bool,
        work: impl FnOnce(&mut Locked<'_>) -> T,
    ) -> T {
        let waiters = queues.entry(self.target.key).or_default();
        if is_new || waiters.is_empty() {
            waiters.own = (self.target.own, self.target.period);
        }
        (self.target.own, self.target.period) = waiters.own;
        let limit = if is_new { self } else { self.as_it_is() };
        let mut queue = Locked { limit, waiters, to_wake: vec![], to_drop: vec![], polled: None };
        let answer = work(&mut queue);
        queue.post();
        let Locked { waiters, to_wake, to_drop, .. } = queue;
        if waiters.is_empty() {
            queues.remove(&self.target.key);
            if queues.is_empty() {
                // An emptied map keeps its last node.
                *queues = BTreeMap::new();
            }
        }
        drop((queues, to_drop));
        to_wake.into_iter().for_each(Waker::wake);
        answer
    }

    /// Runs `work` on this limit's queue, if there is one. The lock orders this with every newcomer:
    /// one who is not there yet will read what the caller has done to the limit.
    fn with_any_queue(self, work: impl FnOnce(&mut Locked<'_>)) {
        let queues = Some(lock(self.store));
        if let Some(queues) = queues.filter(|queues| queues.contains_key(&self.target.key)) {
            self.with_guard(queues, false, work);
        }
    }

    /// How many callers wait.
    pub(crate) fn waiting(self) -> usize {
        let count = || lock(self.store).get(&self.target.key).map(|waiters| waiters.callers());
        self.store.attachment().is_some().then(count).flatten().unwrap_or(0)
    }

    /// Moves on a queue that nobody polls, unless another thread is at it, and says whether it did.
    /// It never waits for the lock, so that a decision need not.
    pub(crate) fn move_on_if_overdue(self, state: &State) -> bool {
        let queues =
            match state.is_overdue().then(|| self.store.attach::<Queues>().by_key.try_lock()) {
                Some(Ok(queues)) => Some(queues),
                Some(Err(TryLockError::Poisoned(queues))) => Some(queues.into_inner()),
                Some(Err(TryLockError::WouldBlock)) | None => None,
            };
        queues.map(|queues| self.with_guard(queues, false, |queue| queue.move_on())).is_some()
    }

    /// Applies an operation that may give a key another policy, or be refused.
    #[inline(always)]
    pub(crate) fn decide(&self, op: &Op, state: &mut State) -> Applied {
        let reply = self.run(op, state);
        if state.extras.queued > 0 && self.tell_queue(state) && reply.is_err() {
            return self.run(op, state);
        }
        reply
    }

    /// This key under a `policy` of its own, which reaches its waiters at once.
    #[inline(always)]
    pub(crate) fn under(self, policy: &Policy) -> Result<Self, PolicyError> {
        let limit = self.with_policy(policy)?;
        if self.store.attachment().is_some() {
            limit.tell_waiters_of_policy();
        }
        Ok(limit)
    }

    /// Gives a key that has waiters this handle's policy, so that they need not wait for a decision on it.
    #[cold]
    fn tell_waiters_of_policy(&self) {
        let state = &mut State::blank();
        if self.as_it_is().run(&Op::Look, state).is_ok() && state.extras.queued > 0 {
            let _ = self.decide(&Op::Follow, state);
        }
    }

    /// Returns whether it has moved the queue on.
    #[cold]
    fn tell_queue(&self, state: &State) -> bool {
        if state.has_new_rule {
            self.with_any_queue(|queue| queue.review());
        }
        !state.has_new_rule && self.move_on_if_overdue(state)
    }

    /// Applies an operation that may free units, and lets those who wait have them. It and a newcomer
    /// both swap the word, so the later of the two knows of the other.
    pub(crate) fn give_back(self, op: &Op) -> Receipt {
        let state = &mut State::blank();
        let reply = self.as_it_is().run(op, state);
        if state.extras.queued > 0 {
            self.with_any_queue(|queue| queue.move_on());
        }
        self.offer_slot();
        reply.unwrap_or(Receipt::NONE)
    }

    /// Call it when this key may have become idle, so that one which waits for a slot can have its own.
    #[inline(always)]
    pub(crate) fn offer_slot(&self) {
        if let Some(keys) = self.store.keys().filter(|_| self.store.attachment().is_some()) {
            move_on_the_slotless(self.store, keys, keys.table.block_of(self.target.key));
        }
    }

    pub(crate) fn pause(self, span: Nanos) {
        let state = &mut State::blank();
        if span != Nanos::ZERO
            && let Ok(before) = self.as_it_is().run(&Op::Pause(span), state)
        {
            // A burst of refusals from upstream moves the end by little, and waiters find that out.
            if before.due <= state.now || state.extras.paused_until > before.due.plus(GRACE) {
                self.with_any_queue(|queue| queue.review());
            }
        }
    }

    pub(crate) fn reset(self) {
        let _ = self.as_it_is().run(&Op::Reset, &mut State::blank());
        self.with_any_queue(|queue| {
            // Those who were let go and never hear of it have nothing left to undo.
            let receipts = queue.waiters.ended.values_mut().filter_map(|end| end.0.as_mut().ok());
            receipts.for_each(|receipt| *receipt = Receipt::NONE);
            queue.review();
        });
        self.offer_slot();
    }
}

/// Moves on the queues that wait for a slot in `block`, in order, until one gets none.
#[cold]
fn move_on_the_slotless(store: &AnyStore<'_>, _: &Keys, block: usize) {
    let mut tried = None;
    while let Some(key) =
        store.attach::<Queues>().slotless.first_in(block).filter(|key| tried != Some(*key))
    {
        store.limit(Target::of(key)).with_any_queue(|queue| queue.move_on());
        tried = Some(key);
    }
}

/// Call it after the policy of `store` has changed.
pub(crate) fn review_all(store: &AnyStore<'_>) {
    let keys: Vec<_> = lock(store).keys().copied().collect();
    for key in keys {
        store.limit(Target::of(key)).with_any_queue(|queue| queue.review());
    }
}
