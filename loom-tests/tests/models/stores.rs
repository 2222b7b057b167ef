//! Plain stores with `Release` on which no other model depends. Each model here fails if its store is
//! `Relaxed`.

use loom_tests::{Model, Race};

use super::{
    FIXED, ROLLING, Sharded, TOKEN, exact,
    keys::{ALICE, BOB, growing, table, take},
    leased, sharded,
};
use crate::{WhenFull::Share, answer::Counted, base::Nanos, engine::Target, table::KeyHash};

/// Bob's pause takes Alice's slot. A look that finds her gone from there finds her use in the shared words.
pub fn a_look_against_losing_the_slot() -> Model {
    Race::new(|| table(FIXED, "2/s", 1, Share).after(|table| table.decide(ALICE, 1)))
        .thread(|table| table.of(ALICE).available())
        .action(|table| table.of(BOB).pause(Nanos(9_000_000_000)))
        .at_end(|table| table.of(ALICE).available())
        .outcomes(&["1, done => 1"])
        .preemptions(1)
}

/// Bob lives outside his home row, until a split moves him. An insertion then takes him out of that row's
/// spill. A look that misses him there must see the new block.
pub fn a_look_against_leaving_a_spill() -> Model {
    // Keys with even hashes stay in the old block. Four of them fill the home row.
    let staying = |hash| Target::of(KeyHash(hash));
    let setup = move || {
        let table = growing(FIXED, "2/s", 8, 2, Share);
        for hash in [2, 4, 6, 8] {
            assert_eq!(take(&table, staying(hash), 1), "ok");
        }
        table.after(|table| table.decide(BOB, 1))
    };
    Race::new(setup)
        .thread(|table| table.of(BOB).available())
        .thread(move |table| {
            let slots = &table.keys().unwrap().table;
            assert!(slots.grow_through(slots.next_split(BOB.key).unwrap(), &|_| true));
            take(table, staying(10), 1)
        })
        .at_end(|table| table.of(BOB).available())
        .outcomes(&["1, ok => 1"])
        .preemptions(1)
}

/// Settling moves a call from the lease to the counts. A reader may miss it for a moment, but never finds it
/// in both places.
pub fn counting_against_a_settlement() -> Model {
    Race::new(|| leased(TOKEN, 2))
        .action(|limiter| limiter.refund(0))
        .thread(|limiter| limiter.stats().admitted())
        .at_end(|limiter| limiter.stats().admitted())
        .outcomes(&["done, 1 => 2", "done, 2 => 2"])
}

/// The second owner of a private shard goes on from the first one's count.
pub fn a_private_shard_is_handed_on() -> Model {
    let count_one = |limiter: &Sharded| {
        let shard = limiter.store.as_dyn().take_private().unwrap();
        shard.count(Counted::Admitted);
        shard.give_back();
    };
    Race::new(|| sharded(TOKEN))
        .action(count_one)
        .action(count_one)
        .at_end(|limiter| limiter.stats().admitted())
        .outcomes(&["done, done => 2"])
        .preemptions(1)
}

/// A thread that has no shard puts Alice's old buffer on the stack of free ones, which overwrites its
/// first number with a link. A reader must not take that for a part of her record.
pub fn a_buffer_is_freed_under_a_read() -> Model {
    Race::new(|| table(ROLLING, "4/s", 1, Share).after(|table| table.decide(ALICE, 1)))
        .thread(|table| table.of(ALICE).available())
        .thread(|table| {
            loom_tests::threads::set_number(100);
            take(table, ALICE, 1)
        })
        .at_end(|table| table.of(ALICE).available())
        .outcomes(&["3, ok => 2", "2, ok => 2"])
        .preemptions(1)
}

/// A thread that sees the new time on a manual clock also sees the call that was made before it was set.
pub fn a_time_brings_what_came_before_it() -> Model {
    Race::new(|| exact(FIXED, "2/h"))
        .action(|limiter| {
            assert!(limiter.try_acquire().is_ok());
            limiter.at(1_000);
        })
        .thread(|limiter| {
            if limiter.clock.now().is_zero() {
                return "early".to_owned();
            }
            limiter.available().to_string()
        })
        .at_end(|limiter| limiter.available())
        .outcomes(&["done, early => 1", "done, 1 => 1"])
}
