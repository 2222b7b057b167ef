//! `Limiter` and `ShardedLimiter` beside their peers.

mod support;

use std::{
    hint::black_box,
    num::NonZeroU32,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use governor::{Quota, RateLimiter};
use support::{Group, Suite, keep};
use tickgate::{Limiter, ShardedLimiter};

const BURST: u32 = 100_000;
/// The highest rate that `governor` can express.
const FAST: u32 = 1_000_000_000;

/// A token bucket as it is usually written by hand.
struct MutexBucket {
    per_second: f64,
    state: Mutex<(f64, Instant)>,
}

impl MutexBucket {
    fn try_acquire(&self) -> Result<(), ()> {
        let (tokens, last) = &mut *self.state.lock().unwrap();
        let now = Instant::now();
        *tokens = (*tokens + (now - *last).as_secs_f64() * self.per_second).min(BURST.into());
        *last = now;
        (*tokens >= 1.0).then(|| *tokens -= 1.0).ok_or(())
    }
}

fn quota(count: u32, period: Duration) -> Quota {
    Quota::with_period(period / count).unwrap().allow_burst(NonZeroU32::new(BURST).unwrap())
}

/// The peers at `count` a `period`, starting with `level` tokens.
fn peers(group: &mut Group, count: u32, period: Duration, level: u32) {
    let burst = NonZeroU32::new(BURST).unwrap();
    let governor = keep(RateLimiter::direct(quota(count, period)));
    if level == 0 {
        governor.check_n(burst).unwrap().unwrap();
    }
    group.decide("governor", inlined!(governor.check()));

    let ratelimit = keep(
        ratelimit::Ratelimiter::builder(count.into())
            .period(period)
            .max_tokens(BURST.into())
            .initial_available(level.into())
            .build()
            .unwrap(),
    );
    group.decide("ratelimit", inlined!(ratelimit.try_wait()));

    let per_second = f64::from(count) / period.as_secs_f64();
    let mutex = keep(MutexBucket { per_second, state: Mutex::new((level.into(), Instant::now())) });
    group.decide("mutex bucket", inlined!(mutex.try_acquire()));
}

/// What the machine itself allows. A two-thread figure counts only if the private CAS scales.
fn floors(group: &mut Group) {
    let clock = keep(quanta::Clock::new());
    group.decide("bare TSC read", move || move || Ok::<_, ()>(clock.raw()));
    group.decide("an empty call", || || Ok::<(), tickgate::Denied>(()));
    group.decide("bare private CAS", || {
        let word = AtomicU64::new(0);
        move || {
            let seen = black_box(&word).load(Ordering::Acquire);
            word.compare_exchange(seen, seen + 1, Ordering::AcqRel, Ordering::Relaxed)
        }
    });
}

fn ours(group: &mut Group, name: &str, policy: &str, level: u64) {
    let policy = policy.parse().unwrap();
    let plain = keep(Limiter::builder(policy).initial_level(level).build());
    group.decide(&format!("plain {name}"), inlined!(plain.try_acquire()));
    let sharded = keep(ShardedLimiter::builder(policy).initial_level(level).build());
    group.decide(&format!("sharded {name}"), inlined!(sharded.try_acquire()));
}

fn private(group: &mut Group, policy: &str, level: u64) {
    let limiter =
        keep(ShardedLimiter::builder(policy.parse().unwrap()).initial_level(level).build());
    group.decide("private token-bucket", move || {
        let mut shard = limiter.private_shard();
        #[inline(always)]
        move || shard.try_acquire()
    });
}

/// The windows that have no leases, beside a token bucket and `rate-net`'s log of requests.
fn windows(suite: &mut Suite, name: &str, threads: usize, count: u32, period: Duration) {
    let (mut group, rate) =
        (Group::new(name, threads), format!("{count}/{}ms", period.as_millis()));
    for (name, policy) in [
        ("token-bucket", rate.clone()),
        ("rolling-window", format!("rolling-window {rate}")),
        ("start=first", format!("fixed-window {rate} start=first")),
        ("start=utc", format!("fixed-window {rate} start=utc")),
    ] {
        let limiter = keep(Limiter::new(policy.parse().unwrap()));
        group.decide(name, inlined!(limiter.try_acquire()));
    }
    let log = rate_net::RateLimiter::builder().algorithm(rate_net::Algorithm::SlidingWindowLog);
    let log = keep(log.quota(count, period).build_direct());
    group.decide("rate-net log", inlined!(log.check().is_allow().then_some(()).ok_or(())));
    suite.run(group);
}

fn main() {
    let mut suite = Suite::new();
    for threads in [1, 2] {
        windows(&mut suite, "windows, admit", threads, 100_000, Duration::from_millis(1));
        windows(&mut suite, "windows, refuse", threads, 5, Duration::from_secs(900));

        let mut group = Group::new("admit", threads);
        peers(&mut group, FAST, Duration::from_secs(1), BURST);
        for (name, policy) in [
            ("token-bucket", format!("{FAST}/s burst={BURST}")),
            ("leaky-bucket", format!("leaky-bucket 10_000_000_000/s capacity={BURST}")),
            ("fixed-window", "fixed-window 1_000_000/ms".into()),
            ("sliding-window", "sliding-window 1_000_000/ms".into()),
            ("burst=100", format!("{FAST}/s burst=100")),
            ("burst=1000", format!("{FAST}/s burst=1000")),
            ("burst=10000", format!("{FAST}/s burst=10000")),
        ] {
            ours(&mut group, name, &policy, u64::MAX);
        }
        private(&mut group, &format!("{FAST}/s burst={BURST}"), u64::MAX);
        let policy = format!("{FAST}/s burst={BURST}").parse().unwrap();
        for (name, builder) in [
            ("check", Limiter::builder(policy)),
            ("check, exact", Limiter::builder(policy).slack(0)),
        ] {
            let limiter = keep(builder.build());
            group.decide(name, inlined!(black_box(limiter.check(1)).verdict()));
        }
        floors(&mut group);
        suite.run(group);

        let mut group = Group::new("refuse", threads);
        peers(&mut group, 1, Duration::from_secs(600), 0);
        for (name, policy) in [
            ("token-bucket", format!("1/10min burst={BURST}")),
            ("leaky-bucket", format!("leaky-bucket 1/10min capacity={BURST}")),
            ("fixed-window", format!("fixed-window {BURST}/d")),
            ("sliding-window", format!("sliding-window {BURST}/d")),
        ] {
            ours(&mut group, name, &policy, 0);
        }
        let policy = format!("1/10min burst={BURST}");
        let exact = ShardedLimiter::builder(policy.parse().unwrap()).slack(0).initial_level(0);
        let exact = keep(exact.build());
        group.decide("sharded, no slack", inlined!(exact.try_acquire()));
        private(&mut group, &policy, 0);
        suite.run(group);
    }
    suite.finish();
}
