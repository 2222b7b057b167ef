//! The layer as a user sets it up.

use std::{fmt, sync::Arc};

use http::Response;

use super::{
    gate::{Gate, NoKey, TypedGate},
    head::{Ask, Observation, RequestHead},
    key::KeyBy,
    limit::{LayerLimit, LayerLimits},
    limiters::{GlobalLimit, KeyedLimit},
    mode::{Mode, SharedMode},
    options::{LimitOptions, Observer},
    reply::{RefusalBody, RefusalHook},
    service::RateLimit,
    stamp::Stamper,
};
use crate::{
    answer::{Decision, Stats},
    base::Units,
    http::{
        client_ip::{ClientIpError, parse_range},
        headers::HeaderStyle,
    },
    policy::Policy,
};

/// Puts a limiter in front of an HTTP or gRPC service.
///
/// Make one with [`new`](Self::new) for one limit on all requests, or with [`keyed`](Self::keyed) for a limit on
/// each client. The layer answers a request that is over the limit itself, with a 429 and `Retry-After`, or with
/// `RESOURCE_EXHAUSTED` for gRPC. [The guide](crate::guide::http) covers its options and headers.
///
/// All clones of the layer, and of the services that it makes, share one limit and one set of counts. A request that
/// meets the same layer twice is charged once.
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
    limits: Arc<LayerLimits>,
}

impl RateLimitLayer {
    /// Makes a layer with one limit for all requests. To keep using the limiter yourself, pass an `Arc` or a `&'static`.
    pub fn new(limiter: impl GlobalLimit) -> Self {
        Self::with_gate(Arc::new(TypedGate { limiter, keys: NoKey }))
    }

    /// Makes a layer with a limit for each key, which `by` finds in the request. All requests with no key share one limit.
    pub fn keyed<K: ToOwned + ?Sized + 'static>(limiter: impl KeyedLimit<K>, by: KeyBy<K>) -> Self {
        let find_client = by.find_client.clone();
        let layer = Self::with_gate(Arc::new(TypedGate { limiter, keys: by }));
        layer.with_first(|options| options.find_client = find_client)
    }

    fn with_gate(gate: Arc<dyn Gate>) -> Self {
        Self {
            limits: Arc::new(LayerLimits {
                all: vec![Arc::new(LayerLimit::new(gate))],
                requests: None,
            }),
        }
    }

    fn with_first(mut self, change: impl FnOnce(&mut LimitOptions)) -> Self {
        change(LayerLimit::change(&mut Arc::make_mut(&mut self.limits).all[0]));
        self
    }

    fn with_all(mut self, change: impl Fn(&mut LimitOptions)) -> Self {
        Arc::make_mut(&mut self.limits)
            .all
            .iter_mut()
            .for_each(|limit| change(LayerLimit::change(limit)));
        self
    }

    /// Joins the limits of `other` to this layer's. A request is charged to all of them, or to none,
    /// and waits for the longest `max_wait` among them.
    ///
    /// Each limit keeps the options that it has, and its own headers. An option that you set after `and` applies to
    /// all the limits, except that `name`, `policy` and `in_flight_limit` apply to the first. If two limits have the
    /// same name, the later one gets a number: `default`, `default-2`.
    ///
    /// ```
    /// use tickgate::{Limiter, http::RateLimitLayer};
    ///
    /// let burst = RateLimitLayer::new(Limiter::new("10/s".parse()?)).name("burst");
    /// let quota = Limiter::new("fixed-window 1000/d start=utc".parse()?);
    /// let layer = burst.and(RateLimitLayer::new(quota).name("daily"));
    /// # Ok::<(), tickgate::PolicyError>(())
    /// ```
    pub fn and(mut self, other: Self) -> Self {
        let LayerLimits { all, requests } = Arc::make_mut(&mut self.limits);
        for mut limit in other.limits.all.iter().cloned() {
            let given = limit.options.name.clone();
            let mut number = 1;
            while all.iter().any(|earlier| earlier.options.name == limit.options.name) {
                number += 1;
                Arc::make_mut(&mut limit).options.rename(&format!("{given}-{number}"));
            }
            all.push(limit);
        }
        *requests = Some(Arc::default());
        self
    }

    /// Gives each request's key a policy of its own, as [`key_with`](crate::KeyedLimiter::key_with) does.
    ///
    /// Return `None` to use the limiter's policy. If you return one that the limiter cannot take, the request gets
    /// a 500 that says why.
    pub fn policy(
        self,
        policy: impl Fn(&RequestHead<'_>) -> Option<Policy> + Send + Sync + 'static,
    ) -> Self {
        self.with_first(|options| options.policy = Some(Arc::new(policy)))
    }

    /// Gives each request's key a cap of its own, in a layer over an [`InFlight`](crate::InFlight). Return how many
    /// requests the key may have at once. In all else it is as [`policy`](Self::policy).
    pub fn in_flight_limit(
        self,
        limit: impl Fn(&RequestHead<'_>) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        self.policy(move |request| limit(request).map(|limit| Policy::in_flight(limit, Units::MAX)))
    }

    /// Gives each request's key a [weight](crate::FairKey::weight) in a [`FairLimiter`](crate::FairLimiter). The
    /// default is 1. It has no effect on the layer's other limits.
    ///
    /// ```
    /// use tickgate::{FairLimiter, http::{KeyBy, RateLimitLayer}};
    ///
    /// /// What your authentication has put in the request's extensions.
    /// #[derive(Clone)]
    /// struct Seats(u32);
    ///
    /// let total = FairLimiter::new("1000/s".parse()?, 10_000)?;
    /// let layer = RateLimitLayer::keyed(total, KeyBy::header("x-tenant".parse()?))
    ///     .weight(|request| request.extensions().get::<Seats>().map_or(1, |seats| seats.0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn weight(
        mut self,
        weight: impl Fn(&RequestHead<'_>) -> u32 + Send + Sync + 'static,
    ) -> Self {
        let weight: Ask<u32> = Arc::new(weight);
        for limit in Arc::make_mut(&mut self.limits).all.iter_mut().filter(|it| it.is_fair()) {
            LayerLimit::change(limit).weight = Some(Arc::clone(&weight));
        }
        self
    }

    /// Calls `observer` with each limit's decision on each request, for logs and traces. If a request is refused,
    /// `observer` sees only the decision of the limit that refused it.
    pub fn observe(self, observer: impl Fn(&Observation<'_>) + Send + Sync + 'static) -> Self {
        let observer: Observer = Arc::new(observer);
        self.with_all(|options| options.observer = Some(Arc::clone(&observer)))
    }

    /// Puts a [`Charge`](super::Charge) in the extensions of each request that passes and is not exempt, so that the
    /// handler can read the decision and correct the cost.
    pub fn expose_charge(self, expose: bool) -> Self {
        self.with_all(|options| options.exposes_charge = expose)
    }

    /// Names the limit in headers and metrics. The default is `default`.
    pub fn name(self, name: &str) -> Self {
        self.with_first(|options| options.rename(name))
    }

    /// Chooses the headers that tell a client where it stands.
    pub fn header_style(self, style: HeaderStyle) -> Self {
        self.with_all(|options| options.stamper = Stamper::new(&options.name, style))
    }

    /// Holds a request for up to `max_wait` if it can pass by then, and refuses the others at
    /// once. A client that hangs up leaves the queue, at no cost to the others.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub fn max_wait(self, max_wait: std::time::Duration) -> Self {
        self.with_all(|options| options.max_wait = crate::base::Nanos::wait(max_wait))
    }

    /// Starts the layer in [`Mode::DryRun`], so that you can try a limit without enforcing it. A request that would
    /// have been refused passes, and carries its [`Decision`] as an extension.
    ///
    /// After this call, the layer no longer shares its mode with clones that you made earlier.
    pub fn dry_run(self, dry_run: bool) -> Self {
        let mode = if dry_run { Mode::DryRun } else { Mode::Enforce };
        self.with_all(|options| options.mode = SharedMode::new(mode))
    }

    /// Switches all this layer's limits while it runs, in every clone and every service that it has made.
    /// Requests that already wait go on as they began.
    pub fn set_mode(&self, mode: Mode) {
        self.limits.all.iter().for_each(|limit| limit.options.mode.set(mode));
    }

    /// The layer's mode. If it has several limits, this is the mode of the first.
    #[must_use]
    pub fn mode(&self) -> Mode {
        self.limits.all[0].options.mode.get()
    }

    /// Gives each request a cost. The default is 1.
    pub fn cost(self, cost: impl Fn(&RequestHead<'_>) -> u64 + Send + Sync + 'static) -> Self {
        let cost: Ask<Units> = Arc::new(cost);
        self.with_all(|options| options.cost = Some(Arc::clone(&cost)))
    }

    /// Lets the requests for which `exempt` returns true pass with no charge, no count and no headers. If you call this
    /// several times, a request is exempt if any of the closures says so.
    pub fn exempt(self, exempt: impl Fn(&RequestHead<'_>) -> bool + Send + Sync + 'static) -> Self {
        let exempt = Arc::new(exempt);
        self.with_all(|options| {
            let earlier = options.exempt.take();
            let exempt = Arc::clone(&exempt);
            options.exempt = Some(Arc::new(move |request| {
                earlier.as_ref().is_some_and(|earlier| earlier(request)) || exempt(request)
            }));
        })
    }

    /// [Exempts](Self::exempt) the clients in `networks`, which are addresses or ranges such as `10.0.0.0/8`.
    ///
    /// It checks the address that the key is made from, before IPv6 is grouped. After [`and`](Self::and), it takes
    /// that address from the first limit whose keys are addresses. A request from one of your proxies is exempt only if
    /// its header names a client in `networks`.
    ///
    /// # Errors
    /// If one of `networks` is neither an address nor a range, or if no limit of this layer has addresses as keys.
    pub fn allow(
        self,
        networks: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ClientIpError> {
        let ranges = networks.into_iter().map(|text| parse_range(text.as_ref()));
        let ranges = ranges.collect::<Result<Vec<_>, _>>()?;
        let find_client = self.limits.all.iter().find_map(|it| it.options.find_client.clone());
        let Some(find_client) = find_client else {
            let problem = "`allow` needs the client's address: give this layer, or one that is joined \
                           to it, `KeyBy::peer` or `KeyBy::peer_with`";
            return Err(ClientIpError(problem.to_owned()));
        };
        Ok(self.exempt(move |request| {
            find_client(request).is_some_and(|client| ranges.iter().any(|it| it.contains(&client)))
        }))
    }

    /// Lets `respond` make the response to a refused request, including its status. It may be an axum response.
    ///
    /// The layer adds the limits' headers to it, and a `Content-Type` of UTF-8 text if it has none. If it has a
    /// `Retry-After`, the client gets the longer of that time and the layer's. Refused gRPC calls do not use `respond`.
    pub fn refusal<B: RefusalBody<Kind>, Kind>(
        self,
        respond: impl Fn(&RequestHead<'_>, &Decision) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        let hook: RefusalHook =
            Arc::new(move |request, decision| B::reply(respond(request, decision)));
        self.with_all(|options| options.refusal = Some(Arc::clone(&hook)))
    }

    /// The counts of requests through this layer. One that waits is counted when its wait ends.
    ///
    /// To read the counts of one limit among several, clone its layer before you join it with [`and`](Self::and),
    /// and ask the clone.
    #[must_use]
    pub fn stats(&self) -> Stats {
        let LayerLimits { all, requests } = &*self.limits;
        let Some(requests) = requests else { return all[0].stats() };
        all.iter().map(|limit| limit.stats()).fold(requests.stats(), Stats::with_table)
    }

    /// [`Stats::publish_metrics`] for each of this layer's limits, under its name.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self) {
        self.limits.all.iter().for_each(|limit| limit.stats().publish_metrics(&limit.options.name));
    }
}

impl<S> tower_layer::Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        self.limits.all.iter().for_each(|limit| limit.visits.add_service());
        RateLimit { inner, limits: Arc::clone(&self.limits) }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("name", &self.limits.all[0].options.name)
            .finish_non_exhaustive()
    }
}
