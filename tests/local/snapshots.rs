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
    for (shape, retry) in EVERY_KIND.into_iter().zip([60, 600, 600, 600, 600, 600, 600]) {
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
        // A stranger passes if its place, one of 800, is unused. Chance moves that by some 14.
        let unused = 800 - (old.stats().shared() - old.stats().refused()) as usize;
        let strangers = (1_000..2_000).filter(|key| roomy.try_acquire(&key.to_string()).is_ok());
        assert!(strangers.count().abs_diff(1_000 * unused / 800) < 80, "{shape}");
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
fn what_a_nameless_key_inherits_ages_from_the_restore_and_leaves_with_a_reset_or_a_transfer() {
    let (ahead, clock) = (ManualClock::new(), ManualClock::new());
    ahead.set(secs(1_000_000));
    let [late, reset, moved] = ["a", "b", "c"].map(|it| it.repeat(300));
    let old = table("1/h", 9, &ahead);
    [&late, &reset, &moved].iter().try_for_each(|key| old.try_acquire(key)).unwrap();
    let (new, other) = (restarted(&old, "1/h", 9, &clock), table("1/h", 9, &clock));
    new.reset(&reset);
    new.transfer(&moved, &other);
    // Enough idle names to make the table drop them.
    (0..50_000).for_each(|key| _ = new.usage(&key.to_string()));
    for table in [&restarted(&new, "1/h", 9, &clock), &new] {
        assert_eq!([&late, &reset, &moved].map(|key| table.key(key).available()), [0, 1, 1]);
    }
    assert_eq!(other.key(&moved).available(), 0);
    clock.set(secs(3_600));
    assert!(new.try_acquire(&late).is_ok());
}

#[test]
fn a_window_keeps_its_edges_through_any_number_of_restarts() {
    for shape in EVERY_KIND.into_iter().filter(|shape| shape.contains("window")) {
        let (clock, text) = (ManualClock::new(), shape.replace('#', "1000/d"));
        let never_restarted = Limiter::with_clock(policy(&text), clock.clone());
        let (mut keyed, mut plain) =
            (table(&text, 9, &clock), Limiter::with_clock(policy(&text), clock.clone()));
        for call in 1..=2_400 {
            let decision = never_restarted.check(1);
            assert!(decision.is_admitted());
            assert_eq!([keyed.key("k").check(1), plain.check(1)], [decision; 2], "{shape}, {call}");
            clock.advance(secs(360));
            if call % 60 == 0 {
                let snapshot = plain.snapshot();
                keyed = restarted(&keyed, &text, 9, &clock);
                plain = Limiter::with_clock(policy(&text), clock.clone());
                plain.restore(snapshot).unwrap();
            }
        }
    }
}

#[test]
fn a_table_that_has_begun_to_serve_takes_the_edges_too_and_loses_nothing() {
    for (text, retry) in [("fixed-window 10/h", 2_390), ("sliding-window 10/h", 2_390)] {
        let clock = ManualClock::new();
        let old = table(text, 9, &clock);
        clock.set(secs(1_200));
        old.try_acquire_n("old", 10).unwrap();
        let new = table(text, 9, &clock);
        new.try_acquire_n("new", 10).unwrap();
        new.key("paused").pause(secs(60));
        clock.advance(secs(10));
        new.restore(old.snapshot().unwrap()).unwrap();
        let waits = ["old", "new", "paused"].map(|key| wait(new.try_acquire(key)));
        assert_eq!(waits, [retry, retry, 50].map(|it| Some(secs(it))), "{text}");
    }
}

#[test]
fn a_table_takes_the_edges_though_one_has_passed_since_it_began_to_serve() {
    for text in ["fixed-window 10/h", "sliding-window 10/h"] {
        let clock = ManualClock::new();
        let snapshot = table(text, 9, &clock).snapshot().unwrap();
        clock.set(secs(3_595));
        let new = table(text, 9, &clock);
        new.try_acquire_n("k", 10).unwrap();
        clock.set(secs(3_610));
        new.restore(snapshot).unwrap();
        assert_eq!(wait(new.try_acquire("k")), Some(secs(3_590)), "{text}");
    }
}

#[test]
fn a_restore_frees_no_use_of_a_table_that_has_served_for_a_period() {
    for shape in EVERY_KIND.into_iter().filter(|shape| shape.contains("window")) {
        let (clock, text) = (ManualClock::new(), shape.replace('#', "100/h"));
        let snapshot = table(&text, 9, &clock).snapshot().unwrap();
        clock.set(secs(3_620));
        let [restored, untouched] = [(); 2].map(|()| table(&text, 9, &clock));
        for second in 7_219..10_900 {
            clock.set(secs(second));
            if second == 7_221 {
                restored.restore(snapshot.clone()).unwrap();
            }
            let passed = [&restored, &untouched].map(|it| it.key("k").try_acquire_up_to(100));
            assert_eq!(passed[0], passed[1], "{shape} at {second} s");
        }
    }
}

#[test]
fn a_standby_that_has_never_served_takes_the_edges_at_any_age() {
    for shape in EVERY_KIND.into_iter().filter(|shape| shape.contains("window")) {
        for restored_at in [1_500, 3_700, 4_900, 7_300, 8_300, 8_500, 10_700] {
            let (clock, text) = (ManualClock::new(), shape.replace('#', "100/h"));
            let standby = table(&text, 9, &clock);
            clock.set(secs(1_234));
            let primary = table(&text, 9, &clock);
            clock.set(secs(restored_at - 200));
            primary.try_acquire_n("k", 90).unwrap();
            clock.set(secs(restored_at));
            standby.restore(primary.snapshot().unwrap()).unwrap();
            for _ in 0..100 {
                assert_eq!(standby.key("k").check(3), primary.key("k").check(3), "{shape}");
                clock.advance(secs(77));
            }
        }
    }
}

#[test]
fn a_restore_on_the_real_clock_keeps_a_sliding_count_in_its_window() {
    let text = "sliding-window 100000/h";
    let clock = ManualClock::new();
    let wall = std::time::UNIX_EPOCH.elapsed().unwrap();
    clock.set(wall - secs(5_400));
    let old = Limiter::with_clock(policy(text), clock.clone());
    old.try_acquire_n(100_000).unwrap();
    clock.set(wall);
    let mut snapshot = old.snapshot();
    for _ in 0..20 {
        let new = Limiter::new(policy(text));
        new.restore(snapshot.clone()).and(new.restore(snapshot)).unwrap();
        assert!((50_000..60_000).contains(&new.available()), "{}", new.available());
        snapshot = new.snapshot();
    }
}

#[test]
fn use_that_finds_no_slot_becomes_no_pause() {
    let (clock, plan) = (ManualClock::new(), policy("fixed-window 50000/month"));
    let old = table("fixed-window 500/month", 60_000, &clock);
    let tenants = || (0..50_000).map(|key| key.to_string());
    tenants().try_for_each(|key| old.key_with(&key, plan).unwrap().try_acquire()).unwrap();
    let new = restarted(&old, "fixed-window 500/month", 10_000, &clock);
    for key in tenants() {
        let usage = new.key_with(&key, plan).unwrap().usage();
        assert!((49_990..50_000).contains(&usage.remaining()), "{usage:?}");
    }
}

#[test]
fn shared_use_is_not_added_again_by_a_second_restore_or_by_looks() {
    for shape in EVERY_KIND.into_iter().filter(|shape| !shape.contains("leaky")) {
        let (clock, text) = (ManualClock::new(), shape.replace('#', "100/d"));
        let old = table(&text, 100, &clock);
        (0..600).for_each(|key| _ = old.key(&key.to_string()).charge(90));
        // A few keys still find a free slot, and are listed.
        let is_listed = |key: &String| old.entries().unwrap().iter().any(|(it, _)| it == key);
        let mut newcomers = (600..).map(|key| key.to_string());
        let sharer = newcomers.find(|key| old.try_acquire_n(key, 41).is_ok() && !is_listed(key));
        let sharer = sharer.unwrap();
        let left = old.key(&sharer).available();
        assert!(left <= 59, "{shape}: {left}");

        let (snapshot, new) = (old.snapshot().unwrap(), table(&text, 100, &clock));
        new.restore(snapshot.clone()).and(new.restore(snapshot)).unwrap();
        let before = new.snapshot().unwrap();
        let mut lookers = (0..10_000).map(|key| key.to_string());
        assert!(lookers.all(|key| new.usage(&key).remaining() == old.usage(&key).remaining()));
        assert_eq!((new.key(&sharer).available(), new.snapshot().unwrap()), (left, before));
    }
}

#[test]
fn a_key_that_shared_a_window_from_its_first_request_passes_no_more_in_any_period() {
    let (clock, text) = (ManualClock::new(), "fixed-window 5/min start=first");
    let old = table(text, 1, &clock);
    (0..4).for_each(|key| old.key(&key.to_string()).pause(secs(900)));
    old.try_acquire("k").unwrap();
    clock.set(secs(50));
    old.try_acquire("k").unwrap();
    let mut new = restarted(&old, text, 100, &clock);
    // Its window may have opened at 0 s, or at any time since. From 220 s on it has a known one again.
    let passed = [100, 110, 161, 222, 282].map(|time| {
        clock.set(secs(time));
        new = restarted(&new, text, 100, &clock);
        drain(|| new.try_acquire("k"))
    });
    assert_eq!(passed, [4, 0, 5, 5, 5]);
}

#[test]
fn a_key_that_is_restored_among_strangers_keeps_its_use_after_theirs_has_ended() {
    let (clock, text) = (ManualClock::new(), "leaky-bucket 3/min");
    let (old, new) = (table(text, 9, &clock), table(text, 1, &clock));
    old.try_acquire("k").unwrap();
    (0..4).for_each(|key| new.key(&key.to_string()).pause(secs(900)));
    new.key_with("k", policy("leaky-bucket 60/min")).unwrap().try_acquire().unwrap();
    new.restore(old.snapshot().unwrap()).unwrap();
    clock.set(secs(19));
    assert!(new.try_acquire("k").is_err());
}

#[test]
fn a_sliding_plan_that_shared_keeps_its_overdraft_in_a_larger_table() {
    let (clock, text) = (ManualClock::new(), "sliding-window 12/min");
    let (old, plan) = (table(text, 1, &clock), policy("sliding-window 3/min"));
    (0..4).for_each(|key| old.key(&key.to_string()).pause(secs(900)));
    old.key_with("k", plan).unwrap().charge(6);
    let new = restarted(&old, text, 1_000, &clock);
    // Of the 6, over 2 still weigh until half the next window has passed.
    clock.set(secs(85));
    assert_eq!(new.key_with("k", plan).unwrap().available(), 0);
}

#[test]
fn a_plan_with_a_small_burst_that_shared_keeps_its_overdraft_in_a_larger_table() {
    let (clock, text) = (ManualClock::new(), "3/min");
    let (old, plan) = (table(text, 1, &clock), policy("12/min burst=2"));
    (0..4).for_each(|key| old.key(&key.to_string()).pause(secs(900)));
    old.key_with("k", plan).unwrap().charge(3);
    let new = restarted(&old, text, 1_000, &clock);
    // A key that shares waits until its tally ends. With a slot all along, it would wait 10 s.
    let waits = [&old, &new].map(|it| wait(it.key_with("k", plan).unwrap().try_acquire()));
    assert_eq!(waits, [Some(secs(15)); 2]);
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
    use tickgate::Snapshot;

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
    fn format_1_gives_a_window_its_edges() {
        // The key has used 10 in a window that closes at 1,500 s.
        for (algorithm, until) in [("fixed", 1_500u64), ("sliding", 2_355)] {
            let (clock, text) = (ManualClock::new(), format!("{algorithm}-window 10/15min"));
            let key = serde_json::json!({"policy": null, "paused_until": null, "uses": [[10, until * 1_000_000_000]]});
            let key = serde_json::json!(["k", key]);
            let json = serde_json::json!({"format": 1, "hashed": [],
                "named": {"taken_at": 1_000_000_000_000u64, "policy": text, "keys": [key]}});
            clock.set(secs(1_100));
            let table = table(&text, 9, &clock);
            table.restore(serde_json::from_value(json).unwrap()).unwrap();
            assert!(
                wait(table.try_acquire("k")).unwrap().abs_diff(secs(400)) <= secs(45),
                "{text}"
            );
        }
    }

    /// A table with every kind of entry: a plan, a pause, use that is set aside, a long key and shared use.
    fn with_everything(clock: &ManualClock) -> Table {
        clock.set(secs(1_000));
        let table = table("100/h", 1, clock);
        table.try_acquire_n("lowered", 100).unwrap();
        table.key_with("lowered", policy("10/h")).unwrap().try_acquire().unwrap_err();
        table.key("paused").pause(secs(900));
        table.try_acquire_n(&"long".repeat(100), 70).and(table.try_acquire_n("plain", 60)).unwrap();
        table.try_acquire_n("shares", 7).unwrap();
        table
    }

    #[test]
    fn format_2_opens_whole() {
        let clock = ManualClock::new();
        let old = with_everything(&clock);
        let new = table("100/h", 1, &clock);
        new.restore(serde_json::from_str(include_str!("snapshot-2.json")).unwrap()).unwrap();
        for key in ["paused", &"long".repeat(100), "plain", "shares", "lowered"] {
            let [old, new] =
                [&old, &new].map(|table| table.key_with(key, policy("100/h")).unwrap().usage());
            assert_eq!((new.remaining(), new.paused_for()), (old.remaining(), old.paused_for()));
        }
    }

    #[test]
    fn no_flipped_bit_changes_what_is_restored() {
        let snapshot = with_everything(&ManualClock::new()).snapshot().unwrap();
        type Open = fn(&[u8]) -> Option<Snapshot<String>>;
        let formats: [(Vec<u8>, Open); 2] = [
            (serde_json::to_vec(&snapshot).unwrap(), |bytes| serde_json::from_slice(bytes).ok()),
            (postcard::to_allocvec(&snapshot).unwrap(), |bytes| postcard::from_bytes(bytes).ok()),
        ];
        for (bytes, open) in formats {
            assert_eq!(open(&bytes).as_ref(), Some(&snapshot));
            for bit in 0..8 * bytes.len() {
                let mut damaged = bytes.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                // A policy's text has more than one spelling.
                assert!(open(&damaged).is_none_or(|opened| opened == snapshot), "bit {bit}");
            }
        }
        let json = serde_json::to_string(&snapshot).unwrap().replace("plain", "plait");
        let error = serde_json::from_str::<Snapshot<String>>(&json).unwrap_err();
        assert!(error.to_string().contains("damaged: its checksum does not match"), "{error}");
    }

    #[test]
    fn keys_that_come_back_a_little_different_are_no_damage() {
        use std::net::SocketAddr;

        #[derive(Clone, Hash, serde::Serialize)]
        struct Tenant {
            id: u32,
        }
        #[derive(serde::Deserialize)]
        #[allow(dead_code, reason = "only reading it is tested")]
        struct LaterTenant {
            id: u32,
            #[serde(default)]
            region: u8,
        }
        let tenants = KeyedLimiter::builder(policy("5/h"), 9).keep_keys().build().unwrap();
        tenants.try_acquire(&Tenant { id: 7 }).unwrap();
        let json = serde_json::to_string(&tenants.snapshot().unwrap()).unwrap();
        assert_eq!(serde_json::from_str::<Snapshot<LaterTenant>>(&json).unwrap().len(), 1);
        let error = serde_json::from_str::<Snapshot<u64>>(&json).unwrap_err();
        assert!(error.to_string().contains("a key of another type"), "{error}");

        // The binary form that `serde` gives an address has no scope.
        let peers = KeyedLimiter::builder(policy("5/h"), 9).keep_keys().build().unwrap();
        peers.try_acquire(&"[fe80::1%2]:80".parse::<SocketAddr>().unwrap()).unwrap();
        let snapshot = peers.snapshot().unwrap();
        assert_eq!(postcard::from_bytes(&postcard::to_allocvec(&snapshot).unwrap()), Ok(snapshot));
    }

    #[test]
    fn a_damaged_one_is_an_error_and_changes_nothing() {
        let changed = |old, new| FORMAT_1.replacen(old, new, 1);
        for (json, cause) in [
            (FORMAT_1[..FORMAT_1.len() - 9].to_owned(), "EOF"),
            (changed("1,\n  \"named\"", "3,\n  \"other\""), "has format 3"),
            (changed("\"format\": 1", "\"format\": 2"), "missing field `checksum`"),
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

    /// The old table goes on beside the new one.
    #[test]
    fn a_restored_key_has_what_it_would_have_had(
        shape in prop::sample::select(&EVERY_KIND[..]),
        limit in prop::sample::select(&["5/min", "100/min"][..]),
        calls in vec((1..30u64, 0..15_000u64), 1..30),
        downtime in 0..70_000u64,
    ) {
        let (clock, text) = (ManualClock::new(), shape.replace('#', limit));
        let old = table(&text, 9, &clock);
        for (cost, gap) in calls {
            clock.advance(millis(gap));
            _ = old.key("k").try_acquire_up_to(cost);
        }
        let snapshot = old.snapshot().unwrap();
        clock.advance(millis(downtime));
        let new = table(&text, 9, &clock);
        new.restore(snapshot).unwrap();
        for _ in 0..130 {
            prop_assert_eq!(new.key("k").available(), old.key("k").available());
            clock.advance(secs(1));
        }
    }
}
