//! Windows whose edges are dates.

use crate::{figures, replay, run, tune::tune};

/// Each policy without its count, and the last second of one of its windows and the first of the next.
const EDGES: [(&str, &str, &str); 3] = [
    ("month start=2026-01-31", "2026-02-27T23:59:59Z", "2026-02-28T00:00:00Z"),
    ("d start=2026-01-01T00:00+01:00", "2026-03-14T22:59:59Z", "2026-03-14T23:00:00Z"),
    ("week start=utc", "2026-03-15T23:59:59Z", "2026-03-16T00:00:00Z"),
];

#[test]
fn replay_and_tune_take_the_edge_from_the_traces_dates() {
    for (window, before, after) in EDGES {
        let trace = format!("time,user\n{}", format!("{before},ann\n{after},ann\n").repeat(3));
        let policy = format!("fixed-window 2/{window}");
        assert_eq!(figures(&trace, &policy, &[])["results"][0]["admitted"], 4, "{policy}");
        let start = window.split_once(' ').unwrap().1;
        assert!(replay(&trace, &["--policy", &policy]).text().contains(start), "{policy}");

        let limits = [format!("{policy} key=user"), format!("fixed-window 2/{window}, key=")];
        let joint = replay(&trace, &["--json", "--limit", &limits[0], "--limit", &limits[1]]);
        assert_eq!(joint.json()["results"][0]["admitted"], 4, "{policy}");

        let template = format!("fixed-window ?/{window}");
        let tuned = tune(&trace, &["--json", "--refuse", "0%", "--policy", &template]).json();
        assert_eq!(tuned["results"][0]["policy"], format!("fixed-window 3/{window}"));
    }
}

#[test]
fn the_simulated_burst_meets_the_edge() {
    for (window, ..) in EDGES {
        let policy = format!("fixed-window 70/{window}");
        let json =
            run(&["simulate", "--json", "--traffic", "edge-burst", "--policy", &policy]).json();
        assert_eq!(json["results"][0]["peak_units_per_period"], 140, "{policy}");
    }
}
