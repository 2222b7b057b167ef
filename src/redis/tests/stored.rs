//! What is left in Redis: its format, its expiry, and what another policy makes of it.

use std::time::Duration;

use super::{EPOCH, GRACE_MS, Rig, SECOND};

/// Format 1, as every later release must read it: policy, key, the doubles, and what is
/// available half a second after `EPOCH`.
const FORMAT_1: [(&str, &str, &[u64], u64); 4] = [
    ("token-bucket 10/s", "tickgate:v1:test:token-bucket:k", &[EPOCH, 700_000, 100_000, 1], 8),
    ("leaky-bucket 10/s", "tickgate:v1:test:leaky-bucket:k", &[EPOCH, 700_000, 100_000, 1], 0),
    ("fixed-window 10/s", "tickgate:v1:test:fixed-window-1000000us:k", &[EPOCH / SECOND, 7], 3),
    (
        "sliding-window 10/s",
        "tickgate:v1:test:sliding-window-1000000us:k",
        &[EPOCH / SECOND, 0, 7],
        3,
    ),
];

#[test]
fn format_1_is_written_and_read() {
    let rig = Rig::new();
    for (policy, key, numbers, available) in FORMAT_1 {
        let (limiter, bytes) = (
            rig.limiter(policy),
            numbers.iter().flat_map(|n| (*n as f64).to_be_bytes()).collect::<Vec<_>>(),
        );
        rig.set_time(EPOCH);
        rig.take(&limiter, 7).unwrap();
        assert_eq!(rig.server.ask::<Vec<u8>>(&format!("GETDEL {key}")), bytes);

        redis::cmd("SET").arg(key).arg(bytes).exec(&mut rig.server.connection()).unwrap();
        rig.set_time(EPOCH + SECOND / 2);
        assert_eq!(rig.available(&limiter), available);
    }
}

/// What the first release's own scripts stored: 3 units at `EPOCH`, and 4 more 1.25 s later. Then
/// what that release found available after another 0.5 s.
const RELEASED: [(&str, &str, &str, u64); 4] = [
    (
        "token-bucket 70/min burst=20",
        "tickgate:v1:test:token-bucket:k",
        "4319a9510db24b40417fb5ad000000004156e36000000000401c000000000000",
        15,
    ),
    (
        "leaky-bucket 3/s capacity=9",
        "tickgate:v1:test:leaky-bucket:k",
        "4319a9510db24b40414e848000000000412e8480000000004008000000000000",
        0,
    ),
    (
        "fixed-window 20/min",
        "tickgate:v1:test:fixed-window-60000000us:k",
        "417cb3a800000000401c000000000000",
        13,
    ),
    (
        "sliding-window 20/s",
        "tickgate:v1:test:sliding-window-1000000us:k",
        "41dae86d8040000040080000000000004010000000000000",
        15,
    ),
];

#[test]
fn bytes_that_the_first_release_wrote_are_read_as_it_read_them() {
    let rig = Rig::new();
    rig.set_time(EPOCH + 7 * SECOND / 4);
    for (policy, key, hex, available) in RELEASED {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
        redis::cmd("SET").arg(key).arg(bytes).exec(&mut rig.server.connection()).unwrap();
        let limiter = rig.limiter(policy);
        assert_eq!(rig.available(&limiter), available, "{policy}");
        assert!(rig.take(&limiter, available + 1).is_err(), "{policy}");
    }
}

#[test]
fn every_key_expires_and_none_before_it_is_idle() {
    let rig = Rig::new();
    for (policy, key, ..) in FORMAT_1 {
        let limiter = rig.limiter(policy);
        for edge in 1..=100 {
            for now in [EPOCH + edge * SECOND - 1, EPOCH + edge * SECOND] {
                rig.set_time(now);
                if let Ok(place) = rig.run(limiter.key("k").reserve(6, Duration::from_secs(3))) {
                    rig.run(place.cancel());
                }
                rig.run(limiter.key("k").refund(edge % 2)).unwrap();
                let mut connection = rig.connection.borrow_mut();
                let ttl: u64 = redis::cmd("PTTL").arg(key).query(&mut connection).unwrap();
                assert!(ttl <= GRACE_MS + 4_000);
            }
        }
    }
    let slow = rig.limiter("1/d burst=30");
    rig.run(slow.try_acquire_n("slow", 30)).unwrap();
    let ttl: u64 = rig.server.ask("PTTL tickgate:v1:test:token-bucket:slow");
    assert!((1..=GRACE_MS).contains(&(ttl - 30 * 86_400_000)));
}

#[test]
fn two_policies_on_one_key_share_what_was_used() {
    let rig = Rig::new();
    for (old, new) in [
        ("token-bucket 10/s burst=10", "token-bucket 7/min burst=25"),
        ("token-bucket 1/d burst=10", "token-bucket 300_000/s burst=25"),
        ("fixed-window 10/min", "fixed-window 25/min"),
        ("sliding-window 10/min", "sliding-window 25/min"),
    ] {
        let (old, new) = (rig.limiter(old), rig.limiter(new));
        rig.run(old.reset("k")).unwrap();
        rig.take(&old, 6).unwrap();
        assert_eq!(rig.available(&new), 19);
        rig.take(&new, 1).unwrap();
        assert_eq!(rig.available(&old), 3);
        rig.take(&new, 18).unwrap();
        assert!(rig.take(&old, 1).is_err() && rig.take(&new, 1).is_err());
    }
}

#[test]
fn a_new_rate_counts_from_its_first_call_and_extends_the_expiry() {
    let rig = Rig::new();
    let (fast, slow) = (rig.limiter("10/s"), rig.limiter("10/10d"));
    rig.take(&fast, 10).unwrap();
    rig.set_time(EPOCH + SECOND / 2);
    assert_eq!(rig.take(&slow, 6), Err(Some(Duration::from_secs(86_400))));
    assert!(rig.server.ask::<u64>("PTTL tickgate:v1:test:token-bucket:k") > 5 * 86_400_000);
    rig.set_time(EPOCH + 60 * SECOND);
    assert_eq!([rig.available(&slow), rig.available(&fast)], [5, 5]);
}

#[test]
fn a_fraction_and_a_queue_carry_over_to_another_rate() {
    let rig = Rig::new();
    let (old, new) = (rig.limiter("leaky-bucket 10/s"), rig.limiter("leaky-bucket 2/s capacity=3"));
    rig.take(&old, 2).unwrap();
    rig.set_time(EPOCH + SECOND / 20);
    _ = rig.run(old.key("k").reserve(1, Duration::MAX)).unwrap();
    assert_eq!(rig.take(&new, 1), Err(Some(Duration::from_millis(1_250))));

    // A debt beyond what the new policy's numbers hold blocks as long as all of its limit would.
    let (huge, slow) = (rig.limiter("10_000_000_000/s"), rig.limiter("1/d"));
    rig.take(&huge, 10_000_000_000).unwrap();
    assert_eq!(rig.take(&slow, 1), Err(Some(Duration::from_secs(86_400))));
}

#[test]
fn a_cut_is_no_blackout_and_going_back_gains_nothing() {
    let rig = Rig::new();
    let (old, new) = (rig.limiter("10000/s"), rig.limiter("10/s"));
    rig.take(&old, 10_000).unwrap();
    for _ in 0..3 {
        assert_eq!(rig.take(&new, 1), Err(Some(Duration::from_millis(100))));
        // The first release reads only these four numbers, and finds all the use in them.
        let stored: Vec<u8> = rig.server.ask("GET tickgate:v1:test:token-bucket:k");
        let [_, debt, scale, _] = *stored.as_chunks().0.first_chunk().unwrap();
        assert_eq!(f64::from_be_bytes(debt) / f64::from_be_bytes(scale), 10_000.0);
        assert!(rig.take(&old, 1).is_err());
    }
}

/// What only the newer operations write: policy, key, and the doubles after a charge of 15 and a pause.
#[test]
fn the_tails_and_the_newer_states_are_as_documented() {
    let (rig, until) = (Rig::new(), EPOCH + SECOND / 10);
    let month = 57 * 12 + 2;
    for (policy, key, numbers) in [
        ("10/s", "token-bucket", &[until, 1_400_000, 100_000, 1, until, 10, 1_400_000, 0, 0][..]),
        ("fixed-window 10/s", "fixed-window-1000000us", &[EPOCH / SECOND + 1, 5, until, 10]),
        ("fixed-window 10/month", "fixed-window-month", &[month + 1, 5, until, 10]),
        (
            "fixed-window 10/s start=first",
            "fixed-window-first-1000000us",
            &[EPOCH + SECOND, 15, until, 0],
        ),
        ("sliding-window 10/s", "sliding-window-1000000us", &[EPOCH / SECOND, 0, 15, until, 10]),
        ("rolling-window 10/s", "rolling-window-1000000us", &[until, 0, 15, EPOCH, 15]),
    ] {
        let limiter = rig.limiter(policy);
        rig.run(limiter.key("k").charge(15)).unwrap();
        rig.run(limiter.key("k").pause(Duration::from_millis(100))).unwrap();
        let stored: Vec<u8> = rig.server.ask(&format!("GET tickgate:v1:test:{key}:k"));
        let stored: Vec<_> =
            stored.as_chunks().0.iter().map(|it| f64::from_be_bytes(*it) as u64).collect();
        assert_eq!(stored, numbers, "{policy}");
    }
}
