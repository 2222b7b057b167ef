//! Every feature at once: algorithms, plans, costs, corrections, pauses, changes, transfers, a full table
//! and restarts. `PROPTEST_CASES` raises the count of cases.
//!
//! The tables under test may be tiny, and are restarted. Two judges hear what they admit.
//!
//! | Judge | The tables may be looser | They may be stricter |
//! |---|---|---|
//! | The [`Definition`] of the most generous policy | Never | Always |
//! | Roomy tables that never restart | Only for a key whose policy changed while its table was crowded: a bucket, or a rolling window by one slice | Only while crowded, and for three periods after the last debt of that time |

mod definition;

use proptest::{collection::vec, prelude::*, sample::select, test_runner::TestCaseResult};
use tickgate::{Decision, Key, KeyedLimiter, Reason};

use self::definition::{Algorithm, Definition, Millis, PERIOD};
use crate::{support::random::seeded, *};

type Table = KeyedLimiter<u8, ManualClock>;

const KEYS: usize = 12;
/// A table with a `max_keys` of 1 has so many slots.
const SLOTS: usize = 4;
const ROOMY: usize = 100;
/// Every time is a multiple of this, so that `start=first` has nothing to round.
const TICK: Millis = 100;
/// The counts and bursts that a case chooses its policies from. No bucket takes over two periods to fill.
const SIZES: [(u64, u64); 7] = [(3, 3), (5, 5), (5, 10), (12, 12), (12, 2), (30, 30), (40, 20)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Plan {
    /// The key follows its table.
    None,
    /// One of the case's policies.
    Own(usize),
    Closed,
    Unlimited,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Take(usize, u64),
    /// If it is refused, it waits as long as it is told and calls again.
    Retry(usize, u64),
    Charge(usize, u64),
    /// The key's latest decision really cost this.
    Correct(usize, u64),
    Pause(usize, Millis),
    Reset(usize),
    /// From its next call on, the key comes with this plan.
    ChangePlan(usize, Plan),
    /// One of the two tables gets one of the case's policies.
    ChangeTable(usize, usize),
    Transfer(usize),
    Restart {
        down_for: Millis,
        is_roomy: bool,
        keeps_seed: bool,
        restores: usize,
    },
    Wait(Millis),
    /// The crowd leaves, and three clients go on within their limits.
    Calm,
}

fn steps() -> impl Strategy<Value = Step> {
    let key = || prop_oneof![0..3usize, 0..KEYS];
    let cost = || prop_oneof![3 => Just(1), 2 => 1..6u64, 1 => 1..45u64];
    let span =
        || prop_oneof![4 => 0..80i64, 2 => 0..700i64, 1 => Just(600)].prop_map(|it| it * TICK);
    let plan = prop_oneof![
        2 => Just(Plan::None),
        6 => (0..3usize).prop_map(Plan::Own),
        1 => select(&[Plan::Closed, Plan::Unlimited][..]),
    ];
    let restart = (span(), any::<bool>(), any::<bool>(), 1..3usize);
    prop_oneof![
        40 => (key(), cost()).prop_map(|(key, cost)| Step::Take(key, cost)),
        3 => (key(), cost()).prop_map(|(key, cost)| Step::Retry(key, cost)),
        3 => (key(), cost()).prop_map(|(key, cost)| Step::Charge(key, cost)),
        6 => (key(), cost()).prop_map(|(key, actual)| Step::Correct(key, actual)),
        2 => (key(), span()).prop_map(|(key, span)| Step::Pause(key, span)),
        1 => key().prop_map(Step::Reset),
        6 => (key(), plan).prop_map(|(key, plan)| Step::ChangePlan(key, plan)),
        2 => (0..2usize, 0..3usize).prop_map(|(table, policy)| Step::ChangeTable(table, policy)),
        2 => key().prop_map(Step::Transfer),
        3 => restart.prop_map(|(down_for, is_roomy, keeps_seed, restores)| {
            Step::Restart { down_for, is_roomy, keeps_seed, restores }
        }),
        14 => span().prop_map(Step::Wait),
        1 => Just(Step::Calm),
    ]
}

#[derive(Clone, Debug)]
struct Case {
    algorithm: Algorithm,
    sizes: Vec<(u64, u64)>,
    is_roomy: bool,
    born_at: Millis,
    seed: u64,
    steps: Vec<Step>,
}

fn cases() -> impl Strategy<Value = Case> {
    use Algorithm::{First, Fixed, Leaky, Rolling, Sliding, Token, Utc};
    let algorithms = select(&[Token, Token, Leaky, Fixed, First, Utc, Sliding, Rolling][..]);
    // With one size, plans and changes are all the same policy, and no check has an exception.
    let sizes = prop_oneof![3 => vec(select(&SIZES[..]), 3), 1 => select(&SIZES[..]).prop_map(|it| vec![it; 3])];
    (algorithms, sizes, prop::bool::weighted(0.3), 0..1_000i64, any::<u64>(), vec(steps(), 1..120))
        .prop_map(|(algorithm, sizes, is_roomy, ticks, seed, steps)| Case {
            algorithm,
            sizes,
            is_roomy,
            born_at: ticks * TICK,
            seed,
            steps,
        })
}

fn policy_of(algorithm: Algorithm, (count, burst): (u64, u64)) -> Policy {
    policy(&match algorithm {
        Algorithm::Token => format!("{count}/min burst={burst}"),
        Algorithm::Leaky => format!("leaky-bucket {count}/min capacity={burst}"),
        Algorithm::Fixed => format!("fixed-window {count}/min"),
        Algorithm::First => format!("fixed-window {count}/min start=first"),
        Algorithm::Utc => format!("fixed-window {count}/min start=utc"),
        Algorithm::Sliding => format!("sliding-window {count}/min"),
        Algorithm::Rolling => format!("rolling-window {count}/min"),
    })
}

/// A table whose hashes have this `seed`, so that a run repeats. It takes that from an empty snapshot.
fn table(policy: Policy, is_roomy: bool, seed: u64, clock: &ManualClock) -> Table {
    let builder = KeyedLimiter::builder(policy, if is_roomy { ROOMY } else { 1 });
    let table = builder.keep_keys().clock(clock.clone()).build().unwrap();
    let part = serde_json::json!({"taken_at": 0, "policy": "unlimited", "keys": []});
    let hashed = serde_json::json!({"function": "sip13", "seed": [seed, 0], "places": 1 << 20, "part": part});
    let empty = serde_json::json!({"format": 1, "named": part, "hashed": [hashed]});
    table.restore(serde_json::from_value(empty).unwrap()).unwrap();
    table
}

/// A restore and a change each round a bucket's debt by under a nanosecond, which a slower rate stretches.
const ROUNDING: Duration = Duration::from_micros(1);

fn is_rounding(refusal: &Decision) -> bool {
    refusal.retry_after().is_some_and(|wait| wait <= ROUNDING)
}

/// A decision that may still be corrected.
struct Estimate {
    tested: Decision,
    roomy: Decision,
    cost: u64,
    at: Millis,
}

struct Client {
    /// Which of the two tables it is in.
    table: usize,
    plan: Plan,
    /// The limit that it last called under.
    last_policy: Option<Policy>,
    estimate: Option<Estimate>,
    definition: Definition,
    has_called: bool,
    /// Whether it has called under two policies since the last calm. A tally lasts as the first would have it.
    has_changed_policy: bool,
}

struct World {
    algorithm: Algorithm,
    policies: Vec<Policy>,
    /// A bucket's period is the time that it takes to fill.
    longest_period: Millis,
    clock: ManualClock,
    now: Millis,
    seed: u64,
    is_roomy: bool,
    tested: [Table; 2],
    roomy: [Table; 2],
    clients: Vec<Client>,
    /// Whether a tiny table has had more clients than slots since the last calm.
    is_crowded: bool,
    /// By then every pause has ended, and the slowest policy has earned every overdraft.
    debts_end_at: Millis,
}

impl World {
    fn new(&Case { algorithm, ref sizes, is_roomy, born_at, seed, .. }: &Case) -> Self {
        let clock = ManualClock::new();
        clock.set(millis(born_at as u64));
        let policies: Vec<_> = sizes.iter().map(|size| policy_of(algorithm, *size)).collect();
        let (count, burst) =
            sizes.iter().fold((0, 0), |most, it| (it.0.max(most.0), it.1.max(most.1)));
        let client = |_| Client {
            table: 0,
            plan: Plan::None,
            last_policy: None,
            estimate: None,
            definition: Definition::new(algorithm, count, burst, born_at),
            has_called: false,
            has_changed_policy: false,
        };
        let tables = |is_roomy| [0, 1].map(|nth| table(policies[nth], is_roomy, seed, &clock));
        let (tested, roomy) = (tables(is_roomy), tables(true));
        let fills_slowly = sizes.iter().any(|(count, burst)| burst > count);
        let is_bucket = matches!(algorithm, Algorithm::Token | Algorithm::Leaky);
        let longest_period = if is_bucket && fills_slowly { 2 * PERIOD } else { PERIOD };
        let clients = (0..KEYS).map(client).collect();
        Self {
            algorithm,
            policies,
            longest_period,
            clock,
            now: 0,
            seed,
            is_roomy,
            tested,
            roomy,
            clients,
            is_crowded: false,
            debts_end_at: 0,
        }
    }

    fn is_bucket(&self) -> bool {
        matches!(self.algorithm, Algorithm::Token | Algorithm::Leaky)
    }

    fn wait(&mut self, span: Millis) {
        self.now += span;
        self.clock.advance(millis(span as u64));
    }

    fn own_policy(&self, key: usize) -> Option<Policy> {
        match self.clients[key].plan {
            Plan::None => None,
            Plan::Own(nth) => Some(self.policies[nth]),
            Plan::Closed => Some(Policy::closed()),
            Plan::Unlimited => Some(Policy::unlimited()),
        }
    }

    /// The client's limit in the tested table, and in the roomy one.
    fn limits(&self, key: usize) -> [Key<'_, ManualClock>; 2] {
        [&self.tested, &self.roomy].map(|tables| {
            let (table, name) = (&tables[self.clients[key].table], key as u8);
            self.own_policy(key).map_or(table.key(&name), |own| table.key_with(&name, own).unwrap())
        })
    }

    /// Notes that the client calls, and gives it its plan with a cost that is always refused.
    fn arrive(&mut self, key: usize) {
        self.clients[key].has_called = true;
        self.note_a_crowd();
        let policy = self.own_policy(key).unwrap_or(self.roomy[self.clients[key].table].policy());
        if policy.rate().is_some() {
            self.note_policy(key, policy);
            self.limits(key).into_iter().for_each(|it| _ = it.try_acquire_n(u64::MAX));
        }
    }

    fn note_a_crowd(&mut self) {
        let callers = self.clients.iter().filter(|it| it.has_called).count();
        self.is_crowded |= !self.is_roomy && callers > SLOTS;
    }

    fn note_policy(&mut self, key: usize, policy: Policy) {
        let client = &mut self.clients[key];
        let has_changed = client.last_policy.replace(policy).is_some_and(|last| last != policy);
        client.has_changed_policy |= has_changed;
    }

    fn note_overdraft(&mut self, units: u64) {
        self.debts_end_at = self.debts_end_at.max(self.now) + PERIOD * units.div_ceil(3) as Millis;
    }

    fn take(&mut self, key: usize, cost: u64) -> Result<Decision, TestCaseError> {
        self.arrive(key);
        let [tested, roomy] = self.limits(key);
        let (decision, could) = (tested.check(cost), roomy.available());
        prop_assert_ne!(decision.reason(), Some(Reason::TableFull));
        if !decision.is_admitted() {
            prop_assert!(
                self.is_crowded || cost > could || is_rounding(&decision),
                "refused {cost} of {could}: {decision:?}"
            );
            return Ok(decision);
        }
        let (judged, now) = (roomy.check(cost), self.now);
        if !judged.is_admitted() {
            // A log that was once too long to be exact goes on rounding up to slices, and a tally does not.
            let is_within_a_slice = self.algorithm == Algorithm::Rolling
                && judged.retry_after().is_some_and(|wait| wait <= millis(PERIOD as u64) / 32);
            let has_changed = self.is_crowded && self.clients[key].has_changed_policy;
            let is_excused = has_changed && (self.is_bucket() || is_within_a_slice);
            prop_assert!(
                is_excused || is_rounding(&judged),
                "admitted {cost} of {could}: {decision:?}"
            );
            roomy.charge(cost);
        }
        let client = &mut self.clients[key];
        if client.plan != Plan::Unlimited {
            prop_assert!(client.definition.allows(now, cost), "admitted {cost}: {decision:?}");
            client.definition.record(now, cost);
            let estimate = Estimate { tested: decision, roomy: judged, cost, at: now };
            client.estimate = judged.is_admitted().then_some(estimate);
        }
        Ok(decision)
    }

    fn retry(&mut self, key: usize, cost: u64) -> TestCaseResult {
        if let Some(wait) = self.take(key, cost)?.retry_after() {
            self.wait(wait.as_nanos().div_ceil(1_000_000 * TICK as u128) as Millis * TICK);
            let again = self.take(key, cost)?;
            prop_assert!(again.is_admitted(), "after {wait:?}: {again:?}");
        }
        Ok(())
    }

    fn charge(&mut self, key: usize, cost: u64) {
        if matches!(self.clients[key].plan, Plan::None | Plan::Own(_)) {
            self.arrive(key);
            self.limits(key).into_iter().for_each(|it| _ = it.charge(cost));
            self.clients[key].definition.record(self.now, cost);
            self.note_overdraft(cost);
        }
    }

    fn correct(&mut self, key: usize, actual: u64) {
        let Some(Estimate { tested, roomy, cost, at }) = self.clients[key].estimate.take() else {
            return;
        };
        if !matches!(self.clients[key].plan, Plan::None | Plan::Own(_)) {
            return;
        }
        self.arrive(key);
        let [own, judge] = self.limits(key);
        own.correct(&tested, actual);
        judge.correct(&roomy, actual);
        if actual > cost {
            self.clients[key].definition.record(self.now, actual - cost);
            self.note_overdraft(actual - cost);
        } else {
            self.clients[key].definition.give_back(self.now, cost - actual, at);
        }
    }

    fn pause(&mut self, key: usize, span: Millis) {
        self.arrive(key);
        self.limits(key).into_iter().for_each(|it| it.pause(millis(span as u64)));
        self.debts_end_at = self.debts_end_at.max(self.now) + span;
    }

    fn reset(&mut self, key: usize) {
        let client = &mut self.clients[key];
        for tables in [&self.tested, &self.roomy] {
            tables[client.table].reset(&(key as u8));
        }
        client.definition.reset();
        client.estimate = None;
    }

    fn change_table(&mut self, table: usize, policy: Policy) {
        for tables in [&self.tested, &self.roomy] {
            tables[table].set_policy(policy).unwrap();
        }
        for key in 0..KEYS {
            if self.clients[key].table == table && self.clients[key].has_called {
                self.note_policy(key, policy);
            }
        }
    }

    fn transfer(&mut self, key: usize) {
        self.arrive(key);
        let from = self.clients[key].table;
        for tables in [&self.tested, &self.roomy] {
            tables[from].transfer(&(key as u8), &tables[1 - from]);
        }
        self.note_policy(key, self.roomy[1 - from].policy());
        self.clients[key].table = 1 - from;
        self.clients[key].estimate = None;
        // Use that the key has shared stays behind too, and may come along again.
        self.note_overdraft(if self.is_crowded { 6 } else { 0 });
    }

    fn restart(&mut self, down_for: Millis, is_roomy: bool, keeps_seed: bool, restores: usize) {
        let saved = self
            .tested
            .each_ref()
            .map(|it| (it.policy(), serde_json::to_string(&it.snapshot().unwrap()).unwrap()));
        self.wait(down_for);
        self.is_roomy = is_roomy;
        self.seed = self.seed.wrapping_add((!keeps_seed).into());
        self.tested = saved.map(|(policy, json)| {
            let new = table(policy, is_roomy, self.seed, &self.clock);
            (0..restores).for_each(|_| new.restore(serde_json::from_str(&json).unwrap()).unwrap());
            new
        });
        self.clients.iter_mut().for_each(|it| it.estimate = None);
        self.note_a_crowd();
    }

    /// Three clients call once a minute, which is a third of the lowest rate. Three periods after the last
    /// debt has ended, they and all others have what they would have in a roomy table.
    fn calm(&mut self) -> TestCaseResult {
        let period = self.longest_period;
        let debts_end_at = self.debts_end_at.max(self.now);
        (0..KEYS).for_each(|key| self.reset(key));
        self.wait(debts_end_at - self.now);
        while self.now < debts_end_at + 3 * period + 2 * PERIOD {
            for key in 0..3 {
                let is_due =
                    self.now >= debts_end_at + 3 * period && self.clients[key].plan != Plan::Closed;
                let decision = self.take(key, 1)?;
                prop_assert!(
                    decision.is_admitted() || !is_due,
                    "{key} is still refused: {decision:?}"
                );
            }
            self.wait(PERIOD);
        }
        self.wait(2 * period);
        self.is_crowded = false;
        for key in 0..KEYS {
            self.reset(key);
            let client = &mut self.clients[key];
            (client.has_called, client.has_changed_policy, client.last_policy) =
                (false, false, None);
        }
        Ok(())
    }

    fn run(&mut self, step: Step) -> TestCaseResult {
        match step {
            Step::Take(key, cost) => _ = self.take(key, cost)?,
            Step::Retry(key, cost) => self.retry(key, cost)?,
            Step::Charge(key, cost) => self.charge(key, cost),
            Step::Correct(key, actual) => self.correct(key, actual),
            Step::Pause(key, span) => self.pause(key, span),
            Step::Reset(key) => self.reset(key),
            Step::ChangePlan(key, plan) => self.clients[key].plan = plan,
            Step::ChangeTable(table, nth) => self.change_table(table, self.policies[nth]),
            Step::Transfer(key) => self.transfer(key),
            Step::Restart { down_for, is_roomy, keeps_seed, restores } => {
                self.restart(down_for, is_roomy, keeps_seed, restores);
            }
            Step::Wait(span) => self.wait(span),
            Step::Calm => self.calm()?,
        }
        Ok(())
    }

    /// With no crowd, any number of restarts gives the answers of none.
    fn assert_same(&self) -> TestCaseResult {
        for key in (0..KEYS).filter(|_| !self.is_crowded) {
            let [tested, roomy] = self.limits(key).map(Key::usage);
            let apart = tested.reset_after().abs_diff(roomy.reset_after());
            // A bucket's time to fill says all that it has, and without the rounding to whole units.
            let has_as_much = tested.remaining() == roomy.remaining() || self.is_bucket();
            let is_same =
                apart <= ROUNDING && has_as_much && tested.paused_for() == roomy.paused_for();
            prop_assert!(is_same, "{key} has {tested:?}, not {roomy:?}");
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded(ProptestConfig::default().cases.max(4_000)))]

    #[test]
    fn no_mix_of_features_gives_anything_for_free_or_locks_anybody_out(case in cases()) {
        let mut world = World::new(&case);
        for step in &case.steps {
            world.run(*step)?;
            world.assert_same()?;
        }
    }
}
