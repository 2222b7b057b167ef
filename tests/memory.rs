//! What the limiters allocate. The allocator counts for the whole process, so this runs with no test
//! harness, whose own thread allocates when a test is slow.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tickgate::{Combined, FairLimiter, KeyedLimiter, Limiter, Policy, ShardedLimiter, WhenFull};

static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
#[global_allocator]
static RATIONED: Rationed = Rationed;
static MOST_BYTES_AT_ONCE: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The counting allocator, which finds no memory for more than [`MOST_BYTES_AT_ONCE`].
struct Rationed;

#[allow(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: every call goes to another allocator as it is, or reports a failure.
unsafe impl GlobalAlloc for Rationed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MOST_BYTES_AT_ONCE.load(Relaxed) {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller has made the same promises.
        unsafe { ALLOCATOR.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the memory came from that allocator.
        unsafe { ALLOCATOR.dealloc(memory, layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the memory came from that allocator.
        unsafe { ALLOCATOR.realloc(memory, layout, size) }
    }
}

fn bytes_allocated_by(work: impl FnOnce()) -> usize {
    let region = Region::new(ALLOCATOR);
    work();
    region.change().bytes_allocated
}

fn decisions_and_changes_allocate_nothing(policy: Policy) {
    let (plain, sharded) = (Limiter::new(policy), ShardedLimiter::new(policy));
    let keyed =
        KeyedLimiter::<u64>::builder(policy, 100).when_full(WhenFull::ForgetLeast).build().unwrap();
    // A `Limiter` has no room for a second rule, so its first change allocates that.
    plain.set_policy(policy).unwrap();
    macro_rules! use_all_of {
        ($limiter:expr, $cost:expr) => {
            let _ = ($limiter.try_acquire(), $limiter.check($cost), $limiter.available());
            let _ = $limiter.reserve($cost, Duration::MAX).map(|place| place.cancel());
            $limiter.charge($limiter.try_acquire_up_to($cost));
            $limiter.refund(1);
            $limiter.correct(&$limiter.check(2), $cost % 4);
        };
    }
    let allocated = bytes_allocated_by(|| {
        for n in 0..2_000 {
            use_all_of!(plain, n);
            use_all_of!(sharded, n);
            use_all_of!(keyed.key(&n), n);
            let claims = [plain.claim(1), sharded.claim(1), keyed.key(&n).claim(1)];
            let _ = Combined::new(claims).try_acquire();
            for policy in [Policy::closed(), policy] {
                plain.set_policy(policy).and(sharded.set_policy(policy)).unwrap();
                keyed.set_policy(policy).unwrap();
            }
        }
    });
    assert_eq!(allocated, 0, "{policy}");
}

fn a_table_starts_small_and_grows_to_32_bytes_a_key() {
    let filled = |keys: u64, max_keys| {
        bytes_allocated_by(|| {
            let table = KeyedLimiter::<u64>::new("10/d".parse().unwrap(), max_keys).unwrap();
            (0..keys).try_for_each(|key| table.try_acquire(&key)).unwrap();
        })
    };
    let small = 256 << 10;
    for (keys, extra) in [(1, small), (4_096, small), (30_000, small), (100_000, 0), (999_999, 0)] {
        let size = filled(keys as u64, keys);
        assert!(size <= 32 * keys + extra, "{size} bytes for {keys} keys");
    }
    let size = filled(1_000, 10_000_000);
    assert!(size < 250_000, "{size} bytes");
}

/// 1,000 new clients call in each second, and never again.
fn clients_that_come_and_go_do_not_make_a_table_grow() {
    let size = bytes_allocated_by(|| {
        let clock = tickgate::ManualClock::new();
        let table =
            KeyedLimiter::<u64>::with_clock("10/s".parse().unwrap(), 10_000_000, clock.clone());
        let table = table.unwrap();
        for key in 0..1_000_000 {
            table.try_acquire(&key).unwrap();
            clock.advance(Duration::from_millis(1));
        }
    });
    assert!(size < 250_000, "{size} bytes");
}

fn a_table_that_finds_no_memory_acts_as_full_and_grows_later() {
    for when_full in [WhenFull::RefuseNew, WhenFull::Share] {
        let builder = KeyedLimiter::<u64>::builder("1/d".parse().unwrap(), 1_000_000);
        let table = builder.when_full(when_full).build().unwrap();
        let passing =
            |keys: std::ops::Range<u64>| keys.filter(|key| table.try_acquire(key).is_ok()).count();
        MOST_BYTES_AT_ONCE.store(10_000, Relaxed);
        let (first, again) = (passing(0..20_000), passing(0..20_000));
        MOST_BYTES_AT_ONCE.store(usize::MAX, Relaxed);
        assert!((2_000..20_000).contains(&first), "{first} under {when_full:?}");
        assert_eq!(again, 0);
        // Those that have had to share still owe what their shared limits do.
        let newly_passing = if when_full == WhenFull::Share { 0 } else { 20_000 - first };
        assert_eq!(passing(0..20_000), newly_passing);
    }
}

fn keys_that_find_no_memory_for_a_record_share_and_lose_nothing() {
    let plan: Policy = "fixed-window 3/d".parse().unwrap();
    let table = KeyedLimiter::<u64>::new("fixed-window 2/d".parse().unwrap(), 100_000).unwrap();
    (0..20_000).try_for_each(|key| table.try_acquire(&key)).unwrap();
    MOST_BYTES_AT_ONCE.store(20_000, Relaxed);
    // The first half have a slot, and the others are new.
    let take = |key: u64| table.key_with(&key, plan).unwrap().try_acquire_up_to(5);
    let passed: Vec<_> = (0..2_400).map(|key| take(18_800 + key)).collect();
    (0..4_000).for_each(|key| table.key(&key).pause(Duration::from_secs(3_600)));
    assert!(passed[..1_200].iter().all(|units| *units <= 2) && passed.iter().sum::<u64>() > 5_000);
    MOST_BYTES_AT_ONCE.store(usize::MAX, Relaxed);
    assert!((18_800..21_200).all(|key| take(key) == 0) && table.stats().shared() > 0);
    assert!((0..4_000).all(|key| table.usage(&key).paused_for().is_some()));
}

fn borrowed_parts_allocate_nothing() {
    let builder = || KeyedLimiter::<(String, u16)>::builder("10/h".parse().unwrap(), 100);
    for table in [builder().build().unwrap(), builder().keep_keys().build().unwrap()] {
        let call = || table.key_from(("example.org", &443)).try_acquire().unwrap();
        call();
        assert_eq!(bytes_allocated_by(call), 0);
    }
}

fn kept_keys_are_bounded_in_number_and_in_length() {
    let region = Region::new(ALLOCATOR);
    let builder = KeyedLimiter::<str>::builder("10/h".parse().unwrap(), 10_000);
    let table = builder.keep_keys().build().unwrap();
    for (keys, len) in [(1_000, 20_000), (200_000, 20)] {
        (0..keys).for_each(|key| _ = table.try_acquire(&format!("{key:len$}")));
    }
    let held = region.change().bytes_allocated - region.change().bytes_deallocated;
    assert!(held < 800 * 10_000, "{held} bytes");
}

/// Keys come and go under changing policies, so that every slot has been used.
fn a_table_with_more_beside_its_slots_is_bounded_too() {
    const KEYS: u64 = 100_000;
    for (shape, count, has_own, most) in [
        ("#/s", 5, true, 80),
        ("rolling-window #/s", 5, false, 160),
        ("rolling-window #/s", 1_000_000, false, 700),
    ] {
        let policies = [count, count - 1, count - 2]
            .map(|count| shape.replace('#', &count.to_string()).parse().unwrap());
        let size = bytes_allocated_by(|| {
            let clock = tickgate::ManualClock::new();
            let table =
                KeyedLimiter::<u64>::with_clock(policies[0], KEYS as usize, clock.clone()).unwrap();
            for call in 0..20 * KEYS {
                let own = || table.key_with(&(call / 2), policies[call as usize % 3]).unwrap();
                if has_own { own() } else { table.key(&(call / 2)) }.try_acquire().unwrap();
                clock.advance(Duration::from_micros(10));
                if call % (4 * KEYS) == 0 {
                    table.set_policy(Policy::closed()).unwrap();
                    (0..KEYS).for_each(|key| table.reset(&(call / 2).saturating_sub(key)));
                    table.set_policy(policies[0]).unwrap();
                }
            }
        });
        assert!(size <= most * KEYS as usize, "{size} bytes for {shape}");
    }
}

fn a_flood_of_keys_takes_64_bytes_a_key_and_then_nothing() {
    let region = Region::new(ALLOCATOR);
    let table = KeyedLimiter::<u64>::new("10/h".parse().unwrap(), 100_000).unwrap();
    table.try_acquire_n(&0, 10).unwrap();
    let flood = |keys: std::ops::Range<u64>| keys.for_each(|key| _ = table.try_acquire(&key));
    flood(1..300_000);
    assert!(region.change().bytes_allocated <= 64 * 100_000);
    assert_eq!(bytes_allocated_by(|| flood(300_000..10_000_000)), 0);
    assert!(table.try_acquire(&0).is_err());
}

fn a_flood_of_keys_that_share_a_total_takes_32_bytes_a_key_and_then_nothing() {
    let clock = tickgate::ManualClock::new();
    let builder =
        FairLimiter::<u64>::builder("1000/s".parse().unwrap(), 100_000).clock(clock.clone());
    let mut total = None;
    let flood = |total: &FairLimiter<u64, _>, keys: std::ops::Range<u64>| {
        for key in keys {
            clock.advance(Duration::from_micros(900));
            let _ = total.try_acquire(&key);
        }
    };
    let bytes = bytes_allocated_by(|| flood(total.insert(builder.build().unwrap()), 0..400_000));
    assert!((3_000_000..3_300_000).contains(&bytes), "{bytes}");
    assert_eq!(bytes_allocated_by(|| flood(total.as_ref().unwrap(), 400_000..800_000)), 0);
}

#[cfg(feature = "async")]
fn a_wait_takes_memory_only_while_it_lasts() {
    use std::{
        pin::pin,
        task::{Context, Waker},
    };

    let clock = tickgate::ManualClock::new();
    let table = KeyedLimiter::<u64>::with_clock("1/s".parse().unwrap(), 100_000, clock).unwrap();
    // The table grows first.
    (0..50_000).try_for_each(|key| table.try_acquire(&key)).unwrap();
    (0..50_000).for_each(|key| table.reset(&key));
    let at_once =
        |key| pin!(table.key(&key).acquire()).poll(&mut Context::from_waker(Waker::noop()));
    assert_eq!(bytes_allocated_by(|| assert!((0..50_000).all(|key| at_once(key).is_ready()))), 0);

    table.key(&0).acquire_blocking().unwrap();
    let region = Region::new(ALLOCATOR);
    for key in 0..50_000 {
        (0..2).try_for_each(|_| table.key(&key).acquire_blocking()).unwrap();
    }
    let used = region.change();
    assert_eq!(used.bytes_allocated, used.bytes_deallocated);
}

#[cfg(feature = "redis")]
fn a_redis_limiter_starts_small() {
    let client = tickgate::RedisClient::new("redis://127.0.0.1").unwrap();
    let policy = "9/s".parse().unwrap();
    let bytes = bytes_allocated_by(|| {
        tickgate::RedisLimiter::<str>::new(&client, "api", policy).unwrap();
    });
    let cores = std::thread::available_parallelism().unwrap().get().next_power_of_two();
    assert!(bytes < 4_096 + 400 * cores, "{bytes}");
}

fn main() {
    for algorithm in ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"] {
        decisions_and_changes_allocate_nothing(format!("{algorithm} 500_000/h").parse().unwrap());
    }
    for policy in
        ["rolling-window 500_000/h", "fixed-window 500/h start=first", "fixed-window 500/month"]
    {
        decisions_and_changes_allocate_nothing(policy.parse().unwrap());
    }
    a_table_starts_small_and_grows_to_32_bytes_a_key();
    clients_that_come_and_go_do_not_make_a_table_grow();
    a_table_that_finds_no_memory_acts_as_full_and_grows_later();
    keys_that_find_no_memory_for_a_record_share_and_lose_nothing();
    borrowed_parts_allocate_nothing();
    kept_keys_are_bounded_in_number_and_in_length();
    a_table_with_more_beside_its_slots_is_bounded_too();
    a_flood_of_keys_that_share_a_total_takes_32_bytes_a_key_and_then_nothing();
    #[cfg(feature = "async")]
    a_wait_takes_memory_only_while_it_lasts();
    #[cfg(feature = "redis")]
    a_redis_limiter_starts_small();
    a_flood_of_keys_takes_64_bytes_a_key_and_then_nothing();
}
