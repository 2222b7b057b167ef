//! Litmus tests of the stand-in's `store`.
//!
//! Each race also runs with the simpler store that gets it wrong, which shows that the race can tell
//! the two apart.

use loom_tests::{
    Model, Race,
    sync::{
        AtomicU64,
        Ordering::{self, Acquire, Relaxed, Release},
        atomic, fence,
    },
};

/// One way to carry out a store.
type Store = fn(&AtomicU64, u64, Ordering);

const STAND_IN: Store = AtomicU64::store;
const PLAIN_LOOM_STORE: Store =
    |atomic, value, order| atomic::AtomicU64::store(atomic, value, order);
const SWAP: Store = |atomic, value, order| _ = atomic.swap(value, order);

/// One thread adds 1 and reports what it found, while the other stores 10.
fn an_addition_against_a_store(store: Store) -> Model {
    Race::new(AtomicU64::default)
        .thread(|number| number.fetch_add(1, Relaxed))
        .action(move |number| store(number, 10, Relaxed))
        .at_end(|number| number.load(Relaxed))
        .outcomes(&["0, done => 10", "10, done => 11"])
}

#[test]
fn a_store_is_ordered_after_a_racing_read_modify_write() {
    an_addition_against_a_store(STAND_IN).check();
}

#[test]
fn a_plain_loom_store_is_lost_behind_a_racing_read_modify_write() {
    an_addition_against_a_store(PLAIN_LOOM_STORE).fails_with("0, done => 1");
}

/// Data, and the flag that publishes it.
#[derive(Default)]
struct Message {
    data: AtomicU64,
    flag: AtomicU64,
}

impl Message {
    /// Writes the data, and releases it by setting the flag to 1.
    fn publish(&self) {
        self.data.store(1, Relaxed);
        self.flag.store(1, Release);
    }

    /// Acquires the flag, and reports the data if the flag is 2.
    fn read_if_flag_is_2(&self) -> &'static str {
        if self.flag.load(Acquire) != 2 {
            return "early";
        }
        if self.data.load(Relaxed) == 1 { "fresh" } else { "stale" }
    }
}

/// One thread publishes the data and then overwrites the flag, while the other reads both.
fn a_reader_of_an_overwritten_flag(store: Store, order: Ordering) -> Model {
    Race::new(Message::default)
        .action(move |message| {
            message.publish();
            store(&message.flag, 2, order);
        })
        .thread(Message::read_if_flag_is_2)
        .at_end(|message| message.flag.load(Relaxed))
}

const SYNCHRONISED: &[&str] = &["done, early => 2", "done, fresh => 2"];
const UNSYNCHRONISED: &[&str] = &["done, early => 2", "done, fresh => 2", "done, stale => 2"];

#[test]
fn a_relaxed_store_ends_a_release_sequence() {
    a_reader_of_an_overwritten_flag(STAND_IN, Relaxed).outcomes(UNSYNCHRONISED).check();
}

#[test]
fn a_relaxed_swap_continues_a_release_sequence() {
    a_reader_of_an_overwritten_flag(SWAP, Relaxed).outcomes(SYNCHRONISED).check();
}

#[test]
fn a_release_store_publishes_what_came_before_it() {
    a_reader_of_an_overwritten_flag(STAND_IN, Release).outcomes(SYNCHRONISED).check();
}

/// One thread publishes the data. The other overwrites the flag, calls `then`, and reports the data.
/// The flag ends as 2 if that store came second.
fn a_writer_that_overwrites_the_flag(then: fn()) -> Model {
    Race::new(Message::default)
        .action(Message::publish)
        .thread(move |message| {
            message.flag.store(2, Release);
            then();
            message.data.load(Relaxed)
        })
        .at_end(|message| message.flag.load(Relaxed))
}

#[test]
fn a_store_acquires_nothing_from_the_write_that_it_overwrites() {
    a_writer_that_overwrites_the_flag(|| {})
        .outcomes(&["done, 0 => 1", "done, 1 => 1", "done, 0 => 2", "done, 1 => 2"])
        .check();
}

/// This is the stand-in's known limit. A real store would allow `done, 0 => 2` here too.
#[test]
fn an_acquire_fence_after_a_store_synchronises_with_the_overwritten_write() {
    a_writer_that_overwrites_the_flag(|| fence(Acquire))
        .outcomes(&["done, 0 => 1", "done, 1 => 1", "done, 1 => 2"])
        .check();
}
