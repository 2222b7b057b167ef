//! Counts, through `metrics`.

use metrics_util::debugging::DebuggingRecorder;
use tickgate::http::{HeaderStyle, KeyBy};

use crate::*;

#[tokio::test]
async fn counts_are_published_on_request_under_the_limits_name_alone() {
    let clients =
        KeyedLimiter::with_clock("1/min".parse().unwrap(), 1, ManualClock::new()).unwrap();
    let layer = RateLimitLayer::keyed(clients, KeyBy::header(http::header::FROM));
    let layer = layer.name("api").header_style(HeaderStyle::RetryAfterOnly);
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    Site::behind(layer.clone()).await.passes("from", ["a", "a", "a", "b", "c", "d", "e"]).await;
    assert!(recorder.snapshotter().snapshot().into_vec().is_empty());

    layer.publish_metrics();
    layer.publish_metrics();
    let counters =
        recorder.snapshotter().snapshot().into_vec().into_iter().map(|(key, _, _, value)| {
            assert!(
                key.key().labels().map(|label| (label.key(), label.value())).eq([("limit", "api")])
            );
            format!("{} {value:?}", key.key().name())
        });
    assert_eq!(
        counters.collect::<Vec<_>>(),
        [
            "tickgate_admitted_total Counter(5)",
            "tickgate_refused_total Counter(2)",
            "tickgate_would_refuse_total Counter(0)",
            "tickgate_delayed_total Counter(0)",
            "tickgate_degraded_total Counter(0)",
            "tickgate_shared_total Counter(1)",
            "tickgate_keys_forgotten_total Counter(0)",
            "tickgate_keys_refused_total Counter(0)",
            "tickgate_table_fill Gauge(4.0)",
        ]
    );
}

#[test]
fn an_exporter_on_the_older_metrics_sees_the_counts_too() {
    use metrics_util_020::debugging::{DebugValue, DebuggingRecorder};

    let (recorder, limiter) =
        (DebuggingRecorder::new(), tickgate::ShardedLimiter::new("1/d".parse().unwrap()));
    limiter.try_acquire().unwrap();
    metrics_024::with_local_recorder(&recorder, || limiter.stats().publish_metrics("api"));
    let (key, _, _, value) = recorder.snapshotter().snapshot().into_vec().remove(0);
    assert_eq!((key.key().name(), value), ("tickgate_admitted_total", DebugValue::Counter(1)));
}
