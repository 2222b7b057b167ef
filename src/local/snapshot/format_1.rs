//! The fields of format 1, for a `serde` format that stores no names and so must be asked for just those.

use serde::Deserialize;

use super::{HashFunction, WallTime, format};
use crate::{base::Units, policy::Policy};

#[derive(Deserialize)]
pub(super) struct Part<K> {
    taken_at: WallTime,
    policy: Policy,
    keys: Vec<(K, Saved)>,
}

#[derive(Deserialize)]
pub(super) struct Hashed {
    seed: [u64; 2],
    places: u64,
    part: Part<u64>,
}

#[derive(Deserialize)]
struct Saved {
    policy: Option<Box<Policy>>,
    paused_until: Option<WallTime>,
    uses: Box<[(Units, WallTime)]>,
}

impl<K> From<Part<K>> for format::Part<K> {
    fn from(Part { taken_at, policy, keys }: Part<K>) -> Self {
        let keys = keys.into_iter().map(|(key, Saved { policy, paused_until, uses })| {
            (key, format::Saved { policy, paused_until, uses, detail: None })
        });
        Self { taken_at, policy, age: None, keys: keys.collect() }
    }
}

impl From<Hashed> for format::Hashed {
    fn from(Hashed { seed, places, part }: Hashed) -> Self {
        Self { function: HashFunction::Sip24, seed, places, part: part.into() }
    }
}
