//! A token bucket for each address or user.

use std::{array, hash::Hash, net::IpAddr};

use governor::{DefaultKeyedRateLimiter, RateLimiter};
use tickgate::KeyedLimiter;

use super::{
    policy, quota_like,
    traffic::{Traffic, ipv4, ipv6, newcomers, user_id},
};
use crate::support::pairs::Pairs;

const PAGES: &str = "10/s burst=20";
const BATCH: usize = 16;

pub(super) fn run(pairs: &Pairs) {
    let (even, skewed) = (Traffic::even, Traffic::skewed);
    // These clients are idle between their calls, as most real ones are.
    known(pairs, "20,000 addresses within their limit", "100k/s", even(20_000), ipv4);
    known(pairs, "1M addresses within their limit", "1000/s", even(1_000_000), ipv4);
    in_batches(pairs, "1M addresses within their limit, in batches", even(1_000_000));
    known(pairs, "1,000 addresses, skewed", PAGES, skewed(1_000), ipv4);
    known(pairs, "100,000 addresses, skewed", PAGES, skewed(100_000), ipv4);
    known(pairs, "100,000 addresses, even", "60/min", even(100_000), ipv4);
    known(pairs, "1M addresses, even", "60/min", even(1_000_000), ipv4);
    known(pairs, "50,000 IPv6 networks, skewed", PAGES, skewed(50_000), ipv6);
    known(pairs, "50 user ids within their limit", "10M/s", even(50), user_id);
    known(pairs, "300,000 user ids, skewed", "300/min", skewed(300_000), user_id);
    let with_route = |client| (user_id(client / 8), (client % 8) as u16);
    known(pairs, "40,000 pairs of user and route", PAGES, skewed(40_000), with_route);
    unknown(pairs, "new addresses", PAGES, 1_000_000);
    unknown(pairs, "new addresses, in a full table", "5/15min", 100_000);
}

fn tables<K: Hash + Eq + Clone>(
    text: &str,
    max_keys: usize,
) -> (KeyedLimiter<K>, DefaultKeyedRateLimiter<K>) {
    let policy = policy(text);
    (KeyedLimiter::new(policy, max_keys).unwrap(), RateLimiter::keyed(quota_like(policy)))
}

/// Tables that have seen all of `traffic`. The ceiling is generous, as a user would set it.
fn used_tables<K: Hash + Eq + Clone>(
    text: &str,
    traffic: &Traffic,
    key: impl Fn(usize) -> K,
) -> (KeyedLimiter<K>, DefaultKeyedRateLimiter<K>) {
    let (ours, peer) = tables(text, 2_000_000);
    traffic.all().for_each(|client| _ = peer.check_key(&key(client)));
    traffic.all().for_each(|client| _ = ours.try_acquire(&key(client)));
    (ours, peer)
}

fn known<K: Hash + Eq + Clone + Send + Sync>(
    pairs: &Pairs,
    name: &str,
    text: &str,
    traffic: Traffic,
    key: impl Fn(usize) -> K + Sync,
) {
    if !pairs.wants(name) {
        return;
    }
    let (ours, peer) = used_tables(text, &traffic, &key);
    pairs.time(
        name,
        || traffic.calls(|client| ours.try_acquire(&key(client))),
        || traffic.calls(|client| peer.check_key(&key(client))),
    );
}

/// One of our calls in [`BATCH`] decides as many keys. The peer has no batches.
fn in_batches(pairs: &Pairs, name: &str, traffic: Traffic) {
    if !pairs.wants(name) {
        return;
    }
    let (ours, peer) = &used_tables("1000/s", &traffic, ipv4);
    let batches = || {
        let (mut next, mut left) = (traffic.calls(ipv4), 0);
        move || {
            let mut verdict = Ok(());
            if left == 0 {
                let keys: [IpAddr; BATCH] = array::from_fn(|_| next());
                let requests = keys.iter().map(|key| (key, 1));
                ours.try_acquire_batch(requests, |_, each| verdict = verdict.and(each));
                left = BATCH;
            }
            left -= 1;
            verdict
        }
    };
    pairs.time(name, batches, || traffic.calls(|client| peer.check_key(&ipv4(client))));
}

/// Every call brings a new key. The peer keeps them all, and is not charged for cleaning up.
fn unknown(pairs: &Pairs, name: &str, text: &str, max_keys: usize) {
    let (ours, peer) = tables(text, max_keys);
    pairs.time(
        name,
        || newcomers(|client| ours.try_acquire(&ipv4(client))),
        || newcomers(|client| peer.check_key(&ipv4(client))),
    );
}
