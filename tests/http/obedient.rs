//! What the headers tell a client that follows them.

use tickgate::http::{HeaderStyle, ResponseHeaders};

use crate::*;

fn headers_of(decision: &tickgate::Decision) -> impl Fn(&str) -> String + use<> {
    let headers = ResponseHeaders::new("n").of(decision);
    move |name| headers.iter().find(|(n, _)| *n == name).map_or(String::new(), |(_, v)| v.clone())
}

#[test]
fn a_client_that_obeys_the_headers_gets_the_limit() {
    for algorithm in ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"] {
        // Whole seconds cannot pace a leaky bucket that is faster than they are.
        let count = if algorithm == "leaky-bucket" { 20 } else { 100 };
        let (clock, policy) = (ManualClock::new(), format!("{algorithm} {count}/min"));
        let (limiter, mut admitted) =
            (Limiter::with_clock(policy.parse().unwrap(), clock.clone()), 0);
        while clock.now() < Duration::from_secs(3_600) {
            let decision = limiter.check(1);
            admitted += u64::from(decision.is_admitted());
            let (header, state) = (headers_of(&decision), headers_of(&decision)("ratelimit"));
            let sleep =
                state.split_once(";r=0;t=").map_or(header("retry-after"), |(_, t)| t.into());
            clock.advance(Duration::from_secs(sleep.parse().unwrap_or(0)));
        }
        assert!(admitted * 100 >= 60 * count * 98, "{policy}: {admitted}");
    }
}

#[test]
fn the_quota_over_the_window_is_the_true_rate() {
    for (policy, quota, state) in [
        ("1000/s burst=10", "q=1000;w=1", "r=9"),
        ("1000/s burst=1", "q=1000;w=1", "r=0"),
        ("10/s burst=20", "q=20;w=2", "r=19"),
        ("7/s burst=10", "q=14;w=2", "r=9"),
        ("2/3s burst=1", "q=2;w=3", "r=0;t=2"),
        ("7/min burst=2", "q=7;w=60", "r=1;t=9"),
        ("26063/d burst=5", "q=26063;w=86400", "r=4;t=4"),
        ("0.333333333/s", "q=2;w=6", "r=0;t=4"),
        ("300M/s burst=1", "q=300000000;w=1", "r=0"),
        ("10G/s burst=3", "q=10000000000;w=1", "r=2"),
        ("leaky-bucket 5/s capacity=2", "q=5;w=1", "r=0"),
        ("fixed-window 5/100ms", "q=50;w=1", "r=4"),
        ("sliding-window 5/1500ms", "q=10;w=3", "r=4;t=2"),
    ] {
        let limiter = Limiter::with_clock(policy.parse().unwrap(), ManualClock::new());
        let header = headers_of(&limiter.check(1));
        let expected = [quota, state].map(|text| format!("\"n\";{text}"));
        assert_eq!([header("ratelimit-policy"), header("ratelimit")], expected, "{policy}");
    }
}

#[tokio::test]
async fn draft_12_renames_the_parameters() {
    let styled = |policy| layer(policy).header_style(HeaderStyle::Draft12);
    let site = Site::of(app().layer(styled("1/s")).layer(styled("100/h").name("x;w=9"))).await;
    assert_eq!(header(&site.get().await, "ratelimit"), r#""default";a=0;w=1, "x;w=9";a=99;w=36"#);
    let refused = site.get().await;
    assert_eq!(header(&refused, "ratelimit"), r#""default";a=0;w=1, "x;w=9";a=98"#);
    assert_eq!(header(&refused, "ratelimit-policy"), r#""default";q=1;w=1, "x;w=9";q=100;w=3600"#);
}
