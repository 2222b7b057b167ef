//! The short path of a layer that has one local rate. It asks the limiter once, and passes the request on
//! or answers it there and then. `asking.rs` is the general path.

use super::{
    Mode, Observation, RequestHead,
    gate::Fault,
    limit::Limit,
    reply::{self, Reply},
    stamp::Stamp,
};
use crate::{
    answer::{Counted, Decision},
    any::Found,
    base::{Denied, Units},
    http::HeaderStyle,
    local::Local,
    wait::Asker,
};

/// What the short path has made of a request. The parts are boxed, so that this fits in registers.
pub(super) enum Short {
    Passed,
    Refused(Box<Reply>),
    /// The request may wait, or its limit is no local rate. Nothing was charged or counted.
    Undecided(Box<Result<Found, Fault>>),
}

impl Limit {
    /// Whether a request on these terms may take the short path.
    #[inline(always)]
    pub(super) fn has_short_path(&self, (mode, cost): (Mode, Units)) -> bool {
        mode == Mode::Enforce && cost > 0 && !self.exposes_charge
    }

    /// Takes `cost` from `rate`. If the request passes, its headers go to `stamp`.
    #[inline(always)]
    pub(super) fn decide_shortly<'a>(
        &self,
        rate: impl Local<'a>,
        request: &RequestHead<'_>,
        cost: Units,
        stamp: &mut Option<Stamp>,
    ) -> Short {
        let needs_status = self.stamper.style() != HeaderStyle::RetryAfterOnly
            || self.observer.is_some()
            || self.refusal.is_some();
        if needs_status {
            return self.decide_with_status(rate, request, cost, stamp);
        }
        let Err(refused) = rate.take(cost, Asker::of(self.max_wait)) else {
            self.counts.count(Counted::Admitted);
            return Short::Passed;
        };
        match rate.limit().may_wait(refused, cost, self.max_wait) {
            Ok(()) => Short::Undecided(Box::new(Ok(Found::Local(rate.limit().target)))),
            Err(denied) => self.refuse_plainly(request, denied),
        }
    }

    #[inline(never)]
    fn decide_with_status<'a>(
        &self,
        rate: impl Local<'a>,
        request: &RequestHead<'_>,
        cost: Units,
        stamp: &mut Option<Stamp>,
    ) -> Short {
        let mut decision = rate.take_and_look(cost, Asker::of(self.max_wait));
        if let Err(refused) = decision.verdict {
            decision.verdict = rate.limit().may_wait(refused, cost, self.max_wait);
            if decision.is_admitted() {
                return Short::Undecided(Box::new(Ok(Found::Local(rate.limit().target))));
            }
        }
        self.conclude(request, &decision, stamp)
    }

    fn conclude(
        &self,
        request: &RequestHead<'_>,
        decision: &Decision,
        stamp: &mut Option<Stamp>,
    ) -> Short {
        self.counts.count(Counted::of(decision.is_admitted(), false));
        self.show(request, decision, Mode::Enforce);
        let headers = self.stamper.stamp(decision);
        if decision.is_admitted() {
            *stamp = Some(headers);
            return Short::Passed;
        }
        Short::Refused(Box::new(reply::refusal(self, request, decision, headers)))
    }

    #[inline(never)]
    fn refuse_plainly(&self, request: &RequestHead<'_>, denied: Denied) -> Short {
        self.counts.count(Counted::Refused);
        Short::Refused(Box::new(reply::standard_refusal(request, denied, Stamp::default())))
    }

    /// Shows a decision to the observer, if there is one.
    #[inline]
    pub(super) fn show(&self, request: &RequestHead<'_>, decision: &Decision, mode: Mode) {
        if let Some(observer) = &self.observer {
            observer(&Observation {
                request: *request,
                name: &self.name,
                decision: *decision,
                mode,
            });
        }
    }
}
