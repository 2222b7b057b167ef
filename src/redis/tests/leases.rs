//! The local half of leases, at times that the test gives.

use crate::{
    Decision, Denied,
    algorithm::{Rule, Status},
    base::{Nanos, Word},
    redis::lease::{Fetch, LIFETIME, RemoteLease},
};

fn idle(policy: &str) -> Status {
    Status::of(Rule::new(&policy.parse().unwrap()), Word::IDLE, Nanos::ZERO)
}

#[test]
fn a_lease_gives_its_units_once_and_only_until_it_ends() {
    let (mut lease, at) = (RemoteLease::default(), Nanos(77));
    let ends = at.plus(LIFETIME);
    lease.deposit(Fetch { sent_at: at, taken: 10, status: idle("100/s") }, 9);
    assert_eq!([ends.since(Nanos(1)), ends].map(|now| lease.next_batch(now)), [20, 0]);
    let calls = [(10, at), (7, at), (1, ends.since(Nanos(1))), (1, ends)];
    let paid = calls.map(|(cost, now)| lease.answer(cost, Nanos::ZERO, now).is_some());
    assert_eq!((paid, lease.units), ([false, true, true, false], 1));
}

#[test]
fn a_refusal_is_remembered_for_the_same_request_until_its_retry_time_and_under_a_second() {
    for (wait, lasts) in [(Nanos(300), Nanos(300)), (Nanos::YEAR, LIFETIME)] {
        let mut lease = RemoteLease::default();
        lease.remember(
            Decision::new(2, Err(Denied::after(wait)), idle("5/s")),
            Nanos(5),
            Nanos::ZERO,
        );
        let mut wait_for = |cost, max_wait, now| {
            Some(lease.answer(cost, Nanos(max_wait), Nanos(now))?.verdict.err()?.wait)
        };
        assert_eq!(
            [wait_for(3, 5, 0), wait_for(1, 5, 0), wait_for(2, 4, 0), wait_for(2, 5, lasts.0)],
            [None; 4]
        );
        assert_eq!(wait_for(2, 5, lasts.0 - 1), Some(Nanos(wait.0 - lasts.0 + 1)));
    }
}
