//! Several limits on one request, with a decision for each.

use crate::{
    base::Nanos,
    wait::{Asker, Claim, Claims, Joint},
};

/// One limit and a cost.
#[derive(Clone)]
pub(crate) enum Part<'a> {
    Local(Claim<'a>),
    #[cfg(feature = "redis")]
    Redis(crate::redis::RemoteLimit, crate::base::Units),
}

impl<'a> Part<'a> {
    fn local(&self) -> Option<Claim<'a>> {
        match self {
            Self::Local(claim) => Some(*claim),
            #[cfg(feature = "redis")]
            Self::Redis(..) => None,
        }
    }

    /// Reserves the cost, and does not wait for it.
    #[cfg(feature = "tower")]
    pub(crate) async fn reserve(&self, max_wait: Nanos) -> Joint {
        let (decision, delay) = match *self {
            Self::Local(claim @ Claim { limit, cost }) => {
                let delay = limit.reserve(cost, max_wait).map(|(_, delay)| delay);
                (
                    crate::Decision::new(cost, delay.map(drop), claim.status()),
                    delay.unwrap_or_default(),
                )
            }
            #[cfg(feature = "redis")]
            Self::Redis(ref remote, cost) => {
                let (decision, delay, _) = remote.reserve(cost, max_wait).await;
                (decision, delay)
            }
        };
        Joint { decisions: vec![decision], delayed: decision.is_admitted() && delay != Nanos::ZERO }
    }

    #[cfg(feature = "redis")]
    pub(super) fn cost(&self) -> crate::base::Units {
        match self {
            Self::Local(Claim { cost, .. }) | Self::Redis(_, cost) => *cost,
        }
    }
}

/// Takes all of `parts` within `max_wait`, or none. With no wait and no Redis, it is ready at once.
pub(crate) async fn decide(parts: &[Part<'_>], max_wait: Nanos) -> Joint {
    let claims: Vec<_> = parts.iter().filter_map(Part::local).collect();
    #[cfg(feature = "redis")]
    if claims.len() < parts.len() {
        return Box::pin(super::mixed::decide(parts, max_wait)).await;
    }
    let (all, asker) = (Claims(&claims), Asker::of(max_wait));
    #[cfg(any(feature = "tokio", feature = "async"))]
    if let [Claim { limit, cost }] = *claims {
        return match limit.check_or_wait(cost, max_wait) {
            Some(decision) => Joint { decisions: vec![decision], delayed: false },
            None => limit.wait(cost, max_wait).sleep().await,
        };
    }
    let joint = Joint { decisions: all.check(asker), delayed: false };
    #[cfg(any(feature = "tokio", feature = "async"))]
    if asker == Asker::Queues
        && joint.verdict().is_err_and(|it| it.1 != crate::Denied::TWO_POLICIES)
    {
        return crate::wait::Wait::new(crate::wait::Parts::Many(all), max_wait).sleep().await;
    }
    joint
}
