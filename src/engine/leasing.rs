//! What a store's user has chosen about leases.

use super::{
    heat::Heat,
    shards::{Shard, Shards},
};
use crate::algorithm::{Rule, Slack};

/// How a store leases.
pub(crate) struct Leasing {
    pub(super) slack: Slack,
    /// The shards that belong to no thread. A `ShardedLimiter` has these, and has its threads'
    /// shards at once. A `Limiter` waits for those until it is hot.
    pub(super) privates: Option<Shards>,
}

impl Leasing {
    pub(crate) const AUTO: Self = Self::when_hot(Slack::Brief);
    pub(crate) const NEVER: Self = Self::when_hot(Slack::EXACT);

    pub(crate) const fn when_hot(slack: Slack) -> Self {
        Self { slack, privates: None }
    }

    /// The leasing of a `ShardedLimiter` for so many busy `threads`.
    pub(crate) fn at_once(slack: Slack, threads: usize) -> Self {
        Self { slack, privates: Some(Shards::exactly(threads)) }
    }

    /// Whether the store can do without its rare part. The [`Heat`] alone tells these two settings
    /// apart.
    pub(super) fn needs_no_memory(&self) -> bool {
        self.privates.is_none() && matches!(self.slack, Slack::Brief | Slack::EXACT)
    }

    pub(super) fn is_at_once(&self) -> bool {
        self.privates.is_some() && self.slack != Slack::EXACT
    }

    pub(super) fn privates(&self) -> impl Iterator<Item = &Shard> + Clone {
        self.privates.iter().flat_map(Shards::iter)
    }

    /// The heat with which `rule` starts.
    pub(super) fn first_heat(&self, rule: &Rule) -> u64 {
        if self.slack.budget(rule) == 0 { Heat::OFF } else { Heat::COLD }
    }
}
