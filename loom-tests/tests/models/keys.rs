//! The key table, with a few slots. At the end, most models report what is available to each key.

use loom_tests::{Model, Race};

use super::{FIXED, TOKEN, Timed, policy, verdict};
use crate::{
    ManualClock,
    WhenFull::{self, ForgetLeast, RefuseNew, Share},
    base::{Nanos, Verdict},
    engine::{self, Store, Target},
    request::{LocalLimit, PlainCall},
    table::{KeyHash, Shape},
};

// The lowest bit chooses the block, if there are two. The top bits give both the first row as their home.
pub const ALICE: Target = Target::of(KeyHash(0x243f_6a88_85a3_08d2));
pub const BOB: Target = Target::of(KeyHash(0x1319_8a2e_0370_7345));

pub type Table = Store<ManualClock>;
pub type Keys = Timed<Table>;

/// A `KeyedLimiter` cannot have so few slots, or be given the hashes.
impl Table {
    pub fn of(&self, key: Target) -> LocalLimit<'_> {
        LocalLimit(self.as_dyn().limit(key))
    }

    pub fn decide(&self, key: Target, cost: u64) -> Verdict {
        crate::Key { store: self, target: key }.take_now(cost)
    }
}

pub fn table(algorithm: &str, rate: &str, slots: usize, when_full: WhenFull) -> Keys {
    growing(algorithm, rate, slots, 1, when_full)
}

/// A table that starts with one block of so many `slots`. Keys without a slot share one pair of words.
pub fn growing(
    algorithm: &str,
    rate: &str,
    slots: usize,
    most_blocks: usize,
    when_full: WhenFull,
) -> Keys {
    let mut keys = engine::Keys::new(slots_in(slots, most_blocks), 1, when_full);
    keys.shared.wanted = 2;
    Timed::new(|clock| Store::keyed(&policy(algorithm, rate), clock, keys).unwrap())
}

pub fn shape(slots_a_block: usize, most_blocks: usize) -> Shape {
    Shape { slots_a_block, first_blocks: 1, most_blocks }
}

pub fn slots_in(slots_a_block: usize, most_blocks: usize) -> crate::table::Table {
    crate::table::Table::new(shape(slots_a_block, most_blocks)).unwrap()
}

pub fn take(table: &Table, key: Target, cost: u64) -> &'static str {
    verdict(table.decide(key, cost))
}

fn with_alice(table: Keys) -> Keys {
    table.after(|table| table.decide(ALICE, 1))
}

pub fn audit(table: &Table) -> String {
    let [alice, bob] = [ALICE, BOB].map(|key| table.of(key).available());
    format!("alice {alice} bob {bob} forgotten {}", table.as_dyn().stats().keys_forgotten())
}

pub fn two_threads_insert_one_key(algorithm: &'static str) -> Model {
    Race::new(|| table(algorithm, "1/s", 2, ForgetLeast))
        .thread(|table| take(table, ALICE, 1))
        .thread(|table| take(table, ALICE, 1))
        .at_end(|table| {
            let (stats, keys) = (table.as_dyn().stats(), table.as_dyn().keys_in_debt(usize::MAX));
            format!("{keys} in debt {} admitted {} refused", stats.admitted(), stats.refused())
        })
        .outcomes(&[
            "ok, no => 1 in debt 1 admitted 1 refused",
            "no, ok => 1 in debt 1 admitted 1 refused",
        ])
}

pub fn two_keys_want_one_slot() -> Model {
    Race::new(|| table(TOKEN, "4/s", 1, RefuseNew))
        .thread(|table| take(table, ALICE, 1))
        .thread(|table| take(table, BOB, 2))
        .at_end(|table| {
            format!("{} shut out {}", audit(table), table.as_dyn().stats().keys_refused())
        })
        .outcomes(&[
            "ok, no => alice 3 bob 0 forgotten 0 shut out 1",
            "no, ok => alice 0 bob 2 forgotten 0 shut out 1",
        ])
}

/// Alice is idle, so Bob may take her slot while she is about to use it.
pub fn an_idle_slot_is_reused_under_an_update(algorithm: &'static str) -> Model {
    let idle = |table: Keys| table.after(|table| table.at(5_000).decide(BOB, 0));
    Race::new(move || idle(with_alice(table(algorithm, "4/s", 2, ForgetLeast))))
        .thread(|table| take(table, ALICE, 1))
        .thread(|table| take(table, BOB, 2))
        .at_end(|table| audit(table))
        .outcomes(&["ok, ok => alice 3 bob 2 forgotten 0"])
}

/// Bob's first word equals the one that Alice is about to replace. Her call must not charge him.
pub fn a_slot_in_debt_is_reused_under_an_update() -> Model {
    Race::new(|| with_alice(table(FIXED, "4/s", 1, ForgetLeast)))
        .thread(|table| take(table, ALICE, 1))
        .thread(|table| take(table, BOB, 1))
        .at_end(|table| audit(table))
        .outcomes(&["ok, ok => alice 4 bob 3 forgotten 1", "ok, ok => alice 3 bob 4 forgotten 2"])
}

/// Alice loses her slot and gets it back while her word is read. Bob's must not pass for hers.
pub fn a_key_leaves_and_returns_under_a_read() -> Model {
    Race::new(|| with_alice(table(FIXED, "4/s", 1, ForgetLeast)))
        .thread(|table| table.of(ALICE).available())
        .action(|table| [take(table, BOB, 4), take(table, ALICE, 2)])
        .at_end(|table| audit(table))
        .outcomes(&[
            "3, done => alice 2 bob 4 forgotten 2",
            "4, done => alice 2 bob 4 forgotten 2",
            "2, done => alice 2 bob 4 forgotten 2",
        ])
}

/// Alice has used the first window. If she loses her slot in the second and the clock steps back,
/// her next call counts in the second.
pub fn a_forgotten_key_earns_no_time_twice() -> Model {
    // Three keys in debt fill her row, so that Bob takes her slot and leaves the fifth for her return.
    let crowd =
        |table: Keys, key| table.after(|table| table.at(1_000).decide(Target::of(KeyHash(key)), 1));
    let setup = move || {
        let table = (1..=3).fold(with_alice(table(FIXED, "1/s", 5, ForgetLeast)), crowd);
        table.at(1_500);
        table
    };
    Race::new(setup)
        .thread(|table| take(table.at(0), ALICE, 1))
        .thread(|table| take(table, BOB, 1))
        .at_end(|table| table.at(1_000).of(ALICE).available())
        .outcomes(&["no, ok => 1", "ok, ok => 0"])
}

/// Two slots, and never more than one key in debt beside the new one: it finds room, however long
/// its search stalls. A reservation searches by the general path, and the plain call by a short one.
pub fn a_stale_reading_shuts_no_key_out(reserves: bool) -> Model {
    const CAROL: Target = Target::of(KeyHash(0x4528_21e6_38d0_1376));
    let idle = |table: Keys| table.after(|table| table.at(2_000).decide(CAROL, 1));
    let setup = move || {
        let table = with_alice(table(TOKEN, "1/s", 2, RefuseNew));
        idle(table.after(|table| table.decide(CAROL, 1)))
    };
    Race::new(setup)
        .thread(move |table| match reserves {
            true => verdict(table.of(BOB).reserve(1, Nanos::ZERO)),
            false => take(table, BOB, 1),
        })
        .thread(|table| take(table.at(4_000), ALICE, 1))
        .at_end(|table| table.as_dyn().stats().keys_refused())
        .outcomes(&["ok, ok => 0"])
}

/// An insertion under the old rule must not land behind the walk.
pub fn set_policy_against_an_insert(algorithm: &'static str) -> Model {
    Race::new(|| table(algorithm, "2/s", 1, ForgetLeast))
        .thread(|table| take(table, ALICE, 1))
        .action(move |table| table.as_dyn().set_policy(policy(algorithm, "8/s")).unwrap())
        .at_end(|table| audit(table))
        .outcomes(&["ok, done => alice 7 bob 8 forgotten 0"])
}

/// The search meets a word of either generation, and the walk a slot that is changing hands.
pub fn set_policy_against_a_takeover() -> Model {
    Race::new(|| with_alice(table(TOKEN, "2/s", 1, ForgetLeast)))
        .thread(|table| take(table, BOB, 2))
        .action(|table| table.as_dyn().set_policy(policy(TOKEN, "8/s")).unwrap())
        .at_end(|table| audit(table))
        .outcomes(&["ok, done => alice 8 bob 6 forgotten 1"])
}

pub fn set_policy_against_an_update(algorithm: &'static str) -> Model {
    Race::new(|| with_alice(table(algorithm, "2/s", 1, ForgetLeast)))
        .thread(|table| take(table, ALICE, 2))
        .action(move |table| table.as_dyn().set_policy(policy(algorithm, "8/s")).unwrap())
        .at_end(|table| table.of(ALICE).available())
        .outcomes(&["ok, done => 5", "no, done => 7"])
}

/// The second change overwrites the rule that the insertion may have read.
pub fn two_changes_against_an_insert() -> Model {
    Race::new(|| table(FIXED, "2/s", 1, ForgetLeast))
        .thread(|table| take(table, ALICE, 1))
        .action(|table| {
            ["4/s", "8/s"].map(|rate| table.as_dyn().set_policy(policy(FIXED, rate)).unwrap())
        })
        .at_end(|table| table.of(ALICE).available())
        .outcomes(&["ok, done => 7"])
        .preemptions(1)
}

/// Wherever the pause finds Alice, in her slot or out of it, it holds.
pub fn a_pause_against_losing_the_slot(when_full: WhenFull) -> Model {
    Race::new(move || with_alice(table(FIXED, "4/s", 1, when_full)))
        .action(|table| table.of(ALICE).pause(Nanos(9_000_000_000)))
        .action(|table| take(table.at(1_000), BOB, 1))
        .at_end(|table| take(table.at(5_000), ALICE, 1))
        .outcomes(&["done, done => no"])
        .preemptions(1)
}

/// The other thread moves the clock and the word on, and at least 8 of 10 are there throughout.
pub fn a_batch_refuses_on_no_stale_reading() -> Model {
    type Hasher = std::hash::BuildHasherDefault<std::hash::DefaultHasher>;
    let builder =
        || crate::KeyedLimiter::<u8>::builder(policy(TOKEN, "10/s"), 1).hasher(Hasher::new());
    let setup = move || Timed::new(|clock| builder().clock(clock).build().unwrap());
    Race::new(move || setup().after(|table| table.try_acquire(&0)))
        .thread(|table| {
            let mut report = "";
            table.try_acquire_batch([(&0, 1)], |_, each| report = verdict(each));
            report
        })
        .thread(|table| verdict(table.at(5_000).try_acquire(&0)))
        .at_end(|table| table.stats().admitted())
        .outcomes(&["ok, ok => 3"])
        .preemptions(2)
}

/// One of Bob's calls finds the table full, and the other finds Alice's slot free. He has one unit.
pub fn sharing_against_getting_a_slot(algorithm: &'static str) -> Model {
    Race::new(move || with_alice(table(algorithm, "1/s", 1, Share)))
        .thread(|table| take(table, BOB, 1))
        .thread(|table| {
            table.of(ALICE).reset();
            take(table, BOB, 1)
        })
        .at_end(|table| table.of(BOB).available())
        .outcomes(&["ok, no => 0", "no, ok => 0"])
        .preemptions(2)
}

/// Bob's pause takes Alice's slot. Her use goes with her, wherever her call finds it.
pub fn losing_a_slot_against_a_call(algorithm: &'static str) -> Model {
    Race::new(move || with_alice(table(algorithm, "2/s", 1, Share)))
        .thread(|table| [take(table, ALICE, 1), take(table, ALICE, 1)].join(" "))
        .action(|table| table.of(BOB).pause(Nanos(9_000_000_000)))
        .at_end(|table| audit(table))
        .outcomes(&["ok no, done => alice 0 bob 0 forgotten 0"])
        .preemptions(1)
}

/// Alice and Bob have one place among the shared words, and blocks of their own. Paused keys have the slots.
fn sharing_from_two_blocks(rate: &str) -> Keys {
    let table = growing(FIXED, rate, 1, 2, Share);
    for key in [KeyHash(u64::MAX - 1), KeyHash(u64::MAX)] {
        table.of(Target::of(key)).pause(Nanos(9_000_000_000));
    }
    table
}

/// No lock keeps their charges apart, and neither may be lost.
pub fn two_keys_charge_one_shared_word() -> Model {
    Race::new(|| sharing_from_two_blocks("4/s"))
        .thread(|table| take(table, ALICE, 1))
        .thread(|table| take(table, BOB, 2))
        .at_end(|table| audit(table))
        .outcomes(&["ok, ok => alice 1 bob 1 forgotten 0"])
        .preemptions(2)
}

/// Alice has used the first window. If Bob overwrites her word in the second and the clock steps back, her
/// next call counts in the second.
pub fn an_overwritten_shared_word_earns_no_time_twice() -> Model {
    let setup = || {
        let table = sharing_from_two_blocks("2/s").after(|table| table.decide(ALICE, 2));
        table.at(1_500);
        table
    };
    Race::new(setup)
        .thread(|table| take(table.at(0), ALICE, 1))
        .thread(|table| take(table, BOB, 1))
        .at_end(|table| table.at(1_000).of(ALICE).available())
        .outcomes(&["no, no => 2", "no, ok => 1", "ok, ok => 0"])
        .preemptions(2)
}

/// A key that shares is charged under one rule or the other, and counts under the new one.
pub fn set_policy_against_sharing() -> Model {
    Race::new(|| with_alice(table(FIXED, "2/s", 1, Share)))
        .thread(|table| take(table, BOB, 2))
        .action(|table| table.as_dyn().set_policy(policy(FIXED, "8/s")).unwrap())
        .at_end(|table| audit(table))
        .outcomes(&["ok, done => alice 7 bob 6 forgotten 0"])
        .preemptions(1)
}

/// Bob starts from the shared words, and the slot that he takes must not land behind the walk.
pub fn set_policy_against_leaving_a_shared_word() -> Model {
    let setup = || {
        let table = with_alice(table(FIXED, "2/s", 1, Share)).after(|table| table.decide(BOB, 1));
        table.of(ALICE).reset();
        table
    };
    Race::new(setup)
        .thread(|table| take(table, BOB, 1))
        .action(|table| table.as_dyn().set_policy(policy(FIXED, "8/s")).unwrap())
        .at_end(|table| table.of(BOB).available())
        .outcomes(&["ok, done => 6"])
        .preemptions(2)
}

/// Alice's record is freed and filled with Bob's longer pause, while her refusal is read from it.
pub fn a_ready_refusal_is_refilled_under_a_read() -> Model {
    let pause =
        |table: &Table, key, seconds: u64| table.of(key).pause(Nanos(seconds * 1_000_000_000));
    let setup = move || {
        let table = with_alice(table(FIXED, "4/s", 2, Share));
        pause(&table, ALICE, 3);
        table
    };
    Race::new(setup)
        .thread(|table| format!("{:?}", table.decide(ALICE, 1).map_err(|it| it.wait.duration())))
        .action(move |table| {
            table.of(ALICE).reset();
            pause(table, BOB, 9);
        })
        .at_end(|table| table.of(BOB).available())
        .outcomes(&["Err(3s), done => 0", "Ok(()), done => 0"])
        .preemptions(2)
}

/// Alice's swap loses to Bob's taking her slot. Her next try must not go by the word that it found.
pub fn a_lost_race_follows_no_strangers_word() -> Model {
    Race::new(|| with_alice(table(TOKEN, "4/s", 1, ForgetLeast)))
        .thread(|table| take(table, ALICE, 1))
        .thread(|table| take(table, BOB, 1))
        .at_end(|table| audit(table))
        .outcomes(&["ok, ok => alice 4 bob 3 forgotten 1", "ok, ok => alice 3 bob 4 forgotten 2"])
        .preemptions(2)
}

/// Alice's swap may find Bob's word, and she may be back in the slot before she looks at its owner.
pub fn a_lost_race_refuses_on_no_strangers_word() -> Model {
    Race::new(|| with_alice(table(TOKEN, "4/s", 1, ForgetLeast)))
        .thread(|table| take(table, ALICE, 1))
        .action(|table| [take(table, BOB, 1), take(table, ALICE, 1)])
        .at_end(|table| table.of(ALICE).available())
        .outcomes(&["ok, done => 2", "ok, done => 3"])
}
