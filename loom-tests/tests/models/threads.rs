//! Threads' numbers, and the shards that go with them.

use loom_tests::{Model, Race};

use super::{TOKEN, leased, left, singles, verdict};
use crate::{
    answer::Counted,
    base::{ThreadNumbers, threads::numbers},
    engine::shards::Shard,
};

/// Each thread counts once under its number, and gives that back. No count is lost.
pub fn numbers_are_handed_on() -> Model {
    let count = |shared: &(ThreadNumbers, [Shard; 3])| {
        let number = shared.0.take_any().unwrap();
        shared.1[number].count(Counted::Refused);
        shared.0.give_back(number);
    };
    Race::new(Default::default)
        .action(count)
        .action(count)
        .at_end(|shared| crate::engine::shards::merge(shared.1.iter()).refused())
        .outcomes(&["done, done => 2"])
}

/// The first thread spends one of its two units and ends. The second gets the other only if it can
/// be sure of that spend.
pub fn an_ended_threads_lease_is_settled_exactly() -> Model {
    Race::new(|| leased(TOKEN, 1))
        .thread(|limiter| {
            let passed = singles(limiter, 1);
            numbers().give_back(1);
            passed
        })
        .thread(|limiter| verdict(limiter.try_acquire_n(798)))
        .at_end(|limiter| format!("{} admitted {} left", limiter.stats().admitted(), left(limiter)))
        .outcomes(&["1, ok => 3 admitted 0 left", "1, no => 2 admitted 798 left"])
        .preemptions(2)
}

/// A new thread takes the ended one's number, and spends on, while another is settling for it.
pub fn a_number_is_taken_under_a_settlement() -> Model {
    let ended = || {
        let limiter = leased(TOKEN, 2);
        numbers().give_back(1);
        limiter
    };
    Race::new(ended)
        .thread(|limiter| {
            loom_tests::threads::set_number(numbers().take_any().unwrap());
            singles(limiter, 1)
        })
        .action(|limiter| limiter.refund(0))
        .at_end(|limiter| {
            format!("{} admitted {} available", limiter.stats().admitted(), limiter.available())
        })
        .outcomes(&["1, done => 3 admitted 797 available"])
        .preemptions(1)
}
