//! Saving what limits have used, and restoring it by the wall clock.

mod format;
#[cfg(feature = "serde")]
mod stored;

pub(crate) use self::format::{Cause, HashFunction, Hashed, Part, Saved, WallTime};
pub use self::format::{Snapshot, SnapshotError};
use crate::{
    algorithm::{State, Use},
    engine::{AnyStore, Limit, Target},
    policy::Policy,
    units::Nanos,
};

/// One instant on both of a store's clocks, and what it recorded use by.
pub(crate) struct Moment {
    wall: Nanos,
    now: Nanos,
    policy: Policy,
}

impl Moment {
    /// No change of policy begins until `work` has returned.
    pub(crate) fn hold<T>(store: &AnyStore<'_>, work: impl FnOnce(&Self) -> T) -> T {
        let (_changing, policies) = (store.hold_changes(), *store.policies());
        work(&Self { now: store.now(), wall: store.wall(), policy: policies.recording })
    }

    pub(crate) fn part<K>(&self, keys: Vec<(K, Saved)>) -> Part<K> {
        Part { taken_at: self.wall.0, policy: self.policy, keys }
    }

    /// `state` was read after this moment.
    pub(crate) fn save(&self, state: &State) -> Saved {
        let after = |span: Nanos| {
            self.wall.plus(state.now.since(self.now).plus(span).min(Nanos::MAX_UPTIME)).0
        };
        Saved {
            policy: state.own_policy().map(Box::new),
            paused_until: Some(state.paused_for()).filter(|span| span.0 > 0).map(after),
            uses: state.uses().iter().map(|it| (it.units, after(it.ends_in))).collect(),
        }
    }
}

impl<K> Part<K> {
    /// Restores one of its states. A wall clock that has gone back earns nothing.
    pub(crate) fn restore(&self, saved: &Saved, limit: Limit<'_>, is_shared: bool) {
        let wall = limit.store.wall().max(Nanos(self.taken_at));
        if saved.end() <= wall.0 {
            return;
        }
        let uses = saved
            .uses
            .iter()
            .map(|&(units, until)| Use { units, ends_in: Nanos(until).since(wall) });
        let uses: Vec<_> = uses.filter(|it| it.ends_in > Nanos::ZERO).collect();
        // A policy that the key has come with since is the newer one.
        let own = saved.policy.as_deref();
        let with_own =
            own.filter(|_| limit.look().extras.own.is_none()).map(|own| limit.with_any_policy(own));
        let paused_for = Nanos(saved.paused_until.unwrap_or(0)).since(wall);
        with_own.unwrap_or(limit.as_it_is()).restore(
            own.unwrap_or(&self.policy),
            &uses,
            paused_for,
            is_shared,
        );
    }
}

/// Whether all of `snapshot` can go into `store`.
pub(crate) fn check<K>(store: &AnyStore<'_>, snapshot: &Snapshot<K>) -> Result<(), SnapshotError> {
    let policies = *store.policies();
    snapshot.named.check(&policies.in_force, &policies.recording)?;
    snapshot.hashed.iter().try_for_each(|it| it.check(&policies.in_force, &policies.recording))
}

pub(super) fn of_keyless(store: &AnyStore<'_>) -> Snapshot {
    Moment::hold(store, |moment| {
        let state = store.limit(Target::KEYLESS).look();
        let saved = (!state.is_idle()).then(|| ((), moment.save(&state)));
        Snapshot { named: moment.part(saved.into_iter().collect()), hashed: Vec::new() }
    })
}

pub(super) fn restore_keyless(
    store: &AnyStore<'_>,
    snapshot: &Snapshot,
) -> Result<(), SnapshotError> {
    check(store, snapshot)?;
    let mut parts = snapshot.named.keys.iter();
    if let Some(index) = parts.position(|(_, saved)| saved.policy.is_some()) {
        Err(Cause::Impossible(index, "a policy of its own, which only a key can have"))?;
    }
    for (_, saved) in &snapshot.named.keys {
        snapshot.named.restore(saved, store.limit(Target::KEYLESS), false);
    }
    Ok(())
}
