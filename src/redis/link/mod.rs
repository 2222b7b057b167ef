//! The way to Redis: connections, their outages, and calls that travel together.
//!
//! A connection works only while the runtime that made it runs, so each runtime has its own.
//!
//! The `redis` crate's clients for clusters and sentinels are not used. The first sends a call again after a
//! lost connection, which could charge it twice, or else follows no redirection. The second stays with an
//! old primary for as long as that answers.

mod background;
mod batch;
mod cluster;
mod endpoint;
mod node;
mod sentinel;

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::try_join_all;
use tokio::{runtime, sync::oneshot, time::timeout};

use self::{
    background::Background,
    cluster::Cluster,
    node::{Node, Role},
    sentinel::Sentinels,
};
pub(super) use self::{endpoint::Endpoint, node::LAST_RETRY};
use super::{
    RedisError, RedisErrorKind, lock,
    namespace::{DEFAULT_PREFIX, Name, namespace},
    order::{Address, Call, Order, Origin, RemoteOp, Reply},
    program::Program,
};
use crate::{
    policy::{Policy, Rate},
    table::KeyHash,
};

/// `ping` tries the keys of so many limiters at most.
const MAX_PROBES: usize = 16;

/// What all connections of a client share.
struct Common {
    timeout: Duration,
    last_error: Mutex<Option<RedisError>>,
    /// Whether keys may lie on different servers. Relaxed: nothing is published through it.
    is_sharded: AtomicBool,
}

#[derive(Clone)]
enum Route {
    Node(Arc<Node>),
    Cluster(Arc<Cluster>),
    Sentinels(Arc<Sentinels>),
}

struct Home {
    runtime: runtime::Id,
    route: Route,
    /// Dropping it ends the task that holds the [`Keeper`].
    _is_wanted: oneshot::Sender<()>,
}

pub(super) struct Link {
    endpoint: Endpoint,
    common: Arc<Common>,
    homes: Mutex<Vec<Home>>,
    /// The namespaces of limiters.
    probes: Mutex<BTreeSet<String>>,
    background: Background,
}

/// `Drop` owes the link the removal of a runtime that has shut down.
struct Keeper(Weak<Link>, runtime::Id);

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some(link) = self.0.upgrade() {
            // They are dropped after the lock is released.
            let _gone: Vec<_> =
                lock(&link.homes).extract_if(.., |it| it.runtime == self.1).collect();
        }
    }
}

impl Link {
    pub(super) fn new(endpoint: Endpoint, timeout: Duration) -> Self {
        let is_sharded = matches!(endpoint, Endpoint::Cluster(_)).into();
        let common = Arc::new(Common { timeout, last_error: Mutex::default(), is_sharded });
        let (homes, probes, background) = Default::default();
        Self { endpoint, common, homes, probes, background }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.common.timeout
    }

    pub(super) fn last_error(&self) -> Option<RedisError> {
        lock(&self.common.last_error).clone()
    }

    /// Whether a call must keep to one key.
    pub(super) fn is_sharded(&self) -> bool {
        self.common.is_sharded.load(Relaxed)
    }

    fn route(self: &Arc<Self>) -> Route {
        let (runtime, mut homes) = (runtime::Handle::current().id(), lock(&self.homes));
        if let Some(home) = homes.iter().find(|home| home.runtime == runtime) {
            return home.route.clone();
        }
        let route = match &self.endpoint {
            Endpoint::One(server) => {
                Route::Node(Node::new(server.clone(), Role::Alone, &self.common))
            }
            Endpoint::Cluster(seeds) => Route::Cluster(Cluster::new(seeds, &self.common)),
            Endpoint::Sentinel(all, login) => {
                Route::Sentinels(Sentinels::new(all, login, &self.common))
            }
        };
        let (_is_wanted, unwanted) = oneshot::channel();
        homes.push(Home { runtime, route: route.clone(), _is_wanted });
        // A runtime that is shutting down drops the task at once.
        drop(homes);
        let keeper = Keeper(Arc::downgrade(self), runtime);
        tokio::spawn(async move { (unwanted.await, keeper).0 });
        route
    }

    /// Runs `orders` once at most. If they are not joint, they are for one key.
    pub(super) async fn run(
        self: &Arc<Self>,
        orders: Vec<Order>,
        is_joint: bool,
    ) -> Result<Vec<Reply>, RedisError> {
        let moves = !is_joint && matches!(orders[0].origin, Origin::OldName);
        let call = Arc::new(Call { orders, is_joint });
        if !(moves && self.is_sharded()) {
            match self.send(&call).await {
                Err(error) if moves && error.is_split => {}
                result => return result,
            }
        }
        Box::pin(self.move_and_run(call.orders.clone())).await
    }

    /// For a key whose old name may lie on another server. The old one goes last, so whoever does not find
    /// it finds the new one.
    async fn move_and_run(
        self: &Arc<Self>,
        mut orders: Vec<Order>,
    ) -> Result<Vec<Reply>, RedisError> {
        let Address { name, .. } = &orders[0].address;
        let old = Address {
            name: Name::plain(name.old.as_deref().unwrap_or_default()).into(),
            ..orders[0].address.clone()
        };
        let bytes = self.send_one(&old, RemoteOp::Export).await?.text;
        let origin = if bytes.is_empty() { Origin::None } else { Origin::Bytes(bytes) };
        orders.iter_mut().for_each(|order| order.origin = origin.clone());
        let replies = self.send(&Arc::new(Call { orders, is_joint: false })).await?;
        if matches!(origin, Origin::Bytes(_)) {
            _ = self.send_one(&old, RemoteOp::Reset).await;
        }
        Ok(replies)
    }

    async fn send_one(
        self: &Arc<Self>,
        address: &Address,
        op: RemoteOp,
    ) -> Result<Reply, RedisError> {
        let orders = vec![Order { address: address.clone(), op, origin: Origin::None }];
        Ok(self.send(&Arc::new(Call { orders, is_joint: false })).await?.swap_remove(0))
    }

    async fn send(self: &Arc<Self>, call: &Arc<Call>) -> Result<Vec<Reply>, RedisError> {
        // Boxed, so that a single server's calls do not carry the larger futures.
        let replies = async {
            let node = match self.route() {
                Route::Node(node) => node,
                Route::Sentinels(sentinels) => Box::pin(sentinels.primary()).await?,
                Route::Cluster(cluster) => return Box::pin(cluster.run(call)).await,
            };
            node.run(call).await.map_err(|failure| failure.error)
        };
        replies.await.inspect_err(|error| self.common.note(error))
    }

    /// A runtime that runs whatever its callers do. It is theirs only if no thread can be started.
    pub(super) fn background(&self) -> runtime::Handle {
        self.background.runtime().cloned().unwrap_or_else(runtime::Handle::current)
    }

    /// Runs `work` in the background. The `caller`'s runtime does not end before it has.
    #[cfg(feature = "tower")]
    pub(super) fn finish(
        &self,
        caller: Option<&runtime::Handle>,
        work: impl Future + Send + 'static,
    ) {
        // Moving a key takes three round trips.
        self.background.finish(caller, 3 * self.timeout(), work);
    }

    /// Makes `ping` try a key in `namespace`.
    pub(super) fn add_probe(&self, namespace: &str) {
        let mut probes = lock(&self.probes);
        if probes.len() < MAX_PROBES {
            probes.insert(namespace.to_owned());
        }
    }

    /// Does to a key of each limiter what decisions do, and asks every server whether it evicts.
    pub(super) async fn ping(self: &Arc<Self>) -> Result<(), RedisError> {
        let policy = Policy::token_bucket(Rate::per_second(1), 1).map_err(RedisError::invalid)?;
        let (known, usual) = (lock(&self.probes).clone(), namespace(DEFAULT_PREFIX, "ping")?);
        let mut key = String::new();
        for namespace in known.iter().chain(known.is_empty().then_some(&usual)) {
            let program = Arc::new(Program::new((namespace, 0), policy, None, false));
            let address =
                Address { hash: KeyHash::KEYLESS, name: Name::plain(":!ping").into(), program };
            key = [&*address.program.prefix, &address.name.stored].concat();
            for op in [RemoteOp::Charge(1), RemoteOp::Reset] {
                match self.send_one(&address, op).await {
                    // The limiters to come may have another prefix, and rights for that alone.
                    Err(error) if known.is_empty() && is_about_keys(&error) => break,
                    result => _ = result?,
                }
            }
        }
        let primaries = match self.route() {
            Route::Node(node) => vec![node],
            Route::Sentinels(sentinels) => vec![sentinels.primary().await?],
            Route::Cluster(cluster) => cluster.primaries(),
        };
        let inspected = try_join_all(primaries.iter().map(|node| node.inspect(&key))).await;
        inspected.map(drop).inspect_err(|error| self.common.note(error))
    }
}

fn is_about_keys(error: &RedisError) -> bool {
    error.kind() == RedisErrorKind::PermissionDenied && error.to_string().contains("key")
}

impl Common {
    fn note(&self, error: &RedisError) {
        if !error.is_split {
            *lock(&self.last_error) = Some(error.clone());
        }
    }
}

/// The output of `work`, if it comes within `span`. The time is counted in four parts, so a stall of our
/// own runtime uses up one of them, and is not blamed on Redis.
async fn within<T>(span: Duration, work: impl Future<Output = T>) -> Option<T> {
    const PARTS: u32 = 4;
    let mut work = pin!(work);
    for _ in 0..PARTS {
        if let Ok(output) = timeout(span / PARTS, &mut work).await {
            return Some(output);
        }
    }
    None
}
