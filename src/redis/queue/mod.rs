//! Those in this process who wait for a key in Redis.
//!
//! Each queue has a task, its [driver](driver), so nothing depends on a waiter being polled. The queue holds one
//! reservation at most. That belongs to the queue and not to a waiter, so whoever is first when it is due
//! gets it.

mod driver;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::{
    runtime,
    sync::{Notify, OwnedMutexGuard, oneshot},
    time::{Instant, timeout, timeout_at},
};

use self::driver::{Driver, LOOK_AGAIN, Place};
use super::{
    limit::Limit,
    lock,
    order::{Address, Reply},
    program::{Branch, Program},
};
use crate::{
    algorithm::LATE,
    decision::Decision,
    denied::Denied,
    queue::{Queue, Ticket},
    table::KeyHash,
    units::{Nanos, Units},
    wait::Outcome,
};

/// A waiter whose turn comes at its deadline hears of it a little later.
const GRACE: Duration = Duration::from_millis(20);

struct Waiter {
    since: Instant,
    deadline: Instant,
    answer: oneshot::Sender<Decision>,
}

impl Waiter {
    /// The last turn that is of use to it.
    fn latest(&self) -> Instant {
        self.deadline + LATE.duration()
    }
}

struct KeyQueue {
    /// With the policy that the key last came with.
    address: Address,
    waiting: Queue<Waiter>,
    place: Option<Place>,
    /// The limit has changed since the driver last asked.
    has_changed: bool,
    /// Wakes the driver, and is its identity.
    bell: Arc<Notify>,
    runtime: runtime::Id,
    /// When the driver last ran.
    tended_at: Instant,
}

#[derive(Default)]
pub(super) struct Queues {
    /// Only keys that have waiters or a place.
    open: Mutex<HashMap<KeyHash, KeyQueue>>,
    /// For each key, the turn to ask among waiters that have other limits too.
    turns: Mutex<HashMap<KeyHash, Weak<tokio::sync::Mutex<()>>>>,
}

/// What a newcomer found.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    /// The units in the queue that Redis does not know of.
    pub(super) ahead: Units,
    in_queue: Units,
    max_wait: Nanos,
    /// There is none for a caller that would not wait.
    place: Option<(Ticket, Instant)>,
}

impl KeyQueue {
    fn ahead(&self) -> Units {
        self.waiting.units().saturating_sub(self.place.as_ref().map_or(0, |place| place.units))
    }

    fn change(&mut self) {
        self.has_changed = true;
        self.bell.notify_one();
    }

    fn follow(&mut self, address: &Address) {
        if self.address.program.policy != address.program.policy {
            self.address = address.clone();
            self.change();
        }
    }
}

impl Queues {
    pub(super) fn waiting(&self, key: KeyHash) -> usize {
        lock(&self.open).get(&key).map_or(0, |queue| queue.waiting.len())
    }

    /// The queue goes by the policy of `address` from now on.
    pub(super) fn arrive(&self, address: &Address, max_wait: Nanos) -> Arrival {
        let (ahead, in_queue) = lock(&self.open).get_mut(&address.hash).map_or((0, 0), |queue| {
            queue.follow(address);
            (queue.ahead(), queue.waiting.units())
        });
        let place = (max_wait != Nanos::ZERO).then(|| (Ticket::draw(), Instant::now()));
        Arrival { ahead, in_queue, max_wait, place }
    }

    pub(super) fn ahead(&self, address: &Address) -> Units {
        self.arrive(address, Nanos::ZERO).ahead
    }

    /// As [`Queues::ahead`], but the queue keeps its policy.
    pub(super) fn look(&self, key: KeyHash) -> Units {
        lock(&self.open).get(&key).map_or(0, KeyQueue::ahead)
    }

    /// Ends the queue if its driver has stopped, as on a runtime that nobody runs. Its waiters then join again.
    fn end_if_untended(&self, key: KeyHash) {
        let mut open = lock(&self.open);
        let is_untended = open.get(&key).is_some_and(|it| it.tended_at.elapsed() > 2 * LOOK_AGAIN);
        let queue = is_untended.then(|| open.remove(&key));
        drop((open, queue));
    }

    /// Call it when a key comes with a policy of its own, and is answered without a look at its queue.
    pub(super) fn switch(&self, key: KeyHash, program: &Program) {
        if let Some(queue) =
            lock(&self.open).get_mut(&key).filter(|_| program.branch == Branch::Switch)
        {
            queue.follow(&Address { program: *program, ..queue.address.clone() });
        }
    }

    pub(super) fn changed(&self, key: KeyHash) {
        lock(&self.open).get_mut(&key).map(KeyQueue::change);
    }

    /// Turns are given in order of arrival.
    pub(super) async fn turn(&self, key: KeyHash) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = lock(&self.turns);
            if turns.len() == turns.capacity() {
                turns.retain(|_, turn| turn.strong_count() > 0);
                let in_use = turns.len();
                turns.reserve(in_use);
            }
            let turn = turns.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(key, Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }
}

/// `Drop` owes the queue this waiter's leaving.
struct Standing<'a>(&'a Queues, KeyHash, Ticket);

impl Drop for Standing<'_> {
    fn drop(&mut self) {
        let Self(queues, key, ticket) = *self;
        let _left = lock(&queues.open).get_mut(&key).and_then(|queue| {
            if queue.waiting.before(ticket).is_none() && queue.waiting.get(ticket).is_some() {
                queue.bell.notify_one();
            }
            queue.waiting.remove(ticket)
        });
    }
}

impl Limit {
    /// Waits in the queue, for a newcomer that was `refused`.
    pub(super) async fn wait(
        self: &Arc<Self>,
        address: &Address,
        cost: Units,
        arrival: Arrival,
        refused: Reply,
    ) -> Outcome {
        let (ticket, since) = arrival.place.unwrap_or_else(|| (Ticket::draw(), Instant::now()));
        let deadline = since + arrival.max_wait.duration();
        let denied = loop {
            let (answer, mut answered) = oneshot::channel();
            let waiter = Waiter { since, deadline, answer };
            let driver = match self.join(address, cost, arrival, refused, (ticket, waiter)) {
                Ok(driver) => driver,
                Err(denied) => break denied,
            };
            let _standing = Standing(&self.queues, address.hash, ticket);
            let answer = async {
                while driver != runtime::Handle::current().id() {
                    match timeout(LOOK_AGAIN, &mut answered).await {
                        Ok(answer) => return answer,
                        Err(_) => self.queues.end_if_untended(address.hash),
                    }
                }
                answered.await
            };
            match timeout_at(deadline + GRACE, answer).await {
                Ok(Ok(decision)) => return Outcome { decision, delayed: decision.is_admitted() },
                // The driver's runtime has stopped.
                Ok(Err(_)) => {}
                Err(_) => break Denied::after(Nanos::saturating_from(GRACE)),
            }
        };
        let status = refused.status.aged(Nanos::saturating_from(since.elapsed()));
        Outcome {
            decision: Reply { status, ..refused }.decision(cost, Err(denied)),
            delayed: false,
        }
    }

    /// Returns the runtime of the queue's driver.
    fn join(
        self: &Arc<Self>,
        address: &Address,
        cost: Units,
        arrival: Arrival,
        mut refused: Reply,
        (ticket, waiter): (Ticket, Waiter),
    ) -> Result<runtime::Id, Denied> {
        let (program, runtime) = (&address.program, runtime::Handle::current().id());
        let mut open = lock(&self.queues.open);
        if let Some(queue) = open.get(&address.hash).filter(|_| refused.delay != Nanos::NEVER) {
            // Others may have joined while this one asked, or have left a place that it can have.
            let newer = queue.waiting.units().saturating_sub(arrival.in_queue);
            refused.delay = refused.delay.plus(program.least_time_for(newer));
            let is_left_over =
                |place: &&Place| place.units >= queue.waiting.units().saturating_add(cost);
            if let Some(place) = queue.place.as_ref().filter(is_left_over) {
                let delay = place.due.saturating_duration_since(Instant::now());
                (refused.delay, refused.room_in) = (Nanos::saturating_from(delay), Nanos::ZERO);
            } else if program.branch == Branch::Leaky && newer > 0 {
                let room = program.least_time_for(program.policy.limit() - cost);
                refused.room_in = refused.room_in.max(refused.delay.since(room.plus(Nanos(1_000))));
            }
        }
        refused.verdict(arrival.max_wait)?;

        let bell = Arc::new(Notify::new());
        let queue = open.entry(address.hash).or_insert_with(|| KeyQueue {
            address: address.clone(),
            waiting: Queue::default(),
            place: None,
            has_changed: false,
            bell: Arc::clone(&bell),
            runtime,
            tended_at: Instant::now(),
        });
        if queue.waiting.is_empty() {
            // The runtime of an driver that nobody waits for may no longer be run.
            if queue.runtime != runtime {
                (queue.bell, queue.runtime) = (Arc::clone(&bell), runtime);
                queue.tended_at = Instant::now();
            }
            queue.bell.notify_one();
        }
        queue.waiting.insert(ticket, cost, waiter);
        let (needs_driver, runtime) = (Arc::ptr_eq(&queue.bell, &bell), queue.runtime);
        drop(open);
        if needs_driver {
            tokio::spawn(Driver::new(self, address.hash, bell).run());
        }
        Ok(runtime)
    }
}
