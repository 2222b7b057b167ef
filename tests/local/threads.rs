//! Real threads, more of them than most test machines have cores.

use std::{
    sync::{
        Barrier,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use tickgate::{Combined, KeyedLimiter, Limiter, ManualClock, ShardedLimiter, WhenFull};

use crate::*;

const THREADS: usize = 8;
const COUNTING: [&str; 3] = ["token-bucket", "fixed-window", "sliding-window"];

/// The sum of `work` over threads that start together.
fn race(work: impl Fn(usize) -> usize + Sync) -> usize {
    let (start, work) = (&Barrier::new(THREADS), &work);
    thread::scope(|scope| {
        let run = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let handles: Vec<_> = (0..THREADS).map(run).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).sum()
    })
}

#[test]
fn the_last_token_goes_to_one_thread() {
    for algorithm in COUNTING {
        on_each_limiter!(&format!("{algorithm} 1_000/s"), |limiter, clock| {
            for _ in 0..20 {
                assert_eq!(race(|_| drain(|| limiter.try_acquire())), 1_000);
                clock.advance(secs(2));
            }
        });
    }
}

#[test]
fn racing_reservations_get_distinct_times() {
    on_each_limiter!("leaky-bucket 1/ms capacity=20_000", |limiter, _| {
        let delays = || limiter.reserve(1, FOREVER).ok().map(|place| place.delay().as_millis());
        let sum = race(|_| std::iter::from_fn(delays).sum::<u128>() as usize);
        assert_eq!(sum, (0..20_000).sum::<usize>());
    });
}

/// A thread that is descheduled for a time slice holds a reading that is 100 bursts old.
#[test]
fn a_stale_reading_refuses_nobody() {
    let limiter = Limiter::new(policy("1_000_000_000/s burst=10_000"));
    assert_eq!(race(|_| (0..5_000_000).filter(|_| limiter.try_acquire().is_err()).count()), 0);
}

#[test]
fn shards_give_out_the_limit_once_and_count_every_call() {
    for algorithm in COUNTING {
        let clock = ManualClock::new();
        let limiter = ShardedLimiter::with_clock(policy(&format!("{algorithm} 200_000/s")), clock);
        let cost = |index| 1 + index % 3;
        let calls = std::sync::atomic::AtomicU64::new(0);
        let raced = race(|index| {
            let passed = drain(|| limiter.try_acquire_n(cost(index) as u64));
            calls.fetch_add(passed as u64, Relaxed);
            passed * cost(index)
        });
        let rest = drain(|| limiter.try_acquire());
        assert!(rest <= 2_000);
        assert_eq!(raced + rest, 200_000);
        assert_eq!(limiter.stats().admitted(), calls.into_inner() + rest as u64);
        assert_eq!(limiter.stats().refused(), THREADS as u64 + 1);
    }
}

#[test]
fn changes_under_load_lose_no_use() {
    for algorithm in COUNTING {
        // Leases may hold a quarter of the limit, so all calls must fit beside that.
        let plans = [70_000, 70_001, 70_002].map(|limit| policy(&format!("{algorithm} {limit}/s")));
        on_each_limiter!(&plans[0].to_string(), |limiter, _, owner| {
            let admitted = race(|index| match index {
                0 | 1 => (0..2_000).filter(|n| owner.set_policy(plans[n % 3]).is_err()).count(),
                _ => (0..8_000).filter(|_| limiter.try_acquire().is_ok()).count(),
            });
            owner.set_policy(plans[0]).unwrap();
            assert_eq!((admitted, limiter.available()), (48_000, 22_000));
        });
    }
}

#[test]
fn combined_limits_never_admit_too_much() {
    let clock = ManualClock::new();
    let [wide, narrow] =
        ["30_000/s", "20_000/s"].map(|t| Limiter::with_clock(policy(t), clock.clone()));
    let admitted =
        race(|_| drain(|| Ok(Combined::new([wide.claim(1), narrow.claim(1)]).try_acquire()?)));
    assert_eq!(admitted, 20_000);
    assert!((10_000 - THREADS as u64..=10_000).contains(&wide.available()));
}

#[test]
fn threads_that_meet_a_new_key_share_one_burst() {
    let table = KeyedLimiter::<u64>::with_clock(policy("5/s"), 20_000, ManualClock::new()).unwrap();
    let admitted = race(|_| (0..20_000).filter(|key| table.try_acquire(key).is_ok()).count());
    assert_eq!((admitted, table.stats().admitted()), (5 * 20_000, 5 * 20_000));
}

/// Slots change hands all the time while the clock moves and the policy is rewritten.
#[test]
fn a_reused_slot_gives_no_key_more_than_its_share() {
    let (clock, plan) = (ManualClock::new(), policy("fixed-window 3/s"));
    let builder = KeyedLimiter::<usize>::builder(plan, 1).when_full(WhenFull::RefuseNew);
    let table = builder.clock(clock.clone()).build().unwrap();
    let (done, passes) = (AtomicBool::new(false), std::sync::Mutex::new(Vec::new()));
    race(|index| {
        let mut call = index;
        while !done.load(Relaxed) {
            call += 1;
            let before = clock.now();
            if table.try_acquire(&(call % 7)).is_ok() && clock.now() == before {
                passes.lock().unwrap().push((before, call % 7));
            }
            if call % 64 == 0 {
                [Policy::closed(), plan]
                    .into_iter()
                    .try_for_each(|it| table.set_policy(it))
                    .unwrap();
                clock.advance(secs(1));
                done.fetch_or(before >= secs(10_000), Relaxed);
            }
        }
        0
    });
    let mut passes = passes.into_inner().unwrap();
    passes.sort();
    assert_eq!(passes.chunk_by(|a, b| a == b).map(<[_]>::len).max(), Some(3));
}
