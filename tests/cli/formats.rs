//! One trace, saved in many ways.

use serde_json::Value;

use crate::{figures, gzip, replay};

const POLICY: &str = "1000/s burst=1500";
const COLUMNS: [&str; 4] = ["--key", "client", "--cost", "bytes"];
const CLEAN: &str = "\
time,client,bytes
2024-03-14T23:59:58Z,zoë,1500
2024-03-14T23:59:58Z,bob,20
2024-03-14T23:59:59Z,zoë,1200
2024-03-15T00:00:00Z,zoë,1200
";

fn clean() -> Value {
    let json = figures(CLEAN, POLICY, &COLUMNS);
    assert_eq!(json["results"][0]["admitted_units"], 2_720);
    assert_eq!(json["results"][0]["most_denied"][0]["key"], "zoë");
    json
}

/// The rows of [`CLEAN`], each as `write` makes it from the time, the client and the bytes.
fn rewritten(write: impl Fn(&str, &str, &str) -> String) -> String {
    let rows = CLEAN.lines().skip(1).map(|row| row.split(',').collect::<Vec<_>>());
    rows.map(|row| write(row[0], row[1], row[2]) + "\n").collect()
}

#[test]
fn each_way_of_saving_gives_the_clean_result() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let (first_half, second_half) = CLEAN.as_bytes().split_at(40);
    let reversed: Vec<_> = CLEAN.lines().take(1).chain(CLEAN.lines().rev().take(4)).collect();
    let header = |header: &str, rows: String| format!("{header}\n{rows}").into_bytes();
    let forms: Vec<Vec<u8>> = vec![
        CLEAN.replace(',', ";").into(),
        CLEAN.replace(',', "\t").into(),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', ",\n\n  \n,,,\n").into(),
        CLEAN.trim_end().into(),
        CLEAN.replace("time,client,bytes", "Time ,CLIENT ,Bytes ").into(),
        CLEAN.replace("time,", "received,").into(),
        CLEAN
            .replace("1500", "1\u{a0}500")
            .replace("1200", "1.2e3")
            .replace(",20\n", ",20.0\n")
            .into(),
        format!("\u{feff}{CLEAN}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        gzip(CLEAN.as_bytes()),
        [gzip(first_half), gzip(second_half)].concat(),
        reversed.join("\n").into(),
        CLEAN.replace('T', ",").replace("time,", "date,time,").into(),
        CLEAN.replace('T', ",").replace("time,", "Tag,Uhrzeit,").into(),
        header(
            "bytes, note, client, time",
            rewritten(|t, c, b| format!("{b}, \"a,\n\"\"b\", {c}, \"{t}\"")),
        ),
        rewritten(|t, c, b| format!(r#"{{"Bytes": {b}, "client": "{c}", "@timestamp": "{t}"}}"#))
            .replace('ë', "\\u00eb")
            .into(),
        rewritten(|t, c, b| {
            let time = format!("{}/Mar/2024:{} +0000", &t[8..10], &t[11..19]);
            format!(r#"{c} - - [{time}] "GET /a\"b?c HTTP/1.1" 200 {b} "-" "curl, [1]""#)
        })
        .into(),
    ];
    let clean = clean();
    for form in forms {
        assert_eq!(figures(&form, POLICY, &COLUMNS), clean, "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn columns_are_found_by_number_and_inside_nested_objects() {
    let headless = rewritten(|t, c, b| format!("{c},{t},{b}"));
    assert_eq!(figures(headless, POLICY, &["--key", "1", "--cost", "3"]), clean());
    let nested = rewritten(|t, c, b| format!(r#"{{"at":"{t}","peer":{{"ip":"{c}"}},"n":"{b}"}}"#));
    assert_eq!(
        figures(nested, POLICY, &["--time", "at", "--key", "peer.ip", "--cost", "n"]),
        clean()
    );
}

#[test]
fn lines_above_the_header_are_skipped_aloud() {
    let titled = format!("Requests in March,,\nDate,2024-04-01,\n,,\n{CLEAN}");
    let ran = replay(titled, &[&["--json", "--policy", POLICY], &COLUMNS[..]].concat());
    assert_eq!(ran.json()["results"], clean()["results"]);
    assert_eq!(ran.json()["skipped_lines"], 2);
    assert!(ran.stderr.contains("skipped 2 lines above the table, starting with line 1"));
}

#[test]
fn requests_with_no_key_share_a_limit_aloud() {
    let trace = "{\"t\":0}\n{\"t\":0,\"user\":null}\n{\"t\":0,\"user\":\"ann\"}\n";
    let ran = replay(trace, &["--json", "--policy", "1/s", "--key", "user"]);
    assert_eq!(ran.json()["results"][0]["admitted"], 2);
    assert!(ran.stderr.contains("2 requests had no key"));
}

#[track_caller]
fn span_ms(trace: &str, args: &[&str]) -> f64 {
    figures(trace, "1/s", args)["span_ns"].as_f64().unwrap() / 1e6
}

#[test]
fn each_spelling_of_a_time_is_the_same_instant() {
    for spelling in [
        "2024-03-14 21:05:07.25",
        "2024-03-14T21:05:07,25Z",
        "2024-03-15T02:35:07.25+05:30",
        "2024-03-14T16:05:07.25-0500",
        "2024-03-14 22:05:07.25 +0100",
        "2024-03-14 22:05:07.25 +01:00",
        "2024-03-14 21:05:07.25 UTC",
        "2024/03/14 21:05:07.25",
        "14.03.2024 21:05:07,25",
        "14/03/2024 21:05:07.25",
        "3/14/2024 9:05:07.25 PM",
        "14 Mar 2024 21:05:07.25",
        "March 14, 2024 21:05:07.25",
        "Thu, 14 Mar 2024 21:05:07.25 GMT",
        "1710450307.25",
        "1710450307,25",
        "1.71045030725e9",
        "1710450307250",
        "1710450307250000",
        "1710450307250000000",
    ] {
        assert_eq!(
            span_ms(&format!("time\n2024-03-14T21:05:00Z\n{spelling}\n"), &[]),
            7_250.0,
            "{spelling}"
        );
    }
    assert_eq!(figures("1710450307000000001\n1710450307.000000004\n", "1/s", &[])["span_ns"], 3);
}

#[test]
fn a_date_that_is_much_like_the_one_before_is_still_read_in_full() {
    for (first, second, millis) in [
        ("2024-03-14T21:05:07Z", "2024-03-14T21:05:59.000001Z", 52_000.001),
        ("2024-03-14T21:05:07+01:00", "2024-03-14T21:05:08+00:00", 3_601_000.0),
        ("2024-03-14T21:05:00+01:00", "2024-03-14T21:05:00+01:30", 1_800_000.0),
        ("2024-03-14T21:00+01:00", "2024-03-14T21:07+01:00", 420_000.0),
        ("14/Mar/2024:21:00 +0000", "14/Mar/2024:21:07 +0000", 420_000.0),
        ("14 Mar 2024 09:05:07 AM", "14 Mar 2024 09:05:08 PM", 43_201_000.0),
        ("Sat Mar  7 21:05:07 2026", "Sat Mar  7 21:05:09 2026", 2_000.0),
    ] {
        assert_eq!(span_ms(&format!("time\n{first}\n{second}\n"), &[]), millis, "{second}");
    }
    replay("time\n2024-03-14T21:05:07Z\n2024-03-14T21:05:77Z\n", &["--policy", "1/s"])
        .assert_fails_with(&["line 3"]);
}

#[test]
fn small_numbers_take_their_unit_from_the_flag_or_the_header() {
    assert_eq!(span_ms("Time (ms)\n0\n250\n", &[]), 250.0);
    assert_eq!(span_ms("time_ms\n0\n250\n", &["--time-unit", "us"]), 0.25);
    assert_eq!(span_ms("45365.9996527778\n45365.9996643519\n", &["--time-unit", "d"]), 1_000.0);
    let ran = replay("0\n250\n", &["--json", "--policy", "1/s"]);
    assert_eq!(ran.json()["span_ns"], 250_000_000_000u64);
    assert!(ran.stderr.contains("read as seconds"));
}

#[test]
fn the_order_of_day_and_month_comes_from_any_line_or_from_the_flag() {
    const DAY_MS: f64 = 86_400_000.0;
    let open = "time\n01/02/2024 00:00\n01/03/2024 00:00\n";
    assert_eq!(span_ms(&format!("{open}01/13/2024 00:00\n"), &[]), 11.0 * DAY_MS);
    assert_eq!(span_ms(&format!("{open}13/02/2024 00:00\n"), &[]), 29.0 * DAY_MS);
    assert_eq!(span_ms(open, &["--date-order", "month-first"]), DAY_MS);
    assert_eq!(span_ms(open, &["--date-order", "day-first"]), 29.0 * DAY_MS);
    // Within one day, the order changes nothing.
    assert_eq!(span_ms("time\n01/02/2024 00:00\n01/02/2024 00:01\n", &[]), 60_000.0);
    replay(open, &["--policy", "1/s"]).assert_fails_with(&["`01/02/2024 00:00`", "--date-order"]);
}
