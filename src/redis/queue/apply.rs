//! Applies the replies of a round trip: it admits those who were charged, and chooses when to ask again.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    driven::DrivenQueue,
    key_queue::{KeyQueue, WaiterKind},
    review_permits::review_permits,
    review_rates::review_rates,
    round_trip::RoundTrip,
    schedule::{HELD_UP, LOOK_AGAIN, RENEW, sleep_while_held_up},
};
use crate::{
    algorithm::LATE,
    base::{Nanos, Ticket, Units},
    redis::{order::Reply, script::MAX_ORDERS},
};

/// Returns the units that were taken for waiters who have left meanwhile, and that no other waiter needs.
pub(super) fn apply(driven: &mut DrivenQueue<'_>, trip: &RoundTrip, replies: &[Reply]) -> Units {
    let now = Instant::now();
    // All requests before the last one have fitted, so only its reply says what holds the queue up.
    let last = &replies[replies.len() - 1];
    let last_waiter = trip.requests[replies.len() - 1].takes_for;
    driven.queue.is_correcting = false;
    driven.schedule.ask_at = now;
    driven.schedule.batch_size = (2 * replies.len()).min(MAX_ORDERS);

    let unclaimed = admit_charged(driven, trip, replies);
    let unused = pass_on(driven, unclaimed, last);
    let is_empty = driven.queue.waiting.is_empty();
    if last.is_degraded && is_empty {
        // In an outage there is nobody to tell, so the queue may end.
        driven.entry.is_overcounted = false;
    }
    let is_paused = last.paused_for != Nanos::ZERO;
    if is_paused && !driven.schedule.was_paused {
        driven.schedule.must_review_all = true;
    }
    driven.schedule.was_paused = is_paused;

    let is_held_up = last.taken == 0;
    if driven.queue.address.program.counts_permits() && (is_held_up || is_empty) {
        if unused > 0 {
            // The next round trip gives these permits back, so it goes at once.
            driven.entry.is_overcounted = true;
        } else if is_empty && !last.is_degraded {
            driven.schedule.ask_at = now + RENEW;
        } else {
            driven.schedule.ask_at = now + sleep_while_held_up(driven.queue);
        }
        if is_held_up && let Some(refused) = last_waiter {
            review_permits(driven, refused, last, trip.planned_at, now);
        }
    } else if is_held_up {
        driven.schedule.ask_at = now + sleep_for_rate(driven.queue, last_waiter, last);
        review_rates(driven, last_waiter, last, now);
    }
    unused
}

/// Admits the waiters whose costs were taken. It returns the units of those who have left meanwhile.
fn admit_charged(driven: &mut DrivenQueue<'_>, trip: &RoundTrip, replies: &[Reply]) -> Units {
    let mut unclaimed = 0;
    for (request, reply) in trip.requests.iter().zip(replies) {
        if let Some(ticket) = request.takes_for
            && reply.taken > 0
        {
            driven.entry.backdate_until = driven.limiter.now().plus(LATE);
            if driven.queue.waiting.get(ticket).is_some() {
                driven.end_wait(ticket, reply, Ok(()));
            } else {
                unclaimed += reply.taken;
            }
        }
    }
    unclaimed
}

/// Admits waiters from the front with `units` that are already paid for, and returns what is left of those.
fn pass_on(driven: &mut DrivenQueue<'_>, mut units: Units, reply: &Reply) -> Units {
    while let Some((ticket, first)) = driven.queue.waiting.first()
        && first.cost <= units
        && matches!(first.entry.kind, WaiterKind::Alone { .. })
    {
        units -= first.cost;
        // Redis still counts this waiter.
        driven.entry.is_overcounted = true;
        driven.end_wait(ticket, reply, Ok(()));
    }
    units
}

/// How long to sleep after a `reply` that took nothing. It was for the `refused` waiter, or else it only kept
/// the queue's place.
fn sleep_for_rate(queue: &KeyQueue, refused: Option<Ticket>, reply: &Reply) -> Duration {
    let delay_alone = reply.delay_alone.min(Nanos::MAX_WAIT).duration();
    let sleep = if refused.is_none() {
        // The first waiter charges itself, and gets the time to do that.
        delay_alone + HELD_UP
    } else if delay_alone.is_zero() {
        // Only other waiters stand in the way.
        reply.delay.duration().min(sleep_while_held_up(queue))
    } else {
        delay_alone
    };
    sleep.min(LOOK_AGAIN)
}
