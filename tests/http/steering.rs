//! What an operator can do with a layer that runs: switch it, watch it, and answer in its place.

use std::sync::{Arc, Mutex};

use axum::response::IntoResponse;
use tickgate::{Reason, http::Mode};

use crate::*;

#[tokio::test]
async fn the_mode_changes_while_it_runs() {
    let layer = layer("2/min").and(layer("9/min"));
    let site = Site::behind(layer.clone()).await;
    for (mode, passed, has_headers) in [
        (Mode::Off, 3, false),
        (Mode::DryRun, 3, false),
        (Mode::Enforce, 0, true),
        (Mode::Off, 3, false),
    ] {
        layer.set_mode(mode);
        assert_eq!((layer.mode(), site.passes("any", ["a"; 3]).await), (mode, passed));
        assert_eq!(site.get().await.headers().contains_key("ratelimit"), has_headers);
    }
    let stats = layer.stats();
    assert_eq!((stats.admitted(), stats.would_refuse(), stats.refused()), (2, 2, 4));
}

#[tokio::test]
async fn an_observer_sees_each_decision_with_its_request_and_its_limit() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (log, limits) =
        (seen.clone(), layer("9/min").name("wide").and(layer("1/min").name("narrow")));
    let limits = limits.observe(move |it| {
        let (path, reason) = (it.request.uri().path(), it.decision.reason());
        log.lock().unwrap().push(format!("{path} {} {reason:?} {:?}", it.name, it.mode));
    });
    let site = Site::behind(limits.clone()).await;
    site.send("/a", &[]).await;
    site.send("/b", &[]).await;
    limits.set_mode(Mode::DryRun);
    site.send("/c", &[]).await;
    assert_eq!(
        *seen.lock().unwrap(),
        [
            "/a wide None Enforce",
            "/a narrow None Enforce",
            "/b narrow Some(Limit) Enforce",
            "/c narrow Some(Limit) DryRun"
        ]
    );
}

#[tokio::test]
async fn a_lockout_from_the_hook_is_told_in_full_and_ends() {
    let clock = ManualClock::new();
    let limiter = Arc::new(Limiter::with_clock("1/5s".parse().unwrap(), clock.clone()));
    let site = Site::behind(RateLimitLayer::new(limiter.clone()).refusal(move |_, decision| {
        if decision.reason() == Some(Reason::Paused) {
            return (StatusCode::FORBIDDEN, [("retry-after", "1")], "still out").into_response();
        }
        limiter.pause(Duration::from_secs(3_600));
        (StatusCode::FORBIDDEN, [("retry-after", "3600")], "out").into_response()
    }))
    .await;
    site.get().await;
    for (retry_after, body) in [("3600", "out"), ("1800", "still out")] {
        let response = site.get().await;
        assert_eq!((response.status().as_u16(), &**response.body()), (403, body));
        assert_eq!(header(&response, "retry-after"), retry_after);
        clock.advance(Duration::from_secs(1_800));
    }
    assert_eq!(site.get().await.status(), 200);
}

#[tokio::test]
async fn a_layer_on_a_router_and_on_its_parent_charges_once() {
    for layer in [layer("10/d"), layer("10/d").and(layer("11/d"))] {
        let site = Site::of(Router::new().merge(app().layer(layer.clone())).layer(layer)).await;
        assert_eq!(site.passes("any", ["a"; 12]).await, 10);
    }
    let shared = layer("10/d");
    let site = Site::of(app().layer(layer("99/d").and(shared.clone())).layer(shared)).await;
    assert_eq!(site.passes("any", ["a"; 12]).await, 10);
}
