//! One limit's part in a request on several. The request reads all their words, then the clock,
//! then plans each charge, and only then stores any.

use super::{
    attempt::{Attempt, LatestTime},
    sight::Sight,
};
use crate::{
    algorithm::{Kind, Meter, Receipt, Rule, Status},
    base::{Nanos, Units, Verdict},
    clock::SharedReading,
    engine::{DynStore, StoredLimit, word::Cell},
};

/// Which limits a caller makes plans for. It is a constant to each, so that one has little code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Algorithms {
    /// Only the limits that go by their store's token bucket.
    TokenBucket,
    Any,
}

/// A cost, and the word that it is to be taken from.
#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    algorithms: Algorithms,
    store: &'a DynStore<'a>,
    sight: Sight<'a>,
    cost: Units,
    /// The time as of which the cost was judged.
    now: Nanos,
}

impl<'a> Plan<'a> {
    /// Reads `limit`, unless it is a key with no slot or its word is not all that decides.
    #[inline(always)]
    pub(crate) fn begin(
        limit: StoredLimit<'a>,
        cost: Units,
        algorithms: Algorithms,
    ) -> Option<Self> {
        let StoredLimit { store, target } = limit;
        let is_for_buckets = algorithms == Algorithms::TokenBucket;
        if cost == 0 || (is_for_buckets && target.has_own_policy()) {
            return None;
        }
        let sight = match store.keys() {
            None if limit.is_a_share() => return None,
            None => store.see(store.cell(None))?,
            Some(keys) => {
                let cell = Cell::of(store.locate(keys.table.guess(target.key))?);
                if is_for_buckets { store.see(cell)? } else { store.see_under(cell, target.own)? }
            }
        };
        if is_for_buckets && !sight.packed.is_in_force(Kind::Token) {
            return None;
        }
        Some(Self { algorithms, store, sight, cost, now: Nanos::ZERO })
    }

    /// Works out whether the cost fits. The `reading` must not have been taken before the plan began.
    #[inline(always)]
    pub(crate) fn judge(&mut self, reading: &mut SharedReading) -> Option<Verdict> {
        self.now = self.store.uptime.now_by(reading);
        self.with_rule(
            #[inline(always)]
            |plan, rule| Meter::new(rule, plan.sight.word, plan.now).take(plan.cost, 0).map(drop),
        )
    }

    /// The limit's status with nothing charged.
    pub(crate) fn status_before(&self) -> Option<Status> {
        self.with_rule(|plan, rule| Status::of(*rule, plan.sight.word, plan.now))
    }

    /// Charges the cost, unless another thread has changed the word since it was read.
    #[inline(always)]
    pub(crate) fn carry_out(&self) -> Option<(Receipt, Status)> {
        self.with_rule(
            #[inline(always)]
            |&Self { store, sight, cost, now, .. }, rule| {
                let Attempt::Admitted(word) =
                    store.attempt(sight, rule, now, cost, LatestTime::Note)
                else {
                    return None;
                };
                let receipt = Receipt::new(cost, now, sight.word, word, sight.packed);
                Some((receipt, Status::after_a_charge(*rule, word, now)))
            },
        )?
    }

    #[inline(always)]
    fn with_rule<T>(&self, work: impl FnOnce(&Self, &Rule) -> T) -> Option<T> {
        match self.algorithms {
            Algorithms::TokenBucket => Some(work(self, &self.sight.packed.rule_of(Kind::Token))),
            Algorithms::Any => self.with_any_rule(work),
        }
    }

    /// All of a request's plans share this code, which has a copy of `work` for each algorithm.
    #[inline(never)]
    fn with_any_rule<T>(&self, work: impl FnOnce(&Self, &Rule) -> T) -> Option<T> {
        self.store.with_rule(
            self.sight.packed,
            self.sight.word,
            self.now,
            #[inline(always)]
            |rule| work(self, rule),
        )
    }
}
