//! The link, as the rest of the Redis side uses it.

use std::{sync::Arc, time::Duration};

use tokio::runtime;

use super::{
    background::Background, common::Common, endpoint::Endpoint, old_name, ping::Probes,
    router::Router,
};
use crate::redis::{
    RedisError,
    order::{Call, Order, Origin, Reply},
};

/// One client's connections to Redis. All its limiters share them.
pub(in crate::redis) struct Link {
    common: Arc<Common>,
    router: Arc<Router>,
    probes: Probes,
    background: Background,
}

impl Link {
    /// Makes a link, which connects when it is first used.
    pub(in crate::redis) fn new(endpoint: Endpoint, timeout: Duration) -> Self {
        let common = Arc::new(Common::new(&endpoint, timeout));
        let router = Router::new(endpoint, &common);
        Self { common, router, probes: Probes::default(), background: Background::default() }
    }

    pub(in crate::redis) fn timeout(&self) -> Duration {
        self.common.timeout
    }

    pub(in crate::redis) fn last_error(&self) -> Option<RedisError> {
        self.common.last_error()
    }

    /// Whether a call must keep to one key.
    pub(in crate::redis) fn has_several_servers(&self) -> bool {
        self.common.has_several_servers()
    }

    /// Runs `orders` once at most. If they are not joint, they are for one key.
    pub(in crate::redis) async fn run(
        &self,
        orders: Vec<Order>,
        is_joint: bool,
    ) -> Result<Vec<Reply>, RedisError> {
        let has_old_name = !is_joint && matches!(orders[0].origin, Origin::OldName);
        let call = Arc::new(Call { orders, is_joint });
        // The script itself moves a key from its old name, if one server has both names.
        let must_move_in_steps = has_old_name && self.has_several_servers();
        if !must_move_in_steps {
            match self.router.send(&call).await {
                // The link has only now found out that it is sharded. The call did not run.
                Err(error) if has_old_name && error.is_split => {}
                result => return result,
            }
        }
        Box::pin(old_name::move_and_run(&self.router, call.orders.clone())).await
    }

    /// A runtime that runs whatever its callers do. It is theirs only if no thread can be started.
    pub(in crate::redis) fn background(&self) -> runtime::Handle {
        self.background.runtime().cloned().unwrap_or_else(runtime::Handle::current)
    }

    /// Runs `work` in the background. The `caller`'s runtime does not end before it has.
    #[cfg(feature = "tower")]
    pub(in crate::redis) fn finish(
        &self,
        caller: Option<&runtime::Handle>,
        work: impl Future + Send + 'static,
    ) {
        // Moving a key takes three round trips.
        self.background.finish(caller, 3 * self.timeout(), work);
    }

    /// Makes `ping` try a key in `namespace`.
    pub(in crate::redis) fn add_probe(&self, namespace: &str) {
        self.probes.add(namespace);
    }

    /// Does to a key of each limiter what decisions do, and asks every server whether it evicts.
    pub(in crate::redis) async fn ping(&self) -> Result<(), RedisError> {
        self.probes.ping(&self.router, &self.common).await
    }
}
