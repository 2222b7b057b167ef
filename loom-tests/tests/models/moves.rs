//! A table that grows from one block to two. Bob's key moves to the new block, and Alice's stays.

use loom_tests::{Model, Race};

use super::{
    FIXED, TOKEN,
    keys::{ALICE, BOB, Keys, Table, audit, growing, take},
    own_rules::with,
    policy,
};
use crate::{WhenFull::Share, engine::Target, table::KeyHash};

/// Carol belongs in the new block too.
const CAROL: Target = Target::of(KeyHash(0x4528_21e6_38d0_1377));

/// Each block has so many `slots`, and Bob has used 1.
fn with_bob(algorithm: &str, rate: &str, slots: usize) -> Keys {
    growing(algorithm, rate, slots, 2, Share).after(|table| table.decide(BOB, 1))
}

fn split(table: &Table) {
    let table = &table.keys().unwrap().table;
    assert!(table.grow_through(table.next_split(BOB.key).unwrap(), &|_| true));
}

/// Bob has one unit left, wherever his calls find him.
pub fn a_move_against_a_decision(algorithm: &'static str) -> Model {
    Race::new(move || with_bob(algorithm, "2/s", 1))
        .thread(|table| [take(table, BOB, 1), take(table, BOB, 1)].join(" "))
        .action(|table| split(table))
        .at_end(|table| audit(table))
        .outcomes(&["ok no, done => alice 2 bob 0 forgotten 0"])
        .preemptions(2)
}

/// Bob has one unit left also if his word is in a record.
pub fn a_move_against_a_decision_under_an_own_rule() -> Model {
    let own = |table: &Table| with(table, BOB, TOKEN, "3/s");
    Race::new(move || with_bob(TOKEN, "2/s", 1).after(|table| table.decide(own(table), 1)))
        .thread(move |table| [take(table, own(table), 1), take(table, own(table), 1)].join(" "))
        .action(|table| split(table))
        .at_end(|table| audit(table))
        .outcomes(&["ok no, done => alice 2 bob 0 forgotten 0"])
        .preemptions(2)
}

/// A look takes no lock, so only the search can tell it that Bob is not absent.
pub fn a_move_against_a_look() -> Model {
    Race::new(|| with_bob(FIXED, "2/s", 1))
        .thread(|table| table.of(BOB).available())
        .action(|table| split(table))
        .at_end(|table| audit(table))
        .outcomes(&["1, done => alice 2 bob 1 forgotten 0"])
}

/// Carol must not be put in the old block once it has been split.
pub fn a_move_against_an_insertion() -> Model {
    Race::new(|| with_bob(FIXED, "2/s", 2))
        .thread(|table| take(table, CAROL, 2))
        .action(|table| split(table))
        .at_end(|table| format!("{} carol {}", audit(table), table.of(CAROL).available()))
        .outcomes(&["ok, done => alice 2 bob 1 forgotten 0 carol 0"])
        .preemptions(2)
}

/// Whichever thread splits the full block, Alice gets one slot and Bob keeps his use.
pub fn two_threads_grow_the_table_for_one_key() -> Model {
    Race::new(|| with_bob(TOKEN, "1/s", 1))
        .thread(|table| take(table, ALICE, 1))
        .thread(|table| take(table, ALICE, 1))
        .at_end(|table| table.as_dyn().keys_in_debt(usize::MAX))
        .outcomes(&["ok, no => 2", "no, ok => 2"])
        .preemptions(2)
}

/// The walk of the change must reach Bob, in one block or in the other.
pub fn a_move_against_a_change() -> Model {
    Race::new(|| with_bob(TOKEN, "2/s", 1))
        .action(|table| split(table))
        .action(|table| table.as_dyn().set_policy(policy(TOKEN, "8/s")).unwrap())
        .at_end(|table| audit(table))
        .outcomes(&["done, done => alice 8 bob 7 forgotten 0"])
        .preemptions(2)
}

/// The walk must reach Bob, and the insertion that makes the table grow must not land behind it.
pub fn growth_against_a_change() -> Model {
    Race::new(|| with_bob(FIXED, "2/s", 1))
        .thread(|table| take(table, ALICE, 2))
        .action(|table| table.as_dyn().set_policy(policy(FIXED, "8/s")).unwrap())
        .at_end(|table| audit(table))
        .outcomes(&["ok, done => alice 6 bob 7 forgotten 0"])
        .preemptions(1)
}

/// A snapshot's walk may meet Bob twice, and never misses him.
pub fn a_move_against_a_snapshot() -> Model {
    let visits = |table: &Keys| {
        let mut found = Vec::new();
        table.as_dyn().visit(&mut |key, state| {
            if key == BOB.key {
                found.push(state.available());
            }
        });
        format!("{found:?}")
    };
    Race::new(|| with_bob(FIXED, "4/s", 1))
        .thread(visits)
        .action(|table| split(table))
        .at_end(|table| table.as_dyn().keys_in_debt(usize::MAX))
        .outcomes(&["[3], done => 1", "[3, 3], done => 1"])
}

/// Four keys fill the home row, and Bob lives in the next. Carol's insertion rewrites that row's spill.
pub fn a_spill_is_rewritten_under_a_search() -> Model {
    let setup = || {
        let table = growing(FIXED, "2/s", 8, 1, Share);
        (1..=4).try_for_each(|key| table.decide(Target::of(KeyHash(key)), 1)).unwrap();
        table.after(|table| table.decide(BOB, 1))
    };
    Race::new(setup)
        .thread(|table| table.of(BOB).available())
        .thread(|table| take(table, CAROL, 2))
        .at_end(|table| format!("{} {}", table.of(BOB).available(), table.of(CAROL).available()))
        .outcomes(&["1, ok => 1 0"])
        .preemptions(2)
}
