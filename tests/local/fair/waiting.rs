//! Keys that wait for their shares. Time is Tokio's, paused.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::pin,
    task::{Context, Waker},
};

use futures::{StreamExt, future::join, stream::FuturesUnordered};
use tickgate::{Combined, FairLimiter, Limiter, Reason, Throttled, TokioClock};
use tokio::{
    io::{AsyncReadExt, repeat},
    task::{JoinSet, LocalSet, spawn_local},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::tenants::{Account, Call, Group, asks, assert_fair, calls, members};
use crate::*;

type Total = &'static FairLimiter<usize, TokioClock>;

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn total(text: &str) -> Total {
    leak(FairLimiter::builder(policy(text), 10_000).clock(TokioClock::new()).build().unwrap())
}

/// So many tasks of one key, which each ask again as soon as they have passed.
#[derive(Clone, Copy)]
struct Loops {
    tasks: usize,
    weight: u32,
    cost: u64,
}

/// Starts the loops of `key`, and gives the count of the units that they get.
fn start(total: Total, key: usize, Loops { tasks, weight, cost }: Loops) -> &'static Cell<u64> {
    let got = leak(Cell::new(0));
    for _ in 0..tasks {
        spawn_local(async move {
            while total.key(&key).weight(weight).acquire_n(cost).await.is_ok() {
                got.set(got.get() + cost);
            }
        });
    }
    got
}

const BUSY: Loops = Loops { tasks: 20, weight: 1, cost: 1 };

/// Calls `call` until it is refused, in each millisecond. It gives the count of those that pass.
fn flood(mut call: impl FnMut() -> Result<(), Denied> + 'static) -> &'static Cell<u64> {
    let got = leak(Cell::new(0));
    spawn_local(async move {
        loop {
            got.set(got.get() + drain(&mut call) as u64);
            sleep(millis(1)).await;
        }
    });
    got
}

/// What each of the `counts` rises by in a `span` that begins after two seconds.
async fn rise(counts: &[&Cell<u64>], span: Duration) -> Vec<u64> {
    sleep(secs(2)).await;
    let before = Vec::from_iter(counts.iter().map(|count| count.get()));
    sleep(span).await;
    counts.iter().zip(before).map(|(count, before)| count.get() - before).collect()
}

#[track_caller]
fn assert_near(got: &[u64], shares: &[u64], percent: u64) {
    let is_near = |(got, share): (&u64, &u64)| got.abs_diff(*share) * 100 <= share * percent;
    assert!(got.iter().zip(shares).all(is_near), "{got:?} in place of {shares:?}");
}

async fn locally(test: impl Future<Output = ()>) {
    LocalSet::new().run_until(test).await;
}

#[tokio::test(start_paused = true)]
async fn waiters_share_by_weight_whatever_the_burst_and_however_many_wait() {
    for burst in [1, 3, 20, 1_300] {
        locally(async {
            let total = total(&format!("1300/s burst={burst}"));
            let loops =
                [(200, 1), (4, 3), (4, 9)].map(|(tasks, weight)| Loops { tasks, weight, cost: 1 });
            let counts = [0, 1, 2].map(|key| start(total, key, loops[key]));
            let got = rise(&counts, secs(5)).await;
            assert_near(&got, &[500, 1_500, 4_500], 3);
            assert_near(&[got.iter().sum()], &[6_500], 1);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_light_key_does_not_wait_behind_a_heavy_ones_queue() {
    for (burst, longest) in [(100, ZERO), (1, millis(11))] {
        locally(async {
            let total = total(&format!("100/s burst={burst}"));
            start(total, 0, Loops { tasks: 1_000, ..BUSY });
            for _ in 0..30 {
                sleep(millis(107)).await;
                let asked = Instant::now();
                total.key(&1).acquire().await.unwrap();
                assert!(
                    asked.elapsed() <= longest,
                    "{:?} with a burst of {burst}",
                    asked.elapsed()
                );
            }
            assert_eq!((total.key(&0).waiting(), total.usage(&0).waiting()), (1_000, 1_000));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_light_key_with_small_calls_does_not_wait_for_a_round_of_large_ones() {
    locally(async {
        let total = total("1000/s");
        for key in 1..=50 {
            start(total, key, Loops { tasks: 2, weight: 1, cost: 100 });
        }
        sleep(secs(40)).await;
        for _ in 0..300 {
            sleep(millis(100)).await;
            timeout(millis(110), total.key(&0).acquire()).await.unwrap().unwrap();
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_keys_wait_with_few_wake_ups() {
    locally(async {
        let total = total("1000/s burst=20");
        let (polls, counts) = (leak(Cell::new(0)), leak(vec![Cell::new(0); 1_000]));
        for (key, got) in counts.iter().enumerate() {
            spawn_local(async move {
                loop {
                    let mut wait = pin!(total.key(&key).acquire());
                    let counted = poll_fn(|cx| {
                        polls.set(polls.get() + 1);
                        wait.as_mut().poll(cx)
                    });
                    counted.await.unwrap();
                    got.set(got.get() + 1);
                }
            });
        }
        sleep(secs(8)).await;
        let got = rise(&Vec::from_iter(counts.iter().chain([polls])), secs(10)).await;
        assert_near(&got[..1_000], &[10; 1_000], 10);
        assert!(got[1_000] < 12 * 10_000, "{} polls", got[1_000]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_gets_its_share_beside_calls_that_do_not_wait_at_any_cost() {
    for (burst, cost) in [(4, 1), (100, 1), (100, 30), (100, 100)] {
        locally(async {
            let total = total(&format!("200/s burst={burst}"));
            let counts = [
                flood(|| total.try_acquire(&0)),
                start(total, 1, Loops { tasks: 1, weight: 1, cost }),
            ];
            assert_near(&rise(&counts, secs(20)).await, &[2_000, 2_000], 10);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_new_keys_starves_no_waiter() {
    for (burst, cost) in [(1, 1), (100, 1), (100, 100)] {
        locally(async {
            let total = total(&format!("1000/s burst={burst}"));
            let waiter = start(total, 0, Loops { tasks: 1, weight: 1, cost });
            sleep(secs(1)).await;
            let mut keys = 1..;
            flood(move || total.try_acquire(&keys.next().unwrap()));
            let got = rise(&[waiter], secs(60)).await[0];
            assert!(got >= 100, "{got} with a burst of {burst}");
        })
        .await;
    }
}

/// Each call waits for a while at most. Half of them say so, and the others are dropped.
async fn run_impatient(text: &str, groups: &[Group], counted: (f64, f64)) -> Vec<Account> {
    let (total, tenants) = (total(text), members(groups));
    let accounts = leak(RefCell::new(vec![Account::default(); tenants.len()]));
    let start = Instant::now();
    for (number, Call { at, tenant, cost }) in calls(&tenants, counted.1).enumerate() {
        if start + at > Instant::now() {
            sleep_until(start + at).await;
        }
        let key = total.key(&tenant).weight(tenants[tenant].weight);
        spawn_local(async move {
            let passes = match number % 2 {
                0 => key.acquire_within(cost, millis(300)).await.is_ok(),
                _ => timeout(millis(300), key.acquire_n(cost)).await.is_ok(),
            };
            if at.as_secs_f64() >= counted.0 {
                let account = &mut accounts.borrow_mut()[tenant];
                account.asked += cost as f64;
                account.got += if passes { cost as f64 } else { 0.0 };
            }
        });
    }
    sleep(secs(1)).await;
    assert!((0..tenants.len()).all(|key| total.key(&key).waiting() == 0));
    sleep(secs(1)).await;
    assert_eq!(total.key(&0).available(), total.policy().limit());
    accounts.take()
}

#[tokio::test(start_paused = true)]
async fn callers_that_give_up_cost_the_others_nothing() {
    for text in ["500/s", "500/s burst=10"] {
        locally(async {
            let busy =
                [(1, asks(1_500.0)), (2, asks(500.0).weight(2)), (2, asks(400.0).costs(1..=10))];
            let groups = [&busy[..], &[(10, asks(5.0))]].concat();
            assert_fair(
                500.0,
                &groups,
                &run_impatient(text, &groups, (2.0, 12.0)).await,
                (2.0, 12.0),
            );
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_keys_callers_go_in_order_and_a_call_that_does_not_wait_stays_behind_them() {
    let total = total("100/s");
    total.try_acquire_n(&0, 100).unwrap();
    let wait = |cost| async move { total.key(&0).acquire_n(cost).await.map(|()| cost) };
    let waits = FuturesUnordered::from_iter([40, 1, 20, 2].map(wait));
    let overtake = async {
        sleep(millis(600)).await;
        assert!(total.try_acquire(&0).is_err() && total.try_acquire(&1).is_ok());
    };
    let (order, ()) = join(waits.collect::<Vec<_>>(), overtake).await;
    assert_eq!(order, [40, 1, 20, 2].map(Ok));
}

#[tokio::test(start_paused = true)]
async fn waiters_hear_of_another_keys_refund_and_of_a_change() {
    let total = total("10/h");
    let changes: [&dyn Fn(); 3] = [
        &|| total.key(&0).refund(10),
        &|| total.set_policy(policy("100k/s burst=10")).unwrap(),
        &|| total.set_policy(Policy::closed()).unwrap(),
    ];
    for (change, passes) in changes.into_iter().zip([true, true, false]) {
        total.set_policy(policy("10/h")).unwrap();
        total.key(&0).lower_available(0);
        let mut waits = JoinSet::from_iter([1, 2].map(|key| total.key(&key).acquire()));
        sleep(secs(60)).await;
        change();
        for _ in 0..2 {
            let ended = timeout(millis(2), waits.join_next()).await.unwrap();
            assert_eq!(ended.unwrap().unwrap().is_ok(), passes);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_costs_are_corrected_while_it_waits_gets_only_its_share() {
    for text in ["100/s burst=1", "100/s burst=10", "100/s"] {
        locally(async {
            let (total, corrected) = (total(text), leak(Cell::new(0)));
            for _ in 0..4 {
                spawn_local(async move {
                    loop {
                        let decision = total.key(&0).check_within(1, FOREVER).await;
                        total.key(&0).correct(&decision, 100);
                        corrected.set(corrected.get() + 100);
                    }
                });
            }
            let plain = start(total, 1, BUSY);
            sleep(secs(20)).await;
            assert_near(&rise(&[corrected, plain], secs(100)).await, &[5_000, 5_000], 6);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_moves_its_keys_waiter_forward() {
    locally(async {
        let total = total("10/s burst=1");
        start(total, 1, BUSY);
        total.key(&0).charge(200);
        let refund = async {
            sleep(millis(50)).await;
            total.key(&0).refund(200);
        };
        assert!(join(timeout(millis(400), total.key(&0).acquire()), refund).await.0.is_ok());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_a_change_makes_too_large_costs_no_other_its_deadline() {
    let total = total("100/s");
    total.try_acquire_n(&0, 100).unwrap();
    let large = tokio::spawn(total.key(&1).acquire_n(90));
    let small = JoinSet::from_iter((2..8).map(|key| total.key(&key).acquire_within(1, secs(3))));
    sleep(millis(1)).await;
    total.set_policy(policy("10/s burst=50")).unwrap();
    assert_eq!(large.await.unwrap().unwrap_err().reason(), Reason::TooLarge);
    assert_eq!(small.join_all().await, [Ok(()); 6]);
}

#[tokio::test(start_paused = true)]
async fn the_next_key_stands_in_for_a_first_that_nobody_polls() {
    let total = total("60/min burst=1");
    total.try_acquire(&0).unwrap();
    let start = Instant::now();
    let live = JoinSet::from_iter((1..=40).map(|key| total.key(&key).acquire()));
    sleep(millis(1)).await;
    let mut forgotten = pin!(total.key(&41).acquire());
    assert!(forgotten.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    total.key(&42).acquire().await.unwrap();
    assert!(start.elapsed() <= millis(42_050), "{:?}", start.elapsed());
    assert_eq!(live.join_all().await, [Ok(()); 40]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_keys_waiters_hold_up_no_other_key() {
    locally(async {
        let total = total("100/s burst=1");
        let counts = [0, 1].map(|key| start(total, key, BUSY));
        sleep(secs(1)).await;
        total.key(&0).pause(secs(10));
        assert_near(&rise(&counts, secs(5)).await, &[0, 500], 1);
        assert_eq!(total.usage(&0).waiting(), 20);
        assert_eq!(
            total.key(&0).acquire_within(1, secs(1)).await.unwrap_err().reason(),
            Reason::Paused
        );
        sleep(secs(3)).await;
        assert_near(&rise(&counts, secs(5)).await, &[250, 250], 2);

        total.pause(secs(10));
        assert_eq!(rise(&counts, secs(5)).await, [0, 0]);
        sleep(secs(3)).await;
        assert_near(&rise(&counts, secs(5)).await, &[250, 250], 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_nobody_polls_holds_up_no_other_key() {
    for waits in [true, false] {
        locally(async {
            let total = total("100/s burst=1");
            total.try_acquire(&0).unwrap();
            let mut forgotten = Vec::from_iter((0..50).map(|_| Box::pin(total.key(&1).acquire())));
            for wait in &mut forgotten {
                assert!(wait.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            }
            let other = if waits { start(total, 2, BUSY) } else { flood(|| total.try_acquire(&2)) };
            assert_near(&rise(&[other], secs(2)).await, &[200], 1);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_wait_for_another_limit_too_get_their_shares() {
    const TIGHT: &str = "100/s burst=1";
    for (burst, text) in [(1, "1000/s"), (50, "1000/s"), (1, TIGHT), (50, TIGHT)] {
        locally(async {
            let total = total(&format!("100/s burst={burst}"));
            let second = leak(Limiter::with_clock(policy(text), TokioClock::new()));
            let counts = [0, 1].map(|key| {
                let got = leak(Cell::new(0));
                for _ in 0..[30, 5][key] {
                    spawn_local(async move {
                        let claims =
                            [total.key(&key).weight(1 + 2 * key as u32).claim(1), second.claim(1)];
                        while Combined::new(claims).acquire().await.is_ok() {
                            got.set(got.get() + 1);
                        }
                    });
                }
                got
            });
            let got = rise(&counts, secs(10)).await;
            // A limit that is as tight as the total serves them in order of arrival, before the total can choose.
            assert_near(&[got.iter().sum()], &[1_000], 2);
            if text != TIGHT {
                assert_near(&got, &[250, 750], 2);
            }
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn readers_and_costs_of_any_size_share_by_weight() {
    locally(async {
        let total = total("1MB/s burst=20kB");
        let counts = [leak(Cell::new(0)), leak(Cell::new(0))];
        spawn_local(async move {
            let mut reader = Throttled::new(repeat(0), total.key(&0));
            let mut buffer = vec![0; 1 << 16];
            while let Ok(read) = reader.read(&mut buffer).await {
                counts[0].set(counts[0].get() + read as u64);
            }
        });
        spawn_local(async move {
            while total.key(&1).weight(9).acquire_in_parts(100_000).await.is_ok() {
                counts[1].set(counts[1].get() + 100_000);
            }
        });
        assert_near(&rise(&counts, secs(10)).await, &[1_000_000, 9_000_000], 3);
    })
    .await;
}
