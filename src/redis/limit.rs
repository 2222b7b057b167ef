//! One limit in Redis, whatever the type of its keys.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use super::{
    RedisClient, RedisError, RemoteLimit, WhenDown,
    entries::Entries,
    fallback::Fallback,
    lease::MAX_BATCH,
    link::Link,
    namespace::{DEFAULT_PREFIX, Name, namespace},
    order::{Address, Order, Origin, RemoteOp, Reply, Way},
    program::{Process, Program},
};
use crate::{
    answer::{Counted, Decision},
    base::{Nanos, Units},
    clock::{TscClock, Uptime},
    engine::{shards::Shards, sized_for},
    policy::{Policy, PolicyError},
    table::KeyHash,
};

/// What a builder chooses.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) client: RedisClient,
    pub(crate) name: String,
    pub(crate) policy: Policy,
    pub(crate) prefix: String,
    pub(crate) when_down: WhenDown,
    pub(crate) batch: Option<Units>,
    pub(crate) max_keys: usize,
}

impl Options {
    pub(crate) fn new(client: &RedisClient, name: &str, policy: Policy) -> Self {
        let (client, name, prefix) = (client.clone(), name.to_owned(), DEFAULT_PREFIX.to_owned());
        Self {
            client,
            name,
            policy,
            prefix,
            when_down: WhenDown::default(),
            batch: None,
            max_keys: 10_000,
        }
    }
}

pub(crate) struct RemoteLimiter {
    pub(super) link: Arc<Link>,
    namespace: String,
    process: Process,
    pub(super) entries: Entries,
    pub(super) fallback: Fallback,
    /// The most that a lease holds, if the limit leases.
    pub(super) batch: Option<Units>,
    uptime: Uptime<TscClock>,
    pub(crate) counts: Shards,
}

impl RemoteLimiter {
    pub(crate) fn new(options: Options) -> Result<Arc<Self>, RedisError> {
        let Options { client, name, policy, prefix, when_down, batch, max_keys } = options;
        Program::check(&policy).map_err(RedisError::invalid)?;
        sized_for(max_keys, |_| Some(())).map_err(RedisError::invalid)?;
        if let Some(batch) = batch.filter(|batch| !(1..=MAX_BATCH).contains(batch)) {
            let problem = format!("a lease of {batch} units is out of range: use 1 to {MAX_BATCH}");
            return Err(RedisError::invalid(problem));
        }
        let (namespace, process) =
            (namespace(&prefix, &name)?, RandomState::new().hash_one(()) >> 12);
        let program = Program::new((&namespace, process), policy, None, false);
        if program.has_keys() {
            client.link.add_probe(&namespace);
        }
        Ok(Arc::new(Self {
            link: client.link,
            namespace,
            process,
            entries: Entries::new(program, max_keys),
            fallback: Fallback::new(when_down, max_keys),
            batch,
            uptime: Uptime::new(TscClock::new()),
            counts: Shards::default(),
        }))
    }

    #[inline]
    pub(super) fn now(&self) -> Nanos {
        self.uptime.now()
    }

    pub(crate) fn policy(&self, key: KeyHash) -> Policy {
        self.entries.lock(key).program.policy
    }

    /// Whether `key` can come with `policy`.
    pub(crate) fn check_policy(&self, key: KeyHash, policy: &Policy) -> Result<(), PolicyError> {
        self.policy(key).check_change(policy).and_then(|()| Program::check(policy))
    }

    /// A key changes in Redis when it is next decided on. Leases end, and queues hear of it at once.
    pub(crate) fn set_policy(&self, policy: Policy) -> Result<(), PolicyError> {
        let mut stripes = self.entries.lock_all();
        let old = Arc::clone(&stripes[0].program);
        old.policy.check_change(&policy).and_then(|()| Program::check(&policy))?;
        let program =
            Arc::new(Program::new((&self.namespace, self.process), policy, Some(&old), false));
        for stripe in stripes.iter_mut().filter(|_| policy != old.policy) {
            stripe.program = Arc::clone(&program);
            for entry in stripe.entries.values_mut() {
                entry.lease.iter_mut().for_each(|lease| lease.end(self.now()));
                let queue = entry.queue.as_mut().filter(|queue| !queue.address.program.is_own);
                queue.into_iter().for_each(|queue| queue.follow(&program));
            }
        }
        Ok(())
    }

    /// The limit of the key with this `hash` and `name`, under the limiter's policy.
    pub(crate) fn remote(self: &Arc<Self>, hash: KeyHash, name: Name) -> RemoteLimit {
        let program = Arc::clone(&self.entries.lock(hash).program);
        RemoteLimit {
            limit: Arc::clone(self),
            address: Address { hash, name: name.into(), program },
        }
    }

    /// The program of a key's `own` policy, beside the limiter's `usual` one.
    pub(super) fn own_program(&self, usual: &Program, own: Policy) -> Arc<Program> {
        Arc::new(Program::new((&self.namespace, self.process), own, Some(usual), true))
    }

    pub(crate) fn waiting(&self, key: KeyHash) -> usize {
        let waiting = self.entries.with(key, |entry| Some(entry.queue.as_ref()?.waiting.len()));
        waiting.flatten().unwrap_or(0)
    }

    /// The answer, counted, if it needs no round trip: from a lease, a remembered refusal, or a policy
    /// that keeps nothing in Redis.
    #[inline]
    pub(crate) fn at_once(&self, key: KeyHash, cost: Units, max_wait: Nanos) -> Option<Decision> {
        let stripe = &mut *self.entries.lock(key);
        let decision = match stripe.program.has_keys() {
            false => Decision::new(cost, stripe.program.settles(cost)?, stripe.program.idle()),
            true => {
                let lease =
                    self.batch.and_then(|_| stripe.entries.get_mut(&key)?.lease.as_mut())?;
                lease.answer(cost, max_wait, self.now())?
            }
        };
        self.count(&decision, false);
        Some(decision)
    }

    #[inline]
    pub(super) fn count(&self, decision: &Decision, delayed: bool) {
        if decision.cost > 0 {
            self.counts
                .record(Counted::of(decision.is_admitted(), delayed), decision.is_degraded());
        }
    }

    /// A key that is known to owe has been moved from its old name already.
    pub(super) fn order(&self, address: &Address, op: RemoteOp) -> Order {
        let is_known = || self.entries.with(address.hash, |it| !it.last.is_idle(self.now()));
        let may_move = address.name.old.is_some() && is_known() != Some(true);
        Order {
            address: address.clone(),
            op,
            origin: if may_move { Origin::OldName } else { Origin::None },
        }
    }

    /// Notes what Redis has answered.
    pub(super) fn hear(&self, key: KeyHash, reply: &Reply) {
        let now = self.now();
        self.entries.lock(key).entry(key, now).last.note(reply, now);
    }

    /// Runs each operation if the one before it had no delay. Returns the replies of Redis or else, with the
    /// reason, those of the fallback.
    pub(super) async fn run_in_turn(
        &self,
        address: &Address,
        ops: &[RemoteOp],
    ) -> (Vec<Reply>, Option<RedisError>) {
        if !address.program.has_keys() {
            let (taken, delay) = match (ops[0], address.program.settles(1)) {
                (RemoteOp::Request(request), Some(Ok(()))) if request.way <= Way::Pass => {
                    (request.most, Nanos::ZERO)
                }
                (_, verdict) => {
                    (0, verdict.and_then(Result::err).map_or(Nanos::ZERO, |it| it.wait))
                }
            };
            return (vec![Reply::new(taken, delay, address.program.idle())], None);
        }
        let orders = ops.iter().map(|op| self.order(address, *op)).collect();
        let fault = match self.link.run(orders, false).await {
            Ok(replies) => {
                self.hear(address.hash, &replies[replies.len() - 1]);
                return (replies, None);
            }
            Err(fault) => fault,
        };
        let mut replies = Vec::<Reply>::new();
        for op in ops {
            if replies.last().is_none_or(|last| last.delay == Nanos::ZERO) {
                replies.push(self.fall_back(address, *op));
            }
        }
        (replies, Some(fault))
    }

    pub(super) async fn run(&self, address: &Address, op: RemoteOp) -> (Reply, Option<RedisError>) {
        let (mut replies, fault) = self.run_in_turn(address, &[op]).await;
        (replies.swap_remove(0), fault)
    }
}
