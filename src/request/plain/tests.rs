//! The short paths against the general one: the same calls, and no difference.

use std::time::Duration;

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::{
    PlainCall, check_generally, check_keyless, take_generally, take_keyless, try_any_short_path,
};
use crate::{
    Key, ManualClock, Policy, WhenFull,
    algorithm::Packed,
    answer::{Counted, Decision},
    base::{Nanos, Units, Verdict},
    engine::{BATCH, Keys, Leasing, Store, StoredLimit, Target},
    request::{
        IfRefused, LocalLimit,
        all_or_none::{check_all_generally, check_together},
    },
    table::{KeyHash, Shape, Table},
    wait::{Claim, Claims, set_policy},
};

/// Every algorithm and start, with `#` for a count.
const POLICIES: [&str; 10] = [
    "token-bucket #/s",
    "token-bucket #/min",
    "leaky-bucket #/s",
    "fixed-window #/s",
    "fixed-window #/s start=first",
    "fixed-window #/min start=utc",
    "fixed-window #/month start=1970-01-31T09:30+01:00",
    "sliding-window #/s",
    "rolling-window #/s",
    "rolling-window #/min",
];
/// The table starts with 8 slots and grows to 32, so these keys fill it.
const KEYS: u64 = 48;

/// Which limit a call is for.
#[derive(Clone, Copy, Debug)]
enum Who {
    Keyless,
    Key(u64),
    /// A key, and the count of its own policy.
    KeyWith(u64, Units),
}

#[derive(Clone, Debug)]
enum Step {
    Take(Who, Units),
    /// The first try of a caller that would wait.
    Next(Who, Units),
    Check(Who, Units),
    Batch(Vec<(u64, Units)>),
    Several(Vec<(Who, Units)>),
    Pause(Who, Nanos),
    Charge(Who, Units),
    Refund(Who, Units),
    Reset(Who),
    SetCount(Units),
    Switch(Policy),
    Advance(Nanos),
    Rewind(Nanos),
}

fn who() -> impl Strategy<Value = Who> {
    let key = || prop_oneof![3 => 0..4u64, 2 => 0..KEYS];
    prop_oneof![
        2 => Just(Who::Keyless),
        5 => key().prop_map(Who::Key),
        // A key mostly comes with the same policy.
        2 => (4..7u64).prop_map(|key| Who::KeyWith(key, key - 2)),
        1 => (key(), 2..5u64).prop_map(|(key, count)| Who::KeyWith(key, count)),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let cost = || prop_oneof![5 => Just(1), 1 => 0..8u64];
    let span = || (0..1_000u64, select(&[1, 1_000_000, 5_000_000, 1 << 27, 1 << 42][..]));
    let span = move || span().prop_map(|(count, unit)| Nanos(count * unit));
    prop_oneof![
        30 => (who(), cost()).prop_map(|(who, cost)| Step::Take(who, cost)),
        3 => (who(), cost()).prop_map(|(who, cost)| Step::Next(who, cost)),
        10 => (who(), cost()).prop_map(|(who, cost)| Step::Check(who, cost)),
        5 => vec((0..KEYS, cost()), 0..=BATCH).prop_map(Step::Batch),
        10 => vec((who(), cost()), 1..6).prop_map(Step::Several),
        2 => (who(), span()).prop_map(|(who, span)| Step::Pause(who, span)),
        1 => (who(), 0..12u64).prop_map(|(who, cost)| Step::Charge(who, cost)),
        2 => (who(), cost()).prop_map(|(who, units)| Step::Refund(who, units)),
        1 => who().prop_map(Step::Reset),
        2 => select(&[1, 3, 5, 40][..]).prop_map(Step::SetCount),
        1 => select(vec![Policy::closed(), Policy::unlimited()]).prop_map(Step::Switch),
        8 => span().prop_map(Step::Advance),
        1 => span().prop_map(Step::Rewind),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum Path {
    Short,
    General,
}

/// A table and a limiter without keys, which take all their calls by one path.
struct Side {
    path: Path,
    text: &'static str,
    clock: ManualClock,
    keyed: Store<ManualClock>,
    keyless: Store<ManualClock>,
}

fn policy(text: &str, count: Units) -> Policy {
    text.replace('#', &count.to_string()).parse().unwrap()
}

fn hash(key: u64) -> KeyHash {
    KeyHash::mixed(key + 1)
}

impl Side {
    fn new(path: Path, text: &'static str, when_full: WhenFull) -> Self {
        let (clock, policy) = (ManualClock::new(), policy(text, 3));
        let table = Table::new(Shape { slots_a_block: 8, first_blocks: 1, most_blocks: 4 });
        let keyed = Store::keyed(&policy, clock.clone(), Keys::new(table.unwrap(), 2, when_full));
        let keyless = Store::keyless(&policy, clock.clone(), Units::MAX, Leasing::NEVER);
        Self { path, text, clock, keyed: keyed.unwrap(), keyless }
    }

    fn limit(&self, who: Who) -> StoredLimit<'_> {
        match who {
            Who::Keyless => self.keyless.as_dyn().limit(Target::KEYLESS),
            Who::Key(key) => self.keyed.as_dyn().limit(Target::of(hash(key))),
            Who::KeyWith(key, count) => {
                self.limit(Who::Key(key)).with_any_policy(&policy(self.text, count))
            }
        }
    }

    fn key(&self, who: Who) -> Key<'_, ManualClock> {
        Key { store: &self.keyed, target: self.limit(who).target }
    }

    fn take(&self, who: Who, cost: Units, if_refused: IfRefused) -> Verdict {
        match (self.path, who) {
            (Path::General, _) => take_generally(&self.limit(who), cost, if_refused),
            (Path::Short, Who::Keyless) => take_keyless(&self.keyless, None, cost, if_refused),
            (Path::Short, _) => self.key(who).take(cost, if_refused),
        }
    }

    fn check(&self, who: Who, cost: Units) -> Decision {
        match (self.path, who) {
            (Path::General, _) => check_generally(&self.limit(who), cost, IfRefused::Leave),
            (Path::Short, Who::Keyless) => check_keyless(&self.keyless, cost, IfRefused::Leave),
            (Path::Short, _) => self.key(who).take_with_status(cost, IfRefused::Leave),
        }
    }

    fn batch(&self, requests: &[(u64, Units)]) -> Vec<Verdict> {
        let alone = |key, cost| {
            let limit = self.keyed.as_dyn().limit(Target::of(key));
            let verdict = take_generally(&limit, cost, IfRefused::Leave);
            verdict.inspect_err(|_| limit.count(cost, Counted::Refused))
        };
        let requests: Vec<_> = requests.iter().map(|(key, cost)| (hash(*key), *cost)).collect();
        if self.path == Path::General {
            return requests.iter().map(|(key, cost)| alone(*key, *cost)).collect();
        }
        let mut verdicts = [Ok(()); BATCH];
        self.keyed.as_dyn().take_keys(&requests, &mut verdicts, &alone);
        verdicts[..requests.len()].to_vec()
    }

    fn several(&self, requests: &[(Who, Units)]) -> Vec<Decision> {
        let claim = |(who, cost): &(Who, Units)| Claim { limit: self.limit(*who), cost: *cost };
        let claims: Vec<_> = requests.iter().map(claim).collect();
        match self.path {
            Path::Short => check_together(Claims(&claims), IfRefused::Leave).decisions,
            Path::General => check_all_generally(Claims(&claims), IfRefused::Leave).decisions,
        }
    }

    /// Carries `step` out, and returns all that its caller would learn.
    fn run(&self, step: &Step) -> String {
        let set = |policy| [&self.keyed, &self.keyless].map(|it| set_policy(it.as_dyn(), policy));
        match *step {
            Step::Take(who, cost) => {
                return format!("{:?}", self.take(who, cost, IfRefused::Leave));
            }
            Step::Next(who, cost) => return format!("{:?}", self.take(who, cost, IfRefused::Wait)),
            Step::Check(who, cost) => return format!("{:?}", self.check(who, cost)),
            Step::Batch(ref requests) => return format!("{:?}", self.batch(requests)),
            Step::Several(ref requests) => return format!("{:?}", self.several(requests)),
            Step::Charge(who, cost) => {
                return format!("{:?}", LocalLimit(self.limit(who)).charge(cost));
            }
            Step::SetCount(count) => return format!("{:?}", set(policy(self.text, count))),
            Step::Switch(policy) => return format!("{:?}", set(policy)),
            Step::Pause(who, span) => LocalLimit(self.limit(who)).pause(span),
            Step::Refund(who, units) => LocalLimit(self.limit(who)).refund(units),
            Step::Reset(who) => LocalLimit(self.limit(who)).reset(),
            Step::Advance(span) => self.clock.advance(span.duration()),
            Step::Rewind(span) => self.clock.set(self.clock.now().saturating_sub(span.duration())),
        }
        String::new()
    }

    /// Where every limit stands, and the table's counts.
    fn audit(&self) -> String {
        let all = (0..KEYS).map(Who::Key).chain([Who::Keyless]);
        let usages: Vec<_> = all.map(|who| LocalLimit(self.limit(who)).usage()).collect();
        format!("{usages:#?} {:?}", self.keyed.as_dyn().stats())
    }
}

proptest! {
    // `PROPTEST_CASES` raises the count.
    #![proptest_config(ProptestConfig {
        cases: ProptestConfig::default().cases.max(600),
        rng_seed: RngSeed::Fixed(29),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_short_path_answers_as_the_general_one(
        text in select(&POLICIES[..]),
        when_full in select(vec![WhenFull::Share, WhenFull::ForgetLeast, WhenFull::RefuseNew]),
        steps in vec(step(), 1..250),
    ) {
        let [short, general] = [Path::Short, Path::General].map(|it| Side::new(it, text, when_full));
        for step in &steps {
            prop_assert_eq!(short.run(step), general.run(step), "{:?}", step);
        }
        prop_assert_eq!(short.audit(), general.audit());
    }
}

/// The test above would also pass if no short path ever decided anything.
#[test]
fn the_common_calls_never_reach_the_general_path() {
    for text in POLICIES {
        let side = Side::new(Path::Short, text, WhenFull::Share);
        let shortly = |who| try_any_short_path::<Verdict>(&side.limit(who), 1);
        let is_rolling = text.starts_with("rolling");
        let own = Who::KeyWith(1, 3);
        assert_ne!(side.limit(own).target.own, Packed::NONE);

        // The general path writes a key's first own rule, and the first entry of a log.
        assert_eq!(shortly(own), None);
        side.take(own, 1, IfRefused::Leave).unwrap();
        for who in [Who::Keyless, Who::Key(0), own] {
            side.clock.advance(Duration::from_secs(1));
            assert_eq!(shortly(who), (!is_rolling).then_some(Ok(())), "{text} {who:?}");
            if is_rolling && !matches!(who, Who::KeyWith(..)) {
                side.take(who, 1, IfRefused::Leave).unwrap();
                assert_eq!(shortly(who), Some(Ok(())), "{text} {who:?}");
            }
            while side.take(who, 1, IfRefused::Leave).is_ok() {}
            assert!(shortly(who).is_some_and(|verdict| verdict.is_err()), "{text} {who:?}");

            LocalLimit(side.limit(who)).pause(Nanos(1_000));
            let follows_wall = text.contains("utc") || text.contains("month");
            assert_eq!(shortly(who).is_some(), !follows_wall, "{text} {who:?}");
        }
    }
}
