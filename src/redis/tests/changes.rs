//! Changes of policy over spans that are longer than those of the parity test. `tests/local/changes.rs` has
//! the same cases, with the same answers.

use std::time::Duration;

use super::{EPOCH, Rig, SECOND};
use crate::RedisLimiter;

fn take_all(rig: &Rig, limiter: &RedisLimiter<str>) -> u64 {
    rig.run(limiter.key("k").try_acquire_up_to(u64::MAX))
}

#[test]
fn down_and_up_gives_no_fresh_burst_however_long_it_lasts() {
    let rig = Rig::new();
    let [high, low] = ["100/h", "10/h"].map(|policy| rig.limiter(policy));
    let turns = [&high, &low].repeat(5);
    assert_eq!(turns.into_iter().map(|limiter| take_all(&rig, limiter)).sum::<u64>(), 100);

    let [high, low] = ["1/s burst=1000", "1/s burst=10"].map(|policy| rig.limiter(policy));
    rig.run(high.reset("k")).unwrap();
    assert_eq!([take_all(&rig, &high), take_all(&rig, &low)], [1_000, 0]);
    for round in 1..=500 {
        rig.set_time(EPOCH + round * 10 * SECOND);
        assert_eq!(take_all(&rig, &low), 10);
    }
    assert_eq!(rig.available(&high), 0);
}

#[test]
fn a_rate_controller_gets_the_rates_that_it_asks_for() {
    let rig = Rig::new();
    let [high, low] = ["200_000_000/s", "50_000_000/s"].map(|policy| rig.limiter(policy));
    let mut passed = 0;
    for tenths in 0..=1_000 {
        rig.set_time(EPOCH + tenths * SECOND / 10);
        passed += take_all(&rig, if tenths / 10 % 2 == 0 { &high } else { &low });
    }
    // That is 50 s at each rate, and the first burst.
    assert_eq!(passed, 50 * 200_000_000 + 50 * 50_000_000 + 200_000_000);
}

#[test]
fn what_is_set_aside_is_paid_by_idle_time_or_lapses() {
    let rig = Rig::new();
    for (high, calls, idle_hours, left) in [
        ("100/h", 0, 0, 0),
        ("100/h", 10, 0, 90),
        ("100/h", 0, 2, 100),
        ("10/h burst=100", 0, 2, 20),
    ] {
        let [high, low] = [high, "10/h"].map(|policy| rig.limiter(policy));
        rig.set_time(EPOCH);
        rig.run(high.reset("k")).unwrap();
        assert_eq!([take_all(&rig, &high), take_all(&rig, &low)], [100, 0]);
        for call in 1..=calls {
            rig.set_time(EPOCH + call * 361 * SECOND);
            rig.take(&low, 1).unwrap();
        }
        rig.set_time(EPOCH + (calls * 361 + idle_hours * 3_600) * SECOND);
        assert_eq!(rig.available(&high), left, "{calls} calls, {idle_hours} idle hours");
    }
}

#[test]
fn an_overdraft_lasts_as_it_would_under_the_faster_rate() {
    let rig = Rig::new();
    let at = |rate: u64| rig.limiter(&format!("{rate}_000_000/s burst=4_000_000"));
    for (rates, micros) in [(&[199][..], 300_001), (&[201], 298_508), (&[1, 200], 300_001)] {
        rig.run(at(200).reset("k")).unwrap();
        rig.run(at(200).key("k").charge(64_000_000)).unwrap();
        let answers: Vec<_> = rates.iter().map(|rate| rig.take(&at(*rate), 1)).collect();
        assert_eq!(answers.last(), Some(&Err(Some(Duration::from_micros(micros)))), "{rates:?}");
    }
}

#[test]
fn a_key_keeps_its_own_policy_until_a_count_above_it_has_faded_in_full() {
    let rig = Rig::new();
    let limiter = rig.limiter("sliding-window 20/2s");
    rig.take(&limiter, 7).unwrap();
    let own = limiter.key_with("k", "sliding-window 6/2s".parse().unwrap()).unwrap();
    assert!(rig.run(own.try_acquire()).is_err());
    // A count of 6 would have faded after 3.67 s. The count of 7 takes 3.72 s.
    for (millis, limit) in [(3_700, 6), (3_800, 20)] {
        rig.set_time(EPOCH + millis * 1_000);
        let usage = rig.run(limiter.usage("k")).unwrap();
        assert_eq!((usage.policy().limit(), usage.remaining()), (limit, limit), "{millis} ms");
    }
}

#[test]
fn a_cancel_lowers_the_debt_and_leaves_what_is_set_aside() {
    let rig = Rig::new();
    let limiter = rig.limiter("10/s burst=20");
    rig.take(&limiter, 6).unwrap();
    // Under this policy 5 of those units count, and 1 is set aside.
    let own = limiter.key_with("k", "2/s burst=5".parse().unwrap()).unwrap();
    let reservation = rig.run(own.reserve(1, Duration::from_secs(1))).unwrap();
    assert!(rig.run(reservation.cancel()));
    assert_eq!(rig.run(own.usage()).unwrap().reset_after(), Duration::from_millis(2_500));
    rig.take(&limiter, 14).unwrap();
    assert!(rig.take(&limiter, 1).is_err());
}
