//! A caller's side of a key's queue: it arrives, stands in the queue, and waits for the driver's answer.

use std::{mem, process, sync::Arc, time::Duration};

use tokio::{
    runtime,
    sync::oneshot,
    time::{Instant, timeout, timeout_at},
};

use super::{
    driver::Driver,
    guards::{Arrival, PlaceInQueue},
    key_queue::{KeyQueue, RemoteAnswer, RemoteWaiter, WaiterKind},
    schedule::{LOOK_AGAIN, between},
};
use crate::{
    algorithm::LATE,
    answer::Decision,
    base::{Denied, Nanos, Ticket, Units},
    redis::{
        RemoteLimiter,
        entries::Stripe,
        order::{Address, Reply, Request, Ruling, Way},
    },
};

/// A waiter whose turn comes at its deadline hears of it a little later, so it stays this much longer.
const GRACE: Duration = Duration::from_millis(20);

/// A caller's access to the queue of one key, whether or not the key has one yet.
#[derive(Clone, Copy)]
pub(in crate::redis) struct Queueing<'a> {
    limiter: &'a Arc<RemoteLimiter>,
    address: &'a Address,
}

impl<'a> Queueing<'a> {
    pub(in crate::redis) fn new(limiter: &'a Arc<RemoteLimiter>, address: &'a Address) -> Self {
        Self { limiter, address }
    }

    /// Adds to a newcomer's `request` what waits before it in this process. Unless the cost is 0, the queue
    /// goes by the newcomer's policy from now on.
    pub(in crate::redis) fn behind_queue(self, request: Request) -> Request {
        self.behind_queue_in(&mut self.limiter.entries.lock(self.address.hash), request)
    }

    fn behind_queue_in(self, stripe: &mut Stripe, mut request: Request) -> Request {
        if matches!(request.way, Way::Take | Way::Peek) {
            request.leeway = stripe.timing.leeway(&self.address.program.rule);
        }
        let Some(entry) = stripe.entries.get_mut(&self.address.hash) else { return request };
        request.ahead = entry.queued();
        if entry.is_overcounted {
            request.queued.most = Some(request.ahead);
        }
        if let Some(queue) = &mut entry.queue
            && request.cost > 0
        {
            let program = &self.address.program;
            queue.follow(if program.is_own { program } else { &stripe.program });
        }
        request
    }

    /// As [`behind_queue`](Self::behind_queue). A newcomer who may come to wait also gets an [`Arrival`], and
    /// later newcomers count it as before them.
    pub(in crate::redis) fn arrive(self, request: Request) -> (Request, Option<Arrival<'a>>) {
        let Address { hash: key, program, .. } = self.address;
        let may_wait = request.way == Way::Join && program.settles(request.cost).is_none();
        if !may_wait {
            return (self.behind_queue(request), None);
        }
        let mut stripe = self.limiter.entries.lock(*key);
        let mut request = self.behind_queue_in(&mut stripe, request);
        if request.ahead == 0 {
            request.books_within = stripe.timing.booking_span(&program.rule, request.cost);
        }
        let now = self.limiter.now();
        let entry = stripe.entry(*key, now);
        if now < entry.backdate_until {
            request.late = LATE;
        }
        entry.arriving += u128::from(request.cost);
        (request, Some(Arrival::new(&self.limiter.entries, *key, request.cost)))
    }

    /// Waits in the queue, for a newcomer whose `first_reply` has told it to.
    pub(in crate::redis) async fn wait(
        self,
        arrival: Arrival<'_>,
        max_wait: Nanos,
        first_reply: &Reply,
    ) -> Ruling {
        let Arrival { cost, ticket, since, .. } = arrival;
        // Redis has judged the wait from when it was asked, and the turn takes a round trip to be heard of.
        let round_trip = self.limiter.entries.lock(self.address.hash).timing.round_trip();
        let deadline = since + max_wait.plus(round_trip).duration();
        let due = Instant::now() + first_reply.delay.min(Nanos::MAX_WAIT).duration();
        let mut arrival = Some(arrival);
        let decision = loop {
            let (answer, mut answered) = oneshot::channel();
            let waiter = RemoteWaiter { since, kind: WaiterKind::Alone { deadline, due, answer } };
            let driver_runtime = self.stand(ticket, cost, waiter);
            let _place = self.place_of(ticket);
            // The queue counts the cost now, so it is no longer arriving.
            drop(arrival.take());
            match timeout_at(deadline + GRACE, self.receive(&mut answered, driver_runtime)).await {
                Ok(Some(answer)) => break answer.ruling.decision,
                // The driver's runtime has stopped, so the waiter starts a new queue.
                Ok(None) => {}
                Err(_) => break self.timed_out(cost, since, first_reply),
            }
        };
        Ruling { decision, was_delayed: decision.is_admitted() }
    }

    /// The driver's answer, or `None` if the queue ends without one.
    async fn receive(
        self,
        answered: &mut oneshot::Receiver<RemoteAnswer>,
        driver_runtime: runtime::Id,
    ) -> Option<RemoteAnswer> {
        // Nobody may be running that other runtime any more, so the waiter keeps watch on the driver.
        while driver_runtime != runtime::Handle::current().id() {
            match timeout(LOOK_AGAIN, &mut *answered).await {
                Ok(answer) => return answer.ok(),
                Err(_) => self.end_if_driver_has_stopped(),
            }
        }
        answered.await.ok()
    }

    /// The refusal of a waiter that has had no answer by its deadline.
    fn timed_out(self, cost: Units, since: Instant, first_reply: &Reply) -> Decision {
        let status = first_reply.status.aged(between(since, Instant::now()));
        let denied = Denied::after(Nanos::saturating_from(GRACE));
        Reply { status, ..first_reply.clone() }.decision(&self.address.program, cost, Err(denied))
    }

    /// The guard that a waiter must have for as long as it [stands](Self::stand) in the queue.
    pub(in crate::redis) fn place_of(self, ticket: Ticket) -> PlaceInQueue<'a> {
        PlaceInQueue { entries: &self.limiter.entries, key: self.address.hash, ticket }
    }

    /// Puts `waiter` in the queue, in place of any with that `ticket`. If the key has no queue, it gets one,
    /// with a driver. Returns the runtime of the driver.
    pub(in crate::redis) fn stand(
        self,
        ticket: Ticket,
        cost: Units,
        waiter: RemoteWaiter,
    ) -> runtime::Id {
        let key = self.address.hash;
        let counts_permits = self.address.program.counts_permits();
        // Permits must be renewed whatever the caller's runtime does.
        let background = if counts_permits { self.limiter.background.runtime() } else { None };
        let runtime = background.unwrap_or_else(runtime::Handle::current);

        let mut stripe = self.limiter.entries.lock(key);
        let program = stripe.current(&self.address.program);
        let entry = stripe.entry(key, self.limiter.now());
        if let Some(inherited) = entry.queue.take_if(|queue| queue.process_id != process::id()) {
            // This process is a fork. The waiters and the permits are its parent's, and must not be woken here.
            mem::forget(inherited);
            entry.held = 0;
        }
        // The runtime of a driver that nobody waits for may no longer be run, so such a queue is replaced.
        entry.queue.take_if(|queue| queue.waiting.is_empty() && queue.runtime != runtime.id());
        let needs_driver = entry.queue.is_none();
        let queue = entry.queue.get_or_insert_with(|| {
            self.limiter.note_first_change();
            let address = Address { program: Arc::clone(&program), ..self.address.clone() };
            Box::new(KeyQueue::new(address, runtime.id()))
        });
        if counts_permits {
            // A request for permits has not arrived by `behind_queue`, which does this for others.
            queue.follow(&program);
        }

        let is_new = queue.waiting.remove(ticket).is_none();
        let is_first = queue.waiting.before(ticket).is_none();
        // Those ahead may all have booked turns, and then this waiter is the next to ask for.
        let may_be_next = is_first || !queue.booked.is_empty();
        // Redis has counted a lone waiter for a rate as it arrived, and has yet to hear of any other.
        let is_known_to_redis = !counts_permits && matches!(waiter.kind, WaiterKind::Alone { .. });
        if is_new && (may_be_next || !is_known_to_redis) {
            queue.wake_driver();
        }
        queue.waiting.insert(ticket, cost, waiter);
        let bell = Arc::clone(&queue.bell);
        let driver_runtime = queue.runtime;
        drop(stripe);

        if needs_driver {
            runtime.spawn(Driver::new(self.limiter, key, bell).run());
        }
        driver_runtime
    }

    /// Ends the queue if its driver has stopped, as on a runtime that nobody runs. Its waiters then start a
    /// new one.
    pub(in crate::redis) fn end_if_driver_has_stopped(self) {
        // Dropping the queue wakes its waiters, so that is done after the lock is released.
        let _ended = self.limiter.entries.with(self.address.hash, |entry| {
            entry.queue.take_if(|queue| queue.driven_at.elapsed() > 2 * LOOK_AGAIN)
        });
    }
}
