//! Units that were paid for in Redis and are spent here, and the last refusal.

use std::{mem, sync::Arc};

use tokio::time::{sleep, timeout};

use super::{
    RemoteLimit,
    order::{RemoteOp, Reply, Request, Way},
};
use crate::{
    algorithm::{Kind, Level, Status},
    answer::Decision,
    base::{Nanos, Units},
};

pub(super) const MAX_BATCH: Units = 1_000_000;
/// How long a lease, and a remembered refusal, lasts at most. What a lease has left is back within a second.
pub(super) const LIFETIME: Nanos = Nanos(900_000_000);

/// Times are the limiter's.
#[derive(Default)]
pub(super) struct RemoteLease {
    pub(super) units: Units,
    ends: Nanos,
    /// When it was last ended. A call from before then brings nothing that can be spent.
    ended_at: Option<Nanos>,
    /// When the last call for a lease was sent, what it took, and the status after it.
    fetched: Option<(Nanos, Units, Status)>,
    /// When it was heard, and the longest wait that it holds for.
    pub(super) refusal: Option<(Nanos, Nanos, Decision)>,
    /// Held while fetching, so that a crowd which finds a lease empty makes one round trip.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl RemoteLease {
    pub(super) fn lasts(&self, now: Nanos) -> bool {
        self.recent(now).is_some() || Arc::strong_count(&self.turn) > 1
    }

    fn recent(&self, now: Nanos) -> Option<(Nanos, Units, Status)> {
        self.fetched.filter(|(at, ..)| now.since(*at) < LIFETIME)
    }

    /// Nothing more is spent of it. What it has left still goes back.
    pub(super) fn end(&mut self, now: Nanos) {
        (self.ends, self.ended_at, self.refusal) = (Nanos::ZERO, Some(now), None);
    }

    pub(super) fn forget(&mut self, now: Nanos) {
        self.end(now);
        self.units = 0;
    }

    #[inline]
    fn left(&self, now: Nanos) -> Units {
        if now < self.ends { self.units } else { 0 }
    }

    pub(super) fn spend_up_to(&mut self, most: Units, now: Nanos) -> Units {
        let spent = self.left(now).min(most);
        self.units -= spent;
        spent
    }

    /// Pays `cost`, or repeats the refusal that Redis would.
    #[inline]
    pub(super) fn answer(&mut self, cost: Units, max_wait: Nanos, now: Nanos) -> Option<Decision> {
        if let Some((at, _, status)) = self.fetched.filter(|_| (1..=self.left(now)).contains(&cost))
        {
            self.units -= cost;
            return Some(Decision::new(
                cost,
                Ok(()),
                self.added_to(status.aged(now.since(at)), now),
            ));
        }
        // The retry time holds only for the same request.
        let (at, _, refused) = self.refusal.filter(|it| (it.1, it.2.cost) == (max_wait, cost))?;
        let (age, denied) = (now.since(at), refused.verdict.err()?);
        let wait = if denied.wait == Nanos::NEVER { denied.wait } else { denied.wait.since(age) };
        (age < LIFETIME.min(denied.wait))
            .then(|| Decision::new(cost, Err(denied.with_wait(wait)), refused.status.aged(age)))
    }

    pub(super) fn remember(&mut self, refused: Decision, max_wait: Nanos, now: Nanos) {
        self.refusal = Some((now, max_wait, refused));
    }

    /// The status in Redis, with these units counted as available.
    #[inline]
    pub(super) fn added_to(&self, status: Status, now: Nanos) -> Status {
        let level = status.level();
        let remaining = level.remaining.saturating_add(self.left(now)).min(status.rule.limit());
        status.with_level(Level { remaining, ..level })
    }

    /// How many units to fetch. It doubles while leases are used up in time, so that a quiet key does not
    /// pay for a batch that it never uses.
    pub(super) fn next_batch(&self, now: Nanos) -> Units {
        2 * self.recent(now).map_or(0, |(_, taken, _)| taken)
    }

    /// Takes in what a call that was sent `at` has `taken`, of which `units` are for later.
    pub(super) fn deposit(&mut self, (at, taken, status): (Nanos, Units, Status), units: Units) {
        // The lifetime counts from before the call, so a lease never outlives its window.
        let has_edges = matches!(status.rule.kind(), Kind::Fixed | Kind::Wall | Kind::First);
        let lifetime = if has_edges { status.reset_after().min(LIFETIME) } else { LIFETIME };
        let lifetime = if self.ended_at >= Some(at) { Nanos::ZERO } else { lifetime };
        (self.units, self.ends, self.fetched) =
            (units, at.plus(lifetime), Some((at, taken, status)));
    }
}

impl RemoteLimit {
    /// Runs `work` with the key's lease and the time, if the key leases.
    pub(super) fn with_lease<T>(
        &self,
        work: impl FnOnce(&mut RemoteLease, Nanos) -> T,
    ) -> Option<T> {
        self.limit.batch.filter(|_| !self.address.program.is_own)?;
        let (key, now) = (self.address.hash, self.limit.now());
        Some(work(self.limit.entries.lock(key).entry(key, now).lease.get_or_insert_default(), now))
    }

    fn lease<T>(&self, work: impl FnOnce(&mut RemoteLease, Nanos) -> T) -> T {
        self.with_lease(work).expect("only a key that leases renews")
    }

    /// Fetches what the key's lease lacks for `cost`. The holder of the key's turn fetches a new
    /// lease with it, which serves those who wait for the turn.
    pub(super) async fn renew(&self, cost: Units) -> Reply {
        let program = &self.address.program;
        let may_lease = program.rule.allows_leases() || program.rule.kind() == Kind::First;
        let batch = self.limit.batch.filter(|_| may_lease).unwrap_or(1);
        // Round trips in single file would hold up a crowd that no lease serves. So a caller goes alone
        // if its cost is a batch, if the turn is slow to come, or if the one before it found nothing.
        let mut turn = None;
        if cost < batch {
            let lock = self.lease(|lease, _| Arc::clone(&lease.turn));
            turn = Arc::clone(&lock).try_lock_owned().ok();
            if turn.is_none() {
                turn = timeout(self.limit.link.timeout() / 4, lock.lock_owned()).await.ok();
                turn = turn.filter(|_| self.lease(|lease, now| lease.next_batch(now)) > 0);
            }
            match self.lease(|lease, now| lease.answer(cost, Nanos::ZERO, now)) {
                Some(Decision { verdict: Ok(()), status, .. }) => {
                    return Reply::new(cost, Nanos::ZERO, status);
                }
                Some(Decision { verdict: Err(denied), status, .. }) => {
                    return Reply::new(0, denied.wait, status);
                }
                None => {}
            }
        }

        let (at, (old, ends), most) = self.lease(|lease, now| {
            (now, (lease.spend_up_to(cost - 1, now), lease.ends), lease.next_batch(now).min(batch))
        });
        let lacking = cost - old;
        let most = if turn.is_some() { most.max(lacking) } else { lacking };
        let (request, _) = self.arrive(Request { most, ..Request::new(Way::Take, lacking) });
        let (mut reply, fault) = self.limit.run(&self.address, RemoteOp::Request(request)).await;
        if fault.is_some() {
            // The fallback lends nothing.
            let unused = RemoteOp::Undo(reply.taken.saturating_sub(lacking), reply.status.at);
            reply.status = self.limit.fall_back(&self.address, unused).status;
        }
        let units = if fault.is_none() { reply.taken.saturating_sub(lacking) } else { 0 };
        reply.status = self.lease(|lease, now| {
            match reply.taken {
                0 if lease.ends == ends => lease.units += old,
                taken @ 1.. if turn.is_some() && fault.is_none() => {
                    lease.deposit((at, taken, reply.status), units)
                }
                _ => {}
            }
            if reply.taken == 0 {
                lease.fetched.iter_mut().for_each(|fetched| fetched.1 = 0);
            }
            lease.added_to(reply.status, now)
        });
        if units > 0 {
            tokio::spawn(self.clone().return_rest(at, reply.status.at));
        }
        Reply { taken: if reply.taken > 0 { cost } else { 0 }, ..reply }
    }

    /// Corrects the charge with this `stamp` by what is left of the lease that was fetched `at`.
    async fn return_rest(self, at: Nanos, stamp: Nanos) {
        sleep(at.plus(LIFETIME).since(self.limit.now()).duration()).await;
        let rest = self.lease(|lease, _| {
            lease.fetched.filter(|fetched| fetched.0 == at).map(|_| mem::take(&mut lease.units))
        });
        if let Some(units @ 1..) = rest {
            _ = self.change(RemoteOp::Surplus(units, stamp)).await;
        }
    }
}
