//! Keeps the connection to one server up, and keeps callers away from it while it is down.
//!
//! A caller never connects. One background task does, so a caller's deadline cannot cut a
//! handshake short, and an outage costs one attempt at a time however many callers there are.

use std::{
    sync::{Arc, Mutex, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, InfoDict, RedisResult, Value,
    aio::MultiplexedConnection,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Common, batch::Outbox, endpoint::Server, within};
use crate::{
    base::Nanos,
    redis::{RedisError, RedisErrorKind},
};

const FIRST_RETRY: Duration = Duration::from_millis(25);
/// The longest pause between two attempts to connect.
pub(in crate::redis) const LAST_RETRY: Nanos = Nanos(1_000_000_000);
/// An attempt to connect gets at least this long: it takes several round trips.
pub(super) const MIN_CONNECT_TIME: Duration = Duration::from_secs(2);
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) const SPLIT: ErrorKind = ErrorKind::Server(redis::ServerErrorKind::CrossSlot);

/// Fails on a replica, as the real script would.
const TAKES_WRITES: &str = "#!lua flags=allow-oom\nreturn 1";
/// It asks first, so that a user without the right leaves no denial in the server's log.
const MEMORY: &str = "#!lua flags=no-writes\nlocal _, may = pcall(redis.acl_check_cmd, 'INFO')\n\
    return may == true and redis.call('INFO', 'memory') or ''";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The user's one URL, behind which a proxy may have several servers.
    Alone,
    /// The one that sentinels name.
    Primary,
    InCluster,
}

enum Status {
    /// No connection, and no task that is making one.
    Idle,
    /// The first attempt is under way, and callers wait for it.
    Connecting,
    /// The `Arc` is the connection's identity, so that a late failure cannot end its successor.
    Up(Arc<MultiplexedConnection>),
    /// The task keeps trying, and callers fail at once.
    Down(RedisError),
}

/// Why a call has no answer.
#[derive(Clone)]
pub(super) struct Failure {
    pub(super) error: RedisError,
    /// What the server said, if it said anything.
    pub(super) said: Option<redis::RedisError>,
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        Self { error, said: None }
    }
}

pub(super) struct Node {
    pub(super) server: Server,
    role: Role,
    pub(super) common: Arc<Common>,
    pub(super) outbox: Mutex<Outbox>,
    status: watch::Sender<Status>,
}

impl Node {
    pub(super) fn new(server: Server, role: Role, common: &Arc<Common>) -> Arc<Self> {
        let status = watch::Sender::new(Status::Idle);
        Arc::new(Self {
            server,
            role,
            common: Arc::clone(common),
            outbox: Mutex::default(),
            status,
        })
    }

    /// The reason for which it is down, if it is.
    pub(super) fn outage(&self) -> Option<RedisError> {
        if let Status::Down(error) = &*self.status.borrow() { Some(error.clone()) } else { None }
    }

    /// Fails if the server says that it evicts keys. Only a proxy needs the `key`.
    pub(super) async fn inspect(self: &Arc<Self>, key: &str) -> Result<(), RedisError> {
        self.send(&redis::cmd("PING")).await?;
        let key = (self.role == Role::Alone && self.common.is_sharded.load(Relaxed)).then_some(key);
        let memory = self.send(redis::cmd("EVAL").arg(MEMORY).arg(key.iter().len()).arg(key)).await;
        let memory = memory.ok().and_then(|info| InfoDict::from_redis_value(info).ok());
        match memory.and_then(|info| {
            Some((info.get("maxmemory")?, info.get::<String>("maxmemory_policy")?))
        }) {
            Some((1..=u64::MAX, policy)) if policy != "noeviction" => Err(RedisError::new(
                RedisErrorKind::Server,
                format!(
                    "{} has the `maxmemory-policy` {policy:?}, so it evicts keys when it is full, which \
                     refills limits and ends pauses: set it to `noeviction`",
                    self.name()
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Connects, and finds out whether that is to one server which takes writes.
    async fn open(&self) -> RedisResult<MultiplexedConnection> {
        // A server that hangs up once, by chance, is no proxy.
        let connection = self.open_once().await?;
        let is_proxy = self.role == Role::Alone && self.common.is_sharded.load(Relaxed);
        if is_proxy { self.open_once().await } else { Ok(connection) }
    }

    async fn open_once(&self) -> RedisResult<MultiplexedConnection> {
        let mut connection = self.server.connect(AsyncConnectionConfig::new()).await?;
        // A replica can still say where the slots are.
        if self.role != Role::InCluster {
            let probe =
                redis::cmd("EVAL").arg(TAKES_WRITES).arg(0).exec_async(&mut connection).await;
            // A proxy cannot route a script that has no key. It says so, or hangs up.
            let is_proxy = probe.as_ref().is_err_and(|error| {
                let is_plain = matches!(error.code(), None | Some("ERR")) && !is_too_old(error);
                self.role == Role::Alone
                    && is_plain
                    && kind_of(error) != RedisErrorKind::PermissionDenied
            });
            if !is_proxy {
                probe?;
                self.common.is_sharded.store(false, Relaxed);
                return Ok(connection);
            }
            connection = self.server.connect(AsyncConnectionConfig::new()).await?;
        }
        redis::cmd("PING").exec_async(&mut connection).await?;
        self.common.is_sharded.store(true, Relaxed);
        Ok(connection)
    }

    pub(super) async fn send(self: &Arc<Self>, command: &Cmd) -> Result<Value, RedisError> {
        let sent = self.exchange(|mut connection| async move {
            connection.send_packed_command(command).await?.extract_error()
        });
        sent.await.map_err(|failure| failure.error)
    }

    /// Runs `talk` on the connection. One deadline covers that and any wait for the connection.
    pub(super) async fn exchange<F: Future<Output = RedisResult<Value>>>(
        self: &Arc<Self>,
        talk: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<Value, Failure> {
        let (timeout, mut used) = (self.common.timeout, None);
        let result = within(timeout, async {
            let connection = self.connection().await?;
            used = Some((Arc::clone(&connection), Instant::now()));
            talk(MultiplexedConnection::clone(&connection))
                .await
                .map_err(|said| Failure { error: self.failed(&said), said: Some(said) })
        })
        .await;
        let down = || Status::Down(self.timed_out());
        match (&result, used) {
            (Some(Err(Failure { said: Some(said), .. })), Some((connection, _)))
                if needs_new_connection(said) =>
            {
                self.replace_connection(&connection, Status::Connecting);
            }
            // The next attempt may take as long, so nobody waits for it. But a call that had little
            // time left says nothing about the server.
            (None, Some((connection, sent))) if sent.elapsed() >= timeout / 2 => {
                self.replace_connection(&connection, down());
            }
            (None, None) => _ = self.replace(|status| matches!(status, Status::Connecting), down()),
            _ => {}
        }
        result.unwrap_or_else(|| Err(self.timed_out().into()))
    }

    async fn connection(self: &Arc<Self>) -> Result<Arc<MultiplexedConnection>, RedisError> {
        let mut changes = self.status.subscribe();
        loop {
            match &*changes.borrow_and_update() {
                Status::Up(connection) => return Ok(Arc::clone(connection)),
                Status::Down(error) => return Err(error.clone()),
                Status::Idle | Status::Connecting => {}
            }
            self.reconnect(|status| matches!(status, Status::Idle), Status::Connecting);
            _ = changes.changed().await;
        }
    }

    fn replace(&self, only_if: impl FnOnce(&Status) -> bool, next: Status) -> bool {
        self.status.send_if_modified(|status| only_if(status).then(|| *status = next).is_some())
    }

    fn replace_connection(self: &Arc<Self>, old: &Arc<MultiplexedConnection>, next: Status) {
        self.reconnect(|status| matches!(status, Status::Up(up) if Arc::ptr_eq(up, old)), next);
    }

    /// Leaves `Idle` or `Up`, the two states that have no task, and starts the task.
    fn reconnect(self: &Arc<Self>, only_if: impl FnOnce(&Status) -> bool, next: Status) {
        if self.replace(only_if, next) {
            connect(Arc::downgrade(self));
        }
    }

    fn name(&self) -> String {
        match self.role {
            Role::Alone => "Redis".to_owned(),
            Role::Primary | Role::InCluster => format!("Redis at {}", self.server.info.addr()),
        }
    }

    fn failed(&self, error: &redis::RedisError) -> RedisError {
        let hint = match (self.role, error.code()) {
            (Role::Alone, Some("MOVED")) => "; for a cluster, use `RedisClient::cluster`",
            _ if is_too_old(error) => {
                "; its version is 6.2 or older, and tickgate needs Redis 7.0 or Valkey"
            }
            _ => "",
        };
        let message =
            format!("{} failed: {}{hint}", self.name(), self.server.without_secrets(error));
        let mut failure = RedisError::new(kind_of(error), message);
        failure.is_split = error.kind() == SPLIT;
        failure
    }

    fn timed_out(&self) -> RedisError {
        let message = format!("{} did not answer within {:?}", self.name(), self.common.timeout);
        RedisError::new(RedisErrorKind::TimedOut, message)
    }
}

/// Starts the task that connects. It ends with the connection that it makes, or with the node.
fn connect(weak: Weak<Node>) {
    tokio::spawn(async move {
        let mut pause = FIRST_RETRY;
        let connection = loop {
            let node = weak.upgrade()?;
            let attempt = within(node.common.timeout.max(MIN_CONNECT_TIME), node.open());
            let error = match attempt.await {
                Some(Ok(connection)) => {
                    let connection = Arc::new(connection);
                    node.status.send_replace(Status::Up(Arc::clone(&connection)));
                    break Arc::downgrade(&connection);
                }
                Some(Err(error)) => node.failed(&error),
                None => node.timed_out(),
            };
            node.common.note(&error);
            node.status.send_replace(Status::Down(error));
            drop(node);
            sleep(pause).await;
            pause = (pause * 2).min(LAST_RETRY.duration());
        };
        // This keeps an idle connection from being closed, and finds one that was before a decision
        // does. A decision could not be sent again.
        while connection.strong_count() > 0 {
            sleep(HEARTBEAT).await;
            _ = weak.upgrade()?.send(&redis::cmd("PING")).await;
        }
        Some(())
    });
}

/// Before 7.0, a script cannot begin with its flags.
fn is_too_old(error: &redis::RedisError) -> bool {
    error.detail().is_some_and(|detail| detail.contains("unexpected symbol near '#'"))
}

/// Whether the fault is the connection's or the server's, and not this one call's.
fn needs_new_connection(error: &redis::RedisError) -> bool {
    error.is_io_error()
        || error.is_unrecoverable_error()
        || matches!(error.code(), Some("READONLY" | "MASTERDOWN" | "NOAUTH"))
}

fn kind_of(error: &redis::RedisError) -> RedisErrorKind {
    // A script's own commands, and the choice of a database, say it only in words.
    let lacks_right = ["NOPERM", "no permissions", "can't run", "can't access"]
        .iter()
        .any(|words| error.detail().is_some_and(|detail| detail.contains(words)));
    match error.code() {
        Some("NOAUTH" | "NOPERM" | "WRONGPASS") => RedisErrorKind::PermissionDenied,
        _ if lacks_right || error.kind() == ErrorKind::AuthenticationFailed => {
            RedisErrorKind::PermissionDenied
        }
        Some("OOM") => RedisErrorKind::OutOfMemory,
        Some(_) => RedisErrorKind::Server,
        None if error.is_timeout() => RedisErrorKind::TimedOut,
        None => RedisErrorKind::Connection,
    }
}
