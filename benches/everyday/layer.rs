//! A whole request through the layer, beside `tower_governor`. The service is cloned for each request, as
//! servers do, and answers at once. `http.rs` times the layer alone.

use std::{
    convert::Infallible,
    future::ready,
    net::SocketAddr,
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use axum::{body::Body, extract::ConnectInfo};
use http::{Request, Response};
use tickgate::{
    KeyedLimiter,
    http::{ClientIp, HeaderStyle, KeyBy, RateLimitLayer},
};
use tower::{Layer, Service, service_fn};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};

use super::{
    policy,
    traffic::{Traffic, ipv4},
};
use crate::support::pairs::Pairs;

const OPEN: &str = "1M/s burst=100";

pub(super) fn run(pairs: &Pairs) {
    let inner = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    let traffic = Traffic::even(1_000);
    let ours = |text, style| {
        let by_address = KeyBy::peer::<ConnectInfo<SocketAddr>>(ClientIp::new());
        let clients = KeyedLimiter::new(policy(text), 100_000).unwrap();
        RateLimitLayer::keyed(clients, by_address).header_style(style).layer(inner)
    };
    let mut open = GovernorConfigBuilder::default();
    open.period(Duration::from_micros(1)).burst_size(100);

    let bare = ours(OPEN, HeaderStyle::RetryAfterOnly);
    let peer = GovernorLayer::<_, _, Body>::new(open.finish().unwrap()).layer(inner);
    pairs.time("the layer, no headers", || requests(&traffic, &bare), || requests(&traffic, &peer));

    // The peer admits in both pairs. It builds a clock for each refusal, which takes microseconds.
    let peer = GovernorLayer::<_, _, Body>::new(open.use_headers().finish().unwrap()).layer(inner);
    for (name, text) in [("the layer, with headers", OPEN), ("the layer, refusing", "1/min")] {
        let ours = ours(text, HeaderStyle::Standard);
        pairs.time(name, || requests(&traffic, &ours), || requests(&traffic, &peer));
    }
}

fn requests<S, B>(traffic: &Traffic, service: &S) -> impl FnMut() -> Result<(), ()>
where
    S: Service<Request<()>, Response = Response<B>> + Clone,
{
    traffic.calls(move |client| {
        let mut request = Request::new(());
        request.extensions_mut().insert(ConnectInfo(SocketAddr::new(ipv4(client), 443)));
        let future = pin!(service.clone().call(request));
        match future.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(response)) if response.status().is_success() => Ok(()),
            _ => Err(()),
        }
    })
}
