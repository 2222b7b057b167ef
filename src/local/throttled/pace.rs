//! Paying for one direction of a [`Throttled`](super::Throttled).

use std::sync::Arc;
#[cfg(any(feature = "tokio", feature = "async"))]
use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

#[cfg(any(feature = "tokio", feature = "async"))]
use crate::wait::{Sleeping, Timer, budget};
use crate::{
    base::{Denied, Nanos, Units},
    engine::{StoredLimit, Target},
    local::Local,
    wait::{Asker, Parts, Shared, Wait},
};

/// How much of a limit's time one piece takes when it has to wait. Less would cost more wake-ups,
/// and more would be uneven and leave more of a window unused.
const PIECE: Nanos = Nanos(10_000_000);
/// What a piece may grow to out of a burst. A writer that stalls keeps the piece that it has paid for.
const LARGE_PIECE: Units = 16 << 10;
/// How often items that are held look whether a closed limit has reopened.
const CLOSED_FOR: Nanos = Nanos(100_000_000);

/// What to do under `closed`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WhenClosed {
    Fail,
    Hold,
}

/// `Drop` owes its table the end of its hold on the key's name.
pub(super) struct Pace<'a> {
    limiter: Shared<'a>,
    target: Target,
    /// Paid for, and not yet used. It is at most one piece.
    pub(super) paid: usize,
    #[cfg(any(feature = "tokio", feature = "async"))]
    waiting: Option<(usize, Sleeping<'a>)>,
    #[cfg(any(feature = "tokio", feature = "async"))]
    retry: Timer,
}

impl Drop for Pace<'_> {
    fn drop(&mut self) {
        self.limiter.store().keys().inspect(|keys| keys.let_go(self.target.key));
    }
}

impl<'a> Pace<'a> {
    pub(super) fn new(limiter: Shared<'a>, target: Target) -> Self {
        limiter.store().keys().inspect(|keys| keys.hold(target.key));
        Self {
            limiter,
            target,
            paid: 0,
            #[cfg(any(feature = "tokio", feature = "async"))]
            waiting: None,
            #[cfg(any(feature = "tokio", feature = "async"))]
            retry: Timer::default(),
        }
    }

    fn limit(&self) -> StoredLimit<'_> {
        self.limiter.store().limit(self.target)
    }

    /// How many of `wanted` units to pay for at once. It is 0 only if `wanted` is.
    pub(super) fn piece(&self, wanted: usize) -> usize {
        if wanted <= 1 {
            return wanted;
        }
        let state = self.limit().look();
        let worth = state.in_force().yield_in(PIECE);
        let burst =
            if state.in_force().allows_bursts() { state.available().min(LARGE_PIECE) } else { 0 };
        usize::try_from(worth.max(burst)).unwrap_or(usize::MAX).clamp(1, wanted)
    }

    /// Pays for a piece if that needs no wait, and otherwise returns the wait.
    fn start(&mut self, wanted: usize) -> Option<(usize, Wait<'a>)> {
        let piece = self.piece(wanted);
        if self.limit().take(piece as Units, Asker::Queues).is_ok() {
            self.paid = piece;
            return None;
        }
        let parts = Parts::Owned(Arc::clone(&self.limiter), self.target, piece as Units);
        Some((piece, Wait::new(parts, Nanos::MAX_WAIT)))
    }

    /// How long to sleep after a refusal. A leaky bucket can be full, and a change can make a piece
    /// too large.
    fn retry_in(&self, denied: Denied, when_closed: WhenClosed) -> Result<Nanos, Denied> {
        match (denied.wait, self.limit().look().in_force().limit(), when_closed) {
            (_, 0, WhenClosed::Fail) => Err(denied),
            (_, 0, WhenClosed::Hold) => Ok(CLOSED_FOR),
            (Nanos::NEVER, ..) => Ok(Nanos::ZERO),
            (wait, ..) => Ok(wait.min(CLOSED_FOR)),
        }
    }

    /// Blocks until some of `wanted` units are paid for.
    pub(super) fn pay(&mut self, wanted: usize, when_closed: WhenClosed) -> Result<(), Denied> {
        while self.paid == 0 && wanted > 0 {
            let Some((piece, wait)) = self.start(wanted) else { break };
            match wait.block().decisions[0].verdict {
                Ok(()) => self.paid = piece,
                Err(denied) => {
                    let (span, clock) =
                        (self.retry_in(denied, when_closed)?, self.limiter.store().clock());
                    clock.sleep_until(Nanos(clock.now_nanos()).plus(span).0);
                }
            }
        }
        Ok(())
    }

    /// As [`Pace::pay`], without blocking.
    #[cfg(any(feature = "tokio", feature = "async"))]
    pub(super) fn poll_pay(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        when_closed: WhenClosed,
    ) -> Poll<Result<(), Denied>> {
        while self.paid == 0 && wanted > 0 {
            ready!(self.retry.poll(cx));
            self.retry = Timer::default();
            let Some((piece, sleeping)) = &mut self.waiting else {
                ready!(budget::poll_spend(cx));
                self.waiting = self.start(wanted).map(|(piece, wait)| (piece, wait.sleep()));
                continue;
            };
            let (piece, joint) = (*piece, ready!(Pin::new(sleeping).poll(cx)));
            self.waiting = None;
            match joint.decisions[0].verdict {
                Ok(()) => self.paid = piece,
                Err(denied) => self.retry.set(self.retry_in(denied, when_closed)?),
            }
        }
        Poll::Ready(Ok(()))
    }
}
