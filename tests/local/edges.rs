//! Callers that keep to the rate, and requests to several limits.

use proptest::prelude::*;
use tickgate::{Combined, KeyedLimiter, Limiter, Reason};

use crate::{support::random::seeded, *};

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_sliding_window_never_refuses_a_caller_who_keeps_to_its_rate(
        limit in prop_oneof![1..4u64, 1..40u64],
        first in prop_oneof![Just(0), Just(500), 0..1_000u64],
        delays in prop::collection::vec(prop_oneof![9 => Just(0), 1 => 0..1_500u64], 150),
    ) {
        on_each_limiter!(&format!("sliding-window {limit}/{limit}s"), |limiter, clock| {
            clock.set(millis(first));
            for delay in &delays {
                prop_assert!(limiter.try_acquire().is_ok(), "at {:?}", clock.now());
                clock.advance(millis(1_000 + delay));
            }
        });
    }
}

#[test]
fn a_sliding_window_of_one_keeps_half_a_period_between_two_calls() {
    for (first, retry) in [(0, 10_000), (4_999, 5_001), (5_000, 10_000), (9_999, 5_001)] {
        on_each_limiter!("sliding-window 1/10s", |limiter, clock| {
            clock.set(millis(first));
            limiter.try_acquire().unwrap();
            assert_eq!(wait(limiter.try_acquire()), Some(millis(retry)));
        });
    }
}

#[test]
fn a_slow_leaky_bucket_has_room_for_one_to_wait() {
    for (text, each) in [("leaky-bucket 1/s", 1), ("leaky-bucket 0.5/s", 2)] {
        on_each_limiter!(text, |limiter, clock| {
            (0..4).for_each(|_| limiter.acquire_blocking().unwrap());
            assert_eq!(clock.now(), secs(3 * each));
        });
    }
}

#[test]
fn one_key_with_two_policies_is_refused_and_told_why() {
    let table = KeyedLimiter::<str>::with_clock(policy("10/s"), 9, ManualClock::new()).unwrap();
    let claim = |text| table.key_with("a", policy(text)).unwrap().claim(1);
    for first in [claim("10/s"), table.key("a").claim(1)] {
        let request = Combined::new([first, table.key("b").claim(1), claim("100/d")]);
        for denied in [request.try_acquire(), request.acquire_blocking()].map(Result::unwrap_err) {
            assert_eq!((denied.index(), denied.reason()), (2, Reason::TwoPolicies));
            assert!(denied.retry_after().is_none() && denied.to_string().contains("two policies"));
        }
    }
    assert_eq!(table.keys_in_debt(), 0);
    assert_eq!(Combined::new([table.key("a").claim(1), claim("10/s")]).try_acquire(), Ok(()));
}

#[test]
fn a_correction_counts_while_the_limit_is_closed() {
    let limiter = Limiter::with_clock(policy("100/s"), ManualClock::new());
    let decision = limiter.check(10);
    limiter.set_policy(Policy::closed()).unwrap();
    limiter.correct(&decision, 100);
    limiter.set_policy(policy("100/s")).unwrap();
    assert_eq!(limiter.available(), 0);
}

#[test]
fn a_transfer_keeps_the_times_of_the_uses() {
    for (from, to, moved_at, retry) in [
        ("rolling-window 5/min", "rolling-window 5/min", 59, 1),
        ("rolling-window 5/min", "rolling-window 4/h", 59, 3_541),
        ("fixed-window 5/min start=first", "fixed-window 5/min start=first", 59, 1),
        ("sliding-window 5/min", "sliding-window 2/min", 59, 1),
    ] {
        let clock = ManualClock::new();
        let [from, to] = [from, to]
            .map(|it| KeyedLimiter::<str>::with_clock(policy(it), 9, clock.clone()).unwrap());
        from.try_acquire_n("k", 5).unwrap();
        clock.set(secs(moved_at));
        from.transfer("k", &to);
        assert_eq!(wait(to.try_acquire("k")), Some(secs(retry)), "{}", to.policy());
    }
}

#[test]
fn a_transfer_adds_to_what_the_key_has_used_there() {
    let clock = ManualClock::new();
    let table =
        || KeyedLimiter::<str>::with_clock(policy("rolling-window 5/min"), 9, clock.clone());
    let (from, to) = (table().unwrap(), table().unwrap());
    from.try_acquire_n("k", 3).unwrap();
    clock.set(secs(50));
    to.try_acquire_n("k", 2).unwrap();
    from.transfer("k", &to);
    assert_eq!(
        [3, 4].map(|cost| wait(to.try_acquire_n("k", cost))),
        [10, 60].map(|it| Some(secs(it)))
    );
}

#[cfg(feature = "tokio")]
mod waiting {
    use std::sync::Arc;

    use futures::future::join_all;
    use tickgate::{Clock, TokioClock};
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    fn paused(text: &str) -> Limiter<TokioClock> {
        Limiter::with_clock(policy(text), TokioClock::new())
    }

    struct Stepping(TokioClock, ManualClock);

    impl Clock for Stepping {
        fn now_nanos(&self) -> u64 {
            self.0.now_nanos()
        }

        fn unix_nanos(&self) -> u64 {
            self.0.now_nanos() + self.1.now_nanos()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_step_of_the_wall_clock_reaches_those_who_wait_within_a_second() {
        let (clock, start) =
            (Arc::new(Stepping(TokioClock::new(), ManualClock::new())), Instant::now());
        let limiter = Limiter::with_clock(policy("fixed-window 1/d start=utc"), clock.clone());
        let waits =
            join_all((0..4).map(async |_| limiter.acquire().await.map(|()| start.elapsed())));
        let steps = async {
            for _ in 0..3 {
                sleep(secs(100)).await;
                clock.1.advance(secs(86_400));
            }
        };
        let went = tokio::join!(waits, steps).0.into_iter().map(|it| it.unwrap().as_secs());
        assert_eq!(Vec::from_iter(went), [0, 100, 200, 300]);
    }

    /// Tokio's timers tick once a millisecond, paused or not.
    #[tokio::test(start_paused = true)]
    async fn a_lone_caller_gets_the_whole_rate_and_no_burst_after_a_stall() {
        for (text, rate) in [("leaky-bucket 2500/s", 2_500), ("10000/s burst=1", 10_000)] {
            let (limiter, other) = (paused(text), paused("1M/s"));
            let both = Combined::new([limiter.claim(1), other.claim(1)]);
            for way in 0..3 {
                let (start, mut times) = (Instant::now(), Vec::new());
                while start.elapsed() < secs(1) {
                    match way {
                        0 => limiter.acquire().await.unwrap(),
                        1 => limiter.check_within(1, FOREVER).await.verdict().unwrap(),
                        _ => both.acquire().await.unwrap(),
                    }
                    times.push(start.elapsed());
                    if times.len() % 1_000 == 0 {
                        sleep(millis(5)).await;
                    }
                }
                assert!(
                    (rate * 95 / 100..=rate + 1).contains(&times.len()),
                    "{text}: {}",
                    times.len()
                );
                assert!(times.chunk_by(|a, b| a == b).all(|burst| burst.len() <= rate / 500));
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_does_not_wait_makes_up_for_nothing() {
        let limiter = paused("leaky-bucket 10000/s");
        for _ in 0..2 {
            limiter.acquire().await.unwrap();
        }
        assert_eq!(drain(|| limiter.try_acquire()), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_reservation_behind_waiters_who_leave_shuts_nothing() {
        let limiter = paused("10/s");
        limiter.try_acquire_n(10).unwrap();
        let waiters = join_all((0..1_000).map(|_| timeout(millis(10), limiter.acquire())));
        let reserve = async {
            sleep(millis(5)).await;
            limiter.reserve(1, FOREVER).unwrap()
        };
        _ = tokio::join!(waiters, reserve);
        let mut passed = 0;
        for _ in 0..990 {
            sleep(millis(100)).await;
            passed += drain(|| limiter.try_acquire());
        }
        assert_eq!(passed, 989);
    }

    /// The order in which requests go, each of which comes `gap` ms after the last.
    fn order_of(limits: [&str; 3], requests: &[[u64; 3]], gap: u64) -> Vec<(Duration, usize)> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let (limits, start) = (limits.map(paused), Instant::now());
            let request = async |(index, costs): (usize, &[u64; 3])| {
                sleep(millis(gap * index as u64)).await;
                Combined::new([0, 1, 2].map(|at| limits[at].claim(costs[at])))
                    .acquire()
                    .await
                    .unwrap();
                (start.elapsed(), index)
            };
            join_all(requests.iter().enumerate().map(request)).await
        })
    }

    #[test]
    fn a_small_request_does_not_pass_an_earlier_one_on_the_same_limits() {
        let limits = ["10/s burst=3", "fixed-window 5/s", "2/s burst=5"];
        let went = order_of(limits, &[[3, 3, 2], [3, 3, 1], [1, 1, 1]], 10);
        assert_eq!(went, [(ZERO, 0), (secs(1), 1), (millis(1_100), 2)]);
    }

    proptest! {
        #![proptest_config(seeded(1_500))]

        #[test]
        fn requests_on_the_same_limits_go_in_order(
            limits in prop::array::uniform3(prop::sample::select(&[
                "10/s burst=3", "2/s burst=5", "50/s burst=9", "fixed-window 5/s", "fixed-window 3/200ms",
                "sliding-window 4/s", "rolling-window 4/500ms", "leaky-bucket 7/s",
            ][..])),
            requests in prop::collection::vec(prop::array::uniform3(1..4u64), 2..8),
            gap in prop::sample::select(&[1, 10, 130, 400][..]),
        ) {
            let went = order_of(limits, &requests, gap);
            prop_assert!(went.is_sorted(), "{went:?}");
        }
    }
}
