//! The scripts against the exact model, and against the local limiter where they queue.

use std::{cell::Cell, time::Duration};

use proptest::{collection::vec, prelude::*, sample::select, test_runner::TestRunner};

use super::{EPOCH, Rig, SECOND};
use crate::{
    Limiter, ManualClock, RedisLimiter,
    redis::tests::support::{
        model::{Model, Nanos, Spec, Units},
        random::{costs, pauses, seeded, specs},
    },
};

fn whole_micros(span: Nanos) -> Nanos {
    (span + 999) / 1_000 * 1_000
}

fn rounded_up(span: Duration) -> Duration {
    Duration::from_nanos(whole_micros(span.as_nanos() as Nanos) as u64)
}

#[test]
fn the_scripts_agree_with_the_exact_model() {
    let (rig, ran) = (Rig::new(), [const { Cell::new(0) }; 4]);
    let steps = vec((pauses(), costs(), prop::bool::weighted(0.1)), 1..30);
    let outcome = TestRunner::new(seeded(600)).run(&(specs(), steps), |(spec, steps)| {
        let spec = Spec { period: spec.period / 1_000 * 1_000, ..spec };
        let Ok(policy) = spec.text().parse() else { return Ok(()) };
        let limiter = RedisLimiter::<str>::new(&rig.client, "test", policy).unwrap();
        let (units, nanos) = policy.rate().unwrap().fraction();
        if spec.places > 0 && (units * 1_000).max(nanos) >= 1 << 49 {
            // Its rate may be rounded, which has a test of its own.
            return Ok(());
        }
        ran[spec.kind as usize].update(|count| count + 1);
        rig.run(limiter.reset("k")).unwrap();
        let origin = EPOCH - EPOCH % (spec.period / 1_000) as u64;
        let (mut model, mut now) = (Model::new(spec), 0);
        for (pause, cost, is_refund) in steps {
            let cost = cost.of(&model, now);
            // One or two nanoseconds early becomes a microsecond early.
            let then = pause.from(now, &model, cost);
            now = if then % 1_000 >= 998 { then / 1_000 * 1_000 } else { whole_micros(then) };
            rig.set_time(origin + (now / 1_000) as u64);
            if is_refund {
                rig.run(limiter.key("k").refund(cost as u64)).unwrap();
                model.refund(now, cost);
                prop_assert_eq!(Units::from(rig.available(&limiter)), model.available(now));
                continue;
            }
            let decision = rig.run(limiter.key("k").check(cost as u64));
            prop_assert!(!decision.is_degraded(), "{:?}", rig.client.last_error());
            prop_assert_eq!(decision.is_admitted(), model.fits(now, cost));
            let until = |model: &Model, cost| whole_micros(model.fits_at(now, cost) - now) as u128;
            match decision.verdict() {
                Ok(()) => model.record(now, cost),
                Err(denied) => prop_assert_eq!(
                    denied.retry_after().map(|wait| wait.as_nanos()),
                    (cost <= spec.limit).then(|| until(&model, cost))
                ),
            }
            prop_assert_eq!(Units::from(decision.remaining()), model.available(now));
            prop_assert_eq!(decision.reset_after().as_nanos(), until(&model, spec.limit));
            let more = (model.available(now) + 1).min(spec.limit);
            prop_assert_eq!(
                decision.status.level().more_in.duration().as_nanos(),
                until(&model, more)
            );
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(ran.iter().all(|count| count.get() >= 50), "{ran:?}");
}

#[test]
fn reservations_and_cancellations_agree_with_the_local_limiter() {
    let rig = Rig::new();
    let policies = select(
        &[
            "token-bucket 10/s burst=5",
            "token-bucket 7/3s burst=4",
            "leaky-bucket 5/s capacity=6",
            "fixed-window 4/s",
            "sliding-window 4/s",
        ][..],
    );
    let pause = prop_oneof![3 => Just(0), 1 => 0..8u64];
    let steps = vec((pause, 0..6u64, 0..25u64, prop::option::weighted(0.3, 0..2usize)), 1..30);
    let outcome = TestRunner::new(seeded(150)).run(&(policies, steps), |(policy, steps)| {
        let (clock, remote) = (ManualClock::new(), rig.limiter(policy));
        let local = Limiter::with_clock(policy.parse().unwrap(), clock.clone());
        rig.run(remote.reset("k")).unwrap();
        let mut places = Vec::new();
        for (pause, cost, max_wait, cancel) in steps {
            clock.advance(Duration::from_millis(100 * pause));
            rig.set_time(EPOCH + clock.now().as_micros() as u64);
            let max_wait = Duration::from_millis(100 * max_wait);
            match (local.reserve(cost, max_wait), rig.run(remote.key("k").reserve(cost, max_wait)))
            {
                (Ok(here), Ok(there)) => {
                    prop_assert_eq!(rounded_up(here.delay()), there.delay());
                    places.push((here, there));
                }
                (Err(here), Err(there)) => {
                    prop_assert_eq!(here.retry_after().map(rounded_up), there.retry_after());
                }
                differ => prop_assert!(false, "{differ:?}"),
            }
            if let Some(index) = cancel.and_then(|back| places.len().checked_sub(back + 1)) {
                let (here, there) = places.remove(index);
                prop_assert_eq!(here.cancel(), rig.run(there.cancel()));
            }
            prop_assert_eq!(local.available(), rig.available(&remote));
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_high_rate_is_not_rounded() {
    let (rig, mut admitted) = (Rig::new(), 0);
    let limiter = rig.limiter("6_000/s burst=6_000");
    rig.take(&limiter, 6_000).unwrap();
    for step in (0..10 * SECOND).step_by(7_001).chain([10 * SECOND]) {
        rig.set_time(EPOCH + step);
        let available = rig.available(&limiter);
        rig.take(&limiter, available).unwrap();
        admitted += available;
    }
    assert_eq!(admitted, 60_000);
}

#[test]
fn a_backward_step_creates_nothing_and_the_retry_time_stays_true() {
    let rig = Rig::new();
    for algorithm in ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"] {
        let limiter = rig.limiter(&format!("{algorithm} 10/s"));
        rig.set_time(EPOCH);
        rig.take(&limiter, 10).unwrap();
        rig.set_time(EPOCH - 5 * SECOND);
        let due =
            EPOCH - 5 * SECOND + rig.take(&limiter, 1).unwrap_err().unwrap().as_micros() as u64;
        assert!(due > EPOCH);
        rig.set_time(due - 1);
        assert_eq!(rig.take(&limiter, 1), Err(Some(Duration::from_micros(1))));
        rig.set_time(due);
        assert_eq!(rig.take(&limiter, 1), Ok(()));
    }
}

#[test]
fn large_odd_counts_are_exact_and_a_long_decimal_is_lower_by_under_a_ten_millionth() {
    let rig = Rig::new();
    let month = Duration::from_secs(30 * 86_400);
    for count in [26_063, 1_000_003, 999_999_999, 123_456_789_013, 999_999_999_999] {
        let limiter = rig.limiter(&format!("{count}/30d"));
        rig.set_time(EPOCH);
        rig.run(limiter.reset("k")).unwrap();
        assert_eq!(rig.run(limiter.key("k").check(count)).reset_after(), month);
        let reserved = rig.run(limiter.key("k").reserve(count, Duration::MAX)).unwrap();
        assert!(reserved.delay() == month && rig.run(reserved.cancel()));
        rig.set_time(EPOCH + 10 * 86_400 * SECOND);
        assert_eq!(rig.available(&limiter), count / 3);
    }
    let limiter = rig.limiter("0.999999999/s burst=1000000");
    let fills_in = rig.run(limiter.key("long").check(1_000_000)).reset_after().as_secs_f64();
    assert!((1e6 + 1e-3..1e6 + 0.1).contains(&fills_in), "{fills_in}");
}

#[test]
fn a_server_whose_date_was_wrong_shuts_nothing_for_longer_than_the_policy_would() {
    let rig = Rig::new();
    let windows = ["fixed", "sliding", "rolling"].map(|kind| format!("{kind}-window 10/d"));
    let others =
        ["10/d", "fixed-window 10/d start=first", "fixed-window 10/d start=2020-02-02T02:02Z"];
    for policy in windows.iter().map(String::as_str).chain(others) {
        let limiter = rig.limiter(policy);
        rig.set_time(EPOCH + 365 * 86_400 * SECOND);
        rig.take(&limiter, 10).unwrap();
        rig.set_time(EPOCH);
        assert!(rig.take(&limiter, 1).unwrap_err().unwrap().as_secs() <= 86_400, "{policy}");
        rig.set_time(EPOCH + 2 * 86_400 * SECOND);
        assert_eq!(rig.take(&limiter, 10), Ok(()), "{policy}");
        rig.run(limiter.reset("k")).unwrap();
    }
}

#[test]
fn a_sliding_window_never_refuses_a_caller_who_keeps_to_its_rate() {
    let rig = Rig::new();
    for (policy, gap) in [("1/10s", 10_500_000), ("1/10s", 10 * SECOND), ("8/s", 125_000)] {
        let limiter = rig.limiter(&format!("sliding-window {policy}"));
        for call in 0..60 {
            rig.set_time(EPOCH + call * gap);
            assert_eq!(rig.take(&limiter, 1), Ok(()), "{policy}: {call}");
        }
        rig.run(limiter.reset("k")).unwrap();
    }
}
