//! Counts the writes and locks of the shipped source, with plain atomics and no loom.
//!
//! One thread plays 64 cores and changes core after every call, so that no core keeps a shared
//! line to itself. `-- --nocapture` prints the counts.

include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

// The source does not use every operation of the stand-in.
#[allow(dead_code)]
mod sync;
mod threads;

use std::{sync::atomic, time::Duration};

use sync::{Counts, measure};

const ALGORITHMS: [&str; 4] = ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"];
const BURST: u64 = 10_000_000;
/// Admitted decisions for each write to a shared line, at least.
const TARGET: u64 = 250;

/// `ManualClock` would count as a shared line, which a processor's counter is not.
#[derive(Default)]
struct UncountedClock(atomic::AtomicU64);

impl Clock for &UncountedClock {
    fn now_nanos(&self) -> u64 {
        self.0.load(atomic::Ordering::Relaxed)
    }

    fn unix_nanos(&self) -> u64 {
        const IN_2026: u64 = 1_780_000_000_000_000_000;
        IN_2026 + self.now_nanos()
    }
}

/// Admits `calls` calls, `gap_nanos` apart, and returns the decisions for each shared write.
fn decisions_a_shared_write(slack: Option<u64>, calls: u64, gap_nanos: u64) -> u64 {
    let clock = UncountedClock::default();
    let policy = Policy::token_bucket(Rate::per_second(BURST), BURST).unwrap();
    let builder = ShardedLimiter::builder(policy).shards(threads::CORES).clock(&clock);
    let limiter = slack.into_iter().fold(builder, ShardedBuilder::slack).build();
    let Counts { shared_writes, locks, .. } = measure(|| {
        let mut admitted = 0;
        while admitted < calls {
            match limiter.try_acquire() {
                Ok(()) => admitted += 1,
                // The last units lie in other cores' leases, which hold half the slack at most.
                Err(_) => assert!(BURST - admitted <= BURST / 200, "refused after {admitted}"),
            }
            clock.0.fetch_add(gap_nanos, atomic::Ordering::Relaxed);
            threads::rotate();
        }
    });
    assert_eq!((locks, limiter.stats().admitted()), (0, calls));
    let ratio = calls / shared_writes;
    println!("{calls} calls {gap_nanos} ns apart: {shared_writes} shared writes, 1 in {ratio}");
    ratio
}

#[test]
fn shards_at_the_policys_rate_seldom_write_a_shared_line() {
    assert!(decisions_a_shared_write(None, BURST / 2, 100) > TARGET);
}

#[test]
fn shards_that_drain_the_whole_burst_seldom_write_a_shared_line() {
    assert!(decisions_a_shared_write(None, BURST, 0) > TARGET);
}

/// Four times the rate is offered to a bucket that starts empty, so there is no room for a lease.
#[test]
fn under_overload_only_an_admission_writes_a_shared_line_and_all_that_is_allowed_passes() {
    const ALLOWED: u64 = 500_000;
    let clock = UncountedClock::default();
    let policy = Policy::token_bucket(Rate::per_second(BURST), BURST).unwrap();
    let builder = ShardedLimiter::builder(policy).shards(threads::CORES).initial_level(0);
    let limiter = builder.clock(&clock).build();
    let Counts { shared_writes, locks, .. } = measure(|| {
        for _ in 0..4 * ALLOWED {
            clock.0.fetch_add(25, atomic::Ordering::Relaxed);
            _ = limiter.try_acquire();
            threads::rotate();
        }
    });
    let (admitted, refused) = (limiter.stats().admitted(), limiter.stats().refused());
    assert_eq!((locks, admitted, refused), (0, ALLOWED, 3 * ALLOWED));
    // The latest time is noted once in each of the 50 ms, and may lie in another line than the word.
    assert!(shared_writes <= admitted + 50, "{shared_writes}");
}

/// The control: the meter does see a contended word.
#[test]
fn without_leases_every_admission_writes_a_shared_line() {
    assert_eq!(decisions_a_shared_write(Some(0), 100_000, 0), 1);
}

fn policy(algorithm: &str) -> Policy {
    format!("{algorithm} 100_000/s").parse().unwrap()
}

#[test]
fn a_refusal_by_a_limiter_writes_nothing() {
    for algorithm in ALGORITHMS {
        let clock = UncountedClock::default();
        let limiter = Limiter::with_clock(policy(algorithm), &clock);
        assert_eq!(measure(|| limiter.try_acquire_n(100_000).unwrap()).writes, 1);
        let refusals = measure(|| {
            assert!(limiter.try_acquire().is_err() && !limiter.check(1).is_admitted());
            assert!(limiter.reserve(1, Duration::ZERO).is_err());
            assert!(Combined::new([limiter.claim(1)]).try_acquire().is_err());
            assert_eq!((limiter.try_acquire_up_to(5), limiter.available()), (0, 0));
            // A write in a later window would have a sliding window's `newest` to record.
            clock.0.store(1_000_000_000, atomic::Ordering::Relaxed);
            assert!(limiter.try_acquire_n(100_001).is_err());
        });
        assert_eq!(refusals, Counts::default(), "{algorithm}");
    }
}

/// Runs every kind of decision on `$limit`, from a full limit into debt.
macro_rules! decide {
    ($limit:expr) => {
        measure(|| {
            for cost in [1, 1, 1, 30_000, 1].repeat(5) {
                let _ = ($limit.try_acquire_n(cost), $limit.check(cost), $limit.available());
                let _ = ($limit.try_acquire_up_to(cost), $limit.reserve(cost, Duration::MAX));
                let _ = (Combined::new([$limit.claim(cost)]).try_acquire(), $limit.charge(cost));
                threads::rotate();
            }
            assert!($limit.try_acquire().is_err());
        })
    };
}

#[test]
fn only_the_insertion_of_a_key_takes_a_lock() {
    for algorithm in ALGORITHMS {
        let (policy, clock) = (policy(algorithm), &UncountedClock::default());
        let limiter = Limiter::with_clock(policy, clock);
        let sharded = ShardedLimiter::with_clock(policy, clock);
        assert_eq!([decide!(limiter).locks, decide!(sharded).locks], [0, 0], "{algorithm}");

        // Enough keys that some live outside their home line.
        let keyed = KeyedLimiter::<u32>::with_clock(policy, 20_000, clock).unwrap();
        let touch_all = || (0..20_000).for_each(|key| _ = keyed.try_acquire(&key));
        assert_eq!(measure(|| assert_eq!(keyed.key(&0).available(), 100_000)).locks, 0);
        // Each insertion takes one lock, and so does each split of the 256 blocks that there can be.
        assert!((20_000..20_256).contains(&measure(touch_all).locks), "{algorithm}");
        assert_eq!(measure(touch_all).locks, 0);
        assert_eq!(decide!(keyed.key(&0)).locks, 0, "{algorithm}");
    }
}

#[test]
fn a_share_takes_no_lock_once_its_key_is_known_and_one_write_while_there_is_plenty() {
    let clock = &UncountedClock::default();
    let total =
        FairLimiter::<u32>::builder(policy("token-bucket"), 100).clock(clock).build().unwrap();
    // The second write is the count, in the thread's own shard.
    let with_plenty = measure(|| total.try_acquire(&0).unwrap());
    assert_eq!((with_plenty.writes, with_plenty.locks), (2, 0));

    assert_eq!(measure(|| total.try_acquire_n(&0, 30_000).unwrap()).locks, 1);
    assert_eq!(decide!(total.key(&0)).locks, 0);
}

/// Such a client is idle between its calls, so its slot could be given to another.
#[test]
fn clients_within_their_limit_keep_their_slots() {
    let policies = ALGORITHMS.iter().chain(&["rolling-window"]).map(|it| format!("{it} 100/10ms"));
    let starts = ["first", "utc"].map(|start| format!("fixed-window 100/10ms start={start}"));
    for (text, is_own) in policies.chain(starts).flat_map(|it| [(it.clone(), false), (it, true)]) {
        let (policy, clock) = (text.parse().unwrap(), &UncountedClock::default());
        let keyed = KeyedLimiter::<u32>::with_clock(policy, 1_000_000, clock).unwrap();
        // Each client calls ten times a second.
        let round = || {
            for key in 0..20_000 {
                clock.0.fetch_add(5_000, atomic::Ordering::Relaxed);
                let key =
                    if is_own { keyed.key_with(&key, policy).unwrap() } else { keyed.key(&key) };
                key.try_acquire().unwrap();
            }
        };
        (0..3).for_each(|_| round());
        assert_eq!(measure(round).locks, 0, "{text}, own: {is_own}");
    }
}
