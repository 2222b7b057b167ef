//! The calls that the manual teaches, with default settings, each beside what one would write with `governor`.

mod api_keys;
mod clients;
mod fair;
mod layer;
mod one_limit;
mod traffic;

use std::{num::NonZeroU32, time::Duration};

use governor::Quota;
use tickgate::Policy;

use crate::support::pairs::Pairs;

pub(crate) fn run() {
    let pairs = Pairs::begin("The everyday calls beside governor. Above 1x, tickgate is faster.");
    clients::run(&pairs);
    api_keys::run(&pairs);
    fair::run(&pairs);
    one_limit::run(&pairs);
    layer::run(&pairs);
}

fn policy(text: &str) -> Policy {
    text.parse().unwrap()
}

/// The peer has only a token bucket, so it gets one with the rate and the limit of `policy`.
fn quota_like(policy: Policy) -> Quota {
    const MONTH: Duration = Duration::from_secs(30 * 86_400);
    let limit = u32::try_from(policy.limit()).unwrap();
    let interval = match policy.rate() {
        Some(rate) => rate.period().div_f64(rate.units_in(rate.period()) as f64),
        None => MONTH / limit,
    };
    Quota::with_period(interval).unwrap().allow_burst(NonZeroU32::new(limit).unwrap())
}
