//! What all limits have in common: the trait `Limit`, `reset`, counts, and a clock of one's own.

use std::{
    io::{self, ErrorKind, Write},
    sync::{Arc, Mutex},
    time::Instant,
};

use tickgate::{Combined, KeyedLimiter, Limit, Limiter, Reason, Throttled};

use crate::*;

/// Uses every method that does not need a runtime, on a fresh `10/s`.
fn use_everything(limit: &dyn Limit, clock: &ManualClock) {
    let decision = limit.check(8);
    assert_eq!((decision.limit(), decision.remaining()), (10, 2));
    limit.correct(&decision, 9);
    assert_eq!(limit.try_acquire(), Ok(()));
    assert_eq!(wait(limit.try_acquire_n(2)), Some(millis(200)));
    limit.refund(2);
    assert_eq!(limit.try_acquire_n(2), Ok(()));

    limit.acquire_blocking().unwrap();
    limit.acquire_n_blocking(2).unwrap();
    assert_eq!(clock.now(), millis(300));
    assert_eq!(wait(limit.acquire_within_blocking(5, millis(400))), Some(millis(100)));
    assert_eq!(limit.check_within_blocking(5, millis(500)).limit(), 10);
    assert_eq!(clock.now(), millis(800));

    limit.pause(secs(7));
    assert_eq!(limit.check(1).reason(), Some(Reason::Paused));
}

#[test]
fn every_limiter_and_every_pointer_to_one_is_a_limit() {
    let limiter = |clock: &ManualClock| Limiter::with_clock(policy("10/s"), clock.clone());
    let clocks = [(); 6].map(|()| ManualClock::new());
    use_everything(&limiter(&clocks[0]), &clocks[0]);
    use_everything(&ShardedLimiter::with_clock(policy("10/s"), clocks[1].clone()), &clocks[1]);
    use_everything(&&limiter(&clocks[2]), &clocks[2]);
    use_everything(&Arc::new(limiter(&clocks[3])), &clocks[3]);
    let boxed: Box<dyn Limit> = Box::new(limiter(&clocks[4]));
    use_everything(&boxed, &clocks[4]);

    let plans = KeyedLimiter::<str>::with_clock(policy("1/s"), 4, clocks[5].clone()).unwrap();
    use_everything(&plans.key_with("acme", policy("10/s")).unwrap(), &clocks[5]);
    assert_eq!(plans.key("other").available(), 1);
}

/// Gives the answers of its script, then passes everything up to `most`. It notes each call.
#[derive(Default)]
struct Mock {
    script: Mutex<Vec<Denied>>,
    most: Option<u64>,
    taken: Mutex<Vec<u64>>,
    refunded: Mutex<Vec<u64>>,
}

impl Mock {
    fn refusing(waits: &[Option<Duration>]) -> Self {
        let script = waits.iter().rev().map(|wait| Denied::new(Reason::Limit, *wait));
        Self { script: Mutex::new(script.collect()), ..Self::default() }
    }
}

impl Limit for Mock {
    fn try_acquire_n(&self, cost: u64) -> Result<(), Denied> {
        if let Some(denied) = self.script.lock().unwrap().pop() {
            return Err(denied);
        }
        if self.most.is_some_and(|most| cost > most) {
            return Err(Denied::new(Reason::TooLarge, None));
        }
        self.taken.lock().unwrap().push(cost);
        Ok(())
    }

    fn refund(&self, units: u64) {
        self.refunded.lock().unwrap().push(units);
    }
}

#[test]
fn a_refusal_of_ones_own_reads_back_and_equals_a_real_one() {
    use Reason::*;

    for reason in [Limit, TooLarge, Paused, Closed, QueueFull, TableFull, Outage, TwoPolicies] {
        for retry_after in [Some(ZERO), Some(secs(3)), None] {
            let denied = Denied::new(reason, retry_after);
            let expected = if (reason, retry_after) == (Limit, None) { TooLarge } else { reason };
            assert_eq!((denied.reason(), denied.retry_after()), (expected, retry_after));
            assert!(!denied.is_degraded());
        }
    }
    assert!(Denied::new(Limit, Some(FOREVER)).retry_after() > Some(secs(500 * 365 * 86_400)));

    let limiter = Limiter::with_clock(policy("1/s"), ManualClock::new());
    assert_eq!(limiter.try_acquire_n(2), Err(Denied::new(TooLarge, None)));
    limiter.try_acquire().unwrap();
    assert_eq!(limiter.try_acquire(), Err(Denied::new(Limit, Some(secs(1)))));
}

#[test]
fn a_mock_has_decisions_and_corrections() {
    let mock = Mock::refusing(&[Some(secs(3))]);
    let refused = mock.check(5);
    assert_eq!((refused.retry_after(), refused.remaining()), (Some(secs(3)), 0));
    let passed = mock.check(5);
    assert_eq!((passed.is_admitted(), passed.remaining()), (true, u64::MAX));
    for (decision, actual) in [(refused, 1), (passed, 2), (passed, 9)] {
        mock.correct(&decision, actual);
    }
    assert_eq!(*mock.refunded.lock().unwrap(), [3]);
}

#[test]
fn a_blocking_wait_on_a_mock_sleeps_as_it_is_told_and_no_longer_than_it_may() {
    let start = Instant::now();
    let mock = Mock::refusing(&[Some(millis(2)), Some(ZERO), Some(millis(2))]);
    assert_eq!(mock.acquire_n_blocking(4), Ok(()));
    assert!(start.elapsed() >= millis(4));
    assert_eq!(*mock.taken.lock().unwrap(), [4]);

    let slow = Mock::refusing(&[Some(millis(1)), Some(secs(3_600))]);
    assert_eq!(wait(slow.acquire_within_blocking(1, secs(3_600))), Some(secs(3_600)));
    assert_eq!(wait(Mock::refusing(&[None]).acquire_blocking()), None);
    let eager = Mock::refusing(&[Some(ZERO); 100]);
    assert!(!eager.check_within_blocking(1, millis(3)).is_admitted());
}

#[test]
fn a_mock_throttles_in_pieces_that_it_can_take() {
    let mock = Mock { most: Some(100), ..Mock::default() };
    let mut writer = Throttled::new(Vec::new(), &mock);
    writer.write_all(&[7; 1_000]).unwrap();
    assert_eq!(writer.get_ref().len(), 1_000);
    let taken = mock.taken.lock().unwrap();
    assert_eq!(taken.iter().sum::<u64>(), 1_000);
    assert!(taken.len() <= 20, "{taken:?}");

    let shut = Mock { most: Some(0), ..Mock::default() };
    let error = Throttled::new(io::sink(), shut).write(&[7; 1_000]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::QuotaExceeded);
}

/// Passes on only what has no default that would do.
struct Wrapper(Limiter<ManualClock>);

impl Limit for Wrapper {
    fn try_acquire_n(&self, cost: u64) -> Result<(), Denied> {
        self.0.try_acquire_n(cost)
    }

    fn check(&self, cost: u64) -> tickgate::Decision {
        self.0.check(cost)
    }

    fn correct(&self, decision: &tickgate::Decision, actual: u64) {
        self.0.correct(decision, actual);
    }
}

#[test]
fn a_wrapper_gives_its_limiters_status_to_waits_and_to_a_throttle() {
    let wrapper = Wrapper(Limiter::with_clock(policy("fixed-window 16_000/s"), ManualClock::new()));
    let decision = wrapper.check_within_blocking(800, FOREVER);
    wrapper.correct(&decision, 250);
    assert_eq!(wrapper.0.available(), 15_750);
    assert_eq!(Throttled::new(io::sink(), &wrapper).write(&[7; 1 << 16]).unwrap(), 15_750);
}

#[test]
fn a_throttle_that_borrows_nothing_can_stand_beside_one_that_does() {
    fn shorten<'a>(owned: Throttled<'static, Vec<u8>>) -> Throttled<'a, Vec<u8>> {
        owned
    }
    let limiter = Arc::new(Limiter::with_clock(policy("10/s"), ManualClock::new()));
    let owned = Throttled::new(Vec::new(), limiter.clone());
    for mut writer in [shorten(owned), Throttled::new(Vec::new(), &*limiter)] {
        writer.write_all(b"abc").unwrap();
    }
    assert_eq!(limiter.available(), 4);
}

#[test]
fn a_reset_ends_a_pause_and_a_debt() {
    for kind in EVERY_KIND {
        on_each_limiter!(&kind.replace('#', "8/min"), |limiter, _| {
            let whole = limiter.available();
            limiter.try_acquire().unwrap();
            limiter.charge(100);
            limiter.pause(secs(3_600));
            limiter.reset();
            assert_eq!(
                (limiter.available(), limiter.usage().paused_for()),
                (whole, None),
                "{kind}"
            );
            assert_eq!(limiter.try_acquire_n(whole), Ok(()), "{kind}");
            assert!(limiter.try_acquire().is_err(), "{kind}");
        });
    }
}

#[test]
fn a_reset_forgets_what_its_own_thread_has_spent_of_a_lease() {
    let clock = ManualClock::new();
    let limiter = leasing(policy("1000/h"), &clock);
    (0..300).try_for_each(|_| limiter.try_acquire()).unwrap();
    limiter.reset();
    assert_eq!(drain(|| limiter.try_acquire()), 1_000);
}

#[test]
fn a_reset_ends_a_refusal_that_is_being_repeated() {
    let limiter = Limiter::new(policy("1/h"));
    for _ in 0..5 {
        assert_eq!((0..10_000).filter(|_| limiter.try_acquire().is_ok()).count(), 1);
        limiter.reset();
    }
}

#[test]
fn a_limiter_counts_only_if_it_is_asked_to() {
    for kind in EVERY_KIND {
        // A leaky bucket needs room for the waiter.
        let rate = if kind.starts_with("leaky") { "4/min capacity=5" } else { "4/min" };
        let builder = Limiter::builder(policy(&kind.replace('#', rate)));
        assert_eq!(builder.clone().build().stats(), None);

        let limiter = builder.keep_stats().clock(ManualClock::new()).build();
        limiter.try_acquire_n(4).unwrap();
        assert!(limiter.try_acquire().is_err() && !limiter.check(1).is_admitted());
        assert!(limiter.check(0).is_admitted());
        limiter.acquire_blocking().unwrap();
        let stats = limiter.stats().unwrap();
        assert_eq!((stats.admitted(), stats.delayed(), stats.refused()), (2, 1, 2), "{kind}");
    }
}

/// Such a limiter leases, and repeats its refusals.
#[test]
fn counts_are_exact_at_full_speed_on_several_threads() {
    for text in ["1G/s", "fixed-window 300_000/d", "60/min"] {
        let limiter = Limiter::builder(policy(text)).keep_stats().build();
        let passed: usize = std::thread::scope(|scope| {
            let call = || (0..200_000).filter(|_| limiter.try_acquire().is_ok()).count();
            [(); 3].map(|()| scope.spawn(call)).into_iter().map(|it| it.join().unwrap()).sum()
        });
        let stats = limiter.stats().unwrap();
        let expected = (passed as u64, 600_000 - passed as u64);
        assert_eq!((stats.admitted(), stats.refused()), expected, "{text}");
    }
}

#[test]
fn a_refused_request_counts_only_on_the_limit_that_it_names() {
    // With five limits it takes the general path.
    for len in [3, 5] {
        let clock = ManualClock::new();
        let limits = ["1/s", "1/min", "9/s", "9/s", "9/s"]
            .map(|text| Limiter::builder(policy(text)).keep_stats().clock(clock.clone()).build());
        let request = Combined::new(Vec::from_iter(limits[..len].iter().map(|it| it.claim(1))));
        request.try_acquire().unwrap();
        assert!(request.try_acquire().is_err() && !request.check()[0].is_admitted());
        assert!(request.acquire_within_blocking(secs(5)).is_err());
        request.acquire_blocking().unwrap();
        let counts = limits.each_ref().map(|limit| {
            let stats = limit.stats().unwrap();
            (stats.admitted(), stats.delayed(), stats.refused())
        });
        assert_eq!(counts[..3], [(2, 1, 0), (2, 1, 3), (2, 1, 0)]);
    }
}

#[test]
fn a_combined_wait_is_corrected_in_the_window_that_it_was_charged_in() {
    let clock = ManualClock::new();
    let [requests, tokens] = ["1/s", "fixed-window 1000/min"]
        .map(|text| Limiter::with_clock(policy(text), clock.clone()));
    let call = Combined::new([requests.claim(1), tokens.claim(800)]);
    let first = call.check_within_blocking(FOREVER);

    let refused = call.check_within_blocking(secs(1));
    assert!(refused.iter().all(|decision| decision.retry_after() == Some(secs(59))));
    tokens.correct(&refused[1], 0);
    assert_eq!(tokens.available(), 200);

    let second = call.check_within_blocking(FOREVER);
    assert_eq!((clock.now(), second[1].remaining()), (secs(60), 200));
    tokens.correct(&first[1], 100);
    assert_eq!(tokens.available(), 200);
    tokens.correct(&second[1], 100);
    assert_eq!(tokens.available(), 900);
}

#[test]
fn a_cap_waits_on_its_own_clock() {
    let clock = ManualClock::new();
    let calls = tickgate::InFlight::<str>::builder(1, 10).clock(clock.clone()).build().unwrap();
    let permit = calls.key("a").try_acquire().unwrap();
    let denied = calls.key("a").acquire_within_blocking(1, secs(90)).unwrap_err();
    assert_eq!((clock.now(), denied.reason()), (secs(90), Reason::Limit));
    drop(permit);
    assert_eq!(calls.key("a").available(), 1);
}

#[cfg(feature = "tokio")]
mod in_a_task {
    use futures::future::join_all;
    use tickgate::TokioClock;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn waits_through_the_trait_stand_in_the_limiters_queue() {
        let limiter = Arc::new(Limiter::with_clock(policy("10/s"), TokioClock::new()));
        let limit: Arc<dyn Limit> = limiter.clone();
        let start = Instant::now();
        limit.acquire_n(10).await.unwrap();
        let went = join_all([9, 1].map(async |cost| {
            assert_eq!(limit.check_within(cost, FOREVER).await.limit(), 10);
            start.elapsed()
        }));
        let (went, waiting) = tokio::join!(went, async { limiter.waiting() });
        assert_eq!((went, waiting), (vec![millis(900), secs(1)], 2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_on_a_mock_sleeps_as_it_is_told_and_no_longer_than_it_may() {
        let start = Instant::now();
        let waits = [Some(secs(20)), Some(secs(30))];
        assert_eq!(Mock::refusing(&waits).acquire().await, Ok(()));
        assert_eq!(start.elapsed(), secs(50));
        let refused = Mock::refusing(&waits).check_within(1, secs(49)).await;
        assert_eq!((refused.retry_after(), start.elapsed()), (Some(secs(30)), secs(70)));

        let mut bytes = Throttled::new(&[7; 300][..], Mock::refusing(&waits));
        assert_eq!(tokio::io::copy(&mut bytes, &mut tokio::io::sink()).await.unwrap(), 300);
        assert_eq!(start.elapsed(), secs(120));
    }

    #[tokio::test(start_paused = true)]
    async fn a_reset_lets_those_go_who_wait_out_a_pause() {
        let limiter = Limiter::with_clock(policy("10/s"), TokioClock::new());
        let other = Limiter::with_clock(policy("10/s"), TokioClock::new());
        let start = Instant::now();
        limiter.pause(secs(3_600));
        let both = Combined::new([limiter.claim(2), other.claim(2)]);
        let (alone, decisions, ()) =
            tokio::join!(limiter.acquire(), both.check_within(FOREVER), async {
                sleep(secs(5)).await;
                limiter.reset();
            });
        assert_eq!((alone, start.elapsed()), (Ok(()), secs(5)));
        assert_eq!(Vec::from_iter(decisions.iter().map(|it| it.remaining())), [7, 8]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_combined_cost_of_zero_stands_behind_nobody() {
        use futures::FutureExt;

        let limits = [(); 2].map(|()| Limiter::with_clock(policy("1/h"), TokioClock::new()));
        limits[0].try_acquire().unwrap();
        let mut waiter = limits[0].acquire();
        assert_eq!((&mut waiter).now_or_never(), None);
        for indexes in [&[0][..], &[0, 0], &[0, 1]] {
            let nothing =
                Combined::new(Vec::from_iter(indexes.iter().map(|at| limits[*at].claim(0))));
            assert_eq!(nothing.acquire().now_or_never(), Some(Ok(())));
            assert!(nothing.check_within(secs(1)).now_or_never().unwrap()[0].is_admitted());
        }
    }

    #[cfg(feature = "redis")]
    #[tokio::test(start_paused = true)]
    async fn a_limiter_becomes_an_any_limiter_that_counts() {
        let limiter = Arc::new(Limiter::with_clock(policy("2/s"), TokioClock::new()));
        let any = tickgate::AnyLimiter::from(limiter.clone());
        any.without_key().try_acquire().await.unwrap();
        any.try_acquire(&()).await.unwrap();
        assert_eq!(wait(limiter.try_acquire()), Some(millis(500)));
        any.without_key().acquire().await.unwrap();
        let stats = any.stats();
        assert_eq!((stats.admitted(), stats.delayed(), stats.refused()), (3, 1, 1));

        any.set_policy(policy("5/s")).unwrap();
        any.without_key().reset().await.unwrap();
        assert_eq!(limiter.available(), 5);

        // Neither kind has a key to give a policy to. This makes no call to Redis.
        let redis = tickgate::RedisClient::new("redis://127.0.0.1:1").unwrap();
        let remote = tickgate::RedisLimiter::keyless(&redis, "one", policy("2/s")).unwrap();
        for limiter in [any, remote.into()] {
            assert!(limiter.key_with(&(), policy("9/s")).is_err());
        }
    }
}
