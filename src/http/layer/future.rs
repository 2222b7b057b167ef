//! The response's future: it waits if it must, calls the inner service, and adds the headers.

use std::{
    fmt, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{
    ResponseBody,
    asking::{Asking, Course, Decided},
    reply::Reply,
    stamp::Stamp,
};
use crate::Permit;

pin_project! {
    /// The future of [`RateLimit`](super::RateLimit). Dropping it while it waits leaves the queue.
    pub struct ResponseFuture<S: Service<Request<In>>, In> {
        #[pin]
        stage: Stage<S, In, S::Future>,
    }
}

pin_project! {
    #[project = StageView]
    enum Stage<S, In, F> {
        Waiting { waiter: Box<Waiter<S, In>> },
        Passing { #[pin] future: F },
        Forwarding { #[pin] future: F, stamp: Stamp, permits: Vec<Permit> },
        Answering { reply: Box<Reply> },
    }
}

type Next<S, In> =
    Result<Stage<S, In, <S as Service<Request<In>>>::Future>, <S as Service<Request<In>>>::Error>;
type Deciding = Pin<Box<dyn Future<Output = [Decided; 2]> + Send>>;

/// A request whose decision takes time.
struct Waiter<S, In> {
    inner: S,
    /// Makes a service that is not ready. It is taken once that has replaced `inner`.
    unready: Option<fn(&S) -> S>,
    /// It is taken when it is forwarded.
    request: Option<Request<In>>,
    asking: Arc<Asking>,
    /// The future of the decision, and then what that has come to.
    progress: Result<(Stamp, Vec<Permit>), Deciding>,
}

impl<S: Service<Request<In>>, In> Waiter<S, In> {
    /// The inner service stays ready for a round trip, as it does for a local decision. A request that is
    /// held must not keep what that has reserved, such as a concurrency limit's permit.
    fn let_go_if_held(&mut self) {
        if let Some(unready) = self.unready.take_if(|_| self.asking.is_held()) {
            self.inner = unready(&self.inner);
        }
    }

    #[cold]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Next<S, In>> {
        if let (Err(deciding), Some(request)) = (&mut self.progress, &mut self.request) {
            let Poll::Ready(decided) = deciding.as_mut().poll(cx) else {
                self.let_go_if_held();
                return Poll::Pending;
            };
            match self.asking.conclude(request, decided) {
                Course::Forward(stamp, permits) => self.progress = Ok((stamp, permits)),
                Course::Answer(reply) => {
                    return Poll::Ready(Ok(Stage::Answering { reply: reply.into() }));
                }
            }
        }
        ready!(self.inner.poll_ready(cx))?;
        let (Ok(passed), Some(request)) = (&mut self.progress, self.request.take()) else {
            unreachable!("a waiter is replaced when it forwards its request");
        };
        let (stamp, permits) = mem::take(passed);
        Poll::Ready(Ok(Stage::Forwarding { future: self.inner.call(request), stamp, permits }))
    }
}

impl<S: Service<Request<In>> + Clone, In> ResponseFuture<S, In> {
    /// `inner` is ready. If it is not called now, a clone takes its place.
    #[inline(never)]
    pub(super) fn asking(inner: &mut S, mut request: Request<In>, asking: Asking) -> Self {
        let asking = Arc::new(asking);
        let mut deciding: Deciding = Box::pin(Arc::clone(&asking).decide());
        // So local requests join their queues in the order of their calls.
        let first = asking
            .is_local()
            .then(|| deciding.as_mut().poll(&mut Context::from_waker(Waker::noop())));
        let Some(Poll::Ready(decided)) = first else {
            let (inner, unready) = (mem::replace(inner, inner.clone()), Some(S::clone as _));
            let mut waiter = Box::new(Waiter {
                inner,
                unready,
                request: Some(request),
                asking,
                progress: Err(deciding),
            });
            first.inspect(|_| waiter.let_go_if_held());
            return Self { stage: Stage::Waiting { waiter } };
        };
        match asking.conclude(&mut request, decided) {
            Course::Forward(stamp, permits) => {
                Self { stage: Stage::Forwarding { future: inner.call(request), stamp, permits } }
            }
            Course::Answer(reply) => Self::answering(inner, reply.into()),
        }
    }

    #[inline(always)]
    pub(super) fn forwarding(future: S::Future, stamp: Option<Stamp>) -> Self {
        Self {
            stage: match stamp {
                None => Stage::Passing { future },
                Some(stamp) => Stage::Forwarding { future, stamp, permits: Vec::new() },
            },
        }
    }

    /// `inner` is ready and will not be called, so it is dropped for a clone.
    pub(super) fn answering(inner: &mut S, reply: Box<Reply>) -> Self {
        *inner = inner.clone();
        Self { stage: Stage::Answering { reply } }
    }
}

impl<S, In, Out> Future for ResponseFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut stage = self.project().stage;
        loop {
            match stage.as_mut().project() {
                StageView::Passing { future } => {
                    return future.poll(cx).map_ok(|ok| ok.map(ResponseBody::passing));
                }
                StageView::Forwarding { future, stamp, permits } => {
                    let mut polled = future.poll(cx).map_ok(|ok| ok.map(ResponseBody::passing));
                    match &mut polled {
                        Poll::Ready(Ok(response)) => {
                            stamp.apply(response.headers_mut());
                            response.body_mut().hold(permits);
                        }
                        Poll::Ready(Err(_)) => permits.clear(),
                        Poll::Pending => {}
                    }
                    return polled;
                }
                StageView::Answering { reply } => {
                    return reply.poll(cx).map(|response| Ok(response.map(ResponseBody::text)));
                }
                StageView::Waiting { waiter } => {
                    let next = ready!(waiter.poll(cx))?;
                    stage.set(next);
                }
            }
        }
    }
}

impl<S: Service<Request<In>>, In> fmt::Debug for ResponseFuture<S, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
