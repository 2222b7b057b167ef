//! Seeded changes, transfers, corrections and pauses, against the model in exact fractions.

use proptest::{collection::vec, prelude::*};
use tickgate::KeyedLimiter;

use crate::{
    support::{
        model::{Kind, Model, Nanos, Spec, Units},
        random::{Cost, Edit, PERIOD, costs, edits, kinds, seeded, spec_of},
    },
    *,
};

/// Each change rounds a bucket's debt up by a nanosecond, and a later cut stretches that.
const BLUR: Nanos = 200_000;

/// Up to a few periods, in whole milliseconds.
fn gaps() -> impl Strategy<Value = Nanos> {
    prop_oneof![4 => Just(0), 3 => 0..3_000i128, 2 => 0..70_000i128, 1 => Just(PERIOD / 1_000_000)]
        .prop_map(|millis| millis * 1_000_000)
}

fn steps() -> impl Strategy<Value = Vec<(Nanos, Cost, Edit)>> {
    vec((gaps(), costs(), edits()), 1..70)
}

#[track_caller]
fn assert_agree(model: &Model, now: Nanos, available: u64) {
    let blur = BLUR * model.tolerance();
    let bounds = model.available_by(now, -blur)..=model.available_by(now, blur);
    assert!(bounds.contains(&available.into()), "{available} is not in {bounds:?} at {now}");
}

proptest! {
    #![proptest_config(seeded(1_500))]

    #[test]
    fn changes_corrections_and_pauses_agree_with_the_model(
        (kind, limit) in (kinds(), 1..2_000i128),
        steps in steps(),
    ) {
        on_each_limiter!(&spec_of(kind, limit).text(), |limiter, clock, owner| {
            let (mut model, mut now, mut decisions) = (Model::new(spec_of(kind, limit)), 0, Vec::new());
            for &(gap, cost, edit) in &steps {
                now += gap;
                clock.set(nanos(now as u64));
                assert_agree(&model, now, limiter.available());
                let cost = cost.of(&model, now);
                match edit {
                    Edit::Take => {
                        let decision = limiter.check(cost as u64);
                        let charged = if decision.is_admitted() { cost } else { 0 };
                        model.record(now, charged);
                        decisions.push((decision, now, charged));
                    }
                    Edit::Charge => {
                        limiter.charge(cost as u64);
                        model.record(now, cost);
                    }
                    Edit::Refund => {
                        limiter.refund(cost as u64);
                        model.refund(now, cost);
                    }
                    Edit::Correct(back, percent) if back < decisions.len() => {
                        let (decision, then, charged) = decisions.remove(decisions.len() - 1 - back);
                        let actual = charged * percent / 100;
                        limiter.correct(&decision, if decision.is_admitted() { actual as u64 } else { 99 });
                        model.correct(now, then, charged, actual);
                    }
                    Edit::Change(limit) => {
                        owner.set_policy(policy(&spec_of(kind, limit).text())).unwrap();
                        model.change(now, spec_of(kind, limit));
                    }
                    Edit::Pause(span) => {
                        limiter.pause(nanos(span as u64));
                        model.pause(now, span);
                    }
                    Edit::Correct(..) => {}
                }
                assert_agree(&model, now, limiter.available());
            }
        });
    }

    /// The key moves among plans of every algorithm. Each gets what the last one says was used.
    #[test]
    fn transfers_agree_with_the_model(
        plans in vec((kinds(), 1..2_000i128), 3),
        steps in vec((gaps(), costs(), 0..5usize), 1..60),
    ) {
        let clock = ManualClock::new();
        let specs: Vec<Spec> = plans.iter().map(|&(kind, limit)| spec_of(kind, limit)).collect();
        let table = |spec: &Spec| KeyedLimiter::<u8>::with_clock(policy(&spec.text()), 1, clock.clone());
        let tables: Vec<_> = specs.iter().map(|spec| table(spec).unwrap()).collect();
        let (mut plan, mut model, mut now) = (0, Model::new(specs[0]), 0);
        for (gap, cost, next) in steps {
            now += gap;
            clock.set(nanos(now as u64));
            let cost: Units = cost.of(&model, now);
            if tables[plan].try_acquire_n(&0, cost as u64).is_ok() {
                model.record(now, cost);
            }
            if next < tables.len() && next != plan {
                tables[plan].transfer(&0, &tables[next]);
                prop_assert_eq!(tables[plan].keys_in_debt(), 0);
                (plan, model) = (next, model.moved(now, specs[next]));
            }
            assert_agree(&model, now, tables[plan].key(&0).available());
            // However much was used before, it blocks no longer than all of this limit would.
            let periods = if model.spec.kind == Kind::Sliding { 2 } else { 1 };
            let reset_after = tables[plan].key(&0).check(0).reset_after();
            prop_assert!(reset_after <= nanos((periods * PERIOD) as u64 + 1));
        }
    }
}
