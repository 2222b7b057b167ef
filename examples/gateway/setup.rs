//! All that `gateway.rs` needs and that is no limiting: its options, its plans and a mock model.
//!
//! Edit the plans while it runs. The model answers with 40 tokens. With `--redis URL`, all gateways
//! that use that Redis share their limits.

use std::{
    collections::HashMap,
    error::Error,
    fmt::Display,
    hash::Hash,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::{Arc, RwLock},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{ConnectInfo, Request, State},
    http::{HeaderMap, StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use clap::Parser;
use futures::{StreamExt, stream};
use tickgate::{
    AnyLimiter, InFlight, KeyedLimiter, Limiter, Policy, RedisClient, RedisInFlight, RedisLimiter,
    http::{KeyBy, RateLimitLayer, RequestHead},
};
use tokio::net::TcpListener;
use tower::ServiceExt;

pub(super) type Fallible<T> = Result<T, Box<dyn Error>>;

pub(super) struct Gateway {
    plans: RwLock<Plans>,
    pub(super) bad_keys: AnyLimiter<IpAddr>,
    pub(super) pace: AnyLimiter<str>,
    model: Router,
}

pub(super) type Shared = State<Arc<Gateway>>;
pub(super) type Peer = ConnectInfo<SocketAddr>;

/// Where the limits live.
pub(super) struct Store(Option<RedisClient>);

impl Store {
    pub(super) fn limiter<K>(&self, name: &str, policy: &str) -> Fallible<AnyLimiter<K>>
    where
        K: Hash + Display + ?Sized + 'static,
    {
        Ok(match &self.0 {
            Some(redis) => RedisLimiter::new(redis, name, policy.parse()?)?.into(),
            None => KeyedLimiter::new(policy.parse()?, 100_000)?.into(),
        })
    }

    pub(super) fn in_flight(&self, name: &str, limit: u64) -> Fallible<RateLimitLayer> {
        let layer = match &self.0 {
            Some(redis) => RateLimitLayer::keyed(RedisInFlight::new(redis, name, limit)?, tenant()),
            None => RateLimitLayer::keyed(InFlight::new(limit, 100_000)?, tenant()),
        };
        Ok(layer.name(name))
    }
}

pub(super) fn tenant() -> KeyBy<str> {
    KeyBy::custom(|request| Some(plan_of(request)?.tenant.clone()))
}

pub(super) fn warn(error: impl Display) {
    eprintln!("warning: {error}");
}

pub(super) struct Plan {
    tenant: String,
    pub(super) requests: Policy,
    pub(super) tokens: Policy,
    pub(super) quota: Policy,
    pub(super) streams: u64,
}

/// By API key.
type Plans = HashMap<String, Arc<Plan>>;

fn read_plans(path: &Path) -> Fallible<Plans> {
    let plan = |line: &str| -> Fallible<(String, Arc<Plan>)> {
        let fields: Vec<_> = line.split('|').map(str::trim).collect();
        let [key, tenant, requests, tokens, quota, streams] = fields[..] else {
            return Err("write `key | tenant | requests | tokens | quota | streams`".into());
        };
        let (requests, tokens, quota) = (requests.parse()?, tokens.parse()?, quota.parse()?);
        let (tenant, streams) = (tenant.into(), streams.parse()?);
        Ok((key.into(), Arc::new(Plan { tenant, requests, tokens, quota, streams })))
    };
    let text = std::fs::read_to_string(path).map_err(|error| format!("{path:?}: {error}"))?;
    let lines = (1..).zip(text.lines().map(str::trim));
    lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(at, line)| Ok(plan(line).map_err(|error| format!("{path:?}, line {at}: {error}"))?))
        .collect()
}

/// Keeps the old plans while the file has a fault.
async fn reload(path: PathBuf, gateway: Arc<Gateway>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        match read_plans(&path) {
            Ok(plans) => *gateway.plans.write().unwrap() = plans,
            Err(error) => warn(error),
        }
    }
}

pub(super) fn plan_of<'a>(request: &RequestHead<'a>) -> Option<&'a Plan> {
    request.extensions().get::<Arc<Plan>>().map(Arc::as_ref)
}

impl Gateway {
    pub(super) fn plan(&self, headers: &HeaderMap) -> Option<Arc<Plan>> {
        self.plans.read().unwrap().get(headers.get("x-api-key")?.to_str().ok()?).cloned()
    }

    pub(super) async fn call_model(&self) -> Response {
        self.model.clone().oneshot(Request::new(Body::empty())).await.into_response()
    }
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

/// A cost of 0 would always pass.
pub(super) fn estimate(headers: &HeaderMap) -> u64 {
    number(headers, "x-max-tokens").unwrap_or(100).max(1)
}

pub(super) fn retry_after(response: &Response) -> Option<Duration> {
    number(response.headers(), RETRY_AFTER.as_str()).map(Duration::from_secs)
}

pub(super) fn come_back(status: StatusCode, wait: Option<Duration>) -> Response {
    let seconds = wait.map(|wait| [(RETRY_AFTER, wait.as_millis().div_ceil(1_000).to_string())]);
    (status, seconds, ()).into_response()
}

pub(super) fn stream_of(body: Body, mut see: impl FnMut(&Bytes) + Send + 'static) -> Body {
    Body::from_stream(body.into_data_stream().inspect(move |text| text.iter().for_each(&mut see)))
}

/// Counts tokens, which here are words, and reports them when it is dropped.
pub(super) struct Meter<F: Fn(u64)>(u64, F);

impl<F: Fn(u64)> Meter<F> {
    pub(super) fn new(report: F) -> Self {
        Self(0, report)
    }

    pub(super) fn count(&mut self, text: &[u8]) {
        self.0 += String::from_utf8_lossy(text).split_whitespace().count() as u64;
    }
}

impl<F: Fn(u64)> Drop for Meter<F> {
    fn drop(&mut self) {
        self.1(self.0);
    }
}

/// The provider, which has a limit of its own that it does not publish.
fn mock_model(policy: Policy) -> Router {
    let words = || async { Body::from_stream(stream::repeat(Ok::<_, String>("word ")).take(40)) };
    let limit = RateLimitLayer::new(Limiter::new(policy));
    Router::new()
        .fallback(words)
        .layer(limit.header_style(tickgate::http::HeaderStyle::RetryAfterOnly))
}

/// Serves POST /complete to the tenants in a file of plans, which it reads again each second.
#[derive(Parser)]
pub(crate) struct Options {
    /// Lines of `key | tenant | requests | tokens | quota | streams`
    plans: PathBuf,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Keep the limits in this Redis, such as redis://127.0.0.1:6379
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The mock model's own limit
    #[arg(long, default_value = "rolling-window 30/s")]
    model_limit: Policy,
}

pub(crate) async fn serve(options: Options) -> Fallible<()> {
    let Options { plans, listen, redis, model_limit } = options;
    let store = Store(redis.as_deref().map(RedisClient::new).transpose()?);
    let gateway = Arc::new(Gateway {
        plans: read_plans(&plans)?.into(),
        bad_keys: store.limiter("bad-keys", super::BAD_KEYS)?,
        pace: store.limiter("pace", super::PACE)?,
        model: mock_model(model_limit),
    });
    let routes = super::routes(Arc::clone(&gateway), &store)?;
    if let Some(redis) = &store.0 {
        redis.ping().await.unwrap_or_else(warn);
    }
    tokio::spawn(reload(plans, gateway));
    let listener = TcpListener::bind(listen).await;
    let listener = listener.map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

#[tokio::main]
pub(super) async fn main() -> ExitCode {
    serve(Options::parse()).await.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
