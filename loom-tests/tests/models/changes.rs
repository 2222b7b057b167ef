//! `set_policy` against decisions on a `Limiter`: the two sides and the masks.

use loom_tests::{Model, Race};

use super::{FIXED, TOKEN, Timed, policy, verdict};
use crate::{Limiter, ManualClock, Policy, base::Nanos};

/// A limiter that has allocated what a change needs. `records.rs` has a race with that allocation.
fn exact(algorithm: &str, rate: &str) -> Timed<Limiter<ManualClock>> {
    let limiter = super::exact(algorithm, rate);
    limiter.policy();
    limiter
}

/// The word is 1 under both limits. A thread that stalls across the change must not store its 2,
/// which under the new limit would reach into the next window.
pub fn a_stalled_acquire_fails_after_a_change() -> Model {
    Race::new(|| exact(FIXED, "2/s").after(|limiter| limiter.try_acquire()))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .action(|limiter| limiter.set_policy(policy(FIXED, "1/s")).unwrap())
        .at_end(|limiter| limiter.at(1_000).available())
        .outcomes(&["ok, done => 1", "no, done => 1"])
        .preemptions(2)
}

/// The change overwrites the rule that the first thread may be reading.
pub fn a_decision_sees_one_whole_rule(algorithm: &'static str) -> Model {
    Race::new(|| exact(algorithm, "2/s").after(|limiter| limiter.try_acquire()))
        .thread(|limiter| {
            let decision = limiter.check(0);
            format!("{} of {}", decision.remaining(), decision.limit())
        })
        .action(move |limiter| limiter.set_policy(policy(algorithm, "8/s")).unwrap())
        .at_end(|limiter| limiter.available())
        .outcomes(&["1 of 2, done => 7", "7 of 8, done => 7"])
        .preemptions(2)
}

/// Use is carried across `closed`, whichever side of it the call falls on.
pub fn closing_and_reopening_keeps_what_was_used(algorithm: &'static str) -> Model {
    Race::new(|| exact(algorithm, "4/s").after(|limiter| limiter.try_acquire()))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .action(|limiter| limiter.set_policy(Policy::closed()).unwrap())
        .at_end(move |limiter| {
            limiter.set_policy(policy(algorithm, "8/s")).unwrap();
            limiter.available()
        })
        .outcomes(&["ok, done => 6", "no, done => 7"])
        .preemptions(1)
}

pub fn racing_changes_leave_one_policy(algorithm: &'static str) -> Model {
    let change = move |rate| policy(algorithm, rate);
    Race::new(|| exact(algorithm, "2/s").after(|limiter| limiter.try_acquire()))
        .thread(move |limiter| verdict(limiter.set_policy(change("4/s"))))
        .thread(move |limiter| verdict(limiter.set_policy(change("8/s"))))
        .at_end(|limiter| format!("{} of {}", limiter.available(), limiter.policy().limit()))
        .outcomes(&["ok, ok => 3 of 4", "ok, ok => 7 of 8"])
}

/// A unit is taken at 5 s and the clock steps back, while the rate changes. At 5 s it is still owed.
pub fn a_change_goes_by_the_latest_time() -> Model {
    Race::new(|| exact(super::TOKEN, "2/s"))
        .thread(|limiter| {
            let taken = verdict(limiter.at(5_000).try_acquire());
            limiter.at(0);
            taken
        })
        .action(|limiter| limiter.set_policy(policy(super::TOKEN, "8/s")).unwrap())
        .at_end(|limiter| limiter.at(5_000).available())
        .outcomes(&["ok, done => 7"])
        .preemptions(2)
}

/// A bucket resumes with one unit, under whichever rule the pause meets.
pub fn pause_against_a_change() -> Model {
    Race::new(|| exact(super::TOKEN, "2/s"))
        .action(|limiter| limiter.pause(std::time::Duration::from_secs(1)))
        .action(|limiter| limiter.set_policy(policy(super::TOKEN, "8/s")).unwrap())
        .at_end(|limiter| {
            format!("{} {}", limiter.at(999).available(), limiter.at(1_000).available())
        })
        .outcomes(&["done, done => 0 1"])
        .preemptions(2)
}

/// The new edges are at 0.7 s and 1.7 s. Whichever edges the call goes by, its use stays counted.
pub fn moving_edges_against_a_call(algorithm: &'static str) -> Model {
    let move_edges = |limiter: &Timed<Limiter<ManualClock>>| {
        limiter.store.as_dyn().move_edges(Nanos(300_000_000), Nanos(1_000_000_000));
    };
    Race::new(move || exact(algorithm, "2/s").after(|limiter| limiter.at(1_800).try_acquire_n(0)))
        .thread(|limiter| verdict(limiter.try_acquire_n(2)))
        .action(move_edges)
        .at_end(|limiter| limiter.at(1_900).available())
        .outcomes(&["ok, done => 0"])
        .preemptions(2)
}

/// A bucket's plain call tries again with the word that its lost swap has found. After a change, that
/// word goes by another rule.
pub fn a_lost_race_follows_no_other_rule() -> Model {
    Race::new(|| exact(TOKEN, "2/s").after(|limiter| limiter.try_acquire()))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .action(|limiter| limiter.set_policy(policy(TOKEN, "8/s")).unwrap())
        .at_end(|limiter| limiter.available())
        .outcomes(&["ok, done => 6"])
        .preemptions(2)
}
