//! Keys move while a table grows. Whatever other threads do to them meanwhile, none loses any use.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use tickgate::{Combined, InFlight, KeyedLimiter, Limiter};

use crate::*;

type Table = KeyedLimiter<u64, ManualClock>;

/// The keys below this are there from the start.
const OLD_KEYS: u64 = 500;
const ALL_KEYS: u64 = 60_000;

/// Each old key has used 3 of its 10.
fn table(text: &str) -> Table {
    let builder = KeyedLimiter::builder(policy(text), 100_000).clock(ManualClock::new());
    let table = builder.keep_keys().build().unwrap();
    (0..OLD_KEYS).for_each(|key| _ = table.key(&key).charge(3));
    table
}

/// Repeats `work` for as long as another thread takes to `insert` all the new keys.
fn while_growing(insert: impl Fn(u64) + Sync, mut work: impl FnMut()) {
    let has_grown = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            (OLD_KEYS..ALL_KEYS).for_each(&insert);
            has_grown.store(true, Relaxed);
        });
        work();
        while !has_grown.load(Relaxed) {
            work();
        }
    });
}

fn charge_3(table: &Table) -> impl Fn(u64) + Sync {
    |key| _ = table.key(&key).charge(3)
}

#[track_caller]
fn assert_all_have(available: u64, table: &Table) {
    let is_off = |key: &u64| table.key(key).available() != available;
    assert_eq!((0..ALL_KEYS).find(is_off), None, "{}", table.policy());
}

#[test]
fn charges_and_refunds_follow_their_keys() {
    for text in ["10/h", "fixed-window 10/h", "rolling-window 10/h"] {
        let (table, total) = (table(text), Limiter::new(Policy::unlimited()));
        while_growing(charge_3(&table), || {
            for key in (0..OLD_KEYS).map(|key| table.key(&key)) {
                key.try_acquire().unwrap();
                Combined::new([key.claim(2), total.claim(1)]).try_acquire().unwrap();
                assert_eq!(key.check(1).remaining(), 3);
                key.refund(4);
            }
        });
        assert_all_have(7, &table);
    }
}

#[test]
fn a_change_of_policy_reaches_every_key_once() {
    for algorithm in ["token-bucket", "fixed-window", "rolling-window"] {
        let table = table(&format!("{algorithm} 10/h"));
        let set = |count: u64| table.set_policy(policy(&format!("{algorithm} {count}/h"))).unwrap();
        while_growing(charge_3(&table), || [20, 10].into_iter().for_each(set));
        assert_all_have(7, &table);
    }
}

#[test]
fn a_snapshot_has_every_old_key_once() {
    let running = table("10/h");
    while_growing(charge_3(&running), || {
        let restored = table("10/h");
        (0..OLD_KEYS).for_each(|key| restored.reset(&key));
        restored.restore(running.snapshot().unwrap()).unwrap();
        assert_eq!((0..OLD_KEYS).find(|key| restored.key(key).available() != 7), None);
    });
}

#[test]
fn permits_go_back_to_their_keys() {
    let calls = InFlight::<u64>::new(1, 100_000).unwrap();
    let take = |key| calls.key(&key).try_acquire();
    while_growing(
        |key| std::mem::forget(take(key).unwrap()),
        || {
            let permits: Vec<_> = (0..OLD_KEYS).map(|key| take(key).unwrap()).collect();
            assert!((0..OLD_KEYS).all(|key| take(key).is_err()));
            drop(permits);
        },
    );
    assert_eq!((0..ALL_KEYS).filter(|key| take(*key).is_ok()).count() as u64, OLD_KEYS);
}
