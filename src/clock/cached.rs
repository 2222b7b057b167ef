//! A clock that a background thread keeps up to date.

use std::{
    sync::{Arc, Weak},
    thread::{self, Thread},
    time::Duration,
};

use crossbeam_utils::CachePadded;

use super::{Clock, TscClock};
use crate::base::sync::{AtomicU64, Ordering::Relaxed};

const SHORTEST_TICK: Duration = Duration::from_micros(10);
const LONGEST_TICK: Duration = Duration::from_secs(1);

/// A clock that a thread of its own sets once a tick, so that reading it is one load.
///
/// No limiter or other clock starts a thread. Clones share the thread, which ends
/// with the last of them.
///
/// A limiter keeps its promises in this clock's time, which is behind the real time by up to a
/// tick, and by more while the thread is not run. So in real time, a span can admit what the policy
/// yields in that much more time, and a refusal can come that much early. All that a tick earns
/// comes at once: **a burst smaller than one tick's worth lowers the rate**, and so does any leaky
/// bucket that is faster than a unit a tick.
///
/// ```
/// use std::time::Duration;
/// use tickgate::{CachedClock, Limiter};
///
/// let clock = CachedClock::new(Duration::from_millis(1));
/// let limiter = Limiter::with_clock("1_000_000/s".parse()?, clock);
/// assert!(limiter.try_acquire().is_ok());
/// # Ok::<(), tickgate::PolicyError>(())
/// ```
#[derive(Clone, Debug)]
pub struct CachedClock {
    /// The time. It is accessed with Relaxed, because it has one writer, and nothing is published through it.
    nanos: Arc<CachePadded<AtomicU64>>,
    /// This is dropped after `nanos`, so that the thread wakes to find the clock gone.
    _ticker: Arc<Ticker>,
}

/// Wakes the clock's thread when it is dropped.
#[derive(Debug)]
struct Ticker(Thread);

impl Drop for Ticker {
    fn drop(&mut self) {
        self.0.unpark();
    }
}

impl CachedClock {
    /// Starts the thread. A `tick` below 10 µs or above 1 s counts as that bound.
    ///
    /// # Panics
    /// If the system cannot start a thread, as [`thread::spawn`] does.
    #[must_use]
    pub fn new(tick: Duration) -> Self {
        let source = TscClock::new();
        let tick = tick.clamp(SHORTEST_TICK, LONGEST_TICK);
        let nanos = Arc::new(CachePadded::new(AtomicU64::new(source.now_nanos())));
        let shared = Arc::downgrade(&nanos);
        let ticker = thread::Builder::new()
            .name("tickgate-clock".into())
            .spawn(move || keep_time(&shared, source, tick));
        let ticker = ticker.expect("the system could not start the clock's thread");
        Self { nanos, _ticker: Arc::new(Ticker(ticker.thread().clone())) }
    }
}

/// Copies the time of `source` to `shared` once a `tick`, until the clock is dropped.
fn keep_time(shared: &Weak<CachePadded<AtomicU64>>, source: TscClock, tick: Duration) {
    while let Some(nanos) = shared.upgrade() {
        nanos.store(source.now_nanos(), Relaxed);
        // A thread that slept with this would keep the clock alive.
        drop(nanos);
        thread::park_timeout(tick);
    }
}

impl Clock for CachedClock {
    #[inline]
    fn is_monotonic(&self) -> bool {
        true
    }

    #[inline]
    fn now_nanos(&self) -> u64 {
        self.nanos.load(Relaxed)
    }
}
