//! Statuses, headers and bodies.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::{Arc, LazyLock},
};

use axum::Extension;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tickgate::{
    Decision, Policy, ShardedLimiter,
    http::{HeaderStyle, ResponseHeaders},
};
use tower::{Layer, service_fn};

use crate::*;

fn cost_in_header(request: &tickgate::http::RequestHead<'_>) -> u64 {
    request.headers().get("cost").map_or(1, |cost| cost.to_str().unwrap().parse().unwrap())
}

#[tokio::test]
async fn retry_after_is_rounded_up_and_a_retry_then_passes() {
    for (policy, seconds) in [("5/s burst=1", 1), ("1/1200ms", 2), ("1/3s", 3)] {
        let clock = ManualClock::new();
        let limiter = Limiter::with_clock(policy.parse().unwrap(), clock.clone());
        let site = Site::behind(RateLimitLayer::new(limiter)).await;
        assert_eq!(header(&site.get().await, "retry-after"), "");
        let refused = site.get().await;
        assert_eq!((refused.status().as_u16(), &**refused.body()), (429, "Too many requests"));
        assert_eq!(header(&refused, "retry-after"), seconds.to_string());
        assert_eq!(header(&refused, "ratelimit"), format!("\"default\";r=0;t={seconds}"));
        clock.advance(Duration::from_secs(seconds));
        assert_eq!(site.get().await.body(), "ok");
    }
}

#[tokio::test]
async fn each_style_has_its_headers_with_and_without_the_layer() {
    let standard =
        [("ratelimit-policy", "\"api\";q=20000;w=60000"), ("ratelimit", "\"api\";r=9999;t=3")];
    let legacy = [
        ("x-ratelimit-limit", "20000"),
        ("x-ratelimit-remaining", "9999"),
        ("x-ratelimit-reset", "30003"),
    ];
    for (style, expected) in [
        (HeaderStyle::Standard, standard.to_vec()),
        (HeaderStyle::Legacy, legacy.to_vec()),
        (HeaderStyle::Both, [&standard[..], &legacy].concat()),
        (HeaderStyle::RetryAfterOnly, Vec::new()),
    ] {
        let policy = "1/3s burst=20_000";
        let site =
            Site::behind(layer(policy).header_style(style).name("api").cost(|_| 10_001)).await;
        let response = site.get().await;
        let sent =
            response.headers().iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
        let sent: BTreeSet<_> = sent.filter(|(name, _)| name.contains("ratelimit")).collect();
        assert_eq!(sent, expected.iter().copied().collect());
        assert_eq!(header(&site.get().await, "retry-after"), "6");

        let limiter = Limiter::with_clock(policy.parse().unwrap(), ManualClock::new());
        let headers = ResponseHeaders::new("api").header_style(style);
        let alone = headers.of(&limiter.check(10_001));
        assert!(alone.iter().map(|(name, value)| (*name, &**value)).eq(expected));
        assert_eq!(headers.of(&limiter.check(10_001)).pop(), Some(("retry-after", "6".into())));
    }
}

#[tokio::test]
async fn a_cost_that_can_never_fit_gets_no_retry_after() {
    let site = Site::behind(layer("5/min").cost(cost_in_header)).await;
    let refused = site.send("/", &[("cost", b"6")]).await;
    assert_eq!((refused.status().as_u16(), &*header(&refused, "retry-after")), (429, ""));
    assert_eq!(site.passes("cost", ["3", "3", "2", "1", "0"]).await, 3);
}

#[tokio::test]
async fn a_live_change_shows_in_the_headers() {
    let limiter =
        Arc::new(ShardedLimiter::with_clock("1/10ms".parse().unwrap(), ManualClock::new()));
    let site = Site::behind(RateLimitLayer::new(Arc::clone(&limiter))).await;
    for (policy, status, expected) in [
        (limiter.policy(), 200, "\"default\";q=100;w=1"),
        ("9/min".parse().unwrap(), 200, "\"default\";q=9;w=60"),
        (Policy::unlimited(), 200, ""),
        (Policy::closed(), 429, "\"default\";q=0;w=1"),
    ] {
        limiter.set_policy(policy).unwrap();
        let response = site.get().await;
        assert_eq!(
            (response.status().as_u16(), &*header(&response, "ratelimit-policy")),
            (status, expected)
        );
    }
}

#[tokio::test]
async fn stacked_layers_add_to_the_lists() {
    let [second, hour] = [("2/s", "second"), ("100/h", "hour")]
        .map(|(policy, name)| layer(policy).name(name).header_style(HeaderStyle::Both));
    for (inner, outer) in [(second.clone(), hour.clone()), (hour, second)] {
        let response = Site::of(app().layer(inner).layer(outer)).await.get().await;
        let policies = header(&response, "ratelimit-policy");
        assert!(
            policies.contains("\"second\";q=2;w=1") && policies.contains("\"hour\";q=100;w=3600")
        );
        assert_eq!(response.headers().get_all("ratelimit").iter().count(), 2);
        assert_eq!(header(&response, "x-ratelimit-limit"), "2");
    }
}

#[tokio::test]
async fn no_reset_is_later_than_retry_after_in_a_stack_of_static_limiters() {
    static HOURLY: LazyLock<Limiter<ManualClock>> =
        LazyLock::new(|| Limiter::with_clock("100/h".parse().unwrap(), ManualClock::new()));
    let site =
        Site::of(app().layer(layer("1/s")).layer(RateLimitLayer::new(&*HOURLY).name("hour"))).await;
    assert_eq!(header(&site.get().await, "ratelimit"), r#""default";r=0;t=1, "hour";r=99;t=36"#);
    assert_eq!(header(&site.get().await, "ratelimit"), r#""default";r=0;t=1, "hour";r=98"#);
}

#[tokio::test]
async fn a_name_stays_text() {
    let response =
        Site::behind(layer("1/s").name("a\";q=9\\\r\nSet-Cookie: é\x7f")).await.get().await;
    assert_eq!(
        header(&response, "ratelimit-policy"),
        r#""a\";q=9\\%0D%0ASet-Cookie: %C3%A9%7F";q=1;w=1"#
    );
    assert_eq!(header(&response, "set-cookie"), "");
}

#[tokio::test]
async fn the_status_and_the_body_can_be_replaced() {
    let site = Site::behind(layer("1/min").refusal(|request, decision| {
        let response = Response::builder().status(503);
        match request.uri().path() {
            "/json" => response.header("content-type", "application/json").body("{}".to_owned()),
            _ => response.body(format!("请求过多，上限 {}", decision.limit())),
        }
        .unwrap()
    }))
    .await;
    site.get().await;
    let (text, json) = (site.get().await, site.send("/json", &[]).await);
    assert_eq!((text.status().as_u16(), &**text.body()), (503, "请求过多，上限 1"));
    assert_eq!(header(&text, "content-type"), "text/plain; charset=utf-8");
    assert_eq!(
        [header(&json, "content-type"), header(&json, "retry-after")],
        ["application/json", "60"]
    );
}

#[tokio::test]
async fn a_dry_run_counts_and_reports_and_lets_everything_pass() {
    let layer = layer("1/min").dry_run(true);
    let handler =
        |refusal: Option<Extension<Decision>>| async move { refusal.is_some().to_string() };
    let site = Site::of(Router::new().fallback(handler).layer(layer.clone())).await;
    for expected in ["false", "true", "true"] {
        let response = site.get().await;
        assert_eq!((response.status().as_u16(), &**response.body()), (200, expected));
        assert_eq!(["ratelimit", "retry-after"].map(|name| header(&response, name)), ["", ""]);
    }
    let stats = layer.stats();
    assert_eq!((stats.admitted(), stats.refused(), stats.would_refuse()), (1, 0, 2));
}

#[tokio::test]
async fn exempt_requests_are_not_charged_or_counted() {
    let at = |path| move |request: &tickgate::http::RequestHead<'_>| request.uri().path() == path;
    let layer = layer("1/min").exempt(at("/live")).exempt(at("/ready"));
    let site = Site::behind(layer.clone()).await;
    for (path, status) in [("/live", 200), ("/", 200), ("/ready", 200), ("/live", 200), ("/", 429)]
    {
        assert_eq!(site.send(path, &[]).await.status(), status);
    }
    assert_eq!((layer.stats().admitted(), layer.stats().refused()), (1, 1));
}

#[tokio::test]
async fn all_connections_to_a_plain_hyper_server_share_one_limit() {
    let hello = |_: Request<Incoming>| async {
        Ok::<_, Infallible>(Response::new(Full::<Bytes>::from("ok")))
    };
    let (layer, (listener, site)) = (layer("5/min"), listen().await);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = TowerToHyperService::new(layer.layer(service_fn(hello)));
            let server = hyper::server::conn::http1::Builder::new();
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
        }
    });
    assert_eq!(site.passes("connection", ["close"; 50]).await, 5);
    assert_eq!(header(&site.get().await, "content-length"), "17");
}

#[tokio::test]
async fn a_refusal_holds_no_permit_of_the_inner_service() {
    use tower::{Layer, Service, ServiceExt, limit::ConcurrencyLimitLayer, service_fn};

    let inner = service_fn(|_| async { Ok::<_, std::convert::Infallible>(Response::new(())) });
    let inner = ConcurrencyLimitLayer::new(1).layer(inner);
    let mut kept = layer("closed").layer(inner.clone());
    assert_eq!(kept.ready().await.unwrap().call(Request::new(())).await.unwrap().status(), 429);
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(kept.get_ref().clone().poll_ready(&mut context).is_ready());
    assert!(kept.get_mut().poll_ready(&mut context).is_ready());
    assert_eq!(kept.into_inner().call(Request::new(())).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_spent_window_always_says_when_it_ends() {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock("fixed-window 2/s".parse().unwrap(), clock.clone());
    let site = Site::behind(RateLimitLayer::new(limiter)).await;
    clock.set(Duration::from_millis(700));
    for expected in [r#""default";r=1"#, r#""default";r=0;t=1"#] {
        assert_eq!(header(&site.get().await, "ratelimit"), expected);
    }
}
