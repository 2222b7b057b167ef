//! What a replay decides and reports.

use std::time::Duration;

use serde_json::json;
use tickgate::{KeyedLimiter, ManualClock};

use crate::{figures, replay};

#[test]
fn each_policy_is_reported_under_the_text_that_was_typed() {
    // The clock starts at the first request, so windows begin at 0.5 s and 1.5 s.
    let trace = "time\n0.5\n1.4\n1.4\n1.5\n1.5\n1.5\n2.25\n";
    let expected = [
        ("2 per Second", 4, 3),
        ("fixed-window 2/s", 4, 3),
        ("sliding-window 2/s", 3, 2),
        ("leaky-bucket 2/s", 4, 2),
    ];
    let mut args = vec!["--json"];
    args.extend(expected.iter().flat_map(|(policy, ..)| ["--policy", policy]));
    let json = replay(trace, &args).json();
    for (index, (policy, admitted, peak)) in expected.into_iter().enumerate() {
        let result = &json["results"][index];
        assert_eq!(result["policy"], policy);
        assert_eq!([&result["admitted"], &result["denied"]], [admitted, 7 - admitted], "{policy}");
        assert_eq!(result["peak_units_per_period"], peak, "{policy}");
    }
}

#[test]
fn a_leaky_bucket_queues_and_the_json_has_exactly_these_fields() {
    let json = figures("time\n0\n0\n0\n0\n0\n9\n", "leaky-bucket 1000000/ms capacity=4", &[]);
    let result = json!({
        "policy": "leaky-bucket 1000000/ms capacity=4",
        "admitted": 5,
        "denied": 1,
        "admitted_units": 5,
        "peak_units_per_period": 4,
        "delayed": 3,
        "delay_p50_ns": 1,
        "delay_p99_ns": 3,
        "delay_max_ns": 3,
    });
    let span = 9_000_000_000u64;
    assert_eq!(
        json,
        json!({"requests": 6, "span_ns": span, "skipped_lines": 0, "results": [result]})
    );
}

#[test]
fn ties_in_time_keep_the_order_of_the_file() {
    // Enough ties that an unstable sort would move them: only the first cost of each second fits.
    let rows = (0..300).map(|row| format!("{},{}\n", 2 - row % 3, 900 - row));
    let trace = "time,cost\n".to_owned() + &rows.collect::<String>();
    let json = figures(trace, "fixed-window 1000/s", &["--cost", "cost"]);
    assert_eq!(json["results"][0]["admitted_units"], 900 + 899 + 898);
}

#[test]
fn costs_of_zero_and_of_the_largest_size_are_decided() {
    let trace = format!("time,cost\n0,2\n0,2\n0,0\n0,{0}\n0,{0}\n", u64::MAX);
    for (policy, admitted, peak) in [
        ("leaky-bucket 2/s capacity=4", 3, json!(2)),
        ("unlimited", 5, json!(null)),
        ("closed", 1, json!(null)),
    ] {
        let result = &figures(&trace, policy, &["--cost", "cost"])["results"][0];
        assert_eq!(result["admitted"], admitted, "{policy}");
        assert_eq!(result["peak_units_per_period"], peak, "{policy}");
    }
}

#[test]
fn the_ten_keys_refused_most_are_listed_in_order() {
    let rows = (1..=13).map(|key| format!("0,k{key:02}\n").repeat(key.min(12)));
    let trace = "time,user\n".to_owned() + &rows.collect::<String>();
    let json = figures(&trace, "1/s", &["--key", "user"]);
    assert_eq!(json["keys"], 13);
    let listed = json["results"][0]["most_denied"].as_array().unwrap();
    assert_eq!(listed[0], json!({"key": "k12", "admitted": 1, "denied": 11}));
    let keys: Vec<_> = listed.iter().map(|entry| entry["key"].as_str().unwrap()).collect();
    assert_eq!(keys, ["k12", "k13", "k11", "k10", "k09", "k08", "k07", "k06", "k05", "k04"]);
    assert!(replay(trace, &["--policy", "1/s", "--key", "user"]).text().contains("k12"));
}

#[test]
fn no_key_is_forgotten_however_many_are_in_debt() {
    let rows = (0..60_000).map(|row| format!("{row},{}\n", row % 30_000));
    let trace = "time_ms,user\n".to_owned() + &rows.collect::<String>();
    let result = &figures(trace, "1/d", &["--key", "user"])["results"][0];
    assert_eq!([&result["admitted"], &result["denied"]], [30_000, 30_000]);
}

#[test]
fn a_keyed_replay_agrees_with_a_keyed_limiter() {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut rows: Vec<_> =
        (0..3_000).map(|_| (rng.u64(..20_000), rng.u8(..9), rng.u64(..4))).collect();
    rows.push((0, 0, 1));
    let lines = rows.iter().map(|(ms, key, cost)| format!("{ms},{key},{cost}\n"));
    let trace = "time_ms,key,cost\n".to_owned() + &lines.collect::<String>();
    rows.sort_by_key(|&(ms, ..)| ms);

    for policy in ["7/s burst=9", "leaky-bucket 7/s", "fixed-window 7/s", "sliding-window 7/s"] {
        let clock = ManualClock::new();
        let limiter = KeyedLimiter::<u8>::with_clock(policy.parse().unwrap(), 100, clock.clone());
        let limiter = limiter.unwrap();
        let max_wait = if policy.starts_with("leaky") { Duration::MAX } else { Duration::ZERO };
        let admitted = rows.iter().filter(|(ms, key, cost)| {
            clock.set(Duration::from_millis(*ms));
            limiter.key(key).reserve(*cost, max_wait).is_ok()
        });
        let json = figures(&trace, policy, &["--key", "key", "--cost", "cost"]);
        assert_eq!(json["results"][0]["admitted"], admitted.count(), "{policy}");
    }
}

#[test]
fn a_trace_of_decades_takes_a_period_of_a_millisecond() {
    let trace = "2001-01-01T00:00:00Z\n2001-01-01T00:00:00Z\n2025-01-01T00:00:00Z\n";
    for policy in
        ["1/ms", "fixed-window 1/ms", "sliding-window 1/ms", "leaky-bucket 1/ms capacity=1"]
    {
        assert_eq!(figures(trace, policy, &[])["results"][0]["admitted"], 2, "{policy}");
    }
}

#[test]
fn the_strict_window_and_the_calendar_go_by_the_traces_own_times() {
    let trace = "time\n2024-02-29T23:59:58Z\n2024-02-29T23:59:59Z\n2024-03-01T00:00:00Z\n\
                 2024-03-01T00:00:01Z\n2024-03-01T00:01:30Z\n2024-03-01T00:01:59Z\n2024-03-01T00:02:00Z\n";
    for (policy, admitted) in [
        ("rolling-window 2/min", 4),
        ("fixed-window 2/min", 5),
        ("fixed-window 2/min start=first", 4),
        ("fixed-window 2/min start=utc", 7),
        ("fixed-window 1/month", 2),
    ] {
        assert_eq!(figures(trace, policy, &[])["results"][0]["admitted"], admitted, "{policy}");
    }
}
