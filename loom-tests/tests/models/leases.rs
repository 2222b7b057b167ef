//! Grant, spend, renew, recall and settle. The limit is 800 and a lease is 2 units.

use std::time::Duration;

use loom_tests::{Model, Race, cpu};

use super::{Sharded, TOKEN, leased, sharded, singles, verdict};

/// The counts, then all that can still be taken. No unit may be lost or found.
fn audit(limiter: &Sharded) -> String {
    let stats = limiter.stats();
    let left = limiter.try_acquire_up_to(u64::MAX);
    format!("{} admitted {} refused {left} left", stats.admitted(), stats.refused())
}

/// The large request fits beside the granting call, but not beside a spend from its lease.
pub fn grant_against_decide(algorithm: &'static str) -> Model {
    Race::new(|| sharded(algorithm))
        .thread(|limiter| singles(limiter, 2))
        .thread(|limiter| verdict(limiter.try_acquire_n(799)))
        .at_rest(audit)
        .outcomes(&[
            "2, no => 2 admitted 1 refused 798 left",
            "1, ok => 2 admitted 1 refused 0 left",
        ])
}

pub fn spend_against_recall(algorithm: &'static str) -> Model {
    Race::new(|| leased(algorithm, 1))
        .thread(|limiter| singles(limiter, 2))
        .thread(|limiter| verdict(limiter.try_acquire_n(798)))
        .at_rest(audit)
        .outcomes(&[
            "2, no => 3 admitted 1 refused 797 left",
            "1, ok => 3 admitted 1 refused 0 left",
        ])
}

/// Both recall. While one settles, the other must find the spends in the hold or in the word.
pub fn settle_against_decide(algorithm: &'static str) -> Model {
    Race::new(|| leased(algorithm, 3))
        .thread(|limiter| verdict(limiter.try_acquire_n(800)))
        .thread(|limiter| verdict(limiter.try_acquire_n(798)))
        .at_rest(audit)
        .outcomes(&["no, no => 3 admitted 2 refused 797 left"])
}

/// Spends at 5 s from a lease of 0 s count at 5 s, however early their recall began.
pub fn settle_against_a_late_spend(algorithm: &'static str) -> Model {
    Race::new(|| leased(algorithm, 1))
        .thread(|limiter| singles(limiter.at(5_000), 2))
        .thread(|limiter| verdict(limiter.try_acquire_n(800)))
        .at_rest(audit)
        .outcomes(&[
            "2, no => 3 admitted 1 refused 798 left",
            "0, ok => 2 admitted 2 refused 0 left",
        ])
        .preemptions(2)
}

pub fn renew_against_recall(algorithm: &'static str) -> Model {
    Race::new(|| leased(algorithm, 3))
        .thread(|limiter| singles(limiter, 2))
        .thread(|limiter| verdict(limiter.try_acquire_n(796)))
        .at_rest(audit)
        .outcomes(&[
            "2, no => 5 admitted 1 refused 795 left",
            "1, ok => 5 admitted 1 refused 0 left",
        ])
}

/// Both kinds of spend, and a renewal, on one shard.
pub fn two_threads_share_a_shard(algorithm: &'static str) -> Model {
    Race::new(|| leased(algorithm, 1))
        .thread(|limiter| singles(limiter, 2))
        .thread(|limiter| {
            cpu::pin(0);
            verdict(limiter.try_acquire_n(2).and(limiter.try_acquire()))
        })
        .at_rest(audit)
        .outcomes(&["2, ok => 5 admitted 0 refused 794 left"])
}

/// As on a `Limiter`. A cost of 2 fetches no lease, so both threads race on the word.
pub fn a_stale_reading_delays_no_reservation() -> Model {
    Race::new(|| sharded(TOKEN))
        .thread(|limiter| format!("{:?}", limiter.reserve(2, Duration::MAX).unwrap().delay()))
        .thread(|limiter| verdict(limiter.try_acquire_n(2).and(limiter.at(5_000).try_acquire_n(2))))
        .at_rest(|limiter| limiter.stats().delayed())
        .outcomes(&["0ns, ok => 0"])
        .preemptions(4)
}

/// Wherever one thread stalls, the other is not refused a cost that leaves the slack free.
pub fn a_stalled_grant_costs_no_more_than_the_slack(algorithm: &'static str) -> Model {
    Race::new(|| sharded(algorithm))
        .thread(|limiter| singles(limiter, 4))
        .thread(|limiter| verdict(limiter.try_acquire().and(limiter.try_acquire_n(787))))
        .at_rest(audit)
        .outcomes(&["4, ok => 6 admitted 0 refused 8 left"])
}
