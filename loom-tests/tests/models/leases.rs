//! Grant, spend, renew, settle and revoke. The limit is 800 and a lease is 2 units.

use std::{mem, time::Duration};

use loom_tests::{Model, Race};

use super::{Sharded, TOKEN, Timed, busy, leased, left, policy, sharded, singles, verdict};
use crate::{Clock, Limiter, ManualClock, ShardedLimiter};

/// The counts, then all that can still be taken. No unit may be found, and only revoking loses one.
fn audit(limiter: &Sharded) -> String {
    let stats = limiter.stats();
    format!("{} admitted {} refused {} left", stats.admitted(), stats.refused(), left(limiter))
}

/// The large request fits beside the first call, and beside a lease only if that is revoked unspent.
pub fn grant_against_decide(algorithm: &'static str) -> Model {
    Race::new(|| sharded(algorithm))
        .thread(|limiter| singles(limiter, 2))
        .thread(|limiter| verdict(limiter.try_acquire_n(798)))
        .at_end(audit)
        .outcomes(&[
            "2, ok => 3 admitted 0 refused 0 left",
            "2, no => 2 admitted 1 refused 798 left",
        ])
        .preemptions(2)
}

/// A renewal charges the old lease and holds the next in one swap, so the units always count once.
pub fn renew_against_decide(algorithm: &'static str) -> Model {
    Race::new(|| leased(algorithm, 3))
        .thread(|limiter| singles(limiter, 2))
        .thread(|limiter| verdict(limiter.try_acquire_n(795)))
        .at_end(audit)
        .outcomes(&["2, ok => 6 admitted 0 refused 0 left"])
        .preemptions(2)
}

/// The cost can never fit beside the lease. Revoking charges all that may have been spent.
pub fn spend_against_revoking(algorithm: &'static str) -> Model {
    Race::new(|| leased(algorithm, 1))
        .thread(|limiter| singles(limiter, 1))
        .thread(|limiter| verdict(limiter.try_acquire_n(799)))
        .at_end(audit)
        .outcomes(&[
            "1, no => 2 admitted 1 refused 797 left",
            "1, no => 2 admitted 1 refused 796 left",
        ])
        .preemptions(2)
}

/// Its owner and another thread both want to end a lease that is used up and old. One of them charges it.
pub fn settle_against_revoking(algorithm: &'static str) -> Model {
    Race::new(|| leased(algorithm, 3).after(|limiter| limiter.at(5_000).try_acquire_n(0)))
        .thread(|limiter| singles(limiter, 1))
        .thread(|limiter| verdict(limiter.try_acquire_n(798)))
        .at_end(|limiter| limiter.available())
        .outcomes(&["1, no => 797", "0, ok => 0"])
        .preemptions(1)
}

/// The owner is busy, and so it gets another lease. The other thread may come so late that it revokes that
/// one, which wastes a unit.
pub fn renew_against_revoking(algorithm: &'static str) -> Model {
    Race::new(|| leased(algorithm, 3))
        .thread(|limiter| singles(limiter, 1))
        .thread(|limiter| verdict(limiter.try_acquire_n(799)))
        .at_end(|limiter| limiter.available())
        .outcomes(&["1, no => 796", "1, no => 795"])
        .preemptions(1)
}

/// A clock that orders all who read or move it, as real time does: a lease that was revoked at 0 s is
/// seen to be at 5 s. Loom would let a plain load miss that for ever.
struct Ordering(ManualClock);

impl Clock for Ordering {
    fn now_nanos(&self) -> u64 {
        self.0.advance(Duration::ZERO);
        self.0.now_nanos()
    }
}

/// Spends at 5 s from a lease of 0 s count at 5 s, however early the other thread began.
pub fn revoking_against_a_late_spend(algorithm: &'static str) -> Model {
    let builder = move || ShardedLimiter::builder(policy(algorithm, "800/s")).shards(2).slack(8);
    let setup = move || busy(Timed::new(|clock| builder().clock(Ordering(clock)).build()));
    Race::new(move || setup().after(|limiter| limiter.try_acquire()))
        .thread(|limiter| {
            limiter.clock.advance(Duration::from_secs(5));
            verdict(limiter.try_acquire_n(2))
        })
        .thread(|limiter| verdict(limiter.try_acquire_n(799)))
        .at_end(|limiter| limiter.available())
        // Never more than 798. A revoked lease of 4 is charged whole.
        .outcomes(&["ok, no => 798", "ok, no => 796"])
        .preemptions(1)
}

/// Both threads want the one lease that there is room for.
pub fn two_grants(algorithm: &'static str) -> Model {
    Race::new(|| sharded(algorithm))
        .thread(|limiter| singles(limiter, 2))
        .thread(|limiter| singles(limiter, 2))
        .at_end(audit)
        .outcomes(&["2, 2 => 4 admitted 0 refused 796 left"])
        .preemptions(1)
}

/// A private shard that is dropped gives back what it has not spent. One that goes idle keeps it.
pub fn a_private_shard_against_decide(goes_idle: bool) -> Model {
    let outcomes = match goes_idle {
        true => ["2, ok => 3 admitted 0 refused 0 left", "2, no => 2 admitted 1 refused 797 left"],
        false => ["2, ok => 3 admitted 0 refused 0 left", "2, no => 2 admitted 1 refused 798 left"],
    };
    Race::new(|| sharded(TOKEN))
        .thread(move |limiter| {
            let mut shard = limiter.private_shard();
            let passed = (0..2).filter(|_| shard.try_acquire().is_ok()).count();
            if goes_idle {
                mem::forget(shard);
            }
            passed
        })
        .thread(|limiter| verdict(limiter.try_acquire_n(798)))
        .at_end(audit)
        .outcomes(&outcomes)
        .preemptions(1)
}

/// The 65th admission makes a `Limiter` hot, so both threads may allocate its shards. The one that goes on
/// gets a lease.
pub fn a_limiter_gets_hot_under_two_threads() -> Model {
    let builder = || Limiter::builder(policy(TOKEN, "800/s")).slack(8);
    let warm = move || {
        let limiter = Timed::new(|clock| builder().clock(clock).build());
        limiter.after(|limiter| (0..64).try_for_each(|_| limiter.try_acquire()))
    };
    Race::new(warm)
        .thread(|limiter| verdict((0..5).try_for_each(|_| limiter.try_acquire())))
        .thread(|limiter| verdict(limiter.try_acquire()))
        .at_end(|limiter| {
            loom_tests::threads::set_number(3);
            let beside_the_lease = limiter.check(0).remaining();
            format!("{} available, {beside_the_lease} beside the lease", limiter.available())
        })
        .outcomes(&[
            "ok, ok => 730 available, 728 beside the lease",
            "ok, ok => 730 available, 729 beside the lease",
            "ok, ok => 730 available, 730 beside the lease",
        ])
        .preemptions(1)
}
