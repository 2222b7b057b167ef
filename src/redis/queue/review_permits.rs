//! Judges those who wait for permits, when the front of their queue has found none.

use tokio::time::Instant;

use super::{driven::DrivenQueue, key_queue::WaiterKind};
use crate::{
    algorithm::RETRY,
    base::{Denied, Nanos, Reason, Ticket, Units},
    redis::order::Reply,
};

/// Nobody knows when a permit will come back. So this refuses only the waiters whose time is up, who have no
/// room to wait, or who can never be served.
///
/// `reply` was for the `refused` waiter, in the round trip that was `planned_at` that time.
pub(super) fn review_permits(
    driven: &mut DrivenQueue<'_>,
    refused: Ticket,
    reply: &Reply,
    planned_at: Instant,
    now: Instant,
) {
    driven.schedule.held_up_at = Some(now);
    let program = &driven.queue.address.program;
    let refused_cost = driven.queue.waiting.get(refused).map_or(Units::MAX, |waiter| waiter.cost);
    let denied = match reply.verdict(Nanos::ZERO) {
        Err(denied) if denied.wait != Nanos::NEVER => denied,
        _ => Denied::after(RETRY),
    };

    // These are the costs of those so far who go on waiting.
    let mut ahead: Units = 0;
    let mut refusals = Vec::new();
    for (ticket, waiter) in driven.queue.waiting.iter() {
        let WaiterKind::Alone { deadline, .. } = waiter.entry.kind else { continue };
        let is_hopeless =
            denied.reason() == Reason::Outage || program.settles(waiter.cost).is_some();
        // The reply says nothing of a waiter who has come since, or of a smaller cost with nobody ahead.
        let may_fit = waiter.entry.since > planned_at || (waiter.cost < refused_cost && ahead == 0);
        if is_hopeless {
            refusals.push((ticket, denied));
        } else if may_fit {
            driven.schedule.ask_at = now;
        } else if deadline <= now {
            refusals.push((ticket, denied));
        } else if waiter.cost > program.rule.max_waiting().saturating_sub(ahead) {
            refusals.push((ticket, denied.because(Reason::QueueFull)));
        } else {
            ahead += waiter.cost;
        }
    }
    for (ticket, denied) in refusals {
        driven.end_wait(ticket, reply, Err(denied));
    }
}
