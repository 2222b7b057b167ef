//! Permits in Redis.
//!
//! Every request for a permit goes through the key's queue, whose driver runs for as long as any permit is
//! held. So only one call is under way for a key, and each can tell Redis exactly how many this process has.

use std::sync::Arc;

use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use super::{
    RemoteLimiter,
    order::{Address, Ruling},
    queue::{Queueing, RemoteAnswer, RemoteWaiter, WaiterKind},
};
use crate::{
    answer::Decision,
    base::{Nanos, Ticket, Units},
    table::KeyHash,
};

/// Decides and counts a request for `cost` permits. The answer has a permit if the request has passed.
pub(super) async fn borrow(
    limiter: &Arc<RemoteLimiter>,
    address: &Address,
    cost: Units,
    max_wait: Nanos,
) -> RemoteAnswer {
    let answer = match address.program.settles(cost) {
        None => ask_driver(Queueing::new(limiter, address), cost, max_wait).await,
        Some(verdict) => {
            let decision = Decision::new(cost, verdict, address.program.idle());
            // Only a request for no permits passes without Redis.
            let permit = verdict.is_ok().then(|| limiter.permit(address.hash, 0, false));
            RemoteAnswer { ruling: Ruling::without_delay(decision), permit }
        }
    };
    limiter.count(&answer.ruling.decision, answer.ruling.was_delayed);
    answer
}

/// Stands in the queue until its driver answers. The driver also sees to the deadline.
async fn ask_driver(queueing: Queueing<'_>, cost: Units, max_wait: Nanos) -> RemoteAnswer {
    let since = Instant::now();
    loop {
        let ticket = Ticket::draw();
        let (answer, answered) = oneshot::channel();
        let _place = queueing.place_of(ticket);
        let kind = WaiterKind::Alone { deadline: since + max_wait.duration(), due: since, answer };
        queueing.stand(ticket, cost, RemoteWaiter { since, kind });
        // If the queue ends with no answer, the request starts a new one.
        if let Ok(answer) = answered.await {
            return answer;
        }
    }
}

/// Waits until Redis has been told of all permits that were dropped before this call, and of all waiters who
/// have left. It waits no longer than the client's timeout.
///
/// It must not tell Redis itself. Its number could overtake a newer one from the driver, or the other way
/// round, and Redis would then count too few permits.
pub(super) async fn wait_until_drops_are_told(limiter: &RemoteLimiter, key: KeyHash) {
    let round_trip = limiter.entries.with(key, |entry| {
        let queue = entry.queue.as_mut()?;
        if entry.is_overcounted || queue.is_correcting {
            Some(queue.ask_for_round_trip())
        } else {
            None
        }
    });
    if let Some(round_trip) = round_trip.flatten() {
        let _ = timeout(limiter.link.timeout(), round_trip).await;
    }
}
