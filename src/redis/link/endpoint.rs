//! From URLs to a connection.

use std::net::{IpAddr, SocketAddr};

use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    RedisFuture, RedisResult, TlsCertificates,
    aio::MultiplexedConnection,
    io::{AsyncDNSResolver, tcp::TcpSettings},
};
use rustls::crypto::CryptoProvider;

pub(super) type HostAndPort = (String, u16);

pub(in crate::redis) enum Endpoint {
    One(Server),
    /// The nodes to begin with. There is at least one.
    Cluster(Vec<Server>),
    /// The sentinels, and the primary with their name for it as its host.
    Sentinel(Vec<Server>, Server),
}

#[derive(Clone)]
pub(in crate::redis) struct Server {
    pub(super) info: ConnectionInfo,
    /// For one that was announced, the host of the URL that led to it. Its certificate may have that name.
    alias: Option<String>,
}

impl Endpoint {
    pub(in crate::redis) fn single(url: &str, tls: Option<&TlsCertificates>) -> RedisResult<Self> {
        read(url, tls).map(Self::One)
    }

    pub(in crate::redis) fn cluster(
        urls: &[String],
        tls: Option<&TlsCertificates>,
    ) -> RedisResult<Self> {
        read_alike(urls, tls).map(Self::Cluster)
    }

    pub(in crate::redis) fn sentinel(
        urls: &[String],
        primary: &str,
        tls: Option<&TlsCertificates>,
    ) -> RedisResult<Self> {
        let scheme = if primary.contains("://") { "" } else { "redis://" };
        let primary = read_alike(&[[scheme, primary].concat()], tls)?.remove(0);
        let is_secure = urls.first().is_some_and(|url| url.starts_with("rediss"));
        Ok(Self::Sentinel(read_alike(urls, tls.filter(|_| is_secure))?, primary))
    }
}

impl Server {
    /// A socket's path has none.
    pub(super) fn address(&self) -> Option<HostAndPort> {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Some((host.clone(), *port))
            }
            _ => None,
        }
    }

    fn uses_tls(&self) -> bool {
        matches!(self.info.addr(), ConnectionAddr::TcpTls { .. })
    }

    /// The same login at another address.
    pub(super) fn moved_to(
        &self,
        (new_host, new_port): &HostAndPort,
        alias: Option<String>,
    ) -> Self {
        let mut address = self.info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            (*host, *port) = (new_host.clone(), *new_port);
        }
        Self { info: self.info.clone().set_addr(address), alias }
    }

    /// The address that this server means. It has its own host for one that names none, and `?` is unknown.
    pub(super) fn announced(&self, host: &str, port: u16) -> Option<HostAndPort> {
        let host = host.trim_matches(['[', ']']);
        if host.is_empty() || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified()) {
            return Some((self.address()?.0, port));
        }
        (host != "?").then(|| (host.to_owned(), port))
    }

    /// The caller sets the deadline.
    pub(super) async fn connect(
        &self,
        config: AsyncConnectionConfig,
    ) -> RedisResult<MultiplexedConnection> {
        let config = config.set_connection_timeout(None).set_response_timeout(None);
        let open = async |info: &ConnectionInfo, config| {
            Client::open(info.clone())?.get_multiplexed_async_connection_with_config(&config).await
        };
        let opened = open(&self.info, config.clone()).await;
        if opened
            .as_ref()
            .is_err_and(|error| self.uses_tls() && error.to_string().contains("certificate"))
            && let Some((alias, (host, port))) = self.alias.clone().zip(self.address())
            && let Ok(ip) = host.parse()
        {
            let named = self.moved_to(&(alias, port), None);
            return open(&named.info, config.set_dns_resolver(Resolved(ip))).await;
        }
        opened
    }

    /// What the server said, without a key or the password. Some errors repeat a command's arguments.
    pub(super) fn without_secrets(&self, error: &redis::RedisError) -> String {
        let text = error.to_string();
        let text = text.split(", with args").next().unwrap_or_default();
        let password = self.info.redis_settings().password().filter(|it| !it.is_empty());
        let text = password.map_or(text.to_owned(), |password| text.replace(password, "<hidden>"));
        let shown = |word| match word {
            _ if str::contains(word, crate::redis::namespace::VERSION) => "<key>",
            _ if str::contains(word, char::is_control) => "<bytes>",
            word => word,
        };
        text.split_ascii_whitespace().map(shown).collect::<Vec<_>>().join(" ")
    }
}

/// Gives one address for any name.
struct Resolved(IpAddr);

impl AsyncDNSResolver for Resolved {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new([SocketAddr::new(self.0, port)].into_iter()) as _) })
    }
}

fn invalid<T>(fix: &'static str) -> RedisResult<T> {
    Err((ErrorKind::InvalidClientConfig, fix).into())
}

fn read_alike(urls: &[String], tls: Option<&TlsCertificates>) -> RedisResult<Vec<Server>> {
    let all = urls.iter().map(|url| read(url, tls)).collect::<RedisResult<Vec<_>>>()?;
    fn login(server: &Server) -> (bool, Option<&str>, Option<&str>) {
        let settings = server.info.redis_settings();
        (server.uses_tls(), settings.username(), settings.password())
    }
    match all.first() {
        None => invalid("the list of URLs is empty"),
        _ if all.iter().any(|server| server.address().is_none()) => {
            invalid("a cluster or a sentinel needs a host, not a socket's path")
        }
        Some(first) if all.iter().all(|other| login(other) == login(first)) => Ok(all),
        Some(_) => invalid("the URLs differ in their scheme, user or password"),
    }
}

fn read(url: &str, tls: Option<&TlsCertificates>) -> RedisResult<Server> {
    // Otherwise the start of the password would be taken for a port, and the user for a host.
    let after_scheme = url.split_once("://").map_or("", |(_, rest)| rest);
    if let Some((host, rest)) = after_scheme.split_once(['?', '#', '/'])
        && !host.is_empty()
        && rest.contains('@')
    {
        return invalid("escape the password: write `?` as %3F, `#` as %23 and `/` as %2F");
    }
    // By default, a call would wait in the kernel until the one before it is acknowledged.
    let info =
        url.into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    // `CLIENT SETINFO` needs a right, and some proxies hang up on it.
    let settings = info.redis_settings().clone().set_skip_set_lib_name();
    let mut server = Server { info: info.set_redis_settings(settings), alias: None };
    if server.uses_tls() {
        // An error means that the process has a provider already.
        #[cfg(feature = "redis-tls")]
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        // `redis` takes the process's provider, and `rustls` would panic without one.
        if CryptoProvider::get_default().is_none() {
            return invalid(
                "TLS needs tickgate's feature `redis-tls`, or a `rustls` provider installed first",
            );
        }
    }
    if let Some(tls) = tls {
        server.info =
            Client::build_with_tls(server.info, tls.clone())?.get_connection_info().clone();
    }
    Ok(server)
}
