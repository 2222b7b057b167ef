//! An axum service with a different limit on each route.
//!
//! `cargo run --example service --features tower,tokio -- --listen 127.0.0.1:8080`
//!
//! With `--features tower,redis` it also takes `--redis URL`, and all processes that use that
//! Redis share their limits.

use std::{
    error::Error,
    net::{IpAddr, SocketAddr},
    process::ExitCode,
    time::Duration,
};

use axum::{Router, extract::ConnectInfo, routing::get};
use clap::Parser;
use tickgate::{
    KeyedLimiter, Policy, ShardedLimiter,
    http::{ClientIp, KeyBy, RateLimitLayer},
};
use tokio::net::TcpListener;

type Fallible<T> = Result<T, Box<dyn Error>>;

/// Serves /hello, /test, /leaky and /client, each with its own limit. For measuring the layer,
/// /plain has none and /wide has one that no client reaches.
#[derive(Parser)]
struct Options {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Keep the limits in this Redis, such as redis://127.0.0.1:6379 (needs the feature `redis`)
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

/// Where the limits live.
pub(crate) enum Store {
    Local,
    #[cfg(feature = "redis")]
    Redis(tickgate::RedisClient),
}

impl Store {
    async fn open(redis: Option<&str>) -> Fallible<Self> {
        match redis {
            None => Ok(Self::Local),
            #[cfg(feature = "redis")]
            Some(url) => {
                let client = tickgate::RedisClient::new(url)?;
                if let Err(error) = client.ping().await {
                    eprintln!("warning: {error}; limiting locally until it answers");
                }
                Ok(Self::Redis(client))
            }
            #[cfg(not(feature = "redis"))]
            Some(_) => Err("--redis needs a build with --features tower,tokio,redis".into()),
        }
    }

    fn global(&self, name: &str, policy: Policy) -> Fallible<RateLimitLayer> {
        let layer = match self {
            Self::Local => RateLimitLayer::new(ShardedLimiter::new(policy)),
            #[cfg(feature = "redis")]
            Self::Redis(client) => {
                RateLimitLayer::new(tickgate::RedisLimiter::<str>::new(client, name, policy)?)
            }
        };
        Ok(layer.name(name))
    }

    fn per_address(&self, name: &str, policy: Policy) -> Fallible<RateLimitLayer> {
        let by: KeyBy<IpAddr> = KeyBy::peer::<ConnectInfo<SocketAddr>>(ClientIp::new());
        let layer = match self {
            Self::Local => RateLimitLayer::keyed(KeyedLimiter::new(policy, 100_000)?, by),
            #[cfg(feature = "redis")]
            Self::Redis(client) => {
                RateLimitLayer::keyed(tickgate::RedisLimiter::new(client, name, policy)?, by)
            }
        };
        Ok(layer.name(name))
    }
}

pub(crate) fn routes(store: &Store) -> Fallible<Router> {
    let hello = store.global("hello", "token-bucket 10/s burst=20".parse()?)?;
    let test = store.global("test", "fixed-window 5/s".parse()?)?;
    let leaky = store.global("leaky", "leaky-bucket 5/s capacity=10".parse()?)?;
    let client = store.per_address("client", "5/min".parse()?)?;
    let wide = store.per_address("wide", "10_000_000/s".parse()?)?;

    let ok = || get("ok\n");
    Ok(Router::new()
        .route("/hello", ok().layer(hello.max_wait(Duration::from_secs(1))))
        .route("/test", ok().layer(test))
        .route("/leaky", ok().layer(leaky.max_wait(Duration::from_secs(2))))
        .route("/client", ok().layer(client))
        .route("/wide", ok().layer(wide))
        .route("/plain", ok()))
}

async fn serve(Options { listen, redis }: Options) -> Fallible<()> {
    let routes = routes(&Store::open(redis.as_deref()).await?)?;
    let listener = TcpListener::bind(listen).await;
    let listener = listener.map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    let server = axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>());
    // Requests that are being held get their answers before it ends.
    Ok(server.with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await }).await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    match serve(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
