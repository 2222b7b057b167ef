//! Leases, from both sides, with threads that go idle, end and outnumber the shards.
//!
//! Only the threads with the lowest numbers in a process have shards. So this is a program of its own,
//! and its tests take turns.

#[path = "../support"]
#[allow(dead_code, reason = "the other tests use the rest")]
mod support {
    pub(crate) mod model;
    pub(crate) mod random;
}

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread::{self, JoinHandle},
};

use tickgate::{Limiter, ManualClock, Policy, ShardedLimiter};

/// Runs the body on a `ShardedLimiter`, and on a `Limiter` that has been given the same slack.
macro_rules! on_both {
    ($policy:expr, $slack:expr, |$limiter:ident, $clock:pat_param| $body:block) => {{
        let (policy, slack) = ($policy, $slack);
        {
            let clock = ManualClock::new();
            let builder = ShardedLimiter::builder(policy).slack(slack).clock(clock.clone());
            let ($limiter, $clock) = (Arc::new(builder.build()), clock);
            $body
        }
        {
            let clock = ManualClock::new();
            let builder = Limiter::builder(policy).slack(slack).clock(clock.clone());
            let ($limiter, $clock) = (Arc::new(builder.build()), clock);
            $body
        }
    }};
}

mod bounds;
mod cases;

const LEASING: [&str; 4] =
    ["token-bucket #", "fixed-window #", "sliding-window #", "fixed-window # start=utc"];
/// More than a limiter has shards for, on any machine.
const CROWD: usize = 300;

fn policy(shape: &str, rate: &str) -> Policy {
    shape.replace('#', rate).parse().unwrap()
}

fn my_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

type Job = Box<dyn FnOnce() + Send>;

/// A thread that is idle unless it is told to work, and has ended once this is dropped.
struct Worker(Option<(mpsc::Sender<Job>, JoinHandle<()>)>);

impl Default for Worker {
    fn default() -> Self {
        let (sender, jobs) = mpsc::channel::<Job>();
        Self(Some((sender, thread::spawn(|| jobs.into_iter().for_each(|job| job())))))
    }
}

impl Worker {
    fn run<L: Send + Sync + 'static, T: Send + 'static>(
        &self,
        limiter: &Arc<L>,
        work: impl FnOnce(&L) -> T + Send + 'static,
    ) -> T {
        let ((sender, answer), limiter) = (mpsc::channel(), Arc::clone(limiter));
        let job = Box::new(move || sender.send(work(&limiter)).unwrap());
        self.0.as_ref().unwrap().0.send(job).unwrap();
        answer.recv().unwrap()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let (sender, thread) = self.0.take().unwrap();
        drop(sender);
        let _ = thread.join();
    }
}

fn workers(count: usize) -> Vec<Worker> {
    (0..count).map(|_| Worker::default()).collect()
}

/// How many of so many calls pass before the first refusal.
fn passes<E>(most: u64, mut call: impl FnMut() -> Result<(), E>) -> u64 {
    (0..most).take_while(|_| call().is_ok()).count() as u64
}
