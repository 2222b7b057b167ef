//! Saving use, and restoring it in another limiter.

use proptest::{collection::vec, prelude::*};
use tickgate::{KeyedLimiter, Limiter};

use crate::{support::random::seeded, *};

type Table = KeyedLimiter<str, ManualClock>;

/// A manual clock's reading is its wall time too, so a later table has another origin.
fn table(text: &str, max_keys: usize, clock: &ManualClock) -> Table {
    KeyedLimiter::builder(policy(text), max_keys).keep_keys().clock(clock.clone()).build().unwrap()
}

fn restarted(old: &Table, text: &str, max_keys: usize, clock: &ManualClock) -> Table {
    let new = table(text, max_keys, clock);
    new.restore(old.snapshot().unwrap()).unwrap();
    new
}

#[test]
fn use_pauses_and_own_policies_come_back_and_the_time_between_is_earned() {
    for (shape, retry) in EVERY_KIND.into_iter().zip([60, 600, 900, 600, 600, 990, 600]) {
        let (clock, text) = (ManualClock::new(), shape.replace('#', "5/15min"));
        let text = if shape.contains("leaky") { text + " capacity=5" } else { text };
        let (old, plan) = (table(&text, 100, &clock), policy(&text.replace("5/", "50/")));
        old.key("spent").charge(if shape.contains("token") { 6 } else { 5 });
        old.key_with("own", plan).unwrap().charge(50);
        old.key("paused").pause(secs(3_600));
        let snapshot = old.snapshot().unwrap();
        clock.set(secs(300));
        let new = table(&text, 9, &clock);
        new.restore(snapshot.clone()).and(new.restore(snapshot)).unwrap();
        let waits = wait(new.try_acquire("spent")).unwrap();
        assert!(waits.abs_diff(secs(retry)) <= nanos(1), "{shape}: {waits:?}");
        assert_eq!(new.usage("own").policy(), plan);
        assert_eq!(new.usage("paused").paused_for(), Some(secs(3_300)));
        assert_eq!((new.entries().unwrap().len(), new.stats().admitted()), (3, 0));
    }
}

#[test]
fn a_limiter_has_one_too() {
    let clock = ManualClock::new();
    let limiter = |text| Limiter::with_clock(policy(text), clock.clone());
    let old = limiter("fixed-window 10/min start=utc");
    _ = [10, 10, 5].map(|cost| old.reserve(cost, FOREVER).unwrap());
    let snapshot = old.snapshot();
    for (minutes, left) in [(0, 0), (1, 0), (2, 5), (3, 10)] {
        clock.set(secs(60 * minutes + 7));
        let new = limiter("fixed-window 10/min start=utc");
        new.restore(snapshot.clone()).unwrap();
        assert_eq!(new.available(), left);
    }
    assert!(old.snapshot().is_empty());
}

#[test]
fn another_policy_is_a_change_and_live_use_is_never_lowered() {
    for shape in EVERY_KIND.into_iter().filter(|shape| !shape.contains("leaky")) {
        let (clock, sized) = (ManualClock::new(), |rate| shape.replace('#', rate));
        let old = table(&sized("10/h"), 9, &clock);
        ["more", "less", "none"].iter().for_each(|key| old.try_acquire_n(key, 6).unwrap());
        old.set_policy(Policy::closed()).unwrap();
        let new = table(&sized("20/h"), 9, &clock);
        new.try_acquire_n("more", 9).and(new.try_acquire_n("less", 2)).unwrap();
        new.restore(old.snapshot().unwrap()).unwrap();
        assert_eq!(
            ["more", "less", "none"].map(|key| new.key(key).available()),
            [11, 14, 14],
            "{shape}"
        );
        let lower = restarted(&old, &sized("2/h"), 9, &clock);
        assert!(wait(lower.try_acquire("none")) <= Some(secs(5_400)), "{shape}");
    }
}

#[test]
fn a_wall_clock_that_went_back_earns_nothing() {
    for shape in EVERY_KIND {
        let (before, after, text) =
            (ManualClock::new(), ManualClock::new(), shape.replace('#', "1/h"));
        before.set(secs(36_000));
        let old = table(&text, 9, &before);
        old.try_acquire("k").unwrap();
        let [then, now] =
            [&old, &restarted(&old, &text, 9, &after)].map(|it| wait(it.try_acquire("k")));
        assert!(then.unwrap().abs_diff(now.unwrap()) <= nanos(1), "{shape}: {then:?}, {now:?}");
    }
}

#[test]
fn keys_without_a_slot_or_a_name_stay_limited_through_two_restarts_and_other_sizes() {
    for shape in EVERY_KIND {
        let (clock, text) = (ManualClock::new(), shape.replace('#', "1/h"));
        let old = table(&text, 100, &clock);
        let keys =
            || std::iter::once("long".repeat(100)).chain((0..600).map(|key| key.to_string()));
        keys().for_each(|key| _ = old.try_acquire(&key));
        for max_keys in [1, 50_000] {
            let once = restarted(&old, &text, max_keys, &clock);
            let twice = table(&text, 1_000, &clock);
            // These are known to it before the snapshot is.
            keys().step_by(2).for_each(|key| _ = twice.usage(&key));
            twice.restore(once.snapshot().unwrap()).unwrap();
            for new in [&twice, &once] {
                assert!(keys().all(|key| new.try_acquire(&key).is_err()), "{shape}, {max_keys}");
            }
        }
        let roomy = restarted(&old, &text, 50_000, &clock);
        // A stranger passes if its shared word, one of 400, is unused. Chance moves that by some 16.
        let unused = 400 - (old.stats().shared() - old.stats().refused()) as usize;
        let strangers = (1_000..2_000).filter(|key| roomy.try_acquire(&key.to_string()).is_ok());
        assert!(strangers.count().abs_diff(1_000 * unused / 400) < 90, "{shape}");
        clock.set(secs(7_200));
        assert!(roomy.snapshot().unwrap().is_empty() && roomy.try_acquire("599").is_ok());
    }
}

#[test]
fn a_snapshot_under_load_has_all_that_was_used_before_it() {
    let clock = ManualClock::new();
    let old = table("1/h", 2_000, &clock);
    (0..1_000).try_for_each(|key| old.try_acquire(&key.to_string())).unwrap();
    std::thread::scope(|scope| {
        // Pauses take the slots of the keys above.
        let load = scope
            .spawn(|| (1_000..12_000).for_each(|key| old.key(&key.to_string()).pause(secs(1))));
        for is_last in std::iter::repeat_with(|| load.is_finished()) {
            let later = ManualClock::new();
            later.set(secs(2));
            let new = restarted(&old, "1/h", 20_000, &later);
            assert!((0..1_000).all(|key| new.try_acquire(&key.to_string()).is_err()));
            if is_last {
                break;
            }
        }
    });
}

#[test]
fn an_own_policy_comes_back_whatever_the_tables_is() {
    let (clock, plan) = (ManualClock::new(), policy("fixed-window 100/d"));
    let old = table("unlimited", 9, &clock);
    old.key_with("k", plan).unwrap().try_acquire_n(70).unwrap();
    let usage = restarted(&old, "10/s", 9, &clock).usage("k");
    assert_eq!((usage.policy(), usage.remaining()), (plan, 30));
}

#[test]
fn what_a_nameless_key_inherits_ages_from_the_restore_and_ends_with_a_reset() {
    let (ahead, clock) = (ManualClock::new(), ManualClock::new());
    ahead.set(secs(1_000_000));
    let (old, [late, forgiven]) = (table("1/h", 9, &ahead), ["a", "b"].map(|it| it.repeat(300)));
    old.try_acquire(&late).and(old.try_acquire(&forgiven)).unwrap();
    let new = restarted(&old, "1/h", 9, &clock);
    new.reset(&forgiven);
    // Enough idle names to make the table drop them.
    (0..50_000).for_each(|key| _ = new.usage(&key.to_string()));
    assert!(new.try_acquire(&forgiven).is_ok());
    clock.set(secs(3_600));
    assert!(new.try_acquire(&late).is_ok());
}

#[test]
fn keys_that_shared_a_window_from_their_first_request_go_on_sharing() {
    let (clock, text) = (ManualClock::new(), "fixed-window 5/min start=first");
    let old = table(text, 1, &clock);
    (0..4).for_each(|key| old.key(&key.to_string()).pause(secs(900)));
    old.try_acquire("k").unwrap();
    clock.set(secs(50));
    // Strangers keep all four shared words open until 110 s.
    for key in (4..99).map(|key| key.to_string()) {
        if old.key(&key).usage().reset_after() < secs(60) {
            old.try_acquire(&key).unwrap();
        }
    }
    let new = restarted(&old, text, 100, &clock);
    let passed = [100, 110].map(|time| {
        clock.set(secs(time));
        drain(|| new.try_acquire("k"))
    });
    assert_eq!(passed, [3, 0]);
}

#[test]
fn a_limiter_that_cannot_take_it_says_why() {
    let clock = ManualClock::new();
    let old = table("1/h", 1, &clock);
    (0..9).for_each(|key| _ = old.try_acquire(&key.to_string()));
    let unkept = KeyedLimiter::<str>::with_clock(policy("1/h"), 9, clock.clone()).unwrap();
    for (new, cause) in [
        (table("fixed-window 1/h", 9, &clock), "keep the algorithm"),
        (table("unlimited", 9, &clock), "never had a limit"),
        (unkept, "keep_keys"),
    ] {
        let error = new.restore(old.snapshot().unwrap()).unwrap_err().to_string();
        assert!(error.contains(cause) && new.keys_in_debt() == 0, "{error}");
    }
}

#[cfg(feature = "serde")]
mod stored {
    use super::*;

    const FORMAT_1: &str = include_str!("snapshot-1.json");

    fn open(json: &str) -> (Table, ManualClock, Result<(), String>) {
        let clock = ManualClock::new();
        clock.set(secs(1_100));
        let table = table("rolling-window 5/15min", 100, &clock);
        let restored = serde_json::from_str(json)
            .map_err(|error| error.to_string())
            .and_then(|snapshot| table.restore(snapshot).map_err(|error| error.to_string()));
        (table, clock, restored)
    }

    #[test]
    fn format_1_opens_whole() {
        let (table, clock, restored) = open(FORMAT_1);
        restored.unwrap();
        let again = serde_json::to_string(&table.snapshot().unwrap()).unwrap();
        for table in [&table, &open(&again).0] {
            assert_eq!(["alice", "acme"].map(|key| table.usage(key).remaining()), [2, 8]);
            // Those whose SipHash 2-4, of their bytes and 0xff, is in the last quarter.
            let sharing = ('a'..='z').filter(|key| table.usage(&key.to_string()).remaining() == 1);
            assert_eq!(sharing.collect::<String>(), "hlnz");
            assert_eq!(table.usage("mallory").paused_for(), Some(secs(3_500)));
        }
        clock.set(secs(1_300));
        assert_eq!(table.usage("alice").remaining(), 4);
    }

    #[test]
    fn format_1_opens_in_a_binary_format_too() {
        let (table, clock, _) = open("");
        // The release's derived writer gave these bytes for `FORMAT_1`.
        table
            .restore(postcard::from_bytes(include_bytes!("snapshot-1.postcard")).unwrap())
            .unwrap();
        assert_eq!(["alice", "acme", "h"].map(|key| table.usage(key).remaining()), [2, 8, 1]);
        clock.set(secs(1_300));
        assert_eq!(table.usage("alice").remaining(), 4);
    }

    /// The table has inherited shared words of format 1, and has some of its own.
    #[test]
    fn format_2_keeps_keys_that_were_hashed_either_way() {
        let clock = ManualClock::new();
        clock.set(secs(1_100));
        let new_table = |max_keys| table("rolling-window 5/15min", max_keys, &clock);
        let old = new_table(100);
        old.restore(serde_json::from_str(FORMAT_1).unwrap()).unwrap();
        // It is too long to be kept by name.
        let long = (0..).map(|it| format!("{it:300}")).find(|key| old.key(key).available() == 5);
        let long = long.unwrap();
        old.try_acquire_n(&long, 3).unwrap();

        let snapshot = old.snapshot().unwrap();
        let json = serde_json::to_string(&snapshot).unwrap();
        assert!(json.starts_with(r#"{"format":2,"#), "{json}");
        let binary = postcard::to_allocvec(&snapshot).unwrap();
        for stored in [serde_json::from_str(&json).unwrap(), postcard::from_bytes(&binary).unwrap()]
        {
            assert_eq!(snapshot, stored);
            let new = new_table(100);
            new.restore(stored).unwrap();
            assert_eq!([&long, "h", "a"].map(|key| new.usage(key).remaining()), [2, 1, 5]);
        }
    }

    #[test]
    fn a_damaged_one_is_an_error_and_changes_nothing() {
        let changed = |old, new| FORMAT_1.replacen(old, new, 1);
        for (json, cause) in [
            (FORMAT_1[..FORMAT_1.len() - 9].to_owned(), "EOF"),
            (changed("1,\n  \"named\"", "3,\n  \"other\""), "has format 3"),
            (changed("\"format\": 1", "\"format\": 2"), "missing field `hashed_1_3`"),
            (changed("[12, ", "[0, "), "entry 1 has a use of no units"),
            (changed("[12, ", "[18446744073709551615, "), "more than can be counted"),
            (changed("[12, ", "[-1, "), "invalid value"),
            (changed("1300000000000", "1900000000001"), "out of order"),
            (changed("4600000000000", "18446744073709551615"), "30 years"),
            (changed("rolling-window 20/15min", "unlimited"), "more uses"),
            (changed("20/15min", "0/15min"), "0/15min"),
            (changed("\"places\": 4", "\"places\": 3"), "out of order or range"),
        ] {
            let (table, _, restored) = open(&json);
            assert!(
                restored.as_ref().is_err_and(|error| error.contains(cause)),
                "{cause}: {restored:?}"
            );
            assert!(table.snapshot().unwrap().is_empty());
        }
    }

    proptest! {
        #![proptest_config(seeded(2_000))]

        #[test]
        fn no_numbers_make_it_panic(
            shape in prop::sample::select(&EVERY_KIND[..]),
            rate in prop::sample::select(&["1/366d", "7/ms", "1000000/s", "99999/d"][..]),
            numbers in vec((any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift), 6),
        ) {
            let (text, n) = (shape.replace('#', rate), numbers);
            let uses = [(n[0], n[2].saturating_add(n[3])), (n[1], n[2].saturating_add(n[4]))];
            let saved = serde_json::json!({"policy": null, "paused_until": n[5], "uses": &uses[..1 + n[0] as usize % 2]});
            let json = serde_json::json!({"format": 1, "hashed": [],
                "named": {"taken_at": n[2], "policy": text, "keys": [["k", saved]]}});
            let table = table(&text, 1, &ManualClock::new());
            let restored = table.restore(serde_json::from_value(json).unwrap());
            prop_assert!(restored.is_ok() || table.keys_in_debt() == 0);
            let _ = (table.usage("k"), table.try_acquire("k"), table.snapshot());
        }
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    /// The old table goes on beside the new one, which restarts on a window's edge or anywhere.
    #[test]
    fn a_restored_key_has_what_it_would_have_had(
        shape in prop::sample::select(&EVERY_KIND[..]),
        limit in prop::sample::select(&["5/min", "100/min"][..]),
        calls in vec((1..30u64, 0..15_000u64), 1..30),
        (downtime, is_on_edge) in (0..70_000u64, any::<bool>()),
    ) {
        let (clock, text) = (ManualClock::new(), shape.replace('#', limit));
        let old = table(&text, 9, &clock);
        for (cost, gap) in calls {
            clock.advance(millis(gap));
            _ = old.key("k").try_acquire_up_to(cost);
        }
        let (snapshot, back) = (old.snapshot().unwrap(), clock.now() + millis(downtime));
        clock.set(if is_on_edge { secs(back.as_secs() / 60 * 60 + 60) } else { back });
        let new = table(&text, 9, &clock);
        new.restore(snapshot).unwrap();
        let has_same_edges = is_on_edge || !["fixed-window #", "sliding-window #"].contains(&shape);
        let mut had = vec![];
        for _ in 0..130 {
            had.push([&old, &new].map(|table| table.key("k").available()));
            clock.advance(secs(1));
        }
        prop_assert!(had.iter().all(|[old, new]| new <= old), "{:?}", had);
        // A rolling window's use may be dated a slice later.
        let late = if has_same_edges { 2 } else { 120 };
        prop_assert!(had.iter().zip(&had[late..]).all(|([old, _], [_, new])| new >= old), "{:?}", had);
    }
}
