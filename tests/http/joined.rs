//! A policy for each key, joined layers, and the charge that a handler corrects.

use std::sync::Arc;

use axum::Extension;
use tickgate::{
    Decision,
    http::{Charge, HeaderStyle, KeyBy, RequestHead},
};

use crate::*;

fn by_user(limiter: Arc<KeyedLimiter<str, ManualClock>>) -> RateLimitLayer {
    RateLimitLayer::keyed(limiter, KeyBy::header("x-user".parse().unwrap()))
}

fn plan_in(request: &RequestHead<'_>) -> Option<tickgate::Policy> {
    request.headers().get("x-plan")?.to_str().ok()?.parse().ok()
}

#[tokio::test]
async fn each_key_has_its_plan_and_a_wrong_one_is_a_500_that_says_why() {
    let site = Site::behind(by_user(Arc::new(table("2/min"))).policy(plan_in)).await;
    let on = async |plan: &str| {
        site.send("/", &[("x-user", b"acme"), ("x-plan", plan.as_bytes())]).await
    };
    assert_eq!(site.passes("x-user", ["acme"; 3]).await, 2);
    let upgraded = on("60/min").await;
    assert_eq!(header(&upgraded, "ratelimit-policy"), r#""default";q=60;w=60"#);
    assert_eq!(header(&upgraded, "ratelimit"), r#""default";r=57;t=1"#);
    assert_eq!(on("closed").await.status(), 429);
    let wrong = on("fixed-window 5/d").await;
    assert!(wrong.status() == 500 && wrong.body().contains("keep the algorithm"), "{wrong:?}");

    let keyless = Site::behind(layer("2/min").policy(plan_in)).await;
    let wrong = keyless.send("/", &[("x-plan", b"5/min")]).await;
    assert!(wrong.status() == 500 && wrong.body().contains("KeyedLimiter"), "{wrong:?}");
}

#[tokio::test]
async fn joined_limits_are_all_charged_or_none_is() {
    let (users, everyone) =
        (Arc::new(table("fixed-window 2/min")), layer("fixed-window 3/h").name("all"));
    let joined = by_user(users.clone()).name("user").and(everyone.clone());
    let site = Site::behind(joined.clone()).await;
    let first = site.send("/", &[("x-user", b"ann")]).await;
    assert_eq!(header(&first, "ratelimit"), r#""user";r=1;t=60, "all";r=2;t=3600"#);
    assert_eq!(site.passes("x-user", ["ann", "ann", "ann", "bob", "bob"]).await, 2);
    assert_eq!(users.key("bob").available(), 1);

    let refused = site.send("/", &[("x-user", b"ann")]).await;
    assert_eq!(header(&refused, "retry-after"), "3600");
    assert_eq!(header(&refused, "ratelimit"), r#""all";r=0;t=3600, "user";r=0;t=60"#);
    let counts =
        [joined, everyone].map(|layer| (layer.stats().admitted(), layer.stats().refused()));
    assert_eq!(counts, [(3, 4), (3, 2)]);
}

#[tokio::test]
async fn each_joined_limit_keeps_its_options_and_later_ones_apply_to_all() {
    let is_admin = |request: &RequestHead<'_>| request.headers().contains_key("x-admin");
    let joined =
        layer("2/h").exempt(is_admin).and(layer("9/h").cost(|_| 3)).and(layer("1/h").dry_run(true));
    let would_refuse = async |dry: Option<Extension<Decision>>| dry.is_some().to_string();
    let site = Site::of(
        Router::new().fallback(would_refuse).layer(joined.header_style(HeaderStyle::Legacy)),
    )
    .await;
    let first = site.get().await;
    assert_eq!((first.body().as_str(), header(&first, "x-ratelimit-limit")), ("false", "2".into()));
    assert_eq!(
        (site.get().await.body().as_str(), site.get().await.status().as_u16()),
        ("true", 429)
    );
    assert_eq!(site.passes("x-admin", ["yes"; 3]).await, 1);
}

#[tokio::test]
async fn a_charge_outlives_its_request_and_is_corrected_once() {
    let (clock, (sender, charges)) = (ManualClock::new(), std::sync::mpsc::channel());
    let tokens =
        Arc::new(Limiter::with_clock("fixed-window 1000/min".parse().unwrap(), clock.clone()));
    let joined = RateLimitLayer::new(tokens.clone()).name("tokens").cost(|_| 400).and(layer("9/h"));
    let keep = async move |Extension(charge): Extension<Charge>| sender.send(charge).unwrap();
    let site = Site::of(Router::new().fallback(keep).layer(joined.expose_charge(true))).await;
    let next = async || (site.get().await, charges.try_recv().unwrap()).1;

    let (first, second) = (next().await, next().await);
    assert_eq!((first.decision().remaining(), first.named("other").is_none()), (8, true));
    let [first, second] = [&first, &second].map(|charge| charge.named("tokens").unwrap());
    assert_eq!(first.decision().remaining(), 600);
    first.correct(100);
    first.clone().correct(0);
    assert_eq!(tokens.available(), 500);
    clock.advance(Duration::from_secs(60));
    tokens.try_acquire_n(1_000).unwrap();
    second.correct(0);
    assert_eq!(tokens.available(), 0);
}

#[tokio::test]
async fn a_month_is_stated_with_its_true_length_and_the_time_to_its_end() {
    let clock = ManualClock::new();
    let quota = Limiter::with_clock("fixed-window 50/month".parse().unwrap(), clock.clone());
    let site = Site::behind(RateLimitLayer::new(quota)).await;
    for (day, length, left) in [(30, 31, 1), (31, 28, 28)] {
        clock.set(Duration::from_secs(day * 86_400));
        let response = site.get().await;
        assert_eq!(
            header(&response, "ratelimit-policy"),
            format!(r#""default";q=50;w={}"#, length * 86_400)
        );
        assert_eq!(
            header(&response, "ratelimit"),
            format!(r#""default";r=49;t={}"#, left * 86_400)
        );
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn joined_limits_wait_and_a_client_that_hangs_up_costs_nothing() {
    use tokio::time::{Instant, timeout};
    use tower::ServiceExt;

    let on = |text: &str| {
        Arc::new(Limiter::with_clock(text.parse().unwrap(), tickgate::TokioClock::new()))
    };
    let (pace, quota, start) = (on("10/s burst=1"), on("fixed-window 3/h"), Instant::now());
    let joined =
        RateLimitLayer::new(pace).max_wait(millis(500)).and(RateLimitLayer::new(quota.clone()));
    let app = app().layer(joined.clone());
    let call = async || app.clone().oneshot(Request::new(Body::empty())).await.unwrap().status();
    assert_eq!(call().await, 200);
    assert!(timeout(millis(50), call()).await.is_err());
    assert_eq!([call().await, call().await, call().await], [200, 200, 429]);
    assert_eq!((start.elapsed(), joined.stats().delayed()), (millis(200), 2));
}

#[tokio::test]
async fn joined_limits_with_one_name_are_told_apart() {
    let site = Site::behind(layer("2/min").and(layer("3/min").and(layer("4/min")))).await;
    let policies = header(&site.get().await, "ratelimit-policy");
    assert_eq!(policies, r#""default";q=2;w=60, "default-2";q=3;w=60, "default-2-2";q=4;w=60"#);
}
