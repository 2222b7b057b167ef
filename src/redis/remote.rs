//! The operations on one key in Redis. Each is an order or two, and a count.

use std::sync::Arc;

use super::{
    RedisError, RemoteLimiter,
    order::{Address, RemoteOp, RemoteReceipt, Reply, Request, Way},
    queue::Arrival,
};
use crate::{
    algorithm::Status,
    answer::{Counted, Decision, Usage},
    base::{Denied, Nanos, Units},
    policy::Policy,
    redis::order::Ruling,
};

/// One key's limit. It keeps its limiter alive.
#[derive(Clone)]
pub(crate) struct RemoteLimit {
    pub(super) limit: Arc<RemoteLimiter>,
    pub(super) address: Address,
}

impl RemoteLimit {
    /// Decides and counts a request, and waits in the queue if it must.
    pub(crate) async fn decide(&self, cost: Units, max_wait: Nanos) -> Ruling {
        if let Some(decision) = self.at_once(cost, max_wait) {
            return Ruling { decision, was_delayed: false };
        }
        let way = if max_wait == Nanos::ZERO { Way::Take } else { Way::Join };
        let (reply, arrival) = self.ask(Request { max_wait, ..Request::new(way, cost) }).await;
        let ruling = match self.decision(cost, max_wait, &reply) {
            decision if decision.is_admitted() && reply.taken == 0 && cost > 0 => {
                Box::pin(self.wait(arrival, max_wait, &reply)).await
            }
            decision => Ruling { decision, was_delayed: false },
        };
        self.limit.count(&ruling.decision, ruling.was_delayed);
        ruling
    }

    /// This limit under the policy that its limiter has now, unless it has its own.
    pub(crate) fn current(&self) -> Self {
        let program = self.limit.entries.lock(self.address.hash).current(&self.address.program);
        Self {
            limit: Arc::clone(&self.limit),
            address: Address { program, ..self.address.clone() },
        }
    }

    /// The same key under a `policy` of its own, which its limiter has accepted.
    pub(crate) fn with_policy(mut self, policy: Policy) -> Self {
        self.address.program = self.limit.own_program(&self.address.program, policy);
        self
    }

    /// Gives those who wait for the key the policy of [`RemoteLimit::with_policy`], so that they need not
    /// wait for a decision on it.
    pub(crate) fn tell_of_own_policy(&self) {
        self.limit.entries.with(self.address.hash, |entry| {
            if let Some(queue) = &mut entry.queue {
                queue.follow(&self.address.program);
            }
        });
    }

    /// The decision, if it needs no round trip.
    fn at_once(&self, cost: Units, max_wait: Nanos) -> Option<Decision> {
        if self.address.program.is_own {
            return None;
        }
        self.limit.at_once(self.address.hash, cost, max_wait)
    }

    /// Gives the delay too, and what it takes to cancel.
    pub(crate) async fn reserve(
        &self,
        cost: Units,
        max_wait: Nanos,
    ) -> (Decision, Nanos, Option<RemoteReceipt>) {
        if let Some(decision) = self.at_once(cost, max_wait) {
            return (decision, Nanos::ZERO, None);
        }
        let can_reserve = self.address.program.rule.can_reserve();
        let (way, max_wait) =
            if can_reserve { (Way::Reserve, max_wait) } else { (Way::Take, Nanos::ZERO) };
        let (reply, _) = self.ask(Request { max_wait, ..Request::new(way, cost) }).await;
        let decision = self.decision(cost, max_wait, &reply);
        self.limit.count(&decision, reply.receipt.is_some());
        (decision, reply.delay, reply.receipt)
    }

    pub(crate) async fn take_up_to(&self, most: Units) -> Units {
        let leased = self.with_lease(|lease, now| lease.spend_up_to(most, now)).unwrap_or(0);
        let (mut taken, mut is_degraded) = (leased, false);
        if leased < most {
            let (request, _) =
                self.arrive(Request { most: most - leased, ..Request::new(Way::Take, 1) });
            let (reply, _) = self.limit.run(&self.address, RemoteOp::Request(request)).await;
            (taken, is_degraded) = (
                if reply.taken > 0 && reply.status.rule.is_switch() {
                    most
                } else {
                    leased + reply.taken
                },
                reply.is_degraded,
            );
        }
        if most > 0 {
            self.limit.counts.record(Counted::of(taken > 0, false), is_degraded);
        }
        taken
    }

    /// A newcomer's request. A key that leases asks for a lease first.
    async fn ask(&self, request: Request) -> (Reply, Arrival<'_>) {
        if request.cost == 0 {
            return (self.look().await.0, self.arrive(request).1);
        } else if self.address.program.settles(request.cost).is_none()
            && self.with_lease(|_, _| ()).is_some()
        {
            let reply = Box::pin(self.renew(request.cost)).await;
            if reply.taken > 0 || request.way == Way::Take {
                return (reply, self.arrive(Request::new(Way::Take, 0)).1);
            }
        }
        let (request, mut arrival) = self.arrive(request);
        let (reply, _) = self.limit.run(&self.address, RemoteOp::Request(request)).await;
        arrival.is_in_doubt = false;
        (reply, arrival)
    }

    /// A key that leases remembers a refusal.
    fn decision(&self, cost: Units, max_wait: Nanos, reply: &Reply) -> Decision {
        let decision = reply.decision(&self.address.program, cost, reply.verdict(max_wait));
        if !decision.is_admitted() && !decision.is_degraded() {
            self.with_lease(|lease, now| lease.remember(decision, max_wait, now));
        }
        decision
    }

    async fn look(&self) -> (Reply, Option<RedisError>) {
        let queued = self.arrive(Request::default()).0.queued;
        let (reply, fault) = self.limit.run(&self.address, RemoteOp::Look(queued.1)).await;
        let status = self.with_lease(|lease, now| lease.added_to(reply.status, now));
        (Reply { status: status.unwrap_or(reply.status), ..reply }, fault)
    }

    pub(crate) async fn usage(&self) -> Result<Usage, RedisError> {
        let (reply, fault) = self.look().await;
        let policy = reply.own_policy().unwrap_or(self.address.program.policy);
        let mut usage = Usage::new(policy, reply.status, reply.paused_for);
        usage.waiting = self.limit.waiting(self.address.hash);
        fault.map_or(Ok(usage), Err)
    }

    /// Returns how long until the debt is cleared.
    pub(crate) async fn charge(&self, cost: Units) -> Result<Nanos, RedisError> {
        Ok(self.change(RemoteOp::Charge(cost)).await?.delay)
    }

    pub(crate) async fn refund(&self, units: Units) -> Result<(), RedisError> {
        self.change(RemoteOp::Refund(units)).await.map(drop)
    }

    pub(crate) async fn pause(&self, span: Nanos) -> Result<(), RedisError> {
        match &self.address.program {
            _ if span == Nanos::ZERO => Ok(()),
            program if program.has_keys() => self.change(RemoteOp::Pause(span)).await.map(drop),
            program => Err(RedisError::invalid(format!(
                "a limiter that has only been `{}` keeps nothing in Redis, so it has no pause",
                program.policy
            ))),
        }
    }

    pub(crate) async fn reset(&self) -> Result<(), RedisError> {
        self.limit.fallback.reset(self.address.hash);
        self.change(RemoteOp::Reset).await.map(drop)
    }

    /// Returns whether the reservation is known to have been given back.
    pub(crate) async fn cancel(&self, receipt: RemoteReceipt) -> bool {
        let reply = match receipt {
            RemoteReceipt::Fallback(_) => {
                Ok(self.limit.fall_back(&self.address, RemoteOp::Cancel(receipt)))
            }
            RemoteReceipt::Redis { .. } => self.change(RemoteOp::Cancel(receipt)).await,
        };
        reply.is_ok_and(|reply| reply.taken > 0)
    }

    pub(crate) async fn correct(
        &self,
        decision: &Decision,
        actual: Units,
    ) -> Result<(), RedisError> {
        let Decision { verdict, cost, status: Status { at, rule, .. }, degraded } = *decision;
        let op = match verdict {
            Ok(()) if actual > cost && rule.is_switch() => RemoteOp::UnlimitedExcess(actual - cost),
            Ok(()) if actual > cost => RemoteOp::Excess(actual - cost),
            Ok(()) if actual < cost && !rule.is_switch() => RemoteOp::Surplus(cost - actual, at),
            Ok(()) | Err(Denied { .. }) => return Ok(()),
        };
        if !degraded {
            return self.change(op).await.map(drop);
        }
        // Redis has never heard of the charge.
        self.limit.fall_back(&self.address, op);
        self.tell(op);
        Ok(())
    }

    #[cfg(feature = "tower")]
    pub(crate) fn counts_permits(&self) -> bool {
        self.address.program.counts_permits()
    }

    pub(crate) fn waiting(&self) -> usize {
        self.limit.waiting(self.address.hash)
    }

    /// Corrects in the background. The client's `last_error` has any failure.
    #[cfg(feature = "tower")]
    pub(crate) fn correct_later(
        self,
        runtime: Option<&tokio::runtime::Handle>,
        decision: Decision,
        actual: Units,
    ) {
        let link = Arc::clone(&self.limit.link);
        link.finish(runtime, async move { _ = self.correct(&decision, actual).await });
    }

    /// Runs an order that is no request.
    pub(super) async fn change(&self, op: RemoteOp) -> Result<Reply, RedisError> {
        if matches!(op, RemoteOp::Reset | RemoteOp::Pause(_)) {
            self.tell(op);
        }
        let (reply, fault) = self.limit.run(&self.address, op).await;
        // A renewal may have been on its way.
        self.tell(op);
        fault.map_or(Ok(reply), Err)
    }

    /// Tells the key's lease and its queue of a change.
    fn tell(&self, op: RemoteOp) {
        self.limit.entries.with(self.address.hash, |entry| {
            match (&mut entry.lease, op) {
                (Some(lease), RemoteOp::Reset) => lease.forget(self.limit.now()),
                (Some(lease), RemoteOp::Pause(_)) => lease.end(self.limit.now()),
                (Some(lease), _) => lease.refusal = None,
                (None, _) => {}
            }
            entry.queue.as_mut().map(|queue| queue.change())
        });
    }
}
