//! Saving what limits have used, and restoring it by the wall clock.

mod edges;
mod format;
#[cfg(feature = "serde")]
mod format_1;
mod moment;
#[cfg(feature = "serde")]
mod stored;

pub use self::format::{Snapshot, SnapshotError};
pub(crate) use self::{
    format::{Cause, HashFunction, Hashed, Part, Saved, WallTime},
    moment::Moment,
};
use crate::{
    engine::{DynStore, Target},
    wait,
};

/// Checks that all of `snapshot` can go into `store`, and gives that the edges of its windows. The states
/// are to be restored as of the moment that it returns.
pub(crate) fn begin_restore<K>(
    store: &DynStore<'_>,
    snapshot: &Snapshot<K>,
) -> Result<Moment, SnapshotError> {
    let policies = *store.policies();
    snapshot.named.check(&policies.in_force, &policies.recording)?;
    snapshot.hashed.iter().try_for_each(|it| it.check(&policies.in_force, &policies.recording))?;
    let moment = Moment::hold(store, |moment| edges::continue_windows(store, snapshot, *moment));
    wait::review_all(store);
    Ok(moment)
}

pub(super) fn of_keyless(store: &DynStore<'_>) -> Snapshot {
    Moment::hold(store, |moment| {
        let state = store.limit(Target::KEYLESS).look();
        let saved = (!state.is_idle()).then(|| ((), moment.save(&state)));
        Snapshot { named: moment.part(saved.into_iter().collect()), hashed: Vec::new() }
    })
}

pub(super) fn restore_keyless(
    store: &DynStore<'_>,
    snapshot: &Snapshot,
) -> Result<(), SnapshotError> {
    let mut parts = snapshot.named.keys.iter();
    if let Some(index) = parts.position(|(_, saved)| saved.policy.is_some()) {
        Err(Cause::Impossible(index, "a policy of its own, which only a key can have"))?;
    }
    let moment = begin_restore(store, snapshot)?;
    for (_, saved) in &snapshot.named.keys {
        moment.restore(&snapshot.named, saved, store.limit(Target::KEYLESS));
    }
    Ok(())
}
