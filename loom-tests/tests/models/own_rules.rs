//! Keys with rules of their own.

use loom_tests::{Model, Race};

use super::{
    TOKEN,
    keys::{ALICE, BOB, Keys, Table, table, take},
    policy,
};
use crate::{
    WhenFull::{self, ForgetLeast, RefuseNew},
    algorithm::{Op, State},
    engine::Target,
};

pub fn with(table: &Table, key: Target, algorithm: &str, rate: &str) -> Target {
    table.of(key).0.with_policy(&policy(algorithm, rate)).unwrap().target
}

/// Gives a key the target's rule, and takes nothing.
fn follow(table: &Table, key: Target) -> &'static str {
    super::verdict(table.of(key).0.run(&Op::Follow, &mut State::blank()).map(drop))
}

/// The table has 2 a second, and Alice has used 1 of her own `rate`.
fn with_alice(algorithm: &str, rate: &str, slots: usize, when_full: WhenFull) -> Keys {
    let table = table(algorithm, "2/s", slots, when_full);
    assert_eq!(take(&table, with(&table, ALICE, algorithm, rate), 1), "ok");
    table
}

/// No charge is lost while the key goes from one rule to the other.
pub fn two_threads_disagree(algorithm: &'static str) -> Model {
    let own = move |table: &Table| with(table, ALICE, algorithm, "4/s");
    Race::new(move || with_alice(algorithm, "4/s", 2, ForgetLeast))
        .thread(move |table| take(table, own(table), 3))
        .thread(|table| take(table, ALICE, 1))
        .at_end(move |table| {
            format!(
                "{} of {}",
                table.of(own(table)).available(),
                table.as_dyn().keys_in_debt(usize::MAX)
            )
        })
        .outcomes(&["ok, no => 0 of 1", "no, ok => 2 of 1"])
}

pub fn a_look_against_a_change_of_rule() -> Model {
    Race::new(|| with_alice(TOKEN, "4/s", 2, ForgetLeast))
        .thread(|table| table.of(ALICE).available())
        .thread(|table| take(table, with(table, ALICE, TOKEN, "8/s"), 1))
        .at_end(|_| "")
        .outcomes(&["3, ok => ", "6, ok => "])
}

/// The walk converts the words that follow the table, and no others.
pub fn set_policy_against_a_change_of_rule(algorithm: &'static str) -> Model {
    Race::new(move || with_alice(algorithm, "4/s", 1, ForgetLeast))
        .thread(move |table| {
            [follow(table, ALICE), take(table, with(table, ALICE, algorithm, "6/s"), 1)].join(" ")
        })
        .action(move |table| table.as_dyn().set_policy(policy(algorithm, "8/s")).unwrap())
        .at_end(|table| table.of(ALICE).available())
        .outcomes(&["ok ok, done => 4"])
        .preemptions(1)
}

/// Alice is in debt under both her rules. By her first limit at her second pace, she is idle.
/// She goes back to the first, so that her slot looks unchanged.
pub fn a_stranger_judges_a_slot_by_its_whole_rule() -> Model {
    let later =
        |table: Keys| table.after(|table| Ok::<_, ()>(table.at(25_000_000).as_dyn().stats()));
    Race::new(move || later(with_alice(TOKEN, "3/d", 1, RefuseNew)))
        .thread(|table| take(table, BOB, 1))
        .action(|table| ["4/d", "3/d"].map(|rate| follow(table, with(table, ALICE, TOKEN, rate))))
        .at_end(|table| table.as_dyn().stats().keys_refused())
        .outcomes(&["no, done => 1"])
        .preemptions(1)
}

/// Bob comes with a rule of his own and evicts idle Alice for her record, while she goes on.
pub fn tidying_against_an_update() -> Model {
    let later = |table: Keys| table.after(|table| table.at(5_000).decide(BOB, 0));
    let own = |table: &Table| with(table, ALICE, TOKEN, "4/s");
    Race::new(move || later(with_alice(TOKEN, "4/s", 2, ForgetLeast)))
        .thread(|table| take(table, with(table, BOB, TOKEN, "8/s"), 1))
        .thread(move |table| take(table, own(table), 3))
        .at_end(move |table| table.of(own(table)).available())
        .outcomes(&["ok, ok => 1"])
        .preemptions(1)
}

/// Both threads take the short path, which writes a record with no `State`.
pub fn the_last_units_of_an_own_rule_go_to_one_caller(algorithm: &'static str) -> Model {
    let own = move |table: &Table| with(table, ALICE, algorithm, "4/s");
    Race::new(move || with_alice(algorithm, "4/s", 1, ForgetLeast))
        .thread(move |table| [take(table, own(table), 1), take(table, own(table), 1)].join(" "))
        .thread(move |table| take(table, own(table), 2))
        .at_end(move |table| table.of(own(table)).available())
        .outcomes(&["ok ok, no => 1", "ok no, ok => 0"])
        .preemptions(2)
}
