//! A request to several limits in Redis, no two of which are the same. It counts nothing.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::{sync::Notify, time::Instant};

use super::{
    RemoteLimit,
    order::{RemoteOp, Reply, Request, Way},
    queue::{RemoteWaiter, Role, Standing, between},
    script::MAX_ORDERS,
};
use crate::{
    algorithm::LATE,
    answer::Decision,
    base::{Nanos, Ticket, Units},
    wait::stands,
};

impl RemoteLimit {
    pub(crate) fn shares_limit(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.limit.link, &other.limit.link) && self.address.is_same_key(&other.address)
    }

    pub(crate) fn shares_policy(&self, other: &Self) -> bool {
        self.address.program.policy == other.address.program.policy
    }

    pub(crate) fn count(&self, decision: &Decision, delayed: bool) {
        self.limit.count(decision, delayed);
    }
}

struct Part<'a> {
    remote: &'a RemoteLimit,
    cost: Units,
    /// The same limit, under the policy that it has now.
    current: RemoteLimit,
    reply: Reply,
    standing: Option<Standing<'a>>,
}

pub(crate) struct Joint<'a> {
    parts: Vec<Part<'a>>,
    /// Once it waits.
    place: Option<(Ticket, Instant)>,
    /// How often it has given up a place that was ready.
    setbacks: u32,
}

impl<'a> Joint<'a> {
    pub(crate) fn new(claims: &[(&'a RemoteLimit, Units)]) -> Self {
        let part = |&(remote, cost): &(&'a RemoteLimit, Units)| {
            let reply = Reply::new(0, Nanos::ZERO, remote.address.program.idle());
            Part { remote, cost, current: remote.clone(), reply, standing: None }
        };
        Self { parts: claims.iter().map(part).collect(), place: None, setbacks: 0 }
    }

    /// About how long until all fit, and the least that it can be.
    pub(crate) fn wait(&self) -> (Nanos, Nanos) {
        let longest = |of: fn(&Reply) -> Nanos| self.parts.iter().map(|it| of(&it.reply)).max();
        let least = |reply: &Reply| reply.least.min(reply.delay);
        (longest(|reply| reply.delay).unwrap_or_default(), longest(least).unwrap_or_default())
    }

    fn all_fit(&self) -> bool {
        self.wait().0 == Nanos::ZERO
    }

    /// The parts that one script can take together, by their indexes.
    fn groups(&self) -> Vec<Vec<usize>> {
        let mut groups = Vec::<Vec<usize>>::new();
        for (index, Part { current: RemoteLimit { limit, address }, .. }) in
            self.parts.iter().enumerate()
        {
            let has_room = |group: &&mut Vec<usize>| {
                let first = &self.parts[group[0]].current;
                let is_beside =
                    Arc::ptr_eq(&first.limit.link, &limit.link) && !limit.link.is_sharded();
                is_beside
                    && group.len() < MAX_ORDERS
                    && first.address.program.has_keys()
                    && address.program.has_keys()
            };
            match groups.iter_mut().find(has_room) {
                Some(group) => group.push(index),
                None => groups.push(vec![index]),
            }
        }
        groups
    }

    /// Takes every cost or none, and says which. Unless it `takes`, it only finds each wait and status.
    pub(crate) async fn ask(&mut self, takes: bool) -> bool {
        self.parts.iter_mut().for_each(|part| part.reply.taken = 0);
        while !self.ask_groups(takes).await {}
        if !self.all_fit() {
            self.undo().await;
        }
        takes && self.all_fit()
    }

    /// Returns `false` if a group has turned out to lie on several servers. Nothing is taken then.
    async fn ask_groups(&mut self, takes: bool) -> bool {
        let groups = self.groups();
        // An undo may give back less than was taken, so a request that is sure to fail must not begin.
        if groups.len() > 1 || !takes {
            let all = join_all(groups.iter().map(|group| self.ask_group(group, false))).await;
            if !groups.iter().zip(all).all(|(group, replies)| self.note(group, replies)) {
                return false;
            }
        }
        for group in groups.iter().filter(|_| takes) {
            if groups.len() == 1 || self.all_fit() {
                let replies = self.ask_group(group, true).await;
                if !self.note(group, replies) {
                    self.undo().await;
                    return false;
                }
            }
        }
        true
    }

    fn note(&mut self, group: &[usize], replies: Vec<Reply>) -> bool {
        let is_whole = replies.len() == group.len();
        group.iter().zip(replies).for_each(|(index, reply)| self.parts[*index].reply = reply);
        is_whole
    }

    fn op(&self, &Part { ref current, cost, .. }: &Part<'_>, takes: bool) -> RemoteOp {
        let Some((ticket, since)) = self.place.filter(|_| cost > 0) else {
            let request = Request::new(if takes { Way::Take } else { Way::Peek }, cost);
            return if cost == 0 {
                RemoteOp::Look(None)
            } else {
                RemoteOp::Request(current.arrive(request).0)
            };
        };
        let before = |entry: &mut super::entries::Entry| {
            Some(entry.queue.as_ref()?.waiting.units_before(ticket))
        };
        let ahead = current.limit.entries.with(current.address.hash, before).flatten().unwrap_or(0);
        let (way, age) =
            (if takes { Way::Pass } else { Way::Preview }, between(since, Instant::now()));
        RemoteOp::Request(Request { ahead, age, late: age.min(LATE), ..Request::new(way, cost) })
    }

    async fn ask_group(&self, group: &[usize], takes: bool) -> Vec<Reply> {
        let parts = || group.iter().map(|index| &self.parts[*index]);
        let RemoteLimit { limit, address } = &self.parts[group[0]].current;
        if let [index] = group {
            return vec![limit.run(address, self.op(&self.parts[*index], takes)).await.0];
        }
        let orders =
            parts().map(|it| it.current.limit.order(&it.current.address, self.op(it, takes)));
        match limit.link.run(orders.collect(), true).await {
            Ok(replies) => {
                parts()
                    .zip(&replies)
                    .for_each(|(it, reply)| it.current.limit.hear(it.current.address.hash, reply));
                replies
            }
            Err(error) if error.is_split => Vec::new(),
            Err(_) => {
                let run = |takes| -> Vec<Reply> {
                    parts()
                        .map(|it| {
                            it.current.limit.fall_back(&it.current.address, self.op(it, takes))
                        })
                        .collect()
                };
                let trial = run(false);
                if takes && trial.iter().all(|it| it.delay == Nanos::ZERO) {
                    run(true)
                } else {
                    trial
                }
            }
        }
    }

    /// Gives back what was taken, as far as that is sure to admit nothing extra.
    pub(crate) async fn undo(&mut self) {
        let charged = self
            .parts
            .iter_mut()
            .filter(|it| it.reply.taken > 0 && !it.reply.status.rule.is_switch());
        join_all(charged.map(
            async |Part { current: RemoteLimit { limit, address }, reply, .. }| {
                let op = RemoteOp::Undo(reply.taken, reply.status.at);
                *reply = if reply.is_degraded {
                    limit.fall_back(address, op)
                } else {
                    limit.run(address, op).await.0
                };
            },
        ))
        .await;
    }

    /// Stands in the queues that it must, as a local request does, while it has `wait` to go.
    pub(crate) fn stand(&mut self, place: (Ticket, Instant), wait: Nanos, bell: &Arc<Notify>) {
        let ((ticket, since), now) = (*self.place.insert(place), Instant::now());
        for part in self.parts.iter_mut().filter(|part| part.cost > 0) {
            let own = part.reply.delay;
            if stands(&part.reply.status.rule, part.cost, wait.since(own), self.setbacks) {
                let (due, alarm) = (now + own.duration(), now + wait.duration());
                let role = Role::Combined { due, alarm, bell: Arc::clone(bell) };
                part.current.end_if_untended();
                part.current.stand(ticket, part.cost, RemoteWaiter { since, role });
                part.standing.get_or_insert_with(|| part.remote.standing(ticket));
            } else if part.standing.take().is_some() && own == Nanos::ZERO {
                self.setbacks += 1;
            }
        }
    }

    /// Goes by the policy that each key's queue has now, or else its limiter.
    pub(crate) fn catch_up(&mut self) {
        for Part { current: RemoteLimit { limit, address }, .. } in &mut self.parts {
            let stripe = limit.entries.lock(address.hash);
            let queue = stripe.entries.get(&address.hash).and_then(|entry| entry.queue.as_ref());
            let usual = (!address.program.is_own).then_some(&stripe.program);
            if let Some(program) = queue.map(|queue| &queue.address.program).or(usual) {
                address.program = Arc::clone(program);
            }
        }
    }

    /// Each limit's own verdict and status.
    pub(crate) fn decisions(&self) -> impl Iterator<Item = Decision> {
        self.parts.iter().map(move |Part { current, cost, reply, .. }| {
            reply.decision(&current.address.program, *cost, reply.verdict(Nanos::ZERO))
        })
    }
}
