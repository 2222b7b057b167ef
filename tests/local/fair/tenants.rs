//! Tenants that call at random, and what max-min fairness would give them.

use std::{cmp::Reverse, collections::BinaryHeap, iter, ops::RangeInclusive, time::Duration};

/// A time since the start, or a span.
pub(super) type Seconds = f64;
/// Units in a second.
pub(super) type PerSecond = f64;

#[derive(Clone, Debug)]
pub(super) struct Tenant {
    pub(super) demand: PerSecond,
    pub(super) costs: RangeInclusive<u64>,
    pub(super) weight: u32,
    /// So many calls come at once.
    pub(super) batch: u32,
    pub(super) present: RangeInclusive<Seconds>,
}

/// A tenant that is always there, with a weight of 1 and single calls that cost 1.
pub(super) fn asks(demand: PerSecond) -> Tenant {
    Tenant { demand, costs: 1..=1, weight: 1, batch: 1, present: 0.0..=f64::MAX }
}

impl Tenant {
    pub(super) fn costs(self, costs: RangeInclusive<u64>) -> Self {
        Self { costs, ..self }
    }

    pub(super) fn cost(self, cost: u64) -> Self {
        self.costs(cost..=cost)
    }

    pub(super) fn weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    pub(super) fn batch(self, batch: u32) -> Self {
        Self { batch, ..self }
    }

    pub(super) fn present(self, present: RangeInclusive<Seconds>) -> Self {
        Self { present, ..self }
    }

    /// The time from one batch to the next. Single calls come at random, and larger batches evenly.
    fn gap(&self, random: &mut fastrand::Rng) -> Seconds {
        let mean_cost = (self.costs.start() + self.costs.end()) as f64 / 2.0;
        let mean = f64::from(self.batch) * mean_cost / self.demand;
        if self.batch > 1 { mean } else { -(1.0 - random.f64()).ln() * mean }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) at: Duration,
    pub(super) tenant: usize,
    pub(super) cost: u64,
}

/// The calls of all `tenants` until the `end`, in order of time.
pub(super) fn calls(tenants: &[Tenant], end: Seconds) -> impl Iterator<Item = Call> {
    let mut random = fastrand::Rng::with_seed(7);
    let first = |(index, it): (usize, &Tenant)| {
        Reverse((Duration::from_secs_f64(it.present.start() + it.gap(&mut random)), index))
    };
    let mut next: BinaryHeap<_> = tenants.iter().enumerate().map(first).collect();
    let batches = iter::from_fn(move || {
        let Reverse((at, index)) = next.pop().filter(|it| it.0.0.as_secs_f64() < end)?;
        let tenant = &tenants[index];
        let later = at + Duration::from_secs_f64(tenant.gap(&mut random));
        if tenant.present.contains(&later.as_secs_f64()) {
            next.push(Reverse((later, index)));
        }
        let call = Call { at, tenant: index, cost: random.u64(tenant.costs.clone()) };
        Some(iter::repeat_n(call, tenant.batch as usize))
    });
    batches.flatten()
}

/// What a weight of 1 gets of `rate` under max-min fairness, among the tenants that are present `at` a time.
fn share_at(rate: PerSecond, tenants: &[Tenant], at: Seconds) -> PerSecond {
    let present = Vec::from_iter(tenants.iter().filter(|it| it.present.contains(&at)));
    let mut bounds = 0.0..rate;
    for _ in 0..60 {
        let share = bounds.start.midpoint(bounds.end);
        let sum: f64 = present.iter().map(|it| it.demand.min(share * f64::from(it.weight))).sum();
        if sum > rate { bounds.end = share } else { bounds.start = share }
    }
    bounds.start
}

/// The units that each tenant would get under max-min fairness in the whole seconds `from` one to the `end`.
pub(super) fn ideal(rate: PerSecond, tenants: &[Tenant], from: Seconds, end: Seconds) -> Vec<f64> {
    let mut units = vec![0.0; tenants.len()];
    let comes_and_goes = tenants.iter().any(|it| it.present != asks(1.0).present);
    let step = if comes_and_goes { 1.0 } else { end - from };
    for at in (0..((end - from) / step) as u32).map(|it| from + (f64::from(it) + 0.5) * step) {
        let share = share_at(rate, tenants, at);
        for (units, tenant) in units.iter_mut().zip(tenants) {
            if tenant.present.contains(&at) {
                *units += step * tenant.demand.min(share * f64::from(tenant.weight));
            }
        }
    }
    units
}

/// So many tenants that are alike.
pub(super) type Group = (usize, Tenant);

pub(super) fn members(groups: &[Group]) -> Vec<Tenant> {
    groups.iter().flat_map(|(count, tenant)| vec![tenant.clone(); *count]).collect()
}

/// The units that one tenant has asked for, and those that it has got.
#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    pub(super) asked: f64,
    pub(super) got: f64,
}

/// Asserts that the `accounts` of the time `from` one second to the `end` are fair, and that little of `rate` is wasted.
///
/// A group that asks for less than its share must get over 90% of that. Each member of any other must get its
/// share, within 15%.
#[track_caller]
pub(super) fn assert_fair(
    rate: PerSecond,
    groups: &[Group],
    accounts: &[Account],
    (from, end): (Seconds, Seconds),
) {
    let ideal = ideal(rate, &members(groups), from, end);
    let used = accounts.iter().map(|it| it.got).sum::<f64>() / ideal.iter().sum::<f64>();
    assert!(used > 0.97, "only {used:.3} of the total was used");
    let mut rest = accounts.iter().zip(ideal);
    for (count, tenant) in groups {
        let group = Vec::from_iter(rest.by_ref().take(*count));
        let is_light = group[0].1 > 0.999 * tenant.demand * (end - from);
        if is_light {
            let got: f64 = group.iter().map(|(it, _)| it.got).sum();
            let part = got / group.iter().map(|(it, _)| it.asked).sum::<f64>();
            assert!(part > 0.9, "{tenant:?} got {part:.3} of what it asked");
            continue;
        }
        for (account, share) in group {
            let part = account.got / share;
            assert!((0.85..1.15).contains(&part), "{tenant:?} got {part:.3} of its share");
        }
    }
}
