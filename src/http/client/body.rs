//! A response's body, which counts against its host's cap while it is being read.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use reqwest::{Response, ResponseBuilderExt};
use reqwest_middleware::Error;

use super::{
    host::Host,
    watch::{Permits, SILENT_FOR, Watched},
};
use crate::{Clock, Permit};

/// A caller who reads a body at all begins within this time, also if it first opens a file. One who first waits for
/// other calls loses this much for each capful of them.
const BEGINS_WITHIN: Duration = Duration::from_millis(100);
/// A body of up to so many bytes fits in a socket's buffers, so its host is done with it whether or not it is read.
const SMALL_BODY: u64 = 64 * 1024;
const SMALL_BEGINS_WITHIN: Duration = Duration::from_millis(10);

/// A reader under a limit on bandwidth needs time for each piece, and the pieces of a slow reader grow to 400 kB.
/// So it gets [`SILENT_FOR`] for each so many bytes. A body's first pieces are no larger than this.
const BYTES_IN_A_SILENCE: usize = 16 * 1024;
const MOST_SILENCES: usize = 30;

/// How long a reader may take before it asks for more, once it has got so many `bytes`.
fn time_to_use(bytes: usize) -> Duration {
    SILENT_FOR * bytes.div_ceil(BYTES_IN_A_SILENCE).clamp(1, MOST_SILENCES) as u32
}

struct CountedBody<C> {
    inner: reqwest::Body,
    host: Arc<Host<C>>,
    /// There are none once the body has ended.
    permits: Option<Watched>,
}

/// Gives the body of `response` the permit of its call to be `open`.
pub(super) fn count_while_read<C: Clock + 'static>(
    response: Response,
    open: Option<Permit>,
    host: Arc<Host<C>>,
) -> Result<Response, Error> {
    if response.content_length() == Some(0) {
        return Ok(response);
    }
    let permits = match open {
        Some(open) => Permits { open: Some(open), _unanswered: None },
        None => host.count_again(),
    };
    let is_small = response.content_length().is_some_and(|bytes| bytes <= SMALL_BODY);
    let grace = if is_small { SMALL_BEGINS_WITHIN } else { BEGINS_WITHIN };
    let permits = Some(Watched::new(permits, grace));

    // Only a builder can give a response its URL.
    let with_url = http::Response::builder().url(response.url().clone()).body(());
    let mut response = http::Response::<reqwest::Body>::from(response);
    response
        .extensions_mut()
        .extend(with_url.map_err(Error::middleware)?.into_parts().0.extensions);
    Ok(response.map(|inner| reqwest::Body::wrap(CountedBody { inner, host, permits })).into())
}

impl<C: Clock + 'static> Body for CountedBody<C> {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, reqwest::Error>>> {
        let Self { inner, host, permits } = self.get_mut();
        let polled = Pin::new(&mut *inner).poll_frame(cx);
        let has_ended = match &polled {
            Poll::Ready(Some(Ok(_))) => inner.is_end_stream(),
            Poll::Ready(Some(Err(_)) | None) => true,
            Poll::Pending => false,
        };
        if has_ended {
            *permits = None;
        } else if let Some(permits) = permits {
            let grace = match &polled {
                Poll::Ready(Some(Ok(frame))) => time_to_use(frame.data_ref().map_or(0, Bytes::len)),
                _ => SILENT_FOR,
            };
            permits
                .note_poll(polled.is_pending().then(|| cx.waker()), grace, || host.count_again());
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
