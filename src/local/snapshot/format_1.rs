//! The fields of format 1, for a `serde` format that stores no names and so must be asked for just those.

use serde::Deserialize;

use super::{HashFunction, WallTime, format};
use crate::{base::Units, policy::Policy};

#[derive(Deserialize)]
pub(super) struct Format1Part<K> {
    taken_at: WallTime,
    policy: Policy,
    keys: Vec<(K, Format1Saved)>,
}

#[derive(Deserialize)]
pub(super) struct Format1Hashed {
    seed: [u64; 2],
    places: u64,
    part: Format1Part<u64>,
}

#[derive(Deserialize)]
struct Format1Saved {
    policy: Option<Box<Policy>>,
    paused_until: Option<WallTime>,
    uses: Box<[(Units, WallTime)]>,
}

impl<K> From<Format1Part<K>> for format::Part<K> {
    fn from(Format1Part { taken_at, policy, keys }: Format1Part<K>) -> Self {
        let keys = keys.into_iter().map(|(key, Format1Saved { policy, paused_until, uses })| {
            (key, format::Saved { policy, paused_until, uses, detail: None })
        });
        Self { taken_at, policy, age: None, keys: keys.collect() }
    }
}

impl From<Format1Hashed> for format::Hashed {
    fn from(Format1Hashed { seed, places, part }: Format1Hashed) -> Self {
        Self { function: HashFunction::Sip24, seed, places, part: part.into() }
    }
}
