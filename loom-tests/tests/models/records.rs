//! Records, whose buffers are freed and refilled under their readers.

use loom_tests::{Model, Race};

use super::{
    FIXED, ROLLING, UTC, exact,
    keys::{ALICE, BOB, table, take},
    policy, verdict,
};
use crate::WhenFull::ForgetLeast;

/// Alice's old buffer becomes Bob's while she is being read. His log must not pass for hers.
pub fn a_buffer_is_refilled_under_a_read() -> Model {
    Race::new(|| table(ROLLING, "4/s", 2, ForgetLeast).after(|table| table.decide(ALICE, 1)))
        .thread(|table| table.of(ALICE).available())
        .action(|table| [take(table, ALICE, 1), take(table, BOB, 4)])
        .at_end(|table| table.of(BOB).available())
        .outcomes(&["3, done => 0", "2, done => 0"])
}

/// Alice's buffer becomes Bob's during her call, which his full log must not refuse.
pub fn a_log_is_refilled_under_a_call() -> Model {
    Race::new(|| table(ROLLING, "4/s", 2, ForgetLeast).after(|table| table.decide(ALICE, 1)))
        .thread(|table| take(table, ALICE, 1))
        .action(|table| [take(table, ALICE, 1), take(table, BOB, 4)])
        .at_end(|table| table.of(ALICE).available())
        .outcomes(&["ok, done => 1"])
        .preemptions(2)
}

/// Two writes bring the first buffer back. A stalled writer must not take it for the one it read.
pub fn a_buffer_returns_under_a_write() -> Model {
    Race::new(|| exact(ROLLING, "3/s").after(|limiter| limiter.try_acquire()))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .thread(|limiter| (0..2).filter(|_| limiter.try_acquire().is_ok()).count())
        .at_end(|limiter| limiter.available())
        .outcomes(&["ok, 1 => 0", "no, 2 => 0"])
}

/// Neither thread has a shard to keep a spare in, so they meet on the stack of free buffers.
pub fn no_buffer_is_given_to_two_writers() -> Model {
    let setup = || {
        let table = table(ROLLING, "4/s", 4, ForgetLeast);
        assert_eq!([take(&table, ALICE, 1), take(&table, BOB, 1)], ["ok"; 2]);
        [ALICE, BOB].iter().for_each(|target| table.of(*target).reset());
        table
    };
    let twice = |number, target, cost| {
        move |table: &super::keys::Keys| {
            loom_tests::threads::set_number(number);
            [take(table, target, cost), take(table, target, cost)].join(" ")
        }
    };
    Race::new(setup)
        .thread(twice(100, ALICE, 1))
        .thread(twice(101, BOB, 2))
        .at_end(|table| [ALICE, BOB].map(|key| table.of(key).available().to_string()).join(" "))
        .outcomes(&["ok ok, ok ok => 2 0"])
        .preemptions(2)
}

/// A change moves the log to a buffer of the other size.
pub fn a_change_against_a_write() -> Model {
    Race::new(|| exact(ROLLING, "2/s").after(|limiter| limiter.try_acquire()))
        .thread(|limiter| verdict(limiter.try_acquire_n(2)))
        .action(|limiter| limiter.set_policy(policy(ROLLING, "64/s")).unwrap())
        .at_end(|limiter| limiter.available())
        .outcomes(&["ok, done => 61", "no, done => 63"])
        .preemptions(2)
}

/// One thread writes in the second window while the wall clock steps back under another, which
/// must then find room in that window.
pub fn the_newest_wall_window_is_seen_with_its_word() -> Model {
    Race::new(|| exact(UTC, "2/s"))
        .thread(|limiter| verdict(limiter.at(1_000).try_acquire()))
        .thread(|limiter| verdict(limiter.at(0).try_acquire()))
        .at_end(|limiter| limiter.at(2_000).available())
        .outcomes(&["ok, ok => 2"])
}

/// The first pause allocates the records, and turns a plain word into one under a decider.
pub fn a_pause_against_a_plain_call() -> Model {
    Race::new(|| exact(FIXED, "4/min"))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .action(|limiter| limiter.pause(std::time::Duration::from_secs(1)))
        .at_end(|limiter| format!("{} {}", limiter.available(), limiter.at(1_000).available()))
        .outcomes(&["ok, done => 0 3", "no, done => 0 4"])
}

/// Both find that the pause has ended, and one of them frees its record.
pub fn a_record_becomes_a_plain_word() -> Model {
    let paused = || {
        let limiter = exact(FIXED, "4/min");
        limiter.pause(std::time::Duration::from_secs(1));
        limiter.at(1_000);
        limiter
    };
    Race::new(paused)
        .thread(|limiter| verdict(limiter.try_acquire_n(3)))
        .thread(|limiter| verdict(limiter.try_acquire_n(2)))
        .at_end(|limiter| limiter.available())
        .outcomes(&["ok, no => 1", "no, ok => 2"])
}

/// The use under the wrong date moves to the present window once, whichever thread puts the date right.
pub fn two_threads_put_a_wrong_date_right() -> Model {
    Race::new(|| {
        exact(UTC, "2/s")
            .after(|limiter| limiter.at(100_000).try_acquire())
            .after(|limiter| limiter.at(1_000).try_acquire_n(0))
    })
    .thread(|limiter| verdict(limiter.try_acquire()))
    .thread(|limiter| verdict(limiter.try_acquire()))
    .at_end(|limiter| {
        let left = limiter.available();
        let later = [2_000, 1_999, 1_999].map(|at| verdict(limiter.at(at).try_acquire()));
        format!("{left} {}", later.join(" "))
    })
    .outcomes(&["ok, no => 0 ok ok no", "no, ok => 0 ok ok no"])
    .preemptions(2)
}
