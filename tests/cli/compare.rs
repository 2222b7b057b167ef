//! `compare` on real threads. Nothing here depends on how fast they are.

use std::collections::HashSet;

use crate::run;

#[test]
fn every_limiter_is_measured_and_admits_no_more_than_allowed() {
    let ran = run(&["compare", "--json", "--threads", "3", "--duration-ms", "600"]);
    let json = ran.json();
    assert_eq!(ran.stderr.contains("--release"), json["debug_build"] == true);

    let mut measured = HashSet::new();
    for result in json["results"].as_array().unwrap() {
        let number = |field: &str| result[field].as_u64().unwrap();
        assert!((1..=number("allowed")).contains(&number("admitted")), "{result}");
        assert!(number("decisions_per_s") > 0);
        assert!(["latency_p50_ns", "latency_p99_ns", "latency_p999_ns"].map(number).is_sorted());
        let algorithm = result["policy"].as_str().unwrap().split(' ').next();
        measured.insert((algorithm, result["limiter"].as_str(), number("threads")));
    }
    assert_eq!(measured.len(), 5 * 5 * 3);
}

#[test]
fn the_answer_fits_one_screen_and_a_flag_gives_the_rest() {
    let args = ["compare", "--threads", "5", "--duration-ms", "30"];
    let ran = run(&args);
    let lines: Vec<_> = ran.text().lines().collect();
    assert!(lines.len() <= 40 && lines.iter().all(|line| line.len() <= 90), "{}", ran.text());
    for (algorithm, edge) in [
        ("token", "119"),
        ("leaky", "100"),
        ("fixed", "200"),
        ("sliding", "110"),
        ("rolling", "100"),
    ] {
        let row = lines.iter().find(|line| line.trim_start().starts_with(algorithm)).unwrap();
        // Three costs follow it, each with its unit.
        assert_eq!(row.split_whitespace().nth_back(6), Some(edge), "{row}");
    }
    let threads = lines.iter().filter_map(|line| line.split_whitespace().next()?.parse().ok());
    assert_eq!(threads.collect::<Vec<u16>>(), [1, 5]);
    assert!(ran.text().contains("100,000 clients"));
    assert!(ran.text().contains("cargo bench -p benches --bench governor"));

    let all = run(&[&args[..], &["--all"]].concat());
    assert_eq!(all.text().matches(" private ").count(), 3 * 5 * 4);
    let among_clients = all.text().split("Among 100,000 clients").nth(1).unwrap();
    assert_eq!(among_clients.matches(" clients ").count(), 5 * 4);
    assert!(
        all.text().contains("Which to pick") && all.text().contains("token-bucket 10000000/ms")
    );
}
