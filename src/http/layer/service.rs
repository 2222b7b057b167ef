//! The service that a layer makes.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use tower_service::Service;

use super::{
    Limits, Mode, ResponseBody, ResponseFuture, asking::Asking, gate::Fault, reply, short::Short,
};
use crate::{answer::Counted, any::Found, base::Units};

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer).
#[derive(Clone)]
pub struct RateLimit<S> {
    pub(super) inner: S,
    pub(super) limits: Arc<Limits>,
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
        let [limit] = &*self.limits.all else { return self.ask(request, None) };
        let terms =
            if limit.has_met(&mut request) { None } else { limit.terms(&(&request).into()) };
        let mut stamp = None;
        if let Some(terms @ (_, cost)) = terms {
            if !limit.has_short_path(terms) {
                return self.ask(request, Some((terms, None)));
            }
            match limit.gate.decide_shortly(&(&request).into(), cost, limit, &mut stamp) {
                Short::Passed => {}
                Short::Refused(reply) => return ResponseFuture::answering(&mut self.inner, reply),
                Short::Undecided(found) => return self.ask(request, Some((terms, Some(found)))),
            }
        }
        ResponseFuture::forwarding(self.inner.call(request), stamp)
    }
}

/// What the short path has learned of a layer's only limit.
type Known = ((Mode, Units), Option<Box<Result<Found, Fault>>>);

impl<S: Clone> RateLimit<S> {
    #[inline(never)]
    fn ask<In>(
        &mut self,
        mut request: Request<In>,
        mut known: Option<Known>,
    ) -> ResponseFuture<S, In>
    where
        S: Service<Request<In>>,
    {
        let (Self { inner, limits }, mut asked) = (self, Vec::new());
        for (index, limit) in limits.all.iter().enumerate() {
            let is_new = known.is_none() && !limit.has_met(&mut request);
            let head = &(&request).into();
            let terms = || Some((is_new.then(|| limit.terms(head))??, None));
            let Some((terms, found)) = known.take().or_else(terms) else { continue };
            match limit.ask(index, head, terms, found) {
                Ok(one) => asked.extend(one),
                Err(fault) => {
                    limits.requests.as_ref().inspect(|counts| counts.count(Counted::Refused));
                    return ResponseFuture::answering(inner, reply::fault(head, fault).into());
                }
            }
        }
        if asked.is_empty() {
            return ResponseFuture::forwarding(inner.call(request), None);
        }
        ResponseFuture::asking(inner, request, Asking { limits: Arc::clone(limits), asked })
    }
}

impl<S: fmt::Debug> fmt::Debug for RateLimit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { inner, limits } = self;
        f.debug_struct("RateLimit")
            .field("name", &limits.all[0].name)
            .field("inner", inner)
            .finish()
    }
}
