//! A total that the layer's keys share.

use std::sync::Arc;

use tickgate::{
    Clock, FairLimiter,
    http::{KeyBy, RequestHead},
};
use tower::ServiceExt;

use crate::*;

fn total<C: Clock>(policy: &str, clock: C) -> Arc<FairLimiter<str, C>> {
    Arc::new(FairLimiter::builder(policy.parse().unwrap(), 100).clock(clock).build().unwrap())
}

fn by_tenant() -> KeyBy<str> {
    KeyBy::header("x-tenant".parse().unwrap())
}

fn weight(request: &RequestHead<'_>) -> u32 {
    if request.headers()["x-tenant"] == "paying" { 3 } else { 1 }
}

async fn passes(app: &Router, tenant: &str) -> bool {
    let request = Request::get("/").header("x-tenant", tenant).body(Body::empty()).unwrap();
    app.clone().oneshot(request).await.unwrap().status() == StatusCode::OK
}

#[tokio::test]
async fn a_noisy_tenant_is_refused_and_a_quiet_one_is_told_what_it_has_left() {
    let layer = RateLimitLayer::keyed(total("16/min", ManualClock::new()), by_tenant());
    let site = Site::behind(layer.clone()).await;
    assert_eq!(site.passes("x-tenant", ["noisy"; 12]).await, 9);

    let refused = site.send("/", &[("x-tenant", b"noisy")]).await;
    assert_eq!(header(&refused, "ratelimit"), r#""default";r=0;t=12"#);
    assert_eq!(header(&refused, "retry-after"), "12");
    let quiet = site.send("/", &[("x-tenant", b"quiet")]).await;
    assert_eq!(header(&quiet, "ratelimit-policy"), r#""default";q=16;w=60"#);
    assert_eq!(
        (quiet.status(), header(&quiet, "ratelimit")),
        (StatusCode::OK, r#""default";r=3;t=4"#.into())
    );
    assert_eq!(site.get().await.status(), StatusCode::OK);
    assert_eq!((layer.stats().admitted(), layer.stats().refused()), (11, 4));
    assert!(layer.stats().table_fill() > 0.0);
}

#[tokio::test]
async fn weights_count_alone_and_beside_another_limit() {
    for is_joined in [false, true] {
        let clock = ManualClock::new();
        let shares = RateLimitLayer::keyed(total("100/s burst=20", clock.clone()), by_tenant());
        let caps = RateLimitLayer::keyed(table("1M/s"), by_tenant());
        let app = app().layer(if is_joined { caps.and(shares) } else { shares }.weight(weight));
        let mut got = [0_u32; 2];
        for _ in 0..2_000 {
            clock.advance(Duration::from_millis(5));
            for (tenant, got) in ["free", "paying"].into_iter().zip(&mut got) {
                *got += u32::from(passes(&app, tenant).await);
            }
        }
        assert!(got[0].abs_diff(250) < 20 && got[1].abs_diff(750) < 20, "{got:?}");
    }
}

#[tokio::test]
async fn a_policy_for_one_key_is_a_500_that_says_why() {
    let layer = RateLimitLayer::keyed(total("10/s", ManualClock::new()), by_tenant());
    let wrong = Site::behind(layer.policy(|_| "5/s".parse().ok())).await.get().await;
    assert!(wrong.status() == 500 && wrong.body().contains("give it a `weight`"), "{wrong:?}");
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn requests_that_wait_share_by_weight_and_a_quiet_one_goes_first() {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use tickgate::{InFlight, TokioClock};
    use tokio::{task::JoinSet, time};

    let rate =
        || KeyedLimiter::with_clock("1M/s".parse().unwrap(), 100, TokioClock::new()).unwrap();
    let others = [
        None,
        Some(RateLimitLayer::keyed(rate(), by_tenant())),
        Some(RateLimitLayer::keyed(InFlight::new(100, 100).unwrap(), by_tenant())),
    ];
    for other in others {
        let shares = RateLimitLayer::keyed(total("100/s burst=1", TokioClock::new()), by_tenant());
        let layer = other.into_iter().fold(shares, RateLimitLayer::and);
        let app = app().layer(layer.weight(weight).max_wait(Duration::from_secs(10)));
        let got = Arc::new([0, 0].map(AtomicU32::new));
        let mut clients = JoinSet::new();
        for index in [[0; 30].as_slice(), &[1; 5]].concat() {
            let (app, got) = (app.clone(), Arc::clone(&got));
            clients.spawn(async move {
                while passes(&app, ["free", "paying"][index]).await {
                    got[index].fetch_add(1, Relaxed);
                }
            });
        }
        time::sleep(Duration::from_secs(10)).await;
        let [free, paying] = [0, 1].map(|index| got[index].load(Relaxed));
        assert!(free.abs_diff(250) < 20 && paying.abs_diff(750) < 20, "{free}, {paying}");
        assert_eq!(time::timeout(millis(21), passes(&app, "quiet")).await, Ok(true));
    }
}
