//! A policy for each key.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use proptest::{collection::vec, prelude::*};
use tickgate::{Combined, KeyedLimiter, Limiter, Throttled, WhenFull};

use crate::{support::random::seeded, *};

const SHAPES: [&str; 8] = [
    "token-bucket #/min",
    "leaky-bucket #/min",
    "fixed-window #/min",
    "sliding-window #/min",
    "rolling-window #/min",
    "fixed-window #/min start=first",
    "fixed-window #/min start=utc",
    "fixed-window #/month",
];

fn sized(shape: &str, limit: u64) -> Policy {
    policy(&shape.replace('#', &limit.to_string()))
}

fn table(policy: Policy, max_keys: usize) -> (KeyedLimiter<u64, ManualClock>, ManualClock) {
    let clock = ManualClock::new();
    (KeyedLimiter::with_clock(policy, max_keys, clock.clone()).unwrap(), clock)
}

#[test]
fn any_number_of_policies_share_a_table() {
    for shape in SHAPES {
        let (table, clock) = table(sized(shape, 77), 1_000);
        for round in 0..5 {
            let own = |key: u64| table.key_with(&key, sized(shape, 2 + key)).unwrap();
            let keys = 1_000 * round..1_000 * (round + 1);
            keys.clone().for_each(|key| own(key).try_acquire_n(2 + key).unwrap());
            assert!(keys.clone().all(|key| own(key).try_acquire().is_err()), "{shape}");
            assert_eq!((table.keys_in_debt(), table.stats().keys_forgotten()), (1_000, 0));
            clock.advance(secs(32 * 86_400));
        }
    }
}

#[test]
fn it_takes_what_set_policy_would() {
    for (from, to) in SHAPES.iter().flat_map(|from| SHAPES.map(|to| (*from, to))) {
        for other in
            [sized(to, 9), sized(&to.replace("min", "h"), 9), Policy::closed(), Policy::unlimited()]
        {
            let (table, _) = table(sized(from, 5), 1);
            let own = table.key_with(&0, other).map(|key| key.check(1).limit());
            assert_eq!(own, table.set_policy(other).map(|()| other.limit()));
        }
    }
}

#[test]
fn a_change_of_plan_neither_gives_nor_punishes() {
    let (buckets, clock) = table(policy("10000/s"), 9);
    buckets.try_acquire_n(&0, 10_000).unwrap();
    let small = buckets.key_with(&0, policy("10/s")).unwrap();
    assert_eq!(wait(small.try_acquire()), Some(millis(100)));
    clock.advance(millis(100));
    assert_eq!(drain(|| small.try_acquire()), 1);
    clock.advance(secs(1));
    // Of the 10,001 units, 11 have been earned back. The rest come at the larger plan's rate.
    assert_eq!((buckets.key(&0).available(), buckets.key(&0).check(1).remaining()), (10, 9));
    clock.advance(secs(1));
    assert_eq!(buckets.key(&0).available(), 10_000);

    for shape in &SHAPES[2..] {
        let (windows, _) = table(sized(shape, 1_000), 9);
        windows.try_acquire_n(&0, 900).unwrap();
        for other in [sized(shape, 100), Policy::closed(), Policy::unlimited(), sized(shape, 3)] {
            let passes = windows.key_with(&0, other).unwrap().try_acquire().is_ok();
            assert_eq!(
                (passes, windows.key_with(&0, sized(shape, 1_000)).unwrap().available()),
                (other == Policy::unlimited(), 100)
            );
        }
    }
}

#[test]
fn the_table_changes_and_closes_around_a_key_with_its_own_policy() {
    for shape in SHAPES.iter().filter(|shape| !shape.starts_with("leaky")) {
        let (table, _) = table(sized(shape, 10), 9);
        let own = table.key_with(&0, sized(shape, 50)).unwrap();
        own.try_acquire_n(20).and(table.try_acquire_n(&1, 4)).unwrap();
        for next in [Policy::closed(), sized(shape, 5), sized(shape, 50)] {
            table.set_policy(next).unwrap();
            assert_eq!(own.available(), 30, "{shape}");
        }
        assert_eq!([0, 1].map(|key| table.key(&key).check(1).remaining()), [29, 45], "{shape}");
    }
}

#[test]
fn a_reset_a_pause_a_correction_and_a_transfer_find_a_key_under_its_own_policy() {
    let ((table, clock), (other, _)) =
        (table(policy("10/h"), 9), table(policy("fixed-window 900/d"), 9));
    let plan = |text| table.key_with(&0, policy(text)).unwrap();
    let decision = plan("1000/h").check(800);
    plan("2000/h").try_acquire().unwrap();
    plan("1000/h").correct(&decision, 1_500);
    assert_eq!(plan("2000/h").available(), 499);
    plan("100/h").try_acquire().unwrap_err();
    table.reset(&0);
    assert_eq!(plan("2000/h").check(500).remaining(), 1_500);

    table.transfer(&0, &other);
    assert_eq!([plan("2000/h").available(), other.key(&0).available()], [2_000, 400]);
    plan("2000/h").try_acquire().unwrap();
    table.key(&0).pause(secs(30));
    assert_eq!(wait(plan("2000/h").try_acquire()), Some(secs(30)));
    clock.advance(secs(30));
    assert_eq!(plan("2000/h").available(), 1);
}

#[test]
fn a_full_table_judges_each_key_by_its_own_policy() {
    let clock = ManualClock::new();
    let builder = KeyedLimiter::<u64>::builder(policy("1/s"), 1).when_full(WhenFull::RefuseNew);
    let table = builder.clock(clock.clone()).build().unwrap();
    let slow = |key| table.key_with(&key, policy("1/h")).unwrap().try_acquire();
    let room = (0..99).take_while(|key| slow(*key).is_ok()).count();
    clock.advance(secs(600));
    assert_eq!((room, wait(table.try_acquire(&100))), (4, Some(secs(3_000))));
    assert!((0..4).all(|key| slow(key).is_err()));
}

#[test]
fn a_key_with_its_own_policy_combines_and_throttles() {
    let (table, clock) = table(policy("10000/s"), 9);
    table.try_acquire_n(&0, 10_000).unwrap();
    let own = table.key_with(&0, policy("10/s burst=1")).unwrap();
    let request = Combined::new([own.claim(1)]);
    clock.advance(request.try_acquire().unwrap_err().retry_after().unwrap());
    request.try_acquire().unwrap();
    assert_eq!((Throttled::new(0..9, own).count(), clock.now()), (9, secs(1)));
}

#[test]
fn threads_that_disagree_admit_no_more_than_the_larger_policy_and_no_less_than_the_smaller() {
    for shape in SHAPES.iter().filter(|shape| !shape.ends_with("month")) {
        let ((table, clock), passed) = (table(sized(shape, 600), 9), AtomicU64::new(0));
        thread::scope(|scope| {
            for limit in [600, 6, 300, 6] {
                let (table, clock, passed, own) = (&table, &clock, &passed, sized(shape, limit));
                scope.spawn(move || {
                    for _ in 0..10_000 {
                        passed.fetch_add(
                            table.key_with(&0, own).unwrap().try_acquire().is_ok().into(),
                            Relaxed,
                        );
                        clock.advance(millis(3));
                    }
                });
            }
        });
        assert!((12..=600 * 3).contains(&passed.into_inner()), "{shape}");
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_new_policy_reaches_those_who_wait() {
    use futures::future::{join, join_all};
    use tokio::time::{Instant, sleep};

    for (next, passed, took) in [
        ("100/s burst=1", 20, 1_180),
        ("closed", 2, 1_000),
        ("unlimited", 20, 1_000),
        ("10/s burst=1", 20, 2_800),
    ] {
        let table =
            KeyedLimiter::<u64>::with_clock(policy("10/s burst=1"), 9, tickgate::TokioClock::new())
                .unwrap();
        let (old, start) = (table.key_with(&0, policy("1/s")).unwrap(), Instant::now());
        let change = async {
            sleep(secs(1)).await;
            tokio::task::yield_now().await;
            table.key_with(&0, policy(next)).unwrap().check(0).is_admitted()
        };
        let (ends, _) = join(join_all((0..20).map(|_| old.acquire())), change).await;
        assert_eq!(
            (ends.iter().flatten().count(), start.elapsed()),
            (passed, millis(took)),
            "{next}"
        );
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_newcomer_goes_by_its_own_policy_and_not_by_that_of_a_queue_that_has_ended() {
    use futures::FutureExt;

    let (table, other) = (table(policy("1/h"), 9).0, Limiter::new(policy("9/s")));
    table.try_acquire(&0).unwrap();
    for is_combined in [false, true] {
        let mut first = table.key(&0).acquire();
        assert!((&mut first).now_or_never().is_none());
        table.key_with(&0, Policy::unlimited()).unwrap().try_acquire().unwrap();
        let key = table.key(&0);
        let has_ended = match is_combined {
            false => key.acquire().now_or_never().is_some(),
            true => {
                Combined::new(&[key.claim(1), other.claim(1)]).acquire().now_or_never().is_some()
            }
        };
        assert!(!has_ended);
        first.await.unwrap();
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_waiter_who_leaves_after_a_reset_undoes_nobody_elses_charge() {
    for shape in SHAPES {
        let (table, clock) = table(sized(shape, 1), 9);
        table.try_acquire(&0).unwrap();
        let mut unheard = table.key(&0).acquire();
        if futures::FutureExt::now_or_never(&mut unheard).is_some() {
            assert!(shape.starts_with("leaky"), "{shape} has room to wait");
            continue;
        }
        table.reset(&0);
        table.reset(&0);
        table.try_acquire(&0).unwrap();
        clock.advance(secs(1));
        drop(unheard);
        assert_eq!(table.key(&0).available(), 0, "{shape}");
    }
}

#[test]
fn a_correction_and_a_refund_that_come_with_a_switch_reach_the_key() {
    for switch in [Policy::closed(), Policy::unlimited()] {
        let table = table(policy("10/h"), 9).0;
        let own = || table.key_with(&0, policy("50/h")).unwrap();
        let decision = own().check(10);
        table.key_with(&0, switch).unwrap().correct(&decision, 30);
        assert_eq!(own().available(), 20, "{switch}");
        table.key_with(&0, switch).unwrap().refund(5);
        assert_eq!(own().available(), 25, "{switch}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_key_changes_as_a_limiter_does(
        shape in prop::sample::select(&SHAPES[..]),
        calls in vec((prop::option::weighted(0.2, 0..60u64), 0..25u64, 0..20_000u64), 1..80),
    ) {
        let (mut now, mut own) = (ZERO, sized(shape, 20));
        let (table, clock) = table(own, 1);
        let limiter = Limiter::with_clock(own, clock.clone());
        for (change, cost, pause) in calls {
            now += millis(pause);
            clock.set(now);
            // A cost of 0 is a look, which would not give the key its new policy.
            let cost = cost.max(change.is_some().into());
            if let Some(limit) = change {
                own = sized(shape, limit + 1);
                limiter.set_policy(own).unwrap();
            }
            let (keyed, plain) = (table.key_with(&0, own).unwrap().check(cost), limiter.check(cost));
            prop_assert_eq!(keyed, plain);
        }
    }

    #[test]
    fn going_back_and_forth_never_beats_the_larger_bucket(
        (rate, burst) in (2..5_000u64, 2..1_000_000u64),
        smaller in (1..=100u64, 1..=100u64),
        calls in vec((any::<bool>(), 0..3_000_000_000u64, 0..4u32), 1..150),
    ) {
        let bucket = |rate: u64, burst: u64| policy(&format!("{}/s burst={}", rate.max(1), burst.max(1)));
        let policies = [bucket(rate, burst), bucket(rate * smaller.0 / 100, burst * smaller.1 / 100)];
        let (table, clock) = table(policies[0], 1);
        let judge = Limiter::with_clock(policies[0], clock.clone());
        for (is_smaller, pause, shift) in calls {
            clock.advance(nanos(pause >> (8 * shift)));
            let taken = table.key_with(&0, policies[usize::from(is_smaller)]).unwrap().try_acquire_up_to(u64::MAX);
            prop_assert!(judge.charge(taken) <= nanos(10));
        }
    }
}
