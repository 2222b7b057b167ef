//! The tower layer and its options.

mod body;
mod charge;
mod future;
mod gate;
mod head;
mod joined;
mod key;
mod reply;
mod service;
mod stamp;

use std::{fmt, sync::Arc};

use bytes::Bytes;
use http::Response;

pub use self::{
    body::ResponseBody,
    charge::Charge,
    future::ResponseFuture,
    gate::{GlobalLimit, KeyedLimit},
    head::RequestHead,
    key::KeyBy,
    service::RateLimit,
};
use self::{gate::Gate, stamp::Stamper};
use super::HeaderStyle;
use crate::{
    decision::Decision,
    policy::Policy,
    shards::Shards,
    stats::Stats,
    units::{Nanos, Units},
};

const DEFAULT_NAME: &str = "default";

type Ask<T> = Arc<dyn Fn(&RequestHead<'_>) -> T + Send + Sync>;
type Refusal = Arc<dyn Fn(&RequestHead<'_>, &Decision) -> Response<Bytes> + Send + Sync>;

#[derive(Clone)]
struct Settings {
    gate: Arc<dyn Gate>,
    counts: Arc<Shards>,
    name: String,
    stamper: Stamper,
    max_wait: Nanos,
    dry_run: bool,
    cost: Option<Ask<Units>>,
    exempt: Option<Ask<bool>>,
    refusal: Option<Refusal>,
    policy: Option<Ask<Option<Policy>>>,
    exposes_charge: bool,
    /// The limits that `and` has joined to this one. They have none joined to them.
    joined: Vec<Settings>,
    /// With those, the counts of whole requests.
    requests: Option<Arc<Shards>>,
}

/// Puts a limiter in front of an HTTP or gRPC service.
///
/// A refusal is a 429 with `Retry-After`, or `RESOURCE_EXHAUSTED` for gRPC. All clones of the
/// layer, and of the services that it makes, share one limit and one set of counts.
///
/// ```
/// use axum::{Router, extract::ConnectInfo, routing::get};
/// use std::net::SocketAddr;
/// use tickgate::KeyedLimiter;
/// use tickgate::http::{ClientIp, KeyBy, RateLimitLayer};
///
/// let clients = KeyedLimiter::new("60/min burst=10".parse()?, 100_000)?;
/// let by_address = KeyBy::peer::<ConnectInfo<SocketAddr>>(ClientIp::new());
/// let app = Router::new().route("/", get("hello")).layer(RateLimitLayer::keyed(clients, by_address));
///
/// let service = app.into_make_service_with_connect_info::<SocketAddr>();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct RateLimitLayer {
    settings: Arc<Settings>,
}

impl RateLimitLayer {
    /// One limit for all requests. Pass an `Arc` or a `&'static` to keep a handle on it.
    pub fn new(limiter: impl GlobalLimit) -> Self {
        Self::with_gate(gate::global(limiter))
    }

    /// A limit for each key. Requests with no key share one limit among themselves.
    pub fn keyed<K: ToOwned + ?Sized + 'static>(limiter: impl KeyedLimit<K>, by: KeyBy<K>) -> Self {
        Self::with_gate(gate::keyed(limiter, by))
    }

    fn with_gate(gate: Arc<dyn Gate>) -> Self {
        let settings = Settings {
            gate,
            counts: Arc::default(),
            name: DEFAULT_NAME.to_owned(),
            stamper: Stamper::new(DEFAULT_NAME, HeaderStyle::default()),
            max_wait: Nanos::ZERO,
            dry_run: false,
            cost: None,
            exempt: None,
            refusal: None,
            policy: None,
            exposes_charge: false,
            joined: Vec::new(),
            requests: None,
        };
        Self { settings: Arc::new(settings) }
    }

    fn with_first(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    fn with(self, change: impl Fn(&mut Settings)) -> Self {
        self.with_first(|first| {
            first.joined.iter_mut().for_each(&change);
            change(first);
        })
    }

    /// Joins the limits of `other` to this layer's. A request is charged to all of them, or to none,
    /// and waits for the longest `max_wait` among them.
    ///
    /// Each limit keeps the options that it has, and its own headers. An option that is set
    /// afterwards applies to all, except that `name` and `policy` are the first limit's. A name that
    /// is taken gets a number: `default`, `default-2`.
    ///
    /// ```
    /// use tickgate::{Limiter, http::RateLimitLayer};
    ///
    /// let burst = RateLimitLayer::new(Limiter::new("10/s".parse()?)).name("burst");
    /// let quota = Limiter::new("fixed-window 1000/d start=utc".parse()?);
    /// let layer = burst.and(RateLimitLayer::new(quota).name("daily"));
    /// # Ok::<(), tickgate::PolicyError>(())
    /// ```
    pub fn and(self, other: Self) -> Self {
        let alone =
            |limit: &Settings| Settings { joined: Vec::new(), requests: None, ..limit.clone() };
        self.with_first(|first| {
            for mut limit in other.settings.limits().map(alone) {
                let (given, mut number) = (limit.name.clone(), 1);
                while first.limits().any(|earlier| earlier.name == limit.name) {
                    number += 1;
                    limit.rename(&format!("{given}-{number}"));
                }
                first.joined.push(limit);
            }
            first.requests = Some(Arc::default());
        })
    }

    /// Gives each request's key a policy of its own, as [`key_with`](crate::KeyedLimiter::key_with)
    /// does. `None` is the limiter's. A policy that it cannot take is a 500 that says why.
    pub fn policy(
        self,
        policy: impl Fn(&RequestHead<'_>) -> Option<Policy> + Send + Sync + 'static,
    ) -> Self {
        self.with_first(|settings| settings.policy = Some(Arc::new(policy)))
    }

    /// Puts a [`Charge`] in the extensions of each request that passes and is not exempt, so that the
    /// handler can read the decision and correct the cost.
    pub fn expose_charge(self, expose: bool) -> Self {
        self.with(|settings| settings.exposes_charge = expose)
    }

    /// Names the limit in headers and metrics. The default is `default`.
    pub fn name(self, name: &str) -> Self {
        self.with_first(|settings| settings.rename(name))
    }

    /// Chooses the headers that tell a client where it stands.
    pub fn header_style(self, style: HeaderStyle) -> Self {
        self.with(|settings| settings.stamper = Stamper::new(&settings.name, style))
    }

    /// Holds a request for up to `max_wait` if it can pass by then, and refuses the others at
    /// once. A client that hangs up leaves the queue, at no cost to the others.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub fn max_wait(self, max_wait: std::time::Duration) -> Self {
        self.with(|settings| settings.max_wait = Nanos::wait(max_wait))
    }

    /// Decides, counts and sets headers as usual, but neither refuses nor holds any request. One
    /// that would have been refused carries its [`Decision`] as an extension, for logging.
    pub fn dry_run(self, dry_run: bool) -> Self {
        self.with(|settings| settings.dry_run = dry_run)
    }

    /// Gives each request a cost. The default is 1.
    pub fn cost(self, cost: impl Fn(&RequestHead<'_>) -> u64 + Send + Sync + 'static) -> Self {
        let cost: Ask<Units> = Arc::new(cost);
        self.with(|settings| settings.cost = Some(Arc::clone(&cost)))
    }

    /// Lets requests pass with no charge, no count and no headers. Several exemptions add up.
    pub fn exempt(self, exempt: impl Fn(&RequestHead<'_>) -> bool + Send + Sync + 'static) -> Self {
        let exempt = Arc::new(exempt);
        self.with(|settings| {
            let (earlier, exempt) = (settings.exempt.take(), Arc::clone(&exempt));
            settings.exempt = Some(Arc::new(move |request| {
                earlier.as_ref().is_some_and(|earlier| earlier(request)) || exempt(request)
            }));
        })
    }

    /// Replaces the response to a refusal, with its status. The limit's headers are added to it,
    /// and a `Content-Type` of UTF-8 text if it has none. gRPC refusals stay as they are.
    pub fn refusal<B: Into<Bytes>>(
        self,
        respond: impl Fn(&RequestHead<'_>, &Decision) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        let refusal: Refusal =
            Arc::new(move |request, decision| respond(request, decision).map(Into::into));
        self.with(|settings| settings.refusal = Some(Arc::clone(&refusal)))
    }

    /// The counts of requests through this layer. One that waits is counted when its wait ends.
    ///
    /// After [`and`](Self::and), a clone of a layer from before still has the counts of its own limit.
    #[must_use]
    pub fn stats(&self) -> Stats {
        let Some(requests) = &self.settings.requests else { return self.settings.stats() };
        self.settings.limits().map(Settings::stats).fold(requests.stats(), Stats::with_table)
    }

    /// [`Stats::publish_metrics`] for each of this layer's limits, under its name.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self) {
        self.settings.limits().for_each(|limit| limit.stats().publish_metrics(&limit.name));
    }
}

impl Settings {
    fn rename(&mut self, name: &str) {
        name.clone_into(&mut self.name);
        self.stamper = Stamper::new(name, self.stamper.style());
    }

    /// Of joined limits, only the one with the longest wait counts a refusal.
    fn stats(&self) -> Stats {
        self.counts.stats().with_table(self.gate.table_stats())
    }
}

impl<S> tower_layer::Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, settings: Arc::clone(&self.settings) }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer").field("name", &self.settings.name).finish_non_exhaustive()
    }
}
