//! The responses that the layer makes itself.

use std::{
    convert::Infallible,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Response, StatusCode, Version,
    header::{CONTENT_TYPE, RETRY_AFTER, TE},
};
use http_body::{Body, Frame};

use super::{
    RequestHead,
    key::NoPeer,
    stamp::{Stamp, number, number_in},
};
use crate::{
    answer::Decision,
    base::{Denied, Reason},
    http::headers::seconds_to_wait,
    policy::PolicyError,
};

const GRPC: &str = "application/grpc";
const PLAIN_TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");
const RESOURCE_EXHAUSTED: u64 = 8;
const INTERNAL: u64 = 13;

pub(super) type RefusalHook = Arc<dyn Fn(&RequestHead<'_>, &Decision) -> OwnResponse + Send + Sync>;
type PollData = Box<dyn FnMut(&mut Context<'_>) -> Poll<Option<Bytes>> + Send>;

/// Why a request has no limit to go by.
pub(super) enum Fault {
    NoPeer(NoPeer),
    Policy(PolicyError),
}

/// A response that the layer gives in place of the inner service.
pub(super) struct OwnResponse {
    response: Response<Bytes>,
    /// This gives the rest of the body, if a user's hook has made one that comes in frames.
    rest: Option<PollData>,
}

impl OwnResponse {
    /// The body is gathered first, so that the response has its length.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Response<Bytes>> {
        while let Some(rest) = &mut self.rest
            && let Some(more) = ready!(rest(cx))
        {
            *self.response.body_mut() = [&self.response.body()[..], &more].concat().into();
        }
        Poll::Ready(mem::take(&mut self.response))
    }
}

/// The body of a response from [`refusal`](super::RateLimitLayer::refusal): text, bytes, or axum's `Body`. The
/// trait is sealed, and `Kind` is inferred.
#[allow(private_bounds, reason = "seals the trait")]
pub trait RefusalBody<Kind>: IntoReply<Kind> {}

impl<Kind, B: IntoReply<Kind>> RefusalBody<Kind> for B {}

pub(super) trait IntoReply<Kind>: Sized {
    fn reply(response: Response<Self>) -> OwnResponse;
}

impl<B: Into<Bytes>> IntoReply<Bytes> for B {
    fn reply(response: Response<Self>) -> OwnResponse {
        OwnResponse { response: response.map(Into::into), rest: None }
    }
}

/// A `String` is both a body and bytes. It cannot be made from a `Vec`, which tells it apart.
impl<B: Body<Data = Bytes> + From<Vec<u8>> + Send + 'static> IntoReply<Infallible> for B {
    fn reply(response: Response<Self>) -> OwnResponse {
        let (head, body) = response.into_parts();
        let mut body = Box::pin(body);
        let rest = move |cx: &mut Context<'_>| {
            Pin::as_mut(&mut body).poll_frame(cx).map(|frame| Frame::into_data(frame?.ok()?).ok())
        };
        OwnResponse {
            response: Response::from_parts(head, Bytes::new()),
            rest: Some(Box::new(rest)),
        }
    }
}

/// The response to a refusal. `stamp` has the headers of all the request's limits.
#[inline]
pub(super) fn refusal(
    hook: Option<&RefusalHook>,
    request: &RequestHead<'_>,
    decision: &Decision,
    stamp: Stamp,
) -> OwnResponse {
    let denied = decision.verdict.expect_err("only a refusal is answered");
    match hook {
        Some(hook) if !is_grpc(request) => completed(hook(request, decision), denied, stamp),
        Some(_) | None => standard_refusal(request, denied, stamp),
    }
}

/// The response to a refusal, if no hook makes one.
#[inline]
pub(super) fn standard_refusal(
    request: &RequestHead<'_>,
    denied: Denied,
    mut stamp: Stamp,
) -> OwnResponse {
    let seconds = seconds_to_wait(denied);
    let message = match seconds {
        Some(_) => "Too many requests",
        None if denied.reason() == Reason::Closed => "No requests are allowed",
        None => "This request exceeds the limit and cannot pass",
    };
    let mut response = if is_grpc(request) {
        grpc_refusal(denied, message)
    } else {
        text(StatusCode::TOO_MANY_REQUESTS, Bytes::from_static(message.as_bytes()))
    };
    if let Some(seconds) = seconds {
        response.headers_mut().insert(RETRY_AFTER, number(seconds));
    }
    stamp.apply_to_refusal(response.headers_mut(), seconds);
    OwnResponse { response, rest: None }
}

/// Gives a hook's `reply` the headers that every refusal has.
fn completed(mut reply: OwnResponse, denied: Denied, mut stamp: Stamp) -> OwnResponse {
    let headers = reply.response.headers_mut();
    // Of the hook's time and ours, the longer stands. So does a date.
    let is_longer = |ours: &u64| {
        headers.get(RETRY_AFTER).is_none_or(|it| number_in(it).is_some_and(|its| its < *ours))
    };
    if let Some(seconds) = seconds_to_wait(denied).filter(is_longer) {
        headers.insert(RETRY_AFTER, number(seconds));
    }
    stamp.apply(headers);
    headers.entry(CONTENT_TYPE).or_insert(PLAIN_TEXT);
    reply
}

fn grpc_refusal(denied: Denied, message: &str) -> Response<Bytes> {
    // A negative time tells the client not to retry.
    let millis = match denied.retry_after() {
        Some(wait) => wait.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as i32,
        None => -1,
    };
    let mut response = grpc(RESOURCE_EXHAUSTED, message);
    response.headers_mut().insert("grpc-retry-pushback-ms", millis.into());
    response
}

#[cold]
pub(super) fn fault(request: &RequestHead<'_>, fault: Fault) -> OwnResponse {
    let message = match fault {
        Fault::NoPeer(NoPeer { source }) => format!(
            "The rate limit needs the peer's address, and found none in {source}. In axum, serve the \
             router with into_make_service_with_connect_info::<SocketAddr>() or, in a test, add the \
             layer Extension(ConnectInfo(address)) in place of MockConnectInfo. Elsewhere, put the \
             address in the request's extensions and read it with KeyBy::peer_with."
        ),
        Fault::Policy(error) => {
            format!("The rate limit cannot use this request's policy: {error}.")
        }
    };
    let plain = |message: String| text(StatusCode::INTERNAL_SERVER_ERROR, message.into());
    OwnResponse {
        response: if is_grpc(request) { grpc(INTERNAL, &message) } else { plain(message) },
        rest: None,
    }
}

/// A gRPC refusal is a 200, which a cache or a proxy must never take for a plain request's success.
fn is_grpc(request: &RequestHead<'_>) -> bool {
    if request.method() != Method::POST {
        return false;
    }
    let content_type = request.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let media_type = content_type.split(|byte| b"+;".contains(byte)).next().unwrap_or_default();
    // A layer that translates gRPC-Web leaves the version as it was, and asks for trailers.
    let has_trailers = || request.headers().get(TE).is_some_and(|te| te == "trailers");
    (request.version() == Version::HTTP_2 || has_trailers())
        && media_type.eq_ignore_ascii_case(GRPC.as_bytes())
}

/// A "trailers-only" response: a gRPC client takes any other HTTP status for a transport fault.
fn grpc(status: u64, message: &str) -> Response<Bytes> {
    let mut response = Response::default();
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(GRPC));
    headers.insert("grpc-status", number(status));
    if let Ok(message) = HeaderValue::from_str(message) {
        headers.insert("grpc-message", message);
    }
    response
}

#[inline]
fn text(status: StatusCode, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, PLAIN_TEXT);
    response
}
