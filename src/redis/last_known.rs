//! What Redis last said of each key that is in debt, so that an outage does not start from nothing.

use std::collections::HashMap;

use super::{
    order::{Address, Reply},
    program::{Branch, Program},
};
use crate::{
    table::KeyHash,
    units::{Nanos, Owed, Units},
};

/// The part of a limit that is used, as a fraction of at most one.
#[derive(Clone, Copy)]
pub(super) struct Share {
    part: u64,
    whole: u64,
}

impl Share {
    pub(super) fn of(self, limit: Units) -> Owed {
        let (units, whole) =
            (u128::from(limit) * u128::from(self.part), u128::from(self.whole.max(1)));
        Owed(Owed::whole((units / whole) as Units).0 + ((units % whole) << 64) / whole)
    }

    fn rank(self) -> u128 {
        self.of(1).0
    }
}

/// Its times are on this process's wall clock.
struct Entry {
    share: Share,
    rests_at: Nanos,
    paused_until: Nanos,
}

/// It grows with the keys, up to `max_keys`.
pub(super) struct LastKnown {
    entries: HashMap<KeyHash, Entry>,
    max_keys: usize,
}

impl LastKnown {
    pub(super) fn new(max_keys: usize) -> Self {
        Self { entries: HashMap::new(), max_keys }
    }

    pub(super) fn note(&mut self, address: &Address, reply: &Reply, now: Nanos) {
        let (level, whole) = (reply.status.level(), address.program.policy.limit());
        if level.reset_after == Nanos::ZERO {
            self.entries.remove(&address.hash);
            return;
        }
        let is_full = self.entries.len() >= self.max_keys.min(self.entries.capacity());
        if is_full && !self.entries.contains_key(&address.hash) {
            self.make_room(now);
        }
        let share = Share { part: whole.saturating_sub(level.remaining), whole };
        let (rests_at, paused_until) = (now.plus(level.reset_after), now.plus(reply.paused_for));
        self.entries.insert(address.hash, Entry { share, rests_at, paused_until });
    }

    /// Forgets the keys idle and, if that is not enough, the quarter that have used least. Either way
    /// many insertions pass before the next call.
    fn make_room(&mut self, now: Nanos) {
        self.entries.retain(|_, entry| entry.rests_at > now);
        let (len, kept) = (self.entries.len(), self.max_keys - self.max_keys.div_ceil(4));
        if len > kept {
            let rank =
                |(key, entry): (&KeyHash, &Entry)| (entry.share.rank(), entry.rests_at, *key);
            let mut ranks: Vec<_> = self.entries.iter().map(rank).collect();
            ranks.select_nth_unstable(len - kept - 1);
            ranks[..len - kept].iter().for_each(|(.., key)| _ = self.entries.remove(key));
        }
        let len = self.entries.len();
        self.entries.reserve(len.min(self.max_keys - len));
    }

    /// What `key` still has in use, and what is left of its pause.
    pub(super) fn take(
        &mut self,
        key: KeyHash,
        program: &Program,
        now: Nanos,
    ) -> Option<(Share, Nanos)> {
        let entry = self.entries.remove(&key).filter(|entry| entry.rests_at > now)?;
        let left = entry.rests_at.since(now.max(entry.paused_until));
        let fading = match program.branch {
            Branch::Token | Branch::Leaky | Branch::Sliding => {
                let whole = program.rule().window().0;
                Share { part: left.0.min(whole), whole }
            }
            // A pause hides the count, unless that outlasts it.
            Branch::Fixed | Branch::Month | Branch::First | Branch::Rolling | Branch::Switch => {
                Share { part: left.0.min(1), whole: 1 }
            }
        };
        let share = if fading.rank() < entry.share.rank() { fading } else { entry.share };
        Some((share, entry.paused_until.since(now)))
    }
}
