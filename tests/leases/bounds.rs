//! Never more than an exact limiter, and less only by the slack and by what revoking wastes.

use std::time::Duration;

use proptest::{collection::vec, prelude::*};

use crate::{
    support::{
        model::{Kind, Model, Units, assert_obeyed},
        random::{Edit, PERIOD, costs, edits, kinds, pauses, seeded, spec_of, specs_within},
    },
    *,
};

/// 1,000,000 a second, with the slack that a `Limiter` has by default. Each millisecond one thread is
/// offered more or less than that, and then goes idle for long, or ends.
#[test]
fn threads_that_idle_end_and_outnumber_the_shards_get_99_percent_and_no_more_than_all() {
    let _turn = my_turn();
    let cases =
        [("# burst=100_000", "1_000_000/s", 100_000), ("fixed-window #", "100_000/100ms", 0)];
    for ((shape, rate, burst), crowd) in
        cases.into_iter().flat_map(|it| [3, 12, CROWD].map(|n| (it, n)))
    {
        on_both!(policy(shape, rate), 1_000, |limiter, clock| {
            let exact = Limiter::with_clock(policy(shape, rate), clock.clone());
            let (mut crew, mut passed, mut could) = (workers(crowd), 0, 0);
            let judge = Limiter::with_clock(policy(shape, rate), clock.clone());
            for milli in 0..2_000 {
                let (offered, at) =
                    (if milli / 40 % 2 == 0 { 2_011 } else { 307 }, milli / 7 % crowd);
                let got = crew[at].run(&limiter, move |it| passes(offered, || it.try_acquire()));
                assert_eq!(judge.try_acquire_n(got), Ok(()), "{shape}: over at {milli} ms");
                (passed, could) = (passed + got, could + exact.try_acquire_up_to(offered));
                if milli % 23 == 0 {
                    crew[at] = Worker::default();
                }
                clock.advance(Duration::from_millis(1));
            }
            assert!(
                could >= 1_900_000 + burst && passed >= could * 99 / 100,
                "{shape}: {passed} of {could}"
            );
        });
    }
}

#[test]
fn a_crowd_that_races_gets_the_limit_once_and_is_counted_exactly() {
    let _turn = my_turn();
    for shape in LEASING {
        let limiter = ShardedLimiter::with_clock(policy(shape, "600_000/s"), ManualClock::new());
        let start = std::sync::Barrier::new(CROWD);
        let work = || {
            passes(1, || limiter.try_acquire().inspect(|()| _ = start.wait()))
                + passes(1_500, || limiter.try_acquire())
        };
        let raced: u64 = thread::scope(|scope| {
            let threads: Vec<_> = (0..CROWD).map(|_| scope.spawn(work)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert_eq!((raced, raced + passes(u64::MAX, || limiter.try_acquire())), (450_300, 600_000));
        assert_eq!((limiter.stats().admitted(), limiter.stats().refused()), (600_000, 1));
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn leases_never_overshoot_and_refuse_only_within_the_slack(
        spec in specs_within(100, 10_000_000),
        slack_percent in 0..120i128,
        steps in vec((0..5usize, 0..8u8, pauses(), costs(), 1..150usize), 1..40),
    ) {
        let (_turn, slack) = (my_turn(), spec.limit * slack_percent / 100);
        on_both!(policy("#", &spec.text()), slack as u64, |limiter, clock| {
            let (mut model, mut now, mut crew) = (Model::new(spec), 0, workers(5));
            for &(at, fate, pause, cost, repeats) in &steps {
                // A cost that is nearer to the limit than this revokes leases that have not expired.
                let cost = cost.of(&model, now).min(spec.limit - slack.min(spec.limit) / 2);
                now = pause.from(now, &model, cost);
                clock.set(Duration::from_nanos(now as u64));
                // Revoking wastes 1% of what is earned at most. An exact limiter forgets it in time.
                let wasted = (now * spec.count / spec.period / 100).min(slack);
                let late = now + model.tolerance();
                let bounds = model.available(now) - slack - wasted..=model.available(late);
                prop_assert!(bounds.contains(&Units::from(limiter.available())));
                let verdicts: Vec<_> = crew[at].run(&limiter, move |it| {
                    (0..repeats).map(|_| it.try_acquire_n(cost as u64).is_ok()).collect()
                });
                for passed in verdicts {
                    if passed {
                        prop_assert!(model.fits(late, cost));
                        model.record(now, cost);
                    } else {
                        prop_assert!(!model.fits(now, cost + slack + wasted) || spec.kind == Kind::Leaky);
                    }
                }
                if fate == 0 {
                    crew[at] = Worker::default();
                }
            }
        });
    }

    /// Leases grow old here, across windows, corrections, changes and pauses.
    #[test]
    fn leases_keep_their_promise_through_every_edit(
        (kind, limit) in (kinds(), 1..2_000i128),
        steps in vec((0..2usize, 0..PERIOD, 0..3i128, costs(), edits(), 1..90usize), 1..60),
    ) {
        // The slack is as large as it may be, so that the leases are a large part of the limit.
        let (_turn, spec, slack) = (my_turn(), |limit| spec_of(kind, 200 + limit), 200);
        on_both!(policy("#", &spec(limit).text()), slack as u64, |limiter, clock| {
            let (mut model, mut now, mut decisions) = (Model::new(spec(limit)), 0, Vec::new());
            let (crew, blur) = (workers(2), 1_000 * model.tolerance());
            for &(at, gap, gaps, cost, edit, repeats) in &steps {
                now += gap * gaps / 2;
                clock.set(Duration::from_nanos(now as u64));
                let cost = cost.of(&model, now);
                match edit {
                    Edit::Take => {
                        let costs = [cost].into_iter().chain(vec![1 + cost % 3; repeats]);
                        let checked: Vec<_> = crew[at].run(&limiter, |it| {
                            // `check` spends a lease, and only the plain call asks for one.
                            let call = |(nth, cost): (usize, Units)| match nth % 4 {
                                0 => (None, it.check(cost as u64), cost),
                                _ => (Some(it.try_acquire_n(cost as u64)), it.check(0), cost),
                            };
                            costs.enumerate().map(call).collect()
                        });
                        for (plain, decision, cost) in checked {
                            if plain.unwrap_or(decision.verdict()).is_ok() {
                                prop_assert!(cost <= model.available_by(now, blur));
                                model.record(now, cost);
                                decisions.extend(plain.is_none().then_some((decision, now, cost)));
                            } else {
                                prop_assert!(cost + slack > model.available_by(now, -blur) || kind == Kind::Leaky);
                            }
                        }
                    }
                    // What a cut forgives of an overdraft depends on whether there is one, so on the slack.
                    Edit::Charge if model.fits(now, cost + slack) => {
                        limiter.charge(cost as u64);
                        model.record(now, cost);
                    }
                    Edit::Refund => {
                        crew[at].run(&limiter, move |it| it.refund(cost as u64));
                        model.refund(now, cost);
                    }
                    Edit::Correct(back, percent) if 3 * back < decisions.len() => {
                        let (decision, then, cost) = decisions.remove(decisions.len() - 1 - 3 * back);
                        limiter.correct(&decision, (cost * percent / 200) as u64);
                        model.correct(now, then, cost, cost * percent / 200);
                    }
                    Edit::Change(limit) => {
                        limiter.set_policy(policy("#", &spec(limit).text())).unwrap();
                        model.change(now, spec(limit));
                    }
                    Edit::Pause(span) => {
                        limiter.pause(Duration::from_nanos(span as u64));
                        model.pause(now, span);
                    }
                    Edit::Charge | Edit::Correct(..) => {}
                }
            }
        });
    }

    #[test]
    fn reservations_and_charges_beside_old_leases_obey_the_policy(
        (kind, limit) in (kinds(), 200..2_000i128),
        steps in vec((0..2usize, 0..PERIOD, 0..3i128, costs(), 0..4u8, 0..90u64), 1..60),
    ) {
        let (_turn, spec) = (my_turn(), spec_of(kind, limit));
        on_both!(policy("#", &spec.text()), 200, |limiter, clock| {
            let (blank, mut now, mut gone, crew) = (Model::new(spec), 0, Vec::new(), workers(2));
            for &(at, gap, gaps, cost, op, singles) in &steps {
                now += gap * gaps / 2;
                clock.set(Duration::from_nanos(now as u64));
                let cost = cost.of(&blank, now) / 2;
                if op == 0 {
                    limiter.charge(cost as u64);
                } else if let Ok(place) = limiter.reserve(cost as u64, Duration::MAX) {
                    gone.push((now + place.delay().as_nanos() as i128, cost));
                }
                let passed = crew[at].run(&limiter, move |it| passes(singles, || it.try_acquire()));
                gone.extend((0..passed).map(|_| (now, 1)));
            }
            assert_obeyed(spec, gone, 2 * blank.tolerance());
        });
    }
}
