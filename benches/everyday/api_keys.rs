//! Keys that are text, under each algorithm and with plans. The peer always has a token bucket of `100/s`.

use std::num::NonZeroU32;

use dashmap::DashMap;
use governor::{DefaultKeyedRateLimiter, RateLimiter, clock::DefaultClock};
use tickgate::{Combined, KeyedLimiter, Limiter, OsClock};

use super::{policy, quota_like, traffic::Traffic};
use crate::support::{pairs::Pairs, scramble};

const ACCOUNTS: usize = 10_000;
const MAX_KEYS: usize = 100_000;
const USUAL: &str = "100/s";

struct Accounts {
    keys: Vec<String>,
    traffic: Traffic,
    peer: DefaultKeyedRateLimiter<String>,
}

impl Accounts {
    fn new(key: impl Fn(u64) -> String) -> Self {
        let keys = (0..ACCOUNTS as u64).map(scramble).map(key).collect();
        let peer = RateLimiter::keyed(quota_like(policy(USUAL)));
        Self { keys, traffic: Traffic::skewed(ACCOUNTS), peer }
    }

    fn calls<T>(&self, call: impl Fn(&String) -> T) -> impl FnMut() -> T {
        self.traffic.calls(move |client| call(&self.keys[client]))
    }

    fn plain_call(&self, pairs: &Pairs, name: &str, ours: KeyedLimiter<str>) {
        pairs.time(
            name,
            || self.calls(|key| ours.try_acquire(key)),
            || self.calls(|key| self.peer.check_key(key)),
        );
    }
}

fn table(text: &str) -> KeyedLimiter<str> {
    KeyedLimiter::new(policy(text), MAX_KEYS).unwrap()
}

pub(super) fn run(pairs: &Pairs) {
    let names = Accounts::new(|id| format!("user{}", id % 100_000_000));
    names.plain_call(pairs, "user names of 12 bytes", table(USUAL));

    let accounts = Accounts::new(|id| format!("key_live{id:016x}{:016x}", scramble(id)));
    accounts.plain_call(pairs, "API keys of 40 bytes", table(USUAL));
    let kept = KeyedLimiter::builder(policy(USUAL), MAX_KEYS).keep_keys().build().unwrap();
    accounts.plain_call(pairs, "API keys, keep_keys", kept);
    for text in [
        "leaky-bucket 100/s",
        "fixed-window 100/min",
        "fixed-window 100/min start=first",
        "fixed-window 1000/d start=utc",
        "fixed-window 50000/month",
        "sliding-window 100/min",
        "rolling-window 5/15min",
        "rolling-window 100/min",
    ] {
        accounts.plain_call(pairs, &format!("API keys, {text}"), table(text));
    }
    with_costs(pairs, &accounts);
    on_the_os_clock(pairs, &accounts);
    with_plans(pairs, &accounts, "API keys, key_with", ["10/s", USUAL, "1000/s"]);
    let months = [
        "fixed-window 50000/month start=2026-01-09",
        "fixed-window 9000/month",
        "fixed-window 2000/month start=2026-03-31",
    ];
    with_plans(pairs, &accounts, "API keys, key_with, quotas as plans", months);
    with_a_total(pairs, &accounts);
}

fn with_costs(pairs: &Pairs, accounts: &Accounts) {
    let (ours, cost) = (table(USUAL), NonZeroU32::new(7).unwrap());
    pairs.time(
        "API keys, with a cost",
        || accounts.calls(|key| ours.try_acquire_n(key, cost.get().into())),
        || accounts.calls(|key| accounts.peer.check_key_n(key, cost).unwrap()),
    );
}

/// The default clock reads this one where the kernel does not trust the counter. The peer reads the counter anyway.
fn on_the_os_clock(pairs: &Pairs, accounts: &Accounts) {
    let ours = KeyedLimiter::<str>::with_clock(policy(USUAL), MAX_KEYS, OsClock::new()).unwrap();
    pairs.time(
        "API keys, on the OS clock",
        || accounts.calls(|key| ours.try_acquire(key)),
        || accounts.calls(|key| accounts.peer.check_key(key)),
    );
}

/// The peer has one quota for all its keys, so plans need a map of limiters.
fn with_plans(pairs: &Pairs, accounts: &Accounts, name: &str, plans: [&str; 3]) {
    let (ours, plans, clock) = (table(plans[0]), plans.map(policy), DefaultClock::default());
    let plan = |key: &str| plans[usize::from(key.as_bytes()[10]) % plans.len()];
    let limiter = |key: &str| RateLimiter::direct_with_clock(quota_like(plan(key)), clock.clone());
    let peer = DashMap::<_, _>::from_iter(accounts.keys.iter().map(|it| (it.clone(), limiter(it))));
    pairs.time(
        name,
        || accounts.calls(|key| ours.key_with(key, plan(key)).unwrap().try_acquire()),
        || accounts.calls(|key| peer.get(key).unwrap().check()),
    );
}

/// Ours charges both limits or neither. The peer's key pays even if the total refuses.
fn with_a_total(pairs: &Pairs, accounts: &Accounts) {
    let (ours, total) = (table(USUAL), Limiter::new(policy("100k/s")));
    let peer_total = RateLimiter::direct(quota_like(total.policy()));
    pairs.time(
        "API keys and a total, Combined",
        || {
            accounts
                .calls(|key| Combined::new([ours.key(key).claim(1), total.claim(1)]).try_acquire())
        },
        || accounts.calls(|key| accounts.peer.check_key(key).and_then(|()| peer_total.check())),
    );
}
