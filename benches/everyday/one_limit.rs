//! One limit for all callers, under as many calls as they can make.

use std::time::Duration;

use governor::{RateLimiter, middleware::StateInformationMiddleware};
use tickgate::Limiter;

use super::{policy, quota_like};
use crate::{inlined, support::pairs::Pairs};

pub(super) fn run(pairs: &Pairs) {
    for text in [
        "60/min",
        "fixed-window 1000/d start=utc",
        "sliding-window 60/min",
        "rolling-window 5/15min",
        "10k/s",
        "10M/s burst=100",
    ] {
        plain_call(pairs, &format!("a flood on {text}"), Limiter::new(policy(text)));
    }
    let paused = Limiter::new(policy("60/min"));
    paused.pause(Duration::from_secs(3_600));
    plain_call(pairs, "a flood on a paused limit", paused);
    plain_call(pairs, "all admitted, with no leases", Limiter::new(policy("1G/s burst=1000")));
    plain_call(pairs, "all admitted, with leases", Limiter::new(policy("1G/s")));
    with_status(pairs);
    tails(pairs, "p99.9 of a flood on 10M/s burst=100", "10M/s burst=100");
    tails(pairs, "p99.9 when all are admitted, with no leases", "1G/s burst=1000");
}

fn plain_call(pairs: &Pairs, name: &str, ours: Limiter) {
    let (ours, peer) = (&ours, &RateLimiter::direct(quota_like(ours.policy())));
    pairs.time(name, inlined!(ours.try_acquire()), inlined!(peer.check()));
}

fn with_status(pairs: &Pairs) {
    let ours = &Limiter::new(policy("1G/s"));
    let peer = RateLimiter::direct(quota_like(ours.policy()));
    let peer = &peer.with_middleware::<StateInformationMiddleware>();
    let remaining = move || {
        let decision = ours.check(1);
        if decision.is_admitted() { Ok(decision.remaining()) } else { Err(()) }
    };
    pairs.time(
        "all admitted, by check",
        inlined!(remaining()),
        inlined!(peer.check().map(|state| state.remaining_burst_capacity())),
    );
}

fn tails(pairs: &Pairs, name: &str, text: &str) {
    let (ours, peer) =
        (&Limiter::new(policy(text)), &RateLimiter::direct(quota_like(policy(text))));
    pairs.time_tails(name, inlined!(ours.try_acquire()), inlined!(peer.check()));
}
