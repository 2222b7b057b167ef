//! Looks, reasons, and the keys that a table keeps.

use tickgate::{Combined, KeyedLimiter, Limiter, Reason, WhenFull};

use crate::*;

fn table(text: &str) -> (KeyedLimiter<str, ManualClock>, ManualClock) {
    let (clock, builder) = (ManualClock::new(), KeyedLimiter::builder(policy(text), 1_000));
    (builder.keep_keys().clock(clock.clone()).build().unwrap(), clock)
}

#[test]
fn a_refusal_says_why() {
    let said = |denied: Denied| (denied.reason(), denied.to_string());
    on_each_limiter!("leaky-bucket 1/s capacity=2", |limiter, _, owner| {
        let why =
            |cost, max_wait| said(limiter.acquire_within_blocking(cost, max_wait).unwrap_err());
        assert_eq!(limiter.check(1).reason(), None);
        assert_eq!(why(1, ZERO), (Reason::Limit, "rate limit exceeded: retry after 1s".into()));
        assert_eq!(why(1, millis(1)).0, Reason::Limit);
        assert_eq!(
            why(2, FOREVER),
            (Reason::QueueFull, "rate limit's queue is full: retry after 1s".into())
        );
        limiter.pause(secs(9));
        assert_eq!(why(1, ZERO), (Reason::Paused, "rate limit paused: retry after 9s".into()));
        assert_eq!(
            why(3, FOREVER),
            (Reason::TooLarge, "rate limit exceeded: the cost can never fit".into())
        );
        let combined = Combined::new([limiter.claim(1)]);
        assert_eq!(combined.acquire_within_blocking(secs(1)).unwrap_err().reason(), Reason::Paused);
        owner.set_policy(Policy::closed()).unwrap();
        assert_eq!(why(1, FOREVER), (Reason::Closed, "rate limit closed".into()));
        assert_eq!(limiter.check(1).reason(), Some(Reason::Closed));
    });
    let full =
        KeyedLimiter::builder(policy("1/d"), 1).when_full(WhenFull::RefuseNew).build().unwrap();
    assert_eq!((0..5).find_map(|key| full.key(&key).check(1).reason()), Some(Reason::TableFull));
}

#[test]
fn usage_says_where_a_limit_stands() {
    on_each_limiter!("fixed-window 10/min", |limiter, clock| {
        limiter.try_acquire_n(4).unwrap();
        clock.advance(secs(15));
        let usage = limiter.usage();
        assert_eq!((usage.policy(), usage.remaining()), (policy("fixed-window 10/min"), 6));
        assert_eq!((usage.reset_after(), usage.paused_for(), usage.waiting()), (secs(45), None, 0));
        limiter.pause(secs(5));
        assert_eq!((limiter.usage().remaining(), limiter.usage().paused_for()), (0, Some(secs(5))));
    });
}

#[test]
fn usage_gives_a_keys_own_policy_as_it_was_spelled() {
    let (table, _) = table("unlimited");
    let texts = [
        "600/min burst=50",
        "0.125/7s burst=3",
        "26_063/d",
        "999_999_999_999/300d",
        "10_000_000_000/s",
    ];
    let kinds = EVERY_KIND.map(|shape| shape.replace('#', "70/week"));
    for text in
        texts.into_iter().chain(kinds.iter().map(|it| &**it)).chain(["fixed-window 5/month"])
    {
        table.key_with(text, policy(text)).unwrap().try_acquire().unwrap();
        assert_eq!(table.usage(text).policy().to_string(), policy(text).to_string());
        assert_eq!(table.usage(text).policy(), policy(text));
    }
}

#[test]
fn a_look_changes_no_state_and_no_count() {
    let (table, clock) = table("100/d");
    let own = || table.key_with("k", policy("100k/d")).unwrap();
    own().try_acquire_n(99_600).unwrap();
    let (key, stats) = (table.key("k"), table.stats());
    assert_eq!(
        (key.available(), key.check(0).remaining(), key.usage().remaining()),
        (400, 400, 400)
    );
    assert_eq!((key.try_acquire_n(0), key.try_acquire_up_to(0), key.charge(0)), (Ok(()), 0, ZERO));
    assert!(key.reserve(0, ZERO).is_ok() && Combined::new([key.claim(0)]).try_acquire().is_ok());
    assert_eq!(table.key_with("k", policy("5/d")).unwrap().check(0).remaining(), 0);
    assert_eq!(table.stats(), stats);
    clock.advance(secs(660));
    assert_eq!(own().available(), 400 + 763);
}

#[test]
fn a_plan_that_equals_the_tables_stays_when_the_tables_changes() {
    let (table, _) = table("300/h");
    let take = || table.key_with("k", policy("300/h")).unwrap().try_acquire_up_to(300);
    assert_eq!(take(), 300);
    table.set_policy(policy("10/h")).unwrap();
    assert_eq!(take(), 0);
}

#[test]
fn a_bucket_ends_a_pause_with_one_unit_whatever_its_policy_was() {
    for first in ["unlimited", "10/s"] {
        let (table, clock) = table(first);
        ["own", "plain"].iter().for_each(|key| table.key(key).pause(secs(1)));
        let own = table.key_with("own", policy("100/s")).unwrap();
        assert!(own.try_acquire().is_err());
        table.set_policy(policy("100/s")).unwrap();
        clock.set(secs(1));
        assert_eq!((own.available(), table.key("plain").available()), (1, 1), "{first}");
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_new_plan_reaches_waiters_with_no_decision_on_it() {
    let clock = tickgate::TokioClock::new();
    let table = &KeyedLimiter::<str>::with_clock(policy("20/s burst=1"), 9, clock).unwrap();
    let start = tokio::time::Instant::now();
    let waits = futures::future::join_all((0..5).map(|_| table.key("host").acquire()));
    let slow_down = async {
        assert_eq!(table.usage("host").waiting(), 4);
        let _ = table.key_with("host", policy("2/s burst=1")).unwrap();
    };
    let (verdicts, ()) = futures::future::join(waits, slow_down).await;
    assert_eq!((verdicts, start.elapsed()), (vec![Ok(()); 5], secs(2)));
}

#[test]
fn entries_list_the_keys_that_are_not_idle_with_their_refusals() {
    let (table, clock) = table("1/min");
    table.try_acquire("gone").unwrap();
    clock.advance(secs(60));
    table.key("paused").pause(secs(5));
    assert_eq!(table.key("looked at").available(), 1);
    assert_eq!(drain(|| table.try_acquire(&"long".repeat(100))), 1);
    let key = table.key("mallory");
    assert_eq!(drain(|| key.try_acquire()), 1);
    assert!(!key.check(1).is_admitted() && key.acquire_within_blocking(1, secs(1)).is_err());
    assert!(
        key.reserve(1, secs(1)).is_err() && Combined::new([key.claim(1)]).try_acquire().is_err()
    );
    table.try_acquire_batch([("mallory", 1), ("alice", 1)], |_, _| {});
    // Enough idle names to make the table drop them.
    (0..50_000).for_each(|key| _ = table.usage(&key.to_string()));
    let mut listed: Vec<_> =
        table.entries().unwrap().into_iter().map(|(key, it)| (key, it.refused())).collect();
    listed.sort();
    assert_eq!(listed, [("alice".into(), 0), ("mallory".into(), 6), ("paused".into(), 0)]);

    let plain = KeyedLimiter::<str>::new(policy("1/s"), 9).unwrap();
    assert!(plain.entries().unwrap_err().to_string().contains("keep_keys"));
}

#[test]
fn borrowed_parts_name_the_same_key() {
    let builder = || KeyedLimiter::<(String, u8, Vec<u8>)>::builder(policy("2/d"), 9);
    let owned = ("a".to_owned(), 1, vec![2]);
    for table in [builder().build().unwrap(), builder().keep_keys().build().unwrap()] {
        table.key_from(("a", &1, &[2][..])).try_acquire().unwrap();
        assert_eq!(table.usage(&owned).remaining(), 1);
        assert!(table.entries().map_or(true, |entries| entries[0].0 == owned));
    }
}

#[test]
fn a_combined_check_gives_each_limits_status() {
    let [a, b] = ["10/s", "5/s"].map(|text| Limiter::with_clock(policy(text), ManualClock::new()));
    let request = Combined::new([a.claim(2), b.claim(3)]);
    let check =
        || request.check().iter().map(|it| (it.reason(), it.remaining())).collect::<Vec<_>>();
    assert_eq!(check(), [(None, 8), (None, 2)]);
    assert_eq!(check(), [(Some(Reason::Limit), 8), (Some(Reason::Limit), 2)]);
}

#[cfg(feature = "serde")]
#[test]
fn answers_are_data() {
    use serde_json::{json, to_value};

    let (table, _) = table("2/s");
    table.try_acquire_n("k", 2).unwrap();
    assert_eq!(
        to_value(table.key("k").check(1)).unwrap(),
        json!({"admitted": false, "reason": "limit", "retry_after": 0.5, "limit": 2, "remaining": 0,
            "reset_after": 1.0, "window": 1.0, "degraded": false})
    );
    assert_eq!(
        to_value(table.usage("k")).unwrap(),
        json!({"policy": policy("2/s"), "remaining": 0, "reset_after": 1.0, "paused_for": null,
            "waiting": 0, "refused": 1})
    );
    assert_eq!(
        to_value(table.stats()).unwrap(),
        json!({"admitted": 1, "refused": 1, "would_refuse": 0, "delayed": 0, "degraded": 0, "shared": 0,
            "keys_forgotten": 0, "keys_refused": 0, "table_fill": 0.001})
    );
}

#[test]
fn a_key_that_a_throttle_holds_is_listed_however_long_it_was_idle() {
    let builder = KeyedLimiter::<u32>::builder(policy("5/h"), 100).keep_keys();
    let table = builder.clock(ManualClock::new()).build().unwrap();
    let mut items = tickgate::Throttled::new(0..9, table.key(&7));
    // Enough idle names to make the table drop them.
    (100..50_000).for_each(|key| _ = table.usage(&key));
    assert_eq!(items.next(), Some(0));
    let entries = table.entries().unwrap();
    assert_eq!(
        entries.iter().map(|(key, usage)| (*key, usage.remaining())).collect::<Vec<_>>(),
        [(7, 4)]
    );
}
