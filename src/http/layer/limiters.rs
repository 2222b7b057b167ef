//! Which limiters a layer takes.

use std::sync::Arc;

#[cfg(feature = "redis")]
use crate::any::{AnyLimiter, RedisInFlight, RedisLimiter};
use crate::{
    any::Source,
    clock::Clock,
    local::{FairLimiter, InFlight, KeyedLimiter, Limiter, ShardedLimiter},
};

/// A limiter for [`RateLimitLayer::new`](super::RateLimitLayer::new). The trait is sealed.
#[allow(private_bounds, reason = "seals the trait")]
pub trait GlobalLimit: Source + 'static {}

impl<C: Clock + 'static> GlobalLimit for Limiter<C> {}
impl<C: Clock + 'static> GlobalLimit for ShardedLimiter<C> {}
#[cfg(feature = "redis")]
impl<K: ?Sized + 'static> GlobalLimit for RedisLimiter<K> {}
#[cfg(feature = "redis")]
impl<K: ?Sized + 'static> GlobalLimit for AnyLimiter<K> {}
#[cfg(feature = "redis")]
impl<K: ?Sized + 'static> GlobalLimit for RedisInFlight<K> {}
impl GlobalLimit for InFlight<()> {}
impl<L: GlobalLimit> GlobalLimit for Arc<L> {}
impl<L: GlobalLimit> GlobalLimit for &'static L {}

/// A limiter for [`RateLimitLayer::keyed`](super::RateLimitLayer::keyed). The trait is sealed.
#[allow(private_bounds, reason = "seals the trait")]
pub trait KeyedLimit<K: ?Sized>: Source<Key = K> + 'static {}

impl<K: ?Sized, C, S> KeyedLimit<K> for KeyedLimiter<K, C, S> where Self: Source<Key = K> + 'static {}
#[cfg(feature = "redis")]
impl<K: ?Sized + 'static> KeyedLimit<K> for RedisLimiter<K> {}
#[cfg(feature = "redis")]
impl<K: ?Sized + 'static> KeyedLimit<K> for AnyLimiter<K> {}
#[cfg(feature = "redis")]
impl<K: ?Sized + 'static> KeyedLimit<K> for RedisInFlight<K> {}
impl<K: ?Sized, C> KeyedLimit<K> for FairLimiter<K, C> where Self: Source<Key = K> + 'static {}
impl<K: ?Sized> KeyedLimit<K> for InFlight<K> where Self: Source<Key = K> + 'static {}
impl<K: ?Sized, L: KeyedLimit<K>> KeyedLimit<K> for Arc<L> {}
impl<K: ?Sized, L: KeyedLimit<K>> KeyedLimit<K> for &'static L {}
