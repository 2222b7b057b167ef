//! Asks one sentinel which server is the primary, and listens for its news of a failover.

use std::collections::HashMap;

use redis::{
    AsyncConnectionConfig, FromRedisValue, ProtocolVersion, PushInfo, RedisResult,
    aio::MultiplexedConnection,
};
use tokio::{sync::mpsc, time::timeout};

use super::{
    server::{HostAndPort, Server},
    timing::{HEARTBEAT, MIN_CONNECT_TIME, within},
};

/// The event that names the replica which has just been told to take over.
const PROMOTING: &str = "+failover-state-wait-promotion";
/// The events after which the sentinel is asked again at once.
const EVENTS: [&str; 3] = [PROMOTING, "+promoted-slave", "+switch-master"];

/// How recent a sentinel's knowledge is. The greater one is the more recent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Recency {
    /// The number of the configuration, which each failover raises.
    epoch: u64,
    /// Whether the sentinel is promoting a replica, and so is about to begin the next epoch.
    is_promoting: bool,
}

/// What one sentinel says about the primary.
#[derive(Clone)]
pub(super) enum Opinion {
    /// The sentinel has been neither heard nor given up on.
    Awaited,
    /// The sentinel names this server.
    Primary { address: HostAndPort, recency: Recency },
    /// The sentinel names no server, for this reason.
    Unknown(String),
}

impl Opinion {
    pub(super) fn no_answer() -> Self {
        Self::Unknown("no answer".to_owned())
    }
}

/// Why the connection to a sentinel is given up.
pub(super) enum FeedError {
    TimedOut,
    Failed(redis::RedisError),
}

/// A connection to one sentinel.
pub(super) struct SentinelFeed<'a> {
    sentinel: &'a Server,
    /// The name that the sentinel knows the primary by.
    primary_name: &'a str,
    connection: MultiplexedConnection,
    events: mpsc::UnboundedReceiver<PushInfo>,
    /// The replica that is taking over, while a failover is in progress.
    promoted: Option<HostAndPort>,
}

impl<'a> SentinelFeed<'a> {
    pub(super) async fn open(
        sentinel: &'a Server,
        primary_name: &'a str,
    ) -> Result<Self, FeedError> {
        // With RESP3, one connection both asks and listens.
        let mut server = sentinel.clone();
        let settings = server.info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        server.info = server.info.set_redis_settings(settings);

        let (sender, events) = mpsc::unbounded_channel::<PushInfo>();
        let config = AsyncConnectionConfig::new().set_push_sender(sender);
        let mut connection = in_time(server.connect(config)).await?;
        // A user who has no right to subscribe can still ask.
        _ = in_time(connection.subscribe(&EVENTS)).await;
        Ok(Self { sentinel, primary_name, connection, events, promoted: None })
    }

    /// Asks for the primary. During a failover, the answer is the replica that is taking over.
    pub(super) async fn ask(&mut self) -> Result<Opinion, FeedError> {
        let listed: Option<HostAndPort> = self.query("GET-MASTER-ADDR-BY-NAME").await?;
        let Some(listed) = listed else {
            let name = self.primary_name;
            return Ok(Opinion::Unknown(format!("the primary {name:?} was not found")));
        };
        let facts: HashMap<String, String> = self.query("MASTER").await?;
        let epoch = facts.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
        let is_failing_over =
            facts.get("flags").is_some_and(|flags| flags.contains("failover_in_progress"));
        if !is_failing_over {
            self.promoted = None;
        }

        let recency = Recency { epoch, is_promoting: self.promoted.is_some() };
        let (host, port) = self.promoted.clone().unwrap_or(listed);
        Ok(match self.sentinel.announced(&host, port) {
            Some(address) => Opinion::Primary { address, recency },
            None => Opinion::Unknown("it names no host".to_owned()),
        })
    }

    /// Waits for the sentinel's next event, for one [`HEARTBEAT`] at most.
    pub(super) async fn wait_for_news(&mut self) {
        let Ok(Some(event)) = timeout(HEARTBEAT, self.events.recv()).await else { return };
        let parts = event.data.iter().filter_map(|part| String::from_redis_value_ref(part).ok());
        let text = parts.collect::<Vec<_>>().join(" ");
        let words: Vec<_> = text.split(' ').collect();
        if let [PROMOTING, _kind, _replica_name, host, port, "@", primary_name, ..] = words[..]
            && primary_name == self.primary_name
        {
            self.promoted = port.parse().ok().map(|port| (host.to_owned(), port));
        }
    }

    async fn query<T: FromRedisValue>(&mut self, subcommand: &str) -> Result<T, FeedError> {
        let command = redis::cmd("SENTINEL").arg(subcommand).arg(self.primary_name).take();
        in_time(command.query_async(&mut self.connection)).await
    }
}

async fn in_time<T>(work: impl Future<Output = RedisResult<T>>) -> Result<T, FeedError> {
    match within(MIN_CONNECT_TIME, work).await {
        Some(result) => result.map_err(FeedError::Failed),
        None => Err(FeedError::TimedOut),
    }
}
