//! The seam between the layer and a limiter. A local decision is a plain value; only a wait or a
//! trip to Redis is a boxed future.

#![cfg_attr(not(feature = "tokio"), allow(dead_code, reason = "nothing waits without tokio"))]

use std::{ops::Deref, pin::Pin, sync::Arc};

use super::{
    RequestHead,
    key::{KeyBy, NoPeer},
};
use crate::{
    decision::Decision,
    stats::Stats,
    units::{Nanos, Units},
};

/// What the layer asks for one request.
#[derive(Clone, Copy)]
pub(super) struct Question {
    pub(super) cost: Units,
    pub(super) max_wait: Nanos,
    /// A dry run books a place and does not wait for it.
    pub(super) may_sleep: bool,
    /// Whether an admission's standing will be read.
    pub(super) wants_standing: bool,
}

pub(super) struct Outcome {
    pub(super) decision: Decision,
    pub(super) delayed: bool,
}

/// Dropping it gives back any place that it holds.
pub(super) type Pending = Pin<Box<dyn Future<Output = Outcome> + Send>>;

pub(super) enum Ruling {
    /// Admitted at once, and nobody wants the figures.
    Pass,
    Now(Outcome),
    Later(Pending),
}

/// A limiter with its way to find a key.
pub(super) trait Gate: Send + Sync {
    fn rule(&self, request: &RequestHead<'_>, question: Question) -> Result<Ruling, NoPeer>;
    fn table_stats(&self) -> Stats;
}

/// Keeps a limiter alive for a wait.
pub(super) trait Handle<L: ?Sized>:
    Deref<Target = L> + Clone + Send + Sync + 'static
{
}

impl<L: ?Sized, H: Deref<Target = L> + Clone + Send + Sync + 'static> Handle<L> for H {}

pub(super) trait Backend: Send + Sync + 'static {
    type Key: ?Sized;

    fn rule(this: &impl Handle<Self>, key: Option<&Self::Key>, question: Question) -> Ruling;

    /// The counts of the table of keys, if there is one.
    fn table_stats(&self) -> Stats {
        Stats::default()
    }
}

/// A limiter for [`RateLimitLayer::new`](super::RateLimitLayer::new). The trait is sealed.
#[allow(private_bounds, reason = "seals the trait")]
pub trait GlobalLimit: Backend {}

/// A limiter for [`RateLimitLayer::keyed`](super::RateLimitLayer::keyed). The trait is sealed.
#[allow(private_bounds, reason = "seals the trait")]
pub trait KeyedLimit<K: ?Sized>: Backend<Key = K> {}

struct Global<L>(Arc<L>);

impl<L: Backend> Gate for Global<L> {
    fn rule(&self, _: &RequestHead<'_>, question: Question) -> Result<Ruling, NoPeer> {
        Ok(L::rule(&self.0, None, question))
    }

    fn table_stats(&self) -> Stats {
        self.0.table_stats()
    }
}

struct Keyed<L, K: ToOwned + ?Sized + 'static>(Arc<L>, KeyBy<K>);

impl<L: Backend<Key = K>, K: ToOwned + ?Sized> Gate for Keyed<L, K> {
    fn rule(&self, request: &RequestHead<'_>, question: Question) -> Result<Ruling, NoPeer> {
        Ok(L::rule(&self.0, (self.1.find)(request)?.as_deref(), question))
    }

    fn table_stats(&self) -> Stats {
        self.0.table_stats()
    }
}

pub(super) fn global(limiter: impl Backend) -> Arc<dyn Gate> {
    Arc::new(Global(Arc::new(limiter)))
}

pub(super) fn keyed<K: ToOwned + ?Sized>(
    limiter: impl Backend<Key = K>,
    by: KeyBy<K>,
) -> Arc<dyn Gate> {
    Arc::new(Keyed(Arc::new(limiter), by))
}

macro_rules! by_way_of {
    ($handle:ty) => {
        impl<L: Backend> Backend for $handle {
            type Key = L::Key;

            #[inline]
            fn rule(this: &impl Handle<Self>, key: Option<&L::Key>, question: Question) -> Ruling {
                L::rule(&**this, key, question)
            }

            fn table_stats(&self) -> Stats {
                L::table_stats(self)
            }
        }

        impl<L: GlobalLimit> GlobalLimit for $handle {}
        impl<K: ?Sized, L: KeyedLimit<K>> KeyedLimit<K> for $handle {}
    };
}

by_way_of!(Arc<L>);
by_way_of!(&'static L);
