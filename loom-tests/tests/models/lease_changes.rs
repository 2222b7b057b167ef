//! Leases together with all else that a record holds. The limit is 800 and a lease is 2 units.

use std::time::Duration;

use loom_tests::{Model, Race};

use super::{FIXED, SLIDING, TOKEN, leased, left, policy, sharded, singles, verdict};
use crate::{Clock, Policy};

/// A refund and a grant together bring the use back to what the large request has seen.
pub fn refund_and_grant_against_decide(algorithm: &'static str) -> Model {
    Race::new(|| {
        sharded(algorithm).after(|limiter| limiter.charge(2).is_zero().then_some(()).ok_or(()))
    })
    .thread(|limiter| {
        limiter.refund(1);
        singles(limiter, 2)
    })
    .thread(|limiter| verdict(limiter.try_acquire_n(798)))
    .at_end(left)
    .outcomes(&["2, no => 797", "1, ok => 0"])
    .preemptions(1)
}

/// A lease that is on its way must not begin after the charge has taken its room.
pub fn charge_against_grant(algorithm: &'static str) -> Model {
    Race::new(|| sharded(algorithm))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .action(|limiter| limiter.charge(800))
        .at_end(|limiter| verdict(limiter.try_acquire()))
        .outcomes(&["ok, done => no", "no, done => no"])
        .preemptions(2)
}

/// No lease outlives a pause, wherever its grant or its renewal has got to.
pub fn pause_against_a_lease(calls: usize) -> Model {
    let outcomes = ["ok, done => no", "no, done => no"];
    Race::new(move || leased(TOKEN, calls))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .action(|limiter| limiter.pause(Duration::from_secs(1)))
        .at_end(|limiter| verdict(limiter.try_acquire()))
        .outcomes(&outcomes)
        .preemptions(2)
}

/// The other thread moves the clock when its pause or its change has returned. A call that comes
/// after that is refused.
pub fn a_stop_has_arrived_when_it_returns(closes: bool) -> Model {
    Race::new(|| sharded(TOKEN))
        .thread(|limiter| {
            let mut shard = limiter.private_shard();
            let _ = shard.try_acquire();
            // A write, because loom can miss a race with a thread that only reads.
            limiter.clock.advance(Duration::ZERO);
            if limiter.clock.now_nanos() > 0 { verdict(shard.try_acquire()) } else { "early" }
        })
        .action(move |limiter| {
            match closes {
                true => limiter.set_policy(Policy::closed()).unwrap(),
                false => limiter.pause(Duration::from_secs(1)),
            }
            limiter.at(1);
        })
        .at_end(|limiter| limiter.available())
        .outcomes(&["early, done => 0", "no, done => 0"])
        .preemptions(1)
}

/// Two spends of the first window are charged in the second, or not yet. Either way the refund must
/// leave them: 3 less a unit weigh on the window, and so does the new call unless it came first.
pub fn refund_against_a_late_charge() -> Model {
    Race::new(|| leased(SLIDING, 3).after(|limiter| limiter.at(1_000).try_acquire_n(0)))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .action(|limiter| limiter.refund(9))
        .at_end(left)
        .outcomes(&["ok, done => 797", "ok, done => 798"])
        .preemptions(1)
}

/// No lease outlives `closed`, and just what was spent is still owed when the limit comes back.
pub fn closing_against_grant_and_spend(algorithm: &'static str) -> Model {
    Race::new(|| sharded(algorithm))
        .thread(|limiter| singles(limiter, 2))
        .action(|limiter| limiter.set_policy(Policy::closed()).unwrap())
        .at_end(move |limiter| {
            let closed = verdict(limiter.try_acquire());
            limiter.set_policy(policy(algorithm, "800/s")).unwrap();
            format!("{closed} {}", limiter.available())
        })
        .outcomes(&["0, done => no 800", "1, done => no 799", "2, done => no 798"])
        .preemptions(1)
}

/// Use above a lowered limit ends with its window, also if it was spent from a lease, and no lease of
/// the old size is left to refuse a cost that fits.
pub fn lowering_against_grant_and_spend() -> Model {
    Race::new(|| sharded(FIXED))
        .thread(|limiter| singles(limiter, 2))
        .action(|limiter| limiter.set_policy(policy(FIXED, "1/s")).unwrap())
        .at_end(|limiter| limiter.at(1_000).check(0).remaining())
        .outcomes(&["1, done => 1", "2, done => 1"])
        .preemptions(1)
}

/// The old lease's spends count once, under whichever rule they are charged.
pub fn raising_against_renew(algorithm: &'static str) -> Model {
    Race::new(|| leased(algorithm, 3))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .action(move |limiter| limiter.set_policy(policy(algorithm, "1600/s")).unwrap())
        .at_end(left)
        .outcomes(&["ok, done => 1596"])
        .preemptions(1)
}
