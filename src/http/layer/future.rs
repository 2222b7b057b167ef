//! The response's future: it waits if it must, calls the inner service, and adds the headers.

use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{RateLimit, ResponseBody, joined::Decided, service::Course, stamp::Stamp};
use crate::any::Pending;

pin_project! {
    /// The future of [`RateLimit`]. Dropping it while it waits leaves the queue.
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
        Forwarding { #[pin] future: F, stamp: Stamp },
        Answering { response: Box<Response<Bytes>> },
    }
}

type Next<S, In> =
    Result<Stage<S, In, <S as Service<Request<In>>>::Future>, <S as Service<Request<In>>>::Error>;

/// A request whose decision takes time.
pub(super) struct Waiter<S, In> {
    service: RateLimit<S>,
    /// It is taken when it is forwarded.
    request: Option<Request<In>>,
    progress: Progress,
}

/// The future of the decision, and then the headers that it came to.
pub(super) enum Progress {
    Plain(Pending),
    Joined(Pin<Box<dyn Future<Output = Decided> + Send>>),
    Decided(Stamp),
}

impl<S: Service<Request<In>>, In> Waiter<S, In> {
    pub(super) fn new(
        service: RateLimit<S>,
        request: Request<In>,
        progress: Progress,
    ) -> Box<Self> {
        Box::new(Self { service, request: Some(request), progress })
    }

    #[cold]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Next<S, In>> {
        let RateLimit { inner, settings } = &mut self.service;
        let course = match (&mut self.progress, &mut self.request) {
            (Progress::Plain(it), Some(request)) => {
                Some(settings.conclude(request, &ready!(it.as_mut().poll(cx))))
            }
            (Progress::Joined(it), Some(request)) => {
                Some(settings.conclude_all(request, ready!(it.as_mut().poll(cx))))
            }
            (Progress::Decided(_), _) | (_, None) => None,
        };
        match course {
            Some(Course::Forward(stamp)) => self.progress = Progress::Decided(stamp),
            Some(Course::Answer(response)) => {
                return Poll::Ready(Ok(Stage::Answering { response }));
            }
            None => {}
        }
        ready!(inner.poll_ready(cx))?;
        let (Progress::Decided(stamp), Some(request)) = (&mut self.progress, self.request.take())
        else {
            unreachable!("a waiter is replaced when it forwards its request");
        };
        let future = inner.call(request);
        Poll::Ready(Ok(Stage::Forwarding { future, stamp: mem::take(stamp) }))
    }
}

impl<S: Service<Request<In>>, In> ResponseFuture<S, In> {
    pub(super) fn waiting(waiter: Box<Waiter<S, In>>) -> Self {
        Self { stage: Stage::Waiting { waiter } }
    }

    #[inline]
    pub(super) fn forwarding(future: S::Future, stamp: Stamp) -> Self {
        Self { stage: Stage::Forwarding { future, stamp } }
    }

    /// As `forwarding`, with no headers to add.
    #[inline]
    pub(super) fn passing(future: S::Future) -> Self {
        Self { stage: Stage::Passing { future } }
    }

    pub(super) fn answering(response: Box<Response<Bytes>>) -> Self {
        Self { stage: Stage::Answering { response } }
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
                StageView::Forwarding { future, stamp } => {
                    let mut polled = future.poll(cx).map_ok(|ok| ok.map(ResponseBody::passing));
                    if let Poll::Ready(Ok(response)) = &mut polled {
                        stamp.apply(response.headers_mut());
                    }
                    return polled;
                }
                StageView::Answering { response } => {
                    return Poll::Ready(Ok(mem::take(&mut **response).map(ResponseBody::text)));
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
