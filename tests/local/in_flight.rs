//! A cap on calls under way.

use std::{
    panic,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use tickgate::{InFlight, Reason};

use crate::*;

fn calls(limit: u64) -> InFlight<str> {
    InFlight::new(limit, 100).unwrap()
}

#[test]
fn a_permit_comes_back_on_a_drop_and_on_a_panic() {
    let calls = calls(3);
    let (two, one) =
        (calls.key("a").try_acquire_n(2).unwrap(), calls.key("a").try_acquire().unwrap());
    let denied = calls.key("a").try_acquire().unwrap_err();
    assert_eq!(
        (denied.reason(), denied.retry_after()),
        (Reason::Limit, Some(Duration::from_secs(1)))
    );
    assert_eq!(calls.key("b").try_acquire_n(4).unwrap_err().reason(), Reason::TooLarge);
    drop(one);
    assert_eq!(calls.key("a").available(), 1);
    assert!(
        thread::spawn(move || panic::resume_unwind(Box::new(two.is_degraded()))).join().is_err()
    );
    assert_eq!((calls.key("a").available(), calls.stats().admitted()), (3, 2));
}

#[test]
fn the_limit_changes_while_permits_are_out() {
    let calls = calls(4);
    let mut out = Vec::from_iter((0..4).map(|_| calls.key("a").try_acquire().unwrap()));
    for (limit, dropped, available) in
        [(1, 0, 0), (1, 2, 0), (0, 0, 0), (5, 0, 3), (2, 1, 1), (2, 1, 2)]
    {
        calls.set_limit(limit);
        out.truncate(out.len() - dropped);
        assert_eq!(calls.key("a").available(), available, "{limit}");
        assert!(calls.key("a").try_acquire_n(available + 1).is_err());
    }
}

#[test]
fn a_key_can_have_a_limit_of_its_own() {
    let calls = calls(1);
    let out =
        [calls.key("a").try_acquire().unwrap(), calls.key_with("a", 3).try_acquire_n(2).unwrap()];
    assert!(
        calls.key_with("a", 3).try_acquire().is_err()
            && calls.key_with("b", 0).try_acquire().is_err()
    );
    assert!(calls.key_with("a", 1).try_acquire().is_err());
    drop(out);
    assert!(calls.key_with("a", 3).try_acquire_n(3).is_ok());
}

#[test]
fn a_flood_of_keys_takes_no_permit_from_one_that_is_out() {
    let calls = InFlight::<u64>::new(1, 16).unwrap();
    let (out, refused): (Vec<_>, Vec<_>) =
        (0..1_000).map(|key| calls.key(&key).try_acquire()).partition(Result::is_ok);
    assert!(
        out.len() >= 16
            && refused.into_iter().all(|it| it.unwrap_err().reason() == Reason::TableFull)
    );
    assert!((0..1_000).all(|key| calls.key(&key).try_acquire().is_err()));
    drop(out);
    assert!((1_000..2_000).all(|key| calls.key(&key).try_acquire().is_ok()));
}

#[test]
fn threads_never_have_more_than_the_limit_and_all_get_their_turn() {
    let (calls, now) = (calls(2), AtomicU64::new(0));
    thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| {
                for round in 0..2_000 {
                    let _permit = calls.key("a").acquire_blocking().unwrap();
                    assert!(now.fetch_add(1, Relaxed) < 2);
                    if round % 500 == 0 {
                        calls.set_limit(1 + round / 500 % 2);
                    }
                    now.fetch_sub(1, Relaxed);
                }
            });
        }
    });
    calls.set_limit(2);
    assert_eq!((calls.key("a").available(), calls.stats().admitted()), (2, 10_000));
}

#[test]
fn a_wait_with_a_bound_ends() {
    let calls = calls(1);
    let _out = calls.key("a").try_acquire().unwrap();
    let denied = calls.key("a").acquire_within_blocking(1, Duration::from_millis(5)).unwrap_err();
    assert_eq!((denied.retry_after(), calls.key("a").waiting()), (Some(Duration::from_secs(1)), 0));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn waiters_go_in_order_within_their_bound_and_one_that_gives_up_loses_nothing() {
    use futures::FutureExt;

    let calls = calls(2);
    calls.set_max_waiting(4);
    let (key, out) = (calls.key("a"), [(); 2].map(|()| calls.key("a").try_acquire().unwrap()));
    let mut waiters = [2, 1, 1].map(|permits| Box::pin(key.acquire_n(permits)));
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    assert_eq!(key.acquire().await.unwrap_err().reason(), Reason::QueueFull);

    let ([first, second], [large, mut small, mut last]) = (out, waiters);
    drop(first);
    assert!(key.try_acquire().is_err() && (&mut small).now_or_never().is_none());
    // It has been given its permits, and never hears of them.
    drop((second, large));
    let both = [small.await.unwrap(), (&mut last).await.unwrap()];
    assert_eq!((key.available(), key.waiting()), (0, 0));

    let mut late = Box::pin(key.acquire());
    assert!((&mut late).now_or_never().is_none());
    calls.set_limit(0);
    assert_eq!(late.await.unwrap_err().reason(), Reason::Closed);
    calls.set_limit(2);
    drop(both);
    assert_eq!(key.available(), 2);
}

#[test]
fn the_bound_on_waiters_holds_for_a_key_with_its_own_limit() {
    let calls = calls(0);
    calls.set_max_waiting(0);
    let _out = calls.key_with("a", 1).try_acquire().unwrap();
    let denied = calls.key_with("a", 1).acquire_within_blocking(1, Duration::from_secs(5));
    assert_eq!(denied.unwrap_err().reason(), Reason::QueueFull);
}
