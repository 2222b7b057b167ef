//! Permits are conserved: none is lost, and none is made. Each model ends with all of them back.

use std::sync::Mutex;

use loom_tests::{Model, Race};

use super::{Timed, verdict};
use crate::{InFlight, Permit};

struct Scene {
    calls: InFlight<u8>,
    /// The last has been taken before the race.
    out: [Mutex<Option<Permit>>; 3],
}

impl Scene {
    fn take(&self, at: usize) -> &'static str {
        let taken = self.calls.key(&0).try_acquire();
        let report = verdict(taken.as_ref());
        *self.out[at].lock().unwrap() = taken.ok();
        report
    }

    fn give_back(&self, at: usize) {
        let permit = self.out[at].lock().unwrap().take();
        drop(permit);
    }

    /// What is free, and what is free when all are back.
    fn audit(&self) -> String {
        let free = self.calls.key(&0).available();
        (0..3).for_each(|at| self.give_back(at));
        format!("{free} {}", self.calls.key(&0).available())
    }
}

fn scene(limit: u64) -> Timed<Scene> {
    let scene =
        Timed::new(|_| Scene { calls: InFlight::new(limit, 1).unwrap(), out: Default::default() });
    scene.take(2);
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
