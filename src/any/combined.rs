//! Several limits on one request, wherever they live.

use std::{fmt, time::Duration};

use crate::{
    answer::Decision,
    base::Nanos,
    local::CombinedDenied,
    request::{AnyClaim, Outcome, coordinator::take_rates},
    wait::budget,
};

/// A request that must pass several limits, local or in Redis, each with its own cost.
///
/// Limits that share a [`RedisClient`](crate::RedisClient) of one server are charged by one script: all or
/// none, in one round trip. In a cluster, or beside other limits, they are looked at, charged in order, and
/// undone if a race is lost. That, or dropping the future meanwhile, may leave a limit over-charged, and never
/// admits too much. With only local limits it is a [`Combined`](crate::Combined).
///
/// ```no_run
/// use tickgate::{AnyCombined, Limiter, RedisClient, RedisLimiter};
///
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let redis = RedisClient::new("redis://127.0.0.1:6379")?;
/// let requests = RedisLimiter::<str>::new(&redis, "requests", "500/min".parse()?)?;
/// let tokens = RedisLimiter::<str>::new(&redis, "tokens", "30_000/min".parse()?)?;
/// let this_host = Limiter::new("100/s".parse()?);
///
/// let claims = [requests.key("acme").claim(1), tokens.key("acme").claim(900), this_host.claim(1).into()];
/// let decisions = AnyCombined::new(claims).check().await;
/// tokens.key("acme").correct(&decisions[1], 120).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "nothing is charged until a method is called"]
pub struct AnyCombined<'a>(Vec<AnyClaim<'a>>);

impl<'a> AnyCombined<'a> {
    /// A request for all of `claims`. An empty list always passes.
    pub fn new(claims: impl IntoIterator<Item = AnyClaim<'a>>) -> Self {
        Self(claims.into_iter().collect())
    }

    async fn decide(&self, max_wait: Duration) -> Outcome {
        if !max_wait.is_zero() {
            budget::spend().await;
        }
        take_rates(&Vec::from_iter(&self.0), Nanos::wait(max_wait)).await
    }

    /// Takes every cost if all are available now.
    ///
    /// # Errors
    /// Names the limit with the longest wait.
    pub async fn try_acquire(&self) -> Result<(), CombinedDenied> {
        self.acquire_within(Duration::ZERO).await
    }

    /// [`try_acquire`](Self::try_acquire), with a decision for each claim. **It charges** when it passes.
    ///
    /// If the request is refused, every decision has that refusal, beside its own limit's status.
    pub async fn check(&self) -> Vec<Decision> {
        self.check_within(Duration::ZERO).await
    }

    /// [`acquire_within`](Self::acquire_within) with no longest wait.
    ///
    /// # Errors
    /// If a cost can never fit.
    pub async fn acquire(&self) -> Result<(), CombinedDenied> {
        self.acquire_within(Duration::MAX).await
    }

    /// Waits until every limit has room at one moment, and takes all the costs then.
    ///
    /// It stands in the queues as a [`Combined`](crate::Combined) does, so a large cost is not starved.
    ///
    /// # Errors
    /// As soon as it is known that the wait cannot end within `max_wait`.
    pub async fn acquire_within(&self, max_wait: Duration) -> Result<(), CombinedDenied> {
        self.decide(max_wait).await.verdict().map_err(CombinedDenied)
    }

    /// [`acquire_within`](Self::acquire_within), with the decisions of [`check`](Self::check).
    pub async fn check_within(&self, max_wait: Duration) -> Vec<Decision> {
        self.decide(max_wait).await.into_decisions()
    }
}

impl fmt::Debug for AnyCombined<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyCombined").field("claims", &self.0.len()).finish_non_exhaustive()
    }
}
