//! Iterators and streams. An item is fetched first, so that neither their end nor a pause in them
//! uses up a unit.

use super::Throttled;
use crate::local::pace::WhenClosed;

impl<T, I> Throttled<'_, T, I> {
    fn hand_over(&mut self) -> Option<I> {
        self.reading.paid = 0;
        self.held.pop_front()
    }

    fn with_held(&self, (least, most): (usize, Option<usize>)) -> (usize, Option<usize>) {
        let held = self.held.len();
        (least.saturating_add(held), most.and_then(|most| most.checked_add(held)))
    }
}

impl<T: Iterator<Item = I>, I> Iterator for Throttled<'_, T, I> {
    type Item = I;

    fn next(&mut self) -> Option<I> {
        if self.held.is_empty() {
            self.held.push_back(self.inner.next()?);
        }
        self.reading.pay(1, WhenClosed::Hold).ok()?;
        self.hand_over()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.with_held(self.inner.size_hint())
    }
}

#[cfg(any(feature = "tokio", feature = "async"))]
mod stream {
    use std::{
        pin::Pin,
        task::{Context, Poll, ready},
    };

    use futures_core::Stream;

    use super::{Throttled, WhenClosed};

    impl<T: Stream<Item = I> + Unpin, I> Stream for Throttled<'_, T, I> {
        type Item = I;

        fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<I>> {
            let this = Pin::into_inner(self);
            if this.held.is_empty() {
                this.held.extend(ready!(Pin::new(&mut this.inner).poll_next(cx)));
            }
            let paid = ready!(this.reading.poll_pay(cx, this.held.len(), WhenClosed::Hold));
            Poll::Ready(paid.ok().and_then(|()| this.hand_over()))
        }

        fn size_hint(&self) -> (usize, Option<usize>) {
            self.with_held(self.inner.size_hint())
        }
    }
}
