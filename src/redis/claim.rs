//! One limit in Redis, as a part of a request on several. `request/coordinator` puts the parts together.

use std::sync::Arc;

use tokio::{sync::Notify, time::Instant};

use super::{
    RemoteLimit,
    order::{RemoteOp, Reply, Request, Way},
    queue::{RemoteWaiter, Role, Standing, between},
    script::MAX_ORDERS,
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
    current: RemoteLimit,
    pub(crate) cost: Units,
    reply: Reply,
    /// Once the request waits, its place in the order of arrival and the time when it came.
    arrival: Option<(Ticket, Instant)>,
    standing: Option<Standing<'a>>,
}

/// Whether an order takes a cost that fits, or only finds out that it does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Look,
    Take,
}

impl<'a> RemoteClaim<'a> {
    /// A request may be kept for long, so this looks up the policy that the limiter has now.
    pub(crate) fn new(named: &'a RemoteLimit, cost: Units) -> Self {
        let current = named.current();
        let reply = Reply::new(0, Nanos::ZERO, current.address.program.idle());
        Self { named, current, cost, reply, arrival: None, standing: None }
    }

    /// Whether `other` is the same key of the same server or cluster.
    pub(crate) fn is_on(&self, other: &RemoteLimit) -> bool {
        Arc::ptr_eq(&self.named.limit.link, &other.limit.link)
            && self.current.address.is_same_key(&other.current().address)
    }

    pub(crate) fn has_policy_of(&self, other: &RemoteLimit) -> bool {
        self.current.address.program.policy == other.current().address.program.policy
    }

    /// About how long until the cost fits.
    pub(crate) fn wait(&self) -> Nanos {
        self.reply.delay
    }

    /// How long that would take if nobody else waited.
    pub(crate) fn least_wait(&self) -> Nanos {
        self.reply.least.min(self.reply.delay)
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
        self.current.limit.count(decision, was_delayed);
    }

    /// Gives back what was taken, as far as that is sure to admit nothing extra.
    pub(crate) async fn undo(&mut self) {
        // Nothing was recorded under `unlimited`.
        if self.reply.taken == 0 || self.rule().is_switch() {
            return;
        }
        let RemoteLimit { limit, address } = &self.current;
        let op = RemoteOp::Undo(self.reply.taken, self.reply.status.at);
        self.reply = if self.reply.is_degraded {
            limit.fall_back(address, op)
        } else {
            limit.run(address, op).await.0
        };
    }

    /// From now on it asks as a waiter, which need not leave room for those who came later.
    pub(crate) fn begin_waiting(&mut self, ticket: Ticket, since: Instant) {
        self.arrival = Some((ticket, since));
    }

    /// Takes or renews its place in the key's queue, for a request that will look again after `wait`. The
    /// queue rings the `bell` if that is too late.
    pub(crate) fn stand(&mut self, wait: Nanos, bell: &Arc<Notify>) {
        let Some((ticket, since)) = self.arrival else { return };
        let now = Instant::now();
        let due = now + self.wait().duration();
        let role = Role::Combined { due, alarm: now + wait.duration(), bell: Arc::clone(bell) };
        self.current.end_if_untended();
        self.current.stand(ticket, self.cost, RemoteWaiter { since, role });
        self.standing.get_or_insert_with(|| self.named.standing(ticket));
    }

    pub(crate) fn is_standing(&self) -> bool {
        self.standing.is_some()
    }

    pub(crate) fn step_out(&mut self) {
        self.standing = None;
    }

    /// Goes by the policy that the key's queue has now, or else its limiter.
    pub(crate) fn follow_policy(&mut self) {
        let RemoteLimit { limit, address } = &mut self.current;
        let stripe = limit.entries.lock(address.hash);
        let queue = stripe.entries.get(&address.hash).and_then(|entry| entry.queue.as_ref());
        address.program = match queue {
            Some(queue) => Arc::clone(&queue.address.program),
            None => stripe.current(&address.program),
        };
    }

    fn op(&self, intent: Intent) -> RemoteOp {
        let Self { current, cost, .. } = self;
        if *cost == 0 {
            return RemoteOp::Look(None);
        }
        let Some((ticket, since)) = self.arrival else {
            let way = if intent == Intent::Take { Way::Take } else { Way::Peek };
            return RemoteOp::Request(current.arrive(Request::new(way, *cost)).0);
        };
        let way = if intent == Intent::Take { Way::Pass } else { Way::Preview };
        let ahead = current.limit.entries.with(current.address.hash, |entry| {
            entry.queue.as_ref().map_or(0, |queue| queue.waiting.units_before(ticket))
        });
        let age = between(since, Instant::now());
        let (ahead, late) = (ahead.unwrap_or(0), age.min(LATE));
        RemoteOp::Request(Request { ahead, age, late, ..Request::new(way, *cost) })
    }
}

/// The claims of a bundle have turned out to lie on several servers, so none was asked. The client knows
/// that now, and will bundle them apart.
pub(crate) struct MustSplit;

/// Claims that one script can take together: all or none, in one round trip. There is at least one.
pub(crate) struct Bundle<'b, 'a>(Vec<&'b mut RemoteClaim<'a>>);

impl<'b, 'a> Bundle<'b, 'a> {
    /// Puts `claims` in as few bundles as it can.
    pub(crate) fn all_of(claims: &'b mut [RemoteClaim<'a>]) -> Vec<Self> {
        let mut bundles = Vec::<Self>::new();
        for claim in claims {
            match bundles.iter_mut().find(|bundle| bundle.has_room_for(&claim.current)) {
                Some(bundle) => bundle.0.push(claim),
                None => bundles.push(Self(vec![claim])),
            }
        }
        bundles
    }

    fn has_room_for(&self, other: &RemoteLimit) -> bool {
        let first = &self.0[0].current;
        let link = &first.limit.link;
        let is_one_server = Arc::ptr_eq(link, &other.limit.link) && !link.is_sharded();
        let both_are_stored = first.address.program.has_keys() && other.address.program.has_keys();
        is_one_server && both_are_stored && self.0.len() < MAX_ORDERS
    }

    /// Whether all its costs have fitted when it last asked.
    pub(crate) fn fits(&self) -> bool {
        self.0.iter().all(|claim| claim.wait() == Nanos::ZERO)
    }

    pub(crate) async fn look(&mut self) -> Result<(), MustSplit> {
        self.ask(Intent::Look).await
    }

    pub(crate) async fn take(&mut self) -> Result<(), MustSplit> {
        self.ask(Intent::Take).await
    }

    async fn ask(&mut self, intent: Intent) -> Result<(), MustSplit> {
        if let [claim] = &mut *self.0 {
            claim.reply = claim.current.limit.run(&claim.current.address, claim.op(intent)).await.0;
            return Ok(());
        }
        let order =
            |it: &&mut RemoteClaim<'_>| it.current.limit.order(&it.current.address, it.op(intent));
        let orders = self.0.iter().map(order).collect();
        match self.0[0].current.limit.link.run(orders, true).await {
            Ok(replies) => {
                for (claim, reply) in self.0.iter_mut().zip(replies) {
                    claim.current.limit.hear(claim.current.address.hash, &reply);
                    claim.reply = reply;
                }
            }
            Err(error) if error.is_split => return Err(MustSplit),
            Err(_) => {
                // In an outage, no script sees to it that all are taken or none.
                self.ask_the_fallback(Intent::Look);
                if intent == Intent::Take && self.fits() {
                    self.ask_the_fallback(Intent::Take);
                }
            }
        }
        Ok(())
    }

    fn ask_the_fallback(&mut self, intent: Intent) {
        for claim in &mut self.0 {
            claim.reply = claim.current.limit.fall_back(&claim.current.address, claim.op(intent));
        }
    }
}
