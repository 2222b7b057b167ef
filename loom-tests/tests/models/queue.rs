//! The queue, against leavers, refunds, changes and those who do not wait. The clock stands still.
//!
//! A waiter reports `ok` or `no` if its wait has ended *and* it has heard so, by its own poll or by
//! a wake-up. `asleep` with room for it is a lost wake-up.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Wake, Waker},
};

use loom_tests::{Model, Race};

use super::{Timed, policy, verdict};
use crate::{
    Limiter, ManualClock, Policy,
    base::Nanos,
    engine::Target,
    wait::{Parts, Wait},
};

type Shared = Arc<Limiter<ManualClock>>;

/// Std's types are not loom's, so they order nothing for the code under test.
#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

#[derive(Default)]
struct Caller {
    wait: Mutex<Option<Wait<'static>>>,
    woken: Arc<Woken>,
    report: Mutex<&'static str>,
}

impl Caller {
    fn join(&self, limiter: &Shared, cost: u64) {
        self.poll(Wait::new(Parts::Owned(limiter.clone(), Target::KEYLESS, cost), Nanos::MAX_WAIT));
    }

    fn poll(&self, mut wait: Wait<'static>) {
        let polled = wait.poll(&Waker::from(self.woken.clone()));
        *self.report.lock().unwrap() = polled.map_or("asleep", |end| verdict(end.verdict()));
        *self.wait.lock().unwrap() = Some(wait);
    }

    fn leave(&self) -> Option<Wait<'static>> {
        self.wait.lock().unwrap().take()
    }

    fn report(&self) -> &'static str {
        if *self.report.lock().unwrap() == "asleep" && self.woken.0.load(Relaxed) {
            self.poll(self.leave().unwrap());
        }
        *self.report.lock().unwrap()
    }
}

struct Scene {
    limiter: Timed<Shared>,
    callers: [Caller; 2],
}

/// A limit of 4 with `left` of it left, and a waiter for each of `costs`.
fn scene(algorithm: &str, left: u64, costs: &[u64]) -> Scene {
    let builder = Limiter::builder(policy(algorithm, "4/s")).initial_level(left);
    let limiter = Timed::new(|clock| Arc::new(builder.clock(clock).build()));
    // The lock is allocated first, so that the races are about the queue.
    limiter.policy();
    let scene = Scene { limiter, callers: Default::default() };
    scene.callers.iter().zip(costs).for_each(|(caller, cost)| caller.join(&scene.limiter, *cost));
    scene
}

fn audit(scene: &Scene, caller: usize) -> String {
    format!("{} {} left", scene.callers[caller].report(), scene.limiter.available())
}

/// The capacity counts the unit that is leaving, so there is room for one of them.
pub fn two_newcomers_want_the_last_room() -> Model {
    Race::new(|| scene("leaky-bucket # capacity=2", 1, &[]))
        .action(|scene| scene.callers[0].join(&scene.limiter, 1))
        .action(|scene| scene.callers[1].join(&scene.limiter, 1))
        .at_end(|scene| scene.callers.each_ref().map(Caller::report).join(" "))
        .outcomes(&["done, done => asleep no", "done, done => no asleep"])
        .preemptions(1)
}

pub fn a_refund_against_a_newcomer(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 0, &[]))
        .action(|scene| scene.callers[0].join(&scene.limiter, 1))
        .action(|scene| scene.limiter.refund(1))
        .at_end(|scene| audit(scene, 0))
        .outcomes(&["done, done => ok 0 left"])
        .preemptions(2)
}

pub fn a_raise_against_a_newcomer(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 0, &[]))
        .action(|scene| scene.callers[0].join(&scene.limiter, 1))
        .action(move |scene| scene.limiter.set_policy(policy(algorithm, "6/s")))
        .at_end(|scene| audit(scene, 0))
        .outcomes(&["done, done => ok 1 left"])
        .preemptions(1)
}

/// The second fits as soon as the first has gone from before it.
pub fn the_head_leaves_against_a_newcomer(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 1, &[4]))
        .action(|scene| drop(scene.callers[0].leave()))
        .action(|scene| scene.callers[1].join(&scene.limiter, 1))
        .at_end(|scene| audit(scene, 1))
        .outcomes(&["done, done => ok 0 left"])
        .preemptions(2)
}

/// The unit reaches the second, also if the first was let go before it left.
pub fn the_head_leaves_against_a_refund(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 0, &[1, 1]))
        .action(|scene| drop(scene.callers[0].leave()))
        .action(|scene| scene.limiter.refund(1))
        .at_end(|scene| audit(scene, 1))
        .outcomes(&["done, done => ok 0 left"])
        .preemptions(2)
}

pub fn the_head_leaves_against_closing(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 1, &[4, 1]))
        .action(|scene| drop(scene.callers[0].leave()))
        .action(|scene| scene.limiter.set_policy(Policy::closed()))
        .at_end(|scene| audit(scene, 1))
        .outcomes(&["done, done => ok 0 left", "done, done => no 0 left"])
        .preemptions(1)
}

/// While the queue lets its head go, the units are either queued or charged.
pub fn nobody_overtakes_during_a_hand_over(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 1, &[2]))
        .action(|scene| scene.limiter.refund(1))
        .thread(|scene| verdict(scene.limiter.try_acquire()))
        .at_end(|scene| audit(scene, 0))
        .outcomes(&["done, no => ok 0 left"])
        .preemptions(2)
}
