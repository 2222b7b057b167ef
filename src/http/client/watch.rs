//! How a call that nobody polls loses its permits.
//!
//! A caller may keep a response without reading it, or stop polling a buffered stream of calls while it makes
//! another call. If those kept their permits, that other call would wait for ever. They cannot give the permits up
//! themselves, since no code of theirs runs. So a task does it for them.

use std::{
    future::poll_fn,
    mem,
    pin::{Pin, pin},
    sync::{Arc, Mutex},
    task::{Poll, Waker},
    time::Duration,
};

use tokio::{
    runtime,
    task::AbortHandle,
    time::{Instant, sleep, sleep_until},
};

use super::ledger::{Ledger, UnansweredCall};
use crate::{Permit, base::lock};

/// How long a call may go without a poll, as when its caller stores a piece of the body.
pub(super) const SILENT_FOR: Duration = Duration::from_secs(1);
/// How long a call may leave a wake-up unanswered. It is well above the delays of a busy executor.
const ANSWERS_WITHIN: Duration = Duration::from_millis(100);

/// What a call has of its host's cap, and of its host's room.
#[derive(Default)]
pub(super) struct Permits {
    pub(super) open: Option<Permit>,
    pub(super) _unanswered: Option<UnansweredCall>,
}

/// A task that ends when this is dropped.
struct OwnedTask(AbortHandle);

impl Drop for OwnedTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// What a caller shares with the task that waits for it.
struct Handover<T> {
    result: Option<T>,
    /// Whether the task has no more to hand over than `result`.
    has_ended: bool,
    /// The task takes this to wake the caller. So if it is there again, the caller has answered.
    caller: Option<Waker>,
}

/// Runs a `wait`, which goes on in a task of its own if it does not end at once. It gives nothing if the caller has
/// turned out not to be polled.
///
/// A caller who does not come for its result is seldom alone: a whole stream of calls has stalled. To find them out
/// one by one, as their turns come, would hold up all who are behind them. So the first sets off a roll call of all
/// who wait for the host of this `ledger`.
pub(super) async fn wait_apart<T: Send + 'static>(
    wait: impl Future<Output = T> + Send + 'static,
    ledger: &Arc<Ledger>,
) -> Option<T> {
    let mut wait = Box::pin(wait);
    // The first poll is made here, so that calls join their queues in the order in which they came.
    if let Poll::Ready(result) = poll_fn(|cx| Poll::Ready(wait.as_mut().poll(cx))).await {
        return Some(result);
    }
    let handover = Arc::new(Mutex::new(Handover { result: None, has_ended: false, caller: None }));
    let task = wait_and_hand_over(wait, Arc::clone(&handover), Arc::clone(ledger));
    let _task = OwnedTask(tokio::spawn(task).abort_handle());
    poll_fn(|cx| {
        let mut handover = lock(&handover);
        if handover.has_ended {
            return Poll::Ready(handover.result.take());
        }
        let _old_waker = handover.caller.replace(cx.waker().clone());
        drop(handover);
        Poll::Pending
    })
    .await
}

async fn wait_and_hand_over<T>(
    mut wait: impl Future<Output = T> + Unpin,
    handover: Arc<Mutex<Handover<T>>>,
    ledger: Arc<Ledger>,
) {
    let wake_caller = || {
        let caller = lock(&handover).caller.take();
        caller.into_iter().for_each(Waker::wake);
    };
    let mut missing_a_roll_call = pin!(async {
        loop {
            ledger.roll_call.notified().await;
            wake_caller();
            sleep(ANSWERS_WITHIN).await;
            let has_answered = lock(&handover).caller.is_some();
            if !has_answered {
                return;
            }
        }
    });
    let result = poll_fn(|cx| match Pin::new(&mut wait).poll(cx) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => missing_a_roll_call.as_mut().poll(cx).map(|()| None),
    })
    .await;
    // This leaves the queues, if the caller is absent.
    drop(wait);
    {
        let mut handover = lock(&handover);
        handover.result = result;
        handover.has_ended = true;
    }
    wake_caller();

    sleep(ANSWERS_WITHIN).await;
    // It is dropped after the lock has been released, since that wakes the next caller.
    let uncollected = lock(&handover).result.take();
    if uncollected.is_some() {
        ledger.roll_call.notify_waiters();
    }
}

/// Permits that are kept only while their call is being polled.
pub(super) struct Watched {
    watch: Arc<Mutex<WatchState>>,
    /// A body may be read outside the runtime.
    runtime: runtime::Handle,
    watcher: OwnedTask,
}

struct WatchState {
    /// There are none once they have lapsed.
    permits: Option<Permits>,
    /// When the call counts as silent, unless it is polled before.
    silent_at: Instant,
    /// A call that waits for the network has this. It is silent for a reason, so it is woken to see if it answers.
    waker: Option<Waker>,
}

impl Watched {
    /// The `permits` lapse unless the first poll comes within `grace`, which is at most [`SILENT_FOR`].
    pub(super) fn new(permits: Permits, grace: Duration) -> Self {
        let silent_at = Instant::now() + grace;
        let watch =
            Arc::new(Mutex::new(WatchState { permits: Some(permits), silent_at, waker: None }));
        let runtime = runtime::Handle::current();
        let watcher = OwnedTask(runtime.spawn(keep_watch(Arc::clone(&watch))).abort_handle());
        Self { watch, runtime, watcher }
    }

    /// Notes a poll, with its `waker` if it has left the call pending. The next poll is due within `grace`. If
    /// the permits have lapsed, it takes others from `count_again`.
    pub(super) fn note_poll(
        &mut self,
        waker: Option<&Waker>,
        grace: Duration,
        count_again: impl FnOnce() -> Permits,
    ) {
        let mut watch = lock(&self.watch);
        watch.silent_at = Instant::now() + grace;
        let _old_waker = mem::replace(&mut watch.waker, waker.cloned());
        let has_lapsed = watch.permits.is_none();
        drop(watch);
        if has_lapsed {
            // The last watcher has ended, so nobody else uses the watch until the next begins.
            let permits = count_again();
            lock(&self.watch).permits = Some(permits);
            let watcher = self.runtime.spawn(keep_watch(Arc::clone(&self.watch)));
            self.watcher = OwnedTask(watcher.abort_handle());
        }
    }

    /// Gives up all but the permit to be open, and returns that unless it has lapsed.
    pub(super) fn into_open_permit(self) -> Option<Permit> {
        let permits = lock(&self.watch).permits.take();
        permits?.open
    }
}

impl Drop for Watched {
    /// The permits go back now, and not when the watcher has ended.
    fn drop(&mut self) {
        let permits = lock(&self.watch).permits.take();
        drop(permits);
    }
}

async fn keep_watch(watch: Arc<Mutex<WatchState>>) {
    loop {
        let silent_at = lock(&watch).silent_at;
        // A later poll may bring that time forward, but never to less than this from then.
        sleep_until(silent_at.min(Instant::now() + SILENT_FOR)).await;
        let mut watch = lock(&watch);
        let now = Instant::now();
        if now < watch.silent_at {
            continue;
        }
        // Waking a task or dropping a permit can run any code, so the lock is released first.
        if let Some(waker) = watch.waker.take() {
            watch.silent_at = now + ANSWERS_WITHIN;
            drop(watch);
            waker.wake();
        } else {
            let lapsed = watch.permits.take();
            drop(watch);
            return drop(lapsed);
        }
    }
}
