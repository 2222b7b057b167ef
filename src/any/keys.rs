//! The keys of an `AnyLimiter`, wherever they live.

use std::{
    hash::{Hash, RandomState},
    sync::Arc,
};

use super::source::{Source, check_is_a_rate, has_no_keys};
use crate::{
    answer::{Decision, Stats},
    base::{Nanos, Units},
    engine::DynStore,
    policy::{Policy, PolicyError},
    redis::{Name, RemoteLimit, RemoteLimiter, ShowParts},
    request::Handle,
    table::KeyHash,
    wait,
};

pub(super) enum AnyKeys<K: ?Sized> {
    Local(Arc<dyn Source<Key = K>>),
    Redis(RedisKeys<K>),
}

/// A limiter in Redis, with the way in which its keys are found.
pub(super) struct RedisKeys<K: ?Sized> {
    limiter: Arc<RemoteLimiter>,
    /// This hashes a key for the tables of this process.
    hasher: RandomState,
    /// These two give a key's name and its hash. A limiter that has only one limit has neither.
    naming: Option<Naming<K>>,
}

/// It holds functions, so that a key's handle needs no bounds on the key's type.
pub(super) struct Naming<K: ?Sized> {
    show: ShowParts<K>,
    hash: fn(&K, &RandomState) -> KeyHash,
}

impl<K: Hash + ?Sized> Naming<K> {
    pub(super) fn new(show: ShowParts<K>) -> Self {
        Self { show, hash: |key, hasher| KeyHash::of(key, hasher) }
    }
}

impl<K: ?Sized> RedisKeys<K> {
    pub(super) fn new(limiter: Arc<RemoteLimiter>, naming: Option<Naming<K>>) -> Self {
        Self { limiter, hasher: RandomState::new(), naming }
    }

    #[inline]
    fn hash(&self, key: Option<&K>) -> KeyHash {
        match (key, self.naming) {
            (Some(key), Some(naming)) => (naming.hash)(key, &self.hasher),
            _ => KeyHash::KEYLESS,
        }
    }

    fn name(&self, key: Option<&K>) -> Name {
        match (key, self.naming) {
            (Some(key), Some(naming)) => Name::of(key, naming.show),
            _ => Name::keyless(),
        }
    }
}

fn store_of<K: ?Sized>(local: &dyn Source<Key = K>) -> &DynStore<'_> {
    local.store().expect("a local limiter has a store")
}

impl<K: ?Sized> AnyKeys<K> {
    pub(super) fn local(limiter: Arc<dyn Source<Key = K>>) -> Self {
        store_of(&*limiter).keep_stats();
        Self::Local(limiter)
    }

    /// Decides a request on a key in Redis, if a lease or a remembered refusal can. Unlike a handle, that
    /// does not need the key's name, and allocates nothing.
    #[inline]
    pub(super) fn decide_by_lease(
        &self,
        key: Option<&K>,
        cost: Units,
        max_wait: Nanos,
    ) -> Option<Decision> {
        match self {
            Self::Local(_) => None,
            Self::Redis(keys) => keys.limiter.at_once(keys.hash(key), cost, max_wait),
        }
    }

    pub(super) fn policy(&self) -> Policy {
        match self {
            Self::Local(limiter) => store_of(&**limiter).policy(),
            Self::Redis(keys) => keys.limiter.policy(KeyHash::KEYLESS),
        }
    }

    pub(super) fn set_policy(&self, policy: Policy) -> Result<(), PolicyError> {
        match self {
            Self::Local(limiter) => wait::set_policy(store_of(&**limiter), policy),
            Self::Redis(keys) => keys.limiter.set_policy(policy),
        }
    }

    pub(super) fn stats(&self) -> Stats {
        match self {
            Self::Local(limiter) => store_of(&**limiter).stats(),
            Self::Redis(keys) => keys.limiter.counts.stats(),
        }
    }
}

impl<K: ?Sized> Source for AnyKeys<K> {
    type Key = K;

    #[inline]
    fn handle(&self, key: Option<&K>) -> Handle<'_> {
        match self {
            Self::Local(limiter) => limiter.handle(key),
            Self::Redis(keys) => {
                Handle::Redis(RemoteLimit::new(&keys.limiter, keys.hash(key), keys.name(key)))
            }
        }
    }

    fn accept(&self, own: &Policy) -> Result<Policy, PolicyError> {
        match self {
            Self::Local(limiter) => limiter.accept(own),
            Self::Redis(RedisKeys { naming: None, .. }) => Err(has_no_keys(own)),
            Self::Redis(keys) => {
                check_is_a_rate(own)?;
                keys.limiter.check_policy(KeyHash::KEYLESS, own)?;
                Ok(*own)
            }
        }
    }

    fn store(&self) -> Option<&DynStore<'_>> {
        match self {
            Self::Local(limiter) => limiter.store(),
            Self::Redis(_) => None,
        }
    }
}

// A derive would ask for keys that are `Clone`.
impl<K: ?Sized> Clone for AnyKeys<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Local(limiter) => Self::Local(Arc::clone(limiter)),
            Self::Redis(RedisKeys { limiter, hasher, naming }) => Self::Redis(RedisKeys {
                limiter: Arc::clone(limiter),
                hasher: hasher.clone(),
                naming: *naming,
            }),
        }
    }
}

impl<K: ?Sized> Clone for Naming<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: ?Sized> Copy for Naming<K> {}
