//! Several limits on one request.

use std::{error::Error, fmt, marker::PhantomData, time::Duration};

use crate::{
    answer::Decision,
    base::{Denied, Nanos, Reason},
    wait::{Asker, Claim, Claims, Parts, Refusal, Wait},
};

/// A request that must pass several limits, each with its own cost.
///
/// It looks at all of them, then charges them in order, and undoes that if it loses a race. With
/// no race, all are charged or none is. A race may leave a limit over-charged, and never admits
/// too much. Claims on the same limit add up; finding them takes time quadratic in the length of
/// the list, which is meant to be short.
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
/// assert_eq!(request.try_acquire().unwrap_err().index(), 1);
/// assert_eq!(global.available(), 999);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
    /// Names the limit with the longest wait.
    #[inline]
    pub fn try_acquire(&self) -> Result<(), CombinedDenied> {
        self.claims().try_take(Asker::Leaves).map_err(CombinedDenied::new)
    }

    /// [`try_acquire`](Self::try_acquire), with a decision for each claim. **It charges** when it passes.
    ///
    /// If the request is refused, every decision has that refusal, beside its own limit's status.
    pub fn check(&self) -> Vec<Decision> {
        let mut decisions = self.claims().check(Asker::Leaves);
        let verdict = decisions.iter().try_for_each(Decision::verdict);
        for decision in &mut decisions {
            decision.verdict = verdict;
        }
        decisions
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
    /// Requests on the same limits go in order of arrival, and a large cost is not starved. While
    /// it waits for one limit, it keeps others from another only if they would delay it.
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
        // Not an `async fn`: the compiler cannot prove one `Send` while it holds `L`.
        let claims = self.claims();
        async move {
            crate::wait::budget::spend().await;
            let Some(wait) = take_or_wait(claims, max_wait)? else { return Ok(()) };
            wait.sleep().await.verdict().map_err(CombinedDenied::new)
        }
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
        take_or_wait(self.claims(), max_wait)?
            .map_or(Ok(()), |wait| wait.block().verdict())
            .map_err(CombinedDenied::new)
    }

    #[inline(always)]
    fn claims(&self) -> Claims<'_> {
        Claims(self.claims.as_ref())
    }
}

/// Takes every cost if all are available now, and otherwise returns the wait for them.
fn take_or_wait(
    claims: Claims<'_>,
    max_wait: Duration,
) -> Result<Option<Wait<'_>>, CombinedDenied> {
    match claims.try_take(Asker::Queues) {
        Ok(()) => Ok(None),
        Err(refusal @ (_, Denied::TWO_POLICIES)) => Err(CombinedDenied::new(refusal)),
        Err(_) => Ok(Some(Wait::new(Parts::Many(claims), Nanos::wait(max_wait)))),
    }
}

/// The refusal of a [`Combined`] request. It converts into [`Denied`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CombinedDenied {
    index: usize,
    denied: Denied,
}

impl CombinedDenied {
    pub(crate) fn new((index, denied): Refusal) -> Self {
        Self { index, denied }
    }

    /// Which claim was refused, by its position in the list. Of several, the one with the
    /// longest wait.
    #[must_use]
    pub fn index(&self) -> usize {
        self.index
    }

    /// That claim's [`Denied::reason`].
    #[must_use]
    pub fn reason(&self) -> Reason {
        self.denied.reason()
    }

    /// That claim's [`Denied::retry_after`].
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.denied.retry_after()
    }
}

impl From<CombinedDenied> for Denied {
    fn from(refusal: CombinedDenied) -> Self {
        refusal.denied
    }
}

impl fmt::Display for CombinedDenied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (the limit at index {})", self.denied, self.index)
    }
}

impl Error for CombinedDenied {}
