//! One request's way through the layer.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::{Request, Response};
use tower_service::Service;

use super::{
    RequestHead, ResponseBody, ResponseFuture, Settings,
    future::{Progress, Waiter},
    gate::Fault,
    joined::Deciding,
    key::NoPeer,
    reply,
    stamp::Stamp,
};
use crate::{
    any::{Answer, Outcome, Question},
    http::HeaderStyle,
    units::Units,
};

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer).
#[derive(Clone)]
pub struct RateLimit<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
}

impl<S> RateLimit<S> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service. Calls that are made on it directly are not limited.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The inner service, without the limit.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S: Clone> RateLimit<S> {
    /// Drops the inner service, which is ready and will not be called, for a clone. It would
    /// otherwise keep what it has reserved, such as a concurrency limit's permit.
    fn unready(&mut self) {
        self.inner = self.inner.clone();
    }
}

/// What is to become of a request.
pub(super) enum Course {
    Forward(Stamp),
    Answer(Box<Response<Bytes>>),
}

impl Settings {
    #[inline]
    fn is_plain(&self) -> bool {
        self.joined.is_empty() && self.policy.is_none() && !self.exposes_charge
    }

    /// `None` for a request that is exempt.
    #[inline]
    pub(super) fn cost_of(&self, request: &RequestHead<'_>) -> Option<Units> {
        let is_exempt = self.exempt.as_ref().is_some_and(|exempt| exempt(request));
        (!is_exempt).then(|| self.cost.as_ref().map_or(1, |cost| cost(request)))
    }

    /// `None` for a request that is exempt.
    #[inline]
    fn ask(&self, request: &RequestHead<'_>, answer: &mut Answer) -> Option<Result<(), NoPeer>> {
        let question = Question {
            cost: self.cost_of(request)?,
            max_wait: self.max_wait,
            may_sleep: !self.dry_run,
            wants_status: self.stamper.style() != HeaderStyle::RetryAfterOnly,
        };
        Some(self.gate.ask(request, &question, answer))
    }

    #[inline]
    pub(super) fn conclude<B>(&self, request: &mut Request<B>, outcome: &Outcome) -> Course {
        let Outcome { decision, delayed } = outcome;
        self.counts.record(decision.is_admitted(), *delayed, decision.is_degraded());
        if !decision.is_admitted() {
            if !self.dry_run {
                return Course::Answer(Box::new(reply::refusal(
                    self,
                    &(&*request).into(),
                    decision,
                )));
            }
            request.extensions_mut().insert(*decision);
        }
        Course::Forward(self.stamper.stamp(decision))
    }

    #[cold]
    fn without_peer(&self, request: &RequestHead<'_>, missing: NoPeer) -> Course {
        self.counts.record(false, false, false);
        if self.dry_run {
            Course::Forward(Stamp::default())
        } else {
            Course::Answer(Box::new(reply::fault(request, Fault::NoPeer(missing))))
        }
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
    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        if !self.settings.is_plain() {
            return self.call_joined(request);
        }
        let (settings, head) = (&*self.settings, RequestHead::from(&request));
        let mut answer = Answer::Pass;
        let course = match settings.ask(&head, &mut answer) {
            None => Course::Forward(Stamp::default()),
            Some(Err(missing)) => settings.without_peer(&head, missing),
            Some(Ok(())) => match answer {
                Answer::Pass => {
                    settings.counts.record(true, false, false);
                    return ResponseFuture::passing(self.inner.call(request));
                }
                Answer::Now(ref outcome) => settings.conclude(&mut request, outcome),
                Answer::Later(pending) => return self.wait(request, Progress::Plain(pending)),
            },
        };
        self.follow(course, request)
    }
}

impl<S: Clone> RateLimit<S> {
    #[inline(never)]
    fn call_joined<In>(&mut self, mut request: Request<In>) -> ResponseFuture<S, In>
    where
        S: Service<Request<In>>,
    {
        let head = RequestHead::from(&request);
        let course = match self.settings.ask_all(&head) {
            Err(fault) => Course::Answer(Box::new(reply::fault(&head, fault))),
            Ok(Deciding { mut future, is_instant }) => {
                let cx = &mut Context::from_waker(Waker::noop());
                match is_instant.then(|| future.as_mut().poll(cx)) {
                    Some(Poll::Ready(decided)) => self.settings.conclude_all(&mut request, decided),
                    _ => return self.wait(request, Progress::Joined(future)),
                }
            }
        };
        self.follow(course, request)
    }

    fn wait<In>(&mut self, request: Request<In>, progress: Progress) -> ResponseFuture<S, In>
    where
        S: Service<Request<In>>,
    {
        // A clone gets ready after the wait.
        self.unready();
        ResponseFuture::waiting(Waiter::new(self.clone(), request, progress))
    }

    #[inline(always)]
    fn follow<In>(&mut self, course: Course, request: Request<In>) -> ResponseFuture<S, In>
    where
        S: Service<Request<In>>,
    {
        match course {
            Course::Forward(stamp) => ResponseFuture::forwarding(self.inner.call(request), stamp),
            Course::Answer(response) => {
                self.unready();
                ResponseFuture::answering(response)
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
