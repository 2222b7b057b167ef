//! The claims of one request that go to Redis in one call.

use std::sync::Arc;

use super::{
    RemoteLimit,
    claim::{Intent, RemoteClaim},
    script::MAX_ORDERS,
};
use crate::base::Nanos;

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
        let link = &first.limiter.link;
        let is_one_server = Arc::ptr_eq(link, &other.limiter.link) && !link.has_several_servers();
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
            let RemoteLimit { limiter, address } = &claim.current;
            claim.reply = limiter.run(address, claim.op(intent)).await.reply;
            return Ok(());
        }
        let orders = self.0.iter().map(|claim| claim.order(intent)).collect();
        let is_joint = true;
        match self.0[0].current.limiter.link.run(orders, is_joint).await {
            Ok(replies) => {
                for (claim, reply) in self.0.iter_mut().zip(replies) {
                    claim.current.limiter.note_reply(claim.current.address.hash, &reply);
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
            let RemoteLimit { limiter, address } = &claim.current;
            claim.reply = limiter.fall_back(address, claim.op(intent));
        }
    }
}
