//! The task that moves one queue on.
//!
//! Each round trip takes the costs of as many waiters at the front as fit now, and renews the queue's place in
//! Redis. So it is also how the queue learns of a change.

use std::{pin::pin, sync::Arc};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    apply::apply,
    driven::{DrivenQueue, UnsentAnswer},
    key_queue::KeyQueue,
    round_trip::RoundTrip,
    schedule::Schedule,
};
use crate::{
    base::Units,
    redis::{
        RemoteLimiter,
        entries::Entry,
        order::{Address, RemoteOp, Reply},
    },
    table::KeyHash,
};

/// `Drop` owes the limiter the removal of the queue, whose waiters then start a new one.
pub(super) struct Driver {
    limiter: Arc<RemoteLimiter>,
    key: KeyHash,
    /// The bell of the queue that this driver was started for.
    bell: Arc<Notify>,
    schedule: Schedule,
    /// This is empty outside [`Driver::with_queue`], and is kept only for its memory.
    unsent: Vec<UnsentAnswer>,
}

impl Driver {
    pub(super) fn new(limiter: &Arc<RemoteLimiter>, key: KeyHash, bell: Arc<Notify>) -> Self {
        let limiter = Arc::clone(limiter);
        Self { limiter, key, bell, schedule: Schedule::new(), unsent: Vec::new() }
    }

    /// Makes round trips until the queue ends.
    pub(super) async fn run(mut self) {
        loop {
            // This clears the bell, since the plan takes account of all that it has rung for.
            pin!(self.bell.notified()).enable();
            let Some(trip) = self.with_queue(RoundTrip::plan) else { return };
            self.make(trip).await;
            if self.schedule.ask_at > Instant::now() {
                let _ = timeout_at(self.schedule.ask_at, self.bell.notified()).await;
            }
        }
    }

    async fn make(&mut self, trip: RoundTrip) {
        let replies = self.limiter.run_in_turn(&trip.address, &trip.ops()).await;
        let unused = match self.with_queue(|driven| apply(driven, &trip, &replies)) {
            Some(unused) => unused,
            // The queue has ended meanwhile, so nobody uses what was taken.
            None => replies.iter().map(|reply| reply.taken).fold(0, Units::saturating_add),
        };
        if unused > 0 {
            self.give_back(&trip.address, unused, &replies[replies.len() - 1]).await;
        }
    }

    /// Gives back `units` of the round trip that ended with the reply `last`.
    async fn give_back(&self, address: &Address, units: Units, last: &Reply) {
        // `unlimited` has recorded nothing, and the next round trip says how many permits are held.
        if address.program.rule.is_override() || address.program.counts_permits() {
            return;
        }
        let op = RemoteOp::Undo { units, charged_at: last.status.at };
        if last.is_degraded {
            self.limiter.fall_back(address, op);
        } else {
            self.limiter.run(address, op).await;
        }
    }

    /// Runs `work` under the queue's lock, and then sends the answers that it has made.
    ///
    /// It returns `None` if the key's queue is no longer this driver's. It also ends the queue, and returns
    /// `None`, if nobody waits or has a permit, and Redis knows that.
    fn with_queue<T>(&mut self, work: impl FnOnce(&mut DrivenQueue<'_>) -> T) -> Option<T> {
        let Self { limiter, key, bell, schedule, unsent } = self;
        let output = limiter.entries.with(*key, |entry| {
            let mut queue = take_queue(entry, bell)?;
            if queue.waiting.is_empty() && entry.held == 0 && !entry.is_overcounted {
                return None;
            }
            queue.driven_at = Instant::now();
            let output =
                work(&mut DrivenQueue { limiter, queue: &mut queue, entry, schedule, unsent });
            entry.queue = Some(queue);
            Some(output)
        });
        for UnsentAnswer { to, answer } in unsent.drain(..) {
            let _ = to.send(answer);
        }
        output.flatten()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Dropping the queue wakes its waiters, so that is done after the lock is released.
        let _ended = self.limiter.entries.with(self.key, |entry| take_queue(entry, &self.bell));
    }
}

/// Takes the queue out of `entry`, if it is the one with this `bell`.
fn take_queue(entry: &mut Entry, bell: &Arc<Notify>) -> Option<Box<KeyQueue>> {
    entry.queue.take_if(|queue| Arc::ptr_eq(&queue.bell, bell))
}
