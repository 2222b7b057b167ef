//! A wait, and the two ways to sleep between its polls: blocking a thread, and as a future.

use std::{
    slice,
    sync::Arc,
    task::{Wake, Waker},
    thread::{self, Thread},
};

use super::{Claim, Claims, Joint, progress::Progress};
use crate::{
    base::{Nanos, Units},
    clock,
    engine::{HasStore, Target},
};

/// Keeps a limiter alive.
pub(crate) type Shared<'a> = Arc<dyn HasStore + Send + Sync + 'a>;

/// What a wait is for.
pub(crate) enum Parts<'a> {
    One(Claim<'a>),
    /// At least one.
    Many(Claims<'a>),
    Owned(Shared<'a>, Target, Units),
}

impl Parts<'_> {
    pub(super) fn with_claims<T>(&self, work: impl FnOnce(Claims<'_>) -> T) -> T {
        match self {
            Self::One(claim) => work(Claims(slice::from_ref(claim))),
            Self::Many(claims) => work(*claims),
            Self::Owned(limiter, target, cost) => {
                work(Claims(&[Claim { limit: limiter.store().limit(*target), cost: *cost }]))
            }
        }
    }
}

/// A request that did not pass at once. It joins the queues at its first poll, and leaves them when
/// it is dropped.
pub(crate) struct Wait<'a> {
    parts: Parts<'a>,
    progress: Progress,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<'a> Wait<'a> {
    pub(crate) fn new(parts: Parts<'a>, max_wait: Nanos) -> Self {
        Self { progress: parts.with_claims(|claims| Progress::new(claims, max_wait)), parts }
    }

    /// Ends the wait, or says how long to sleep unless `waker` is woken first.
    #[cfg(any(feature = "tokio", feature = "async", loom))]
    pub(crate) fn poll(&mut self, waker: &Waker) -> Result<Joint, Nanos> {
        self.parts.with_claims(|claims| self.progress.poll(claims, waker))
    }

    /// For the local limits of a request that has others too. No queue charges it.
    #[cfg(feature = "redis")]
    pub(crate) fn beside_others(
        claims: Claims<'a>,
        max_wait: Nanos,
    ) -> (Self, crate::base::Ticket) {
        let mut wait = Self::new(Parts::Many(claims), max_wait);
        let ticket = wait.progress.ticket;
        // Its other limits are its own, so it keeps no order with requests on the same local ones.
        wait.progress.group = Some(ticket.0);
        (wait, ticket)
    }

    /// As [`Wait::poll`], with so long to wait `elsewhere`. It also says how long these limits take.
    #[cfg(feature = "redis")]
    pub(crate) fn poll_beside(
        &mut self,
        elsewhere: Nanos,
        waker: &Waker,
    ) -> Result<Joint, (Nanos, Nanos)> {
        self.progress.elsewhere = elsewhere;
        self.poll(waker).map_err(|sleep| (sleep, self.progress.here))
    }

    /// Sleeps on the first limit's clock.
    pub(crate) fn block(mut self) -> Joint {
        self.progress.is_task = false;
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        self.parts.with_claims(|claims| {
            let clock = claims.0[0].limit.store.clock();
            loop {
                // Counted from before the poll, a sleep cannot end late, even if others move the clock.
                let start = Nanos(clock.now_nanos());
                match self.progress.poll(claims, &waker) {
                    Ok(joint) => return joint,
                    Err(span) => clock::sleep_unless_unparked(clock, start.plus(span)),
                }
            }
        })
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.parts.with_claims(|claims| self.progress.leave(claims));
    }
}

#[cfg(any(feature = "tokio", feature = "async"))]
pub(crate) use future::Sleeping;

#[cfg(any(feature = "tokio", feature = "async"))]
mod future {
    use std::{
        pin::Pin,
        task::{Context, Poll, ready},
    };

    use super::{Joint, Wait};
    use crate::{
        base::Nanos,
        clock::{Alarm, Clock, ManualClock},
        wait::{Claims, Timer},
    };

    pub(crate) struct Sleeping<'a> {
        wait: Wait<'a>,
        timer: Timer,
        /// One for each limit that is on a manual clock, which no timer follows.
        alarms: Vec<Alarm>,
    }

    impl<'a> Wait<'a> {
        pub(crate) fn sleep(self) -> Sleeping<'a> {
            Sleeping { wait: self, timer: Timer::default(), alarms: Vec::new() }
        }
    }

    fn read_manual_clocks(claims: Claims<'_>) -> Vec<(ManualClock, Nanos)> {
        let clocks = claims.0.iter().filter_map(|claim| claim.limit.store.clock().as_manual());
        clocks.map(|clock| (clock.clone(), Nanos(clock.now_nanos()))).collect()
    }

    impl Future for Sleeping<'_> {
        type Output = Joint;

        fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Joint> {
            let this = self.get_mut();
            loop {
                // Counted from before the poll, an alarm cannot be late, even if the clock is moved meanwhile.
                let readings = this.wait.parts.with_claims(read_manual_clocks);
                let span = match this.wait.poll(cx.waker()) {
                    Ok(joint) => return Poll::Ready(joint),
                    Err(span) => span.max(Nanos(1)),
                };
                let set = |(clock, start): (ManualClock, Nanos)| {
                    clock.set_alarm(start.plus(span), cx.waker().clone())
                };
                this.alarms = readings.into_iter().map(set).collect();
                if this.alarms.iter().any(Alarm::is_due) {
                    cx.waker().wake_by_ref();
                }
                this.timer.set(span);
                ready!(this.timer.poll(cx));
            }
        }
    }
}
