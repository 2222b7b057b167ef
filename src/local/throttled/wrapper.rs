//! The wrapper itself. `bytes.rs` and `items.rs` give it its traits.

use std::{
    collections::VecDeque,
    fmt,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use crate::{
    algorithm::Weight,
    clock::Clock,
    engine::Target,
    local::{
        fair::{FairKey, FairLimiter},
        keyed::{Key, KeyedLimiter},
        limit::{Limit, pass_on},
        pace::Pacer,
    },
    table::KeyHash,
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
/// It waits in the limit's queue like any other caller. It charges for what it reads before it hands that to you,
/// and for what you write before it passes that on. Reading and writing share the limit.
///
/// Under `closed`, a read or a write fails with [`QuotaExceeded`](std::io::ErrorKind::QuotaExceeded)
/// and can be tried again. Items cannot carry an error, so they are held until the limit reopens.
///
/// `I` is the type of the items. The async forms need `T: Unpin`; [`Box::pin`] gives that.
///
/// # Large buffers
///
/// A large buffer goes through in pieces. A piece is what the limit earns in 10 ms, or up to 16 KiB while that much is
/// available. If a writer stalls, it keeps the one piece that it has paid for.
///
/// If you pass a [`Limit`] of your own, the wrapper calls `check(0)` to learn its rate. If that tells no rate, the wrapper
/// starts with pieces of 16 KiB, and halves them until the limit takes them.
#[must_use = "it does nothing until it is read, written or iterated"]
pub struct Throttled<'a, T, I = u8> {
    pub(super) inner: T,
    /// Taken from `inner`, and not yet handed over.
    pub(super) held: VecDeque<I>,
    pub(super) reading: Pacer<'a>,
    pub(super) writing: Pacer<'a>,
}

impl<'a, T, I> Throttled<'a, T, I> {
    /// Paces `inner` by `limit`. Pass an `Arc` or a reference to share the limit.
    pub fn new(inner: T, limit: impl Limit + 'a) -> Self {
        let limit: Arc<dyn Limit + 'a> = Arc::new(limit);
        let reading = Pacer::new(Arc::clone(&limit));
        Self { inner, held: VecDeque::new(), reading, writing: Pacer::new(limit) }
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
        let target = limiter.key(key).target;
        Self::new(inner, OwnedKey { limiter, target })
    }

    /// Paces `inner` by one key's share of a total, with that `weight`. Unlike a [`FairKey`], this borrows
    /// nothing, so it can be moved into a task.
    pub fn fair<K, C>(inner: T, total: Arc<FairLimiter<K, C>>, key: &K, weight: u32) -> Self
    where
        K: Hash + ?Sized + 'a,
        C: Clock + 'a,
    {
        let FairKey { key, weight, .. } = total.key(key).weight(weight);
        Self::new(inner, OwnedShare { total, key, weight })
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

/// A [`Key`] that keeps its table alive.
struct OwnedKey<K: ?Sized, C, S> {
    limiter: Arc<KeyedLimiter<K, C, S>>,
    target: Target,
}

impl<K: ?Sized, C, S> OwnedKey<K, C, S> {
    fn key(&self) -> Key<'_, C> {
        Key { store: &self.limiter.store, target: self.target }
    }
}

impl<K: ?Sized, C: Clock, S: Send + Sync> Limit for OwnedKey<K, C, S> {
    pass_on!(|self| self.key(), boxed by Box::pin, claim: Some(self.key().claim(0)));
}

/// A [`FairKey`] that keeps its total alive.
struct OwnedShare<K: ?Sized, C> {
    total: Arc<FairLimiter<K, C>>,
    key: KeyHash,
    weight: Weight,
}

impl<K: ?Sized, C> OwnedShare<K, C> {
    fn key(&self) -> FairKey<'_, C> {
        FairKey { store: &self.total.store, key: self.key, weight: self.weight }
    }
}

impl<K: ?Sized, C: Clock> Limit for OwnedShare<K, C> {
    pass_on!(|self| self.key(), boxed by Box::pin, claim: Some(self.key().claim(0)));
}
