//! Follows the primary that sentinels name.
//!
//! In a planned failover the old primary takes writes for some 10 s more, and those are lost. So each
//! sentinel has a task that hears of a switch as it begins, and asks once a second besides.

use std::sync::{Arc, Mutex, Weak};

use redis::{AsyncConnectionConfig, FromRedisValue, ProtocolVersion, PushInfo, RedisResult};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::{
    Common,
    endpoint::{HostAndPort, Server},
    node::{HEARTBEAT, MIN_CONNECT_TIME, Node, Role},
    within,
};
use crate::redis::{RedisError, RedisErrorKind, lock};

/// It names the replica that has just been told to take over.
const PROMOTING: &str = "+failover-state-wait-promotion";
const EVENTS: [&str; 3] = [PROMOTING, "+promoted-slave", "+switch-master"];

/// How recent a sentinel's word is: its epoch, and whether it is about to begin the next.
type Rank = (u64, bool);
/// What one sentinel says, if it has been heard or given up on.
type View = Option<Result<(Rank, HostAndPort), String>>;

pub(super) struct Sentinels {
    servers: Vec<Server>,
    /// Its host is the name that the sentinels know it by.
    login: Server,
    common: Arc<Common>,
    views: watch::Sender<Vec<View>>,
    /// It stays while no sentinel answers.
    primary: Mutex<Option<Arc<Node>>>,
}

impl Sentinels {
    pub(super) fn new(servers: &[Server], login: &Server, common: &Arc<Common>) -> Arc<Self> {
        let (views, common) = (watch::Sender::new(vec![None; servers.len()]), Arc::clone(common));
        let all = Arc::new(Self {
            servers: servers.to_vec(),
            login: login.clone(),
            common,
            views,
            primary: Mutex::default(),
        });
        (0..servers.len())
            .for_each(|index| _ = tokio::spawn(watch_one(Arc::downgrade(&all), index)));
        all
    }

    pub(super) async fn primary(&self) -> Result<Arc<Node>, RedisError> {
        let known = || lock(&self.primary).clone();
        if let Some(node) = known() {
            return Ok(node);
        }
        let mut views = self.views.subscribe();
        let is_settled = |views: &Vec<View>| known().is_some() || views.iter().all(Option::is_some);
        within(self.common.timeout, async { views.wait_for(is_settled).await.is_ok() }).await;
        // Nobody waits for those that are silent again.
        let mut causes = Vec::new();
        self.views.send_modify(|views| {
            for (view, server) in views.iter_mut().zip(&self.servers) {
                if let Err(cause) = view.get_or_insert_with(|| Err("no answer".into())) {
                    causes.push(format!("the sentinel at {}: {cause}", server.info.addr()));
                }
            }
        });
        tokio::task::yield_now().await;
        known().ok_or_else(|| RedisError::new(RedisErrorKind::Connection, causes.join("; ")))
    }

    fn note(&self, index: usize, view: Result<(Rank, HostAndPort), String>) {
        self.views.send_modify(|views| {
            views[index] = Some(view);
            let mut primary = lock(&self.primary);
            let current = primary.as_ref().and_then(|node| node.server.address());
            let named = views
                .iter()
                .zip(&self.servers)
                .filter_map(|(view, by)| Some((view.as_ref()?.as_ref().ok()?, by)));
            let best =
                named.max_by_key(|((rank, address), _)| (*rank, Some(address) == current.as_ref()));
            if let Some(((_, address), by)) =
                best.filter(|((_, address), _)| Some(address) != current.as_ref())
            {
                let server = self.login.moved_to(address, by.address().map(|(host, _)| host));
                *primary = Some(Node::new(server, Role::Primary, &self.common));
            }
        });
    }
}

/// It ends with the client.
async fn watch_one(all: Weak<Sentinels>, index: usize) -> Option<()> {
    loop {
        let (server, name) = all
            .upgrade()
            .and_then(|all| Some((all.servers[index].clone(), all.login.address()?.0)))?;
        let note = |view| all.upgrade().map(|all| all.note(index, view));
        let cause = follow(&server, &name, note).await.err()?;
        note(Err(cause.map_or("no answer".into(), |error| server.without_secrets(&error))))?;
        sleep(HEARTBEAT / 4).await;
    }
}

/// Tells `note` what one sentinel says, until either has gone. With no error, it gave no answer in time.
async fn follow(
    server: &Server,
    name: &str,
    note: impl Fn(Result<(Rank, HostAndPort), String>) -> Option<()>,
) -> Result<(), Option<redis::RedisError>> {
    async fn in_time<T>(
        work: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, Option<redis::RedisError>> {
        within(MIN_CONNECT_TIME, work).await.ok_or(None)?.map_err(Some)
    }
    // With RESP3, one connection both asks and listens.
    let (mut server, (sender, mut events)) =
        (server.clone(), mpsc::unbounded_channel::<PushInfo>());
    let settings = server.info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    server.info = server.info.set_redis_settings(settings);
    let mut connection =
        in_time(server.connect(AsyncConnectionConfig::new().set_push_sender(sender))).await?;
    // Without the right to, it only asks.
    _ = in_time(connection.subscribe(&EVENTS)).await;
    let mut promoting = None;
    loop {
        let ask = |what| redis::cmd("SENTINEL").arg(what).arg(name).take();
        let address: Option<HostAndPort> =
            in_time(ask("GET-MASTER-ADDR-BY-NAME").query_async(&mut connection)).await?;
        let mut view = Err(format!("the primary {name:?} was not found"));
        if let Some(address) = address {
            let facts: std::collections::HashMap<String, String> =
                in_time(ask("MASTER").query_async(&mut connection)).await?;
            let epoch = facts.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
            promoting = promoting.filter(|_| {
                facts.get("flags").is_some_and(|it| it.contains("failover_in_progress"))
            });
            let (host, port) = promoting.clone().unwrap_or(address);
            let address = server.announced(&host, port).ok_or("it names no host".to_owned());
            view = address.map(|address| ((epoch, promoting.is_some()), address));
        }
        let Some(()) = note(view) else { return Ok(()) };
        if let Ok(Some(PushInfo { data, .. })) = timeout(HEARTBEAT, events.recv()).await {
            let words = data
                .iter()
                .filter_map(|it| String::from_redis_value_ref(it).ok())
                .collect::<Vec<_>>()
                .join(" ");
            if let [PROMOTING, _, _, host, port, "@", of, ..] =
                words.split(' ').collect::<Vec<_>>()[..]
                && of == name
            {
                promoting = port.parse().ok().map(|port| (host.to_owned(), port));
            }
        }
    }
}
