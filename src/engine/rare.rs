//! The part of a store that is allocated only when it is first needed.

use std::{
    any::Any,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::atomic::AtomicBool,
};

use super::{Keys, Leasing, Shares, records::Records, word::RuleCell};
use crate::{
    algorithm::MovedEdges,
    base::sync::{AtomicU64, Mutex, OnceLock},
    policy::Policy,
};

/// A store's policies, as its user wrote them.
#[derive(Clone, Copy)]
pub(crate) struct Policies {
    pub(crate) in_force: Policy,
    /// The policy that use is recorded by. It is the last that was neither `unlimited` nor
    /// `closed`, if there has been one.
    pub(crate) recording: Policy,
}

/// The fields of a store that a `Limiter` has no use for as long as it only decides.
pub(super) struct Rare {
    pub(super) keys: Option<Keys>,
    /// A store has these if its one word is a total that keys share. It then has no `keys`.
    pub(super) shares: Option<Box<Shares>>,
    pub(super) records: Records,
    pub(super) leasing: Leasing,
    /// Whoever changes the policy holds this lock throughout. No decision takes it.
    pub(super) changing: Mutex<()>,
    pub(super) policies: Mutex<Policies>,
    /// The rule of the words that a change has moved to the spare side.
    pub(super) spare: RuleCell,
    /// A count that rises twice with each change, and says which side new keys go to.
    pub(super) generation: AtomicU64,
    /// The opening of the latest window on the wall clock that was written. Relaxed, for the same
    /// reason as `Store::latest`.
    pub(super) newest_wall: AtomicU64,
    /// How a restore has moved the edges of the windows. That happens once at most.
    pub(super) moved_edges: OnceLock<MovedEdges>,
    /// Whether calls are counted. A store with keys always counts them. Relaxed: it publishes nothing.
    pub(super) keeps_stats: AtomicBool,
    /// See [`Store::attachment`](super::Store::attachment). It has every auto trait that the public
    /// limiters promise.
    pub(super) attachment: OnceLock<Box<dyn Any + Send + Sync + UnwindSafe + RefUnwindSafe>>,
}

impl Rare {
    pub(super) fn new(policy: Policy, keys: Option<Keys>, leasing: Leasing) -> Box<Self> {
        Box::new(Self {
            records: Records::new(keys.as_ref().map_or(1, |keys| keys.table.most_slots())),
            keeps_stats: AtomicBool::new(keys.is_some()),
            keys,
            shares: None,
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
