//! Keeps a connection up, and keeps callers away from one that is down.
//!
//! A caller never connects. One background task does, so a caller's deadline cannot cut a
//! handshake short, and an outage costs one attempt at a time however many callers there are.

use std::{
    mem,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use redis::{Cmd, ErrorKind, ServerErrorKind, Value};
use tokio::{
    sync::watch,
    task::yield_now,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    RedisError,
    connection::{Connection, Endpoint},
    script::Script,
};

const FIRST_RETRY: Duration = Duration::from_millis(25);
/// The longest pause between two attempts to connect.
pub(super) const LAST_RETRY: Duration = Duration::from_secs(1);
/// An attempt to connect gets at least this long: it takes several round trips.
pub(super) const MIN_CONNECT_TIME: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(1);

enum Status {
    /// No connection, and no task that is making one.
    Idle,
    /// The first attempt is under way, and callers wait for it.
    Connecting,
    /// The `Arc` is the connection's identity, so that a late failure cannot end its successor.
    Up(Arc<Connection>),
    /// The task keeps trying, and callers fail at once.
    Down(RedisError),
}

pub(super) struct Link {
    endpoint: Endpoint,
    pub(super) timeout: Duration,
    status: watch::Sender<Status>,
    last_error: Mutex<Option<RedisError>>,
}

impl Link {
    pub(super) fn new(endpoint: Endpoint, timeout: Duration) -> Self {
        let status = watch::Sender::new(Status::Idle);
        Self { endpoint, timeout, status, last_error: Mutex::default() }
    }

    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }

    pub(super) fn last_error(&self) -> Option<RedisError> {
        self.last_error.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) async fn ping(self: &Arc<Self>) -> Result<(), RedisError> {
        self.send(&redis::cmd("PING"), || None, self.deadline()).await.map(drop)
    }

    /// Runs `script`, and sends it a second time only if the server did not have it.
    pub(super) async fn run(
        self: &Arc<Self>,
        script: &Script,
        key: &str,
        input: &[u8],
        deadline: Instant,
    ) -> Result<Value, RedisError> {
        self.send(&script.by_name(key, input), || Some(script.in_full(key, input)), deadline).await
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        call: &Cmd,
        if_no_script: impl FnOnce() -> Option<Cmd>,
        deadline: Instant,
    ) -> Result<Value, RedisError> {
        let shared = self.connection(deadline).await?;
        let (mut connection, start) = (Connection::clone(&shared), Instant::now());
        let exchange = async {
            match connection.send(call).await {
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    connection.send(&if_no_script().ok_or(error)?).await
                }
                result => result,
            }
        };
        let (error, next) = match timeout_at(deadline, exchange).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => {
                (self.failed(&error), needs_new_connection(&error).then_some(Status::Connecting))
            }
            // A call that had little time left says nothing about the server.
            Err(_) if deadline - start < self.timeout / 2 => (self.timed_out(), None),
            // The next attempt may take as long, so nobody waits for it.
            Err(_) => (self.timed_out(), Some(Status::Down(self.timed_out()))),
        };
        if let Some(next) = next {
            self.reconnect(
                |status| matches!(status, Status::Up(up) if Arc::ptr_eq(up, &shared)),
                next,
            );
        }
        Err(error)
    }

    async fn connection(
        self: &Arc<Self>,
        deadline: Instant,
    ) -> Result<Arc<Connection>, RedisError> {
        let settled = |status: &Status| match status {
            Status::Up(connection) => Some(Ok(Arc::clone(connection))),
            Status::Down(error) => Some(Err(error.clone())),
            Status::Idle | Status::Connecting => None,
        };
        let at_first = settled(&self.status.borrow());
        if let Some(result) = at_first {
            if result.is_err() {
                // Under `block_on` on one thread, the task that reconnects runs only now.
                yield_now().await;
            }
            return result;
        }
        let mut changes = self.status.subscribe();
        loop {
            self.reconnect(|status| matches!(status, Status::Idle), Status::Connecting);
            if let Some(result) = settled(&changes.borrow_and_update()) {
                return result;
            }
            if timeout_at(deadline, changes.changed()).await.is_err() {
                let error = self.timed_out();
                self.replace(
                    |status| matches!(status, Status::Connecting),
                    Status::Down(error.clone()),
                );
                return Err(error);
            }
        }
    }

    fn replace(&self, only_if: impl FnOnce(&Status) -> bool, next: Status) -> bool {
        self.status.send_if_modified(|status| only_if(status).then(|| *status = next).is_some())
    }

    /// Leaves `Idle` or `Up`, the two states that have no task, and starts the task.
    fn reconnect(self: &Arc<Self>, only_if: impl FnOnce(&Status) -> bool, next: Status) {
        if self.replace(only_if, next) {
            tokio::spawn(Reconnector(Arc::downgrade(self)).run());
        }
    }

    fn failed(&self, error: &redis::RedisError) -> RedisError {
        let hint = match (&self.endpoint, error.code()) {
            (Endpoint::Single(_), Some("MOVED")) => "; for a cluster, use `RedisClient::cluster`",
            _ => "",
        };
        self.note(RedisError::new(format!("Redis failed: {error}{hint}")))
    }

    fn timed_out(&self) -> RedisError {
        self.note(RedisError::new(format!("Redis did not answer within {:?}", self.timeout)))
    }

    fn note(&self, error: RedisError) -> RedisError {
        *self.last_error.lock().unwrap_or_else(PoisonError::into_inner) = Some(error.clone());
        error
    }
}

/// The background task. It ends when it succeeds, or when the last client is gone. If its runtime
/// shuts down first, `Drop` owes the link a state from which the next caller starts another.
struct Reconnector(Weak<Link>);

impl Reconnector {
    async fn run(mut self) {
        let mut pause = FIRST_RETRY;
        while let Some(link) = self.0.upgrade() {
            let attempt = timeout(link.timeout.max(MIN_CONNECT_TIME), link.endpoint.connect());
            let error = match attempt.await {
                Ok(Ok(connection)) => {
                    let connection = Arc::new(connection);
                    tokio::spawn(heartbeat(mem::take(&mut self.0), Arc::downgrade(&connection)));
                    link.status.send_replace(Status::Up(connection));
                    return;
                }
                Ok(Err(error)) => link.failed(&error),
                Err(_) => link.timed_out(),
            };
            link.status.send_replace(Status::Down(error));
            drop(link);
            sleep(pause).await;
            pause = (pause * 2).min(LAST_RETRY);
        }
    }
}

impl Drop for Reconnector {
    fn drop(&mut self) {
        if let Some(link) = self.0.upgrade() {
            link.status.send_replace(Status::Idle);
        }
    }
}

/// Keeps an idle connection from being closed, and finds one that was before a decision does. A
/// decision could not be sent again. It ends with the connection.
async fn heartbeat(link: Weak<Link>, connection: Weak<Connection>) {
    loop {
        sleep(HEARTBEAT).await;
        let (Some(link), Some(connection)) = (link.upgrade(), connection.upgrade()) else { return };
        match Connection::clone(&connection) {
            Connection::Single(_) => _ = link.ping().await,
            // A cluster client mends a node's connection by itself once it has seen it fail.
            mut cluster => _ = timeout(link.timeout, cluster.send(&redis::cmd("PING"))).await,
        }
    }
}

/// Whether the fault is the connection's or the server's, and not this one call's.
fn needs_new_connection(error: &redis::RedisError) -> bool {
    error.is_io_error()
        || error.is_unrecoverable_error()
        || matches!(error.code(), Some("READONLY" | "MASTERDOWN" | "NOAUTH"))
}
