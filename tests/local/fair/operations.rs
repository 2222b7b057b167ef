//! Each operation on a share, and the total under all of them.

use std::{
    io::{self, Read},
    sync::Arc,
    thread,
};

use tickgate::{Combined, FairLimiter, KeyedLimiter, Limit, Limiter, Reason, Throttled};

use super::{Total, total};
use crate::*;

#[test]
fn a_policy_that_cannot_be_shared_is_an_error_that_names_it() {
    let (total, _) = total("unlimited", 10);
    for text in &EVERY_KIND[1..] {
        let policy = policy(&text.replace('#', "10/s"));
        let message = FairLimiter::<str>::new(policy, 10).unwrap_err().to_string();
        assert!(message.starts_with(&format!("`{policy}` cannot be shared fairly")), "{message}");
        assert_eq!(total.set_policy(policy).unwrap_err().to_string(), message);
    }
    assert_eq!(total.policy(), Policy::unlimited());
    let no_keys = FairLimiter::<str>::new(policy("10/s"), 0).unwrap_err();
    assert!(no_keys.to_string().starts_with("max_keys=0 is out of range"));
}

#[test]
fn a_busy_key_leaves_about_half_the_burst_and_a_full_bucket_admits_any_cost() {
    let (total, clock) = total("1000/s", 10);
    assert_eq!(total.try_acquire_n(&0, 1_001).unwrap_err().reason(), Reason::TooLarge);
    let first = drain(|| total.try_acquire(&0));
    assert!((400..=500).contains(&first), "{first}");
    assert_eq!(total.key(&1).available(), 1_000 - first as u64 - 1_000 / 32);

    clock.advance(secs(1));
    assert_eq!(total.key(&0).available(), 1_000);
    assert!(total.try_acquire_n(&0, 1_000).is_ok());
}

/// A share in a `Combined` takes the general path.
#[test]
fn the_short_and_the_general_path_agree_and_their_refusals_are_true() {
    let mut random = fastrand::Rng::with_seed(3);
    for burst in [1, 2, 7, 40, 1_000] {
        let text = format!("100/s burst={burst}");
        let [(short, short_clock), (general, general_clock)] = [(); 2].map(|()| total(&text, 10));
        let other = Limiter::new(Policy::unlimited());
        let check = |key: usize, cost| {
            let decision = short.key(&key).weight(key as u32).check(cost);
            let claims = [general.key(&key).weight(key as u32).claim(cost), other.claim(1)];
            assert_eq!(decision, Combined::new(claims).check()[0], "with a burst of {burst}");
            decision
        };
        let advance = |span| [&short_clock, &general_clock].map(|clock| clock.advance(span));
        for _ in 0..3_000 {
            let key = random.usize(..5);
            let cost = if random.bool() { 1 } else { random.u64(1..=burst) };
            let available = short.key(&key).available();
            let decision = check(key, cost);
            assert_eq!(decision.is_admitted(), cost <= available);
            assert_eq!(decision.remaining(), short.usage(&key).remaining());
            if let Some(wait) = decision.retry_after().filter(|_| random.u8(..4) == 0) {
                advance(wait - nanos(1));
                assert!(!check(key, cost).is_admitted());
                advance(nanos(1));
                assert!(check(key, cost).is_admitted());
            }
            advance(millis(random.u64(..8)));
        }
    }
}

#[test]
fn stats_count_the_calls_of_all_keys() {
    let (total, _) = total("10/s", 10);
    let passed = drain(|| total.try_acquire(&0)) + drain(|| total.key(&1).check(1).verdict());
    total.try_acquire_n(&2, 0).unwrap();
    assert_eq!((total.stats().admitted(), total.stats().refused()), (passed as u64, 2));
    assert_eq!(total.usage(&0).policy(), policy("10/s"));
}

#[test]
fn a_key_is_paused_alone_and_the_total_for_all() {
    let (total, clock) = total("100/s", 10);
    total.key(&0).pause(secs(30));
    let denied = total.try_acquire(&0).unwrap_err();
    assert_eq!((denied.reason(), denied.retry_after()), (Reason::Paused, Some(secs(30))));
    assert_eq!(total.usage(&0).paused_for(), Some(secs(30)));

    // The paused key's refund must not hold the total back for the pause.
    total.try_acquire_n(&1, 10).unwrap();
    total.key(&0).refund(10);
    assert_eq!((total.key(&0).available(), total.key(&1).available()), (0, 100));

    total.pause(secs(5));
    assert_eq!([0, 1].map(|key| wait(total.try_acquire(&key)).unwrap().as_secs()), [30, 5]);
    clock.advance(secs(10));
    assert!(total.try_acquire(&0).is_err() && total.try_acquire(&1).is_ok());
    total.key(&0).reset();
    assert!(total.try_acquire(&0).is_ok());
}

#[test]
fn a_busy_key_goes_on_while_an_emptied_bucket_refills() {
    let cuts: [fn(&Total); 3] = [
        |total| total.pause(secs(1)),
        |total| total.key(&0).lower_available(0),
        |total| total.set_policy(policy("1000/h burst=400")).unwrap(),
    ];
    for cut in cuts {
        let (total, clock) = total("1000/h", 10);
        let run_for = |seconds| {
            let each_second = (0..seconds).map(|_| {
                clock.advance(secs(1));
                drain(|| total.try_acquire(&0))
            });
            each_second.sum::<usize>()
        };
        run_for(7_200);
        cut(&total);
        assert!((8..=17).contains(&run_for(60)));

        // In the end half the burst is kept for others again.
        run_for(2 * 3_600);
        assert!(total.key(&1).available() > total.policy().limit() * 4 / 10);
    }
}

#[test]
fn claims_on_two_shares_of_one_total_add_up() {
    let (total, _) = total("100/s", 10);
    let both =
        |cost| Combined::new([0, 1].map(|key| total.key(&key).claim(cost))).acquire_blocking();
    assert_eq!(both(60).unwrap_err().reason(), Reason::TooLarge);
    assert_eq!([both(50), both(50)], [Ok(()); 2]);
}

#[test]
fn a_reset_gives_the_total_nothing_back() {
    let (total, _) = total("1000/s", 10);
    let mut passed = 0;
    for _ in 0..500 {
        passed += drain(|| total.try_acquire(&0));
        total.key(&0).reset();
    }
    assert!((950..=1_000).contains(&passed), "{passed}");
}

#[test]
fn shares_go_by_corrected_costs() {
    // One key asks for too much and the other for too little. Each call really costs 10.
    let (total, clock) = total("1000/s", 10);
    let mut calls = [0_u32; 2];
    for _ in 0..20_000 {
        clock.advance(millis(1));
        for (key, estimate) in [50, 1].into_iter().enumerate() {
            let decision = total.key(&key).check(estimate);
            total.key(&key).correct(&decision, 10);
            calls[key] += u32::from(decision.is_admitted());
        }
    }
    assert!(calls.iter().all(|calls| calls.abs_diff(1_000) < 75), "{calls:?}");
}

#[test]
fn a_key_that_is_charged_afterwards_pays_for_that_in_its_share() {
    let (total, clock) = total("1000/s", 10);
    assert_eq!(total.key(&0).charge(3_000), secs(2));
    let mut got = [3_000, 0];
    for _ in 0..10_000 {
        clock.advance(millis(1));
        for (key, got) in got.iter_mut().enumerate() {
            *got += drain(|| total.try_acquire(&key));
        }
    }
    assert!(got[0].abs_diff(got[1]) < 1_100, "{got:?}");
}

#[test]
fn a_key_cannot_reserve_ahead_and_lowers_the_total_for_all() {
    let (total, _) = total("100/s", 10);
    assert_eq!(total.key(&0).reserve(10, FOREVER).unwrap().delay(), ZERO);
    total.key(&0).lower_available(20);
    assert_eq!(total.key(&1).available(), 19);
    assert!(total.key(&1).reserve(30, FOREVER).is_err());
    assert_eq!(total.key(&1).try_acquire_up_to(30), 19);
}

#[test]
fn changes_give_nothing_and_the_shares_follow_them() {
    let (total, clock) = total("2000/s burst=200", 10);
    let mut got = [0; 2];
    for milli in 0..20_000 {
        if milli % 1_000 == 0 {
            let text = ["2000/s burst=200", "500/s burst=50"][milli / 1_000 % 2];
            total.set_policy(policy(text)).unwrap();
        }
        clock.advance(millis(1));
        for (key, weight) in [1, 4].into_iter().enumerate() {
            got[key] += drain(|| total.key(&key).weight(weight).try_acquire());
        }
    }
    assert!((24_500..=25_200).contains(&(got[0] + got[1])), "{got:?}");
    assert!(got[0].abs_diff(5_000) < 500, "{got:?}");

    total.set_policy(Policy::closed()).unwrap();
    assert_eq!(total.try_acquire(&2).unwrap_err().reason(), Reason::Closed);
    total.set_policy(Policy::unlimited()).unwrap();
    assert_eq!(total.key(&0).available(), u64::MAX);
    assert!(total.key(&0).weight(u32::MAX).try_acquire_n(u64::MAX).is_ok());
}

#[test]
fn the_largest_numbers_do_not_overflow() {
    for text in ["1/h burst=1", "10G/s burst=1000G", "unlimited", "closed"] {
        let (total, clock) = total(text, 10);
        for (key, weight) in [0, 1, u32::MAX].into_iter().enumerate() {
            let key = total.key(&key).weight(weight);
            key.charge(u64::MAX);
            key.refund(u64::MAX);
            assert_eq!(key.check(total.policy().limit().max(1)).is_admitted(), text != "closed");
            clock.advance(secs(3_600));
        }
    }
}

#[test]
fn a_request_that_another_limit_refuses_costs_its_key_nothing() {
    let (total, clock) = total("1000/s", 10);
    let caps = KeyedLimiter::with_clock(policy("100/s burst=5"), 10, clock.clone()).unwrap();
    let mut got = [0; 2];
    for _ in 0..10_000 {
        clock.advance(millis(1));
        let capped = Combined::new([total.key(&0).claim(1), caps.key(&0).claim(1)]);
        got[0] += drain(|| capped.try_acquire().map_err(Into::into));
        got[1] += drain(|| total.try_acquire(&1));
    }
    assert!(got[0] == 1_004 && got[1] > 9_000, "{got:?}");
}

#[test]
fn a_share_is_a_limit_and_paces_a_reader() {
    let (total, clock) = total("1000/s burst=100", 10);
    let limit: &dyn Limit = &total.key(&0);
    assert!(limit.try_acquire_n(100).is_ok() && limit.try_acquire().is_err());

    let mut reader = Throttled::fair(io::repeat(0).take(5_000), Arc::new(total), &1, 3);
    assert_eq!(io::copy(&mut reader, &mut io::sink()).unwrap(), 5_000);
    assert!((5_000..5_100).contains(&clock.now().as_millis()), "{:?}", clock.now());
}

#[test]
fn threads_never_get_more_than_the_total_and_each_admission_is_counted() {
    let (total, clock) = total("1000/s burst=5000", 100);
    let call = |thread: usize| {
        let passes = |at: &usize| {
            clock.advance(nanos(50_000));
            total.try_acquire(&(at % (1 + 40 * thread))).is_ok()
        };
        (0..50_000).filter(passes).count() as u64
    };
    let passed: u64 = thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|at| scope.spawn(move || call(at)))
            .map(|it| it.join().unwrap())
            .iter()
            .sum()
    });
    assert!((11_500..=15_000).contains(&passed), "{passed}");
    assert_eq!((total.stats().admitted(), total.stats().refused()), (passed, 200_000 - passed));
}
