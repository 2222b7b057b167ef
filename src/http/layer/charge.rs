//! What a handler gets to correct its request's cost.

use std::{
    fmt,
    iter::successors,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::limit::Limit;
use crate::{answer::Decision, any::Found};

/// A request's charge to one limit. A layer with
/// [`expose_charge`](super::RateLimitLayer::expose_charge) puts it in the request's extensions.
///
/// It borrows nothing, so it can go with a streamed response and be corrected when that has ended.
///
/// ```
/// use axum::{Extension, Router, routing::post};
/// use tickgate::{Limiter, http::{Charge, RateLimitLayer}};
///
/// async fn answer(Extension(charge): Extension<Charge>) -> &'static str {
///     charge.correct(120);
///     "It took 120 tokens."
/// }
///
/// let tokens = RateLimitLayer::new(Limiter::new("50_000/min".parse()?));
/// let tokens = tokens.cost(|_| 1_000).expose_charge(true);
/// let app: Router = Router::new().route("/", post(answer)).layer(tokens);
/// # Ok::<(), tickgate::PolicyError>(())
/// ```
#[derive(Clone)]
pub struct Charge(Arc<Inner>);

struct Inner {
    limit: Arc<Limit>,
    found: Found,
    decision: Decision,
    /// Relaxed: it only chooses one of the callers.
    is_corrected: AtomicBool,
    /// The request's, since a correction may come from any thread.
    #[cfg(feature = "redis")]
    runtime: Option<tokio::runtime::Handle>,
    /// The charge that the request carried before this one.
    earlier: Option<Charge>,
}

impl Charge {
    pub(super) fn new(
        limit: &Arc<Limit>,
        found: Found,
        decision: Decision,
        earlier: Option<Self>,
    ) -> Self {
        Self(Arc::new(Inner {
            limit: Arc::clone(limit),
            found,
            decision,
            is_corrected: false.into(),
            #[cfg(feature = "redis")]
            runtime: tokio::runtime::Handle::try_current().ok(),
            earlier,
        }))
    }

    /// The decision that let the request pass or, in a dry run, would have refused it.
    pub fn decision(&self) -> Decision {
        self.0.decision
    }

    /// Says that the cost turned out to be `actual`, as [`Limiter::correct`](crate::Limiter::correct)
    /// does. Only the first call counts, of this charge and its clones. With no call, the estimate
    /// stands.
    ///
    /// For a limit in Redis, a thread of the client sends it, and the client's `last_error` has any failure. The
    /// request's runtime waits for that before it shuts down.
    pub fn correct(&self, actual: u64) {
        let Inner { limit, found, decision, is_corrected, .. } = &*self.0;
        match found {
            _ if is_corrected.swap(true, Relaxed) => {}
            Found::Local(target) => {
                _ = limit.gate.store().map(|it| it.limit(*target).correct(decision, actual))
            }
            #[cfg(feature = "redis")]
            Found::Redis(remote) => {
                remote.clone().correct_later(self.0.runtime.as_ref(), *decision, actual)
            }
        }
    }

    /// The request's charge to the limit of this [`name`](super::RateLimitLayer::name), where several
    /// expose theirs. The extension itself is the charge to the last of them.
    #[must_use]
    pub fn named(&self, name: &str) -> Option<&Self> {
        successors(Some(self), |charge| charge.0.earlier.as_ref())
            .find(|charge| charge.0.limit.name == name)
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { limit, decision, .. } = &*self.0;
        f.debug_struct("Charge").field("name", &limit.name).field("decision", decision).finish()
    }
}
