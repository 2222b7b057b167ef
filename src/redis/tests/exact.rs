//! The scripts against the exact model, and against the local limiter where they queue.

use std::{cell::Cell, time::Duration};

use proptest::{collection::vec, prelude::*, sample::select, test_runner::TestRunner};

use super::{EPOCH, Rig, SECOND};
use crate::{
    Limiter, ManualClock, RedisLimiter,
    support::{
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
        let Ok(limiter) = RedisLimiter::<str>::new(&rig.client, "test", policy) else {
            prop_assert!(spec.is_bucket());
            return Ok(());
        };
        let (program, (units, nanos)) = (limiter.limit.program, policy.rate().unwrap().fraction());
        if u128::from(program.count) * nanos != units * u128::from(program.span) * 1_000 {
            // Its rate is rounded, which has a test of its own.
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
fn a_queue_stops_where_the_numbers_would_stop_being_exact() {
    let rig = Rig::new();
    // Each unit is 1,000,000 steps, so a full bucket is 2 * 10^15 of them.
    let limiter = rig.limiter("999_999_937/s burst=2_000_000_000");
    let reserve = || rig.run(limiter.key("k").reserve(2_000_000_000, Duration::MAX));
    assert_eq!([(); 2].map(|()| reserve().unwrap().delay().as_micros()), [0, 2_000_001]);
    let wait = reserve().unwrap_err().retry_after().unwrap();
    rig.set_time(EPOCH + wait.as_micros() as u64);
    assert_eq!(wait + reserve().unwrap().delay(), Duration::from_micros(4_000_001));
}

#[test]
fn a_rate_that_must_be_rounded_is_lower_by_under_a_billionth() {
    let rig = Rig::new();
    for (count, period) in
        [(26_063, "d"), (123_457, "d"), (1_000_003, "d"), (1_234_567, "h"), (123_456_789, "d")]
    {
        let limiter = rig.limiter(&format!("{count}/{period}"));
        let exact = limiter.policy().rate().unwrap().period();
        rig.run(limiter.reset("k")).unwrap();
        let fills_in = rig.run(limiter.key("k").check(count)).reset_after();
        assert!(
            (exact..=exact + exact / 1_000_000_000 + Duration::from_micros(1)).contains(&fills_in),
            "{count}"
        );
    }
}
