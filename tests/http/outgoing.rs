//! The middleware for `reqwest`, against servers on loopback.

#[allow(dead_code, reason = "its `main`")]
#[path = "../../examples/service.rs"]
mod example;

use std::time::Instant;

use futures::future::join_all;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use tickgate::http::HostLimits;
use tokio::time::timeout;

use crate::*;

fn polite(limits: &HostLimits) -> ClientWithMiddleware {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    ClientBuilder::new(client).with(limits.clone()).build()
}

#[tokio::test]
async fn a_host_is_paused_for_as_long_as_it_asks_within_reason() {
    const DATE: (&str, &str) = ("date", "Wed, 30 Dec 2026 07:00:00 GMT");
    const OPEN: (&str, &str) = ("ratelimit-policy", r#""a";q=5;qu="concurrent-requests""#);
    for (status, headers, seconds) in [
        (429, &[("retry-after", "120")][..], 120),
        (503, &[("retry-after", "Wed, 30 Dec 2026 07:01:30 GMT"), DATE], 90),
        (503, &[("retry-after", "Wed, 30 Dec 2026 06:00:00 GMT"), DATE], 0),
        (429, &[("retry-after", "99999999999999999999999")], 600),
        (503, &[("retry-after", "-5")], 0),
        (503, &[("retry-after", "soon")], 0),
        (200, &[("retry-after", "120")], 0),
        (200, &[("ratelimit", r#""a";r=3;t=500, "b";r=0;t=60"#)], 60),
        (200, &[("ratelimit", r#""a";r=0"#), ("ratelimit-policy", r#""a";q=2;w=60"#)], 30),
        (200, &[("ratelimit", r#""a";r=0;t=999999999999"#)], 600),
        (200, &[("ratelimit", r#""a";r=0"#), OPEN], 0),
        (200, &[("ratelimit", "r=0;t=60;;")], 0),
    ] {
        let answer = (
            StatusCode::from_u16(status).unwrap(),
            axum::response::AppendHeaders(headers.to_vec()),
        );
        let site = Site::of(Router::new().fallback(async move || answer)).await;
        let limits = HostLimits::new("100/s".parse().unwrap(), 1, 10).unwrap();
        let response = polite(&limits).get(format!("http://{}/page", site.0)).send().await.unwrap();
        assert_eq!((response.status().as_u16(), response.url().path()), (status, "/page"));
        let paused = limits.limiter().usage(&site.0.to_string()).paused_for().unwrap_or_default();
        assert!(
            (seconds - seconds.min(20)..=seconds).contains(&paused.as_secs()),
            "{headers:?}: {paused:?}"
        );
    }
}

#[tokio::test]
async fn each_host_has_its_cap_and_a_call_counts_until_its_body_is_gone() {
    let (narrow, wide) = (Site::of(app()).await, Site::of(app()).await);
    let limits = HostLimits::new("100/s".parse().unwrap(), 1, 10).unwrap();
    let client =
        polite(&limits.for_host(move |host| {
            (host == wide.0.to_string()).then(|| ("3/d".parse().unwrap(), 3))
        }));
    let get = |site: Site| client.get(format!("http://{}", site.0)).send();
    let held = get(narrow).await.unwrap();
    assert!(timeout(millis(100), get(narrow)).await.is_err());
    assert!(join_all([wide; 3].map(get)).await.iter().all(Result::is_ok));
    assert!(timeout(millis(100), get(wide)).await.is_err());
    assert_eq!(held.text().await.unwrap(), "ok");
    assert_eq!(get(narrow).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_client_that_does_not_know_the_limit_gets_it_whole_and_is_hardly_refused() {
    // The route allows 5 a second. A busy machine only makes it take longer.
    let site = Site::of(example::routes(&example::Store::Local).unwrap()).await;
    let (client, start) = (
        polite(&HostLimits::new("100/s burst=1".parse().unwrap(), 2, 10).unwrap()),
        Instant::now(),
    );
    let calls = (0..20).map(async |_| {
        client.get(format!("http://{}/test", site.0)).send().await.unwrap().status()
    });
    let refused = join_all(calls).await.into_iter().filter(|status| *status != 200).count();
    assert!(refused <= 4 && start.elapsed() >= millis(2_000), "{refused} in {:?}", start.elapsed());
}
