//! The limits of a layer.

use std::sync::Arc;

use super::{
    gate::Gate,
    mode::Mode,
    options::{LimitOptions, Terms},
    visits::Visits,
};
use crate::{answer::Stats, engine::shards::Shards};

/// All limits of one layer, in the order in which they were joined.
#[derive(Clone)]
pub(super) struct LayerLimits {
    /// There is at least one.
    pub(super) all: Vec<Arc<LayerLimit>>,
    /// A layer with several limits counts whole requests here.
    pub(super) requests: Option<Arc<Shards>>,
}

#[derive(Clone)]
pub(super) struct LayerLimit {
    pub(super) gate: Arc<dyn Gate>,
    pub(super) options: LimitOptions,
    pub(super) visits: Arc<Visits>,
    /// Whether the limiter is a local rate, or one that is local first.
    is_rate_decided_here: bool,
}

impl LayerLimit {
    pub(super) fn new(gate: Arc<dyn Gate>) -> Self {
        let is_rate_decided_here = gate.is_rate_decided_here();
        Self {
            gate,
            options: LimitOptions::new(),
            visits: Arc::new(Visits::new()),
            is_rate_decided_here,
        }
    }

    /// Gives the options to change. With other options it is another limit, which a request can meet too.
    pub(super) fn change(this: &mut Arc<Self>) -> &mut LimitOptions {
        let other = Arc::make_mut(this);
        other.visits = Arc::new(Visits::new());
        &mut other.options
    }

    /// Whether the limiter is a total that keys share.
    pub(super) fn is_fair(&self) -> bool {
        self.gate.store().is_some_and(|store| store.shares().is_some())
    }

    /// Whether a request on these `terms` can take the short path, if this is the layer's only limit.
    #[inline(always)]
    pub(super) fn has_short_path(&self, terms: Terms) -> bool {
        self.is_rate_decided_here
            && terms.mode == Mode::Enforce
            && terms.cost > 0
            && !self.options.exposes_charge
    }

    pub(super) fn stats(&self) -> Stats {
        let table = self.gate.store().filter(|store| store.keys().is_some() || self.is_fair());
        self.options.counts.stats().with_table(table.map(|store| store.stats()).unwrap_or_default())
    }
}
