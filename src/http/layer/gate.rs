//! A limiter together with its way to find a request's key.

use std::sync::Arc;

use super::{
    RequestHead,
    key::{KeyBy, NoPeer},
    limit::Limit,
    short::Short,
    stamp::Stamp,
};
use crate::{
    InFlight, InFlightKey, KeyedLimiter, Limiter, ShardedLimiter,
    any::{Backend, Found},
    base::Units,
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

    /// Finds the request's key, and takes the short path of `limit` if that key has a local rate.
    fn decide_shortly(
        &self,
        request: &RequestHead<'_>,
        cost: Units,
        limit: &Limit,
        stamp: &mut Option<Stamp>,
    ) -> Short;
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

/// Finds a request's key. `()` finds none.
trait Keys<K: ?Sized>: Send + Sync {
    fn with<T>(
        &self,
        request: &RequestHead<'_>,
        work: impl FnOnce(Option<&K>) -> T,
    ) -> Result<T, Fault>;
}

impl<K: ?Sized> Keys<K> for () {
    #[inline(always)]
    fn with<T>(&self, _: &RequestHead<'_>, work: impl FnOnce(Option<&K>) -> T) -> Result<T, Fault> {
        Ok(work(None))
    }
}

impl<K: ToOwned + ?Sized> Keys<K> for KeyBy<K> {
    #[inline(always)]
    fn with<T>(
        &self,
        request: &RequestHead<'_>,
        work: impl FnOnce(Option<&K>) -> T,
    ) -> Result<T, Fault> {
        match &(self.find)(request) {
            Ok(key) => Ok(work(key.as_deref())),
            Err(no_peer) => Err(Fault::NoPeer(*no_peer)),
        }
    }
}

impl<L: Backend, F: Keys<L::Key>> Gate for (L, F) {
    fn find(&self, request: &RequestHead<'_>, own: Option<&Policy>) -> Result<Found, Fault> {
        self.1.with(request, |key| self.0.find(key, own))?.map_err(Fault::Policy)
    }

    fn store(&self) -> Option<&AnyStore<'_>> {
        self.0.store()
    }

    fn permits(&self, target: Target) -> Option<InFlightKey<'_>> {
        self.0.permits(target)
    }

    fn decide_shortly(
        &self,
        request: &RequestHead<'_>,
        cost: Units,
        limit: &Limit,
        stamp: &mut Option<Stamp>,
    ) -> Short {
        let (limiter, keys) = self;
        let decided = keys.with(
            request,
            #[inline(always)]
            |key| {
                if limit.policy.is_none()
                    && let Some(rate) = limiter.rate(key)
                {
                    return limit.decide_shortly(rate, request, cost, stamp);
                }
                decide_found(limiter, key, request, cost, limit, stamp)
            },
        );
        decided.unwrap_or_else(|fault| Short::Undecided(Box::new(Err(fault))))
    }
}

/// [`Gate::decide_shortly`], for a key that may have a policy of its own, or have no local rate.
#[inline(never)]
fn decide_found<L: Backend>(
    limiter: &L,
    key: Option<&L::Key>,
    request: &RequestHead<'_>,
    cost: Units,
    limit: &Limit,
    stamp: &mut Option<Stamp>,
) -> Short {
    let found = limiter.find(key, limit.own_policy(request).as_ref());
    match (&found, limiter.store()) {
        (Ok(Found::Local(target)), Some(store)) if limiter.permits(*target).is_none() => {
            limit.decide_shortly(store.limit(*target), request, cost, stamp)
        }
        _ => Short::Undecided(Box::new(found.map_err(Fault::Policy))),
    }
}
