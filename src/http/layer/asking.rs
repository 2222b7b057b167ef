//! One request's way through the limits of a layer, whatever their number and kind.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Context, time::Instant};

use http::Request;

use super::{
    Charge, Limits, Mode, RequestHead,
    limit::{Asked, Limit},
    reply::{self, Reply},
    stamp::Stamp,
};
use crate::{
    Permit,
    answer::{Counted, Decision},
    any::{self, Found, Part},
    base::Nanos,
    wait::{Claim, Joint},
};

pub(super) struct Asking {
    pub(super) limits: Arc<Limits>,
    pub(super) asked: Vec<Asked>,
}

/// What the limits that are enforced, or those that run dry, have come to.
#[derive(Default)]
pub(super) struct Decided {
    /// Each with its place in [`Asking::asked`]. At most one is a refusal, and then none has charged.
    decisions: Vec<(usize, Decision)>,
    permits: Vec<Permit>,
    is_delayed: bool,
}

/// What is to become of a request.
pub(super) enum Course {
    Forward(Stamp, Vec<Permit>),
    Answer(Reply),
}

/// The rates' charges for a request that still needs its permits. `Drop` gives them back.
struct Unused(Vec<Charge>);

impl Drop for Unused {
    fn drop(&mut self) {
        self.0.iter().for_each(|charge| charge.correct(0));
    }
}

impl Decided {
    fn refusal(&self) -> Option<(usize, Decision)> {
        self.decisions.iter().copied().find(|(_, decision)| !decision.is_admitted())
    }
}

impl Asking {
    fn limit(&self, at: usize) -> &Arc<Limit> {
        &self.limits.all[self.asked[at].index]
    }

    fn part(&self, at: usize) -> Part<'_> {
        let Asked { ref found, cost, .. } = self.asked[at];
        match found {
            Found::Local(target) => {
                let store = self.limit(at).gate.store().expect("a local limit has a store");
                Part::Local(Claim { limit: store.limit(*target), cost })
            }
            #[cfg(feature = "redis")]
            Found::Redis(remote) => Part::Redis(remote.clone(), cost),
        }
    }

    fn counts_permits(&self, at: usize) -> bool {
        match &self.asked[at].found {
            Found::Local(target) => self.limit(at).gate.permits(*target).is_some(),
            #[cfg(feature = "redis")]
            Found::Redis(remote) => remote.counts_permits(),
        }
    }

    /// Whether it needs no runtime until it sleeps.
    pub(super) fn is_local(&self) -> bool {
        self.asked.iter().all(|asked| matches!(asked.found, Found::Local(_)))
    }

    /// Whether a request that has no decision yet is held in a queue, and not just by a round trip.
    pub(super) fn is_held(&self) -> bool {
        self.max_wait(Mode::Enforce) != Nanos::ZERO
            && (0..self.asked.len()).any(|at| self.has_waiters(at))
    }

    fn has_waiters(&self, at: usize) -> bool {
        match self.part(at) {
            Part::Local(claim) => claim.limit.waiting() > 0,
            #[cfg(feature = "redis")]
            Part::Redis(remote, _) => remote.waiting() > 0,
        }
    }

    fn those_in(&self, mode: Mode) -> impl Iterator<Item = usize> {
        (0..self.asked.len()).filter(move |at| self.asked[*at].mode == mode)
    }

    fn max_wait(&self, mode: Mode) -> Nanos {
        self.those_in(mode).map(|at| self.limit(at).max_wait).max().unwrap_or_default()
    }

    /// Those that run dry are asked only about a request that passes.
    pub(super) async fn decide(self: Arc<Self>) -> [Decided; 2] {
        let enforced = self.decide_in(Mode::Enforce, self.max_wait(Mode::Enforce)).await;
        let is_refused = enforced.refusal().is_some();
        [
            enforced,
            if is_refused {
                Decided::default()
            } else {
                self.decide_in(Mode::DryRun, Nanos::ZERO).await
            },
        ]
    }

    /// Permits come first, since they can be given back whole if a rate then refuses. A request that a rate
    /// holds gives them up meanwhile, or one client's queue could keep all that others share.
    async fn decide_in(&self, mode: Mode, max_wait: Nanos) -> Decided {
        let (caps, rates): (Vec<_>, Vec<_>) =
            self.those_in(mode).partition(|at| self.counts_permits(*at));
        let start = (max_wait != Nanos::ZERO && !caps.is_empty()).then(Instant::now);
        let left =
            || start.map_or(max_wait, |it| max_wait.since(Nanos::saturating_from(it.elapsed())));
        let mut decided = self.borrow_all(&caps, &left).await;
        if rates.is_empty() || decided.refusal().is_some() {
            return decided;
        }
        let parts: Vec<_> = rates.iter().map(|at| self.part(*at)).collect();
        let joint = if let ([part], Mode::DryRun) = (&*parts, mode) {
            // A reservation shows whether it would have been held, and holds nobody.
            part.reserve(self.max_wait(mode)).await
        } else {
            let mut deciding =
                pin!(any::decide(&parts, if decided.is_delayed { left() } else { max_wait }));
            let poll = |cx: &mut Context<'_>| {
                let polled = deciding.as_mut().poll(cx);
                if polled.is_pending()
                    && start.is_some()
                    && rates.iter().any(|at| self.has_waiters(*at))
                {
                    decided.permits.clear();
                }
                polled
            };
            poll_fn(poll).await
        };
        let (is_admitted, decisions) =
            (joint.verdict().is_ok(), rates.into_iter().zip(joint.decisions));
        if !is_admitted {
            decided = Decided::default();
        } else if decided.permits.len() < caps.len() {
            let charge =
                |(at, it)| Charge::new(self.limit(at), self.asked[at].found.clone(), it, None);
            let mut unused = Unused(decisions.clone().map(charge).collect());
            decided = self.borrow_all(&caps, &left).await;
            if decided.refusal().is_some() {
                return decided;
            }
            unused.0.clear();
        }
        decided.is_delayed |= joint.delayed;
        decided.decisions.extend(decisions);
        decided.decisions.sort_by_key(|(at, _)| *at);
        decided
    }

    async fn borrow_all(&self, caps: &[usize], left: &(impl Fn() -> Nanos + Sync)) -> Decided {
        let mut decided = Decided::default();
        for &at in caps {
            let (Joint { decisions, delayed }, permit) = self.borrow(at, left()).await;
            if !decisions[0].is_admitted() {
                return Decided { decisions: vec![(at, decisions[0])], ..Decided::default() };
            }
            decided.decisions.push((at, decisions[0]));
            decided.permits.extend(permit);
            decided.is_delayed |= delayed;
        }
        decided
    }

    async fn borrow(&self, at: usize, max_wait: Nanos) -> (Joint, Option<Permit>) {
        match self.part(at) {
            Part::Local(claim) => {
                let joint = any::decide(&[Part::Local(claim)], max_wait).await;
                let key = self
                    .limit(at)
                    .gate
                    .permits(claim.limit.target)
                    .filter(|_| joint.verdict().is_ok());
                (joint, key.map(|key| key.permit(claim.cost)))
            }
            #[cfg(feature = "redis")]
            Part::Redis(remote, cost) => {
                let (outcome, permit) = remote.borrow(cost, max_wait).await;
                (outcome.into(), Some(permit))
            }
        }
    }

    /// Counts the request, and tells those who want to know.
    pub(super) fn conclude<B>(&self, request: &mut Request<B>, groups: [Decided; 2]) -> Course {
        let (head, [refusal, dry_refusal]) =
            (RequestHead::from(&*request), groups.each_ref().map(Decided::refusal));
        let counted = |is_delayed| match (refusal, dry_refusal) {
            (Some(_), _) => Counted::Refused,
            (None, Some(_)) => Counted::WouldRefuse,
            (None, None) => Counted::of(true, is_delayed),
        };
        for group in &groups {
            // Of a refused request, only the limit with the longest wait has anything to tell.
            let refused = group.refusal().map(|(at, _)| at);
            for (at, decision) in
                group.decisions.iter().filter(|it| refused.is_none_or(|at| at == it.0))
            {
                let (limit, mode) = (self.limit(*at), self.asked[*at].mode);
                let how = if refused.is_some() {
                    counted(false)
                } else {
                    Counted::of(true, group.is_delayed)
                };
                if decision.cost > 0 {
                    limit.counts.record(how, decision.is_degraded());
                }
                limit.show(&head, decision, mode);
            }
        }
        let decisions =
            || groups.iter().flat_map(|group| &group.decisions).map(|(_, decision)| decision);
        if let Some(requests) =
            self.limits.requests.as_ref().filter(|_| decisions().any(|it| it.cost > 0))
        {
            requests.record(
                counted(groups.iter().any(|it| it.is_delayed)),
                decisions().any(Decision::is_degraded),
            );
        }

        // The limit that refuses comes first.
        let others =
            groups[0].decisions.iter().filter(|it| refusal.is_none_or(|(at, _)| at != it.0));
        // A cap that is closed, or has no room for the key, has no terms to state.
        let has_terms = |(at, it): &&(usize, Decision)| {
            it.status.rule.counts_permits() || !self.counts_permits(*at)
        };
        let stamps = refusal
            .iter()
            .chain(others)
            .filter(has_terms)
            .map(|(at, it)| self.limit(*at).stamper.stamp(it));
        let stamp = stamps.rev().reduce(|rest, stamp| stamp.before(rest)).unwrap_or_default();
        if let Some((at, decision)) = refusal {
            return Course::Answer(reply::refusal(self.limit(at), &head, &decision, stamp));
        }
        let extensions = request.extensions_mut();
        dry_refusal.map(|(_, decision)| extensions.insert(decision));
        for &(at, decision) in groups.iter().flat_map(|group| &group.decisions) {
            if self.limit(at).exposes_charge && !self.counts_permits(at) {
                // A dry run's refusal has charged none of the limits that run dry.
                let refused = dry_refusal.filter(|_| self.asked[at].mode == Mode::DryRun);
                let decision = Decision {
                    verdict: refused.map_or(decision.verdict, |it| it.1.verdict),
                    ..decision
                };
                let charge = Charge::new(
                    self.limit(at),
                    self.asked[at].found.clone(),
                    decision,
                    extensions.remove(),
                );
                extensions.insert(charge);
            }
        }
        Course::Forward(stamp, groups.into_iter().flat_map(|group| group.permits).collect())
    }
}
