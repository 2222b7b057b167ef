//! The middleware as a user sets it up.

use std::{fmt, sync::Arc, time::Duration};

use http::Extensions;
use reqwest::{Request, Response, redirect};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, Middleware, Next};

use super::{
    allowance::Allowance, call::OutgoingCall, host::Tables, options::HostOptions,
    redirect::announcing,
};
use crate::{CapacityError, Clock, KeyedLimiter, Policy, TscClock, base::Nanos};

/// Keeps your calls to other people's servers within their limits. It is a middleware for `reqwest-middleware`.
///
/// You give each host a rate, and a cap on the calls that are open at once. Each call waits until its host has room.
/// A host is the name in the URL, with its port if that is not the scheme's.
///
/// The middleware also reads the common rate limit headers, with no set-up. When a host says that it has little left,
/// fewer calls go at once. When it has nothing left, none goes. The middleware never retries, so you get every response.
///
/// Clones share the limits. See [the guide](crate::guide::outgoing).
///
/// ```
/// use tickgate::http::HostLimits;
///
/// // For each host: 5 calls a second, and 2 at once.
/// let limits = HostLimits::new("5/s burst=1".parse()?, 2, 10_000)?;
/// let client = limits.client(reqwest::Client::builder())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A call that cannot go in time fails with an [`Error::Middleware`] that holds a [`Denied`](crate::Denied).
pub struct HostLimits<C = TscClock> {
    tables: Arc<Tables<C>>,
    options: HostOptions,
}

impl HostLimits {
    /// Gives each host the rate of `policy`, and a cap of `in_flight` calls at once.
    ///
    /// A call counts against the cap until its response's headers have come, and then while you read its body.
    /// `max_hosts` is a ceiling, like the `max_keys` of [`KeyedLimiter::new`].
    ///
    /// # Errors
    /// If `max_hosts` is out of range.
    pub fn new(policy: Policy, in_flight: u64, max_hosts: usize) -> Result<Self, CapacityError> {
        Self::with_clock(policy, in_flight, max_hosts, TscClock::new())
    }

    /// Wraps a `policy` for redirects, so that each redirect waits for the limits of the host that it leads to. Give the
    /// result to any client that you do not build with [`client`](Self::client).
    ///
    /// Without it, `reqwest` follows redirects where no middleware sees them. The last host is then charged only after
    /// it has answered.
    ///
    /// ```
    /// use reqwest::redirect::Policy;
    /// use tickgate::http::HostLimits;
    ///
    /// let limits = HostLimits::new("5/s".parse()?, 2, 10_000)?;
    /// let client = reqwest::Client::builder().redirect(HostLimits::redirects(Policy::limited(3)));
    /// let client = reqwest_middleware::ClientBuilder::new(client.build()?).with(limits).build();
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn redirects(policy: redirect::Policy) -> redirect::Policy {
        announcing(policy)
    }
}

impl<C: Clock + 'static> HostLimits<C> {
    /// As [`HostLimits::new`], on a `clock`. For a test under Tokio's paused time, give it a
    /// [`TokioClock`](crate::TokioClock).
    ///
    /// # Errors
    /// If `max_hosts` is out of range.
    pub fn with_clock(
        policy: Policy,
        in_flight: u64,
        max_hosts: usize,
        clock: C,
    ) -> Result<Self, CapacityError>
    where
        C: Clone,
    {
        let options = HostOptions::new(in_flight);
        Ok(Self { tables: Arc::new(Tables::new(policy, in_flight, max_hosts, clock)?), options })
    }

    /// Builds a client that keeps to these limits, also on each of up to 10 redirects. That replaces the
    /// `builder`'s own policy for redirects. For another policy, or more middleware, see
    /// [`redirects`](HostLimits::redirects).
    ///
    /// # Errors
    /// If `builder` fails.
    pub fn client(&self, builder: reqwest::ClientBuilder) -> reqwest::Result<ClientWithMiddleware> {
        let client = builder.redirect(announcing(redirect::Policy::default())).build()?;
        Ok(ClientBuilder::new(client).with(self.clone()).build())
    }

    /// Gives some hosts a policy and a cap of their own.
    ///
    /// `own` gets the host, or the call's [`key`](Self::key) if you choose keys. It returns the policy and the cap, or
    /// `None` for the usual ones. If [`key_with`](KeyedLimiter::key_with) refuses the policy, the call fails with that error.
    #[must_use]
    pub fn for_host(
        mut self,
        own: impl Fn(&str) -> Option<(Policy, u64)> + Send + Sync + 'static,
    ) -> Self {
        self.options.own = Some(Arc::new(own));
        self
    }

    /// Chooses which calls share their limits: those for which `key` returns the same text.
    ///
    /// `key` gets the request, and what `with_extension` has added to it. Return `None` to use the request's host.
    ///
    /// ```
    /// # let limits = tickgate::http::HostLimits::new("5/s".parse()?, 2, 10_000)?;
    /// // All shops have one limit.
    /// let limits = limits.key(|request, _| {
    ///     request.url().host_str()?.ends_with(".shops.example").then(|| "shops".to_owned())
    /// });
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn key(
        mut self,
        key: impl Fn(&Request, &Extensions) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.options.key = Some(Arc::new(key));
        self
    }

    /// Gives each request a cost, which should be what its host charges for it. The default is 1. The arguments
    /// are those of [`key`](Self::key).
    #[must_use]
    pub fn cost(
        mut self,
        cost: impl Fn(&Request, &Extensions) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.options.cost = Some(Arc::new(cost));
        self
    }

    /// Reads rate limit headers that the middleware does not know. If `read` returns an [`Allowance`], the middleware
    /// uses it in place of all the common headers except `Retry-After`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickgate::http::Allowance;
    ///
    /// # let limits = tickgate::http::HostLimits::new("5/s".parse()?, 2, 10_000)?;
    /// let limits = limits.read_headers(|response| {
    ///     let number = |name| response.headers().get(name)?.to_str().ok()?.parse().ok();
    ///     Some(Allowance::new(number("x-credits")?, Duration::from_millis(number("x-refill-ms")?)))
    /// });
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn read_headers(
        mut self,
        read: impl Fn(&Response) -> Option<Allowance> + Send + Sync + 'static,
    ) -> Self {
        self.options.reader = Some(Arc::new(read));
        self
    }

    /// The longest time for which any call waits, over all its redirects. One that cannot go by then
    /// fails. By default only a request's own `timeout` bounds its wait.
    ///
    /// No middleware can see the `timeout` of a whole client, so that one cannot end a wait.
    #[must_use]
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.options.max_wait = max_wait;
        self
    }

    /// The longest pause that one response can ask for. The default is 10 minutes.
    #[must_use]
    pub fn max_pause(mut self, max_pause: Duration) -> Self {
        self.options.max_pause = Nanos::wait(max_pause).duration();
        self
    }

    /// The limiter that holds each host's rate. Use it to look at a rate or to change one.
    #[must_use]
    pub fn limiter(&self) -> &KeyedLimiter<str, C> {
        &self.tables.rates
    }
}

#[async_trait::async_trait]
impl<C: Clock + 'static> Middleware for HostLimits<C> {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        OutgoingCall::make(&self.tables, &self.options, request, extensions, next).await
    }
}

// A derive would ask for a clock that is `Clone`.
impl<C> Clone for HostLimits<C> {
    fn clone(&self) -> Self {
        Self { tables: Arc::clone(&self.tables), options: self.options.clone() }
    }
}

impl<C: Clock> fmt::Debug for HostLimits<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostLimits")
            .field("policy", &self.tables.rates.policy())
            .field("in_flight", &self.options.in_flight)
            .finish_non_exhaustive()
    }
}
