//! Work that no caller awaits, and that must not end with a caller's runtime.

use std::{
    sync::{OnceLock, mpsc},
    thread,
};

use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};

/// A thread that starts with its first work. Dropping the sender ends it.
#[derive(Default)]
pub(super) struct Background(OnceLock<Option<(Handle, oneshot::Sender<()>)>>);

/// `Drop` waits until the sender has gone, for so long at most.
#[cfg(feature = "tower")]
struct Unfinished(mpsc::Receiver<()>, std::time::Duration);

#[cfg(feature = "tower")]
impl Drop for Unfinished {
    fn drop(&mut self) {
        _ = self.0.recv_timeout(self.1);
    }
}

impl Background {
    /// There is none if no thread could be started.
    pub(super) fn runtime(&self) -> Option<&Handle> {
        let start = || {
            let ((tell, told), (is_wanted, unwanted)) = (mpsc::channel(), oneshot::channel());
            let run = move || {
                let runtime = Builder::new_current_thread().enable_all().build().ok()?;
                tell.send(runtime.handle().clone()).ok()?;
                runtime.block_on(unwanted).ok()
            };
            thread::Builder::new().name("tickgate-redis".into()).spawn(run).ok()?;
            Some((told.recv().ok()?, is_wanted))
        };
        self.0.get_or_init(start).as_ref().map(|(runtime, _)| runtime)
    }

    /// Runs `work`. If the `caller`'s runtime shuts down first, it waits for that, for `patience` at most.
    #[cfg(feature = "tower")]
    pub(super) fn finish(
        &self,
        caller: Option<&Handle>,
        patience: std::time::Duration,
        work: impl Future + Send + 'static,
    ) {
        let Some(runtime) = self.runtime().or(caller) else { return };
        let (running, finished) = mpsc::channel();
        let task = runtime.spawn(async move { drop((work.await, running)) });
        if let Some(caller) = caller {
            let unfinished = Unfinished(finished, patience);
            caller.spawn(async move { drop((task.await, unfinished)) });
        }
    }
}
