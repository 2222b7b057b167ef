//! A limiter together with its way to find a request's key.

use std::sync::Arc;

use super::{
    RequestHead,
    key::{KeyBy, NoPeer},
};
use crate::{
    InFlight, InFlightKey, KeyedLimiter, Limiter, ShardedLimiter,
    any::{Backend, Found},
    clock::Clock,
    engine::{AnyStore, Target},
    policy::{Policy, PolicyError},
};

/// Why a request has no limit to go by.
pub(super) enum Fault {
    NoPeer(NoPeer),
    Policy(PolicyError),
}

/// A [`Backend`], for any type of key.
pub(super) trait Gate: Send + Sync {
    fn find(&self, request: &RequestHead<'_>, own: Option<&Policy>) -> Result<Found, Fault>;
    fn store(&self) -> Option<&AnyStore<'_>>;
    fn permits(&self, target: Target) -> Option<InFlightKey<'_>>;

    /// The store, if it is a rate's.
    fn rate_store(&self) -> Option<&AnyStore<'_>> {
        self.store().filter(|_| self.permits(Target::KEYLESS).is_none())
    }
}

/// A limiter for [`RateLimitLayer::new`](super::RateLimitLayer::new). The trait is sealed.
#[allow(private_bounds, reason = "seals the trait")]
pub trait GlobalLimit: Backend {}

impl<C: Clock + 'static> GlobalLimit for Limiter<C> {}
impl<C: Clock + 'static> GlobalLimit for ShardedLimiter<C> {}
#[cfg(feature = "redis")]
impl<K: ?Sized> GlobalLimit for crate::RedisLimiter<K> where Self: Backend {}
#[cfg(feature = "redis")]
impl<K: ?Sized> GlobalLimit for crate::AnyLimiter<K> where Self: Backend {}
#[cfg(feature = "redis")]
impl<K: ?Sized> GlobalLimit for crate::RedisInFlight<K> where Self: Backend {}
impl GlobalLimit for InFlight<()> {}
impl<L: GlobalLimit> GlobalLimit for Arc<L> {}
impl<L: GlobalLimit> GlobalLimit for &'static L {}

/// A limiter for [`RateLimitLayer::keyed`](super::RateLimitLayer::keyed). The trait is sealed.
#[allow(private_bounds, reason = "seals the trait")]
pub trait KeyedLimit<K: ?Sized>: Backend<Key = K> {}

impl<K: ?Sized, C, S> KeyedLimit<K> for KeyedLimiter<K, C, S> where Self: Backend<Key = K> {}
#[cfg(feature = "redis")]
impl<K: ?Sized> KeyedLimit<K> for crate::RedisLimiter<K> where Self: Backend<Key = K> {}
#[cfg(feature = "redis")]
impl<K: ?Sized> KeyedLimit<K> for crate::AnyLimiter<K> where Self: Backend<Key = K> {}
#[cfg(feature = "redis")]
impl<K: ?Sized> KeyedLimit<K> for crate::RedisInFlight<K> where Self: Backend<Key = K> {}
impl<K: ?Sized> KeyedLimit<K> for InFlight<K> where Self: Backend<Key = K> {}
impl<K: ?Sized, L: KeyedLimit<K>> KeyedLimit<K> for Arc<L> {}
impl<K: ?Sized, L: KeyedLimit<K>> KeyedLimit<K> for &'static L {}

/// A limiter, and what finds a request's limit in it.
struct Finding<L, F>(L, F);

impl<L: Backend, F> Gate for Finding<L, F>
where
    F: Fn(&L, &RequestHead<'_>, Option<&Policy>) -> Result<Found, Fault> + Send + Sync,
{
    fn find(&self, request: &RequestHead<'_>, own: Option<&Policy>) -> Result<Found, Fault> {
        self.1(&self.0, request, own)
    }

    fn store(&self) -> Option<&AnyStore<'_>> {
        self.0.store()
    }

    fn permits(&self, target: Target) -> Option<InFlightKey<'_>> {
        self.0.permits(target)
    }
}

pub(super) fn global<L: Backend>(limiter: L) -> Arc<dyn Gate> {
    let find = |limiter: &L, _: &RequestHead<'_>, own: Option<&Policy>| {
        limiter.find(None, own).map_err(Fault::Policy)
    };
    Arc::new(Finding(limiter, find))
}

pub(super) fn keyed<L: Backend<Key: ToOwned>>(limiter: L, by: KeyBy<L::Key>) -> Arc<dyn Gate> {
    let find = move |limiter: &L, request: &RequestHead<'_>, own: Option<&Policy>| {
        let key = (by.find)(request).map_err(Fault::NoPeer)?;
        limiter.find(key.as_deref(), own).map_err(Fault::Policy)
    };
    Arc::new(Finding(limiter, find))
}
