//! Plans what a driver asks of Redis next.

use std::mem;

use tokio::{sync::oneshot, time::Instant};

use super::{
    driven::DrivenQueue,
    key_queue::{KeyQueue, RemoteWaiter, WaiterKind},
    schedule::{LOOK_AGAIN, between},
};
use crate::{
    algorithm::LATE,
    base::{Ticket, Units},
    redis::{
        order::{Address, QueueBounds, RemoteOp, Request, Way},
        script::MAX_ORDERS,
    },
    wait::line::InLine,
};

/// The requests of one round trip. Each runs only if the one before it has fitted.
pub(super) struct RoundTrip {
    pub(super) address: Address,
    /// There is at least one request.
    pub(super) requests: Vec<PlannedRequest>,
    pub(super) planned_at: Instant,
    /// Dropping these tells those who have asked for a round trip that it has ended.
    _listeners: Vec<oneshot::Sender<()>>,
}

pub(super) struct PlannedRequest {
    request: Request,
    /// The waiter whose cost the request takes. There is none if it only keeps the queue's place in Redis.
    pub(super) takes_for: Option<Ticket>,
}

impl RoundTrip {
    pub(super) fn plan(driven: &mut DrivenQueue<'_>) -> Self {
        let DrivenQueue { queue, entry, schedule, .. } = driven;
        let now = Instant::now();
        let most_queued = entry.queued().saturating_add(queue.waiting.units());
        for ticket in overslept_waiters(queue, now) {
            // The waiter stands in the queue again if it is ever polled.
            queue.waiting.remove(ticket);
            entry.is_overcounted = true;
        }

        let mut requests = turns(queue, schedule.batch_size, now);
        // The queue's place in Redis is that of its first waiter, so that one must be spoken for.
        let starts_with_first = requests.first().is_some_and(|first| first.request.ahead == 0);
        if !starts_with_first {
            requests.insert(0, keeping_place(queue, now));
        }

        queue.is_correcting = mem::take(&mut entry.is_overcounted);
        requests[0].request.queued = QueueBounds {
            least: queue.waiting.units(),
            most: queue.is_correcting.then_some(most_queued),
        };
        if queue.address.program.counts_permits() {
            state_permits_held(&mut requests, entry.held);
        }
        // A change that comes during the round trip sets the flag again, and wakes the driver.
        schedule.must_review_all |= mem::take(&mut queue.has_changed);
        Self {
            address: queue.address.clone(),
            requests,
            planned_at: now,
            _listeners: mem::take(&mut queue.listeners),
        }
    }

    pub(super) fn ops(&self) -> Vec<RemoteOp> {
        self.requests.iter().map(|planned| RemoteOp::Request(planned.request)).collect()
    }
}

/// The waiters near the front who have other limits too, and should have looked again long ago.
fn overslept_waiters(queue: &KeyQueue, now: Instant) -> Vec<Ticket> {
    let mut tickets = Vec::new();
    for (ticket, waiter) in queue.waiting.iter().take(MAX_ORDERS) {
        if let WaiterKind::Combined { alarm, .. } = waiter.entry.kind
            && alarm + LOOK_AGAIN < now
        {
            tickets.push(ticket);
        }
    }
    tickets
}

/// Requests for up to `count` waiters from the front. A waiter with other limits too is passed over, and
/// those behind it leave room for it.
fn turns(queue: &KeyQueue, count: usize, now: Instant) -> Vec<PlannedRequest> {
    let mut requests = Vec::new();
    let mut passed_over: Units = 0;
    // One order is left for `keeping_place`.
    for (ticket, waiter) in queue.waiting.iter().take(MAX_ORDERS - 1) {
        match waiter.entry.kind {
            WaiterKind::Combined { .. } => passed_over = passed_over.saturating_add(waiter.cost),
            WaiterKind::Alone { .. } if requests.len() < count => {
                let request = Request { ahead: passed_over, ..request_of(waiter, Way::Turn, now) };
                requests.push(PlannedRequest { request, takes_for: Some(ticket) });
            }
            WaiterKind::Alone { .. } => break,
        }
    }
    requests
}

/// A request that takes nothing, and only tells Redis of the first waiter, or that there is none.
fn keeping_place(queue: &KeyQueue, now: Instant) -> PlannedRequest {
    let request = match queue.waiting.first() {
        Some((_, first)) => request_of(first, Way::Stand, now),
        None => Request::new(Way::Stand, 0),
    };
    PlannedRequest { request, takes_for: None }
}

fn request_of(waiter: &InLine<RemoteWaiter>, way: Way, now: Instant) -> Request {
    let age = between(waiter.entry.since, now);
    Request { age, late: age.min(LATE), ..Request::new(way, waiter.cost) }
}

/// Makes each request say how many permits this process has. A request runs only if all before it have taken
/// theirs, so it counts those too.
fn state_permits_held(requests: &mut [PlannedRequest], mut held: Units) {
    for PlannedRequest { request, .. } in requests {
        request.held = held;
        held += request.cost;
    }
}
