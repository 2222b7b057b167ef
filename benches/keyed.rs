//! `KeyedLimiter` beside `governor` and `rate-net`, with the same keys and a fast hasher, and its memory.
//! The calls with default settings are in `everyday/`.

mod support;

use std::{
    alloc::System,
    borrow::Borrow,
    hash::{BuildHasher, Hash},
    num::NonZeroU32,
    time::{Duration, Instant},
};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use support::{Group, Suite, at_random, keep, scramble, seed};
use tickgate::{KeyedLimiter, ManualClock, Policy};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// So large that every call passes, and so slow that every key stays in debt and resident.
const BURST: u32 = 100_000_000;

const BATCH: usize = 16;

fn policy() -> Policy {
    format!("1/s burst={BURST}").parse().unwrap()
}

fn quota() -> Quota {
    Quota::per_second(NonZeroU32::MIN).allow_burst(NonZeroU32::new(BURST).unwrap())
}

/// Random calls over `len` resident keys. `key(n)` gives the nth. `rate-net` has its own hasher.
fn resident<K, B, S>(
    suite: &mut Suite,
    name: &str,
    len: usize,
    key: impl Fn(usize) -> B + Copy + Send + Sync + 'static,
) where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    B: Borrow<K> + Into<rate_net::Key>,
    S: BuildHasher + Clone + Default + Send + Sync + 'static,
{
    let governor = keep(RateLimiter::dashmap_with_hasher(quota(), S::default()));
    let ours = keep(KeyedLimiter::builder(policy(), len).hasher(S::default()).build().unwrap());
    let capacity = rate_net::Eviction::capacity(2 * len);
    let net = keep(
        rate_net::RateLimiter::builder().per_second(1).burst(1_000_000).eviction(capacity).build(),
    );
    let net = move |n| net.check(key(n)).is_allow().then_some(()).ok_or(());
    let with_net = len <= 1_000_000;
    for n in 0..len {
        governor.check_key(key(n).borrow()).unwrap();
        ours.try_acquire(key(n).borrow()).unwrap();
        if with_net {
            net(n).unwrap();
        }
    }
    for threads in [1, 2] {
        let mut group = Group::new(name, threads);
        if len > 1_000 {
            group = group.with_long_turns();
        }
        group.decide("governor", move || {
            at_random(len, move |n| governor.check_key(key(n).borrow()))
        });
        group
            .decide("tickgate", move || at_random(len, move |n| ours.try_acquire(key(n).borrow())));
        group.decide("tickgate, batch", move || {
            let (mut next, mut left) = (at_random(len, key), 0);
            // One call in `BATCH` decides as many keys.
            move || {
                let mut verdict = Ok(());
                if left == 0 {
                    let keys: [B; BATCH] = std::array::from_fn(|_| next());
                    let requests = keys.iter().map(|key| (key.borrow(), 1));
                    ours.try_acquire_batch(requests, |_, each| verdict = verdict.and(each));
                    left = BATCH;
                }
                left -= 1;
                verdict
            }
        });
        if with_net {
            group.decide("rate-net", move || at_random(len, net));
        }
        suite.run(group);
    }
}

/// Keys that each have one of 100 policies, beside keys that follow the table.
fn own_policies(suite: &mut Suite, name: &str, len: usize) {
    let plan = |n| format!("2/s burst={}", BURST + n).parse().unwrap();
    let plans: &[Policy] = keep((0..100).map(plan).collect::<Vec<_>>());
    let [plain, own] = [(); 2].map(|()| keep(KeyedLimiter::<u64>::new(policy(), len).unwrap()));
    let plain = move |n: usize| plain.key(&scramble(n as u64)).try_acquire();
    let own =
        move |n: usize| own.key_with(&scramble(n as u64), plans[n % 100]).unwrap().try_acquire();
    (0..len).try_for_each(|n| plain(n).and(own(n))).unwrap();
    let mut group = Group::new(name, 1).with_long_turns();
    group.decide("key", move || at_random(len, plain));
    group.decide("key_with", move || at_random(len, own));
    suite.run(group);
}

/// Every call brings a new key to a table in which every slot is in debt.
fn flood(suite: &mut Suite, policy: &str, max_keys: usize) {
    let table = keep(KeyedLimiter::<u64>::new(policy.parse().unwrap(), max_keys).unwrap());
    (0..3 * max_keys as u64).for_each(|key| _ = table.try_acquire(&key));
    for threads in [1, 2] {
        let mut group =
            Group::new(&format!("flood of a full table, {}", table.policy().algorithm()), threads);
        group.decide("tickgate", move || {
            let mut key = seed();
            move || {
                key = key.wrapping_add(1);
                table.try_acquire(&key)
            }
        });
        suite.run(group);
    }
}

/// Fills a new table once, and reports the memory that it then holds and its slowest insert.
fn fill<T>(name: &str, len: u64, build: impl Fn() -> T, insert: impl Fn(&T, u64)) {
    let region = Region::new(ALLOCATOR);
    let table = build();
    let (mut total, mut slowest, mut slow) = (Duration::ZERO, Duration::ZERO, 0);
    for key in (0..len).map(scramble) {
        let start = Instant::now();
        insert(&table, key);
        let elapsed = start.elapsed();
        (total, slowest) = (total + elapsed, slowest.max(elapsed));
        slow += u32::from(elapsed > Duration::from_millis(1));
    }
    let used = region.change();
    let bytes = (used.bytes_allocated - used.bytes_deallocated) as f64 / len as f64;
    let mean = total / len as u32;
    println!(
        "  {name:<10} {bytes:.1} bytes a key; insert: mean {mean:?}, slowest {slowest:?}, {slow} over 1 ms"
    );
}

/// Fresh keys take `cost` each. Reports the memory then, and how many of the next 100,000 get in.
fn after_a_flood(max_keys: u64, keys: u64, cost: u64) {
    let region = Region::new(ALLOCATOR);
    let table = KeyedLimiter::<u64>::new("5/15min".parse().unwrap(), max_keys as usize).unwrap();
    (0..keys).for_each(|key| _ = table.try_acquire_n(&key, cost));
    let passed = (keys..keys + 100_000).filter(|key| table.try_acquire(key).is_ok()).count();
    let (bytes, share) = (region.change().bytes_allocated, passed as f64 / 1e3);
    println!(
        "  {keys} keys take {cost} each of {max_keys}: {bytes} bytes, then {share:.1}% get in"
    );
}

/// A table has `times` as many clients as its `max_keys`, for ten minutes on a manual clock. Each calls evenly
/// at a `percent` of its limit. Returns the percentage of calls that are refused.
fn refused_in_a_crowd(policy: &str, times: u32, percent: u32) -> f64 {
    // A smaller table has more slots for each key, and would do better.
    let (clock, max_keys) = (ManualClock::new(), 10_000);
    let table =
        KeyedLimiter::<u32>::with_clock(policy.parse().unwrap(), max_keys as usize, clock.clone());
    let (table, clients) = (table.unwrap(), times * max_keys);
    let calls = clients * percent * 10;
    let is_refused = |call: &u32| {
        clock.advance(Duration::from_secs(600) / calls);
        table.try_acquire(&(call % clients)).is_err()
    };
    100.0 * (0..calls).filter(is_refused).count() as f64 / f64::from(calls)
}

fn save_and_restore(len: u64) {
    let build =
        || KeyedLimiter::<str>::builder(policy(), len as usize).keep_keys().build().unwrap();
    let region = Region::new(ALLOCATOR);
    let table = build();
    (0..len).for_each(|n| table.try_acquire_n(&format!("user-{:016x}", scramble(n)), 100).unwrap());
    let bytes = (region.change().bytes_allocated - region.change().bytes_deallocated) as u64 / len;
    let start = Instant::now();
    let snapshot = table.snapshot().unwrap();
    let (saving, next) = (start.elapsed(), build());
    next.restore(snapshot).unwrap();
    let restoring = start.elapsed() - saving;
    println!("  {len} keys, {bytes} bytes each: snapshot {saving:.2?}, restore {restoring:.2?}");
}

fn main() {
    type Fold = foldhash::fast::RandomState;
    // First, because an allocator that has freed large blocks reuses them, and must then clear them.
    let len = 1_000_000;
    println!("\nfilling {len} keys");
    let ours = || KeyedLimiter::<u64>::new(policy(), len as usize).unwrap();
    fill("tickgate", len, ours, |table, key| table.try_acquire(&key).unwrap());
    let governor = || -> DefaultKeyedRateLimiter<u64> { RateLimiter::keyed(quota()) };
    fill("governor", len, governor, |table, key| table.check_key(&key).unwrap());
    let roomy = || KeyedLimiter::<u64>::new(policy(), 10_000_000).unwrap();
    println!("\nfilling 1000 keys, under a ceiling of 10M");
    fill("tickgate", 1_000, roomy, |table, key| table.try_acquire(&key).unwrap());

    let mut suite = Suite::new();
    let number = |n: usize| scramble(n as u64);

    resident::<u64, _, Fold>(&mut suite, "1000 keys, foldhash", 1_000, number);
    resident::<u64, _, Fold>(&mut suite, "1M keys, foldhash", 1_000_000, number);
    let names: &[String] =
        keep((0..1_000_000).map(|n| format!("user-{:016x}", number(n))).collect::<Vec<_>>());
    resident::<String, _, Fold>(&mut suite, "1M strings, foldhash", names.len(), |n| &names[n]);
    resident::<u64, _, Fold>(&mut suite, "10M keys, foldhash", 10_000_000, number);
    own_policies(&mut suite, "own policies, 1000 keys", 1_000);
    own_policies(&mut suite, "own policies, 1M keys", 1_000_000);
    flood(&mut suite, "token-bucket 5/15min", 1_000_000);
    flood(&mut suite, "rolling-window 5/15min", 1_000_000);
    suite.finish();

    println!("\nfloods, at 5/15min");
    for (keys, cost) in [(3 * len, 1), (3 * len, 5), (10 * len, 1)] {
        after_a_flood(len, keys, cost);
    }
    println!("\nrefused in a table that stays too small: 3 times at 10% and 50%, 10 times at 10%");
    for policy in [
        "token-bucket 100/min",
        "fixed-window 100/min",
        "fixed-window 100/min start=utc",
        "fixed-window 100/min start=first",
        "sliding-window 100/min",
        "rolling-window 100/min",
    ] {
        let crowds = [(3, 10), (3, 50), (10, 10)];
        let refused = crowds.map(|(times, percent)| refused_in_a_crowd(policy, times, percent));
        println!("  {policy}: {refused:.1?} %");
    }
    println!("\nkept strings");
    [len / 4, len].into_iter().for_each(save_and_restore);
}
