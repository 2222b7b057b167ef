//! Those in this process who wait for a key in Redis.
//!
//! As in a local queue, nobody is charged until it is their turn. Redis knows how much waits in each process
//! and since when, and leaves room for it. Each queue has a task, its [driver], so nothing depends on a waiter
//! being polled.

mod driver;

use std::{sync::Arc, time::Duration};

use tokio::{
    runtime,
    sync::{Notify, oneshot},
    time::{Instant, timeout, timeout_at},
};

use self::driver::{Driver, LOOK_AGAIN};
use super::{
    RemoteLimit,
    entries::Entry,
    order::{Address, Reply, Request, Way},
    program::Program,
};
use crate::{
    algorithm::LATE,
    base::{Denied, Nanos, Ticket, Units},
    redis::order::Ruling,
    wait::line::Line,
};

/// A waiter whose turn comes at its deadline hears of it a little later.
const GRACE: Duration = Duration::from_millis(20);

pub(super) fn between(earlier: Instant, later: Instant) -> Nanos {
    Nanos::saturating_from(later.saturating_duration_since(earlier))
}

pub(super) struct RemoteWaiter {
    pub(super) since: Instant,
    pub(super) role: Role,
}

/// With a permit, if the limit counts those. It goes back if the waiter has gone.
pub(super) type Answer = (Ruling, Option<crate::Permit>);

pub(super) enum Role {
    /// The driver charges it, and answers.
    Alone { deadline: Instant, answer: oneshot::Sender<Answer> },
    /// It has other limits too, so it charges itself. It expects room here when it is `due`, and will look
    /// again at its `alarm`, or when its `bell` rings.
    Combined { due: Instant, alarm: Instant, bell: Arc<Notify> },
}

pub(super) struct KeyQueue {
    /// With the policy that the key last came with.
    pub(super) address: Address,
    pub(super) waiting: Line<RemoteWaiter>,
    /// The limit has changed since the driver last asked.
    has_changed: bool,
    /// Wakes the driver, and is its identity.
    bell: Arc<Notify>,
    runtime: runtime::Id,
    /// When the driver last ran.
    tended_at: Instant,
}

impl KeyQueue {
    pub(super) fn change(&mut self) {
        self.has_changed = true;
        self.ring();
    }

    pub(super) fn ring(&self) {
        self.bell.notify_one();
    }

    pub(super) fn follow(&mut self, program: &Arc<Program>) {
        let old = &self.address.program;
        if (old.policy, old.is_own) != (program.policy, program.is_own) {
            self.address.program = Arc::clone(program);
            self.change();
        }
    }
}

/// A newcomer that is asking whether it may wait. `Drop` owes the entry its cost.
pub(super) struct Arrival<'a> {
    remote: &'a RemoteLimit,
    cost: Units,
    place: Option<(Ticket, Instant)>,
    /// Whether Redis may have counted it, and it has not heard.
    pub(super) is_in_doubt: bool,
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        if self.place.is_some() {
            self.remote.limit.entries.with(self.remote.address.hash, |entry| {
                entry.arriving -= u128::from(self.cost);
                entry.has_lost_waiters |= self.is_in_doubt;
            });
        }
    }
}

/// A place in a queue. `Drop` owes the queue this waiter's leaving.
pub(super) struct Standing<'a>(&'a RemoteLimit, Ticket);

impl Drop for Standing<'_> {
    fn drop(&mut self) {
        let _left = self.0.limit.entries.with(self.0.address.hash, |entry| {
            let queue = entry.queue.as_mut()?;
            let left = queue.waiting.remove(self.1)?;
            entry.has_lost_waiters = true;
            queue.bell.notify_one();
            Some(left)
        });
    }
}

impl RemoteLimit {
    /// Tells a newcomer's `request` of this process's queue, which goes by its policy from now on.
    pub(super) fn arrive(&self, mut request: Request) -> (Request, Arrival<'_>) {
        let (key, cost) = (self.address.hash, request.cost);
        let joins = request.way == Way::Join && self.address.program.settles(cost).is_none();
        let mut stripe = self.limit.entries.lock(key);
        let has_queue = stripe.entries.get(&key).is_some_and(|entry| entry.queue.is_some());
        let program = (has_queue && cost > 0).then(|| stripe.current(&self.address.program));
        let now = if joins { self.limit.now() } else { Nanos::ZERO };
        if let Some(entry) =
            if joins { Some(stripe.entry(key, now)) } else { stripe.entries.get_mut(&key) }
        {
            request.ahead = entry.queued();
            request.queued.1 = entry.has_lost_waiters.then_some(request.ahead);
            entry.queue.iter_mut().zip(&program).for_each(|(queue, program)| queue.follow(program));
            if joins {
                request.late = if now < entry.behind_until { LATE } else { Nanos::ZERO };
                entry.arriving += u128::from(cost);
            }
        }
        let place = joins.then(|| (Ticket::draw(), Instant::now()));
        (request, Arrival { remote: self, cost, place, is_in_doubt: true })
    }

    /// Waits in the queue, for a newcomer that Redis has `told` to.
    pub(super) async fn wait(&self, arrival: Arrival<'_>, max_wait: Nanos, told: &Reply) -> Ruling {
        let (cost, (ticket, since)) = (arrival.cost, arrival.place.expect("it would wait"));
        let (deadline, mut arrival) = (since + max_wait.duration(), Some(arrival));
        loop {
            let (answer, mut answered) = oneshot::channel();
            let driver = self.stand(
                ticket,
                cost,
                RemoteWaiter { since, role: Role::Alone { deadline, answer } },
            );
            let _standing = Standing(self, ticket);
            drop(arrival.take());
            let answer = async {
                while driver != runtime::Handle::current().id() {
                    match timeout(LOOK_AGAIN, &mut answered).await {
                        Ok(answer) => return answer,
                        Err(_) => self.end_if_untended(),
                    }
                }
                answered.await
            };
            let decision = match timeout_at(deadline + GRACE, answer).await {
                Ok(Ok((ruling, _))) => ruling.decision,
                // The driver's runtime has stopped.
                Ok(Err(_)) => continue,
                Err(_) => {
                    let status = told.status.aged(between(since, Instant::now()));
                    let denied = Denied::after(Nanos::saturating_from(GRACE));
                    Reply { status, ..told.clone() }.decision(
                        &self.address.program,
                        cost,
                        Err(denied),
                    )
                }
            };
            return Ruling { decision, was_delayed: decision.is_admitted() };
        }
    }

    /// What a waiter with other limits too owes the queue once it has [stood](RemoteLimit::stand) there.
    pub(super) fn standing(&self, ticket: Ticket) -> Standing<'_> {
        Standing(self, ticket)
    }

    /// Puts `waiter` in the queue, in place of any with that `ticket`. Returns the runtime of the driver.
    pub(super) fn stand(&self, ticket: Ticket, cost: Units, waiter: RemoteWaiter) -> runtime::Id {
        let has_permits = self.address.program.counts_permits();
        let handle =
            if has_permits { self.limit.link.background() } else { runtime::Handle::current() };
        let (key, runtime) = (self.address.hash, handle.id());
        let mut stripe = self.limit.entries.lock(key);
        let program = stripe.current(&self.address.program);
        let Entry { queue, .. } = stripe.entry(key, self.limit.now());
        // The runtime of a driver that nobody waits for may no longer be run.
        queue.take_if(|queue| queue.waiting.is_empty() && queue.runtime != runtime);
        let needs_driver = queue.is_none();
        let queue = queue.get_or_insert_with(|| {
            let (address, tended_at) =
                (Address { program: Arc::clone(&program), ..self.address.clone() }, Instant::now());
            let (waiting, bell) = Default::default();
            Box::new(KeyQueue { address, waiting, has_changed: false, bell, runtime, tended_at })
        });
        let (is_combined, earlier) =
            (matches!(waiter.role, Role::Combined { .. }), queue.waiting.remove(ticket));
        // Redis has counted one who waits alone as it came.
        if has_permits {
            queue.follow(&program);
        }
        if earlier.is_none()
            && (has_permits || is_combined || queue.waiting.before(ticket).is_none())
        {
            queue.bell.notify_one();
        }
        queue.waiting.insert(ticket, cost, waiter);
        let (bell, runtime) = (Arc::clone(&queue.bell), queue.runtime);
        drop(stripe);
        if needs_driver {
            handle.spawn(Driver::new(&self.limit, key, bell).run());
        }
        runtime
    }

    /// Ends the queue if its driver has stopped, as on a runtime that nobody runs. Its waiters then join again.
    pub(super) fn end_if_untended(&self) {
        let _ended = self.limit.entries.with(self.address.hash, |entry| {
            entry.queue.take_if(|queue| queue.tended_at.elapsed() > 2 * LOOK_AGAIN)
        });
    }
}
