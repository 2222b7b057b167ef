//! tickgate beside `governor`. The everyday calls come first, and then one limit in more detail: with
//! leases, overloaded, and among many cold limiters.

mod everyday;
mod support;

use std::{num::NonZeroU32, time::Duration};

use governor::{Quota, RateLimiter};
use support::{Group, Suite, at_random, keep};
use tickgate::{Limiter, Policy, Rate, ShardedLimiter};

/// The highest rate that `governor` can express.
const FAST: u32 = 1_000_000_000;
const SECOND: Duration = Duration::from_secs(1);

fn limits(count: u32, period: Duration, burst: u32) -> (Quota, Policy) {
    let quota =
        Quota::with_period(period / count).unwrap().allow_burst(NonZeroU32::new(burst).unwrap());
    (quota, Policy::token_bucket(Rate::new(count.into(), period), burst.into()).unwrap())
}

/// If it `drains`, each turn starts by taking what was earned since the last, so no burst is measured.
fn one_limit(suite: &mut Suite, name: &str, (quota, policy): (Quota, Policy), drains: bool) {
    for threads in [1, 2] {
        let mut group = Group::new(name, threads);
        let governor = keep(RateLimiter::direct(quota));
        let (plain, sharded) = (keep(Limiter::new(policy)), keep(ShardedLimiter::new(policy)));
        let most = if drains { u64::MAX } else { 0 };
        group.decide("governor", move || {
            let mut units = quota.burst_size().get() * u32::from(drains);
            while let Some(some) = NonZeroU32::new(units) {
                _ = governor.check_n(some);
                units /= 2;
            }
            #[inline(always)]
            move || governor.check()
        });
        group.decide("Limiter", move || {
            _ = plain.try_acquire_up_to(most);
            #[inline(always)]
            move || plain.try_acquire()
        });
        group.decide("ShardedLimiter", move || {
            _ = sharded.try_acquire_up_to(most);
            #[inline(always)]
            move || sharded.try_acquire()
        });
        group.decide("PrivateShard", move || {
            _ = sharded.try_acquire_up_to(most);
            let mut shard = sharded.private_shard();
            #[inline(always)]
            move || shard.try_acquire()
        });
        suite.run(group);
    }
}

/// Each call goes to one of `count` limiters, at random.
fn many_limits(suite: &mut Suite, name: &str, count: usize, (quota, policy): (Quota, Policy)) {
    let governors: &[_] = keep((0..count).map(|_| RateLimiter::direct(quota)).collect::<Vec<_>>());
    let ours: &[_] = keep((0..count).map(|_| Limiter::new(policy)).collect::<Vec<_>>());
    for threads in [1, 2] {
        let mut group = Group::new(name, threads).with_long_turns();
        group.decide("governor", move || at_random(count, move |n| governors[n].check()));
        group.decide("Limiter", move || at_random(count, move |n| ours[n].try_acquire()));
        suite.run(group);
    }
}

fn main() {
    let mut suite = Suite::new();
    everyday::run();
    for burst in [FAST, 100_000, 10_000, 100] {
        one_limit(&mut suite, &format!("admit, burst {burst}"), limits(FAST, SECOND, burst), false);
    }
    one_limit(&mut suite, "refuse", limits(1, 600 * SECOND, 100_000), true);
    for rate in [1_000_000, 10_000_000] {
        for burst in [1, rate] {
            let name = format!("overload {rate} a second, burst {burst}");
            one_limit(&mut suite, &name, limits(rate, SECOND, burst), true);
        }
    }
    many_limits(&mut suite, "16 hot limiters", 16, limits(FAST, SECOND, FAST));
    for count in [16_384, 65_536] {
        many_limits(
            &mut suite,
            &format!("{count} cold limiters"),
            count,
            limits(FAST, SECOND, FAST),
        );
    }
    suite.finish_with_summary(
        "One limit: throughput over that of governor, on 1 and 2 threads. Above 1x, tickgate is faster.",
        &["Limiter", "ShardedLimiter", "PrivateShard"],
    );
}
