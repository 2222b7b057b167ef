//! The queue, against leavers, refunds, changes and those who do not wait.

use std::sync::Arc;

use loom_tests::{Model, Race};

use super::{
    Timed,
    caller::{Caller, Wants},
    policy, verdict,
};
use crate::{Claim, Limiter, ManualClock, Policy};

type Shared = Arc<Limiter<ManualClock>>;

struct Cost(Shared, u64);

impl Wants for Cost {
    fn claims(&self) -> Vec<Claim<'_>> {
        vec![self.0.claim(self.1)]
    }
}

struct Scene {
    limiter: Timed<Shared>,
    callers: [Caller; 2],
}

impl Scene {
    fn join(&self, caller: usize, cost: u64) {
        self.callers[caller].join(Cost(Shared::clone(&self.limiter), cost));
    }
}

/// A limit of 4 with `left` of it left, and a waiter for each of `costs`.
fn scene(algorithm: &str, left: u64, costs: &[u64]) -> Scene {
    let builder = Limiter::builder(policy(algorithm, "4/s")).initial_level(left);
    let limiter = Timed::new(|clock| Arc::new(builder.clock(clock).build()));
    // The lock is allocated first, so that the races are about the queue.
    crate::wait::review_all(limiter.store.as_dyn());
    let scene = Scene { limiter, callers: Default::default() };
    costs.iter().enumerate().for_each(|(caller, cost)| scene.join(caller, *cost));
    scene
}

fn audit(scene: &Scene, caller: usize) -> String {
    format!("{} {} left", scene.callers[caller].report(), scene.limiter.available())
}

/// The capacity counts the unit that is leaving, so there is room for one of them.
pub fn two_newcomers_want_the_last_room() -> Model {
    Race::new(|| scene("leaky-bucket # capacity=2", 1, &[]))
        .action(|scene| scene.join(0, 1))
        .action(|scene| scene.join(1, 1))
        .at_end(|scene| scene.callers.each_ref().map(Caller::report).join(" "))
        .outcomes(&["done, done => asleep no", "done, done => no asleep"])
        .preemptions(1)
}

pub fn a_refund_against_a_newcomer(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 0, &[]))
        .action(|scene| scene.join(0, 1))
        .action(|scene| scene.limiter.refund(1))
        .at_end(|scene| audit(scene, 0))
        .outcomes(&["done, done => ok 0 left"])
        .preemptions(2)
}

pub fn a_raise_against_a_newcomer(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 0, &[]))
        .action(|scene| scene.join(0, 1))
        .action(move |scene| scene.limiter.set_policy(policy(algorithm, "6/s")))
        .at_end(|scene| audit(scene, 0))
        .outcomes(&["done, done => ok 1 left"])
        .preemptions(1)
}

/// The second fits as soon as the first has gone from before it.
pub fn the_head_leaves_against_a_newcomer(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 1, &[4]))
        .action(|scene| scene.callers[0].leave())
        .action(|scene| scene.join(1, 1))
        .at_end(|scene| audit(scene, 1))
        .outcomes(&["done, done => ok 0 left"])
        .preemptions(2)
}

/// The unit reaches the second, also if the first was let go before it left.
pub fn the_head_leaves_against_a_refund(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 0, &[1, 1]))
        .action(|scene| scene.callers[0].leave())
        .action(|scene| scene.limiter.refund(1))
        .at_end(|scene| audit(scene, 1))
        .outcomes(&["done, done => ok 0 left"])
        .preemptions(2)
}

pub fn the_head_leaves_against_closing(algorithm: &'static str) -> Model {
    Race::new(|| scene(algorithm, 1, &[4, 1]))
        .action(|scene| scene.callers[0].leave())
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
