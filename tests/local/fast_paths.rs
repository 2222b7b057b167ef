//! Private shards, shards under overload, batches and the cached clock keep the same promises.

use std::{mem, sync::Arc, thread};

use proptest::{collection::vec, prelude::*};
use tickgate::{CachedClock, Clock, KeyedLimiter, Limiter, WhenFull};

use crate::{
    support::{
        model::{Kind, Model},
        random::{costs, kinds, pauses, seeded, spec_of, specs_within},
    },
    *,
};

const LEASING: [&str; 3] = ["token-bucket", "fixed-window", "sliding-window"];

/// On two shards, a lease grows to a 400th of the limit.
fn sharded(text: &str) -> (ShardedLimiter<ManualClock>, ManualClock) {
    let clock = ManualClock::new();
    (ShardedLimiter::builder(policy(text)).shards(2).clock(clock.clone()).build(), clock)
}

/// With so many calls, a private shard's lease has doubled up to 1,000 units, and 9 of those are spent.
const BUSY: usize = 1 + 64 + 64 + 128 + 256 + 512 + 9;

#[test]
fn private_shards_give_out_the_limit_once_and_count_every_call() {
    for algorithm in LEASING {
        let (limiter, _) = sharded(&format!("{algorithm} 400_000/s"));
        let calls: Vec<_> = thread::scope(|scope| {
            // There are more than the limiter has, so some use their threads' shards.
            let run = |cost| {
                let mut shard = limiter.private_shard();
                scope.spawn(move || (cost, drain(|| shard.try_acquire_n(cost)) as u64))
            };
            [1, 3, 1, 2, 1].map(run).map(|thread| thread.join().unwrap()).into()
        });
        let rest = drain(|| limiter.try_acquire()) as u64;
        assert!(rest <= 4_000);
        assert_eq!(rest + calls.iter().map(|(cost, calls)| cost * calls).sum::<u64>(), 400_000);
        let admitted = rest + calls.iter().map(|(_, calls)| calls).sum::<u64>();
        assert_eq!((limiter.stats().admitted(), limiter.stats().refused()), (admitted, 6));
    }
}

#[test]
fn a_forgotten_private_shard_costs_its_lease_and_blocks_nothing() {
    for algorithm in LEASING {
        let (limiter, clock) = sharded(&format!("{algorithm} 400_000/s"));
        for _ in 0..5 {
            let mut shard = limiter.private_shard();
            (0..BUSY).try_for_each(|_| shard.try_acquire()).unwrap();
            mem::forget(shard);
        }
        let used = 5 * BUSY as u64;
        assert_eq!((limiter.available(), limiter.stats().admitted()), (400_000 - used, used));
        // Two leases of 1,000 stay held, of which 9 each were spent.
        assert_eq!(drain(|| limiter.try_acquire()), 400_000 - 5 * BUSY - 2 * 991);
        clock.advance(secs(2));
        limiter.acquire_n_blocking(400_000).unwrap();
        limiter.set_policy(policy(&format!("{algorithm} 10/s"))).unwrap();
        clock.advance(secs(2));
        assert_eq!(drain(|| limiter.try_acquire()), 10);
    }
}

#[test]
fn refused_costs_near_the_limit_forfeit_one_lease_at_most() {
    let (limiter, _) = sharded("1/s burst=400_000");
    let mut shard = limiter.private_shard();
    for _ in 0..500 {
        shard.try_acquire().unwrap();
        assert!(wait(limiter.try_acquire_n(400_000)) >= Some(secs(1)));
    }
    assert_eq!(limiter.available(), 400_000 - 500);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn what_a_dropped_private_shard_had_left_reaches_those_who_wait() {
    use futures::FutureExt;

    let (limiter, _) = sharded("1/h burst=40_000");
    let mut shard = limiter.private_shard();
    // The last of these calls earns a lease of 64.
    (0..65).try_for_each(|_| shard.try_acquire()).unwrap();
    limiter.try_acquire_n(39_800).unwrap();
    let mut waiter = limiter.acquire_n(100);
    assert!((&mut waiter).now_or_never().is_none());
    drop(shard);
    assert_eq!((limiter.waiting(), limiter.available()), (0, 35));
    assert_eq!(waiter.now_or_never(), Some(Ok(())));
}

#[test]
fn a_private_shard_obeys_a_change_a_pause_and_a_debt_at_once() {
    for algorithm in LEASING {
        let text = |count| policy(&format!("{algorithm} {count}/s"));
        type Edit<'a> = &'a dyn Fn(&ShardedLimiter<ManualClock>);
        let edits: [(Edit<'_>, usize); 5] = [
            (&|limiter| limiter.set_policy(Policy::closed()).unwrap(), 0),
            (&|limiter| limiter.pause(secs(1)), 0),
            (&|limiter| _ = limiter.charge(400_000), 0),
            (&|limiter| limiter.set_policy(text(500_000)).unwrap(), 500_000 - BUSY),
            // The lease of 1,000 is too large for the new slack, and is charged whole.
            (&|limiter| limiter.set_policy(text(5_000)).unwrap(), 5_000 - BUSY - 991),
        ];
        for (edit, left) in edits {
            let (limiter, _) = sharded(&text(400_000).to_string());
            let mut shard = limiter.private_shard();
            (0..BUSY).try_for_each(|_| shard.try_acquire()).unwrap();
            edit(&limiter);
            assert_eq!(drain(|| shard.try_acquire()), left, "{algorithm}");
        }
    }
}

#[test]
fn overload_gets_all_that_the_policy_allows_and_true_retry_times() {
    for (algorithm, is_private) in LEASING.iter().flat_map(|it| [(it, false), (it, true)]) {
        let (limiter, clock) = sharded(&format!("{algorithm} 100_000/10ms"));
        let (mut shard, mut admitted, mut refused) = (limiter.private_shard(), 0u64, 0);
        let mut call = || if is_private { shard.try_acquire() } else { limiter.try_acquire() };
        let mut longest = ZERO;
        while clock.now() < millis(50) {
            if let Err(denied) = call() {
                let wait = denied.retry_after().unwrap();
                assert_eq!(call(), Err(denied));
                clock.advance(wait);
                assert_eq!(call(), Ok(()));
                (refused, longest) = (refused + 2, longest.max(wait));
            }
            admitted += 1;
        }
        let allowed = [600_000, 500_000][usize::from(*algorithm != "token-bucket")];
        assert!((allowed - 1_000..=allowed + 1).contains(&admitted), "{algorithm}: {admitted}");
        assert!(*algorithm != "token-bucket" || longest <= nanos(100));
        assert_eq!((limiter.stats().admitted(), limiter.stats().refused()), (admitted, refused));
    }
}

#[test]
fn counts_are_exact_when_threads_outnumber_shards_and_hand_them_on() {
    let (limiter, _) = sharded("1/h");
    for round in 1..=3 {
        let start = std::sync::Barrier::new(150);
        thread::scope(|scope| {
            for _ in 0..150 {
                scope.spawn(|| {
                    (0..200).for_each(|call| {
                        _ = limiter.try_acquire();
                        (call == 0).then(|| start.wait());
                    })
                });
            }
        });
        assert_eq!(
            (limiter.stats().admitted(), limiter.stats().refused()),
            (1, round * 30_000 - 1)
        );
    }
}

#[test]
fn a_cached_clock_moves_and_a_wait_ends_on_it() {
    let clock = Arc::new(CachedClock::new(ZERO));
    let (start, limiter) =
        (clock.now_nanos(), Limiter::with_clock(policy("200/s burst=1"), clock.clone()));
    (0..3).try_for_each(|_| limiter.acquire_blocking()).unwrap();
    assert!(clock.now_nanos() - start >= 10_000_000);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn private_shards_never_overshoot_and_refuse_only_within_the_slack(
        spec in specs_within(100, 10_000_000),
        steps in vec((0..4usize, any::<bool>(), pauses(), costs(), 1..60usize), 1..60),
    ) {
        let (clock, slack) = (ManualClock::new(), spec.limit / 5);
        let builder = ShardedLimiter::builder(policy(&spec.text())).shards(2).slack(slack as u64);
        let limiter = builder.clock(clock.clone()).build();
        let mut shards = [(); 3].map(|()| limiter.private_shard());
        let (mut model, mut now) = (Model::new(spec), 0);
        for (index, is_dropped, pause, cost, repeats) in steps {
            // A cost that is nearer to the limit than this forfeits leases.
            let cost = cost.of(&model, now).min(spec.limit - slack / 2);
            now = pause.from(now, &model, cost);
            clock.set(nanos(now as u64));
            for _ in 0..repeats {
                let verdict = match shards.get_mut(index) {
                    Some(shard) => shard.try_acquire_n(cost as u64),
                    None => limiter.try_acquire_n(cost as u64),
                };
                if verdict.is_ok() {
                    prop_assert!(model.fits(now + model.tolerance(), cost));
                    model.record(now, cost);
                } else {
                    prop_assert!(!model.fits(now, cost + slack) || spec.kind == Kind::Leaky);
                }
            }
            if let Some(shard) = shards.get_mut(index).filter(|_| is_dropped) {
                *shard = limiter.private_shard();
            }
        }
    }

    /// Keys repeat within a batch, most are new, and the smaller tables are full.
    #[test]
    fn a_batch_gives_the_verdicts_of_the_same_calls_one_by_one(
        (kind, max_keys, refuses) in (kinds(), 1..40usize, any::<bool>()),
        batches in vec((0..9_000u64, vec((0..60u8, 0..12u64), 0..50)), 1..12),
    ) {
        type Hasher = std::hash::BuildHasherDefault<std::hash::DefaultHasher>;
        let (clock, when_full) = (ManualClock::new(), [WhenFull::ForgetLeast, WhenFull::RefuseNew]);
        let builder = KeyedLimiter::<u8>::builder(policy(&spec_of(kind, 10).text()), max_keys);
        let builder = builder.when_full(when_full[usize::from(refuses)]).hasher(Hasher::new());
        let builder = builder.clock(clock.clone());
        let [batched, single] = [builder.clone(), builder].map(|it| it.build().unwrap());
        for (gap, requests) in batches {
            clock.advance(millis(gap));
            for table in [&batched, &single] {
                table.key(&7).pause(millis(gap % 3 * 2_000));
            }
            let mut verdicts = Vec::new();
            let pairs = || requests.iter().map(|(key, cost)| (key, *cost));
            batched.try_acquire_batch(pairs(), |index, verdict| verdicts.push((index, verdict)));
            let expected = pairs().map(|(key, cost)| single.try_acquire_n(key, cost)).enumerate();
            prop_assert_eq!(verdicts, expected.collect::<Vec<_>>());
        }
        prop_assert_eq!(batched.stats(), single.stats());
    }
}
