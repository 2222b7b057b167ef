//! A limiter of any kind, as the source of its keys' handles.

use std::{
    hash::{BuildHasher, Hash},
    sync::Arc,
};

#[cfg(feature = "tower")]
use crate::request::{LocalLimit, PlainCall};
use crate::{
    base::Units,
    clock::Clock,
    engine::{DynStore, Target},
    local::{FairLimiter, InFlight, KeyedLimiter, Limiter, ShardedLimiter},
    policy::{Algorithm, Policy, PolicyError},
    request::Handle,
};

/// Every limiter is one of these. The layer and `AnyLimiter` know a limiter by nothing else.
pub(crate) trait Source: Send + Sync {
    type Key: ?Sized;

    /// The limit of `key` under the limiter's policy. All requests with no key share one limit.
    fn handle(&self, key: Option<&Self::Key>) -> Handle<'_>;

    /// Checks that a key can have this policy of its `own`, and gives the policy for [`Handle::with_policy`].
    fn accept(&self, own: &Policy) -> Result<Policy, PolicyError>;

    /// Where its limits are, if that is in this process.
    fn store(&self) -> Option<&DynStore<'_>>;

    /// The same limit as [`Source::handle`] gives, in a type that has a shorter path, if there is one.
    #[cfg(feature = "tower")]
    fn plain_call(&self, _key: Option<&Self::Key>) -> Option<impl PlainCall<'_>>
    where
        Self: Sized,
    {
        None::<LocalLimit<'_>>
    }
}

/// The error of a limiter without keys that is given a policy for one key.
pub(super) fn has_no_keys(own: &Policy) -> PolicyError {
    PolicyError::new(format!(
        "a limiter without keys cannot take `{own}` for one request: use a `KeyedLimiter`"
    ))
}

/// Refuses a number of permits as the policy of a rate.
#[inline]
pub(super) fn check_is_a_rate(own: &Policy) -> Result<(), PolicyError> {
    if own.algorithm() == Algorithm::InFlight {
        let problem =
            "`in_flight_limit` is for a limit on requests in flight: give a rate to `policy`";
        return Err(PolicyError::new(problem.into()));
    }
    Ok(())
}

/// How many permits `own` allows. It refuses a rate.
pub(super) fn permits_of(own: &Policy) -> Result<Units, PolicyError> {
    if own.rate().is_some() && own.algorithm() != Algorithm::InFlight {
        return Err(PolicyError::new(format!(
            "a limit on requests in flight cannot take `{own}`: use `in_flight_limit`"
        )));
    }
    Ok(own.limit())
}

impl<C: Clock> Source for Limiter<C> {
    type Key = ();

    #[inline]
    fn handle(&self, _: Option<&()>) -> Handle<'_> {
        Handle::local_rate(self.local())
    }

    fn accept(&self, own: &Policy) -> Result<Policy, PolicyError> {
        Err(has_no_keys(own))
    }

    #[inline]
    fn store(&self) -> Option<&DynStore<'_>> {
        Some(self.store.as_dyn())
    }

    #[cfg(feature = "tower")]
    #[inline(always)]
    fn plain_call(&self, _: Option<&()>) -> Option<impl PlainCall<'_>> {
        Some(self)
    }
}

impl<K: Hash + ?Sized, C: Clock, S: BuildHasher + Send + Sync> Source for KeyedLimiter<K, C, S> {
    type Key = K;

    #[inline]
    fn handle(&self, key: Option<&K>) -> Handle<'_> {
        Handle::local_rate(self.key_or_none(key).local())
    }

    #[inline]
    fn accept(&self, own: &Policy) -> Result<Policy, PolicyError> {
        check_is_a_rate(own)?;
        // What one key can take, any can.
        self.store.as_dyn().limit(Target::KEYLESS).with_policy(own)?;
        Ok(*own)
    }

    #[inline]
    fn store(&self) -> Option<&DynStore<'_>> {
        Some(self.store.as_dyn())
    }

    #[cfg(feature = "tower")]
    #[inline(always)]
    fn plain_call(&self, key: Option<&K>) -> Option<impl PlainCall<'_>> {
        Some(self.key_or_none(key))
    }
}

impl<K: Hash + ?Sized, C: Clock> Source for FairLimiter<K, C> {
    type Key = K;

    #[inline]
    fn handle(&self, key: Option<&K>) -> Handle<'_> {
        Handle::local_rate(self.key_or_none(key).local())
    }

    fn accept(&self, own: &Policy) -> Result<Policy, PolicyError> {
        Err(PolicyError::new(format!(
            "a key that shares a total cannot take `{own}`: give it a `weight`, or join a `KeyedLimiter` with `and`"
        )))
    }

    #[inline]
    fn store(&self) -> Option<&DynStore<'_>> {
        Some(self.store.as_dyn())
    }

    #[cfg(feature = "tower")]
    #[inline(always)]
    fn plain_call(&self, key: Option<&K>) -> Option<impl PlainCall<'_>> {
        Some(self.key_or_none(key))
    }
}

impl<K: Hash + ?Sized> Source for InFlight<K> {
    type Key = K;

    fn handle(&self, key: Option<&K>) -> Handle<'_> {
        let key = self.key_or_none(key);
        Handle::Local { limit: key.limit, lenders: Some(key.lenders) }
    }

    fn accept(&self, own: &Policy) -> Result<Policy, PolicyError> {
        Ok(self.policy_of(permits_of(own)?))
    }

    fn store(&self) -> Option<&DynStore<'_>> {
        Some(InFlight::store(self))
    }
}

/// Makes a source of a type that dereferences to one.
macro_rules! source_by_deref {
    (impl[$($generics:tt)+] for $pointer:ty => $limiter:ty) => {
        impl<$($generics)+> Source for $pointer {
            type Key = <$limiter as Source>::Key;

            #[inline]
            fn handle(&self, key: Option<&Self::Key>) -> $crate::request::Handle<'_> {
                <$limiter as Source>::handle(self, key)
            }

            #[inline]
            fn accept(&self, own: &$crate::Policy) -> Result<$crate::Policy, $crate::PolicyError> {
                <$limiter as Source>::accept(self, own)
            }

            #[inline]
            fn store(&self) -> Option<&$crate::engine::DynStore<'_>> {
                <$limiter as Source>::store(self)
            }

            #[cfg(feature = "tower")]
            #[inline(always)]
            fn plain_call(
                &self,
                key: Option<&Self::Key>,
            ) -> Option<impl $crate::request::PlainCall<'_>> {
                <$limiter as Source>::plain_call(self, key)
            }
        }
    };
}

#[cfg(feature = "redis")]
pub(super) use source_by_deref;

source_by_deref!(impl[L: Source] for Arc<L> => L);
source_by_deref!(impl[L: Source] for &L => L);
source_by_deref!(impl[C: Clock] for ShardedLimiter<C> => Limiter<C>);
