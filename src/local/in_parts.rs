//! A cost of any size, taken piece by piece.

#[cfg(any(feature = "tokio", feature = "async"))]
use std::future::poll_fn;
use std::{mem, sync::Arc};

use super::{
    limit::Limit,
    pace::{Pacer, WhenClosed},
};
#[cfg(any(feature = "tokio", feature = "async"))]
use crate::wait::budget;
use crate::{
    algorithm::Kind,
    base::{Units, Verdict},
    request::{IfRefused, PlainCall},
};

/// Takes all of `cost` if it is available now, which needs no pieces and no allocation. A leaky bucket would admit
/// its whole capacity in that way, and then keep all others waiting.
#[inline(always)]
fn take_whole<'a>(limit: impl PlainCall<'a>, cost: Units) -> bool {
    let may_take_whole = cost <= 1 || limit.stored().likely_kind() != Kind::Leaky;
    may_take_whole && limit.take(cost, IfRefused::Wait).is_ok()
}

/// What is left to take of a cost.
struct Rest<'a> {
    units: Units,
    pacer: Pacer<'a>,
}

impl<'a> Rest<'a> {
    fn new(limit: impl Limit + 'a, units: Units) -> Self {
        Self { units, pacer: Pacer::for_one_cost(Arc::new(limit)) }
    }

    /// How many units to ask the pacer for, after those that it has just paid for.
    fn wanted(&mut self) -> Option<usize> {
        self.units -= mem::take(&mut self.pacer.paid) as Units;
        (self.units > 0).then(|| usize::try_from(self.units).unwrap_or(usize::MAX))
    }
}

#[inline]
pub(super) fn block<'a>(limit: impl PlainCall<'a> + Limit + 'a, cost: Units) -> Verdict {
    if take_whole(limit, cost) {
        return Ok(());
    }
    let mut rest = Rest::new(limit, cost);
    while let Some(wanted) = rest.wanted() {
        rest.pacer.pay(wanted, WhenClosed::Fail)?;
    }
    Ok(())
}

#[cfg(any(feature = "tokio", feature = "async"))]
pub(super) async fn acquire<'a>(limit: impl PlainCall<'a> + Limit + 'a, cost: Units) -> Verdict {
    budget::spend().await;
    if take_whole(limit, cost) {
        return Ok(());
    }
    let mut rest = Rest::new(limit, cost);
    while let Some(wanted) = rest.wanted() {
        poll_fn(|cx| rest.pacer.poll_pay(cx, wanted, WhenClosed::Fail)).await?;
    }
    Ok(())
}
