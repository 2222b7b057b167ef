//! Translating between a limiter's states and a snapshot's, whose times are on the wall clock.

use super::{Part, Saved, WallTime, format::SavedDetail};
use crate::{
    algorithm::{Detail, Pace, SharedUse, State, Tally, Use},
    base::{Nanos, Owed, Units},
    engine::{DynStore, StoredLimit},
    policy::Policy,
};

/// One instant on both of a store's clocks, and what it recorded use by.
///
/// All times of one snapshot or restore are translated by one moment. Another reading of the wall clock
/// would move a use by a little, which can put it on the other side of a window's edge.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) wall: Nanos,
    pub(super) now: Nanos,
    /// How long ago the store's first window opened.
    pub(super) age: Nanos,
    policy: Policy,
}

impl Moment {
    /// No change of policy begins until `work` has returned.
    pub(crate) fn hold<T>(store: &DynStore<'_>, work: impl FnOnce(&Self) -> T) -> T {
        let (_changing, policies) = (store.hold_changes(), *store.policies());
        let (now, wall) = (store.now(), store.wall());
        let age = store.moved_edges().map_or(now, |moved| now.plus(moved.older_by));
        work(&Self { now, wall, age, policy: policies.recording })
    }

    pub(super) fn with_wall(self, wall: Nanos) -> Self {
        Self { wall, ..self }
    }

    pub(crate) fn part<K>(&self, keys: Vec<(K, Saved)>) -> Part<K> {
        Part { taken_at: self.wall.0, policy: self.policy, age: Some(self.age.0), keys }
    }

    /// The wall time of a `time` of the store's that is not before this moment.
    fn wall_time(&self, time: Nanos) -> WallTime {
        self.wall.plus(time.since(self.now).min(Nanos::MAX_UPTIME)).0
    }

    /// `state` was read after this moment.
    pub(crate) fn save(&self, state: &State) -> Saved {
        let after = |span: Nanos| self.wall_time(state.now.max(self.now).plus(span));
        let detail = state.detail().map(|detail| match detail {
            Detail::SetAside { units, lapses_in, fastest } => {
                let rounded_up = units.plus(Owed(u32::MAX.into()));
                let (units, fraction) = (rounded_up.rounded_down(), (rounded_up.0 >> 32) as u32);
                SavedDetail::SetAside {
                    units,
                    fraction,
                    until: after(lapses_in),
                    fastest: fastest.0,
                }
            }
            Detail::Dated => SavedDetail::Dated,
            Detail::Logged => SavedDetail::Logged,
        });
        Saved {
            policy: state.own_policy().map(Box::new),
            paused_until: Some(state.paused_for()).filter(|span| span.0 > 0).map(after),
            uses: state.uses().iter().map(|it| (it.units, after(it.ends_in))).collect(),
            detail: detail.map(Box::new),
        }
    }

    /// The use of each place in `store` that keys share, and then their pauses. Each list comes with how
    /// many places there are.
    pub(crate) fn save_shared(&self, store: &DynStore<'_>) -> [(u64, Vec<(u64, Saved)>); 2] {
        let Some(shared) = store.keys().map(|keys| &keys.shared) else { return Default::default() };
        let (mut uses, mut pauses) = (Vec::new(), Vec::new());
        shared.visit_use(self.now, |place, SharedUse(mut tallies)| {
            tallies.sort_by_key(|tally| tally.until);
            let counting = tallies.iter().filter(|it| it.units > 0 && it.until > self.now);
            let saved = counting.map(|it| (it.units, self.wall_time(it.until))).collect();
            uses.push((place, Saved { uses: saved, ..Saved::default() }));
        });
        let words = shared.visit_pauses(self.now, |place, until| {
            let paused_until = Some(self.wall_time(until));
            pauses.push((place, Saved { paused_until, ..Saved::default() }));
        });
        [(shared.places(), uses), (words, pauses)]
    }

    /// The wall time at `now`, for the states of `part`. A wall clock that has gone back earns nothing.
    pub(crate) fn wall_for<K>(&self, part: &Part<K>, now: Nanos) -> Nanos {
        self.wall.max(Nanos(part.taken_at)).plus(now.since(self.now))
    }

    /// Restores one state of `part`.
    pub(crate) fn restore<K>(&self, part: &Part<K>, saved: &Saved, limit: StoredLimit<'_>) {
        let now = limit.store.now();
        let wall = self.wall_for(part, now);
        if saved.end() <= wall.0 {
            return;
        }
        let left = |until: WallTime| Nanos(until).since(wall);
        let uses = saved.uses.iter().map(|&(units, until)| Use { units, ends_in: left(until) });
        let uses: Vec<_> = uses.filter(|it| it.ends_in > Nanos::ZERO).collect();
        let detail = saved.detail.as_deref().map(|detail| match *detail {
            SavedDetail::SetAside { units, fraction, until, fastest } => {
                let units = Owed::whole(units).plus(Owed(u128::from(fraction) << 32));
                Detail::SetAside { units, lapses_in: left(until), fastest: Pace(fastest) }
            }
            SavedDetail::Dated => Detail::Dated,
            SavedDetail::Logged => Detail::Logged,
        });
        let idle_since = saved.uses.last().map_or(part.taken_at, |(_, until)| *until);
        let own = saved.policy.as_deref();
        let mut state = limit.store.unused_state(own.unwrap_or(&part.policy), now);
        state.recall(&uses, detail, wall.since(Nanos(idle_since)));
        state.extras.paused_until = self.paused_until(part, saved, now);
        // A policy that the key has come with since is the newer one.
        match own.filter(|_| limit.look().extras.own.is_none()) {
            Some(own) => limit.with_any_policy(own).restore(&state),
            None => limit.as_it_is().restore(&state),
        }
    }

    /// Gives one key what its place has in `part`.
    pub(crate) fn inherit(&self, part: &Part<u64>, saved: &Saved, limit: StoredLimit<'_>) {
        let now = limit.store.now();
        if saved.end() > self.wall_for(part, now).0 {
            let mut state = limit.store.unused_state(&part.policy, now);
            state.extras.paused_until = self.paused_until(part, saved, now);
            limit.as_it_is().inherit(self.shared_use(part, saved, now), state);
        }
    }

    /// Puts the places of `part`, of which there were so many, among the shared words of a `store` whose
    /// keys have the same hashes.
    pub(crate) fn restore_shared(&self, part: &Part<u64>, places: u64, store: &DynStore<'_>) {
        let (Some(keys), now) = (store.keys(), store.now()) else { return };
        for (place, saved) in &part.keys {
            let (shared, until) =
                (self.shared_use(part, saved, now), self.paused_until(part, saved, now));
            keys.shared.restore((*place, places), shared, until, now);
        }
    }

    fn paused_until<K>(&self, part: &Part<K>, saved: &Saved, now: Nanos) -> Nanos {
        match Nanos(saved.paused_until.unwrap_or(0)).since(self.wall_for(part, now)) {
            Nanos::ZERO => Nanos::ZERO,
            left => now.plus(left).min(Nanos::MAX_UPTIME),
        }
    }

    /// Format 1 has a shared rolling window's whole log, which is folded into two tallies here.
    fn shared_use(&self, part: &Part<u64>, saved: &Saved, now: Nanos) -> SharedUse {
        let wall = self.wall_for(part, now);
        let tally = |uses: &[(Units, WallTime)]| {
            let counting = uses.iter().filter(|(_, until)| *until > wall.0);
            counting.fold(Tally::default(), |all, (units, until)| Tally {
                units: all.units.saturating_add(*units),
                until: now.plus(Nanos(*until).since(wall)),
            })
        };
        let (older, newer) = saved.uses.split_at(saved.uses.len() / 2);
        SharedUse([tally(older), tally(newer)])
    }
}
