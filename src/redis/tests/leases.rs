//! The local half of leases, on a manual clock.

use std::time::Duration;

use super::super::lease::{LIFETIME, Lease, Leases, MAX_BATCH, Memo};
use crate::{ManualClock, denied::Denied, table::KeyHash, units::Nanos};

const KEY: KeyHash = KeyHash(7);
const DAY: Nanos = Nanos(86_400_000_000_000);

fn leases(batch: u64) -> (Leases<ManualClock>, ManualClock) {
    let clock = ManualClock::new();
    (Leases::new(batch, 4, clock.clone()).unwrap(), clock)
}

fn memo(leases: &Leases<ManualClock>, verdict: Result<u64, Denied>) -> Memo {
    let status = crate::algorithm::State::blank().status();
    Memo { key: KEY, at: leases.now(), cost: 2, max_wait: Nanos(5), verdict, status }
}

#[test]
fn a_lease_gives_its_units_once_and_only_until_it_ends() {
    let (leases, clock) = leases(MAX_BATCH);
    for start in [Duration::ZERO, Duration::from_secs(25 * 366 * 86_400)] {
        clock.set(start);
        let ends = leases.now().plus(LIFETIME);
        leases.deposit(KEY, Lease { units: MAX_BATCH - 1, ends });
        leases.deposit(KEY, Lease { units: 5, ends });
        assert_eq!(leases.take_below(KEY, MAX_BATCH - 1), Lease::default());
        assert_eq!(leases.spend(KEY, MAX_BATCH), None);
        assert_eq!(leases.spend(KEY, MAX_BATCH - 3), Some(2));
        assert_eq!(leases.spend(KeyHash(8), 1), None);
        clock.set(ends.duration() - Duration::from_nanos(1));
        assert_eq!(leases.spend(KEY, 1), Some(1));
        clock.set(ends.duration());
        assert_eq!(leases.spend(KEY, 1), None);
    }
}

#[test]
fn a_flood_of_keys_drops_leases_and_never_adds_to_one() {
    let (leases, _) = leases(10);
    let keys = (1..=1_000).map(|key| {
        KeyHash::of(key, &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new())
    });
    keys.clone().for_each(|key| leases.deposit(key, Lease { units: 3, ends: LIFETIME }));
    let left: Vec<_> = keys.filter_map(|key| leases.spend(key, 1)).collect();
    assert_eq!(left, [2; 16]);
}

#[test]
fn the_batch_doubles_while_a_key_is_busy() {
    let (leases, clock) = leases(100);
    let sizes = [(); 8].map(|()| {
        let size = leases.next_batch(KEY, 3);
        leases.remember(memo(&leases, Ok(size)));
        size
    });
    assert_eq!(sizes, [3, 6, 12, 24, 48, 96, 100, 100]);
    assert_eq!(leases.next_batch(KEY, 500), 500);
    clock.advance(LIFETIME.duration());
    assert_eq!(leases.next_batch(KEY, 3), 3);
}

#[test]
fn a_refusal_is_remembered_until_its_retry_time_or_for_a_second() {
    for (wait, lasts) in [(Nanos(300), Nanos(300)), (DAY, LIFETIME)] {
        let (leases, clock) = leases(100);
        let wait_for =
            |key, cost, max_wait| Some(leases.refusal(key, cost, Nanos(max_wait))?.0.wait);
        leases.remember(memo(&leases, Err(Denied::after(wait))));
        assert_eq!([wait_for(KEY, 3, 5), wait_for(KEY, 2, 4)], [None; 2]);
        assert_eq!(
            [wait_for(KEY, 1, 5), wait_for(KEY, 2, 6), wait_for(KeyHash(8), 2, 5)],
            [None; 3]
        );
        clock.set(lasts.duration() - Duration::from_nanos(1));
        assert_eq!(wait_for(KEY, 2, 5), Some(Nanos(wait.0 - lasts.0 + 1)));
        clock.set(lasts.duration());
        assert_eq!(wait_for(KEY, 2, 5), None);
    }
}
