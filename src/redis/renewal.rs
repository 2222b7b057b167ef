//! A limit that leases: its answers without a round trip, the trip for a new lease, and the return of
//! what a lease has left.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    lease::{LIFETIME, Lease, Leases, Memo},
    limit::{Else, Limit, with_leased},
    order::{Address, Demand, Op, Order, Reply},
    program::Branch,
};
use crate::{
    algorithm::Level,
    clock::TscClock,
    decision::Decision,
    table::KeyHash,
    units::{Nanos, Units},
};

/// What a lease has left goes back this long after it was fetched, so that it is there when the lease ends.
const RETURN_AFTER: Duration = Duration::from_millis(900);

impl Limit {
    /// The answer from the key's lease, or from a remembered refusal.
    #[inline]
    pub(super) fn without_a_trip(
        &self,
        key: KeyHash,
        cost: Units,
        max_wait: Nanos,
        wants_status: bool,
    ) -> Option<Decision> {
        let leases = self.leases.as_ref()?;
        let Some(left) = leases.spend(key, cost) else {
            let (denied, status) = leases.refusal(key, cost, max_wait)?;
            return Some(Decision::new(cost, Err(denied), status));
        };
        let in_redis = wants_status.then(|| leases.status(key)).flatten().unwrap_or_else(|| {
            let none = Nanos::ZERO;
            self.program.status(none, Level { remaining: 0, more_in: none, reset_after: none })
        });
        Some(Decision::new(cost, Ok(()), with_leased(left, in_redis)))
    }

    /// Fetches what the key's lease lacks for the cost. The holder of the key's turn fetches a new
    /// lease with it, which serves those who wait for the turn.
    pub(super) async fn renew(
        self: &Arc<Self>,
        leases: &Leases<TscClock>,
        address: &Address,
        demand: Demand,
        or: Else,
    ) -> Reply {
        // Round trips in single file would hold up a crowd that no lease serves. So a caller goes alone
        // if its cost is a batch, if the turn is slow to come, or if the one before it found nothing.
        let (key, cost, Else::Reserve(max_wait) | Else::Wait(max_wait)) =
            (address.hash, demand.cost, or);
        let mut turn = None;
        if cost < leases.batch {
            turn = timeout(self.link.timeout() / 4, leases.turn(key)).await.ok();
            if let Some(Decision { verdict, status, .. }) =
                self.without_a_trip(key, cost, max_wait, true)
            {
                return match verdict {
                    Ok(()) => Reply::new(cost, Nanos::ZERO, status),
                    Err(denied) => {
                        Reply { room_in: denied.wait, ..Reply::new(0, denied.wait, status) }
                    }
                };
            }
            turn = turn.filter(|turn| !(turn.waited && leases.was_dry(key)));
        }

        let (at, old) = (leases.now(), leases.take_below(key, cost));
        let lacking = cost - old.units;
        let most = if turn.is_some() { leases.next_batch(key, lacking) } else { lacking };
        let op = Op::Take(Demand { cost: lacking, most, prepaid: old.units, ..demand });
        let Ok(reply) = self.run_in_redis(address, op).await else {
            leases.deposit(key, old);
            return self.fallback.run(&Order { address: address.clone(), op: Op::Take(demand) });
        };

        let ends_with_window = match self.program.branch {
            Branch::Fixed | Branch::Month | Branch::First => true,
            Branch::Token | Branch::Leaky | Branch::Sliding | Branch::Rolling | Branch::Switch => {
                false
            }
        };
        let (granted, lease) = match reply {
            Reply { taken: 0, .. } => (0, old),
            // The lifetime counts from before the call, so a lease never outlives its window.
            Reply { taken, delay: Nanos::ZERO, status, .. } => {
                let lifetime = if ends_with_window { status.reset_after() } else { LIFETIME };
                let lease = Lease { units: taken - lacking, ends: at.plus(lifetime.min(LIFETIME)) };
                if lease.units > 0 && lifetime >= LIFETIME {
                    tokio::spawn(Arc::clone(self).return_rest(
                        address.clone(),
                        lease.ends,
                        status.at,
                    ));
                }
                (taken, lease)
            }
            // A place in a later window was paid for in full.
            _ => (0, if ends_with_window { old } else { Lease::default() }),
        };
        leases.deposit(key, lease);
        let verdict = reply.verdict(max_wait).map(|()| granted);
        // A correction must not take a later answer's time for that of the lease.
        let status =
            reply.status.charged_at(if granted > 0 { reply.status.at } else { Nanos::ZERO });
        leases.remember(Memo { key, at, cost, max_wait, verdict, status });
        Reply { status: with_leased(lease.units, reply.status), ..reply }
    }

    /// Corrects the charge at `stamp` by what is left of its lease, which `ends` then.
    async fn return_rest(self: Arc<Self>, address: Address, ends: Nanos, stamp: Nanos) {
        let Some(leases) = &self.leases else { return };
        sleep(RETURN_AFTER.saturating_sub(LIFETIME.since(ends.since(leases.now())).duration()))
            .await;
        let units = leases.take_ending_at(address.hash, ends);
        if units > 0 {
            _ = self.change(&address, Op::Surplus { units, stamp }).await;
        }
    }
}
