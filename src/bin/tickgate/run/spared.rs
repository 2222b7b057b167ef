//! Whom fair shares would have spared: each key's refusals with them, beside those without.

use std::cmp::Reverse;

use serde::Serialize;

use super::{Calls, KeyCalls, LISTED_KEYS, list};
use crate::trace::Trace;

#[derive(Serialize)]
pub(super) struct Fairness {
    /// All refusals, if requests are served in order of arrival.
    pub(super) denied_without: u64,
    /// How many keys are refused less often with fair shares.
    pub(super) keys_spared: u64,
    /// How many keys are refused more often.
    pub(super) keys_held_back: u64,
    pub(super) most_spared: Vec<KeyChange>,
    pub(super) most_held_back: Vec<KeyChange>,
    /// The keys that are refused most with fair shares.
    #[serde(skip)]
    pub(super) most_denied: Vec<KeyCalls>,
}

#[derive(Serialize)]
pub(super) struct KeyChange {
    pub(super) key: String,
    pub(super) requests: u64,
    /// Its refusals if requests are served in order of arrival.
    pub(super) denied_without: u64,
    /// Its refusals with fair shares.
    pub(super) denied: u64,
}

impl Fairness {
    /// Compares two runs of a `trace`, which each say for every row whether it has passed.
    pub(super) fn compare(trace: &Trace, with_shares: &[bool], without: &[bool]) -> Self {
        let (mut spared, mut held_back, mut most_denied) = (Vec::new(), Vec::new(), Vec::new());
        for (key, arrivals) in trace.by_key() {
            let calls_in = |run: &[bool]| {
                let admitted = arrivals.clone().filter(|it| run[it.row as usize]).count() as u64;
                Calls { admitted, denied: arrivals.clone().count() as u64 - admitted }
            };
            let (now, before) = (calls_in(with_shares), calls_in(without));
            list(&mut most_denied, key, now);
            if now.denied < before.denied {
                spared.push((key, now, before));
            } else if now.denied > before.denied {
                held_back.push((key, now, before));
            }
        }
        Self {
            denied_without: without.iter().filter(|has_passed| !**has_passed).count() as u64,
            keys_spared: spared.len() as u64,
            keys_held_back: held_back.len() as u64,
            most_spared: largest_changes(spared),
            most_held_back: largest_changes(held_back),
            most_denied,
        }
    }
}

/// Of these keys, each with its calls under fair shares and without, the few whose refusals differ most.
fn largest_changes(mut keys: Vec<(&str, Calls, Calls)>) -> Vec<KeyChange> {
    keys.sort_unstable_by_key(|&(key, now, before)| {
        (Reverse(now.denied.abs_diff(before.denied)), key)
    });
    let change = |(key, now, before): (&str, Calls, Calls)| KeyChange {
        key: key.into(),
        requests: now.total(),
        denied_without: before.denied,
        denied: now.denied,
    };
    keys.into_iter().take(LISTED_KEYS).map(change).collect()
}
