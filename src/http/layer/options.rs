//! What a user has chosen for one limit of a layer.

use std::{net::IpAddr, sync::Arc};

use super::{
    head::{Ask, Observation, RequestHead},
    mode::{Mode, SharedMode},
    reply::RefusalHook,
    stamp::Stamper,
};
use crate::{
    answer::Decision,
    base::{Nanos, Units},
    engine::shards::Shards,
    http::headers::HeaderStyle,
    policy::Policy,
};

const DEFAULT_NAME: &str = "default";

pub(super) type Observer = Arc<dyn Fn(&Observation<'_>) + Send + Sync>;

/// On what terms one limit takes one request.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// This is never [`Mode::Off`].
    pub(super) mode: Mode,
    pub(super) cost: Units,
}

#[derive(Clone)]
pub(super) struct LimitOptions {
    pub(super) name: String,
    pub(super) mode: SharedMode,
    /// The counts of the requests through the layer. The limiter itself may have other callers too.
    pub(super) counts: Arc<Shards>,
    pub(super) stamper: Stamper,
    pub(super) max_wait: Nanos,
    pub(super) cost: Option<Ask<Units>>,
    pub(super) exempt: Option<Ask<bool>>,
    /// The client's address, if the limit's keys are addresses.
    pub(super) find_client: Option<Ask<Option<IpAddr>>>,
    pub(super) policy: Option<Ask<Option<Policy>>>,
    /// Only a limit that is a `FairLimiter` has this.
    pub(super) weight: Option<Ask<u32>>,
    pub(super) refusal: Option<RefusalHook>,
    pub(super) observer: Option<Observer>,
    pub(super) exposes_charge: bool,
}

impl LimitOptions {
    pub(super) fn new() -> Self {
        Self {
            name: DEFAULT_NAME.to_owned(),
            mode: SharedMode::new(Mode::Enforce),
            counts: Arc::default(),
            stamper: Stamper::new(DEFAULT_NAME, HeaderStyle::default()),
            max_wait: Nanos::ZERO,
            cost: None,
            exempt: None,
            find_client: None,
            policy: None,
            weight: None,
            refusal: None,
            observer: None,
            exposes_charge: false,
        }
    }

    pub(super) fn rename(&mut self, name: &str) {
        name.clone_into(&mut self.name);
        self.stamper = Stamper::new(name, self.stamper.style());
    }

    /// The terms for `request`, unless it is exempt.
    #[inline(always)]
    pub(super) fn terms(&self, request: &RequestHead<'_>) -> Option<Terms> {
        let mode = self.mode.get();
        if mode == Mode::Off || self.exempt.as_ref().is_some_and(|exempt| exempt(request)) {
            return None;
        }
        Some(Terms { mode, cost: self.cost.as_ref().map_or(1, |cost| cost(request)) })
    }

    /// The policy of the request's key, if that has one of its own.
    #[inline(always)]
    pub(super) fn own_policy(&self, request: &RequestHead<'_>) -> Option<Policy> {
        self.policy.as_ref().and_then(|policy| policy(request))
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
