//! Opens a connection, and finds out whether it leads to one server that takes writes.

use redis::{AsyncConnectionConfig, RedisResult, aio::MultiplexedConnection};

use super::{
    common::Common,
    failure::{is_too_old, kind_of},
    server::{Server, ServerRole},
};
use crate::redis::RedisErrorKind;

/// A script that fails on a replica, as the real script would.
const TAKES_WRITES: &str = "#!lua flags=allow-oom\nreturn 1";

/// Connects to `server`, and tells `common` whether keys may lie on different servers.
pub(super) async fn open(
    server: &Server,
    role: ServerRole,
    common: &Common,
) -> RedisResult<MultiplexedConnection> {
    let connection = open_once(server, role, common).await?;
    let seems_a_proxy = role == ServerRole::Alone && common.has_several_servers();
    if seems_a_proxy {
        // A server that hangs up once, by chance, is no proxy. So it gets a second try.
        return open_once(server, role, common).await;
    }
    Ok(connection)
}

async fn open_once(
    server: &Server,
    role: ServerRole,
    common: &Common,
) -> RedisResult<MultiplexedConnection> {
    // A node of a cluster need not take writes, because a replica can still say where the slots are.
    if role == ServerRole::InCluster {
        return open_sharded(server, common).await;
    }
    let mut connection = server.connect(AsyncConnectionConfig::new()).await?;
    let probe = redis::cmd("EVAL").arg(TAKES_WRITES).arg(0).exec_async(&mut connection).await;
    match probe {
        Ok(()) => {
            common.set_sharded(false);
            Ok(connection)
        }
        Err(error) if role == ServerRole::Alone && could_come_from_a_proxy(&error) => {
            // The proxy may have hung up, so this takes a new connection.
            drop(connection);
            open_sharded(server, common).await
        }
        Err(error) => Err(error),
    }
}

/// Connects to a node of a cluster, or to a proxy.
async fn open_sharded(server: &Server, common: &Common) -> RedisResult<MultiplexedConnection> {
    let mut connection = server.connect(AsyncConnectionConfig::new()).await?;
    redis::cmd("PING").exec_async(&mut connection).await?;
    common.set_sharded(true);
    Ok(connection)
}

/// A proxy cannot route a script that has no key. It says so with a plain `ERR`, or hangs up.
fn could_come_from_a_proxy(error: &redis::RedisError) -> bool {
    matches!(error.code(), None | Some("ERR"))
        && !is_too_old(error)
        && kind_of(error) != RedisErrorKind::PermissionDenied
}
