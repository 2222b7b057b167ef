//! A connection to one server or to a cluster, which never sends again what may have run.

use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind,
    IntoConnectionInfo, RedisResult, ServerErrorKind, TlsCertificates, Value,
    aio::MultiplexedConnection, cluster::ClusterClient, cluster_async::ClusterConnection,
    cluster_routing::SingleNodeRoutingInfo, io::tcp::TcpSettings,
};
use rustls::crypto::CryptoProvider;

/// Fails where the real scripts would: on a replica, or on a server that is out of memory.
const PROBE: &str = "#!lua\nreturn 1";

pub(super) enum Endpoint {
    Single(Box<Client>),
    Cluster(Box<ClusterClient>),
}

impl Endpoint {
    pub(super) fn single(url: &str, tls: Option<TlsCertificates>) -> RedisResult<Self> {
        let node = node(url)?;
        let client = match tls {
            Some(certificates) => Client::build_with_tls(node, certificates),
            None => Client::open(node),
        };
        client.map(Box::new).map(Self::Single)
    }

    pub(super) fn cluster(
        urls: &[String],
        tls: Option<TlsCertificates>,
        connect_within: Duration,
    ) -> RedisResult<Self> {
        let nodes = urls.iter().map(|url| node(url)).collect::<RedisResult<Vec<_>>>()?;
        // The client would send a call again after a broken connection, and so charge it twice.
        let mut builder = ClusterClient::builder(nodes)
            .retries(0)
            .connection_timeout(connect_within)
            .tcp_settings(tcp_settings());
        if let Some(certificates) = tls {
            builder = builder.certs(certificates);
        }
        builder.build().map(Box::new).map(Self::Cluster)
    }

    /// A connection on which the scripts can run. The caller sets the deadline.
    pub(super) async fn connect(&self) -> RedisResult<Connection> {
        let (mut connection, probe) = match self {
            Self::Single(client) => {
                let config = AsyncConnectionConfig::new()
                    .set_connection_timeout(None)
                    .set_response_timeout(None);
                let single = client.get_multiplexed_async_connection_with_config(&config).await?;
                (Connection::Single(single), redis::cmd("EVAL").arg(PROBE).arg(0).take())
            }
            // A cluster client sends this to every primary.
            Self::Cluster(client) => {
                (Connection::Cluster(client.get_async_connection().await?), redis::cmd("PING"))
            }
        };
        connection.send(&probe).await?;
        Ok(connection)
    }
}

fn node(url: &str) -> RedisResult<ConnectionInfo> {
    let node = url.into_connection_info()?.set_tcp_settings(tcp_settings());
    if matches!(node.addr(), ConnectionAddr::TcpTls { .. }) {
        // An error means that the process has a provider already.
        #[cfg(feature = "redis-tls")]
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        // `redis` takes the process's provider, and `rustls` would panic without one.
        if CryptoProvider::get_default().is_none() {
            let fix =
                "TLS needs tickgate's feature `redis-tls`, or a `rustls` provider installed first";
            return Err((ErrorKind::InvalidClientConfig, fix).into());
        }
    }
    Ok(node)
}

/// By default, a call would wait in the kernel until the one before it is acknowledged.
fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

#[derive(Clone)]
pub(super) enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    pub(super) async fn send(&mut self, call: &Cmd) -> RedisResult<Value> {
        match self {
            Self::Single(single) => single.send_packed_command(call).await?.extract_error(),
            // Boxed, so that a single server's calls do not carry the larger future.
            Self::Cluster(cluster) => Box::pin(send_to_owner(cluster, call)).await,
        }
    }
}

/// Follows a redirection, which says that the call did not run.
async fn send_to_owner(cluster: &mut ClusterConnection, call: &Cmd) -> RedisResult<Value> {
    let mut result = call.query_async(cluster).await;
    if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Server(ServerErrorKind::Moved))
    {
        // The client has read the slots again.
        result = call.query_async(cluster).await;
    }
    let asked = result.as_ref().err().and_then(|error| {
        let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
        let route =
            SingleNodeRoutingInfo::ByAddress { host: host.into(), port: port.parse().ok()? };
        (error.kind() == ErrorKind::Server(ServerErrorKind::Ask)).then_some(route)
    });
    let Some(route) = asked else { return result };
    let mut pipeline = redis::pipe();
    pipeline.cmd("ASKING").add_command(call.clone());
    match cluster.route_pipeline(pipeline, 0, 2, route).await {
        // The client has no connection to a node that owns no slot yet.
        Err(error) if error.kind() == ErrorKind::ClusterConnectionNotFound => result,
        replies => replies?.into_iter().next_back().unwrap_or(Value::Nil).extract_error(),
    }
}
