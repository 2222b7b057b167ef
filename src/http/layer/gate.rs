//! A limiter together with the way to find a request's key.

use super::{
    head::RequestHead,
    key::KeyBy,
    options::LimitOptions,
    reply::Fault,
    short::{self, Short},
    stamp::Stamp,
};
use crate::{any::Source, base::Units, engine::DynStore, request::Handle};

/// It hides the types of the limiter and of its keys, so that one layer can have limiters of several.
pub(super) trait Gate: Send + Sync {
    /// The limit of the request's key, with any policy or weight that the `options` give it.
    fn find(&self, request: &RequestHead<'_>, options: &LimitOptions) -> Result<Handle<'_>, Fault>;

    /// Finds the request's limit and takes the short path. The limiter must be a rate that is decided here.
    fn take_short_path(
        &self,
        request: &RequestHead<'_>,
        cost: Units,
        options: &LimitOptions,
        stamp: &mut Option<Stamp>,
    ) -> Short;

    fn is_rate_decided_here(&self) -> bool;

    fn store(&self) -> Option<&DynStore<'_>>;
}

/// A way to find a request's key.
pub(super) trait FindKey<K: ?Sized>: Send + Sync {
    /// Runs `work` with the key, which may be borrowed from the request.
    fn with_key<T>(
        &self,
        request: &RequestHead<'_>,
        work: impl FnOnce(Option<&K>) -> T,
    ) -> Result<T, Fault>;
}

/// With this, all requests share one limit.
pub(super) struct NoKey;

impl<K: ?Sized> FindKey<K> for NoKey {
    #[inline(always)]
    fn with_key<T>(
        &self,
        _: &RequestHead<'_>,
        work: impl FnOnce(Option<&K>) -> T,
    ) -> Result<T, Fault> {
        Ok(work(None))
    }
}

impl<K: ToOwned + ?Sized> FindKey<K> for KeyBy<K> {
    #[inline(always)]
    fn with_key<T>(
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

/// The one kind of [`Gate`].
pub(super) struct TypedGate<L, F> {
    pub(super) limiter: L,
    pub(super) keys: F,
}

impl<L: Source, F: FindKey<L::Key>> Gate for TypedGate<L, F> {
    fn find(&self, request: &RequestHead<'_>, options: &LimitOptions) -> Result<Handle<'_>, Fault> {
        let mut handle = self.keys.with_key(request, |key| self.limiter.handle(key))?;
        if let Some(weight) = &options.weight {
            handle = handle.with_weight(weight(request));
        }
        let Some(own) = options.own_policy(request) else { return Ok(handle) };
        let handle = handle.with_policy(&self.limiter.accept(&own).map_err(Fault::Policy)?);
        handle.tell_of_own_policy();
        Ok(handle)
    }

    fn take_short_path(
        &self,
        request: &RequestHead<'_>,
        cost: Units,
        options: &LimitOptions,
        stamp: &mut Option<Stamp>,
    ) -> Short {
        if options.policy.is_some() || options.weight.is_some() {
            return decide_on(self.find(request, options), request, cost, options, stamp);
        }
        let decided = self.keys.with_key(
            request,
            #[inline(always)]
            |key| match self.limiter.plain_call(key) {
                Some(rate) => short::decide(rate, request, cost, options, stamp),
                None => decide_on(Ok(self.limiter.handle(key)), request, cost, options, stamp),
            },
        );
        decided.unwrap_or_else(|fault| short::fail(request, fault, options))
    }

    fn is_rate_decided_here(&self) -> bool {
        self.limiter.handle(None).is_rate_decided_here()
    }

    fn store(&self) -> Option<&DynStore<'_>> {
        self.limiter.store()
    }
}

/// Takes the short path on a limit that was `found` as a handle, and so has no plain call of its own type.
#[inline(never)]
fn decide_on(
    found: Result<Handle<'_>, Fault>,
    request: &RequestHead<'_>,
    cost: Units,
    options: &LimitOptions,
    stamp: &mut Option<Stamp>,
) -> Short {
    match found {
        Ok(Handle::Local { limit, .. }) => short::decide(limit, request, cost, options, stamp),
        #[cfg(feature = "redis")]
        Ok(Handle::Redis(remote)) => short::decide_on_copy(remote, request, cost, options, stamp),
        Err(fault) => short::fail(request, fault, options),
    }
}
