//! An `InFlight`. Permits are conserved: none is lost, and none is made. Each model ends with all of them back.

use std::sync::{Arc, LazyLock, Mutex};

use loom_tests::{Model, Race};

use super::{
    Timed,
    caller::{Caller, Wants},
    keys::{Table, slots_in},
    verdict,
};
use crate::{Claim, InFlight, KeyHasher, Permit, WhenFull::RefuseNew, engine::Keys, local::Bounds};

/// Loom replays its schedules, so all of them must hash alike.
static HASHER: LazyLock<KeyHasher> = LazyLock::new(KeyHasher::new);

struct OnePermit(InFlight<()>);

impl Wants for OnePermit {
    fn claims(&self) -> Vec<Claim<'_>> {
        vec![Claim { limit: self.0.key(&()).limit.0, cost: 1 }]
    }
}

struct Scene {
    calls: InFlight<()>,
    /// The last has been taken before the race.
    out: [Mutex<Option<Permit>>; 3],
    waiters: [Caller; 2],
}

impl Scene {
    fn take(&self, at: usize) -> &'static str {
        let permit = self.calls.key(&()).try_acquire();
        let verdict = verdict(permit.as_ref());
        *self.out[at].lock().unwrap() = permit.ok();
        verdict
    }

    fn give_back(&self, at: usize) {
        let permit = self.out[at].lock().unwrap().take();
        drop(permit);
    }

    fn wait(&self, waiter: usize) {
        self.waiters[waiter].join(OnePermit(self.calls.clone()));
    }

    /// What is free, and what is free when all are back.
    fn audit(&self) -> String {
        let free = self.calls.key(&()).available();
        (0..3).for_each(|at| self.give_back(at));
        format!("{free} {}", self.calls.key(&()).available())
    }

    /// How the waiter stands, and then the audit. It gets its permit as `acquire` would give it.
    fn audit_with(&self, waiter: usize) -> String {
        let report = self.waiters[waiter].report();
        if report == "ok" {
            *self.out[1].lock().unwrap() = Some(self.calls.key(&()).permit(1));
        }
        self.waiters[waiter].leave();
        format!("{report} {}", self.audit())
    }
}

/// A table of one slot keeps the search small.
fn scene(limit: u64) -> Timed<Scene> {
    let scene = Timed::new(|clock| {
        let bounds = Bounds::new(limit);
        let keys = Keys::new(slots_in(1, 1), 1, RefuseNew);
        let store = Table::keyed(&bounds.policy_of(limit), clock, keys).unwrap();
        let calls = InFlight::with_store(Arc::new(store), HASHER.clone(), bounds);
        Scene { calls, out: Default::default(), waiters: Default::default() }
    });
    scene.take(2);
    scene
}

fn with_a_waiter(scene: Timed<Scene>) -> Timed<Scene> {
    scene.wait(0);
    scene
}

pub fn the_last_permit_goes_to_one_caller() -> Model {
    Race::new(|| scene(2))
        .thread(|scene| scene.take(0))
        .thread(|scene| scene.take(1))
        .at_end(|scene| scene.audit())
        .outcomes(&["ok, no => 0 2", "no, ok => 0 2"])
}

pub fn giving_back_against_taking() -> Model {
    Race::new(|| scene(1))
        .action(|scene| scene.give_back(2))
        .thread(|scene| scene.take(0))
        .at_end(|scene| scene.audit())
        .outcomes(&["done, ok => 0 1", "done, no => 1 1"])
}

pub fn giving_back_against_a_new_limit() -> Model {
    Race::new(|| scene(1))
        .action(|scene| scene.give_back(2))
        .action(|scene| scene.calls.set_limit(3))
        .at_end(|scene| scene.audit())
        .outcomes(&["done, done => 3 3"])
        .preemptions(2)
}

pub fn taking_against_a_lower_limit() -> Model {
    Race::new(|| scene(2))
        .thread(|scene| scene.take(0))
        .action(|scene| scene.calls.set_limit(1))
        .at_end(|scene| scene.audit())
        .outcomes(&["ok, done => 0 1", "no, done => 0 1"])
        .preemptions(2)
}

/// The newcomer is the first ever to wait, so this also races with the making of the queues.
pub fn giving_back_against_a_newcomer() -> Model {
    Race::new(|| scene(1))
        .action(|scene| scene.give_back(2))
        .action(|scene| scene.wait(0))
        .at_end(|scene| scene.audit_with(0))
        .outcomes(&["done, done => ok 0 1"])
        .preemptions(2)
}

pub fn nobody_overtakes_a_waiter() -> Model {
    Race::new(|| with_a_waiter(scene(1)))
        .action(|scene| scene.give_back(2))
        .thread(|scene| scene.take(0))
        .at_end(|scene| scene.audit_with(0))
        .outcomes(&["done, no => ok 0 1"])
        .preemptions(2)
}

/// The permit reaches the second waiter, also if the first was given it before it left.
pub fn giving_back_against_a_waiter_that_leaves() -> Model {
    Race::new(|| {
        let scene = with_a_waiter(scene(1));
        scene.wait(1);
        scene
    })
    .action(|scene| scene.give_back(2))
    .action(|scene| scene.waiters[0].leave())
    .at_end(|scene| scene.audit_with(1))
    .outcomes(&["done, done => ok 0 1"])
    .preemptions(2)
}
