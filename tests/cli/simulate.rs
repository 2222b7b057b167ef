//! The built-in traffic shows each algorithm's price.

use serde_json::Value;

use crate::run;

fn result<'a>(json: &'a Value, traffic: &str, algorithm: &str) -> &'a Value {
    let matches = |result: &&Value| {
        result["traffic"] == traffic && result["policy"].as_str().unwrap().starts_with(algorithm)
    };
    json["results"].as_array().unwrap().iter().find(matches).unwrap()
}

#[test]
fn the_defaults_show_what_each_algorithm_costs() {
    let json = run(&["simulate", "--json"]).json();
    assert_eq!(json["results"].as_array().unwrap().len(), 5 * 4);
    assert_eq!(result(&json, "steady-overload", "fixed")["admitted"], 1_000);
    assert_eq!(result(&json, "edge-burst", "fixed")["peak_units_per_period"], 200);

    // The last request comes just before a tenth of the second window has passed.
    let sliding = result(&json, "edge-burst", "sliding");
    assert_eq!([&sliding["admitted"], &sliding["exact_log_admitted"]], [110, 100]);

    // A full queue has 99 ahead of the newcomer, 10 ms apart.
    let leaky = result(&json, "steady-overload", "leaky");
    assert_eq!([&leaky["peak_units_per_period"], &leaky["delay_max_ns"]], [100, 990_000_000]);

    let refused = result(&json, "noisy-client", "token")["most_denied"].as_array().unwrap();
    assert_eq!((refused.len(), refused[0]["key"].as_str()), (1, Some("noisy")));

    let ran = run(&["simulate"]);
    for finding in ["2.00 times its limit", "by up to 990 ms", "admits 100: an error of +10.0%"] {
        assert!(ran.text().contains(finding), "{finding}");
    }
}

#[test]
fn the_seed_alone_decides_the_random_traffic() {
    let poisson = |args: &[&str]| {
        result(&run(&[&["simulate", "--json"], args].concat()).json(), "poisson", "fixed").clone()
    };
    assert_eq!(poisson(&["--seed", "5"]), poisson(&["--seed", "5", "--traffic", "poisson"]));
    assert_ne!(poisson(&["--seed", "5"]), poisson(&["--seed", "6"]));
}

#[test]
fn the_traffic_is_scaled_to_the_policy() {
    for (policy, peak) in [("fixed-window 7/min", 14), ("fixed-window 2/366d", 4)] {
        let json = run(&["simulate", "--json", "--policy", policy]).json();
        assert_eq!(result(&json, "edge-burst", "fixed")["peak_units_per_period"], peak);
    }
}
