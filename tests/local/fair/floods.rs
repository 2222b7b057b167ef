//! Floods of keys that call once.

use std::ops::Range;

use tickgate::ManualClock;

use super::{Total, total};
use crate::{drain, millis};

const BUSY: usize = 0;
const QUIET: usize = 1;

/// What has passed in a run.
#[derive(Debug, Default)]
struct Passed {
    busy: usize,
    quiet: usize,
    flood: usize,
}

/// In each of these milliseconds, so many `new_keys` call, and then a busy key. A quiet key calls 10 times a second.
fn run(total: &Total, clock: &ManualClock, span: Range<u64>, new_keys: usize) -> Passed {
    let mut passed = Passed::default();
    for milli in span {
        clock.set(millis(milli));
        let first_key = 2 + milli as usize * new_keys;
        passed.flood +=
            (0..new_keys).filter(|at| total.try_acquire(&(first_key + at)).is_ok()).count();
        passed.busy += drain(|| total.try_acquire(&BUSY));
        if milli % 100 == 0 {
            passed.quiet += usize::from(total.try_acquire(&QUIET).is_ok());
        }
    }
    passed
}

#[test]
fn a_flood_takes_most_of_the_total_and_leaves_each_known_key_a_512th() {
    let (total, clock) = total("1000/s", 10_000);
    run(&total, &clock, 0..3_000, 0);
    run(&total, &clock, 3_000..9_000, 20);

    let Passed { busy, quiet, flood } = run(&total, &clock, 9_000..29_000, 20);
    assert!((busy + quiet + flood).abs_diff(20_000) <= 5, "{busy} + {quiet} + {flood}");
    assert!([busy, quiet].iter().all(|got| got.abs_diff(20_000 / 512) <= 2), "{busy}, {quiet}");
}

#[test]
fn the_shares_are_back_a_second_after_a_flood() {
    for max_keys in [1, 100, 100_000] {
        let (total, clock) = total("1000/s", max_keys);
        run(&total, &clock, 0..10_000, 20);
        run(&total, &clock, 10_000..11_000, 0);

        let Passed { busy, quiet, .. } = run(&total, &clock, 11_000..16_000, 0);
        assert!(
            quiet == 50 && busy.abs_diff(4_950) < 50,
            "{busy}, {quiet} with max_keys {max_keys}"
        );
    }
}

#[test]
fn new_keys_that_ask_for_less_than_the_total_all_pass() {
    let (total, clock) = total("4000/s", 100);
    let Passed { busy, quiet, flood } = run(&total, &clock, 0..10_000, 3);
    assert_eq!((flood, quiet), (30_000, 100));
    assert!((10_000..12_500).contains(&busy), "{busy}");
}

#[test]
fn a_flood_does_not_make_a_small_table_forget_a_busy_key() {
    let (total, clock) = total("1000/s", 10);
    run(&total, &clock, 0..3_000, 0);
    assert_eq!(run(&total, &clock, 3_000..4_000, 20).busy, 0);
    assert_eq!(total.stats().keys_forgotten(), 0);
}

#[test]
fn a_table_that_is_too_small_for_its_busy_keys_says_so() {
    let (total, clock) = total("1000/s", 10);
    run(&total, &clock, 0..3_000, 0);
    assert_eq!((total.stats().table_fill(), total.stats().keys_forgotten()), (0.1, 0));

    for key in 2..200 {
        clock.advance(millis(400));
        total.key(&key).charge(400);
    }
    assert!(total.stats().table_fill() > 1.0 && total.stats().keys_forgotten() > 100);
}
