//! One limit in Redis, as a part of a request on several. `request/coordinator` puts the parts together.

use std::{mem, sync::Arc};

use tokio::{sync::Notify, time::Instant};

use super::{
    RemoteLimit,
    local_first::Manner,
    order::{Origin, RemoteOp, Reply, Request, Way},
    queue::{PlaceInQueue, RemoteWaiter, WaiterKind, between},
};
use crate::{
    algorithm::{LATE, Rule},
    answer::Decision,
    base::{Nanos, Ticket, Units},
};

/// A limit, a cost, and what Redis has last answered about them.
pub(crate) struct RemoteClaim<'a> {
    /// The limit as the request has named it.
    named: &'a RemoteLimit,
    /// The same limit, under the policy that it has now.
    pub(super) current: RemoteLimit,
    pub(crate) cost: Units,
    pub(super) reply: Reply,
    /// The claim has this once its request waits.
    waiting: Option<WaitingSince>,
    /// The claim has this while it stands in the key's queue.
    place: Option<PlaceInQueue<'a>>,
}

/// A request's place in the order of arrival, and the time when it came.
#[derive(Clone, Copy)]
struct WaitingSince {
    ticket: Ticket,
    since: Instant,
}

/// Whether an order takes a cost that fits, or only finds out that it does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Look,
    Take,
}

impl<'a> RemoteClaim<'a> {
    /// A request may be kept for long, so this looks up the policy that the limiter has now.
    pub(crate) fn new(named: &'a RemoteLimit, cost: Units) -> Self {
        named.limiter.note_unleased("a request on several limits");
        let current = named.current();
        let reply = Reply::new(0, Nanos::ZERO, current.address.program.idle());
        Self { named, current, cost, reply, waiting: None, place: None }
    }

    /// Whether `other` is on the same key of the same server or cluster.
    pub(crate) fn shares_key_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.named.limiter.link, &other.named.limiter.link)
            && self.current.address.is_same_key(&other.current.address)
    }

    pub(crate) fn has_policy_of(&self, other: &Self) -> bool {
        self.current.address.program.policy == other.current.address.program.policy
    }

    /// Says about how long it is until the cost fits.
    pub(crate) fn wait(&self) -> Nanos {
        self.reply.delay
    }

    /// Says how long that would take if nobody else waited.
    pub(crate) fn least_wait(&self) -> Nanos {
        self.reply.delay_alone.min(self.reply.delay)
    }

    pub(crate) fn rule(&self) -> &Rule {
        &self.reply.status.rule
    }

    /// This limit's own verdict and status.
    pub(crate) fn decision(&self) -> Decision {
        let verdict = self.reply.verdict(Nanos::ZERO);
        self.reply.decision(&self.current.address.program, self.cost, verdict)
    }

    pub(crate) fn count(&self, decision: &Decision, was_delayed: bool) {
        self.current.limiter.count(decision, was_delayed);
    }

    /// Whether its cost has been recorded. Nothing is under `unlimited`.
    pub(crate) fn is_charged(&self) -> bool {
        self.reply.taken > 0 && !self.rule().is_override()
    }

    /// Gives back a cost that [is charged](Self::is_charged), as far as that is sure to admit nothing extra.
    pub(crate) async fn undo(&mut self) {
        let RemoteLimit { limiter, address } = &self.current;
        let op = RemoteOp::Undo { units: self.reply.taken, charged_at: self.reply.status.at };
        match self.reply.origin {
            Origin::Redis => self.reply = limiter.run(address, op).await.reply,
            Origin::Fallback => self.reply = limiter.amend(address, op),
            Origin::Copy(_) => self.undo_on_copy(),
        }
    }

    /// Has the key's copy answer, and says whether it could. It cannot for a request that waits.
    pub(super) fn ask_copy(&mut self, intent: Intent) -> bool {
        let program = &self.current.address.program;
        let manner = match intent {
            // A limit that is not asked for anything, or lets all pass, needs no answer from anybody.
            _ if program.settles(self.cost) == Some(Ok(()))
                && self.current.limiter.is_local_first =>
            {
                return true;
            }
            _ if self.waiting.is_some() => return false,
            Intent::Look => Manner::Peek,
            Intent::Take => Manner::Within(Nanos::ZERO),
        };
        let Some(reply) = self.current.ask_copy(self.cost, manner) else { return false };
        self.reply = reply;
        true
    }

    pub(super) fn is_refused_by_copy(&self) -> bool {
        // A request that waits may still have the reply with which it began to.
        self.waiting.is_none() && matches!(self.reply.origin, Origin::Copy(Err(_)))
    }

    /// Gives back what [`ask_copy`](Self::ask_copy) has taken.
    pub(super) fn undo_on_copy(&mut self) {
        let units = mem::take(&mut self.reply.taken);
        if let Some(status) = self.current.undo_on_copy(units, &self.reply.status) {
            self.reply.status = status;
        }
    }

    /// Makes the wait no shorter than those who are in the key's queue in this process will take. Redis may not
    /// have heard of them when it replied.
    pub(crate) fn count_own_queue(&mut self) {
        let RemoteLimit { limiter, address } = &self.current;
        let ahead = limiter.entries.with_queue(address.hash, |queue| queue.unpaid_units());
        if self.wait() != Nanos::ZERO && self.wait() != Nanos::NEVER {
            let behind = self.least_wait().plus(address.program.least_time_for(ahead.unwrap_or(0)));
            self.reply.delay = self.reply.delay.max(behind);
            if let Origin::Copy(Err(denied)) = &mut self.reply.origin {
                denied.wait = self.reply.delay;
            }
        }
    }

    /// From now on it asks as a waiter, which need not leave room for those who came later.
    pub(crate) fn begin_waiting(&mut self, ticket: Ticket, since: Instant) {
        self.waiting = Some(WaitingSince { ticket, since });
    }

    /// Takes or renews its place in the key's queue, for a request that will look again after `wait`. The
    /// queue rings the `bell` if that is too late.
    pub(crate) fn stand(&mut self, wait: Nanos, bell: &Arc<Notify>) {
        let Some(WaitingSince { ticket, since }) = self.waiting else { return };
        let now = Instant::now();
        let due = now + self.wait().duration();
        let kind =
            WaiterKind::Combined { due, alarm: now + wait.duration(), bell: Arc::clone(bell) };
        let queueing = self.current.queueing();
        queueing.end_if_driver_has_stopped();
        queueing.stand(ticket, self.cost, RemoteWaiter { since, kind });
        self.place.get_or_insert_with(|| self.named.queueing().place_of(ticket));
    }

    pub(crate) fn is_in_queue(&self) -> bool {
        self.place.is_some()
    }

    pub(crate) fn step_out(&mut self) {
        self.place = None;
    }

    /// Goes by the policy that the key's queue has now, or else its limiter.
    pub(crate) fn follow_policy(&mut self) {
        let RemoteLimit { limiter, address } = &mut self.current;
        let stripe = limiter.entries.lock(address.hash);
        let queue = stripe.entries.get(&address.hash).and_then(|entry| entry.queue.as_ref());
        address.program = match queue {
            Some(queue) => Arc::clone(&queue.address.program),
            None => stripe.current(&address.program),
        };
    }

    /// The operation with which the claim asks, as a newcomer or as a waiter.
    pub(super) fn op(&self, intent: Intent) -> RemoteOp {
        let Self { current, cost, .. } = self;
        if *cost == 0 {
            return RemoteOp::Look { most_queued: None };
        }
        let Some(WaitingSince { ticket, since }) = self.waiting else {
            let way = if intent == Intent::Take { Way::Take } else { Way::Peek };
            return RemoteOp::Request(current.queueing().behind_queue(Request::new(way, *cost)));
        };
        let way = if intent == Intent::Take { Way::Pass } else { Way::Preview };
        let entries = &current.limiter.entries;
        let ahead = entries
            .with_queue(current.address.hash, |queue| queue.unpaid_units_before(ticket))
            .unwrap_or(0);
        let age = between(since, Instant::now());
        RemoteOp::Request(Request { ahead, age, late: age.min(LATE), ..Request::new(way, *cost) })
    }
}
