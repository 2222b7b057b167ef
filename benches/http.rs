//! The time that the layer adds to a request, beside `tower_governor` with the same keys.
//!
//! Each row builds a request, calls a service that answers at once, and drops the response. The
//! row `no-layer` does only that, and the added time is what a row takes beyond it.

mod support;

use std::{
    convert::Infallible,
    future::{Ready, ready},
    net::SocketAddr,
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use axum::{body::Body, extract::ConnectInfo};
use http::{HeaderValue, Request, Response, header::CONTENT_TYPE};
use support::{Group, Suite, keep};
use tickgate::{
    KeyedLimiter, ShardedLimiter,
    http::{ClientIp, HeaderStyle, KeyBy, RateLimitLayer},
};
use tower::{Layer, Service, service_fn};
use tower_governor::{
    GovernorLayer, governor::GovernorConfigBuilder, key_extractor::GlobalKeyExtractor,
};

const CLIENTS: u32 = 1_000;
/// So fast that every request passes. Each client is at rest again before its next one.
const INTERVAL: Duration = Duration::from_nanos(1);
const BURST: u32 = 9_000;

fn answer(_: Request<()>) -> Ready<Result<Response<Body>, Infallible>> {
    let mut response = Response::default();
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain") });
    ready(Ok(response))
}

fn row<S, B>(group: &mut Group, name: &str, service: S)
where
    S: Service<Request<()>, Response = Response<B>> + Clone + Send + Sync + 'static,
{
    let service = keep(service);
    group.decide(name, move || {
        let (mut service, mut client) = (service.clone(), 0);
        move || {
            client = (client + 1) % CLIENTS;
            let mut request = Request::new(());
            let peer = SocketAddr::from(((0xc633_0000 + client).to_be_bytes(), 443));
            request.extensions_mut().insert(ConnectInfo(peer));
            match pin!(service.call(request)).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(response)) if response.status().is_success() => Ok(response),
                _ => Err(()),
            }
        }
    });
}

fn main() {
    let mut suite = Suite::new();
    let inner = service_fn(answer);
    let policy = format!("1_000_000_000/s burst={BURST}").parse().unwrap();
    let per_address = |style| {
        let by = KeyBy::peer::<ConnectInfo<SocketAddr>>(ClientIp::new());
        let clients = KeyedLimiter::new(policy, CLIENTS as usize).unwrap();
        RateLimitLayer::keyed(clients, by).header_style(style).layer(inner)
    };
    let global =
        |style| RateLimitLayer::new(ShardedLimiter::new(policy)).header_style(style).layer(inner);
    let mut peer = GovernorConfigBuilder::default();
    peer.period(INTERVAL).burst_size(BURST);
    macro_rules! governor {
        ($builder:expr) => {
            GovernorLayer::new($builder.finish().unwrap()).layer(inner)
        };
    }

    for threads in [1, 2] {
        let group = |name| {
            let mut group = Group::new(name, threads).beyond_first_row();
            row(&mut group, "no-layer", inner);
            group
        };
        let mut bare = group("per-address/no-headers");
        row(&mut bare, "tower_governor", governor!(peer));
        row(&mut bare, "tickgate", per_address(HeaderStyle::RetryAfterOnly));
        suite.run(bare);

        let mut headers = group("per-address/headers");
        row(&mut headers, "tower_governor", governor!(peer.use_headers()));
        row(&mut headers, "tickgate-legacy", per_address(HeaderStyle::Legacy));
        row(&mut headers, "tickgate-standard", per_address(HeaderStyle::Standard));
        suite.run(headers);

        let mut bare = group("global/no-headers");
        row(&mut bare, "tower_governor", governor!(peer.key_extractor(GlobalKeyExtractor)));
        row(&mut bare, "tickgate", global(HeaderStyle::RetryAfterOnly));
        suite.run(bare);

        let mut headers = group("global/headers");
        let with_headers = governor!(peer.key_extractor(GlobalKeyExtractor).use_headers());
        row(&mut headers, "tower_governor", with_headers);
        row(&mut headers, "tickgate-legacy", global(HeaderStyle::Legacy));
        row(&mut headers, "tickgate-standard", global(HeaderStyle::Standard));
        suite.run(headers);
    }
    suite.finish();
}
