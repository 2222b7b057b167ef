//! Permits in Redis. Every request for one goes through the key's queue, whose driver runs for as long as any is
//! out. So only one call is under way for a key, and each can tell Redis exactly how many this process has.

use std::sync::Arc;

use tokio::{sync::oneshot, time::Instant};

use super::{
    RemoteLimit, RemoteLimiter, WhenDown,
    order::{Address, Reply, Request, Way},
    program::status,
    queue::{RemoteWaiter, Role},
};
use crate::{
    Permit,
    algorithm::{Level, RETRY},
    answer::{Decision, Lender},
    base::{Nanos, Ticket, Units},
    redis::order::Ruling,
    table::KeyHash,
};

impl Lender for RemoteLimiter {
    fn take_back(&self, key: KeyHash, units: Units) {
        self.entries.with(key, |entry| {
            (entry.held, entry.has_lost_waiters) = (entry.held - units, true);
            entry.queue.as_ref().map(|queue| queue.ring())
        });
    }
}

impl RemoteLimiter {
    /// For `units` that the key's entry counts as held.
    pub(super) fn permit(
        self: &Arc<Self>,
        key: KeyHash,
        units: Units,
        is_degraded: bool,
    ) -> Permit {
        Permit { lender: Arc::clone(self) as _, key, units, is_degraded }
    }

    /// In an outage, a process goes by the permits that it has itself.
    pub(super) fn count_alone(
        &self,
        address: &Address,
        Request { way, cost, held, .. }: Request,
    ) -> Reply {
        let limit = match self.fallback.when_down {
            WhenDown::Local => address.program.policy.limit(),
            WhenDown::LocalPolicy(policy) => policy.limit(),
            WhenDown::Allow => Units::MAX,
            WhenDown::Refuse => 0,
        };
        let fits = address.program.settles(cost).is_none() && held + cost <= limit;
        let taken = if fits && way == Way::Turn { cost } else { 0 };
        let delay = if fits {
            Nanos::ZERO
        } else if cost > limit {
            Nanos::NEVER
        } else {
            RETRY
        };
        let remaining = limit.min(address.program.policy.limit()).saturating_sub(held + taken);
        let level = Level { remaining, more_in: RETRY, reset_after: RETRY };
        Reply {
            is_degraded: true,
            ..Reply::new(taken, delay, status(address.program.rule, Nanos::ZERO, level))
        }
    }
}

impl RemoteLimit {
    /// How many permits could be taken now.
    pub(crate) async fn available_permits(&self) -> Result<Units, super::RedisError> {
        Ok(self.usage().await?.remaining())
    }

    /// Decides and counts a request for permits. After a refusal, the permit is for none.
    pub(crate) async fn borrow(&self, cost: Units, max_wait: Nanos) -> (Ruling, Permit) {
        let (Self { limit, address }, since) = (self, Instant::now());
        let (ruling, permit) = loop {
            if let Some(verdict) = address.program.settles(cost) {
                let decision = Decision::new(cost, verdict, address.program.idle());
                break (Ruling { decision, was_delayed: false }, None);
            }
            let (ticket, (answer, answered)) = (Ticket::draw(), oneshot::channel());
            let _standing = self.standing(ticket);
            let role = Role::Alone { deadline: since + max_wait.duration(), answer };
            self.stand(ticket, cost, RemoteWaiter { since, role });
            if let Ok(answer) = answered.await {
                break answer;
            }
        };
        limit.count(&ruling.decision, ruling.was_delayed);
        (ruling, permit.unwrap_or_else(|| limit.permit(address.hash, 0, false)))
    }
}
