//! Where Redis is, and how long to wait for it.

use std::{fmt, sync::Arc, time::Duration};

use redis::{ClientTlsConfig, TlsCertificates};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{
    RedisError,
    background::Background,
    link::{CredentialsSource, Endpoint, Link, RedisCredentials},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_TIMEOUT: Duration = Duration::from_secs(3_600);

/// A connection to Redis 7 or Valkey, which any number of [limiters](crate::RedisLimiter) share.
///
/// Make one at start-up, build your limiters with it, and then call [`ping`](Self::ping) to check the set-up.
///
/// ```no_run
/// use tickgate::{RedisClient, RedisLimiter};
///
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let redis = RedisClient::new("redis://127.0.0.1:6379")?;
/// let logins = RedisLimiter::<str>::new(&redis, "logins", "5/min".parse()?)?;
/// redis.ping().await?;
/// # Ok(()) }
/// ```
///
/// The client connects on first use, so you can build it while Redis is down. After a failure, it reconnects by
/// itself. It opens a separate connection for each Tokio runtime, and clones share those connections.
///
/// A URL has the form `redis://[user:password@]host[:port][/db]`. For TLS, write `rediss://`. TLS uses the
/// process's `rustls` provider. If there is none yet, the feature `redis-tls` installs `aws-lc-rs`.
#[derive(Clone)]
pub struct RedisClient {
    pub(super) link: Arc<Link>,
    pub(super) background: Arc<Background>,
}

impl RedisClient {
    /// A client of one server.
    ///
    /// # Errors
    /// If `url` is not a Redis URL.
    pub fn new(url: &str) -> Result<Self, RedisError> {
        Self::builder(url).build()
    }

    /// A client of the cluster to which the nodes at `urls` belong.
    ///
    /// # Errors
    /// If there is no URL, one is not a Redis URL, or they differ in scheme or password.
    pub fn cluster(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, RedisError> {
        Self::cluster_builder(urls).build()
    }

    /// A client of the primary that the sentinels at `urls` watch. It follows a failover at once.
    ///
    /// `primary` is the name that the sentinels know the primary by. To add a login, a database or TLS, pass a URL
    /// with that name as its host, such as
    /// `rediss://user:password@mymaster/1`.
    ///
    /// # Errors
    /// As [`RedisClient::cluster`].
    pub fn sentinel(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        primary: &str,
    ) -> Result<Self, RedisError> {
        Self::sentinel_builder(urls, primary).build()
    }

    /// Starts a client of one server, with options.
    pub fn builder(url: &str) -> RedisClientBuilder {
        RedisClientBuilder::new(Servers::Single(url.to_owned()))
    }

    /// Starts a client of a cluster, with options.
    pub fn cluster_builder(urls: impl IntoIterator<Item = impl AsRef<str>>) -> RedisClientBuilder {
        RedisClientBuilder::new(Servers::Cluster(owned(urls)))
    }

    /// Starts a client of the primary that sentinels watch, with options.
    pub fn sentinel_builder(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        primary: &str,
    ) -> RedisClientBuilder {
        RedisClientBuilder::new(Servers::Sentinel(owned(urls), primary.to_owned()))
    }

    /// Checks that decisions would work, so that a wrong address, password or right shows at start-up.
    ///
    /// It connects now, and writes and deletes a key for each limiter that has been built, up to 16 of them. You
    /// need not call it, and after an error the client keeps trying to connect.
    ///
    /// # Errors
    /// If a decision would be degraded, or a server says that it evicts keys.
    pub async fn ping(&self) -> Result<(), RedisError> {
        self.link.ping().await
    }

    /// Renames the keys that version 0.1 stored in clear, so that their use and their pauses count again. It returns
    /// how many keys it has moved.
    ///
    /// Those are the keys of 20 to 128 bytes, other than addresses, which are now stored by their digest.
    ///
    /// Call it when no process of an earlier version uses the database any more, because it moves the keys of every
    /// prefix that the Redis user may touch. It is safe to repeat, and to run while decisions are made.
    ///
    /// # Errors
    /// If Redis gives no answer, or the user lacks a right. Nothing is lost: call it again to move the rest.
    pub async fn migrate(&self) -> Result<u64, RedisError> {
        self.link.migrate().await
    }

    /// Returns the latest failure, even if Redis has recovered since. Use it to learn why a decision was degraded.
    ///
    /// If nothing has failed, it also tells you of a [`lease`](crate::RedisBuilder::lease) that is set where it
    /// cannot apply.
    #[must_use]
    pub fn last_error(&self) -> Option<RedisError> {
        self.link.last_error()
    }
}

impl fmt::Debug for RedisClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisClient").field("timeout", &self.link.timeout()).finish_non_exhaustive()
    }
}

#[derive(Clone)]
enum Servers {
    Single(String),
    Cluster(Vec<String>),
    Sentinel(Vec<String>, String),
}

fn owned(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    urls.into_iter().map(|url| url.as_ref().to_owned()).collect()
}

/// The options of a [`RedisClient`].
#[derive(Clone)]
#[must_use = "call `build`"]
pub struct RedisClientBuilder {
    servers: Servers,
    timeout: Duration,
    root_cert: Option<Vec<u8>>,
    client_tls: Option<ClientTlsConfig>,
    credentials: Option<CredentialsSource>,
}

impl RedisClientBuilder {
    fn new(servers: Servers) -> Self {
        Self {
            servers,
            timeout: DEFAULT_TIMEOUT,
            root_cert: None,
            client_tls: None,
            credentials: None,
        }
    }

    /// Sets how long Redis may stay silent before that counts as an outage. The default is 500 ms.
    ///
    /// A call may wait this long for a connection, and again for its reply. Behind other calls of this process it
    /// waits longer, for as long as Redis keeps answering those.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Trusts these certificates, in PEM, in place of the system's.
    pub fn root_certificates(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { root_cert: Some(pem.into()), ..self }
    }

    /// Presents this certificate and its private key, both in PEM, to the server.
    pub fn client_certificate(self, pem: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        let client_tls = ClientTlsConfig { client_cert: pem.into(), client_key: key.into() };
        Self { client_tls: Some(client_tls), ..self }
    }

    /// Asks `callback` for the login of each new connection. Use it for a password that expires, such as an IAM
    /// token. It replaces the URL's password. The client still logs in to sentinels with the login in their URLs.
    ///
    /// If the callback fails or takes over 10 s, that is an outage, and the client calls it again after a pause. No
    /// message shows the credentials or the callback's error, so log the error in the callback.
    ///
    /// ```
    /// use tickgate::{RedisClient, RedisCredentials};
    ///
    /// let redis = RedisClient::builder("redis://cache:6379")
    ///     .credentials(|| async {
    ///         let token = tokio::fs::read_to_string("/run/secrets/redis").await?;
    ///         Ok::<_, std::io::Error>(RedisCredentials::new("limiter", token.trim()))
    ///     })
    ///     .build()?;
    /// # Ok::<(), tickgate::RedisError>(())
    /// ```
    pub fn credentials<F, E>(self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<RedisCredentials, E>> + Send + 'static,
        E: 'static,
    {
        Self { credentials: Some(CredentialsSource::new(callback)), ..self }
    }

    /// Builds the client, without connecting.
    ///
    /// # Errors
    /// If a URL or a certificate is not valid, or the timeout is zero or above an hour.
    pub fn build(self) -> Result<RedisClient, RedisError> {
        let Self { servers, timeout, root_cert, client_tls, credentials } = self;
        if timeout.is_zero() || timeout > MAX_TIMEOUT {
            let problem =
                format!("the timeout {timeout:?} is out of range: use above 0, up to 1 h");
            return Err(RedisError::invalid(problem));
        }
        if root_cert.as_ref().is_some_and(|pem| CertificateDer::from_pem_slice(pem).is_err()) {
            let problem =
                "the root certificates hold none in PEM: pass the file's text, not its path";
            return Err(RedisError::invalid(problem));
        }
        let has_certificates = root_cert.is_some() || client_tls.is_some();
        let tls = has_certificates.then_some(TlsCertificates { client_tls, root_cert });
        let endpoint = match &servers {
            Servers::Single(url) => Endpoint::single(url, tls.as_ref()),
            Servers::Cluster(urls) => Endpoint::cluster(urls, tls.as_ref()),
            Servers::Sentinel(urls, primary) => Endpoint::sentinel(urls, primary, tls.as_ref()),
        };
        // A URL may hold a password, so the message does not repeat it.
        let endpoint = endpoint.map_err(|error| {
            RedisError::invalid(format!(
                "{error} (a URL looks like redis://user:password@host:6379)"
            ))
        })?;
        let link = Arc::new(Link::new(endpoint, timeout, credentials));
        Ok(RedisClient { link, background: Arc::default() })
    }
}

impl fmt::Debug for RedisClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisClientBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
