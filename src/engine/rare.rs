//! The part of a store that is allocated only when it is first needed.

use std::{any::Any, sync::atomic::AtomicBool};

use super::{Keys, Leasing, records::Records, word::RuleCell};
use crate::{
    algorithm::MovedEdges,
    base::sync::{AtomicU64, Mutex, OnceLock},
    policy::Policy,
};

#[derive(Clone, Copy)]
pub(crate) struct Policies {
    pub(crate) in_force: Policy,
    /// What use is recorded by: the last limit, if there has been one.
    pub(crate) recording: Policy,
}

/// What a `Limiter` that only decides has no use for.
pub(super) struct Rare {
    pub(super) keys: Option<Keys>,
    pub(super) records: Records,
    pub(super) leasing: Leasing,
    /// Whoever changes the policy holds this throughout. No decision takes it.
    pub(super) changing: Mutex<()>,
    pub(super) policies: Mutex<Policies>,
    /// The rule of the words that a change has moved aside.
    pub(super) spare: RuleCell,
    /// Rises twice with each change, and says which side new keys go to.
    pub(super) generation: AtomicU64,
    /// The opening of the latest window on the wall clock that was written. It is as `latest`.
    pub(super) newest_wall: AtomicU64,
    /// A restore sets it, once.
    pub(super) moved_edges: OnceLock<MovedEdges>,
    /// Whether calls are counted. A store with keys always counts them. Relaxed: it publishes nothing.
    pub(super) keeps_stats: AtomicBool,
    /// See [`Store::attachment`].
    pub(super) attachment: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Rare {
    pub(super) fn new(policy: Policy, keys: Option<Keys>, leasing: Leasing) -> Box<Self> {
        Box::new(Self {
            records: Records::new(keys.as_ref().map_or(1, |keys| keys.table.most_slots())),
            keeps_stats: AtomicBool::new(keys.is_some()),
            keys,
            leasing,
            changing: Mutex::new(()),
            policies: Mutex::new(Policies { in_force: policy, recording: policy }),
            spare: RuleCell::default(),
            generation: AtomicU64::new(0),
            newest_wall: AtomicU64::new(0),
            moved_edges: OnceLock::new(),
            attachment: OnceLock::new(),
        })
    }
}
