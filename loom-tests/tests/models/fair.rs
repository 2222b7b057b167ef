//! A total and the places of its keys, together. The total is 64 a second.

use std::sync::Arc;

use loom_tests::{Model, Race};

use super::{
    TOKEN, Timed,
    caller::{Caller, Wants},
    keys::{ALICE, BOB, shape},
    policy, verdict,
};
use crate::{
    Claim, FairKey, ManualClock, Policy,
    algorithm::{Place, Weight},
    engine::{Shares, Store, Target},
    request::{LocalLimit, PlainCall},
    wait,
};

/// A `FairLimiter` cannot have so few slots, or be given the hashes.
#[derive(Clone)]
struct Total(Arc<Store<ManualClock>>);

impl Total {
    fn key(&self, key: Target) -> FairKey<'_, ManualClock> {
        FairKey { store: &self.0, key: key.key, weight: Weight::MIN }
    }

    /// What the total has left, for all keys together.
    fn left(&self) -> u64 {
        self.0.as_dyn().limit(Target::KEYLESS).look().available()
    }

    /// How many units `key` must leave. That is 2 for a new key, and grows with what it has had.
    fn leaves(&self, key: Target) -> u64 {
        self.key(key).stored().look().standing.unwrap().leaves
    }

    fn has_moved(&self, key: Target) -> bool {
        self.0.shares().unwrap().place_of(key.key).0 != Place::UNKNOWN
    }

    fn audit(&self) -> String {
        format!("{} left, leaving {} and {}", self.left(), self.leaves(ALICE), self.leaves(BOB))
    }
}

/// A total with so many units `left`, of which no key has had any.
fn total(left: u64) -> Timed<Total> {
    let shares = Shares::new(shape(2, 1), 2).unwrap();
    let total =
        Timed::new(|clock| Total(Arc::new(Store::fair(&policy(TOKEN, "64/s"), clock, shares))));
    wait::make_queues(total.0.as_dyn());
    LocalLimit(total.0.as_dyn().limit(Target::KEYLESS)).charge(64 - left);
    total
}

/// The key that is refused does not move.
pub fn the_last_units_go_to_one_key() -> Model {
    Race::new(|| total(9))
        .thread(|total| verdict(total.key(ALICE).try_acquire_n(4)))
        .thread(|total| verdict(total.key(BOB).try_acquire_n(4)))
        .at_end(|total| total.audit())
        .outcomes(&["ok, no => 5 left, leaving 14 and 2", "no, ok => 5 left, leaving 2 and 14"])
        .preemptions(1)
}

/// One thread takes the short path, and the other the general one. With one call lost, the key would leave 20.
pub fn two_calls_of_one_key_both_move_it() -> Model {
    Race::new(|| total(44).after(|total| total.key(ALICE).try_acquire_n(4)))
        .thread(|total| verdict(total.key(ALICE).try_acquire_n(4)))
        .thread(|total| {
            total.key(ALICE).try_acquire_up_to(4) + total.key(ALICE).charge(4).as_secs()
        })
        .at_end(|total| total.audit())
        .outcomes(&["ok, 4 => 28 left, leaving 23 and 2"])
        .preemptions(1)
}

/// Alice is a whole burst ahead of the frontier before her call, and after it. On her new place and the old frontier,
/// she would seem to be rested, and would leave nothing.
pub fn the_frontier_is_seen_with_a_place() -> Model {
    let setup = || {
        let total = total(64);
        for millis in [0, 1_000] {
            total.at(millis).key(ALICE).try_acquire_n(64).unwrap();
        }
        total.at(2_000);
        total
    };
    Race::new(setup)
        .thread(|total| verdict(total.key(ALICE).try_acquire_n(64)))
        .thread(|total| total.leaves(ALICE) > 0)
        .at_end(|total| total.left())
        .outcomes(&["ok, true => 0"])
}

/// Both calls find the frontier's note long overdue. Alice was busy a minute ago. She is refused only if Bob has
/// taken his units, and has yet to forgive her that.
pub fn two_calls_begin_a_rush() -> Model {
    let setup = || {
        let total = total(64);
        total.key(ALICE).try_acquire_n(64).unwrap();
        total.at(60_000);
        total
    };
    Race::new(setup)
        .thread(|total| verdict(total.key(ALICE).try_acquire_n(17)))
        .thread(|total| verdict(total.key(BOB).try_acquire_n(17)))
        .at_end(|total| total.left())
        .outcomes(&["ok, ok => 30", "no, ok => 47"])
        .preemptions(1)
}

pub fn a_change_against_a_call() -> Model {
    Race::new(|| total(40))
        .thread(|total| verdict(total.key(ALICE).try_acquire_n(8)))
        .action(|total| wait::set_policy(total.0.as_dyn(), policy(TOKEN, "64/s burst=30")))
        .at_end(|total| format!("{} left, moved {}", total.left(), total.has_moved(ALICE)))
        .outcomes(&["ok, done => 0 left, moved true", "no, done => 6 left, moved false"])
        .preemptions(1)
}

struct Cost(Total, Target, u64);

impl Wants for Cost {
    fn claims(&self) -> Vec<Claim<'_>> {
        vec![self.0.key(self.1).claim(self.2)]
    }
}

struct Scene {
    total: Timed<Total>,
    callers: [Caller; 2],
}

impl Scene {
    fn new(left: u64) -> Self {
        Self { total: total(left), callers: Default::default() }
    }

    /// Alice is the first caller, and Bob the second.
    fn join(&self, caller: usize, cost: u64) {
        self.callers[caller].join(Cost(self.total.clone(), [ALICE, BOB][caller], cost));
    }

    fn audit(&self, caller: usize) -> String {
        format!("{} {} left", self.callers[caller].report(), self.total.left())
    }
}

/// Bob has no queue of his own, and his refund must still reach Alice's.
pub fn a_refund_against_another_keys_newcomer() -> Model {
    Race::new(|| Scene::new(0))
        .action(|scene| scene.join(0, 4))
        .action(|scene| scene.total.key(BOB).refund(6))
        .at_end(|scene| scene.audit(0))
        .outcomes(&["done, done => ok 2 left"])
        .preemptions(1)
}

/// Alice is about to wait for 8 units, and comes before Bob. Once he can see that anybody waits, he leaves room for her.
pub fn a_call_leaves_room_for_the_next_waiter() -> Model {
    let look = |scene: &Scene| {
        let standing = scene.total.key(BOB).stored().look().standing.unwrap();
        format!("{} {}", standing.anybody_waits, standing.waiter_ahead)
    };
    let setup = || {
        let scene = Scene::new(6);
        scene.callers[0].arrive(Cost(scene.total.clone(), ALICE, 8));
        scene
    };
    Race::new(setup)
        .action(|scene| scene.callers[0].poll())
        .thread(look)
        .at_end(|scene| verdict(scene.total.key(BOB).try_acquire_n(4)))
        .outcomes(&["done, false 0 => no", "done, true 8 => no"])
        .preemptions(1)
}

/// There is room for Bob, unless he has to leave it for Alice.
pub fn the_next_waiter_leaves_against_another_keys_newcomer() -> Model {
    let setup = || {
        let scene = Scene::new(6);
        scene.join(0, 8);
        scene
    };
    Race::new(setup)
        .action(|scene| scene.callers[0].leave())
        .action(|scene| scene.join(1, 4))
        .at_end(|scene| scene.audit(1))
        .outcomes(&["done, done => ok 2 left"])
        .preemptions(1)
}

/// Whichever comes first, a refund afterwards must not let the waiter go.
pub fn a_stop_against_a_newcomer(closes: bool) -> Model {
    Race::new(|| Scene::new(0))
        .action(|scene| scene.join(0, 4))
        .action(move |scene| match closes {
            true => wait::set_policy(scene.total.0.as_dyn(), Policy::closed()).unwrap(),
            false => scene.total.key(ALICE).pause(std::time::Duration::from_secs(60)),
        })
        .at_end(|scene| {
            scene.total.key(BOB).refund(64);
            scene.callers[0].report()
        })
        .outcomes(if closes { &["done, done => no"] } else { &["done, done => asleep"] })
        .preemptions(1)
}
