//! A number for each key, in a table of one or two slots.

use loom_tests::{Model, Race};

use super::keys::shape;
use crate::table::{KeyHash, Values};

const ALICE: KeyHash = KeyHash(2);
const BOB: KeyHash = KeyHash(5);

/// Returns the value that the key had before.
fn add(values: &Values, key: KeyHash, more: u64) -> u64 {
    values.update(key, |value| value + more)
}

fn audit(values: &Values) -> String {
    format!("alice {} bob {}", add(values, ALICE, 0), add(values, BOB, 0))
}

pub fn two_threads_insert_one_key() -> Model {
    Race::new(|| Values::new(shape(2, 1)).unwrap())
        .thread(|values| add(values, ALICE, 1))
        .thread(|values| add(values, ALICE, 2))
        .at_end(audit)
        .outcomes(&["0, 1 => alice 3 bob 0", "2, 0 => alice 3 bob 0"])
}

/// Bob's first value equals the one that Alice is about to replace.
pub fn a_slot_is_reused_under_an_update() -> Model {
    let setup = || {
        let values = Values::new(shape(1, 1)).unwrap();
        add(&values, ALICE, 1);
        values
    };
    Race::new(setup)
        .thread(|values| add(values, ALICE, 5))
        .thread(|values| add(values, BOB, 1))
        .at_end(audit)
        .outcomes(&["1, 0 => alice 0 bob 1", "0, 0 => alice 5 bob 0"])
}

/// Alice finds the block full and splits it, which moves Bob under his own update.
pub fn a_move_against_an_update() -> Model {
    let setup = || {
        let values = Values::new(shape(1, 2)).unwrap();
        add(&values, BOB, 1);
        values
    };
    Race::new(setup)
        .thread(|values| add(values, ALICE, 5))
        .thread(|values| add(values, BOB, 2))
        .at_end(audit)
        .outcomes(&["0, 1 => alice 5 bob 3"])
        .preemptions(2)
}
