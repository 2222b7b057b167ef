//! Permits are conserved: none is lost, and none is made. Each model ends with all of them back.

use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use loom_tests::{Model, Race};

use super::{
    Timed,
    keys::{ALICE, Table, slots_in},
    verdict,
};
use crate::{Permit, Policy, WhenFull::RefuseNew, engine::Keys};

/// An `InFlight` is this table, with a real clock and a random hasher, which loom cannot replay.
struct Scene {
    table: Arc<Table>,
    /// The last has been taken before the race.
    out: [Mutex<Option<Permit>>; 3],
}

impl Scene {
    fn take(&self, at: usize) -> &'static str {
        let is_plain = self.table.any().take_permits(ALICE.key, 1);
        let taken = if is_plain { Ok(()) } else { self.table.decide(ALICE, 1) };
        let lender = Arc::new(CachePadded::new(self.table.clone()));
        let permit =
            taken.ok().map(|()| Permit { lender, key: ALICE.key, units: 1, is_degraded: false });
        *self.out[at].lock().unwrap() = permit;
        verdict(taken)
    }

    fn give_back(&self, at: usize) {
        let permit = self.out[at].lock().unwrap().take();
        drop(permit);
    }

    fn set_limit(&self, limit: u64) {
        self.table.any().set_policy(Policy::in_flight(limit, u64::MAX)).unwrap();
    }

    /// What is free, and what is free when all are back.
    fn audit(&self) -> String {
        let free = self.table.of(ALICE).available();
        (0..3).for_each(|at| self.give_back(at));
        format!("{free} {}", self.table.of(ALICE).available())
    }
}

fn scene(limit: u64) -> Timed<Scene> {
    let keys = Keys::new(slots_in(1, 1), 1, RefuseNew);
    let table = |clock| Table::keyed(&Policy::in_flight(limit, u64::MAX), clock, keys).unwrap();
    let scene = Timed::new(|clock| Scene { table: table(clock).into(), out: Default::default() });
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
        .action(|scene| scene.set_limit(3))
        .at_end(|scene| scene.audit())
        .outcomes(&["done, done => 3 3"])
        .preemptions(2)
}

pub fn taking_against_a_lower_limit() -> Model {
    Race::new(|| scene(2))
        .thread(|scene| scene.take(0))
        .action(|scene| scene.set_limit(1))
        .at_end(|scene| scene.audit())
        .outcomes(&["ok, done => 0 1", "no, done => 0 1"])
        .preemptions(2)
}
