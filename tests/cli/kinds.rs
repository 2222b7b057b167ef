//! Files that mix requests with other kinds of line, and `--where`.

use std::fs;

use serde_json::json;

use crate::{Ran, replay, run};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/mixed");
const BY_CLIENT: &[&str] = &["--key", "client"];
const CALLS: &str = "\
time,method,status,tenant
1767225600,GET,200,acme
1767225601,GET,404,
1767225602,POST,200,acme
1767225603,PUT,500,a=b
";

fn sample(name: &str) -> String {
    fs::read_to_string(format!("{SAMPLES}/{name}")).unwrap()
}

fn replayed(log: &str, args: &[&str]) -> Ran {
    replay(log, &[&["--json", "--policy", "1/h"], args].concat())
}

/// The log has so many requests, and gets no warning.
#[track_caller]
fn assert_counts(log: &str, args: &[&str], requests: u64) -> Ran {
    let ran = replayed(log, args);
    assert_eq!(ran.json()["requests"], requests, "{}", ran.stderr);
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    ran
}

/// The log gets a warning that suggests `condition`, which leaves so many requests.
#[track_caller]
fn assert_suggests(log: &str, condition: &str, requests: u64) {
    let warning = replayed(log, &[]).stderr;
    assert!(warning.contains("seems to mix kinds of line"), "{warning}");
    assert!(warning.contains(&format!("pass --where {condition}\n")), "{warning}");
    assert_counts(log, &["--where", condition.trim_matches('\'')], requests);
}

#[test]
fn a_load_test_counts_each_request_once() {
    for name in ["k6.csv", "gatling.log"] {
        let ran = assert_counts(&sample(name), &[], 2);
        assert_eq!(ran.json()["span_ns"], 1_000_000_000);
        assert!(ran.stderr.contains("lines with no request"), "{}", ran.stderr);
    }
    let point = |metric| {
        let data = json!({"time": "2026-01-01T00:00:00Z", "value": 1});
        json!({"type": "Point", "metric": metric, "data": data})
    };
    let declaration = json!({"type": "Metric", "metric": "http_reqs", "data": {"type": "counter"}});
    assert_counts(&format!("{declaration}\n{}\n{}\n", point("http_reqs"), point("vus")), &[], 1);

    let failure = "REQUEST\tmy group\tlog in\t1767225602200\t1767225602250\tKO\tfound 500\n";
    let gatling = sample("gatling.log") + failure;
    assert_eq!(assert_counts(&gatling, &["--key", "name"], 3).json()["keys"], 2);
    assert_counts(&gatling.replace("REQUEST\t", "REQUEST\t7\t"), &["--key", "user"], 3);
}

#[test]
fn tabs_keep_a_value_with_spaces_in_its_column() {
    let log = sample("cloudfront.log");
    assert_counts(&log, BY_CLIENT, 3);
    assert_counts(&log, &["--where", "forwarded=198.51.100.1", "--where", "status=200"], 1);
    let spaced = "#Fields: date time c-ip\n2026-01-01 00:00:03 192.0.2.1\n";
    assert_counts(&format!("{log}{spaced}{log}"), BY_CLIENT, 7);
    // A space does not make up for a missing field.
    replayed(&format!("{log}2026-01-01\t00:00:03\t192.0.2.1\ta b\t200\n"), &[])
        .assert_fails_with(&["line 6", "5 fields"]);
}

#[test]
fn a_time_before_the_pairs_is_used_where_they_have_none() {
    let heroku = sample("heroku.log");
    assert_eq!(assert_counts(&heroku, BY_CLIENT, 3).json()["keys"], 2);
    let more = r#"2026-01-01T00:00:03+00:00 app[web.1]: 10.0.0.1 - - [01/Jan/2026:00:00:03 +0000] "GET / HTTP/1.1" 200 5
2026-01-01T00:00:03+00:00 app[web.1]: method=GET path=/a status=200
2026-01-01T00:00:03+00:00 heroku[web.1]: State changed from up to crashed
2026-01-01T00:00:04+00:00 heroku[router]: at=error code=H10 desc="App crashed" method=GET path="/" host=shop.example request_id=1 fwd="10.0.0.1, 192.0.2.2" dyno= connect= service= status=503 bytes= protocol=https
"#;
    assert_eq!(assert_counts(&format!("{more}{heroku}"), BY_CLIENT, 4).json()["keys"], 2);
    let drain = heroku.replace("2026-", "200 <158>1 2026-");
    assert_counts(&drain.replace("heroku[router]:", "host heroku router -"), BY_CLIENT, 3);

    let other = heroku.replace("heroku[router]:", "web1 shop[7]:").replace("fwd", "ip");
    let figures = assert_counts(&other, BY_CLIENT, 3).json();
    assert_eq!([&figures["keys"], &figures["span_ns"]], [2, 2_000_000_000]);
    let own_time = other.replace("at=info", "time=2026-01-01T00:00:00Z");
    assert_eq!(assert_counts(&own_time, BY_CLIENT, 3).json()["span_ns"], 0);
}

#[test]
fn the_likely_columns_are_read_or_named_first() {
    let kong = sample("kong.json");
    let figures = assert_counts(&kong, &["--key", "client", "--where", "status=200"], 3).json();
    assert_eq!([&figures["keys"], &figures["span_ns"]], [2, 2_000_000_000]);
    replayed(&kong.replace("kong", "gateway"), &[])
        .assert_fails_with(&["one of `started_at`, `service.created_at`"]);
    replayed(&kong, &["--key", "started"]).assert_fails_with(&["the columns are `started_at`"]);
}

#[test]
fn requests_are_found_after_many_messages() {
    let other = |name: &str| fs::read_to_string(format!("{SAMPLES}/../logs/{name}")).unwrap();
    let caddy = r#"{"level":"info","ts":1773522300.5,"logger":"tls","msg":"cleaned"}"#;
    let traefik = r#"{"level":"info","msg":"Starting provider","time":"2026-03-14T21:00:00Z"}"#;
    for (message, log, requests) in [
        (caddy, other("caddy-mixed.log"), 6),
        (traefik, other("traefik.json"), 6),
        ("Mar 14 21:05:07 lb1 haproxy[77]: Proxy web started.", other("haproxy.log"), 6),
        ("spawned uWSGI worker 1 (pid: 8, cores: 1)", other("uwsgi.log"), 6),
        ("USER\tSim\tSTART\t1767225600100", sample("gatling.log"), 2),
        ("2026-01-01T00:00:00+00:00 app[web.1]: a=1 b=2", sample("heroku.log"), 3),
    ] {
        for count in [63, 64, 1_000] {
            let log = format!("{message}\n").repeat(count) + &log;
            assert_counts(&log, &[], requests);
            if requests > 2 {
                assert_counts(&log, BY_CLIENT, requests);
            }
        }
    }
    let late = format!("{traefik}\n").repeat(100) + &sample("workhorse.json");
    assert_counts(&late, &["--where", "msg=access", "--key", "client"], 3);
    assert_suggests(&late, "msg=access", 3);

    let messages = format!("{caddy}\n{}\n", caddy.replace("cleaned", "renewed"));
    assert!(replayed(&messages, &[]).stderr.contains("seem to be messages"));
    // The search for a request has an end, and the result then comes with a warning.
    let too_late = format!("{caddy}\n").repeat(100_064) + &other("caddy-mixed.log");
    assert!(replayed(&too_late, &[]).stderr.contains("seem to be messages"));
}

#[test]
fn a_mixture_gets_a_warning_with_a_condition_that_fits() {
    let workhorse = sample("workhorse.json");
    assert_suggests(&workhorse, "msg=access", 3);
    assert_suggests(&workhorse.replace("access", "all done"), "'msg=all done'", 3);
    assert_suggests(&workhorse.replacen("access", "other", 1), "'remote_ip!='", 3);
    // The log's text never becomes part of a command.
    assert_suggests(&workhorse.replace("access", "'$(x)'"), "'remote_ip!='", 3);
    assert_suggests(&sample("k6.csv").replace("metric_value", "v"), "metric_name=http_reqs", 2);
    let pairs = "ts=1767225600 event=start id=1\nts=1767225601 event=end id=1\n";
    assert_suggests(pairs, "event=start", 1);
    let rows = "open,1767225600\nrequest,a,1767225601\nrequest,b,1767225602\nnote,1767225603,c,d\n";
    assert_counts(rows, &["--where", "1=request"], 2);
}

#[test]
fn requests_of_several_types_are_no_mixture() {
    let log = "time,type,client\n1767225600,chat,a\n1767225601,chat,\n1767225602,embed,b\n";
    assert_counts(log, &[], 3);
}

#[test]
fn values_of_one_column_are_alternatives_and_every_column_must_match() {
    for (conditions, requests) in [
        (&["method=GET"][..], 2),
        (&["method=GET", "METHOD=POST"], 3),
        (&["method=GET", "2=POST", "status=200"], 2),
        (&["status!=404", "status!=500"], 2),
        (&["tenant="], 1),
        (&["tenant!="], 3),
        (&["tenant=a=b"], 1),
    ] {
        let args: Vec<_> = conditions.iter().flat_map(|it| ["--where", it]).collect();
        let ran = assert_counts(CALLS, &args, requests);
        assert!(ran.stderr.contains(&format!("skipped {} line", 4 - requests)), "{}", ran.stderr);
    }
    assert_counts(&sample("k6.csv"), &["--where", "metric_name=http_req_failed"], 2);
    // A line that is left out needs no time.
    assert_counts(&format!("{CALLS}total,,,\n"), &["--where", "method!="], 4);
    let line = r#"192.0.2.1 - - [14/Mar/2026:21:05:07 +0000] "GET / HTTP/1.1" 200 5 "-""#;
    assert_counts(&format!("{line} \"curl\"\n{line} \"bot\"\n"), &["--where", "agent=bot"], 1);
}

#[test]
fn tune_takes_a_condition_too() {
    let file = format!("{SAMPLES}/workhorse.json");
    assert_eq!(run(&["tune", &file, "--json", "--where", "msg=access"]).json()["requests"], 3);
}

#[test]
fn a_bad_condition_is_named() {
    for (condition, message) in [
        ("method", &["COLUMN=VALUE"][..]),
        ("!=GET", &["names no column"]),
        ("verb=GET", &["--where verb=GET", "no column `verb`", "`method`"]),
        ("method=get", &["no request matches --where", "4 lines", "its `method` is `GET`"]),
    ] {
        replayed(CALLS, &["--where", condition]).assert_fails_with(message);
    }
}

#[test]
fn a_value_that_is_left_out_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    let log = CALLS.replace("PUT", "<script>\u{1b}[2J");
    let args = ["--policy", "1/h", "--where", "method=GET", "--where", "method=POST", "--report"];
    let ran = replay(log, &[&args[..], &[page.to_str().unwrap()]].concat());
    assert!(ran.text().contains(r"<script>\u{1b}[2J"), "{}", ran.stdout);
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script>"));
}
