//! Keys that share one total. The peer has no such limiter, so it makes two calls: one for the key, and one for the total.

use governor::{DefaultKeyedRateLimiter, RateLimiter};
use tickgate::FairLimiter;

use super::{policy, quota_like, traffic::Traffic};
use crate::support::{pairs::Pairs, scramble};

/// The totals refuse nearly all calls, a part of them, and none.
const TOTALS: [(&str, &str); 3] =
    [("a flood", "1000/s"), ("busy", "10M/s burst=100k"), ("within the total", "1G/s")];

pub(super) fn run(pairs: &Pairs) {
    for tenants in [100, 100_000] {
        let names =
            Vec::from_iter((0..tenants as u64).map(|id| format!("tenant-{:x}", scramble(id))));
        let traffic = Traffic::skewed(tenants);
        for (load, text) in TOTALS {
            let ours = FairLimiter::<str>::new(policy(text), 100_000).unwrap();
            // The peer's keys get the whole total each, so that both of its calls are made.
            let each: DefaultKeyedRateLimiter<String> =
                RateLimiter::keyed(quota_like(policy("1G/s")));
            let total = RateLimiter::direct(quota_like(policy(text)));
            pairs.time(
                &format!("fair shares, {tenants} keys, {load}"),
                || traffic.calls(|at| ours.key(&names[at]).weight(1 + at as u32 % 3).try_acquire()),
                || traffic.calls(|at| each.check_key(&names[at]).and_then(|()| total.check())),
            );
        }
    }
    new_keys(pairs);
}

/// Each call has a key that was never seen before. The peer is cleaned between turns, outside the time.
fn new_keys(pairs: &Pairs) {
    let text = "10M/s burst=100k";
    let ours = FairLimiter::<u64>::new(policy(text), 100_000).unwrap();
    let each: DefaultKeyedRateLimiter<u64> = RateLimiter::keyed(quota_like(policy("1G/s")));
    let total = RateLimiter::direct(quota_like(policy(text)));
    let (ours, each, total) = (&ours, &each, &total);
    pairs.time(
        "fair shares, a flood of new keys",
        || {
            let mut random = fastrand::Rng::new();
            move || ours.try_acquire(&random.u64(..))
        },
        || {
            each.retain_recent();
            let mut random = fastrand::Rng::new();
            move || each.check_key(&random.u64(..)).and_then(|()| total.check())
        },
    );
}
