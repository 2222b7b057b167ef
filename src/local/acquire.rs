//! The future of `acquire`. It is written out, because an `async fn` would be larger and not be
//! inlined, which takes several times as long as a spend from a lease.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use super::Local;
use crate::{
    base::{Denied, Nanos, Units, Verdict},
    engine::StoredLimit,
    wait::{Asker, Sleeping, budget},
};

pub(crate) struct Acquire<'a, L> {
    limiter: L,
    cost: Units,
    max_wait: Nanos,
    waiting: Option<Box<Sleeping<'a>>>,
}

impl<L> Acquire<'_, L> {
    #[inline(always)]
    pub(crate) fn new(limiter: L, cost: Units, max_wait: Nanos) -> Self {
        Self { limiter, cost, max_wait, waiting: None }
    }
}

impl<'a, L: Local<'a> + Unpin> Future for Acquire<'a, L> {
    type Output = Verdict;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Verdict> {
        let Self { limiter, cost, max_wait, waiting } = Pin::into_inner(self);
        let sleeping = match waiting.take() {
            Some(sleeping) => sleeping,
            None => {
                ready!(budget::poll_spend(cx));
                match limiter.take(*cost, Asker::of(*max_wait)) {
                    Ok(()) => return Poll::Ready(Ok(())),
                    Err(refused) => start(limiter.limit(), refused, *cost, *max_wait)?,
                }
            }
        };
        match poll(sleeping, cx) {
            Ok(verdict) => Poll::Ready(verdict),
            Err(sleeping) => {
                *waiting = Some(sleeping);
                Poll::Pending
            }
        }
    }
}

#[cold]
fn start(
    limit: StoredLimit<'_>,
    refused: Denied,
    cost: Units,
    max_wait: Nanos,
) -> Result<Box<Sleeping<'_>>, Denied> {
    limit.may_wait(refused, cost, max_wait).map(|()| Box::new(limit.wait(cost, max_wait).sleep()))
}

/// It takes no reference to the future, so that a caller can keep that in registers.
#[cold]
fn poll<'a>(
    mut sleeping: Box<Sleeping<'a>>,
    cx: &mut Context<'_>,
) -> Result<Verdict, Box<Sleeping<'a>>> {
    match Pin::new(&mut *sleeping).poll(cx) {
        Poll::Ready(joint) => Ok(joint.decisions[0].verdict),
        Poll::Pending => Err(sleeping),
    }
}
