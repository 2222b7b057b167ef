//! What the HTTP layer needs of a limiter. A local decision is a plain value; only a wait or a trip to
//! Redis is a boxed future.

mod local;
#[cfg(feature = "redis")]
mod redis;

use std::{ops::Deref, pin::Pin, sync::Arc};

use super::joint::Part;
use crate::{
    decision::Decision,
    engine::{HasStore, Target},
    policy::{Policy, PolicyError},
    stats::Stats,
    units::{Nanos, Units},
    wait::{Claim, Outcome},
};

/// One key's limit, which keeps its limiter alive.
#[allow(clippy::large_enum_variant, reason = "a box would cost each request an allocation")]
pub(crate) enum Owned {
    Local(Box<dyn HasStore + Send + Sync>, Target),
    /// With the request's runtime, since a correction may come from any thread.
    #[cfg(feature = "redis")]
    Redis(crate::redis::Remote, Option<tokio::runtime::Handle>),
}

impl Owned {
    pub(crate) fn part(&self, cost: Units) -> Part<'_> {
        match self {
            Self::Local(limiter, target) => {
                Part::Local(Claim { limit: limiter.store().limit(*target), cost })
            }
            #[cfg(feature = "redis")]
            Self::Redis(remote, _) => Part::Redis(remote.clone(), cost),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Local(..))
    }

    pub(crate) fn correct(self, decision: &Decision, actual: Units) {
        match self {
            Self::Local(limiter, target) => limiter.store().limit(target).correct(decision, actual),
            #[cfg(feature = "redis")]
            Self::Redis(remote, runtime) => {
                let runtime = runtime.or_else(|| tokio::runtime::Handle::try_current().ok());
                remote.correct_later(runtime.as_ref(), *decision, actual);
            }
        }
    }
}

/// What a caller asks for one request.
#[derive(Clone, Copy)]
pub(crate) struct Question {
    pub(crate) cost: Units,
    pub(crate) max_wait: Nanos,
    /// A dry run reserves and does not wait.
    pub(crate) may_sleep: bool,
    /// Whether an admission's status will be read.
    pub(crate) wants_status: bool,
}

/// Dropping it leaves the queue.
pub(crate) type Pending = Pin<Box<dyn Future<Output = Outcome> + Send>>;

pub(crate) enum Answer {
    /// Admitted at once, and nobody wants the status.
    Pass,
    Now(Outcome),
    Later(Pending),
}

/// Keeps a limiter alive for a wait.
pub(crate) trait Handle<L: ?Sized>:
    Deref<Target = L> + Clone + Send + Sync + 'static
{
}

impl<L: ?Sized, H: Deref<Target = L> + Clone + Send + Sync + 'static> Handle<L> for H {}

/// A limiter of any kind.
pub(crate) trait Backend: Send + Sync + 'static {
    type Key: ?Sized;

    /// `answer` comes as `Pass`. It is written in place, because returning it through each caller
    /// would take longer than the decision.
    fn ask(
        this: &impl Handle<Self>,
        key: Option<&Self::Key>,
        question: &Question,
        answer: &mut Answer,
    );

    /// The limit of `key`, under `policy` if there is one.
    fn own(
        this: &impl Handle<Self>,
        key: Option<&Self::Key>,
        policy: Option<Policy>,
    ) -> Result<Owned, PolicyError>;

    /// The counts of the table of keys, if there is one.
    fn table_stats(&self) -> Stats {
        Stats::default()
    }
}

macro_rules! by_way_of {
    ($handle:ty) => {
        impl<L: Backend> Backend for $handle {
            type Key = L::Key;

            #[inline]
            fn ask(
                this: &impl Handle<Self>,
                key: Option<&L::Key>,
                question: &Question,
                answer: &mut Answer,
            ) {
                L::ask(&**this, key, question, answer);
            }

            fn own(
                this: &impl Handle<Self>,
                key: Option<&L::Key>,
                policy: Option<Policy>,
            ) -> Result<Owned, PolicyError> {
                L::own(&**this, key, policy)
            }

            fn table_stats(&self) -> Stats {
                L::table_stats(self)
            }
        }
    };
}

by_way_of!(Arc<L>);
by_way_of!(&'static L);
