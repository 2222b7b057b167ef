//! Keys that share one total. The peer has no such limiter, so it makes two calls: one for the key, and one for the total.

use std::hash::Hash;

use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, RateLimiter};
use tickgate::FairLimiter;

use super::{policy, quota_like, traffic::Traffic};
use crate::support::{pairs::Pairs, scramble};

const MAX_KEYS: usize = 100_000;
const ROOMY: &str = "1G/s";

/// How much the keys ask of the total.
#[derive(Clone, Copy)]
enum Load {
    /// The bucket stays nearly full, so no share is counted.
    Light,
    /// The bucket stays 70% full. So every call passes, and moves its key.
    Busy,
    /// Calls come faster than this policy allows.
    Above(&'static str),
}

impl Load {
    fn ours<K: Hash + ?Sized>(self, any_key: &K) -> FairLimiter<K> {
        let text = match self {
            Self::Light => ROOMY,
            Self::Busy => "100M/s burst=100G",
            Self::Above(text) => text,
        };
        let total = FairLimiter::new(policy(text), MAX_KEYS).unwrap();
        if matches!(self, Self::Busy) {
            // It takes 50 s to earn its way back to three quarters.
            total.key(any_key).charge(30_000_000_000);
        }
        total
    }

    /// The peer's keys never refuse, so that both of its calls are made.
    fn peer<K: Clone + Hash + Eq>(self) -> (DefaultKeyedRateLimiter<K>, DefaultDirectRateLimiter) {
        let text = match self {
            Self::Light | Self::Busy => ROOMY,
            Self::Above(text) => text,
        };
        (
            RateLimiter::keyed(quota_like(policy(ROOMY))),
            RateLimiter::direct(quota_like(policy(text))),
        )
    }
}

pub(super) fn run(pairs: &Pairs) {
    let loads = [
        ("light", Load::Light),
        ("busy", Load::Busy),
        ("above 3M/s", Load::Above("3M/s burst=30k")),
        ("above 1000/s", Load::Above("1000/s")),
    ];
    for tenants in [100, MAX_KEYS] {
        let name = |id| format!("tenant-{:x}", scramble(id));
        let names = Vec::from_iter((0..tenants as u64).map(name));
        let traffic = Traffic::skewed(tenants);
        for (label, load) in loads {
            let (ours, (each, total)) = (load.ours::<str>("nobody"), load.peer());
            pairs.time(
                &format!("fair shares, {tenants} keys, {label}"),
                || traffic.calls(|at| ours.key(&names[at]).weight(1 + at as u32 % 3).try_acquire()),
                || traffic.calls(|at| each.check_key(&names[at]).and_then(|()| total.check())),
            );
        }
    }
    for (label, load) in [loads[1], loads[3]] {
        new_keys(pairs, label, load);
    }
}

/// Each call has a key that was never seen before. The peer is cleaned between turns, outside the time.
fn new_keys(pairs: &Pairs, label: &str, load: Load) {
    let ours = &load.ours(&0);
    let (each, total) = &load.peer();
    pairs.time(
        &format!("fair shares, new keys, {label}"),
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
