//! Finds the node that has a key. Each node has its own connection, and so its own outages.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::select_ok;
use redis::{FromRedisValue, Value};
use tokio::time::Instant;

use super::{
    Common,
    endpoint::{HostAndPort, Server},
    node::{Node, Role},
};
use crate::redis::{
    RedisError, RedisErrorKind, lock,
    order::{Call, Reply},
};

type Slot = u16;

const SLOTS: Slot = 16_384;
/// However many calls fail, the slots are read no more often.
const REFRESH_PAUSE: Duration = Duration::from_millis(500);
/// So many nodes are asked for them at once, and the first answer counts.
const ASKED_AT_ONCE: usize = 3;
const MAX_REDIRECTIONS: usize = 4;

#[derive(Default)]
struct Map {
    nodes: BTreeMap<HostAndPort, Arc<Node>>,
    /// Ranges by their last slot, each with its first slot and its primary.
    ranges: BTreeMap<Slot, (Slot, Arc<Node>)>,
}

pub(super) struct Cluster {
    /// The user's URLs. Other nodes are reached with the first one's login.
    seeds: Vec<Server>,
    common: Arc<Common>,
    map: Mutex<Map>,
    /// When the last refresh ended, and how. It is held during one.
    refreshed: Arc<tokio::sync::Mutex<Refreshed>>,
}

type Refreshed = Option<(Instant, Result<(), RedisError>)>;

fn is_recent(refreshed: &Refreshed) -> bool {
    refreshed.as_ref().is_some_and(|(at, _)| at.elapsed() < REFRESH_PAUSE)
}

impl Cluster {
    pub(super) fn new(seeds: &[Server], common: &Arc<Common>) -> Arc<Self> {
        let (seeds, common) = (seeds.to_vec(), Arc::clone(common));
        let cluster = Self { seeds, common, map: Mutex::default(), refreshed: Arc::default() };
        cluster.seed_addresses().for_each(|address| _ = cluster.node(address));
        Arc::new(cluster)
    }

    fn seed_addresses(&self) -> impl Iterator<Item = HostAndPort> {
        self.seeds.iter().filter_map(Server::address)
    }

    fn node(&self, address: HostAndPort) -> Arc<Node> {
        let new = |address: &HostAndPort| {
            let alias = self.seed_addresses().next().map(|(host, _)| host);
            Node::new(self.seeds[0].moved_to(address, alias), Role::InCluster, &self.common)
        };
        Arc::clone(lock(&self.map).nodes.entry(address).or_insert_with_key(new))
    }

    /// Follows redirections, which say that the call did not run.
    pub(super) async fn run(self: &Arc<Self>, call: &Arc<Call>) -> Result<Vec<Reply>, RedisError> {
        // No name has a hash tag.
        let (address, mut crc) = (&call.orders[0].address, crc16::State::<crc16::XMODEM>::new());
        [&address.program.prefix, &address.name.stored]
            .iter()
            .for_each(|it| crc.update(it.as_bytes()));
        let mut node = self.owner(crc.get() % SLOTS).await?;
        let (mut result, mut redirections) = (node.run(call).await, 0..MAX_REDIRECTIONS);
        loop {
            let failure = match result {
                Ok(replies) => return Ok(replies),
                Err(failure) => failure,
            };
            self.refresh_soon();
            let said = failure.said.as_ref();
            let next = said.and_then(|said| said.redirect_node()?.0.rsplit_once(':'));
            let next =
                next.and_then(|(host, port)| node.server.announced(host, port.parse().ok()?));
            let Some((address, _)) = next.zip(redirections.next()) else {
                return Err(failure.error);
            };
            node = self.node(address);
            result = node.run_alone(call, said.and_then(|said| said.code()) == Some("ASK")).await;
        }
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        let Map { nodes, ranges } = &*lock(&self.map);
        let owns = |node: &&Arc<Node>| ranges.values().any(|(_, it)| Arc::ptr_eq(it, node));
        nodes.values().filter(owns).cloned().collect()
    }

    async fn owner(&self, slot: Slot) -> Result<Arc<Node>, RedisError> {
        let known = || {
            let map = lock(&self.map);
            let (_, (first, node)) = map.ranges.range(slot..).next()?;
            (*first <= slot).then(|| Arc::clone(node))
        };
        if let Some(node) = known() {
            return Ok(node);
        }
        let mut refreshed = self.refreshed.lock().await;
        if !is_recent(&refreshed) {
            self.refresh(&mut refreshed).await;
        }
        known().ok_or_else(|| match &*refreshed {
            Some((_, Err(error))) => error.clone(),
            _ => RedisError::new(
                RedisErrorKind::Server,
                format!("no node of the cluster has slot {slot}"),
            ),
        })
    }

    fn refresh_soon(self: &Arc<Self>) {
        let free = Arc::clone(&self.refreshed).try_lock_owned().ok();
        if let Some(mut refreshed) = free.filter(|refreshed| !is_recent(refreshed)) {
            let cluster = Arc::clone(self);
            tokio::spawn(async move { cluster.refresh(&mut refreshed).await });
        }
    }

    async fn refresh(&self, refreshed: &mut Refreshed) {
        let mut nodes: Vec<_> = lock(&self.map).nodes.values().cloned().collect();
        // One that has no slots may have left the cluster.
        let primaries = self.primaries();
        nodes.sort_by_cached_key(|node| {
            (node.outage().is_some(), !primaries.iter().any(|it| Arc::ptr_eq(it, node)))
        });
        let asked =
            if matches!(refreshed, Some((_, Ok(())))) { ASKED_AT_ONCE } else { nodes.len() };
        let command = &redis::cmd("CLUSTER").arg("SLOTS").take();
        let ask = async |node: &Arc<Node>| match node.send(command).await? {
            Value::Array(slots) if !slots.is_empty() => Ok((Arc::clone(node), slots)),
            _ => Err(RedisError::new(
                RedisErrorKind::Server,
                format!("Redis at {} knows of no slots", node.server.info.addr()),
            )),
        };
        let asks: Vec<_> = nodes.iter().take(asked).map(|node| Box::pin(ask(node))).collect();
        let result = select_ok(asks).await.map(|((node, slots), _)| self.learn(&node, &slots));
        *refreshed = Some((Instant::now(), result));
    }

    /// Takes in the answer of `teller`: for each range, its two ends, its primary and its replicas.
    fn learn(&self, teller: &Node, slots: &[Value]) {
        let (mut ranges, mut wanted) = (BTreeMap::new(), Vec::from_iter(self.seed_addresses()));
        let read = |server: &Value| {
            let [host, port, ..] = server.as_sequence()? else { return None };
            let host = Option::<String>::from_redis_value_ref(host).ok()?.unwrap_or_default();
            teller.server.announced(&host, u16::from_redis_value_ref(port).ok()?)
        };
        for range in slots {
            if let Some([Value::Int(first), Value::Int(last), primary, ..]) = range.as_sequence()
                && let Some(address) = read(primary)
            {
                ranges.insert(*last as Slot, (*first as Slot, self.node(address.clone())));
                wanted.push(address);
            }
        }
        // A cluster of one primary has only its replicas to say who has replaced it.
        let lists = slots.iter().filter_map(Value::as_sequence);
        for replica in lists.flat_map(|range| range.iter().skip(3)).filter_map(read) {
            self.node(replica.clone());
            wanted.push(replica);
        }
        wanted.sort();
        let mut map = lock(&self.map);
        map.nodes.retain(|address, _| wanted.binary_search(address).is_ok());
        map.ranges = ranges;
    }
}
