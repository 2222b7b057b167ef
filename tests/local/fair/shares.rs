//! Calls that do not wait, against max-min fairness. The total is always 1,000 a second.

use tickgate::Limiter;

use super::{
    tenants::{Account, Call, Group, Seconds, Tenant, asks, assert_fair, calls, ideal, members},
    total,
};
use crate::policy;

const RATE: f64 = 1_000.0;

/// Runs the tenants until the `end`, and counts their calls `from` a time on. A plain limiter must have room for all
/// that passes.
fn run(burst: u64, tenants: &[Tenant], (from, end): (Seconds, Seconds)) -> Vec<Account> {
    let text = format!("1000/s burst={burst}");
    let (total, clock) = total(&text, 10_000);
    let plain = Limiter::with_clock(policy(&text), clock.clone());
    let mut accounts = vec![Account::default(); tenants.len()];
    for Call { at, tenant, cost } in calls(tenants, end) {
        clock.set(at);
        let passes = total.key(&tenant).weight(tenants[tenant].weight).try_acquire_n(cost).is_ok();
        assert!(!passes || plain.try_acquire_n(cost).is_ok(), "the total is exceeded at {at:?}");
        if at.as_secs_f64() >= from {
            accounts[tenant].asked += cost as f64;
            accounts[tenant].got += if passes { cost as f64 } else { 0.0 };
        }
    }
    accounts
}

#[track_caller]
fn check(burst: u64, groups: &[Group], counted: (Seconds, Seconds)) {
    assert_fair(RATE, groups, &run(burst, &members(groups), counted), counted);
}

#[test]
fn a_lone_key_gets_the_whole_rate_at_any_cost() {
    for cost in [1, 100, 700, 1_000] {
        let got = run(1_000, &[asks(3_000.0 * cost as f64).cost(cost)], (5.0, 45.0))[0].got;
        assert!((got - 40_000.0).abs() <= cost as f64 + 1.0, "{got} at a cost of {cost}");
    }
}

#[test]
fn quiet_keys_are_not_refused_beside_one_that_offers_twenty_times_the_total() {
    for burst in [1_000, 50, 10] {
        let accounts = run(burst, &members(&[(20, asks(10.0)), (1, asks(20_000.0))]), (0.0, 10.0));
        let refused: f64 = accounts[..20].iter().map(|it| it.asked - it.got).sum();
        assert!(
            refused <= if burst == 10 { 5.0 } else { 0.0 },
            "{refused} with a burst of {burst}"
        );
    }
}

#[test]
fn a_key_gets_no_more_for_asking_more() {
    for burst in [1_000, 10] {
        check(burst, &[20_000.0, 2_000.0, 500.0, 100.0].map(|it| (1, asks(it))), (3.0, 15.0));
        check(burst, &[(1, asks(20_000.0)), (1, asks(480.0))], (3.0, 15.0));
    }
}

#[test]
fn busy_keys_share_by_weight() {
    for burst in [4_000, 1_000, 10] {
        for weights in [[1, 3, 9], [1, 100, 100], [1_000_000, 2_000_000, 5_000_000]] {
            let demands = [10_000.0, 2_000.0, 2_000.0];
            let groups = [0, 1, 2].map(|at| (1, asks(demands[at]).weight(weights[at])));
            check(burst, &groups, (10.0, 30.0));
        }
    }
}

#[test]
fn costs_do_not_change_the_shares() {
    for large in [100..=100, 1..=100, 200..=200] {
        let large = |demand| asks(demand).costs(large.clone());
        check(1_000, &[(1, asks(5_000.0)), (2, large(10_000.0)), (2, large(80.0))], (5.0, 65.0));
    }
}

#[test]
fn a_quiet_key_with_small_calls_passes_beside_many_with_large_ones() {
    for count in [20, 100] {
        let quiet = asks(0.5 * RATE / count as f64);
        let accounts =
            run(1_000, &members(&[(1, quiet), (count, asks(500.0).cost(100))]), (60.0, 260.0));
        assert!(accounts[0].got > 0.97 * accounts[0].asked, "{} beside {count}", accounts[0].got);
    }
}

#[test]
fn a_quiet_key_may_call_in_batches() {
    check(1_000, &[(1, asks(10_000.0)), (1, asks(50.0).batch(200))], (3.0, 23.0));
    check(1_000, &[(20, asks(500.0)), (5, asks(10.0).batch(20))], (3.0, 23.0));
}

#[test]
fn a_hundred_busy_keys_leave_room_for_those_near_their_share() {
    for burst in [1_000, 50] {
        check(burst, &[(100, asks(100.0)), (100, asks(1.0)), (10, asks(7.5))], (5.0, 35.0));
    }
}

#[test]
fn a_thousand_keys_share_by_weight_and_at_any_cost() {
    let quiet = (100, asks(0.15));
    check(1_000, &[(1_000, asks(5.0)), quiet.clone(), (50, asks(0.8))], (15.0, 65.0));
    let weighted = |count, weight| (count, asks(4.0 * f64::from(weight)).weight(weight));
    check(
        1_000,
        &[weighted(500, 1), weighted(400, 3), weighted(100, 9), quiet.clone()],
        (30.0, 80.0),
    );
    let costly = |count, costs| (count, asks(10.0).costs(costs));
    check(
        1_000,
        &[costly(500, 1..=1), costly(400, 5..=5), costly(100, 1..=10), quiet],
        (50.0, 150.0),
    );
}

#[test]
fn shares_settle_within_three_seconds_when_keys_come_and_at_once_when_they_go() {
    for count in [1, 9, 99] {
        let visitors = (count, asks(5_000.0 / count as f64).present(10.0..=20.0));
        let groups = [(1, asks(5_000.0)), (30, asks(2.0)), visitors];
        check(1_000, &groups, (13.0, 20.0));
        let accounts = run(1_000, &members(&groups), (20.0, 25.0));
        assert_fair(RATE, &groups[..2], &accounts[..31], (20.0, 25.0));
    }
}

#[test]
fn keys_that_stay_keep_their_shares_while_others_come_and_go() {
    for (stay, each_second) in [(5, 2), (20, 1), (10, 10), (30, 30)] {
        let demand = 10_000.0 / f64::from(stay * each_second);
        let visitors = |from: u32| {
            (each_second as usize, asks(demand).present(f64::from(from)..=f64::from(from + stay)))
        };
        let mut groups = vec![(2, asks(1_000.0)), (20, asks(0.5))];
        groups.extend((0..70).map(visitors));
        let tenants = members(&groups);
        let accounts = run(1_000, &tenants, (40.0, 70.0));
        let ideal = ideal(RATE, &tenants, 40.0, 70.0);
        let got =
            |range: std::ops::Range<usize>| accounts[range].iter().map(|it| it.got).sum::<f64>();
        let quiet_asked: f64 = accounts[2..22].iter().map(|it| it.asked).sum();

        let parts = [
            got(0..2) / ideal[..2].iter().sum::<f64>(),
            got(22..tenants.len()) / ideal[22..].iter().sum::<f64>(),
        ];
        assert!(parts.iter().all(|part| (0.85..1.15).contains(part)), "{parts:?} at {stay} s each");
        assert!(got(2..22) > 0.97 * quiet_asked, "at {stay} s each");
    }
}

#[test]
fn a_key_that_was_busy_long_ago_is_quiet_in_the_next_rush() {
    let (total, clock) = total("1000/s", 100);
    let mut refused = 0;
    for milli in (0..5_000).chain(60_000..62_000) {
        clock.set(crate::millis(milli));
        let is_first_rush = milli < 5_000;
        let busy = usize::from(!is_first_rush);
        crate::drain(|| total.try_acquire(&busy));
        if !is_first_rush && milli % 20 == 0 {
            refused += u32::from(total.try_acquire(&0).is_err());
        }
    }
    assert_eq!(refused, 0);
}

/// The line on which keys are placed wraps after 2^17 bursts.
#[test]
fn shares_hold_when_the_line_has_wrapped() {
    let (total, clock) = total("1000/s burst=15", 100);
    total.try_acquire_n(&2, 15).unwrap();
    for _ in 0..300_000 {
        clock.advance(crate::millis(15));
        total.try_acquire_n(&0, 15).unwrap();
    }
    let mut got = [0_u32; 3];
    for _ in 0..6_000 {
        clock.advance(crate::millis(1));
        for (key, got) in got.iter_mut().enumerate() {
            *got += u32::from(total.key(&key).weight(key as u32 + 1).try_acquire().is_ok());
        }
    }
    assert!(
        got.iter().zip([1_000, 2_000, 3_000]).all(|(got, share)| got.abs_diff(share) < 150),
        "{got:?}"
    );
}
