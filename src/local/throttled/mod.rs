//! A stream, an iterator, a reader or a writer, at the pace of a limit.

mod bytes;
mod items;
mod pace;

use std::{
    collections::VecDeque,
    fmt,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use self::pace::Pace;
use super::{Key, KeyedLimiter, Limiter, Local, ShardedLimiter};
use crate::{
    clock::Clock,
    engine::{AnyStore, HasStore, Target},
    wait::Shared,
};

/// Paces the items of an [`Iterator`] or a `Stream`, or the bytes of a reader or a writer, from std
/// or from Tokio. An item, or a byte, is one unit.
///
/// ```
/// use std::{io, sync::Arc};
/// use tickgate::{Limiter, ManualClock, Throttled};
///
/// let clock = ManualClock::new();
/// let limiter = Arc::new(Limiter::with_clock("1_000/s burst=100".parse()?, clock.clone()));
/// io::copy(&mut Throttled::new(&[0; 2_100][..], Arc::clone(&limiter)), &mut io::sink())?;
/// assert_eq!(clock.now().as_millis(), 2_000);
///
/// assert_eq!(Throttled::new(1..=500, limiter).sum::<u32>(), 125_250);
/// assert_eq!(clock.now().as_millis(), 2_500);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// It waits in the limit's queue like any other caller. What is read is paid for before it is
/// handed over, and what is written before it is passed on. A large buffer goes in pieces of 10 ms'
/// worth, or up to 16 KiB while that is available. A writer that stalls keeps the one piece that it
/// has paid for. Reading and writing share the limit.
///
/// Under `closed`, a read or a write fails with [`QuotaExceeded`](std::io::ErrorKind::QuotaExceeded)
/// and can be tried again. Items cannot carry an error, so they are held until the limit reopens.
///
/// `I` is the type of the items. The async forms need `T: Unpin`; [`Box::pin`] gives that.
#[must_use = "it does nothing until it is read, written or iterated"]
pub struct Throttled<'a, T, I = u8> {
    inner: T,
    /// Taken from `inner`, and not yet handed over.
    held: VecDeque<I>,
    reading: Pace<'a>,
    writing: Pace<'a>,
}

impl<'a, T, I> Throttled<'a, T, I> {
    /// Paces `inner` by `limit`. Pass an `Arc` or a reference to share the limit.
    pub fn new(inner: T, limit: impl ThrottleLimit + 'a) -> Self {
        Self::with_target(inner, limit.whose(), Arc::new(limit))
    }

    /// Paces `inner` by the limit of one key. Unlike a [`Key`], this borrows nothing, so it can be
    /// moved into a task. It goes by the table's policy: for a key's own, pass the `Key` of
    /// [`key_with`](KeyedLimiter::key_with) to [`new`](Self::new).
    pub fn keyed<K, C, S>(inner: T, limiter: Arc<KeyedLimiter<K, C, S>>, key: &K) -> Self
    where
        K: Hash + ?Sized + 'a,
        C: Clock + 'a,
        S: BuildHasher + Send + Sync + 'a,
    {
        Self::with_target(inner, limiter.key(key).whose(), limiter)
    }

    fn with_target(inner: T, target: Target, limiter: Shared<'a>) -> Self {
        let (reading, writing) =
            (Pace::new(Arc::clone(&limiter), target), Pace::new(limiter, target));
        Self { inner, held: VecDeque::new(), reading, writing }
    }

    /// What it wraps.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// What it wraps. Using that directly is not paced.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    /// What it wraps, and what was taken from that and not yet handed over.
    pub fn into_parts(self) -> (T, Vec<I>) {
        (self.inner, self.held.into())
    }
}

/// Items are never pinned.
impl<T: Unpin, I> Unpin for Throttled<'_, T, I> {}

impl<T: fmt::Debug, I> fmt::Debug for Throttled<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Throttled").field("inner", &self.inner).finish_non_exhaustive()
    }
}

/// A limit for [`Throttled::new`]: a [`Limiter`], a [`ShardedLimiter`] or a [`Key`], or a reference
/// to one or an `Arc` of one. The trait is sealed.
#[allow(private_bounds, reason = "seals the trait")]
pub trait ThrottleLimit: HasStore + HasKey + Send + Sync {}

trait HasKey {
    fn whose(&self) -> Target {
        Target::KEYLESS
    }
}

impl<C: Clock> ThrottleLimit for Limiter<C> {}
impl<C> HasKey for Limiter<C> {}

impl<C: Clock> ThrottleLimit for ShardedLimiter<C> {}
impl<C> HasKey for ShardedLimiter<C> {}

impl<C: Clock> ThrottleLimit for Key<'_, C> {}

impl<C: Clock> HasKey for Key<'_, C> {
    fn whose(&self) -> Target {
        self.limit().target
    }
}

macro_rules! by_way_of {
    ($handle:ty) => {
        impl<L: ThrottleLimit> ThrottleLimit for $handle {}

        impl<L: HasKey> HasKey for $handle {
            fn whose(&self) -> Target {
                L::whose(self)
            }
        }

        impl<L: HasStore> HasStore for $handle {
            fn store(&self) -> &AnyStore<'_> {
                L::store(self)
            }
        }
    };
}

by_way_of!(&L);
by_way_of!(Arc<L>);
