//! A table that grows, and one that is full.

use std::hash::{BuildHasherDefault, DefaultHasher};

use proptest::{collection::vec, prelude::*};
use tickgate::{KeyedLimiter, Limiter, Reason, WhenFull};

use crate::{support::random::seeded, *};

type Table = KeyedLimiter<u64, ManualClock, BuildHasherDefault<DefaultHasher>>;

/// The hasher is unseeded, so that a run repeats. A `max_keys` of 1 gives four slots.
fn table(text: &str, max_keys: usize, when_full: WhenFull) -> (Table, ManualClock) {
    let clock = ManualClock::new();
    let builder = KeyedLimiter::builder(policy(text), max_keys).when_full(when_full);
    (builder.clock(clock.clone()).hasher(BuildHasherDefault::default()).build().unwrap(), clock)
}

/// Fills the slots of a table whose `max_keys` is 1.
fn fill(table: &Table) {
    (100..104).try_for_each(|key| table.try_acquire(&key)).unwrap();
}

#[test]
fn keys_stay_exact_while_threads_make_the_table_grow() {
    for shape in EVERY_KIND {
        let (table, _) = table(&shape.replace('#', "1/h"), 80_000, WhenFull::default());
        let calls = || (0..80_000).filter(|key| table.try_acquire(key).is_ok()).count();
        let passed = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(calls)).map(|thread| thread.join().unwrap())
        });
        assert_eq!(
            (passed.iter().sum::<usize>(), table.keys_in_debt()),
            (80_000, 80_000),
            "{shape}"
        );
        let stats = table.stats();
        assert!(
            stats.shared() == 0 && (stats.table_fill() - 1.0).abs() < 0.05,
            "{shape}: {stats:?}"
        );
    }
}

#[test]
fn a_flood_frees_no_abuser_and_lets_new_clients_in() {
    for shape in EVERY_KIND.into_iter().filter(|shape| !shape.contains("leaky")) {
        let (table, _) = table(&shape.replace('#', "5/15min"), 10_000, WhenFull::default());
        let take = |keys: std::ops::Range<u64>, cost| {
            keys.filter(|key| table.try_acquire_n(key, cost).is_ok()).count()
        };
        assert_eq!(take(0..100, 5), 100);
        assert!(take(1_000..31_000, 1) >= 29_970, "{shape}");
        // These have no slots.
        (100..200).for_each(|key| _ = table.key(&key).try_acquire_up_to(5));
        take(100_000..130_000, 5);
        assert_eq!(take(0..200, 1), 0, "{shape}");
        let stats = table.stats();
        assert!(stats.shared() > 20_000 && stats.table_fill() > 1.5, "{shape}: {stats:?}");
        assert_eq!((stats.keys_forgotten(), stats.keys_refused()), (0, 0));
    }
}

#[test]
fn no_choice_drops_a_pause() {
    for when_full in [WhenFull::Share, WhenFull::ForgetLeast, WhenFull::RefuseNew] {
        let (table, clock) = table("fixed-window 5/min", 100, when_full);
        (0..1_000).for_each(|key| table.key(&key).pause(secs(900)));
        (1_000..5_000).for_each(|key| _ = table.try_acquire(&key));
        table.set_policy(policy("fixed-window 50/min")).unwrap();
        clock.set(secs(899));
        for key in 0..1_000 {
            assert_eq!(table.key(&key).check(1).reason(), Some(Reason::Paused), "{when_full:?}");
        }
        clock.set(secs(900));
        assert!((0..50).all(|key| table.try_acquire(&key).is_ok()));
    }
}

/// Fills the slots of such a table with keys that cannot lose them.
fn fill_with_pauses(table: &Table) {
    (100..104).for_each(|key| table.key(&key).pause(secs(100 * 86_400)));
}

#[test]
fn nothing_is_given_back_to_a_shared_limit_and_nothing_reserved_in_it() {
    let (table, clock) = table("10/h", 1, WhenFull::Share);
    fill_with_pauses(&table);
    let (key, decision) = (table.key(&0), table.key(&0).check(10));
    key.refund(5);
    key.correct(&decision, 1);
    table.reset(&0);
    assert_eq!([wait(key.try_acquire()), wait(key.reserve(1, FOREVER))], [Some(secs(3_600)); 2]);
    clock.set(secs(3_600));
    assert_eq!(key.available(), 10);
}

#[test]
fn a_key_that_gives_back_or_reserves_gets_a_slot() {
    let (table, _) = table("10/h", 1, WhenFull::Share);
    (100..104).try_for_each(|key| table.try_acquire_n(&key, 9)).unwrap();
    table.key(&0).correct(&table.key(&0).check(6), 2);
    assert_eq!(table.key(&0).available(), 8);

    let (table, _) = self::table("10/h", 1, WhenFull::Share);
    (100..104).chain([0]).try_for_each(|key| table.try_acquire_n(&key, 10)).unwrap();
    let place = table.key(&0).reserve(1, FOREVER).unwrap();
    assert_eq!((place.delay(), place.cancel()), (secs(360), true));
    assert!((100..104).all(|key| table.try_acquire(&key).is_err()));
}

#[test]
fn an_estimate_does_not_stick_in_a_full_table() {
    for others_have_used in [1, 4_000, 100_000] {
        let (table, _) = table("fixed-window 100000/month", 1, WhenFull::Share);
        (100..104).try_for_each(|key| table.try_acquire_n(&key, others_have_used)).unwrap();
        let key = table.key(&0);
        let calls = std::iter::repeat_with(|| key.check(4_000)).take_while(|it| it.is_admitted());
        assert_eq!(calls.map(|it| key.correct(&it, 100)).count(), 961);
    }
}

#[test]
fn a_flood_through_plans_shuts_no_paid_tenant_out() {
    let (table, _) = table("fixed-window 500/month", 10_000, WhenFull::Share);
    let [free, paid] = ["fixed-window 400/month", "fixed-window 50000/month"].map(policy);
    let take = |keys: std::ops::Range<u64>, plan, cost| {
        keys.filter(|key| table.key_with(key, plan).unwrap().try_acquire_n(cost).is_ok()).count()
    };
    assert_eq!([take(0..500, paid, 20), take(10_000..40_000, free, 1)], [500, 30_000]);
    assert_eq!(take(0..1_000, paid, 1), 1_000);
    // Only a key in a slot shows its own policy.
    let has_its_slot = |key: u64| table.usage(&key).policy() == paid;
    assert!((0..500).all(|key| has_its_slot(key) && table.usage(&key).remaining() == 49_979));
    (0..10).for_each(|_| assert_eq!(take(500..1_000, paid, 1), 500));
    assert!((500..1_000).filter(|key| has_its_slot(*key)).count() >= 495);
}

#[test]
fn a_flood_that_uses_up_the_shared_words_pushes_out_no_client_of_a_small_limit() {
    let (table, _) = table("5/h", 1_000, WhenFull::Share);
    (0..50_000).for_each(|key| _ = table.try_acquire(&key));
    assert!((0..500).all(|key| table.key(&key).available() == 4));
}

#[test]
fn three_periods_after_a_flood_nobody_is_refused_for_it() {
    for shape in EVERY_KIND {
        // The clients call at 10% and at 90% of their limit, also while the flood lasts.
        for every in [millis(6_000), millis(667)] {
            let (table, clock) = table(&shape.replace('#', "100/min"), 300, WhenFull::Share);
            (1_000..1_900).for_each(|key| _ = table.key(&key).try_acquire_up_to(100));
            while clock.now() < secs(420) {
                let refused = (0..100).filter(|key| table.try_acquire(key).is_err()).count();
                assert!(refused == 0 || clock.now() < secs(180), "{shape} at {:?}", clock.now());
                clock.advance(every);
            }
        }
    }
}

#[test]
fn shared_use_of_a_window_that_has_closed_is_not_charged_to_the_next() {
    let day = secs(86_400);
    for (text, next_opens, soon) in [
        ("fixed-window 500/month", day * 31, secs(300)),
        ("fixed-window 500/d start=utc", day, secs(300)),
        ("fixed-window 500/1.5ms", Duration::from_micros(1_500), Duration::from_micros(1)),
    ] {
        let (table, clock) = table(text, 100, WhenFull::Share);
        (0..1_000).for_each(|key| _ = table.try_acquire_n(&key, 400));
        clock.set(next_opens + soon);
        assert!((960..980).all(|key| table.try_acquire_n(&key, 200).is_ok()), "{text}");
        assert!((980..1_000).all(|key| table.key(&key).check(200).is_admitted()), "{text}");
        assert!((960..1_000).all(|key| table.key(&key).available() == 300), "{text}");
    }
}

#[test]
fn a_table_that_stays_too_small_refuses_no_client_at_a_tenth_of_its_limit() {
    for shape in EVERY_KIND.into_iter().filter(|shape| !shape.contains("leaky")) {
        let (table, clock) = table(&shape.replace('#', "100/min"), 200, WhenFull::Share);
        for round in 0..100 {
            assert!((0..1_000).all(|key| table.try_acquire(&key).is_ok()), "{shape}, {round}");
            clock.advance(secs(6));
        }
        assert!(table.stats().shared() > 10_000, "{shape}");
    }
}

#[test]
fn each_charge_of_a_key_that_shares_counts_also_in_an_overdrawn_window() {
    let (table, clock) = table("fixed-window 3/min", 1, WhenFull::Share);
    fill_with_pauses(&table);
    [3, 1, 1].into_iter().for_each(|cost| _ = table.key(&0).charge(cost));
    clock.set(secs(60));
    assert!(table.key(&0).available() <= 1);
}

#[test]
fn use_that_runs_into_the_next_window_keeps_its_count_through_a_cut_and_the_loss_of_a_slot() {
    for (start, is_reserved) in [("", false), ("", true), (" start=utc", true)] {
        let [small, large] = [3, 30].map(|limit| format!("fixed-window {limit}/min{start}"));
        let clock = ManualClock::new();
        let table = |text: &str, max_keys| -> Table {
            let builder = KeyedLimiter::builder(policy(text), max_keys);
            builder
                .keep_keys()
                .hasher(BuildHasherDefault::default())
                .clock(clock.clone())
                .build()
                .unwrap()
        };
        let (first, restarted, full) = (table(&large, 9), table(&small, 9), table(&small, 1));
        first.try_acquire_n(&0, 30).unwrap();
        if is_reserved {
            assert_eq!(first.key(&0).reserve(1, FOREVER).unwrap().delay(), secs(60));
        } else {
            first.key(&0).charge(1);
        }
        first.set_policy(policy(&small)).unwrap();
        restarted.restore(first.snapshot().unwrap()).unwrap();
        fill_with_pauses(&full);
        restarted.transfer(&0, &full);
        assert_eq!(full.key_with(&0, policy(&large)).unwrap().available(), 0, "{large}");
    }
}

#[test]
fn a_sliding_key_that_gets_a_slot_takes_its_shared_use_to_have_been_late() {
    let (table, clock) = table("sliding-window 12/min", 1, WhenFull::Share);
    let on_a_small_plan = table.key_with(&0, policy("sliding-window 3/min")).unwrap();
    fill_with_pauses(&table);
    clock.set(secs(50));
    on_a_small_plan.try_acquire_n(2).unwrap();
    table.reset(&100);
    table.key_with(&0, policy("sliding-window 6/min")).unwrap().try_acquire_n(4).unwrap();
    clock.set(secs(60));
    assert_eq!(wait(on_a_small_plan.try_acquire()), Some(secs(10)));
}

#[test]
fn a_full_table_gives_a_plan_no_more_than_a_roomy_one() {
    let (first, clock) = table("fixed-window 9/h start=first", 1, WhenFull::Share);
    fill_with_pauses(&first);
    let key = first.key_with(&0, policy("fixed-window 5/h start=first")).unwrap();
    let passes_at = |minute: &u64| {
        clock.set(secs(60 * minute));
        key.try_acquire().is_ok()
    };
    assert_eq!((0..60).filter(passes_at).count(), 5);

    let (fixed, clock) = table("fixed-window 9/h", 1, WhenFull::Share);
    fill_with_pauses(&fixed);
    let key = fixed.key_with(&0, policy("fixed-window 5/h")).unwrap();
    key.charge(10);
    clock.set(secs(3_600));
    assert_eq!(wait(key.try_acquire()), Some(secs(3_600)));
}

#[test]
fn a_key_keeps_its_use_into_a_slot_out_of_it_and_across_a_change() {
    for shape in EVERY_KIND.into_iter().filter(|shape| !shape.contains("leaky")) {
        let (table, _) = table(&shape.replace('#', "10/h"), 1, WhenFull::Share);
        fill(&table);
        table.try_acquire_n(&0, 6).unwrap();
        table.set_policy(policy(&shape.replace('#', "20/h"))).unwrap();
        table.reset(&100);
        assert_eq!(table.key(&0).check(4).remaining(), 10, "{shape}");
        // Keys that owe more take its slot, and then share too.
        let plan = policy(&shape.replace('#', "1000/h"));
        let own = |key| table.key_with(&key, plan).unwrap().try_acquire_n(100);
        assert_eq!((1..=6).try_for_each(own), Ok(()));
        assert!(table.key(&0).available() <= 10 && table.key(&101).available() <= 19, "{shape}");
    }
}

#[test]
fn a_slow_plan_that_shares_a_fast_table_lasts_as_long_as_it_would() {
    let (table, clock) = table("10/s", 1, WhenFull::Share);
    let own = table.key_with(&0, policy("100/d")).unwrap();
    fill_with_pauses(&table);
    own.charge(100);
    // This names no policy, and must not let the table's earn that use back.
    table.reset(&100);
    table.key(&0).pause(secs(1));
    clock.set(secs(3_600));
    assert_eq!(wait(own.try_acquire()), Some(secs(23 * 3_600)));
}

#[test]
fn a_plan_that_is_only_a_little_slower_than_its_table_lasts_as_long_as_it_would() {
    let (table, clock) = table("10/min", 1, WhenFull::Share);
    let own = table.key_with(&0, policy("9/min")).unwrap();
    fill_with_pauses(&table);
    own.charge(9);
    table.reset(&100);
    table.key(&0).pause(millis(1));
    clock.set(secs(55));
    assert_eq!(wait(own.try_acquire_n(9)), Some(secs(5)));
}

#[test]
fn a_shared_overdraft_of_a_slower_plan_comes_along_in_a_transfer() {
    let admitted_after = |shape: &str, is_full: bool, span: Duration| {
        let plan = policy(&shape.replace('#', "3/min"));
        let (from, clock) = table(&shape.replace('#', "30/min"), 1, WhenFull::Share);
        let to = KeyedLimiter::builder(plan, 100).clock(clock.clone()).build().unwrap();
        let own = from.key_with(&0, plan).unwrap();
        if is_full {
            fill_with_pauses(&from);
        }
        own.charge(7);
        from.transfer(&0, &to);
        clock.set(span);
        (0..9).filter(|_| to.try_acquire(&0).is_ok()).count()
    };
    let mut wrong = Vec::new();
    for shape in EVERY_KIND {
        for at in [20, 70, 130, 190, 300] {
            let [shared, exact] = [true, false].map(|it| admitted_after(shape, it, secs(at)));
            if shared > exact || at == 300 && shared < exact {
                wrong.push(format!("{shape} at {at} s: {shared}, not {exact}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_waiter_gets_a_slot_in_a_full_table() {
    let (table, clock) = table("1/s", 1, WhenFull::Share);
    (100..104).for_each(|key| _ = table.key(&key).charge(100));
    table.key(&0).acquire_blocking().unwrap();
    table.key(&0).acquire_blocking().unwrap();
    assert_eq!(clock.now(), secs(1));
    assert!((100..104).all(|key| wait(table.try_acquire(&key)) >= Some(secs(99))));
}

proptest! {
    #![proptest_config(seeded(400))]

    /// Each key's admissions are put to an exact limiter of its own.
    #[test]
    fn no_key_of_a_full_table_passes_more_than_its_policy_allows(
        shape in prop::sample::select(&EVERY_KIND[..]),
        calls in vec((0..12u64, 1..4u64, 0..6_000u64, 0..20u8), 1..250),
    ) {
        let text = shape.replace('#', "5/min");
        let (table, clock) = table(&text, 1, WhenFull::Share);
        let judges = [(); 12].map(|()| Limiter::with_clock(policy(&text), clock.clone()));
        for (key, cost, gap, pauses) in calls {
            clock.advance(millis(gap));
            if pauses == 0 {
                table.key(&key).pause(secs(cost));
                judges[key as usize].pause(secs(cost));
            } else if table.try_acquire_n(&key, cost).is_ok() {
                prop_assert_eq!(judges[key as usize].try_acquire_n(cost), Ok(()));
            }
        }
        clock.advance(secs(180));
        prop_assert!((0..12).all(|key| table.key(&key).available() == judges[0].available()));
    }
}
