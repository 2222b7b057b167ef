//! The body of a response that has come through the layer.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::Permit;

pin_project! {
    /// The inner service's body, or the text of a refusal. It holds the request's permits until it ends.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        // It is boxed, since most have none, and every response is moved several times.
        extra: Option<Box<Extra>>,
    }
}

#[derive(Debug)]
enum Extra {
    /// There is no inner body.
    Text(Bytes),
    Permits(#[allow(dead_code, reason = "they are held to be dropped")] Vec<Permit>),
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(in crate::http) fn passing(inner: B) -> Self {
        Self { inner: Some(inner), extra: None }
    }

    #[inline]
    pub(in crate::http) fn hold(&mut self, permits: &mut Vec<Permit>) {
        if !permits.is_empty() {
            self.extra = Some(Extra::Permits(mem::take(permits)).into());
        }
    }

    pub(super) fn text(text: Bytes) -> Self {
        Self { inner: None, extra: (!text.is_empty()).then(|| Extra::Text(text).into()) }
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::text(Bytes::new())
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else {
            let Some(Extra::Text(text)) = this.extra.take().map(|it| *it) else {
                return Poll::Ready(None);
            };
            return Poll::Ready(Some(Ok(Frame::data(text))));
        };
        let polled = inner.as_mut().poll_frame(cx);
        // The permits go back before the last frame is sent, so that a client which has it all finds them.
        if let (Poll::Ready(frame), Some(_)) = (&polled, &this.extra)
            && (!matches!(frame, Some(Ok(frame)) if frame.is_data()) || inner.is_end_stream())
        {
            *this.extra = None;
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.extra.is_none(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.inner, self.extra.as_deref()) {
            (Some(inner), _) => inner.size_hint(),
            (None, Some(Extra::Text(text))) => SizeHint::with_exact(text.len() as u64),
            (None, _) => SizeHint::with_exact(0),
        }
    }
}
