//! Work that no caller awaits, and that must not end with a caller's runtime.

use std::{
    sync::{OnceLock, mpsc},
    thread,
};

use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};

/// A runtime on a thread of its own, which starts when it is first needed.
#[derive(Default)]
pub(super) struct Background(OnceLock<Option<RuntimeThread>>);

struct RuntimeThread {
    runtime: Handle,
    /// Dropping this ends the thread.
    _keep_running: oneshot::Sender<()>,
}

impl RuntimeThread {
    fn start() -> Option<Self> {
        let (handle_sender, handle_receiver) = mpsc::channel();
        let (_keep_running, dropped) = oneshot::channel();
        let run = move || {
            let Ok(runtime) = Builder::new_current_thread().enable_all().build() else { return };
            if handle_sender.send(runtime.handle().clone()).is_ok() {
                _ = runtime.block_on(dropped);
            }
        };
        thread::Builder::new().name("tickgate-redis".into()).spawn(run).ok()?;
        Some(Self { runtime: handle_receiver.recv().ok()?, _keep_running })
    }
}

impl Background {
    /// The runtime, unless its thread could not be started.
    pub(super) fn runtime(&self) -> Option<&Handle> {
        let thread = self.0.get_or_init(RuntimeThread::start).as_ref()?;
        Some(&thread.runtime)
    }

    /// Runs `work`. If the `caller`'s runtime shuts down first, it waits for the work, for
    /// `patience` at most.
    #[cfg(feature = "tower")]
    pub(super) fn finish(
        &self,
        caller: Option<&Handle>,
        patience: std::time::Duration,
        work: impl Future + Send + 'static,
    ) {
        let Some(runtime) = self.runtime().or(caller) else { return };
        let (running, finished) = mpsc::channel();
        let task = runtime.spawn(async move {
            work.await;
            drop(running);
        });
        if let Some(caller) = caller {
            // A runtime that shuts down drops its tasks, and so this guard holds it up.
            let guard = WaitOnDrop { finished, patience };
            caller.spawn(async move {
                _ = task.await;
                drop(guard);
            });
        }
    }
}

/// Blocks the thread that drops it until some work has finished.
#[cfg(feature = "tower")]
struct WaitOnDrop {
    /// Nothing is sent on this channel. The work drops the sender when it ends.
    finished: mpsc::Receiver<()>,
    /// The longest time to block.
    patience: std::time::Duration,
}

#[cfg(feature = "tower")]
impl Drop for WaitOnDrop {
    fn drop(&mut self) {
        _ = self.finished.recv_timeout(self.patience);
    }
}
