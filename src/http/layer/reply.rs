//! The responses that the layer makes itself.

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};

use super::{RequestHead, Settings, key::NoPeer, stamp::number};
use crate::{decision::Decision, http::headers::retry_after};

const GRPC: &[u8] = b"application/grpc";
const RESOURCE_EXHAUSTED: u64 = 8;
const INTERNAL: u64 = 13;

pub(super) fn refusal(
    settings: &Settings,
    request: &RequestHead<'_>,
    decision: &Decision,
) -> Response<Bytes> {
    let seconds = retry_after(decision);
    let message = match seconds {
        Some(_) => "Too many requests",
        None => "This request exceeds the limit and cannot pass",
    };
    let mut response = match (grpc_type(request), &settings.refusal) {
        (Some(content_type), _) => grpc(content_type, RESOURCE_EXHAUSTED, message),
        (None, Some(custom)) => typed(custom(request, decision)),
        (None, None) => text(StatusCode::TOO_MANY_REQUESTS, Bytes::from_static(message.as_bytes())),
    };
    let headers = response.headers_mut();
    settings.stamper.stamp(decision).apply(headers);
    if let Some(seconds) = seconds {
        headers.insert(RETRY_AFTER, number(seconds));
    }
    response
}

#[cold]
pub(super) fn no_peer(request: &RequestHead<'_>, NoPeer { source }: NoPeer) -> Response<Bytes> {
    let message = format!(
        "The rate limit needs the peer's address, and found none in {source}. In axum, serve the \
         router with into_make_service_with_connect_info::<SocketAddr>(). Elsewhere, put the \
         address in the request's extensions and read it with KeyBy::peer_with."
    );
    match grpc_type(request) {
        Some(content_type) => grpc(content_type, INTERNAL, &message),
        None => text(StatusCode::INTERNAL_SERVER_ERROR, message.into()),
    }
}

/// The content type to answer with, if the request is gRPC or gRPC-Web.
fn grpc_type(request: &RequestHead<'_>) -> Option<HeaderValue> {
    let (start, rest) =
        request.headers().get(CONTENT_TYPE)?.as_bytes().split_at_checked(GRPC.len())?;
    let content_type = match rest {
        [] | [b'+' | b';', ..] => "application/grpc",
        _ if rest.starts_with(b"-web-text") => "application/grpc-web-text",
        _ if rest.starts_with(b"-web") => "application/grpc-web",
        _ => return None,
    };
    start.eq_ignore_ascii_case(GRPC).then(|| HeaderValue::from_static(content_type))
}

/// A "trailers-only" response: a gRPC client takes any other HTTP status for a transport fault.
fn grpc(content_type: HeaderValue, status: u64, message: &str) -> Response<Bytes> {
    let mut response = Response::default();
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type);
    headers.insert("grpc-status", number(status));
    if let Ok(message) = HeaderValue::from_str(message) {
        headers.insert("grpc-message", message);
    }
    response
}

fn text(status: StatusCode, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    typed(response)
}

fn typed(mut response: Response<Bytes>) -> Response<Bytes> {
    let plain = const { HeaderValue::from_static("text/plain; charset=utf-8") };
    response.headers_mut().entry(CONTENT_TYPE).or_insert(plain);
    response
}
