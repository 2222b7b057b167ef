//! Limits that apply together.

use serde_json::{Value, json};

use crate::{figures, replay};

const TRACE: &str =
    "time_s,user,in,out\n0,ann,50,10\n1,ann,30,20\n2,ann,5,5\n3,ann,1,1\n4,bob,20,10\n5,bob,1,0\n";

fn together(limits: &[&str], args: &[&str]) -> Value {
    let limits = limits.iter().flat_map(|limit| ["--limit", limit]);
    let args: Vec<_> = limits.chain(["--json"]).chain(args.iter().copied()).collect();
    replay(TRACE, &args).json()["results"].take()
}

#[test]
fn a_request_is_charged_to_all_limits_or_none_and_the_result_says_which_refused() {
    let results = together(&["fixed-window 2/h key=user", "fixed-window 100/h cost=in+out"], &[]);
    assert_eq!(results.as_array().unwrap().len(), 1);
    assert_eq!([&results[0]["admitted"], &results[0]["denied"]], [3, 3]);
    let each = |field: &str| json!([0, 1].map(|index| &results[0]["limits"][index][field]));
    assert_eq!((each("denied"), each("admitted_units")), (json!([1, 2]), json!([3, 100])));
}

#[test]
fn one_limit_is_a_policy_and_the_flags_are_its_defaults() {
    let flags = ["--key", "user", "--cost", "in + out"];
    for algorithm in ["token-bucket", "fixed-window", "sliding-window", "rolling-window"] {
        let policy = format!("{algorithm} 70/h");
        let (joint, alone) = (together(&[&policy], &flags), figures(TRACE, &policy, &flags));
        assert_eq!(alone["results"][0]["admitted_units"], 101);
        for field in ["admitted", "denied", "admitted_units", "most_denied"] {
            assert_eq!(joint[0][field], alone["results"][0][field], "{policy} {field}");
        }
    }
    assert_eq!(together(&["3/h key= cost="], &flags)[0]["admitted"], 3);
}

#[test]
fn a_bad_limit_is_named() {
    for (limit, message) in [
        ("5/min cost=in+lost", "no column `lost`"),
        ("5/min key=user key=in", "key="),
        ("5/min fair=lost", "no column `lost`"),
        ("5/min fair=", "needs the column"),
        ("5/min fair=user key=user", "not both"),
        ("fixed-window 5/min fair=user", "cannot be shared fairly"),
        ("5/fortnight cost=in", "`fortnight`"),
    ] {
        replay(TRACE, &["--limit", limit]).assert_fails_with(&[message]);
    }
}

/// For 20 s, one tenant makes 200 requests a second, and two others make one.
fn noisy_neighbour() -> String {
    let mut trace = String::from("time_ms,tenant\n");
    for millis in (0..20_000).step_by(5) {
        trace += &format!("{millis},noisy\n");
        if millis % 1_000 == 535 {
            trace += &format!("{millis},ann\n{millis},bob\n");
        }
    }
    trace
}

#[test]
fn a_limit_that_is_shared_fairly_shows_whom_that_spares() {
    let result =
        &replay(noisy_neighbour(), &["--limit", "20/s fair=Tenant", "--json"]).json()["results"][0];
    let limit = &result["limits"][0];
    let spared = |key| json!({"key": key, "requests": 20, "denied_without": 20, "denied": 0});
    assert_eq!(limit["fair"]["most_spared"], json!([spared("ann"), spared("bob")]));
    assert_eq!([&limit["fair"]["keys_spared"], &limit["fair"]["keys_held_back"]], [2, 1]);
    assert_eq!(
        [&limit["fair"]["most_held_back"][0]["key"], &result["most_denied"][0]["key"]],
        ["noisy"; 2]
    );
    // In order of arrival, the whole burst and 399 more pass.
    assert_eq!(limit["fair"]["denied_without"], 4_040 - 419);
    // The units are those of the total: its rate, and the half of its burst that a busy key may take.
    assert!((405..=415).contains(&limit["admitted_units"].as_u64().unwrap()), "{limit}");

    let shown =
        replay(noisy_neighbour(), &["--limit", "20/s fair=tenant", "--limit", "100/s key=tenant"]);
    assert!(
        shown.text().contains("refuses 2 keys less often and 1 key more often"),
        "{}",
        shown.text()
    );
}
