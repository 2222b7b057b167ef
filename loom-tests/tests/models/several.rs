//! Requests that wait for two limits. At the end, each model reports what is available of both.

use std::sync::Arc;

use loom_tests::{Model, Race};

use super::{
    TOKEN, Timed,
    caller::{Caller, Wants},
    policy, verdict,
};
use crate::{Claim, Limiter, ManualClock, Policy};

type Limits = Arc<[Limiter<ManualClock>; 2]>;

/// One unit of each limit that it lists, in that order.
struct Units(Limits, &'static [usize]);

impl Wants for Units {
    fn claims(&self) -> Vec<Claim<'_>> {
        self.1.iter().map(|index| self.0[*index].claim(1)).collect()
    }
}

struct Scene {
    limits: Timed<Limits>,
    callers: [Caller; 2],
}

impl Scene {
    /// Two limits, each with its rate and what is left of it.
    fn new(algorithm: &str, limits: [(&str, u64); 2]) -> Self {
        let limits = Timed::new(|clock| {
            Arc::new(limits.map(|(rate, left)| {
                let builder = Limiter::builder(policy(algorithm, rate)).initial_level(left);
                let limiter = builder.clock(clock.clone()).build();
                // Its queues are allocated first, so that the races are about the waits.
                crate::wait::review_all(limiter.store.as_dyn());
                limiter
            }))
        });
        Self { limits, callers: Default::default() }
    }

    fn units(&self, order: &'static [usize]) -> Units {
        Units(Limits::clone(&self.limits), order)
    }

    /// With the first caller waiting for both limits.
    fn with_a_waiter(self) -> Self {
        self.callers[0].join(self.units(&[0, 1]));
        self
    }

    fn audit(&self, caller: usize) -> String {
        let report = self.callers[caller].report();
        format!("{report} {} {}", self.limits[0].available(), self.limits[1].available())
    }
}

/// The request stands in line for the first limit, and has a hold on the second.
pub fn a_refund_against_a_newcomer(algorithm: &'static str) -> Model {
    Race::new(|| Scene::new(algorithm, [("4/s", 0), ("4/s", 1)]))
        .action(|scene| scene.callers[0].join(scene.units(&[0, 1])))
        .action(|scene| scene.limits[0].refund(1))
        .at_end(|scene| scene.audit(0))
        .outcomes(&["done, done => ok 0 0"])
        .preemptions(1)
}

/// The later request may get a hold on the first limit before the earlier one is polled. If it kept that, each
/// would end up holding what the other needs.
pub fn opposite_orders_never_wait_for_each_other() -> Model {
    Race::new(|| {
        let scene = Scene::new(TOKEN, [("4/s", 1), ("4/s", 0)]);
        scene.callers[0].arrive(scene.units(&[0, 1]));
        scene.callers[1].arrive(scene.units(&[1, 0]));
        scene
    })
    .action(|scene| scene.callers[0].poll())
    .action(|scene| scene.callers[1].poll())
    .at_end(|scene| {
        scene.limits[1].refund(1);
        let later = scene.callers[1].report();
        format!("{later} {}", scene.audit(0))
    })
    .outcomes(&["done, done => asleep ok 0 0"])
    .preemptions(1)
}

/// The second limit earns a unit so fast that the request only watches it.
pub fn closing_against_a_watcher() -> Model {
    Race::new(|| Scene::new(TOKEN, [("4/s", 0), ("1000/s", 1_000)]))
        .action(|scene| scene.callers[0].join(scene.units(&[0, 1])))
        .action(|scene| scene.limits[1].set_policy(Policy::closed()))
        .at_end(|scene| scene.audit(0))
        .outcomes(&["done, done => no 0 0"])
        .preemptions(1)
}

/// While the request takes its units, they are either held or charged.
pub fn nobody_takes_what_is_held() -> Model {
    Race::new(|| {
        let scene = Scene::new(TOKEN, [("4/s", 0), ("4/s", 1)]).with_a_waiter();
        scene.limits[0].refund(1);
        scene
    })
    .thread(|scene| scene.callers[0].report())
    .thread(|scene| verdict(scene.limits[1].try_acquire()))
    .at_end(|scene| scene.audit(0))
    .outcomes(&["ok, no => ok 0 0"])
    .preemptions(2)
}

/// What was held for a request that leaves goes to one that waits for that limit alone.
pub fn a_holder_leaves_against_a_newcomer() -> Model {
    Race::new(|| Scene::new(TOKEN, [("4/s", 0), ("4/s", 1)]).with_a_waiter())
        .action(|scene| scene.callers[0].leave())
        .action(|scene| scene.callers[1].join(scene.units(&[1])))
        .at_end(|scene| scene.audit(1))
        .outcomes(&["done, done => ok 0 0"])
        .preemptions(2)
}

/// A charge takes the second limit's unit, perhaps when the request has already charged the first. That is
/// then undone, so the first limit has its unit unless the request has passed.
pub fn a_lost_race_charges_neither_limit() -> Model {
    Race::new(|| {
        let scene = Scene::new(TOKEN, [("4/s", 0), ("4/s", 1)]).with_a_waiter();
        scene.limits[0].refund(1);
        scene
    })
    .action(|scene| scene.callers[0].poll())
    .action(|scene| scene.limits[1].charge(1))
    .at_end(|scene| {
        let report = scene.callers[0].report();
        scene.callers[0].leave();
        format!("{report} {}", scene.limits[0].available())
    })
    .outcomes(&["done, done => ok 0", "done, done => asleep 1"])
    .preemptions(1)
}
