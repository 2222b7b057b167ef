//! The operations that waiters must hear of. Each changes the limit first, and then tells its queue.

use super::queues::{Queues, keys_with_queues, make_queues, with_queue_if_any, with_queue_if_free};
use super::waiter::GRACE;
use crate::{
    algorithm::{Applied, Op, Receipt, State},
    base::Nanos,
    engine::{DynStore, StoredLimit, Target},
    policy::{Policy, PolicyError},
};

/// Applies an operation that may be refused, or may give a key another policy. It takes no lock unless the
/// limit has waiters.
#[inline(always)]
pub(crate) fn apply(limit: &StoredLimit<'_>, op: &Op, state: &mut State) -> Applied {
    let applied = limit.run(op, state);
    if !state.has_waiters() {
        return applied;
    }
    if state.has_new_rule {
        review(*limit);
    } else if move_on_if_overdue(*limit, state) && applied.is_err() {
        // It may have been refused for the sake of waiters who are gone now.
        return limit.run(op, state);
    }
    applied
}

/// Moves on a queue that nobody polls, and says whether it did. It never waits for the lock, so that a
/// decision need not.
#[inline(never)]
pub(crate) fn move_on_if_overdue(limit: StoredLimit<'_>, state: &State) -> bool {
    state.is_overdue() && with_queue_if_free(limit, |locked| locked.move_on())
}

#[cold]
fn review(limit: StoredLimit<'_>) {
    with_queue_if_any(limit, |locked| locked.review());
}

/// If the key has waiters, gives it the policy that `limit` comes with. They then go by that policy at
/// once, and need not wait for the next decision on the key.
#[inline(always)]
pub(crate) fn tell_of_own_policy(limit: StoredLimit<'_>) {
    #[cold]
    fn tell(limit: StoredLimit<'_>) {
        let state = &mut State::blank();
        if limit.as_it_is().run(&Op::Look, state).is_ok() && state.extras.queued > 0 {
            let _ = apply(&limit, &Op::Follow, state);
        }
    }
    if Queues::of(limit.store).is_some_and(Queues::has_any) {
        tell(limit);
    }
}

/// Applies an operation that may free units, and lets those who wait have them. Both it and a newcomer
/// swap the word, so the later of the two knows of the other.
pub(crate) fn give_back(limit: StoredLimit<'_>, op: &Op) -> Receipt {
    let state = &mut State::blank();
    let applied = limit.as_it_is().run(op, state);
    if state.has_waiters() {
        with_queue_if_any(limit, |locked| locked.move_on());
    }
    offer_slot(limit);
    applied.unwrap_or(Receipt::NONE)
}

/// Call it when a key may have become idle. A key that waits for a slot can then have this one's.
#[inline(always)]
pub(crate) fn offer_slot(limit: StoredLimit<'_>) {
    if let Some(queues) = Queues::of(limit.store)
        && queues.slotless.has_any()
    {
        move_on_the_slotless(queues, limit);
    }
}

/// Moves on the queues that wait for a slot in the block of `freed`, in order, until one gets none.
#[cold]
fn move_on_the_slotless(queues: &Queues, freed: StoredLimit<'_>) {
    let Some(keys) = freed.store.keys() else { return };
    let block = keys.table.block_of(freed.target.key);
    let mut tried = None;
    while let Some(key) = queues.slotless.first_in(block)
        && tried != Some(key)
    {
        with_queue_if_any(freed.store.limit(Target::of(key)), |locked| locked.move_on());
        tried = Some(key);
    }
}

pub(crate) fn pause(limit: StoredLimit<'_>, span: Nanos) {
    if span == Nanos::ZERO {
        return;
    }
    let state = &mut State::blank();
    let Ok(receipt) = limit.as_it_is().run(&Op::Pause(span), state) else { return };
    let earlier_end = receipt.due;
    let was_paused = earlier_end > state.now;
    // A burst of refusals from upstream moves the end of a pause by little each time. Waiters find that
    // out when their timers ring.
    if !was_paused || state.extras.paused_until > earlier_end.plus(GRACE) {
        review(limit);
    }
}

/// Pauses a total that keys share.
pub(crate) fn pause_total(store: &DynStore<'_>, span: Nanos) {
    if span != Nanos::ZERO {
        store.pause_total(span);
        review_all(store);
    }
}

pub(crate) fn reset(limit: StoredLimit<'_>) {
    let _ = limit.as_it_is().run(&Op::Reset, &mut State::blank());
    with_queue_if_any(limit, |locked| {
        locked.queue.forget_charges();
        locked.review();
    });
    offer_slot(limit);
}

pub(crate) fn set_policy(store: &DynStore<'_>, policy: Policy) -> Result<(), PolicyError> {
    make_queues(store);
    let has_changed = store.set_policy(policy)?;
    if has_changed {
        review_all(store);
    }
    Ok(())
}

/// Call it after a change to all limits of `store`.
pub(crate) fn review_all(store: &DynStore<'_>) {
    for key in keys_with_queues(store) {
        review(store.limit(Target::of(key)));
    }
}
