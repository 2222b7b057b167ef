//! The search for the lowest limit.

use std::fs;

use serde_json::Value;

use crate::{Ran, figures, run};

pub(crate) fn tune(trace: &str, args: &[&str]) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, trace).unwrap();
    run(&[&["tune", file.path().to_str().unwrap()], args].concat())
}

/// 600 requests in 10 minutes, of which one client sends half.
fn trace() -> String {
    let row = |at: u64| {
        format!("{},{}\n", at * at * 7_919 % 600_011, if at.is_multiple_of(2) { 0 } else { at % 7 })
    };
    (0..600).map(row).fold("time_ms,user\n".into(), |trace, row| trace + &row)
}

#[test]
fn each_answer_is_the_least_that_will_do_and_has_the_result_of_a_replay() {
    let trace = trace();
    let tuned = tune(&trace, &["--json", "--key", "user", "--refuse", "2%"]).json();
    let answers = tuned["results"].as_array().unwrap();
    assert_eq!((answers.len(), &tuned["allowed_denied"]), (5, &12.into()));
    for answer in answers {
        let (template, value) =
            (answer["template"].as_str().unwrap(), answer["value"].as_u64().unwrap());
        let at = |value: u64| -> Value {
            figures(&trace, &template.replace('?', &value.to_string()), &["--key", "user"])["results"][0].take()
        };
        for (field, replayed) in at(value).as_object().unwrap() {
            assert_eq!(&answer[field], replayed, "{template} {field}");
        }
        assert!(
            answer["denied"].as_u64() <= Some(12) && at(value - 1)["denied"].as_u64() > Some(12)
        );
    }
}

#[test]
fn it_shows_the_neighbours_and_who_is_refused() {
    let trace = "time_s,user\n".to_owned() + &"0,ann\n".repeat(20) + &"0,bob\n".repeat(5);
    let ran = tune(&trace, &["--key", "user", "--refuse", "8 %", "--policy", "1/min burst=?"]);
    let lowest = ran.text().lines().find(|line| line.trim_start().starts_with("lowest")).unwrap();
    assert!(lowest.contains("burst=18"), "{lowest}");
    assert!(
        ["burst=17", "burst=19", "ann"].iter().all(|part| ran.text().contains(part)),
        "{}",
        ran.text()
    );
}

#[test]
fn a_limit_that_is_lower_than_halving_finds_is_found_and_the_rise_is_named() {
    // From 20 on the large request fits, and leaves too little for the small ones.
    let trace = "time_s,size\n0,20\n".to_owned() + &"1,1\n".repeat(18);
    let args = ["--json", "--cost", "size", "--refuse", "6%", "--policy", "fixed-window ?/min"];
    let ran = tune(&trace, &args);
    let answer = &ran.json()["results"][0];
    assert!(answer["value"] == 18 && answer["steady"] == false, "{answer}");
    assert!(ran.stderr.contains("19 refuses 1, but 20 refuses 18"), "{}", ran.stderr);
}

#[test]
fn an_algorithm_that_cannot_serve_costs_the_others_nothing() {
    let (trace, args) = ("time_s,size\n0,700000\n0,700000\n", ["--cost", "size"]);
    let json = tune(trace, &[&args[..], &["--json"]].concat()).json();
    let values: Vec<_> =
        json["results"].as_array().unwrap().iter().map(|it| &it["value"]).collect();
    assert_eq!(values, [1_400_000; 4]);
    assert_eq!(json["unanswered"][0]["template"], "sliding-window ?/s");
    let ran = tune(trace, &args);
    let line = ran.text().lines().find(|line| line.contains("sliding-window")).unwrap();
    assert!(line.contains("no answer") && line.contains("none above 1,000,000"), "{line}");
}

#[test]
fn a_question_without_an_answer_says_why() {
    let trace = "time_s\n".to_owned() + &"0\n".repeat(9);
    for (args, message) in [
        (["--policy", "5/min"], "no `?`"),
        (["--policy", "5/?min"], "in the period"),
        (["--policy", "fixed-window 5/d start=2026-01-0?"], "its start"),
        (["--policy", "?/min burst=2"], "the best is 7"),
        (["--refuse", "0.5"], "write it with `%`"),
        (["--refuse", "101%"], "from 0% to 100%"),
    ] {
        tune(&trace, &args).assert_fails_with(&[message]);
    }
}
