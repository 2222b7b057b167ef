//! The trait for code that works with any limit.

#[cfg(any(feature = "tokio", feature = "async"))]
use std::{future::poll_fn, pin::Pin};
use std::{sync::Arc, thread, time::Duration};

#[cfg(any(feature = "tokio", feature = "async"))]
use crate::wait::{Timer, budget};
use crate::{
    algorithm::Status,
    answer::Decision,
    base::{Denied, Nanos},
    wait::Claim,
};

/// The future of a wait through [`Limit`]. It is boxed, so that `dyn Limit` can have it.
#[cfg(any(feature = "tokio", feature = "async"))]
pub type LimitFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Any one limit in this process: a [`Limiter`](crate::Limiter), a [`ShardedLimiter`](crate::ShardedLimiter),
/// a [`Key`](crate::Key) of a table, a [`FairKey`](crate::FairKey), or a type of your own. So is a reference to one, a `Box` or an `Arc`.
///
/// Each method means what the [`Limiter`](crate::Limiter)'s method of that name does. You need the trait only to
/// write a function over any limit, since the limiters have these methods without it.
///
/// ```
/// use tickgate::{Denied, KeyedLimiter, Limit, Limiter};
///
/// fn send(limit: &dyn Limit, message: &str) -> Result<(), Denied> {
///     limit.try_acquire_n(message.len() as u64)
/// }
///
/// send(&Limiter::new("100/s".parse()?), "hello")?;
/// let clients = KeyedLimiter::<str>::new("100/s".parse()?, 1_000)?;
/// send(&clients.key("alice"), "hello")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// An async wait through the trait allocates its future. Where the trait is imported, a call on an `Arc` or
/// on a `ShardedLimiter` goes through it too. For the fastest `acquire` there, call it on a `&Limiter`.
///
/// # A mock
///
/// It needs only [`try_acquire_n`](Self::try_acquire_n). Each other method says what it does by default.
///
/// ```
/// use std::time::Duration;
/// use tickgate::{Denied, Limit, Reason};
///
/// struct AlwaysBusy;
///
/// impl Limit for AlwaysBusy {
///     fn try_acquire_n(&self, _cost: u64) -> Result<(), Denied> {
///         Err(Denied::new(Reason::Limit, Some(Duration::from_secs(30))))
///     }
/// }
///
/// assert!(AlwaysBusy.acquire_within_blocking(1, Duration::from_secs(5)).is_err());
/// ```
///
/// A type that wraps a real limiter should pass on all the methods that it is used with. Otherwise its
/// callers do not wait in that limiter's queue, and their corrections and pauses do not reach it.
pub trait Limit: Send + Sync {
    /// Takes `cost` units if all are available now.
    ///
    /// # Errors
    /// If they are not. Nothing is charged.
    fn try_acquire_n(&self, cost: u64) -> Result<(), Denied>;

    /// Takes one unit if it is available now.
    ///
    /// # Errors
    /// If it is not. Nothing is charged.
    #[inline]
    fn try_acquire(&self) -> Result<(), Denied> {
        self.try_acquire_n(1)
    }

    /// [`try_acquire_n`](Self::try_acquire_n), with the status. **It charges** when it passes.
    ///
    /// By default the status is that of `unlimited` if the call passes, and otherwise that of `closed`.
    /// A cost of 0 then passes without a call to `try_acquire_n`.
    fn check(&self, cost: u64) -> Decision {
        let verdict = if cost == 0 { Ok(()) } else { self.try_acquire_n(cost) };
        Decision::new(cost, verdict, Status::of_a_verdict(verdict.is_ok()))
    }

    /// Says that the cost of `decision` turned out to be `actual`.
    ///
    /// By default a surplus goes to [`refund`](Self::refund), and an excess is not recorded.
    fn correct(&self, decision: &Decision, actual: u64) {
        if decision.is_admitted() && actual < decision.cost {
            self.refund(decision.cost - actual);
        }
    }

    /// Gives back up to `units` that were taken and not used. By default it does nothing.
    fn refund(&self, units: u64) {
        let _ = units;
    }

    /// Charges whatever is available beyond `units`. By default it does nothing.
    fn lower_available(&self, units: u64) {
        let _ = units;
    }

    /// Lets nothing pass for `duration`. By default it does nothing.
    fn pause(&self, duration: Duration) {
        let _ = duration;
    }

    /// Blocks the thread for one unit.
    ///
    /// # Errors
    /// If it can never pass.
    fn acquire_blocking(&self) -> Result<(), Denied> {
        self.acquire_n_blocking(1)
    }

    /// Blocks the thread for `cost` units.
    ///
    /// # Errors
    /// If they can never pass.
    fn acquire_n_blocking(&self, cost: u64) -> Result<(), Denied> {
        self.acquire_within_blocking(cost, Duration::MAX)
    }

    /// Blocks the thread for `cost` units, for `max_wait` at most.
    ///
    /// # Errors
    /// As soon as it is known that the wait cannot end within `max_wait`.
    fn acquire_within_blocking(&self, cost: u64, max_wait: Duration) -> Result<(), Denied> {
        self.check_within_blocking(cost, max_wait).verdict()
    }

    /// [`acquire_within_blocking`](Self::acquire_within_blocking), with the status of [`check`](Self::check).
    ///
    /// By default it calls `check`, sleeps for a refusal's [`retry_after`](Denied::retry_after), and tries
    /// again. The other blocking waits call this one.
    fn check_within_blocking(&self, cost: u64, max_wait: Duration) -> Decision {
        let mut left = Nanos::wait(max_wait);
        loop {
            let decision = self.check(cost);
            let Some(sleep) = next_sleep(&decision, &mut left) else { return decision };
            thread::sleep(sleep.duration());
        }
    }

    /// Waits for one unit.
    #[cfg(any(feature = "tokio", feature = "async"))]
    fn acquire(&self) -> LimitFuture<'_, Result<(), Denied>> {
        self.acquire_n(1)
    }

    /// Waits for `cost` units.
    #[cfg(any(feature = "tokio", feature = "async"))]
    fn acquire_n(&self, cost: u64) -> LimitFuture<'_, Result<(), Denied>> {
        self.acquire_within(cost, Duration::MAX)
    }

    /// Waits for `cost` units, for `max_wait` at most.
    #[cfg(any(feature = "tokio", feature = "async"))]
    fn acquire_within(&self, cost: u64, max_wait: Duration) -> LimitFuture<'_, Result<(), Denied>> {
        Box::pin(async move { self.check_within(cost, max_wait).await.verdict() })
    }

    /// [`acquire_within`](Self::acquire_within), with the status of [`check`](Self::check).
    ///
    /// By default it calls `check`, sleeps for a refusal's [`retry_after`](Denied::retry_after), and tries
    /// again. The other async waits call this one.
    #[cfg(any(feature = "tokio", feature = "async"))]
    fn check_within(&self, cost: u64, max_wait: Duration) -> LimitFuture<'_, Decision> {
        Box::pin(async move {
            budget::spend().await;
            let mut left = Nanos::wait(max_wait);
            let mut timer = Timer::default();
            loop {
                let decision = self.check(cost);
                let Some(sleep) = next_sleep(&decision, &mut left) else { return decision };
                timer.set(sleep);
                poll_fn(|cx| timer.poll(cx)).await;
            }
        })
    }

    /// A claim on this limit, if it is one of this crate's. Do not implement it.
    #[doc(hidden)]
    fn own_claim(&self) -> Option<Claim<'_>> {
        None
    }
}

/// How long to sleep after a `decision` by a user's limit, unless that ends the wait. The sleep is taken from
/// the time that is `left`.
fn next_sleep(decision: &Decision, left: &mut Nanos) -> Option<Nanos> {
    /// A limit that always says to retry at once must not make a wait spin without end.
    const SHORTEST: Nanos = Nanos(1_000_000);

    let denied = decision.verdict.err()?;
    if denied.wait > *left || *left == Nanos::ZERO {
        return None;
    }
    let sleep = denied.wait.max(SHORTEST).min(*left);
    *left = left.since(sleep);
    Some(sleep)
}

/// Writes the methods of [`Limit`] for a type that passes each on to a `$target` with methods of the same
/// names. `$boxed` makes a [`LimitFuture`] of the target's futures.
macro_rules! pass_on {
    (|$this:ident| $target:expr, boxed by $boxed:path, claim: $claim:expr) => {
        #[inline]
        fn try_acquire_n(&$this, cost: u64) -> Result<(), $crate::Denied> {
            $target.try_acquire_n(cost)
        }

        #[inline]
        fn try_acquire(&$this) -> Result<(), $crate::Denied> {
            $target.try_acquire()
        }

        #[inline]
        fn check(&$this, cost: u64) -> $crate::Decision {
            $target.check(cost)
        }

        fn correct(&$this, decision: &$crate::Decision, actual: u64) {
            $target.correct(decision, actual);
        }

        fn refund(&$this, units: u64) {
            $target.refund(units);
        }

        fn lower_available(&$this, units: u64) {
            $target.lower_available(units);
        }

        fn pause(&$this, duration: std::time::Duration) {
            $target.pause(duration);
        }

        fn acquire_blocking(&$this) -> Result<(), $crate::Denied> {
            $target.acquire_blocking()
        }

        fn acquire_n_blocking(&$this, cost: u64) -> Result<(), $crate::Denied> {
            $target.acquire_n_blocking(cost)
        }

        fn acquire_within_blocking(
            &$this,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> Result<(), $crate::Denied> {
            $target.acquire_within_blocking(cost, max_wait)
        }

        fn check_within_blocking(
            &$this,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> $crate::Decision {
            $target.check_within_blocking(cost, max_wait)
        }

        #[cfg(any(feature = "tokio", feature = "async"))]
        fn acquire(&$this) -> $crate::LimitFuture<'_, Result<(), $crate::Denied>> {
            $boxed($target.acquire())
        }

        #[cfg(any(feature = "tokio", feature = "async"))]
        fn acquire_n(&$this, cost: u64) -> $crate::LimitFuture<'_, Result<(), $crate::Denied>> {
            $boxed($target.acquire_n(cost))
        }

        #[cfg(any(feature = "tokio", feature = "async"))]
        fn acquire_within(
            &$this,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> $crate::LimitFuture<'_, Result<(), $crate::Denied>> {
            $boxed($target.acquire_within(cost, max_wait))
        }

        #[cfg(any(feature = "tokio", feature = "async"))]
        fn check_within(
            &$this,
            cost: u64,
            max_wait: std::time::Duration,
        ) -> $crate::LimitFuture<'_, $crate::Decision> {
            $boxed($target.check_within(cost, max_wait))
        }

        fn own_claim(&$this) -> Option<$crate::Claim<'_>> {
            $claim
        }
    };
}

pub(super) use pass_on;

impl<L: Limit + ?Sized> Limit for &L {
    pass_on!(|self| (**self), boxed by std::convert::identity, claim: L::own_claim(self));
}

impl<L: Limit + ?Sized> Limit for Box<L> {
    pass_on!(|self| (**self), boxed by std::convert::identity, claim: L::own_claim(self));
}

impl<L: Limit + ?Sized> Limit for Arc<L> {
    pass_on!(|self| (**self), boxed by std::convert::identity, claim: L::own_claim(self));
}
