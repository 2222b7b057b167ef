//! One key's limit as an owned value, and requests to several such at once.

use std::{
    hash::{BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use futures_util::future::join_all;
use tokio::sync::OwnedMutexGuard;

use super::{
    limit::Limit,
    order::{Address, Call, Demand, Op, Order, Reply},
    script::MAX_ORDERS,
};
use crate::{
    decision::Decision,
    denied::Denied,
    table::KeyHash,
    units::{Nanos, Units},
    wait::{Claim, Outcome},
};

/// It keeps its limiter alive.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(super) limit: Arc<Limit>,
    pub(super) address: Address,
}

impl Remote {
    pub(crate) fn shares_limit(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.limit.link, &other.limit.link) && self.address.name == other.address.name
    }

    /// Decides and counts a request to this limit alone.
    pub(crate) async fn decide(&self, cost: Units, max_wait: Nanos) -> Outcome {
        let Self { limit, address } = self;
        match limit.at_once(address.hash, &address.program, cost, max_wait, true) {
            Some(decision) => Outcome { decision, delayed: false },
            None => limit.decide(address, cost, max_wait).await,
        }
    }

    /// For a call that `at_once` could not decide. If it may not sleep, it reserves.
    #[cfg(feature = "tower")]
    pub(crate) async fn ask(self, cost: Units, max_wait: Nanos, may_sleep: bool) -> Outcome {
        if may_sleep {
            return self.limit.decide(&self.address, cost, max_wait).await;
        }
        let (decision, reply) = self.limit.reserve(&self.address, cost, max_wait).await;
        Outcome { decision, delayed: reply.receipt.is_some() }
    }

    pub(crate) fn count(&self, decision: &Decision, delayed: bool) {
        self.limit.count(decision, delayed);
    }

    /// The right to ask again, among those in this process who wait for this limit and for others. Those
    /// whom a `local` limit holds up have a turn of their own for each.
    pub(crate) async fn turn(&self, local: Option<&Claim<'_>>) -> OwnedMutexGuard<()> {
        let of_local = |claim: &Claim<'_>| {
            let identity = claim.limit.identity();
            KeyHash::of(identity, &BuildHasherDefault::<DefaultHasher>::new())
        };
        self.limit.queues.turn(local.map_or(self.address.hash, of_local)).await
    }

    /// Corrects on a task of `runtime`. The client's `last_error` has any failure.
    #[cfg(feature = "tower")]
    pub(crate) fn correct_on(
        self,
        runtime: &tokio::runtime::Handle,
        decision: Decision,
        actual: Units,
    ) {
        runtime.spawn(async move { self.limit.correct(&self.address, &decision, actual).await });
    }
}

/// A request to several limits in Redis, no two of which are the same. It counts nothing.
pub(crate) struct Joint<'a> {
    claims: &'a [(&'a Remote, Units)],
    /// The claims that one script can take together, by their indexes.
    groups: Vec<Vec<usize>>,
    /// One for each claim.
    replies: Vec<Reply>,
}

impl<'a> Joint<'a> {
    pub(crate) fn new(claims: &'a [(&'a Remote, Units)]) -> Self {
        let (mut groups, mut replies) = (Vec::<Vec<usize>>::new(), Vec::new());
        for (index, (Remote { limit, address }, cost)) in claims.iter().enumerate() {
            let program = &address.program;
            let never = program.settles(*cost).and_then(Result::err).map(|denied| denied.wait);
            replies.push(Reply::new(0, never.unwrap_or_default(), program.idle()));
            if program.policy.rate().is_none() {
                continue;
            }
            let has_room = |group: &&mut Vec<usize>| {
                let is_beside = Arc::ptr_eq(&claims[group[0]].0.limit.link, &limit.link);
                is_beside && !limit.link.is_sharded() && group.len() < MAX_ORDERS
            };
            match groups.iter_mut().find(has_room) {
                Some(group) => group.push(index),
                None => groups.push(vec![index]),
            }
        }
        Self { claims, groups, replies }
    }

    fn all_fit(&self) -> bool {
        self.replies.iter().all(|reply| reply.delay == Nanos::ZERO)
    }

    /// Finds each limit's wait and status, and takes nothing.
    pub(crate) async fn peek(&mut self) {
        let replies = join_all(self.groups.iter().map(|group| self.ask(group, false))).await;
        for (index, reply) in self.groups.iter().flatten().zip(replies.concat()) {
            self.replies[*index] = reply;
        }
    }

    /// Takes every cost or none, and says which.
    pub(crate) async fn take(&mut self) -> bool {
        // An undo may give back less than was taken, so a request that is sure to fail must not begin.
        if self.groups.len() > 1 || !self.all_fit() {
            self.peek().await;
        }
        for group in &self.groups {
            if self.all_fit() {
                let replies = self.ask(group, true).await;
                group.iter().zip(replies).for_each(|(index, reply)| self.replies[*index] = reply);
            }
        }
        if !self.all_fit() {
            self.undo().await;
        }
        self.all_fit()
    }

    /// Gives back what was taken, as far as that is sure to admit nothing extra.
    pub(crate) async fn undo(&mut self) {
        let charged =
            self.claims.iter().zip(&mut self.replies).filter(|(_, reply)| reply.taken > 0);
        join_all(charged.map(async |((Remote { limit, address }, _), reply)| {
            let op = Op::Undo { units: reply.taken, stamp: reply.status.at };
            *reply = match reply.is_degraded {
                true => limit.fallback.run(&Order { address: address.clone(), op }),
                false => limit.run(address, op).await.0,
            };
            reply.taken = 0;
        }))
        .await;
    }

    /// Each limit's own verdict and status.
    pub(crate) fn decisions(&self) -> impl Iterator<Item = Decision> {
        self.claims.iter().zip(&self.replies).map(|((remote, cost), reply)| {
            let verdict: Result<(), Denied> =
                remote.address.program.settles(*cost).unwrap_or_else(|| reply.verdict(Nanos::ZERO));
            reply.decision(*cost, verdict)
        })
    }

    async fn ask(&self, group: &[usize], takes: bool) -> Vec<Reply> {
        let claims = || group.iter().map(|index| self.claims[*index]);
        let orders = |takes| {
            let order = move |(Remote { limit, address }, cost): (&Remote, Units)| {
                let demand = Demand { ahead: limit.queues.ahead(address), ..Demand::now(cost) };
                let op = match address.program.settles(cost) {
                    Some(_) => Op::Look,
                    None if takes => Op::Take(demand),
                    None => Op::Peek(demand),
                };
                Order { address: address.clone(), op }
            };
            claims().map(order).collect::<Vec<_>>()
        };
        let call = Arc::new(Call { orders: orders(takes), is_joint: true });
        let fallbacks = || claims().map(|(remote, _)| &remote.limit.fallback);
        let mut replies = match self.claims[group[0]].0.limit.link.run(&call).await {
            Ok(replies) => {
                fallbacks()
                    .zip(&call.orders)
                    .zip(&replies)
                    .for_each(|((it, order), reply)| it.hear(order, reply));
                replies
            }
            Err(_) => {
                let run = |takes| {
                    fallbacks().zip(orders(takes)).map(|(it, order)| it.run(&order)).collect()
                };
                let trial: Vec<Reply> = run(false);
                if takes && trial.iter().all(|reply| reply.delay == Nanos::ZERO) {
                    run(true)
                } else {
                    trial
                }
            }
        };
        for (reply, (remote, cost)) in replies.iter_mut().zip(claims()) {
            if let Some(Err(denied)) = remote.address.program.settles(cost) {
                reply.delay = denied.wait;
            }
        }
        replies
    }
}
