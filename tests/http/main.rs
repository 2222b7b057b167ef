//! The HTTP layer, mostly over real loopback sockets. Limiters run on a manual clock.

#![cfg(feature = "tower")]

mod client_ip;
mod fair;
mod grpc;
#[cfg(feature = "tokio")]
mod in_flight;
mod joined;
mod keys;
mod obedient;
#[cfg(feature = "metrics")]
mod observing;
#[cfg(feature = "reqwest")]
mod outgoing;
#[cfg(feature = "redis")]
#[path = "../support/redis_server.rs"]
mod redis_server;
mod refusing;
mod responses;
#[cfg(feature = "redis")]
mod shared;
mod steering;
#[cfg(feature = "tokio")]
mod waiting;

use std::{hash::Hash, net::SocketAddr, time::Duration};

use axum::{Router, body::Body, routing::any};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
#[cfg(feature = "redis")]
use tickgate::RedisClient;
use tickgate::{KeyedLimiter, Limiter, ManualClock, http::RateLimitLayer};
use tokio::net::TcpListener;

/// A layer whose clock stands still.
fn layer(policy: &str) -> RateLimitLayer {
    RateLimitLayer::new(Limiter::with_clock(policy.parse().unwrap(), ManualClock::new()))
}

fn table<K: Hash + ?Sized>(policy: &str) -> KeyedLimiter<K, ManualClock> {
    KeyedLimiter::with_clock(policy.parse().unwrap(), 2_000, ManualClock::new()).unwrap()
}

fn app() -> Router {
    Router::new().fallback(any("ok"))
}

async fn listen() -> (TcpListener, Site) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = Site(listener.local_addr().unwrap());
    (listener, site)
}

/// A server that runs until the test ends.
#[derive(Clone, Copy)]
struct Site(SocketAddr);

impl Site {
    async fn of(app: Router) -> Self {
        let (listener, site) = listen().await;
        let service = app.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, service).into_future());
        site
    }

    async fn behind(layer: RateLimitLayer) -> Self {
        Self::of(app().layer(layer)).await
    }

    /// One request, on a connection of its own.
    async fn send(self, path: &str, headers: &[(&'static str, &[u8])]) -> Response<String> {
        let mut request = Request::get(format!("http://{}{path}", self.0));
        for (name, value) in headers {
            request = request.header(*name, HeaderValue::from_bytes(value).unwrap());
        }
        let client = Client::builder(TokioExecutor::new()).build_http();
        let response = client.request(request.body(Body::empty()).unwrap()).await.unwrap();
        let (head, body) = response.into_parts();
        let text = body.collect().await.unwrap().to_bytes().to_vec();
        Response::from_parts(head, String::from_utf8(text).unwrap())
    }

    async fn get(self) -> Response<String> {
        self.send("/", &[]).await
    }

    /// How many requests pass, each with one of `values` in the header `name`.
    async fn passes(
        self,
        name: &'static str,
        values: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> usize {
        let mut passed = 0;
        for value in values {
            match self.send("/", &[(name, value.as_ref())]).await.status() {
                StatusCode::OK => passed += 1,
                status => assert_eq!(status, StatusCode::TOO_MANY_REQUESTS),
            }
        }
        passed
    }
}

/// All lines of a header, joined as a list.
fn header<B>(response: &Response<B>, name: &str) -> String {
    let lines = response.headers().get_all(name).iter().map(|value| value.to_str().unwrap());
    lines.collect::<Vec<_>>().join(", ")
}

#[cfg(feature = "tokio")]
fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
