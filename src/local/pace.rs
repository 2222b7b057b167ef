//! Paying piece by piece: for one direction of a `Throttled`, or for one cost of any size.

#[cfg(any(feature = "tokio", feature = "async"))]
use std::{
    future::poll_fn,
    pin::Pin,
    sync::{Mutex, PoisonError},
    task::{Context, Poll, ready},
};
use std::{sync::Arc, thread};

#[cfg(any(feature = "tokio", feature = "async"))]
use crate::{
    base::Verdict,
    request::{IfRefused, LocalLimit, PlainCall},
    wait::{Timer, budget},
};
use crate::{
    base::{Denied, Nanos, Reason, Units},
    engine::StoredLimit,
    local::limit::Limit,
};

/// How much of a limit's time one piece takes when it has to wait. Less would cost more wake-ups,
/// and more would be uneven and leave more of a window unused.
const PIECE: Nanos = Nanos(10_000_000);
/// What a piece may grow to out of a burst. A writer that stalls keeps the piece that it has paid for.
const LARGE_PIECE: usize = 16 << 10;
/// A piece of a share is at most the total's burst over this. A busy key must leave half the burst, and the
/// rest has to hold what is earned while its timer is late.
const PIECES_IN_A_TOTAL: Units = 8;
/// How often items that are held look whether a closed limit has reopened.
const CLOSED_FOR: Nanos = Nanos(100_000_000);

/// What to do under `closed`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WhenClosed {
    Fail,
    Hold,
}

/// A table that keeps its keys is told of it, and of its drop. So its key keeps its name while it is idle.
pub(super) struct Pacer<'a> {
    limit: Arc<dyn Limit + 'a>,
    /// The units that are paid for and not yet used. They are at most one piece.
    pub(super) paid: usize,
    /// The size of a piece under a user's own limit whose `check` tells no numbers. It halves whenever
    /// that limit finds it too large.
    guessed_piece: usize,
    /// What a piece may grow to out of a burst.
    largest_from_a_burst: Units,
    #[cfg(any(feature = "tokio", feature = "async"))]
    waiting: Option<PieceWait<'a>>,
    #[cfg(any(feature = "tokio", feature = "async"))]
    retry: Timer,
}

/// A task's wait for one piece.
#[cfg(any(feature = "tokio", feature = "async"))]
struct PieceWait<'a> {
    piece: usize,
    future: Pin<Box<dyn Future<Output = Verdict> + Send + Sync + 'a>>,
}

impl<'a> Pacer<'a> {
    pub(super) fn new(limit: Arc<dyn Limit + 'a>) -> Self {
        let pacer = Self {
            limit,
            paid: 0,
            guessed_piece: LARGE_PIECE,
            largest_from_a_burst: LARGE_PIECE as Units,
            #[cfg(any(feature = "tokio", feature = "async"))]
            waiting: None,
            #[cfg(any(feature = "tokio", feature = "async"))]
            retry: Timer::default(),
        };
        if let Some(StoredLimit { store, target }) = pacer.stored()
            && let Some(keys) = store.keys()
        {
            keys.add_handle(target.key);
        }
        pacer
    }

    /// A pacer whose caller uses each piece at once, and so may take all that is available.
    pub(super) fn for_one_cost(limit: Arc<dyn Limit + 'a>) -> Self {
        let mut pacer = Self::new(limit);
        pacer.largest_from_a_burst = Units::MAX;
        pacer
    }

    /// The limit as the engine has it, unless it is a user's own.
    fn stored(&self) -> Option<StoredLimit<'_>> {
        self.limit.own_claim().map(|claim| claim.limit)
    }

    /// How many of `wanted` units to pay for at once. It is 0 only if `wanted` is.
    pub(super) fn piece(&self, wanted: usize) -> usize {
        if wanted <= 1 {
            return wanted;
        }
        let (rule, available) = match self.stored() {
            Some(limit) => {
                let state = limit.look();
                (state.in_force(), state.available())
            }
            None => match self.limit.check(0) {
                look if look.status.rule.is_override() => return self.guessed_piece.min(wanted),
                look => (look.status.rule, look.remaining()),
            },
        };
        let from_a_burst =
            if rule.allows_bursts() { available.min(self.largest_from_a_burst) } else { 0 };
        let mut piece = rule.yield_in(PIECE).max(from_a_burst);
        if self.stored().is_some_and(|limit| limit.is_a_share()) {
            piece = piece.min(rule.limit() / PIECES_IN_A_TOTAL);
        }
        usize::try_from(piece).unwrap_or(usize::MAX).clamp(1, wanted)
    }

    /// How long to sleep after the refusal of a `piece`, before it asks again.
    fn retry_in(
        &mut self,
        piece: usize,
        denied: Denied,
        when_closed: WhenClosed,
    ) -> Result<Nanos, Denied> {
        if denied.reason() == Reason::TooLarge && piece > 1 {
            // The policy has changed since the piece was chosen, or the guess was wrong.
            self.guessed_piece = piece / 2;
            return Ok(Nanos::ZERO);
        }
        match (denied.wait, when_closed) {
            (Nanos::NEVER, WhenClosed::Fail) => Err(denied),
            // The limit is closed, or a leaky bucket has no room in its queue.
            (wait, _) => Ok(wait.min(CLOSED_FOR)),
        }
    }

    /// Blocks until some of `wanted` units are paid for.
    pub(super) fn pay(&mut self, wanted: usize, when_closed: WhenClosed) -> Result<(), Denied> {
        while self.paid == 0 && wanted > 0 {
            let piece = self.piece(wanted);
            match self.limit.acquire_n_blocking(piece as Units) {
                Ok(()) => self.paid = piece,
                Err(denied) => {
                    let span = self.retry_in(piece, denied, when_closed)?;
                    self.sleep(span);
                }
            }
        }
        Ok(())
    }

    fn sleep(&self, span: Nanos) {
        match self.stored().map(|limit| limit.store.clock()) {
            Some(clock) => clock.sleep_until(Nanos(clock.now_nanos()).plus(span).0),
            None => thread::sleep(span.duration()),
        }
    }
}

#[cfg(any(feature = "tokio", feature = "async"))]
impl Pacer<'_> {
    /// As [`Pacer::pay`], without blocking.
    pub(super) fn poll_pay(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        when_closed: WhenClosed,
    ) -> Poll<Result<(), Denied>> {
        while self.paid == 0 && wanted > 0 {
            ready!(self.retry.poll(cx));
            self.retry = Timer::default();
            let Some(PieceWait { piece, future }) = &mut self.waiting else {
                ready!(budget::poll_spend(cx));
                self.start(self.piece(wanted));
                continue;
            };
            let piece = *piece;
            let verdict = ready!(future.as_mut().poll(cx));
            self.waiting = None;
            match verdict {
                Ok(()) => self.paid = piece,
                Err(denied) => {
                    let span = self.retry_in(piece, denied, when_closed)?;
                    self.retry.set(span);
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Starts the wait for a `piece`. Most pieces need none, and are paid for here with no allocation.
    fn start(&mut self, piece: usize) {
        let cost = piece as Units;
        if self.stored().is_some_and(|limit| LocalLimit(limit).take(cost, IfRefused::Wait).is_ok())
        {
            self.paid = piece;
            return;
        }
        let limit = Arc::clone(&self.limit);
        // The mutex is never locked. It only keeps a `Throttled` `Sync`, which a user's future need not be.
        let mut wait = Mutex::new(Box::pin(async move { limit.acquire_n(cost).await }));
        let future = poll_fn(move |cx| {
            wait.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll(cx)
        });
        self.waiting = Some(PieceWait { piece, future: Box::pin(future) });
    }
}

impl Drop for Pacer<'_> {
    fn drop(&mut self) {
        if let Some(StoredLimit { store, target }) = self.stored()
            && let Some(keys) = store.keys()
        {
            keys.remove_handle(target.key);
        }
    }
}
