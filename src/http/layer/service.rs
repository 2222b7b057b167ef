//! One request's way through the layer.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, Response, request::Parts};
use tower_service::Service;

use super::{
    ResponseBody, ResponseFuture, Settings,
    future::Waiter,
    gate::{Outcome, Pending, Question, Ruling},
    reply,
    stamp::Stamp,
};
use crate::http::HeaderStyle;

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer).
#[derive(Clone)]
pub struct RateLimit<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
}

/// What is to become of a request.
pub(super) enum Course {
    Forward(Stamp),
    Answer(Box<Response<Bytes>>),
}

impl Settings {
    /// Decides, or returns the future that will.
    #[inline]
    fn screen(&self, request: &mut Parts) -> Result<Course, Pending> {
        if self.exempt.as_ref().is_some_and(|exempt| exempt(request)) {
            return Ok(Course::Forward(Stamp::default()));
        }
        let question = Question {
            cost: self.cost.as_ref().map_or(1, |cost| cost(request)),
            max_wait: self.max_wait,
            may_sleep: !self.dry_run,
            wants_standing: self.stamper.style() != HeaderStyle::RetryAfterOnly,
        };
        match self.gate.rule(request, question) {
            Ok(Ruling::Pass) => {
                self.tallies.local().record(true, false, false);
                Ok(Course::Forward(Stamp::default()))
            }
            Ok(Ruling::Now(outcome)) => Ok(self.conclude(request, &outcome)),
            Ok(Ruling::Later(pending)) => Err(pending),
            Err(missing) => {
                self.tallies.local().record(false, false, false);
                Ok(if self.dry_run {
                    Course::Forward(Stamp::default())
                } else {
                    Course::Answer(Box::new(reply::no_peer(request, missing)))
                })
            }
        }
    }

    #[inline]
    pub(super) fn conclude(&self, request: &mut Parts, outcome: &Outcome) -> Course {
        let Outcome { decision, delayed } = outcome;
        self.tallies.local().record(decision.is_admitted(), *delayed, decision.is_degraded());
        if !decision.is_admitted() {
            if !self.dry_run {
                return Course::Answer(Box::new(reply::refusal(self, request, decision)));
            }
            request.extensions.insert(*decision);
        }
        Course::Forward(self.stamper.stamp(decision))
    }
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, In>;

    /// The limit plays no part here: readiness does not know the request, and a caller may poll
    /// for it and never call.
    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        match self.settings.screen(&mut head) {
            Ok(Course::Forward(stamp)) => {
                ResponseFuture::forwarding(self.inner.call(Request::from_parts(head, body)), stamp)
            }
            Ok(Course::Answer(response)) => ResponseFuture::answering(response),
            Err(pending) => {
                // The ready service is dropped, and a clone gets ready after the wait. It would
                // otherwise keep what it has reserved, such as a concurrency limit's permit.
                *self = self.clone();
                ResponseFuture::waiting(Waiter::new(self.clone(), head, body, pending))
            }
        }
    }
}

impl<S: fmt::Debug> fmt::Debug for RateLimit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { inner, settings } = self;
        f.debug_struct("RateLimit").field("name", &settings.name).field("inner", inner).finish()
    }
}
