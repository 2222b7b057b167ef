//! In an outage, a process goes by the permits that it has itself.

use super::WhenDown;
use crate::{
    algorithm::{Level, RETRY},
    base::{Nanos, Units},
    redis::{
        order::{Reply, Request, Way},
        program::{Program, status},
    },
};

/// Decides a request for permits by the number that the request itself says are held.
pub(super) fn count_permits_alone(
    when_down: WhenDown,
    program: &Program,
    request: Request,
) -> Reply {
    let Request { way, cost, held, .. } = request;
    let limit = match when_down {
        WhenDown::Local => program.policy.limit(),
        WhenDown::LocalPolicy(policy) => policy.limit(),
        WhenDown::Allow => Units::MAX,
        WhenDown::Refuse => 0,
    };
    let fits = program.settles(cost).is_none() && held + cost <= limit;
    let taken = if fits && way == Way::Turn { cost } else { 0 };
    let delay = if fits {
        Nanos::ZERO
    } else if cost > limit {
        Nanos::NEVER
    } else {
        RETRY
    };
    let remaining = limit.min(program.policy.limit()).saturating_sub(held + taken);
    let level = Level { remaining, more_in: RETRY, reset_after: RETRY };
    let status = status(program.rule, Nanos::ZERO, level);
    Reply { is_degraded: true, ..Reply::new(taken, delay, status) }
}
