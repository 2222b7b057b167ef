//! One call, from its wait to its response.

use std::{
    future::poll_fn,
    io,
    sync::{Arc, Weak},
    task::Poll,
    time::{Duration, SystemTime},
};

use http::{Extensions, StatusCode};
use reqwest::{Request, Response};
use reqwest_middleware::{Error, Next};
use tokio::time::Instant;

use super::{
    allowance::{Advice, HostAnswer},
    body::count_while_read,
    families,
    host::{Host, Tables},
    options::HostOptions,
    redirect::{self, Redirected},
    times::{ServerClock, age_of, retry_after},
    watch::{SILENT_FOR, Watched, wait_apart},
};
use crate::{Clock, base::Nanos};

pub(super) struct OutgoingCall<'a, C> {
    tables: &'a Arc<Tables<C>>,
    options: &'a HostOptions,
    began_at: Instant,
    /// The request's own timeout, which counts from `began_at`.
    timeout: Option<Duration>,
    /// How long the call has waited for limits so far.
    waited: Duration,
}

/// A request that has been let go to one host. Each redirect is another.
struct Hop<C> {
    host: Arc<Host<C>>,
    permits: Watched,
    sent_at: Instant,
}

/// The `HostLimits` that a request is inside of, each by the address of its tables. One that the request has left
/// has no strong reference, since a middleware that retries sends the same extensions again.
#[derive(Clone, Default)]
struct UnderWay(Vec<Weak<usize>>);

impl UnderWay {
    /// The request is inside the `tables` until the result is dropped. To be so twice would have it wait for itself.
    fn enter(tables: usize, extensions: &mut Extensions) -> Result<Arc<usize>, Error> {
        let Self(outer) = extensions.get_or_insert_default();
        outer.retain(|it| it.strong_count() > 0);
        if outer.iter().filter_map(Weak::upgrade).any(|it| *it == tables) {
            let problem = "this client has the same `HostLimits` twice, and `HostLimits::client` adds them too: \
                           keep one";
            return Err(Error::middleware(io::Error::other(problem)));
        }
        let inside = Arc::new(tables);
        outer.push(Arc::downgrade(&inside));
        Ok(inside)
    }
}

impl<'a, C: Clock + 'static> OutgoingCall<'a, C> {
    pub(super) async fn make(
        tables: &'a Arc<Tables<C>>,
        options: &'a HostOptions,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let _under_way = UnderWay::enter(Arc::as_ptr(tables).addr(), extensions)?;
        let timeout = request.timeout().copied();
        let mut call =
            Self { tables, options, began_at: Instant::now(), timeout, waited: Duration::ZERO };
        let mut hop = call.begin_hop(call.host_of(&request, extensions)?).await?;
        *request.timeout_mut() = call.time_left();

        let has_hooks = options.key.is_some() || options.cost.is_some();
        let mut redirected = Redirected::new(&request, has_hooks.then_some(extensions));
        let mut sending = next.run(request, extensions);
        let response = loop {
            let step = poll_fn(|cx| match redirect::poll(sending.as_mut(), cx) {
                Poll::Pending => {
                    hop.permits.note_poll(Some(cx.waker()), SILENT_FOR, || hop.host.count_again());
                    Poll::Pending
                }
                ready => ready,
            });
            match step.await {
                redirect::HopEnd::Ended(response) => break response?,
                redirect::HopEnd::Redirect(url) => {
                    // Two hosts that redirect to each other must not wait for each other's permits.
                    drop(hop);
                    redirect::pass_on(url.clone()).await;
                    let (request, extensions) = redirected.to(url);
                    hop = call.begin_hop(call.host_of(request, extensions)?).await?;
                }
            }
        };

        if !redirected.leads_to(response.url()) {
            // The client has followed a redirect without telling.
            let (request, extensions) = redirected.to(response.url().clone());
            hop.host = call.host_of(request, extensions)?;
            hop.host.charge_unasked();
            hop.permits = Watched::new(hop.host.count_again(), SILENT_FOR);
        }
        // The advice comes first, or a waiter would get the permit of this call before it has heard.
        hop.host.hear(&call.advice_of(&response, &hop), hop.sent_at);
        count_while_read(response, hop.permits.into_open_permit(), hop.host)
    }

    fn time_left(&self) -> Option<Duration> {
        self.timeout.map(|timeout| timeout.saturating_sub(self.began_at.elapsed()))
    }

    fn host_of(&self, request: &Request, extensions: &Extensions) -> Result<Arc<Host<C>>, Error> {
        let Self { tables, options, .. } = *self;
        let chosen = options.key.as_ref().and_then(|key| key(request, extensions));
        let key = chosen.unwrap_or_else(|| {
            let name = request.url().host_str().unwrap_or_default().trim_end_matches('.');
            request.url().port().map_or_else(|| name.to_owned(), |port| format!("{name}:{port}"))
        });
        let cost = options.cost.as_ref().map(|cost| cost(request, extensions));
        Host::new(tables, key, cost, options).map(Arc::new).map_err(Error::middleware)
    }

    /// Waits for the limits of `host`.
    async fn begin_hop(&mut self, host: Arc<Host<C>>) -> Result<Hop<C>, Error> {
        loop {
            let start = Instant::now();
            let may_wait = self.options.max_wait.saturating_sub(self.waited);
            let max_wait = Nanos::wait(self.time_left().map_or(may_wait, |it| it.min(may_wait)));
            let clearance = wait_apart(Arc::clone(&host).wait(max_wait), host.ledger()).await;
            let sent_at = Instant::now();
            self.waited += sent_at - start;
            // There is none if nobody polled this call when its turn came. It then waits anew.
            if let Some(clearance) = clearance {
                let permits = clearance.map_err(Error::middleware)?.take();
                return Ok(Hop { host, permits: Watched::new(permits, SILENT_FOR), sent_at });
            }
        }
    }

    fn advice_of(&self, response: &Response, hop: &Hop<C>) -> Advice {
        let (status, headers) = (response.status(), response.headers());
        let options = self.options;
        let clock = ServerClock::new(headers, SystemTime::now());
        let age = age_of(headers);
        // What a cache has kept says nothing of what is left now.
        let allowances = if age.is_zero() {
            match options.reader.as_ref().and_then(|read| read(response)) {
                Some(allowance) => vec![allowance],
                None => families::read(
                    headers,
                    clock.earlier_by(hop.sent_at.elapsed()),
                    status == StatusCode::TOO_MANY_REQUESTS,
                ),
            }
        } else {
            Vec::new()
        };
        let retry_after = retry_after(headers, clock).map(|span| span.saturating_sub(age));
        HostAnswer { status, retry_after, allowances }.advice(hop.host.cost())
    }
}
