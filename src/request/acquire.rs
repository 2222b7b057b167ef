//! The future of `acquire`. It is written out, because an `async fn` would be larger and not be
//! inlined, which takes several times as long as a spend from a lease.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use super::start::{Answer, Started, Waiting};
use crate::wait::budget;

pub(crate) struct Acquire<'a, F> {
    /// Makes the first try. It is called at the first poll that the task has a budget for.
    start: F,
    waiting: Option<Box<Waiting<'a>>>,
}

impl<'a, A, F: Fn() -> Started<'a, A>> Acquire<'a, F> {
    #[inline(always)]
    pub(crate) fn new(start: F) -> Self {
        Self { start, waiting: None }
    }
}

impl<'a, A: Answer, F: Fn() -> Started<'a, A> + Unpin> Future for Acquire<'a, F> {
    type Output = A;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<A> {
        let this = Pin::into_inner(self);
        let waiting = match this.waiting.take() {
            Some(waiting) => waiting,
            None => {
                ready!(budget::poll_spend(cx));
                match (this.start)() {
                    Started::Decided(answer) => return Poll::Ready(answer),
                    Started::Waiting(waiting) => waiting,
                }
            }
        };
        match poll_once(waiting, cx) {
            Started::Decided(answer) => Poll::Ready(answer),
            Started::Waiting(waiting) => {
                this.waiting = Some(waiting);
                Poll::Pending
            }
        }
    }
}

/// It takes no reference to the future, so that a caller can keep that in registers.
#[cold]
fn poll_once<'a, A: Answer>(mut waiting: Box<Waiting<'a>>, cx: &mut Context<'_>) -> Started<'a, A> {
    match waiting.poll(cx) {
        Poll::Ready(outcome) => Started::Decided(A::after_a_wait(outcome)),
        Poll::Pending => Started::Waiting(waiting),
    }
}
