//! A request's way through a layer that has several limits, a policy for each key, or a charge to
//! hand on. It holds each limit as an owned value, which a plain layer has no need of.

use std::{iter, pin::Pin, ptr};

use http::Request;

use super::{Charge, RequestHead, Settings, gate::Fault, reply, service::Course, stamp::Stamp};
use crate::{
    any::{self, Joint, Owned},
    decision::Decision,
    units::{Nanos, Units},
};

/// A limit that the request is not exempt from.
pub(super) struct Asked {
    /// Its place in [`Settings::limits`].
    index: usize,
    limit: Owned,
    cost: Units,
}

/// The limits that are enforced, or those that run dry, and what they came to.
type Group = (Vec<Asked>, Joint);
pub(super) type Decided = [Group; 2];

pub(super) struct Deciding {
    pub(super) future: Pin<Box<dyn Future<Output = Decided> + Send>>,
    /// Whether it is ready at its first poll, and needs no runtime.
    pub(super) is_instant: bool,
}

async fn decide(asked: Vec<Asked>, max_wait: Nanos) -> Group {
    let parts: Vec<_> = asked.iter().map(|asked| asked.limit.part(asked.cost)).collect();
    let joint = any::decide(&parts, max_wait).await;
    (asked, joint)
}

impl Settings {
    /// This limit, and those that were joined to it.
    pub(super) fn limits(&self) -> impl Iterator<Item = &Self> {
        iter::once(self).chain(&self.joined)
    }

    fn limit(&self, asked: &Asked) -> &Self {
        asked.index.checked_sub(1).map_or(self, |index| &self.joined[index])
    }

    pub(super) fn ask_all(&self, request: &RequestHead<'_>) -> Result<Deciding, Fault> {
        let (mut groups, mut max_wait) = ([Vec::new(), Vec::new()], Nanos::ZERO);
        for (index, settings) in self.limits().enumerate() {
            let Some(cost) = settings.cost_of(request) else { continue };
            let policy = settings.policy.as_ref().and_then(|policy| policy(request));
            match settings.gate.own(request, policy) {
                Ok(limit) => {
                    groups[usize::from(settings.dry_run)].push(Asked { index, limit, cost })
                }
                Err(fault) => {
                    settings.counts.record(false, false, false);
                    if !settings.dry_run {
                        self.requests.as_ref().inspect(|counts| counts.record(false, false, false));
                        return Err(fault);
                    }
                }
            }
            if !settings.dry_run {
                max_wait = max_wait.max(settings.max_wait);
            }
        }
        let is_local = groups.iter().flatten().all(|asked| asked.limit.is_local());
        let [enforced, dry] = groups;
        let future =
            async move { [decide(enforced, max_wait).await, decide(dry, Nanos::ZERO).await] };
        Ok(Deciding { future: Box::pin(future), is_instant: is_local && max_wait == Nanos::ZERO })
    }

    pub(super) fn conclude_all<B>(&self, request: &mut Request<B>, groups: Decided) -> Course {
        let mut all: Vec<(Asked, Decision)> = Vec::new();
        let (mut refusal, mut is_delayed) = (None, false);
        for (asked, Joint { decisions, delayed }) in groups {
            let refused = decisions.iter().position(|decision| !decision.is_admitted());
            if let Some(at) = refused.filter(|_| refusal.is_none()) {
                refusal = Some((self.limit(&asked[at]), decisions[at]));
            }
            is_delayed |= delayed;
            for (at, (asked, decision)) in asked.into_iter().zip(decisions).enumerate() {
                if refused.is_none_or(|refused| refused == at) {
                    let counts = &self.limit(&asked).counts;
                    counts.record(decision.is_admitted(), delayed, decision.is_degraded());
                }
                all.push((asked, decision));
            }
        }
        if let Some(requests) = self.requests.as_ref().filter(|_| !all.is_empty()) {
            requests.record(
                refusal.is_none(),
                is_delayed,
                all.iter().any(|(_, it)| it.is_degraded()),
            );
        }
        all.sort_by_key(|(asked, _)| asked.index);
        let stamps = |but: Option<&Self>| {
            let limits = all.iter().map(|(asked, decision)| (self.limit(asked), decision));
            let others = limits.filter(|(limit, _)| but.is_none_or(|but| !ptr::eq(*limit, but)));
            others.rfold(Stamp::default(), |rest, (limit, it)| limit.stamper.stamp(it).before(rest))
        };
        match refusal {
            Some((limit, decision)) if !limit.dry_run => {
                let mut response = reply::refusal(limit, &(&*request).into(), &decision);
                stamps(Some(limit)).apply(response.headers_mut());
                return Course::Answer(Box::new(response));
            }
            Some((_, decision)) => _ = request.extensions_mut().insert(decision),
            None => {}
        }
        let stamp = stamps(None);
        for (asked, decision) in all {
            let (limit, extensions) = (self.limit(&asked), request.extensions_mut());
            if limit.exposes_charge {
                // A dry run's refusal has charged none of the limits that run dry.
                let refused = refusal.filter(|_| limit.dry_run);
                let verdict = refused.map_or(decision.verdict, |(_, refused)| refused.verdict);
                let decision = Decision { verdict, ..decision };
                let charge = Charge::new(&limit.name, decision, asked.limit, extensions.remove());
                extensions.insert(charge);
            }
        }
        Course::Forward(stamp)
    }
}
