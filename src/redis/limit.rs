//! One limit in Redis, whatever the type of its keys: who answers a request, and in which order.
//!
//! First this process, from a lease or a remembered refusal. Then Redis. In an outage, the
//! fallback that the user chose.

use std::sync::Arc;

use tokio::runtime;

use super::{
    RedisError,
    fallback::Fallback,
    lease::Leases,
    link::Link,
    namespace::Namespace,
    order::{Address, Call, Demand, Op, Order, Receipt, Reply},
    program::{Branch, Program},
    queue::Queues,
};
use crate::{
    algorithm::{Level, Status},
    clock::TscClock,
    decision::Decision,
    denied::Denied,
    shards::Shards,
    table::KeyHash,
    units::{Nanos, Units},
    usage::Usage,
    wait::Outcome,
};

pub(crate) struct Limit {
    pub(super) link: Arc<Link>,
    pub(super) program: Program,
    pub(super) namespace: Namespace,
    pub(super) fallback: Fallback,
    pub(super) leases: Option<Leases<TscClock>>,
    pub(super) queues: Queues,
    pub(super) counts: Shards,
}

/// What a caller does if its cost does not fit at once.
#[derive(Clone, Copy)]
pub(super) enum Else {
    Reserve(Nanos),
    /// With zero, it is refused.
    Wait(Nanos),
}

impl Limit {
    /// The answer, counted, if it needs no round trip. Without `wants_status`, those of an admission
    /// may be anything.
    #[inline]
    pub(super) fn at_once(
        &self,
        key: KeyHash,
        program: &Program,
        cost: Units,
        max_wait: Nanos,
        wants_status: bool,
    ) -> Option<Decision> {
        let decision = match program.settles(cost) {
            Some(_) if wants_status && program.branch != Branch::Switch => return None,
            Some(verdict) => {
                if program.is_own {
                    self.queues.switch(key, program);
                }
                Decision::new(cost, verdict, program.idle())
            }
            None if program.is_own => return None,
            None => self.without_a_trip(key, cost, max_wait, wants_status)?,
        };
        self.count(&decision, false);
        Some(decision)
    }

    #[inline]
    pub(super) fn count(&self, decision: &Decision, delayed: bool) {
        if decision.cost > 0 {
            self.counts.record(decision.is_admitted(), delayed, decision.is_degraded());
        }
    }

    /// Decides a call that [`Limit::at_once`] could not, and waits in the queue if it must.
    pub(super) async fn decide(
        self: &Arc<Self>,
        address: &Address,
        cost: Units,
        max_wait: Nanos,
    ) -> Outcome {
        let arrival = self.queues.arrive(address, max_wait);
        let reply = self.ask(address, cost, arrival.ahead, Else::Wait(max_wait)).await;
        let outcome = match address.program.settles(cost) {
            None if reply.taken == 0 && max_wait != Nanos::ZERO => {
                Box::pin(self.wait(address, cost, arrival, reply)).await
            }
            settled => {
                let verdict = settled.unwrap_or_else(|| reply.verdict(Nanos::ZERO));
                Outcome { decision: reply.decision(cost, verdict), delayed: false }
            }
        };
        self.count(&outcome.decision, outcome.delayed);
        outcome
    }

    /// Reserves, and gives the decision with the reply that has its delay and receipt.
    pub(super) async fn reserve(
        self: &Arc<Self>,
        address: &Address,
        cost: Units,
        max_wait: Nanos,
    ) -> (Decision, Reply) {
        let max_wait = if address.program.rule().can_reserve() { max_wait } else { Nanos::ZERO };
        let reply = self.ask(address, cost, 0, Else::Reserve(max_wait)).await;
        let verdict = address.program.settles(cost).unwrap_or_else(|| reply.verdict(max_wait));
        let decision = reply.decision(cost, verdict);
        self.count(&decision, reply.receipt.is_some());
        (decision, reply)
    }

    async fn ask(
        self: &Arc<Self>,
        address: &Address,
        cost: Units,
        ahead: Units,
        or: Else,
    ) -> Reply {
        let max_wait = if let Else::Reserve(max_wait) = or { max_wait } else { Nanos::ZERO };
        let demand = Demand { max_wait, ahead, ..Demand::now(cost) };
        let reply = match &self.leases {
            _ if address.program.settles(cost).is_some() => self.run(address, Op::Look).await.0,
            Some(leases) if ahead == 0 && !address.program.is_own => {
                return Box::pin(self.renew(leases, address, demand, or)).await;
            }
            _ => self.run(address, Op::Take(demand)).await.0,
        };
        Reply { status: self.as_seen_here(address, ahead, reply.status), ..reply }
    }

    pub(super) async fn take_up_to(&self, address: &Address, most: Units) -> Units {
        let most = most.min(address.program.policy.limit());
        let leases = self.leases.as_ref().filter(|_| !address.program.is_own);
        let leased = leases.map_or(0, |leases| leases.spend_up_to(address.hash, most));
        let (taken, is_degraded) = match address.program.settles(most - leased) {
            Some(_) => (most, false),
            None => {
                let demand = Demand {
                    most: most - leased,
                    ahead: self.queues.ahead(address),
                    ..Demand::now(1)
                };
                let (reply, _) = self.run(address, Op::Take(demand)).await;
                (leased + reply.taken, reply.is_degraded)
            }
        };
        if most > 0 {
            self.counts.record(taken > 0, false, is_degraded);
        }
        taken
    }

    pub(super) async fn usage(&self, address: &Address) -> Result<Usage, RedisError> {
        let (reply, fault) = self.run(address, Op::Look).await;
        let status = self.as_seen_here(address, self.queues.look(address.hash), reply.status);
        let mut usage = Usage::new(address.program.policy, status, reply.paused_for);
        usage.waiting = self.queues.waiting(address.hash);
        fault.map_or(Ok(usage), Err)
    }

    /// The status in Redis, with this process's lease as available and with its queue as used.
    pub(super) fn as_seen_here(&self, address: &Address, ahead: Units, status: Status) -> Status {
        let leases = self.leases.as_ref().filter(|_| !address.program.is_own);
        match (leases.and_then(|leases| leases.spend(address.hash, 0)).unwrap_or(0), ahead) {
            (0, 0) => status,
            (leased, _) => {
                let level = with_leased(leased, status).level();
                let later = address.program.least_time_for(ahead);
                let remaining = level.remaining.saturating_sub(ahead);
                let more_in =
                    if remaining == 0 { level.more_in.plus(later) } else { level.more_in };
                status.with_level(Level {
                    remaining,
                    more_in,
                    reset_after: level.reset_after.plus(later),
                })
            }
        }
    }

    /// Runs an order that is no request, and tells all in this process whom it concerns.
    pub(super) async fn change(&self, address: &Address, op: Op) -> Result<Reply, RedisError> {
        let end_lease = || {
            if let (Some(leases), Op::Reset | Op::Pause(_)) = (&self.leases, op) {
                leases.take_below(address.hash, Units::MAX);
            }
        };
        end_lease();
        let (reply, fault) = self.run(address, op).await;
        // A renewal may have been on its way.
        end_lease();
        self.leases.as_ref().inspect(|leases| leases.forget(address.hash));
        self.queues.changed(address.hash);
        fault.map_or(Ok(reply), Err)
    }

    /// Returns whether the reservation is known to have been given back.
    pub(super) async fn cancel(&self, address: &Address, receipt: Receipt) -> bool {
        let op = Op::Withdraw(receipt);
        match receipt {
            Receipt::Fallback(_) => {
                self.fallback.run(&Order { address: address.clone(), op }).went()
            }
            Receipt::Redis { .. } => self.change(address, op).await.is_ok_and(|reply| reply.went()),
        }
    }

    pub(super) async fn correct(
        &self,
        address: &Address,
        decision: &Decision,
        actual: Units,
    ) -> Result<(), RedisError> {
        let Decision { verdict, cost, status: Status { at: stamp, rule, .. }, degraded } =
            *decision;
        let op = match verdict {
            Ok(()) if actual > cost => Op::ChargeMore(actual - cost),
            Ok(()) if actual < cost && !rule.is_switch() => {
                Op::Surplus { units: cost - actual, stamp }
            }
            _ => return Ok(()),
        };
        if !degraded {
            return self.change(address, op).await.map(drop);
        }
        // Redis has never heard of the charge.
        self.fallback.run(&Order { address: address.clone(), op });
        self.queues.changed(address.hash);
        Ok(())
    }

    /// Does it on a task of its own. With no runtime, it is not done.
    pub(super) fn change_later(self: &Arc<Self>, address: Address, op: Op) {
        if let Ok(runtime) = runtime::Handle::try_current() {
            let limit = Arc::clone(self);
            runtime.spawn(async move { limit.change(&address, op).await });
        }
    }

    /// The reply of Redis or else, with the reason, that of the fallback.
    pub(super) async fn run(&self, address: &Address, op: Op) -> (Reply, Option<RedisError>) {
        match self.run_in_redis(address, op).await {
            Ok(reply) => (reply, None),
            Err(fault) => (self.fallback.run(&Order { address: address.clone(), op }), Some(fault)),
        }
    }

    pub(super) async fn run_in_redis(
        &self,
        address: &Address,
        op: Op,
    ) -> Result<Reply, RedisError> {
        if address.program.branch == Branch::Switch {
            let never =
                address.program.settles(1).and_then(Result::err).map(|denied: Denied| denied.wait);
            return Ok(Reply::new(0, never.unwrap_or_default(), address.program.idle()));
        }
        let orders = vec![Order { address: address.clone(), op }];
        let call = Arc::new(Call { orders, is_joint: false });
        let reply = self.link.run(&call).await?[0];
        self.fallback.hear(&call.orders[0], &reply);
        Ok(reply)
    }

    /// Runs each order if the one before it went.
    pub(super) async fn run_in_turn(&self, orders: Vec<Order>) -> Vec<Reply> {
        let call = Arc::new(Call { orders, is_joint: false });
        if let Ok(replies) = self.link.run(&call).await {
            self.fallback.hear(&call.orders[replies.len() - 1], &replies[replies.len() - 1]);
            return replies;
        }
        let mut replies = Vec::new();
        for order in &call.orders {
            if replies.last().is_none_or(Reply::went) {
                replies.push(self.fallback.run(order));
            }
        }
        replies
    }
}

/// The status in Redis, with the units that this process has `leased` counted as available.
#[inline]
pub(super) fn with_leased(leased: Units, status: Status) -> Status {
    let level = status.level();
    let remaining = level.remaining.saturating_add(leased).min(status.rule.limit());
    status.with_level(Level { remaining, ..level })
}
