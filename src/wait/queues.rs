//! The queues of all keys of one store, under their one lock.

use std::{
    collections::BTreeMap,
    sync::{PoisonError, TryLockError},
};

use crossbeam_utils::CachePadded;

use super::{
    key_order::KeyOrder,
    queue::{LockedQueue, Queue},
    slotless::Slotless,
    waiter::Wakers,
};
use crate::{
    base::sync::{AtomicU64, Mutex, MutexGuard, Ordering::Relaxed},
    engine::{DynStore, StoredLimit, Target},
    table::KeyHash,
};

/// All that the lock guards.
#[derive(Default)]
struct Guarded {
    /// A key has a queue only while that is not empty.
    by_key: BTreeMap<KeyHash, Box<Queue>>,
    /// It is empty unless the keys share one total.
    order: KeyOrder,
}

/// This is a store's [attachment](crate::engine::Store::attachment). Only a plain `Limiter` starts without it,
/// to stay small. That gets it with its first wait or change.
#[derive(Default)]
pub(super) struct Queues {
    /// It is padded, so that waiters do not slow the decisions on other keys.
    guarded: CachePadded<Mutex<Guarded>>,
    /// This is 1 while any key has a queue. Relaxed: it only spares `key_with` a look.
    has_any: AtomicU64,
    pub(super) slotless: Slotless,
}

/// Who takes the lock of a key's queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visitor {
    /// A request at its first poll. It gives the key the policy that it comes with.
    Newcomer,
    /// Anybody else. The key keeps the policy that it has.
    Other,
}

impl Queues {
    /// The queues of `store`, if it has any yet. Asking allocates nothing.
    #[inline(always)]
    pub(super) fn of<'a>(store: &'a DynStore<'_>) -> Option<&'a Self> {
        store.attachment()?.downcast_ref()
    }

    #[inline(always)]
    pub(super) fn has_any(&self) -> bool {
        self.has_any.load(Relaxed) != 0
    }

    fn lock(&self) -> MutexGuard<'_, Guarded> {
        // Only a user's clock can panic under the lock, and the queues are whole when it runs.
        self.guarded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on the queue of `limit`, publishes what waits then, and releases the lock.
    fn run<T>(
        &self,
        mut guarded: MutexGuard<'_, Guarded>,
        limit: StoredLimit<'_>,
        visitor: Visitor,
        work: impl FnOnce(&mut LockedQueue<'_>) -> T,
    ) -> T {
        let mut wakers = Wakers::default();
        let answer = self.visit(&mut guarded, limit, visitor, &mut wakers, work);
        self.finish(guarded, limit.store, wakers);
        answer
    }

    /// Runs `work` on the queue of `limit`, and publishes what waits then.
    fn visit<T>(
        &self,
        Guarded { by_key, order }: &mut Guarded,
        limit: StoredLimit<'_>,
        visitor: Visitor,
        wakers: &mut Wakers,
        work: impl FnOnce(&mut LockedQueue<'_>) -> T,
    ) -> T {
        let StoredLimit { store, target } = limit;
        let queue = by_key.entry(target.key).or_insert_with(|| Box::new(Queue::new(target)));
        let limit = match visitor {
            Visitor::Newcomer => {
                queue.target = target;
                limit
            }
            Visitor::Other => store.limit(queue.target).as_it_is(),
        };
        let order = limit.is_a_share().then_some(order);
        let mut locked = LockedQueue { limit, queue, slotless: &self.slotless, order, wakers };
        let answer = work(&mut locked);
        locked.publish();
        // From here on, a waiter that was being polled must be woken like any other.
        wakers.polling = None;
        if queue.is_empty() {
            by_key.remove(&target.key);
        }
        answer
    }

    /// Serves the keys that share a total, as far as that has room. Then it releases the lock, and wakes waiters.
    fn finish(
        &self,
        mut guarded: MutexGuard<'_, Guarded>,
        store: &DynStore<'_>,
        mut wakers: Wakers,
    ) {
        let mut last_tried = None;
        while let Some(first) = guarded.order.first()
            && last_tried != Some(first)
        {
            let limit = store.limit(Target::of(first.key));
            self.visit(&mut guarded, limit, Visitor::Other, &mut wakers, |locked| locked.move_on());
            last_tried = Some(first);
        }
        if let Some(second) = guarded.order.second() {
            let limit = store.limit(Target::of(second.key));
            let stand_in = |locked: &mut LockedQueue<'_>| locked.stand_in_for_the_first_key();
            self.visit(&mut guarded, limit, Visitor::Other, &mut wakers, stand_in);
        }
        let has_any = !guarded.by_key.is_empty();
        if !has_any {
            // An emptied map would keep its last node.
            *guarded = Guarded::default();
        }
        if store.keys().is_some() && self.has_any() != has_any {
            self.has_any.store(u64::from(has_any), Relaxed);
        }
        drop(guarded);
        wakers.finish();
    }
}

/// Gives `store` its queues now, so that a later change need not allocate them.
pub(crate) fn make_queues(store: &DynStore<'_>) {
    store.attach::<Queues>();
}

/// Runs `work` on the queue of `limit`, which is made if there is none.
pub(super) fn with_queue<T>(
    limit: StoredLimit<'_>,
    visitor: Visitor,
    work: impl FnOnce(&mut LockedQueue<'_>) -> T,
) -> T {
    let queues = limit.store.attach::<Queues>();
    queues.run(queues.lock(), limit, visitor, work)
}

/// Runs `work` on the queue of `limit`, if there is one. It takes the lock either way, which orders it with
/// every newcomer: one who is not there yet will read what the caller has done to the limit.
pub(super) fn with_queue_if_any(limit: StoredLimit<'_>, work: impl FnOnce(&mut LockedQueue<'_>)) {
    let queues = limit.store.attach::<Queues>();
    let guarded = queues.lock();
    if guarded.by_key.contains_key(&limit.target.key) {
        queues.run(guarded, limit, Visitor::Other, work);
    } else if limit.is_a_share() {
        // What it has done to the total may let another key's waiters go.
        queues.finish(guarded, limit.store, Wakers::default());
    }
}

/// Runs `work` on the queue of `limit` unless another thread has the lock, and says whether it did.
pub(super) fn with_queue_if_free(
    limit: StoredLimit<'_>,
    work: impl FnOnce(&mut LockedQueue<'_>),
) -> bool {
    let queues = limit.store.attach::<Queues>();
    let guarded = match queues.guarded.try_lock() {
        Ok(guarded) => guarded,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => return false,
    };
    queues.run(guarded, limit, Visitor::Other, work);
    true
}

/// The keys of `store` that have a queue. It takes the lock, as [`with_queue_if_any`] does.
pub(super) fn keys_with_queues(store: &DynStore<'_>) -> Vec<KeyHash> {
    store.attach::<Queues>().lock().by_key.keys().copied().collect()
}

/// How many requests wait for `limit`.
pub(crate) fn count_waiters(limit: StoredLimit<'_>) -> usize {
    let Some(queues) = Queues::of(limit.store) else { return 0 };
    queues.lock().by_key.get(&limit.target.key).map_or(0, |queue| queue.callers())
}
