//! Server logs, as operators have them.

use std::fs;

use serde_json::{Value, json};

use crate::{figures, replay};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/logs");
const COMBINED: &str =
    r#"203.0.113.7 - - [14/Mar/2026:21:05:07 +0000] "GET /a?b=c HTTP/1.1" 200 512 "-" "curl/8""#;

/// What the output says of the format, and of the time and the key of the first request.
#[track_caller]
fn assert_reads(log: &str, key: &str, format: &str, value: &str) {
    let ran = replay(format!("{log}\n{log}\n"), &["--policy", "1/h", "--key", key]);
    let text = ran.text();
    assert!(text.contains(format), "{log}\n{text}");
    assert!(text.contains("2026-03-14") && text.contains("21:05:07"), "{log}\n{text}");
    assert!(text.contains(&format!("key `{value}`")), "{log}\n{text}");
}

#[test]
fn every_sample_is_the_same_trace() {
    let read = |entry: fs::DirEntry| {
        (entry.file_name(), figures(fs::read(entry.path()).unwrap(), "2/h", &["--key", "client"]))
    };
    let all: Vec<(_, Value)> = fs::read_dir(SAMPLES).unwrap().flatten().map(read).collect();
    assert_eq!(all.len(), 25);
    let first = &all[0].1;
    assert_eq!([&first["requests"], &first["keys"], &first["results"][0]["admitted"]], [6, 2, 4]);
    assert_eq!(first["span_ns"], 5_000_000_000u64);
    assert_eq!(first["results"][0]["most_denied"][0]["key"], "203.0.113.7");
    for (name, figures) in &all {
        assert_eq!(figures, first, "{name:?}");
    }
}

fn sample(name: &str) -> String {
    fs::read_to_string(format!("{SAMPLES}/{name}")).unwrap()
}

#[test]
fn each_column_of_a_sample_is_in_its_place() {
    for (name, key, format, value) in [
        ("s3.log", "user", "an S3 access log", "arn:aws:iam::000000000000:user/u203.0.113.7"),
        ("s3.log", "bytes", "an S3 access log", "512"),
        ("zeek.log", "id.resp_h", "a Zeek log", "10.0.0.5"),
        ("zeek.log", "path", "a Zeek log", "/item/0"),
        ("w3c-quoted.log", "agent", "a W3C", "Mozilla/5.0 (X11; Linux)"),
        ("haproxy.log", "path", "HAProxy", "/item/0"),
        ("squid.log", "status", "a Squid log", "200"),
        ("ltsv.log", "path", "LTSV", "/item/0"),
        ("ltsv.log", "bytes", "LTSV", "512"),
        ("uwsgi.log", "path", "a uWSGI log", "/item/0"),
        ("uwsgi.log", "status", "a uWSGI log", "200"),
        ("apache-ssl-request.log", "bytes", "ssl_request", "512"),
        ("traefik.json", "path", "`StartUTC`", "/item/0"),
        ("cloudflare.json", "path", "`EdgeStartTimestamp`", "/item/0"),
    ] {
        assert_reads(&sample(name), key, format, value);
    }
    let users = figures(sample("s3.log"), "2/h", &["--key", "user"]);
    assert_eq!([&users["requests"], &users["keys"], &users["results"][0]["admitted"]], [6, 2, 4]);
}

#[test]
fn a_header_keeps_values_with_spaces_in_their_columns() {
    let zeek = "#fields\tts\tuser_agent\tid.orig_h\n1773522307.0\tcurl 8 (x)\t203.0.113.7\n#close";
    assert_reads(zeek, "client", "Zeek", "203.0.113.7");
    assert_reads(&zeek.replace('\t', ","), "client", "Zeek", "203.0.113.7");
    let w3c = "#Fields: date time cs(User-Agent) c-ip\n2026-03-14 21:05:07";
    assert_reads(&format!(r#"{w3c} "a ""b c"" d" 203.0.113.7"#), "client", "W3C", "203.0.113.7");
    replay(format!("{w3c} curl 10.0.0.1\n{w3c} my agent 10.0.0.1\n"), &["--policy", "1/s"])
        .assert_fails_with(&["line 4", "5 fields where the header names 4"]);
    // Both parts of a file count, whatever the order of their fields.
    let log =
        format!("{w3c} curl 10.0.0.1\n#Fields: c-ip date time\n10.0.0.1 2026-03-14 21:05:08\n");
    let both = figures(log, "1/h", &["--key", "client"]);
    assert_eq!([&both["requests"], &both["keys"]], [2, 1]);
}

#[test]
fn lines_that_are_no_request_are_left_out_and_counted() {
    let in_docker = |log: String| -> String {
        let wrap = |line| format!("{}\n", json!({"log": line, "time": "2026-03-14T22:00:00Z"}));
        log.lines().map(wrap).collect()
    };
    let handshake = "Mar 14 21:05:07 lb1 haproxy[77]: 10.0.0.9:1 [14/Mar/2026:21:05:07.000] web/1: SSL handshake failure\n";
    let expiry = "0a shop [14/Mar/2026:21:00:00 +0000] - AmazonS3 R1 S3.EXPIRE.OBJECT item \"-\" - - - 9 - - \"-\" \"-\" -\n";
    let error = r#"{"ts":1773522307,"logger":"http.log.error","request":{"remote_ip":"10.0.0.9"}}"#;
    let start = r#"{"level":"info","msg":"Starting provider","time":"2026-03-14T21:00:00Z"}"#;
    for (log, note) in [
        (sample("caddy-mixed.log"), "3 lines"),
        (in_docker(sample("caddy-mixed.log")), "3 lines"),
        (format!("{}{error}\n", sample("caddy-mixed.log")), "4 lines"),
        (sample("haproxy-notices.log"), "2 lines"),
        (sample("haproxy-notices.log") + handshake, "3 lines"),
        (format!("*** Starting uWSGI ***\n{}", sample("uwsgi.log")), "1 line"),
        (format!("{expiry}{}", sample("s3.log")), "1 line"),
        (format!("{start}\n{}", sample("traefik.json")), "1 line"),
    ] {
        for key in [&[][..], &["--key", "client"]] {
            let ran = replay(&log, &[&["--json", "--policy", "2/h"], key].concat());
            assert_eq!([&ran.json()["requests"], &ran.json()["span_ns"]], [6, 5_000_000_000u64]);
            let note = format!("{note} with no request, starting with line 1");
            assert!(ran.stderr.contains(&note), "{log}{}", ran.stderr);
        }
    }
    // A damaged request, or one in another format, is no notice.
    for line in ["10.0.0.9:1 [14/Mar/2026:21:05:07.000] web app/s1 0/0", COMBINED] {
        let log = format!("{}Mar 14 21:05:13 lb1 haproxy[77]: {line}\n", sample("haproxy.log"));
        replay(log, &["--policy", "1/s"]).assert_fails_with(&["line 7", "log format"]);
    }
}

#[test]
fn a_time_that_is_the_responses_end_gives_way_to_the_requests_start() {
    let squid = "1773522327.000  20000 203.0.113.7 TCP_MISS/200 5 GET http://a/ - HIER_NONE/- -";
    assert_reads(squid, "client", "less `elapsed`", "203.0.113.7");
    let caddy = |duration: &str| {
        let request = r#""logger":"http.log.access.log0","request":{"remote_ip":"203.0.113.7"}"#;
        format!(r#"{{"ts":1773522327.5,"duration":{duration},{request}}}"#) + "\n"
    };
    assert_reads(&caddy("20.5"), "client", "less `duration`", "203.0.113.7");
    for other_unit in ["20500", r#""20.5s""#] {
        replay(caddy(other_unit), &["--policy", "1/s"]).assert_fails_with(&["duration", "--time"]);
        assert_eq!(figures(caddy(other_unit), "1/s", &["--time", "ts"])["requests"], 1);
    }
}

#[test]
fn where_several_columns_may_be_meant_it_asks() {
    let times = "time,start_time\n2026-03-14T21:05:27Z,2026-03-14T21:05:07Z\n";
    replay(times, &["--policy", "1/s"]).assert_fails_with(&["--time", "`time`, `start_time`"]);
    let peers = r#"{"ts":1773522307,"to":{"ip":"10.0.0.5"},"from":{"ip":"203.0.113.7"}}"#;
    replay(peers, &["--policy", "1/s", "--key", "client"])
        .assert_fails_with(&["`to.ip`, `from.ip`"]);
}

#[test]
fn the_client_is_found_in_each_formats_variations() {
    let rest = COMBINED.split_once('[').unwrap().1;
    for (who, client) in [
        ("2001:db8::7 - -", "2001:db8::7"),
        ("[2001:db8::7]:443 - -", "2001:db8::7"),
        ("::ffff:203.0.113.7 - -", "203.0.113.7"),
        ("host.example.org - ann", "host.example.org"),
        ("shop.example:443 203.0.113.7 - -", "203.0.113.7"),
        ("203.0.113.7 - Ann van Dam", "203.0.113.7"),
        ("198.51.100.1, 198.51.100.2 203.0.113.7 - -", "203.0.113.7"),
    ] {
        assert_reads(&format!("{who} [{rest}"), "client", "an access log", client);
    }
    for (format, log) in [
        (
            "HAProxy",
            r#"2001:db8::7:40001 [14/Mar/2026:21:05:07.120] web~ app/<NOSRV> -1/-1/-1/-1/+4 503 +212 - - SC-- 1/1/0/0/0 0/0 {shop.example|x} {} "GET / HTTP/1.1""#,
        ),
        (
            "HAProxy",
            "2001:db8::7:40001 [14/Mar/2026:21:05:07.120] db pg/s1 0/0/5007 212 -- 0/0/0/0/3 0/0",
        ),
        (
            "Envoy",
            r#"[2026-03-14T21:05:07.000Z] "GET / HTTP/2" 503 UH,URX 0 19 4 - "198.51.100.1,2001:db8::7" "a \"b\"" "id" "shop" "-""#,
        ),
        (
            "Istio",
            r#"[2026-03-14T21:05:07.000Z] "- - -" 0 - - - "-" 9 19 4 - "-" "-" "-" "-" "10.0.0.5:80" inbound|80|| 127.0.0.6:1 10.0.0.5:80 [2001:db8::7]:40001 - -"#,
        ),
        (
            "AWS",
            r#"2026-03-14T21:05:07.000000Z shop 2001:db8::7:40001 - -1 -1 -1 503 - 0 0 "GET http://shop:80/ HTTP/1.1" "curl/8" - -"#,
        ),
        (
            "AWS",
            r#"h2 2026-03-14T21:09:00.000000Z app/shop/01 2001:db8::7:40001 10.0.0.5:80 0.0 0.1 0.0 200 200 9 9 "GET https://shop:443/ HTTP/2.0" "curl/8" ECDHE TLSv1.2 arn:aws:tg "Root=1" "shop" "arn:aws:acm" 1 2026-03-14T21:05:07.000000Z "forward" "-" "-""#,
        ),
        (
            "logfmt",
            r#"ts=2026-03-14T21:05:07Z msg="a client=b \"c\"" cached remote_addr=[2001:db8::7]:1"#,
        ),
        ("JSON", r#"{"ts":"2026-03-14T21:05:07Z","request":{"remote_ip":"2001:db8::7"}}"#),
        ("W3C", "#Fields: date time c-ip cs(User-Agent)\n2026-03-14\t21:05:07\t2001:db8::7\tcurl"),
    ] {
        assert_reads(log, "client", format, "2001:db8::7");
    }
}

#[test]
fn what_is_wrapped_around_a_line_comes_off() {
    for prefix in [
        "Mar  4 01:00:00 web1 nginx: ",
        "<190>Mar 14 01:00:00 web1 nginx[8]: ",
        "2020-01-01T01:00:00.123456+01:00 web1 nginx[8]: ",
        "<190>1 2020-01-01T01:00:00Z web1 nginx 8 - - ",
        "2020-01-01T01:00:00.123456789Z stderr F ",
        "[pod/web-5d9/nginx] 2020-01-01T01:00:00.123Z ",
        "web-1  | ",
        "/var/log/nginx/access.log.1:",
        "access.log:12:",
        "syslog.1:Mar 14 01:00:00 web1 nginx[8]: ",
    ] {
        assert_reads(&format!("{prefix}{COMBINED}"), "client", "an access log", "203.0.113.7");
    }
    let journal = json!({"__REALTIME_TIMESTAMP": "1577840400000000", "MESSAGE": COMBINED});
    assert_reads(&journal.to_string(), "client", "`MESSAGE`", "203.0.113.7");
}

#[test]
fn wrapped_lines_that_have_run_together_are_refused() {
    let line = json!({"log": COMBINED, "stream": "stdout"});
    replay(format!("{line}\n{line}\n{line}{line}\n"), &["--policy", "1/s"])
        .assert_fails_with(&["line 3"]);
}

#[test]
fn a_forwarded_address_can_be_the_key() {
    let forwarded = format!(r#"{COMBINED} "198.51.100.1:4711, 10.0.0.1""#);
    assert_reads(&forwarded, "forwarded", "an access log", "198.51.100.1");
    assert_reads(&forwarded, "path", "an access log", "/a");
    let args = ["--json", "--policy", "1/h", "--key", "forwarded"];
    let ran = replay(format!("{forwarded}\n{COMBINED} \"-\"\n"), &args);
    assert_eq!(ran.json()["keys"], 2);
    assert!(ran.stderr.contains("1 request had no forwarded address"), "{}", ran.stderr);
    assert!(ran.stderr.contains("Read as an access log"), "{}", ran.stderr);
}

#[test]
fn a_client_that_is_none_stops_the_run() {
    let args = ["--policy", "1/h", "--key", "client"];
    for (client, message) in
        [("12345", "`12345` is not an address"), ("a/b", "`a/b`"), ("-", "no request has a client")]
    {
        let log = COMBINED.replace("203.0.113.7", client) + "\n";
        replay(log, &args).assert_fails_with(&[message]);
    }
}

#[test]
fn a_pattern_reads_a_format_of_ones_own() {
    let log = "2026-03-14 21:05:07|acme|7 units\n2026-03-14 21:05:08|acme|4 units\n";
    let args = ["--pattern", "$time|$tenant|$size units", "--key", "tenant", "--cost", "size"];
    let own = figures(log, "10/h", &args);
    assert_eq!([&own["keys"], &own["results"][0]["admitted_units"]], [1, 7]);

    let nginx = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent"#;
    let log = format!("web-1  | {COMBINED}\n").repeat(3);
    let args = ["--key", "client", "--cost", "bytes"];
    let given = figures(&log, "1024/h", &[&args[..], &["--pattern", nginx]].concat());
    assert_eq!(
        (&given["results"][0]["denied"], &given),
        (&json!(1), &figures(&log, "1024/h", &args))
    );

    for (pattern, message) in [
        (r"(?P<time>\S+)", "no regular expression"),
        ("$time$client", "nothing between them"),
        ("${time", "not closed"),
        ("$time;$client", "pattern"),
    ] {
        replay(&log, &["--policy", "1/s", "--pattern", pattern]).assert_fails_with(&[message]);
    }
}

#[test]
fn whole_seconds_are_named_where_they_decide_the_result() {
    let trace = |per_second: u32, fraction: &str| -> String {
        let line = |index| format!("{}{fraction}\n", 1_710_450_000 + index / per_second);
        (0..1_000).map(line).collect()
    };
    let warns = |trace: String, policy| {
        let ran = replay(trace, &["--json", "--policy", policy]);
        assert_eq!(ran.json()["requests"], 1_000);
        ran.stderr.contains("whole seconds")
    };
    assert!(warns(trace(10, ""), "50/s burst=5"));
    assert!(!warns(trace(10, ""), "100/min"));
    assert!(!warns(trace(10, ".5"), "50/s burst=5"));
    assert!(!warns(trace(2, ""), "50/s burst=5"));
}
