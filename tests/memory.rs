//! What the limiters allocate. The allocator counts for the whole process, so this is one test.

use std::{alloc::System, time::Duration};

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tickgate::{Combined, KeyedLimiter, Limiter, Policy, ShardedLimiter};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn bytes_allocated_by(work: impl FnOnce()) -> usize {
    let region = Region::new(ALLOCATOR);
    work();
    region.change().bytes_allocated
}

fn decisions_and_changes_allocate_nothing(policy: Policy) {
    let (plain, sharded) = (Limiter::new(policy), ShardedLimiter::new(policy));
    let keyed = KeyedLimiter::<u64>::new(policy, 100).unwrap();
    macro_rules! use_all_of {
        ($limiter:expr, $cost:expr) => {
            let _ = ($limiter.try_acquire(), $limiter.check($cost), $limiter.available());
            let _ = $limiter.reserve($cost, Duration::MAX).map(|place| place.cancel());
            $limiter.charge($limiter.try_acquire_up_to($cost));
            $limiter.refund(1);
        };
    }
    let allocated = bytes_allocated_by(|| {
        for n in 0..2_000 {
            use_all_of!(plain, n);
            use_all_of!(sharded, n);
            use_all_of!(keyed.key(&n), n);
            let claims = [plain.claim(1), sharded.claim(1), keyed.key(&n).claim(1)];
            let _ = Combined::new(claims).try_acquire();
            plain.set_policy(policy).and(sharded.set_policy(policy)).unwrap();
            keyed.set_policy(policy).unwrap();
        }
    });
    assert_eq!(allocated, 0, "{policy}");
}

fn a_table_takes_32_bytes_a_key() {
    let (policy, small) = ("10/h".parse().unwrap(), 256 << 10);
    for (keys, extra) in [(1, small), (4_096, small), (30_000, small), (100_000, 0), (999_999, 0)] {
        let size = bytes_allocated_by(|| drop(KeyedLimiter::<u64>::new(policy, keys).unwrap()));
        assert!(size <= 32 * keys + extra, "{size} bytes for {keys} keys");
    }
}

fn a_flood_of_keys_takes_no_memory_and_frees_no_abuser() {
    let table = KeyedLimiter::<u64>::new("10/h".parse().unwrap(), 100_000).unwrap();
    table.try_acquire_n(&0, 10).unwrap();
    let flood = || (1..=10_000_000).try_for_each(|key| table.try_acquire(&key)).unwrap();
    assert_eq!(bytes_allocated_by(flood), 0);
    assert!(table.try_acquire(&0).is_err());
}

#[test]
fn memory_is_fixed_once_a_limiter_is_built() {
    for algorithm in ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"] {
        decisions_and_changes_allocate_nothing(format!("{algorithm} 500_000/h").parse().unwrap());
    }
    a_table_takes_32_bytes_a_key();
    a_flood_of_keys_takes_no_memory_and_frees_no_abuser();
}
