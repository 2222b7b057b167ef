//! What a snapshot holds. `docs/internals/formats.md` says how it is stored, and a later release must read that.

use std::{
    error::Error,
    fmt,
    hash::{Hash, Hasher},
};

use siphasher::sip::SipHasher24;

use crate::{
    algorithm::FULL,
    base::{Nanos, Units},
    policy::{Policy, PolicyError},
    table::{KeyHash, KeyHasher},
};

/// Nanoseconds since the Unix epoch.
pub(crate) type WallTime = u64;

/// What a limiter's keys had used at one time, from [`KeyedLimiter::snapshot`](crate::KeyedLimiter::snapshot)
/// or [`Limiter::snapshot`](crate::Limiter::snapshot). With the feature `serde` it can be stored.
///
/// It does not depend on the table's size or hasher, or on when the limiter was built. It has your
/// keys in it as they are, so keep it as you would keep those.
#[derive(Clone, PartialEq, Eq)]
pub struct Snapshot<K = ()> {
    pub(crate) named: Part<K>,
    pub(crate) hashed: Vec<Hashed>,
}

/// Some states of one limiter at one time.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub(crate) struct Part<K> {
    pub(crate) taken_at: WallTime,
    /// What use was recorded by. Under `unlimited` or `closed`, it is the limit before that.
    pub(crate) policy: Policy,
    /// How long before that the limiter's first window opened, in nanoseconds. Format 1 does not say.
    #[cfg_attr(feature = "serde", serde(default))]
    pub(crate) age: Option<u64>,
    pub(crate) keys: Vec<(K, Saved)>,
}

/// The states of keys whose names are not known. Each belongs to all keys that hash to its place.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub(crate) struct Hashed {
    #[cfg_attr(feature = "serde", serde(default))]
    pub(crate) function: HashFunction,
    pub(crate) seed: [u64; 2],
    pub(crate) places: u64,
    pub(crate) part: Part<u64>,
}

/// How keys were hashed to their places. Either gives the same hash in another process.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub(crate) enum HashFunction {
    /// That of snapshots in format 1.
    #[default]
    Sip24,
    /// That of a table which keeps its keys.
    Sip13,
}

impl HashFunction {
    #[inline(always)]
    pub(crate) fn hash<Q: Hash + ?Sized>(self, seed: [u64; 2], key: &Q) -> KeyHash {
        match self {
            Self::Sip13 => KeyHash::of(key, &KeyHasher::with_seed(seed)),
            Self::Sip24 => {
                let mut hasher = SipHasher24::new_with_keys(seed[0], seed[1]);
                key.hash(&mut hasher);
                KeyHash::from_bits(hasher.finish())
            }
        }
    }
}

/// The state of one key, or of the keys in one place.
#[derive(Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub(crate) struct Saved {
    /// A key's own.
    pub(crate) policy: Option<Box<Policy>>,
    pub(crate) paused_until: Option<WallTime>,
    /// As [`Use`](crate::algorithm::Use): so many units, until then.
    pub(crate) uses: Box<[(Units, WallTime)]>,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(crate) detail: Option<Box<SavedDetail>>,
}

/// As [`Detail`](crate::algorithm::Detail).
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields, rename_all = "snake_case"))]
pub(crate) enum SavedDetail {
    /// The `fraction` is in 2^32nds of a unit, and the `fastest` rate in units for each 2^60 nanoseconds.
    SetAside {
        units: Units,
        fraction: u32,
        until: WallTime,
        fastest: u64,
    },
    Dated,
    Logged,
}

impl<K> Snapshot<K> {
    /// How many keys it has by name.
    #[must_use]
    pub fn len(&self) -> usize {
        self.named.keys.len()
    }

    /// Whether restoring it would change nothing.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0 && self.hashed.is_empty()
    }
}

impl<K> fmt::Debug for Snapshot<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("policy", &self.named.policy)
            .field("keys", &self.len())
            .finish_non_exhaustive()
    }
}

impl Saved {
    /// When all of it has passed.
    pub(crate) fn end(&self) -> WallTime {
        let aside_until = match self.detail.as_deref() {
            Some(SavedDetail::SetAside { until, .. }) => Some(*until),
            Some(SavedDetail::Dated | SavedDetail::Logged) | None => None,
        };
        let ends = self.uses.iter().map(|(_, until)| *until);
        ends.chain(self.paused_until).chain(aside_until).max().unwrap_or(0)
    }

    /// How many uses a key can have under `policy`.
    fn most_uses(&self, policy: &Policy) -> usize {
        match policy.algorithm() {
            _ if self.detail.as_deref() == Some(&SavedDetail::Logged) => FULL,
            crate::Algorithm::Unlimited | crate::Algorithm::Closed => 0,
            crate::Algorithm::FixedWindow | crate::Algorithm::SlidingWindow => 2,
            crate::Algorithm::RollingWindow => FULL,
            _ => 1,
        }
    }

    /// What no limiter could have written at `taken_at`, in a state that has room for the `most` uses.
    fn flaw(&self, most: usize, taken_at: WallTime) -> Option<&'static str> {
        if self.uses.len() > most {
            Some("more uses than its policy records")
        } else if self.uses.iter().any(|(units, _)| !(1..1 << 63).contains(units)) {
            Some("a use of no units, or of more than can be counted")
        } else if !self.uses.is_sorted_by_key(|(_, until)| until) {
            Some("uses that are out of order")
        } else if self.end().saturating_sub(taken_at) > Nanos::MAX_UPTIME.plus(Nanos::YEAR).0 {
            Some("a time more than 30 years after the snapshot")
        } else {
            None
        }
    }
}

impl<K> Part<K> {
    /// Whether all of it can go into a limiter that has `in_force` and records use by `recording`.
    pub(crate) fn check(&self, in_force: &Policy, recording: &Policy) -> Result<(), SnapshotError> {
        self.policy.check_change(in_force).map_err(Cause::Policy)?;
        for (index, (_, saved)) in self.keys.iter().enumerate() {
            let policy = saved.policy.as_deref();
            let most = saved.most_uses(policy.unwrap_or(&self.policy));
            if let Some(flaw) = saved.flaw(most, self.taken_at) {
                Err(Cause::Impossible(index, flaw))?;
            } else if policy.is_none() && !saved.uses.is_empty() && recording.rate().is_none() {
                Err(Cause::NoLimit)?;
            }
        }
        Ok(())
    }
}

impl Hashed {
    /// So many places that each key has its own.
    pub(crate) const ONE_EACH: u64 = u64::MAX;

    /// Whether several keys have each place. Its uses are then tallies, which belong to no policy.
    pub(crate) fn is_shared(&self) -> bool {
        self.places != Self::ONE_EACH
    }

    /// If it was taken after `wall`, makes it as if it had been taken then, so that it ages from now.
    pub(crate) fn date_back_to(&mut self, wall: WallTime) {
        let ahead = self.part.taken_at.saturating_sub(wall);
        self.part.taken_at -= ahead;
        for (_, Saved { paused_until, uses, detail, .. }) in &mut self.part.keys {
            let times = uses.iter_mut().map(|(_, until)| until).chain(paused_until);
            times.for_each(|time| *time = time.saturating_sub(ahead));
            if let Some(SavedDetail::SetAside { until, .. }) = detail.as_deref_mut() {
                *until = until.saturating_sub(ahead);
            }
        }
    }

    pub(crate) fn check(&self, in_force: &Policy, recording: &Policy) -> Result<(), SnapshotError> {
        let place = |index: usize| self.part.keys.get(index).map_or(self.places, |(at, _)| *at);
        for (index, (_, saved)) in self.part.keys.iter().enumerate() {
            if place(index) >= place(index + 1) {
                Err(Cause::Impossible(index, "a place that is out of order or range"))?;
            } else if let Some(flaw) = saved.flaw(FULL, self.part.taken_at) {
                Err(Cause::Impossible(index, flaw))?;
            }
        }
        if self.is_shared() { Ok(()) } else { self.part.check(in_force, recording) }
    }
}

/// Why keys cannot be listed, saved or restored. Nothing has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotError(Cause);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    KeysNotKept,
    Policy(PolicyError),
    NoLimit,
    /// An entry's index, and what it has.
    Impossible(usize, &'static str),
}

impl From<Cause> for SnapshotError {
    fn from(cause: Cause) -> Self {
        Self(cause)
    }
}

impl fmt::Display for SnapshotError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::KeysNotKept => f.write_str("the table has only hashes: build it with `keep_keys`"),
            Cause::Policy(error) => write!(f, "the snapshot does not suit this limiter: {error}"),
            Cause::NoLimit => f.write_str(
                "a limiter that has never had a limit cannot record use: restore first, and then set \
                 `unlimited` or `closed`",
            ),
            Cause::Impossible(index, flaw) => {
                write!(f, "the snapshot is damaged: entry {index} has {flaw}")
            }
        }
    }
}

impl Error for SnapshotError {}
