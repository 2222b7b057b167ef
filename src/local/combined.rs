//! Several limits on one request.

use std::{error::Error, fmt, marker::PhantomData, time::Duration};

#[cfg(any(feature = "tokio", feature = "async"))]
use crate::request::Acquire;
use crate::{
    answer::Decision,
    base::{Denied, Nanos, Reason},
    request::{start_all, start_checking_all, try_take_all},
    wait::{Claim, Claims, Refusal},
};

/// A request that must pass several limits, each with its own cost.
///
/// Use it when, say, a call counts against both a global limit and its client's. Each limit's `claim(cost)` gives
/// one part of the request. Either all the limits are charged, or none is.
///
/// ```
/// use tickgate::{Combined, KeyedLimiter, Limiter};
///
/// let global = Limiter::new("1000/h".parse()?);
/// let clients = KeyedLimiter::<str>::new("10/h".parse()?, 10_000)?;
///
/// // An array, or a `Vec` or slice that is built at run time.
/// let request = Combined::new([global.claim(1), clients.key("alice").claim(6)]);
/// assert!(request.try_acquire().is_ok());
/// assert_eq!(request.try_acquire().unwrap_err().index(), 1); // Alice has only 4 left
/// assert_eq!(global.available(), 999); // the refused request was not charged here
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// In `stats`, a request that passes counts on each limit. One that is refused counts only on the limit that the
/// refusal names.
///
/// Two claims on the same limit add up. Finding them takes time quadratic in the length of the list, so keep it short.
///
/// # Races
///
/// A request first looks at all its limits, and then charges them in order. If another thread takes the units in between,
/// the request undoes its charges. Such a race may leave a limit over-charged, but never admits too much.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is charged until a method is called"]
pub struct Combined<'a, L> {
    claims: L,
    borrow: PhantomData<Claim<'a>>,
}

impl<'a, L: AsRef<[Claim<'a>]>> Combined<'a, L> {
    /// A request for all of `claims`. An empty list always passes.
    pub fn new(claims: L) -> Self {
        Self { claims, borrow: PhantomData }
    }

    /// Takes every cost if all are available now.
    ///
    /// # Errors
    /// If any limit has too little. The error names the one with the longest wait.
    #[inline]
    pub fn try_acquire(&self) -> Result<(), CombinedDenied> {
        try_take_all(self.claims()).map_err(CombinedDenied)
    }

    /// [`try_acquire`](Self::try_acquire), with a decision for each claim. **It charges** when it passes.
    ///
    /// If the request is refused, every decision carries that same refusal. Each still tells what is left of its own limit.
    pub fn check(&self) -> Vec<Decision> {
        self.check_within_blocking(Duration::ZERO)
    }

    /// [`acquire_within`](Self::acquire_within) with no longest wait.
    ///
    /// # Errors
    /// If a cost can never fit.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub fn acquire(&self) -> impl Future<Output = Result<(), CombinedDenied>> + Send {
        self.acquire_within(Duration::MAX)
    }

    /// Waits until every limit has room at one moment, and takes all the costs then.
    ///
    /// Requests on the same limits go in order of arrival, and a large cost is not starved. While the request waits for
    /// one limit, other callers can use its other limits, unless that would delay it.
    ///
    /// # Errors
    /// As soon as it is known that the wait cannot end within `max_wait`.
    ///
    /// # Panics
    /// If it has to sleep in a Tokio runtime without timers or, without the feature `async`, outside
    /// one.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub fn acquire_within(
        &self,
        max_wait: Duration,
    ) -> impl Future<Output = Result<(), CombinedDenied>> + Send {
        // This is no `async fn`, because the compiler cannot prove one `Send` while it holds `L`.
        let claims = self.claims();
        let acquire = Acquire::new(move || start_all(claims, Nanos::wait(max_wait)));
        async move { acquire.await.map_err(CombinedDenied) }
    }

    /// [`acquire_within`](Self::acquire_within), with the decisions of [`check`](Self::check). With those, each
    /// limit's [`correct`](crate::Limiter::correct) can replace an estimated cost with the true one.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use std::time::Duration;
    /// use tickgate::{Combined, Limiter};
    ///
    /// let requests = Limiter::new("500/min".parse()?);
    /// let tokens = Limiter::new("fixed-window 30_000/d".parse()?);
    ///
    /// let call = Combined::new([requests.claim(1), tokens.claim(4_000)]);
    /// let decisions = call.check_within(Duration::from_secs(30)).await;
    /// decisions[1].verdict()?;
    /// tokens.correct(&decisions[1], 250);
    /// assert_eq!(tokens.available(), 29_750);
    /// # Ok(()) }
    /// ```
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub fn check_within(&self, max_wait: Duration) -> impl Future<Output = Vec<Decision>> + Send {
        let claims = self.claims();
        let acquire = Acquire::new(move || start_checking_all(claims, Nanos::wait(max_wait)));
        async move { acquire.await.into_decisions() }
    }

    /// [`acquire_within_blocking`](Self::acquire_within_blocking) with no longest wait.
    ///
    /// # Errors
    /// If a cost can never fit.
    pub fn acquire_blocking(&self) -> Result<(), CombinedDenied> {
        self.acquire_within_blocking(Duration::MAX)
    }

    /// Blocks the thread, on the first limit's clock, until every limit has room at one moment.
    /// Threads and tasks share the same queues.
    ///
    /// # Errors
    /// As soon as it is known that the wait cannot end within `max_wait`.
    pub fn acquire_within_blocking(&self, max_wait: Duration) -> Result<(), CombinedDenied> {
        start_all(self.claims(), Nanos::wait(max_wait)).block().map_err(CombinedDenied)
    }

    /// [`acquire_within_blocking`](Self::acquire_within_blocking), with the decisions of [`check`](Self::check).
    pub fn check_within_blocking(&self, max_wait: Duration) -> Vec<Decision> {
        start_checking_all(self.claims(), Nanos::wait(max_wait)).block().into_decisions()
    }

    #[inline(always)]
    fn claims(&self) -> Claims<'_> {
        Claims(self.claims.as_ref())
    }
}

/// The refusal of a [`Combined`] request. It converts into [`Denied`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CombinedDenied(pub(crate) Refusal);

impl CombinedDenied {
    /// Which claim was refused, by its position in the list. Of several, the one with the
    /// longest wait.
    #[must_use]
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// That claim's [`Denied::reason`].
    #[must_use]
    pub fn reason(&self) -> Reason {
        self.0.denied.reason()
    }

    /// That claim's [`Denied::retry_after`].
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.denied.retry_after()
    }
}

impl From<CombinedDenied> for Denied {
    fn from(refusal: CombinedDenied) -> Self {
        refusal.0.denied
    }
}

impl fmt::Debug for CombinedDenied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Refusal { index, denied } = &self.0;
        f.debug_struct("CombinedDenied").field("index", index).field("denied", denied).finish()
    }
}

impl fmt::Display for CombinedDenied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (the limit at index {})", self.0.denied, self.0.index)
    }
}

impl Error for CombinedDenied {}
