//! Tokio's budget for a task. A loop of waits that all pass at once would otherwise never yield, and no
//! timeout around it could fire. Outside Tokio this does nothing.

use std::{
    future::poll_fn,
    task::{Context, Poll},
};

/// Spends one unit of the task's budget, or makes it yield if there is none. Call it before a wait takes
/// anything, so that a task which is dropped at this point loses nothing.
#[inline(always)]
pub(crate) fn poll_spend(cx: &mut Context<'_>) -> Poll<()> {
    #[cfg(feature = "tokio")]
    return tokio::task::coop::poll_proceed(cx).map(|budget| budget.made_progress());
    #[cfg(not(feature = "tokio"))]
    {
        let _ = cx;
        Poll::Ready(())
    }
}

pub(crate) fn spend() -> impl Future<Output = ()> + Send {
    poll_fn(poll_spend)
}
