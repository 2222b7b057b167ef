//! What is left in Redis: its format, its expiry, and what another policy makes of it.

use std::time::Duration;

use super::{EPOCH, GRACE_MS, Rig, SECOND};

/// The four oldest algorithms, and the name of a key of each.
const NAMES: [(&str, &str); 4] = [
    ("token-bucket 10/s", "tickgate:v1:test:token-bucket:k"),
    ("leaky-bucket 10/s", "tickgate:v1:test:leaky-bucket:k"),
    ("fixed-window 10/s", "tickgate:v1:test:fixed-window-1000000us:k"),
    ("sliding-window 10/s", "tickgate:v1:test:sliding-window-1000000us:k"),
];

#[test]
fn what_the_releases_wrote_opens_whole() {
    let rig = Rig::new();
    let rows = include_str!("../../../tests/redis/released.txt").lines();
    for row in rows.filter(|row| !row.starts_with('#')) {
        let [_, policy, _, key, hex, numbers] = row.splitn(6, " | ").collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
        redis::cmd("SET").arg(key).arg(bytes).exec(&mut rig.server.connection()).unwrap();
        let numbers: Vec<u64> = numbers.split(" | ").map(|it| it.parse().unwrap()).collect();
        rig.set_time(EPOCH + 1_000 * numbers[0]);
        let limiter = rig.limiter(policy);
        // The refusal stores any change of policy or of edges, so the second look is at that.
        for _ in 0..2 {
            let usage = rig.run(limiter.usage("k")).unwrap();
            assert_eq!(
                [usage.remaining(), usage.reset_after().as_millis() as u64],
                numbers[1..],
                "{row}"
            );
            assert!(rig.take(&limiter, usage.remaining() + 1).is_err(), "{row}");
        }
    }
}

#[test]
fn every_key_expires_and_none_before_it_is_idle() {
    let rig = Rig::new();
    for (policy, key) in NAMES {
        let limiter = rig.limiter(policy);
        for edge in 1..=100 {
            for now in [EPOCH + edge * SECOND - 1, EPOCH + edge * SECOND] {
                rig.set_time(now);
                if let Ok(place) = rig.run(limiter.key("k").reserve(6, Duration::from_secs(3))) {
                    rig.run(place.cancel());
                }
                rig.run(limiter.key("k").refund(edge % 2)).unwrap();
                let mut connection = rig.connection.borrow_mut();
                let ttl: i64 = redis::cmd("PTTL").arg(key).query(&mut connection).unwrap();
                assert!(ttl != -1 && ttl <= GRACE_MS as i64 + 4_000);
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

    // A debt far above the new limit blocks as long as all of that would.
    let (huge, slow) = (rig.limiter("10_000_000_000/s"), rig.limiter("1/d"));
    rig.take(&huge, 10_000_000_000).unwrap();
    assert_eq!(rig.take(&slow, 1), Err(Some(Duration::from_secs(86_400))));
}

#[test]
fn a_cut_is_no_blackout_and_going_back_gains_nothing() {
    let rig = Rig::new();
    for (old, new) in [("10000/s", "10/s"), ("10/s burst=10000", "10/s burst=10")] {
        let (old, new) = (rig.limiter(old), rig.limiter(new));
        rig.run(old.reset("k")).unwrap();
        rig.take(&old, 10_000).unwrap();
        for _ in 0..3 {
            assert_eq!(rig.take(&new, 1), Err(Some(Duration::from_millis(100))));
            assert!(rig.take(&old, 1).is_err());
        }
    }
}

/// Policy, key, and the doubles after a charge of 15 and a pause.
#[test]
fn the_values_are_as_documented() {
    let (rig, until) = (Rig::new(), EPOCH + SECOND / 10);
    let (month, second) = (57 * 12 + 2, EPOCH / SECOND);
    for (policy, key, numbers) in [
        ("10/s", "token-bucket", &[until, 1_400_000, 100_000, 1, until, 10, 1_400_000, 0, 0][..]),
        (
            "fixed-window 10/s",
            "fixed-window-1000000us",
            &[second + 1, 5, until, 10, 10, EPOCH, 0, 0],
        ),
        (
            "fixed-window 10/month start=2026-01-05T00:01Z",
            "fixed-window-month",
            &[month, 15, until, 0, 10, EPOCH, 4, 60 * SECOND],
        ),
        (
            "fixed-window 10/s start=first",
            "fixed-window-first-1000000us",
            &[EPOCH + SECOND, 15, until, 0, 10, 0, 0, 0],
        ),
        (
            "sliding-window 10/s",
            "sliding-window-1000000us",
            &[second, 0, 15, until, 10, 10, 0, 0, 0],
        ),
        ("rolling-window 10/s", "rolling-window-1000000us", &[until, 0, 15, EPOCH, 15]),
    ] {
        let limiter = rig.limiter(policy);
        rig.run(limiter.key("k").charge(15)).unwrap();
        rig.run(limiter.key("k").pause(Duration::from_millis(100))).unwrap();
        let stored: Vec<u8> = rig.server.ask(&format!("GET tickgate:v1:test:{key}:k"));
        let (doubles, rest) = stored.as_chunks();
        assert_eq!(
            Vec::from_iter(doubles.iter().map(|it| f64::from_be_bytes(*it) as u64)),
            numbers,
            "{policy}"
        );
        assert!(rest.is_empty() || rest == [0, 0]);
    }
}
