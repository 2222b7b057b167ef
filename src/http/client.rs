//! A middleware for `reqwest` that keeps to each host's limit.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{
    Extensions, HeaderMap, StatusCode,
    header::{DATE, RETRY_AFTER},
};
use reqwest::{Body, Request, Response, ResponseBuilderExt};
use reqwest_middleware::{Error, Middleware, Next};
use sfv::{Item, List, ListEntry, Parser};

use super::{ResponseBody, headers};
use crate::{CapacityError, InFlight, KeyedLimiter, Policy};

const DEFAULT_MAX_PAUSE: Duration = Duration::from_secs(600);
/// For a server that refuses, or has nothing left, and does not say for how long.
const GUESS: Duration = Duration::from_secs(1);

type OwnLimits = Arc<dyn Fn(&str) -> Option<(Policy, u64)> + Send + Sync>;

/// A middleware for `reqwest-middleware` that waits for each host's limit, and obeys what the host says of it.
///
/// A host is the name in the URL, with its port if that is not the scheme's. After a 429 or a 503 with
/// `Retry-After`, or a `RateLimit` field that says that nothing is left, no call to that host starts until then.
/// The response is passed on, and nothing is sent again. Redirects count against the first host. Clones share the limits.
///
/// ```
/// use tickgate::http::HostLimits;
///
/// // For each host: 5 calls a second, and 2 at once.
/// let limits = HostLimits::new("5/s burst=1".parse()?, 2, 10_000)?;
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(limits).build();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct HostLimits {
    rates: Arc<KeyedLimiter<str>>,
    calls: InFlight<str>,
    own: Option<OwnLimits>,
    max_pause: Duration,
}

impl HostLimits {
    /// Each host gets `policy`, and `in_flight` calls at once. A call counts until its body has been read or
    /// dropped. `max_hosts` is a ceiling, as for [`KeyedLimiter::new`].
    ///
    /// # Errors
    /// If `max_hosts` is out of range.
    pub fn new(policy: Policy, in_flight: u64, max_hosts: usize) -> Result<Self, CapacityError> {
        let (rates, calls) =
            (KeyedLimiter::new(policy, max_hosts)?.into(), InFlight::new(in_flight, max_hosts)?);
        Ok(Self { rates, calls, own: None, max_pause: DEFAULT_MAX_PAUSE })
    }

    /// Gives some hosts a policy and a number of calls of their own. A policy that
    /// [`key_with`](KeyedLimiter::key_with) refuses is the call's error.
    #[must_use]
    pub fn for_host(
        self,
        own: impl Fn(&str) -> Option<(Policy, u64)> + Send + Sync + 'static,
    ) -> Self {
        Self { own: Some(Arc::new(own)), ..self }
    }

    /// The longest pause that one response can ask for. The default is 10 minutes.
    #[must_use]
    pub fn max_pause(self, max_pause: Duration) -> Self {
        Self { max_pause, ..self }
    }

    /// The rates of the hosts, to look at or to change.
    #[must_use]
    pub fn limiter(&self) -> &KeyedLimiter<str> {
        &self.rates
    }
}

#[async_trait::async_trait]
impl Middleware for HostLimits {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let (name, port) = (
            request.url().host_str().unwrap_or_default().trim_end_matches('.'),
            request.url().port(),
        );
        let host = &*port.map_or(name.to_owned(), |port| format!("{name}:{port}"));
        let (rate, calls) = match self.own.as_ref().and_then(|own| own(host)) {
            Some((policy, most)) => (
                self.rates.key_with(host, policy).map_err(Error::middleware)?,
                self.calls.key_with(host, most),
            ),
            None => (self.rates.key(host), self.calls.key(host)),
        };
        // The rate comes last, so that the call starts when it is charged, and after any pause.
        let permit = calls.acquire().await.map_err(Error::middleware)?;
        rate.acquire().await.map_err(Error::middleware)?;
        let response = next.run(request, extensions).await?;
        rate.pause(pause_after(response.status(), response.headers()).min(self.max_pause));

        // Only a builder can give a response its URL.
        let url = http::Response::builder()
            .url(response.url().clone())
            .body(())
            .map_err(Error::middleware)?;
        let mut response = http::Response::<Body>::from(response).map(ResponseBody::passing);
        response.extensions_mut().extend(url.into_parts().0.extensions);
        if !http_body::Body::is_end_stream(response.body()) {
            response.body_mut().hold(&mut vec![permit]);
        }
        Ok(response.map(Body::wrap).into())
    }
}

/// `Retry-After` comes before `RateLimit`. What cannot be read is ignored.
fn pause_after(status: StatusCode, headers: &HeaderMap) -> Duration {
    let is_refusal =
        [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&status);
    let guess = (status == StatusCode::TOO_MANY_REQUESTS).then_some(GUESS);
    is_refusal
        .then(|| retry_after(headers))
        .flatten()
        .or_else(|| until_more(headers))
        .or(guess)
        .unwrap_or_default()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let (value, date) = (text(RETRY_AFTER)?, |text| httpdate::parse_http_date(text).ok());
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(value.parse().unwrap_or(u64::MAX)));
    }
    // A date is on the server's clock.
    let now = text(DATE).and_then(date).unwrap_or_else(SystemTime::now);
    Some(date(value)?.duration_since(now).unwrap_or_default())
}

/// The longest wait among the rates that have nothing left.
fn until_more(headers: &HeaderMap) -> Option<Duration> {
    let items = |name| -> Vec<Item> {
        let lists =
            headers.get_all(name).iter().filter_map(|line| Parser::new(line).parse::<List>().ok());
        lists
            .flatten()
            .filter_map(|entry| if let ListEntry::Item(item) = entry { Some(item) } else { None })
            .collect()
    };
    let number = |item: &Item, names: &[&str]| {
        u64::try_from(i64::from(
            names.iter().find_map(|name| item.params.get(*name))?.as_integer()?,
        ))
        .ok()
    };
    let policies = items(headers::POLICY);
    let wait = |item: &Item| {
        let policy = policies.iter().find(|policy| policy.bare_item == item.bare_item);
        let unit = policy.and_then(|policy| policy.params.get("qu")?.as_string());
        if number(item, &["r", "a"])? > 0
            || unit.is_some_and(|unit| unit.as_str() == headers::CONCURRENT)
        {
            return None;
        }
        // With no time given, it is that of one unit.
        let each = policy.and_then(|it| {
            Duration::from_secs(number(it, &["w"])?)
                .checked_div(number(it, &["q"])?.try_into().unwrap_or(u32::MAX))
        });
        Some(number(item, &["t", "w"]).map(Duration::from_secs).or(each).unwrap_or(GUESS))
    };
    items(headers::STATE).iter().filter_map(wait).max()
}

impl fmt::Debug for HostLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostLimits")
            .field("rates", &self.rates)
            .field("calls", &self.calls)
            .finish_non_exhaustive()
    }
}
