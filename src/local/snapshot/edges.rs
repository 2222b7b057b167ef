//! Giving a restored limiter the window edges of the one that it continues.
//!
//! Windows count from a limiter's creation. If they counted from each restart, a window that is longer
//! than the time between restarts would never end.

use super::{Moment, Part, Saved, Snapshot};
use crate::{
    algorithm::{Kind, Rule},
    base::Nanos,
    engine::DynStore,
};

/// Edges that are this close are the same ones, seen through two readings of the wall clock.
const JITTER: Nanos = Nanos(100_000);

/// Moves the edges of `store` to those of `snapshot`, if it can. It returns the moment to restore by.
pub(super) fn continue_windows<K>(
    store: &DynStore<'_>,
    snapshot: &Snapshot<K>,
    moment: Moment,
) -> Moment {
    let named = &snapshot.named;
    let (Some(period), Some(age)) = (common_period(snapshot), age_of(named)) else { return moment };
    let since_then = moment.wall.since(Nanos(named.taken_at));
    let [theirs, own] = [age.0 % period.0 + since_then.0 % period.0, moment.age.0];
    let shift = Nanos((theirs + period.0 - own % period.0) % period.0);
    if shift < JITTER {
        moment.with_wall(moment.wall.since(shift))
    } else if period.since(shift) < JITTER {
        moment.with_wall(moment.wall.plus(period.since(shift)))
    } else {
        store.move_edges(shift, period);
        moment
    }
}

/// The rule that a state of `part` goes by.
fn rule_of<K>(part: &Part<K>, saved: &Saved) -> Rule {
    Rule::new(saved.policy.as_deref().unwrap_or(&part.policy))
}

/// The time after which the edges of all windows in `snapshot` repeat. Only the keys of a table that is
/// `unlimited` or `closed` can differ in their periods. One that would make it over a year is left out.
fn common_period<K>(snapshot: &Snapshot<K>) -> Option<Nanos> {
    let named = snapshot.named.keys.iter().map(|(_, saved)| saved);
    let hashed = snapshot.hashed.iter().flat_map(|it| &it.part.keys).map(|(_, saved)| saved);
    let own = named.chain(hashed).filter_map(|saved| saved.policy.as_deref());
    let rules = [&snapshot.named.policy].into_iter().chain(own).map(Rule::new);
    rules.filter(Rule::has_own_edges).map(|rule| rule.window()).reduce(|common, period| {
        let multiple = common.times(period.0 / greatest_common_divisor(common.0, period.0));
        if multiple <= Nanos::YEAR { multiple } else { common }
    })
}

fn greatest_common_divisor(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}

/// How long before `part` was taken a window opened. In format 1, the end of a use shows an edge.
fn age_of<K>(part: &Part<K>) -> Option<Nanos> {
    let from_a_use = |(_, saved): &(K, Saved)| {
        let (rule, &(units, until)) = (rule_of(part, saved), saved.uses.last()?);
        let period = rule.window().0;
        let lead = match rule.kind() {
            Kind::Fixed => 0,
            // Nearly every count has faded by half a unit's time before its edge.
            Kind::Sliding => period / units.saturating_mul(2),
            _ => return None,
        };
        Some(period - (until.saturating_sub(part.taken_at) + lead) % period)
    };
    part.age.or_else(|| part.keys.iter().find_map(from_a_use)).map(Nanos)
}
