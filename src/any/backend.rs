//! What the HTTP layer needs of a limiter.

use std::{
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use crate::{
    Algorithm, InFlight, InFlightKey, KeyedLimiter, Limiter, ShardedLimiter,
    base::Units,
    clock::Clock,
    engine::{AnyStore, HasStore, StoredLimit, Target},
    local::Local,
    policy::{Policy, PolicyError},
};

/// One key's limit. It borrows nothing.
#[derive(Clone)]
pub(crate) enum Found {
    /// In the limiter's [store](Backend::store).
    Local(Target),
    #[cfg(feature = "redis")]
    Redis(crate::redis::RemoteLimit),
}

/// A limiter of any kind.
pub(crate) trait Backend: Send + Sync + 'static {
    type Key: ?Sized;

    /// The limit of `key`, under its `own` policy if it has one.
    fn find(&self, key: Option<&Self::Key>, own: Option<&Policy>) -> Result<Found, PolicyError>;

    fn store(&self) -> Option<&AnyStore<'_>>;

    /// The limit of `key` for the plain call, if that is a local rate.
    fn rate(&self, _: Option<&Self::Key>) -> Option<impl Local<'_>> {
        None::<StoredLimit<'_>>
    }

    /// What makes permits, if this is a local limit on requests in flight.
    fn permits(&self, _: Target) -> Option<InFlightKey<'_>> {
        None
    }
}

#[inline]
fn local(limit: StoredLimit<'_>, own: Option<&Policy>) -> Result<Found, PolicyError> {
    Ok(Found::Local(match own {
        None => limit.target,
        Some(own) if limit.store.keys().is_some() => limit.under(rate(own)?)?.target,
        Some(own) => Err(PolicyError::new(format!(
            "a limiter without keys cannot take `{own}` for one request: use a `KeyedLimiter`"
        )))?,
    }))
}

fn rate(own: &Policy) -> Result<&Policy, PolicyError> {
    let problem = "`in_flight_limit` is for a limit on requests in flight: give a rate to `policy`";
    if own.algorithm() == Algorithm::InFlight {
        Err(PolicyError::new(problem.into()))
    } else {
        Ok(own)
    }
}

fn permits(own: &Policy) -> Result<Units, PolicyError> {
    if own.rate().is_none() || own.algorithm() == Algorithm::InFlight {
        return Ok(own.limit());
    }
    Err(PolicyError::new(format!(
        "a limit on requests in flight cannot take `{own}`: use `in_flight_limit`"
    )))
}

macro_rules! keyless {
    ($($limiter:ident),+) => {$(
        impl<C: Clock + 'static> Backend for $limiter<C> {
            type Key = ();

            #[inline]
            fn find(&self, _: Option<&()>, own: Option<&Policy>) -> Result<Found, PolicyError> {
                local(self.limit(), own)
            }

            #[inline]
            fn store(&self) -> Option<&AnyStore<'_>> {
                Some(HasStore::store(self))
            }

            #[inline(always)]
            fn rate(&self, _: Option<&()>) -> Option<impl Local<'_>> {
                Some(self)
            }
        }
    )+};
}

keyless!(Limiter, ShardedLimiter);

impl<K, C, S> Backend for KeyedLimiter<K, C, S>
where
    K: Hash + ?Sized + 'static,
    C: Clock + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    type Key = K;

    #[inline]
    fn find(&self, key: Option<&K>, own: Option<&Policy>) -> Result<Found, PolicyError> {
        local(self.plain(key).limit(), own)
    }

    #[inline(always)]
    fn rate(&self, key: Option<&K>) -> Option<impl Local<'_>> {
        Some(self.plain(key))
    }

    #[inline]
    fn store(&self) -> Option<&AnyStore<'_>> {
        Some(HasStore::store(self))
    }
}

impl<K: Hash + ?Sized + 'static> Backend for InFlight<K> {
    type Key = K;

    fn find(&self, key: Option<&K>, own: Option<&Policy>) -> Result<Found, PolicyError> {
        let (target, own) = (self.target(key), own.map(permits).transpose()?);
        Ok(Found::Local(own.map_or(target, |limit| self.with_limit(target, limit))))
    }

    fn store(&self) -> Option<&AnyStore<'_>> {
        Some(HasStore::store(self))
    }

    fn permits(&self, target: Target) -> Option<InFlightKey<'_>> {
        Some(self.at(target))
    }
}

#[cfg(feature = "redis")]
impl<K: Hash + ?Sized + 'static> Backend for crate::AnyLimiter<K> {
    type Key = K;

    fn find(&self, key: Option<&K>, own: Option<&Policy>) -> Result<Found, PolicyError> {
        let key = self.plain(key);
        Ok(match own.map_or(Ok(key), |own| key.with_policy(*rate(own)?))?.0 {
            super::key::Inner::Local(limit) => Found::Local(limit.target),
            super::key::Inner::Redis(key) => Found::Redis(key.remote()),
        })
    }

    fn store(&self) -> Option<&AnyStore<'_>> {
        if let super::limiter::Inner::Local(table) = &self.0 { Some(table.store()) } else { None }
    }

    fn rate(&self, key: Option<&K>) -> Option<impl Local<'_>> {
        let store = self.store()?;
        let super::key::Inner::Local(limit) = self.plain(key).0 else { return None };
        Some(store.limit(limit.target))
    }
}

#[cfg(feature = "redis")]
impl<K: Hash + ?Sized + 'static> Backend for crate::RedisInFlight<K> {
    type Key = K;

    fn find(&self, key: Option<&K>, own: Option<&Policy>) -> Result<Found, PolicyError> {
        Ok(Found::Redis(self.key_or_none(key, own.map(permits).transpose()?).0.remote()))
    }

    fn store(&self) -> Option<&AnyStore<'_>> {
        None
    }
}

/// For a type that dereferences to a limiter.
macro_rules! by_way_of {
    ([$($generics:tt)+] $handle:ty => $limiter:ty) => {
        impl<$($generics)+> Backend for $handle {
            type Key = <$limiter as Backend>::Key;

            #[inline]
            fn find(&self, key: Option<&Self::Key>, own: Option<&Policy>) -> Result<Found, PolicyError> {
                <$limiter as Backend>::find(self, key, own)
            }

            #[inline]
            fn store(&self) -> Option<&AnyStore<'_>> {
                <$limiter as Backend>::store(self)
            }

            #[inline(always)]
            fn rate(&self, key: Option<&Self::Key>) -> Option<impl Local<'_>> {
                <$limiter as Backend>::rate(self, key)
            }

            fn permits(&self, target: Target) -> Option<InFlightKey<'_>> {
                <$limiter as Backend>::permits(self, target)
            }
        }
    };
}

by_way_of!([L: Backend] Arc<L> => L);
by_way_of!([L: Backend] &'static L => L);
#[cfg(feature = "redis")]
by_way_of!([K: Hash + ?Sized + 'static] crate::RedisLimiter<K> => crate::AnyLimiter<K>);
