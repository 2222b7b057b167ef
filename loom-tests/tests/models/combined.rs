//! Combined limits. At the end, each model reports what is available of both.

use loom_tests::{Model, Race};

use super::{Timed, policy, verdict};
use crate::{Combined, Limiter, ManualClock};

type Pair = Timed<[Limiter<ManualClock>; 2]>;

fn pair(algorithm: &str, rates: [&str; 2]) -> Pair {
    Timed::new(|clock| {
        rates.map(|rate| Limiter::with_clock(policy(algorithm, rate), clock.clone()))
    })
}

fn both(limits: &Pair, order: [usize; 2]) -> &'static str {
    verdict(Combined::new(order.map(|index| limits[index].claim(1))).try_acquire())
}

fn available(limits: &Pair) -> String {
    format!("{} {}", limits[0].available(), limits[1].available())
}

/// Each may win one limit and lose the other. Both then undo, and nothing stays charged.
pub fn opposite_orders_never_both_pass(algorithm: &'static str) -> Model {
    Race::new(|| pair(algorithm, ["1/s", "1/s"]))
        .thread(|limits| both(limits, [0, 1]))
        .thread(|limits| both(limits, [1, 0]))
        .at_end(available)
        .outcomes(&["ok, no => 0 0", "no, ok => 0 0", "no, no => 1 1"])
}

/// The second thread takes the second limit, then uses up the first in a later window. Undoing the
/// old charge must not give any of that back.
pub fn a_late_undo_gives_nothing_away(algorithm: &'static str) -> Model {
    Race::new(|| pair(algorithm, ["2/s", "1/h"]))
        .thread(|limits| both(limits, [0, 1]))
        .thread(|limits| {
            let second = verdict(limits[1].try_acquire());
            format!("{second} {}", verdict(limits.at(5_000)[0].try_acquire_n(2)))
        })
        .at_end(available)
        .outcomes(&["ok, no ok => 0 0", "no, ok ok => 0 0", "no, ok no => 2 0"])
}
