//! Seeded arrivals, costs, timeouts, changes, pauses and stalls, against the exact model.
//!
//! The model is told of each departure, and judges both sides: the policy had room for it within
//! 2 ms, and at no tick is there room for the first who waits.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use proptest::{collection::vec, prelude::*};
use tickgate::{Combined, KeyedLimiter, Limiter, TokioClock};
use tokio::{
    runtime::Builder,
    task::{LocalSet, spawn_local, yield_now},
    time::{Instant, advance, timeout},
};

use crate::{
    support::{
        model::{Model, Nanos, Spec, Units},
        random::{kinds, seeded},
    },
    *,
};

const MILLI: Nanos = 1_000_000;
const PERIOD: Nanos = 40 * MILLI;

#[derive(Clone, Copy, Debug)]
enum Caller {
    Patient,
    /// Is dropped after so many ms.
    Leaves(u64),
    Within(u64),
    /// With a second limit that is never the obstacle.
    Combined(u64),
    Tries,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Arrive(Caller, Units),
    /// So many ms pass, and the executor runs in each.
    Run(u64),
    /// So many ms pass, and it does not.
    Stall(u64),
    Change(Units),
    Pause(u64),
}

fn events() -> impl Strategy<Value = Event> {
    let caller = prop_oneof![
        2 => Just(Caller::Patient),
        4 => (1..90u64).prop_map(Caller::Leaves),
        2 => (0..90u64).prop_map(Caller::Within),
        2 => (1..90u64).prop_map(Caller::Combined),
        1 => Just(Caller::Tries),
    ];
    prop_oneof![
        16 => (caller, prop_oneof![Just(1), 1..9i128]).prop_map(|(who, cost)| Event::Arrive(who, cost)),
        6 => (1..25u64).prop_map(Event::Run),
        1 => (3..70u64).prop_map(Event::Stall),
        1 => (1..40i128).prop_map(Event::Change),
        1 => (1..50u64).prop_map(Event::Pause),
    ]
}

struct Judge {
    start: Instant,
    /// Charged as early as the queue may have, so it has no less room than the limiter.
    lenient: Model,
    /// Charged when callers go, so it has no more.
    strict: Model,
    /// The cost of each who waits, by order of arrival.
    waiting: BTreeMap<usize, Units>,
    /// The cost of each who went, by time and order of arrival.
    gone: BTreeMap<(Nanos, usize), Units>,
    last_gone: Nanos,
}

impl Judge {
    fn now(&self) -> Nanos {
        self.start.elapsed().as_nanos() as Nanos
    }

    /// Tasks that are let go at one instant run in any order, so departures are judged in a batch.
    fn judge_departures(&mut self) {
        for ((now, _), cost) in std::mem::take(&mut self.gone) {
            let at = self.lenient.fits_at((now - 2 * MILLI).max(self.last_gone), cost);
            assert!(at <= now + 1, "{cost} went at {now}, and fits at {at}");
            // `at` is rounded up, which would add up over a run of departures.
            self.last_gone = (at - self.lenient.tolerance()).clamp(0, now);
            self.lenient.record(self.last_gone, cost);
            self.lenient.date_back();
            self.strict.record(now, cost);
        }
    }

    fn assert_not_idle(&self) {
        let (now, first) = (self.now(), self.waiting.first_key_value());
        // A change rounds a bucket's debt up by under a nanosecond, which a cut stretches.
        let at = now - 100 * self.strict.tolerance();
        let fits = first.is_some_and(|(_, &cost)| self.strict.fits(at, cost));
        assert!(!fits, "{first:?} waits at {now}");
    }
}

async fn settle(judge: &RefCell<Judge>) {
    for _ in 0..12 {
        yield_now().await;
    }
    judge.borrow_mut().judge_departures();
}

macro_rules! simulate {
    ($spec:expr, $events:expr, |$policy:ident, $clock:ident| $owner:expr, |$built:ident| $limit:expr) => {
        let runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        LocalSet::new().block_on(&runtime, async {
            let (mut spec, $clock) = ($spec, TokioClock::new());
            let $policy = policy(&spec.text());
            let (owner, other) =
                (Rc::new($owner), Rc::new(Limiter::with_clock(Policy::unlimited(), $clock)));
            let (lenient, strict) = (Model::new(spec), Model::new(spec));
            let judge = Judge {
                start: Instant::now(),
                lenient,
                strict,
                waiting: BTreeMap::new(),
                gone: BTreeMap::new(),
                last_gone: 0,
            };
            let (judge, mut callers) = (Rc::new(RefCell::new(judge)), Vec::new());
            for (place, event) in $events.iter().copied().chain([Event::Run(100)]).enumerate() {
                match event {
                    Event::Arrive(caller, cost) => {
                        let ($built, other, judge) = (owner.clone(), other.clone(), judge.clone());
                        callers.push(spawn_local(async move {
                            let (limit, units, start) = ($limit, cost as u64, Instant::now());
                            judge.borrow_mut().waiting.insert(place, cost);
                            let passed = match caller {
                                Caller::Patient => limit.acquire_n(units).await.is_ok(),
                                Caller::Leaves(after) => {
                                    timeout(millis(after), limit.acquire_n(units)).await
                                        == Ok(Ok(()))
                                }
                                Caller::Within(span) => {
                                    limit.acquire_within(units, millis(span)).await.is_ok()
                                }
                                Caller::Combined(after) => {
                                    let both = Combined::new([other.claim(1), limit.claim(units)]);
                                    timeout(millis(after), both.acquire()).await == Ok(Ok(()))
                                }
                                Caller::Tries => limit.try_acquire_n(units).is_ok(),
                            };
                            let mut judge = judge.borrow_mut();
                            judge.waiting.remove(&place);
                            if passed {
                                let now = judge.now();
                                judge.gone.insert((now, place), cost);
                            }
                            (caller, start.elapsed())
                        }));
                    }
                    Event::Run(span) => {
                        for _ in 0..span {
                            advance(millis(1)).await;
                            settle(&judge).await;
                            judge.borrow().assert_not_idle();
                        }
                    }
                    Event::Stall(span) => advance(millis(span)).await,
                    Event::Pause(span) => {
                        let ($built, judge) = (owner.clone(), &mut *judge.borrow_mut());
                        ($limit).pause(millis(span));
                        let now = judge.now();
                        judge.lenient.pause(now, Nanos::from(span) * MILLI);
                        judge.strict.pause(now, Nanos::from(span) * MILLI);
                    }
                    Event::Change(limit) => {
                        spec = Spec { count: limit, limit, ..spec };
                        owner.set_policy(policy(&spec.text())).unwrap();
                        let judge = &mut *judge.borrow_mut();
                        judge.last_gone = judge.now();
                        judge.lenient.change(judge.last_gone, spec);
                        judge.strict.change(judge.last_gone, spec);
                    }
                }
                settle(&judge).await;
            }
            let stalls = $events.iter().any(|event| matches!(event, Event::Stall(_)));
            for caller in callers {
                if let (Caller::Within(span), took) = caller.await.unwrap() {
                    assert!(stalls || took <= millis(span));
                }
            }
            judge.borrow_mut().judge_departures();
        });
    };
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn the_queue_is_never_over_and_never_idle(
        (kind, limit) in (kinds(), 1..40i128),
        events in vec(events(), 1..120),
    ) {
        let spec = Spec { kind, count: limit, places: 0, period: PERIOD, limit };
        simulate!(spec, events, |policy, clock| Limiter::with_clock(policy, clock), |built| &*built);
        simulate!(
            spec,
            events,
            |policy, clock| KeyedLimiter::<u8>::with_clock(policy, 1, clock).unwrap(),
            |built| built.key(&0)
        );
        simulate!(spec, events, |policy, clock| ShardedLimiter::with_clock(policy, clock), |built| &*built);
    }
}
