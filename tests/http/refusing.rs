//! Under attack, a refusal is the only path that runs. It must ask the limiter once.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use tickgate::{
    Clock,
    http::{HeaderStyle, KeyBy},
};
use tower::{Layer, ServiceExt, service_fn};

use crate::*;

/// It stands still, and counts its readings. Each decision takes one.
#[derive(Clone, Default)]
struct CountingClock(Arc<AtomicU64>);

impl Clock for CountingClock {
    fn now_nanos(&self) -> u64 {
        self.0.fetch_add(1, Relaxed);
        0
    }
}

/// `set_up` gets a layer that admits one request for each client.
async fn readings_for_a_refusal(text: &str, set_up: fn(RateLimitLayer) -> RateLimitLayer) -> u64 {
    let clock = CountingClock::default();
    let clients = KeyedLimiter::with_clock(text.parse().unwrap(), 100, clock.clone()).unwrap();
    let layer = set_up(RateLimitLayer::keyed(clients, KeyBy::header(http::header::FROM)));
    let service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(Response::new(()))));
    let status = async || {
        let request = Request::builder().header("from", "alice").body(()).unwrap();
        service.clone().oneshot(request).await.unwrap().status()
    };
    assert_eq!(status().await, StatusCode::OK);
    let before = clock.0.load(Relaxed);
    assert_eq!(status().await, StatusCode::TOO_MANY_REQUESTS);
    clock.0.load(Relaxed) - before
}

#[tokio::test]
async fn a_refusal_asks_the_limiter_once() {
    let set_ups: &[fn(RateLimitLayer) -> RateLimitLayer] = &[
        |layer| layer,
        |layer| layer.header_style(HeaderStyle::RetryAfterOnly),
        |layer| layer.header_style(HeaderStyle::Both),
        |layer| layer.observe(|_| ()),
        #[cfg(feature = "tokio")]
        |layer| layer.max_wait(Duration::from_secs(1)),
    ];
    for text in ["1/h", "fixed-window 1/h", "sliding-window 1/h", "rolling-window 1/h"] {
        for (number, set_up) in set_ups.iter().enumerate() {
            assert_eq!(readings_for_a_refusal(text, *set_up).await, 1, "{text}, set-up {number}");
        }
    }
}
