//! A cap on the requests that each client has open.

use std::convert::Infallible;

use futures::stream;
use tickgate::{InFlight, http::KeyBy};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};
use tower::ServiceExt;

use crate::*;

/// `/stream` sends one piece, and never ends.
fn streaming() -> Router {
    let pieces =
        || futures::StreamExt::chain(stream::iter([Ok::<_, Infallible>("x")]), stream::pending());
    app().route("/stream", any(async move || Body::from_stream(pieces())))
}

fn by_sender(calls: &InFlight<str>) -> RateLimitLayer {
    RateLimitLayer::keyed(calls.clone(), KeyBy::header(http::header::FROM)).name("open")
}

async fn open(app: &Router, path: &str) -> Response<Body> {
    let request = Request::get(path).header("from", "a").body(Body::empty());
    app.clone().oneshot(request.unwrap()).await.unwrap()
}

#[tokio::test]
async fn a_permit_is_held_until_the_body_ends() {
    let calls = InFlight::new(2, 10).unwrap();
    let app = streaming().layer(by_sender(&calls));
    let (mut short, long) = (open(&app, "/").await, open(&app, "/stream").await);
    assert_eq!(header(&short, "ratelimit-policy"), r#""open";q=2;qu="concurrent-requests""#);
    assert_eq!(header(&short, "ratelimit"), r#""open";r=1"#);
    let refused = open(&app, "/").await;
    assert_eq!((refused.status().as_u16(), header(&refused, "retry-after")), (429, "1".into()));

    short.body_mut().collect().await.unwrap();
    assert_eq!(calls.key("a").available(), 1);
    drop(long);
    assert_eq!(calls.key("a").available(), 2);
}

#[tokio::test]
async fn a_client_that_hangs_up_gives_its_permit_back() {
    let calls = InFlight::new(1, 10).unwrap();
    let site = Site::of(streaming().layer(by_sender(&calls))).await;
    let mut socket = TcpStream::connect(site.0).await.unwrap();
    socket.write_all(b"GET /stream HTTP/1.1\r\nhost: test\r\nfrom: a\r\n\r\n").await.unwrap();
    socket.read_u8().await.unwrap();
    assert_eq!(site.passes("from", ["a", "b"]).await, 1);
    drop(socket);
    assert!(calls.key("a").acquire_within(1, millis(20_000)).await.is_ok());
}

#[tokio::test]
async fn joined_with_a_rate_it_takes_both_or_neither() {
    let (calls, rate) = (InFlight::new(1, 10).unwrap(), layer("2/h"));
    let app = streaming().layer(rate.and(by_sender(&calls)));
    let first = open(&app, "/stream").await;
    assert_eq!(header(&open(&app, "/").await, "retry-after"), "1");
    drop(first);
    assert_eq!(open(&app, "/").await.status(), 200);
    assert_eq!(header(&open(&app, "/").await, "retry-after"), "1800");
    assert_eq!(calls.key("a").available(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_can_wait_for_a_permit_under_its_own_limit() {
    let calls = InFlight::new(1, 10).unwrap();
    let layer = by_sender(&calls).in_flight_limit(|_| Some(2)).max_wait(millis(60_000));
    let app = streaming().layer(layer.clone());
    let (first, _second) = (open(&app, "/stream").await, open(&app, "/stream").await);
    assert!(timeout(millis(10), open(&app, "/")).await.is_err());
    let (third, ()) = tokio::join!(open(&app, "/"), async move {
        sleep(millis(10)).await;
        drop(first);
    });
    assert_eq!((third.status().as_u16(), layer.stats().delayed()), (200, 1));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_a_rate_holds_keeps_no_permit_and_is_not_charged_if_it_then_gets_none() {
    let (calls, clock) = (InFlight::<()>::new(1, 1).unwrap(), tickgate::TokioClock::new());
    let rates = KeyedLimiter::<str, _>::with_clock("1/s burst=1".parse().unwrap(), 10, clock);
    let rates = std::sync::Arc::new(rates.unwrap());
    let layer = RateLimitLayer::keyed(rates.clone(), KeyBy::header(http::header::FROM));
    let app = app().layer(layer.and(RateLimitLayer::new(calls.clone())).max_wait(millis(60_000)));
    open(&app, "/").await;
    let (second, ()) = tokio::join!(open(&app, "/"), async {
        sleep(millis(500)).await;
        assert_eq!(calls.key(&()).available(), 1);
    });
    assert_eq!((second.status().as_u16(), calls.key(&()).available()), (200, 0));
    drop(second);

    let (third, _taken) = tokio::join!(timeout(millis(1_001), open(&app, "/")), async {
        sleep(millis(500)).await;
        calls.key(&()).try_acquire().unwrap()
    });
    assert!(third.is_err());
    sleep(millis(5)).await;
    assert_eq!(rates.key("a").available(), 1);
}

#[tokio::test]
async fn a_cap_of_nothing_states_no_rate() {
    let app = app().layer(by_sender(&InFlight::new(0, 10).unwrap()));
    let response = open(&app, "/").await;
    assert_eq!(
        (response.status().as_u16(), header(&response, "ratelimit-policy")),
        (429, String::new())
    );
}
