//! Tokio's timer where there is a Tokio runtime, and otherwise one that works on any executor.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use crate::base::Nanos;

#[derive(Default)]
pub(crate) enum Timer {
    #[default]
    Unset,
    #[cfg(feature = "tokio")]
    Tokio(Pin<Box<tokio::time::Sleep>>),
    #[cfg(feature = "async")]
    Anywhere(futures_timer::Delay),
}

impl Timer {
    /// Makes it ring after `span`, which is at least a nanosecond so that a poll cannot spin.
    pub(crate) fn set(&mut self, span: Nanos) {
        let span = span.max(Nanos(1)).duration();
        match self {
            #[cfg(feature = "tokio")]
            Self::Tokio(sleep) => sleep.as_mut().reset(tokio::time::Instant::now() + span),
            #[cfg(feature = "async")]
            Self::Anywhere(delay) => delay.reset(span),
            #[cfg(all(feature = "tokio", feature = "async"))]
            Self::Unset if tokio::runtime::Handle::try_current().is_err() => {
                *self = Self::Anywhere(futures_timer::Delay::new(span));
            }
            #[cfg(feature = "tokio")]
            Self::Unset => *self = Self::Tokio(Box::pin(tokio::time::sleep(span))),
            #[cfg(not(feature = "tokio"))]
            Self::Unset => *self = Self::Anywhere(futures_timer::Delay::new(span)),
        }
    }

    /// A timer that is not set is ready at once.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Unset => Poll::Ready(()),
            #[cfg(feature = "tokio")]
            Self::Tokio(sleep) => sleep.as_mut().poll(cx),
            #[cfg(feature = "async")]
            Self::Anywhere(delay) => Pin::new(delay).poll(cx),
        }
    }
}
