//! One limit's part in a request on several. The request reads all their words, then the clock,
//! then plans each charge, and only then stores any.

use super::{attempt::Attempt, sight::Sight};
use crate::{
    algorithm::{Meter, Receipt, Status},
    clock::SharedReading,
    decision::Decision,
    denied::Verdict,
    engine::{Limit, short::attempt::Answer},
    units::{Nanos, Units},
};

/// A cost, and the time as of which it was found to fit, or not to.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) verdict: Verdict,
    cost: Units,
    now: Nanos,
}

impl<'a> Limit<'a> {
    /// Reads this limit, unless it is a key with no slot or its word is not all that decides.
    #[inline(always)]
    pub(crate) fn see(&self) -> Option<Sight<'a>> {
        let key = match self.store.keys() {
            Some(keys) => Some(self.store.locate(keys.table.guess(self.target.key))?),
            None => None,
        };
        self.store.see_under(self.store.cell(key), self.target.own)
    }

    /// Works out whether `cost` fits. The `reading` must not have been taken before the `sight`.
    #[inline(always)]
    pub(crate) fn plan(
        &self,
        sight: &Sight<'_>,
        cost: Units,
        reading: &mut SharedReading,
    ) -> Option<Plan> {
        let now = self.store.uptime.now_by(reading);
        let verdict = self.store.with_rule(
            sight.packed,
            sight.word,
            now,
            #[inline(always)]
            |rule| Meter::new(rule, sight.word, now).take(cost, 0).map(drop),
        )?;
        Some(Plan { verdict, cost, now })
    }

    /// Charges what was planned, unless another thread has changed the word since the `sight`.
    #[inline(always)]
    pub(crate) fn carry_out(&self, sight: &Sight<'_>, plan: Plan) -> Option<(Receipt, Status)> {
        let Plan { cost, now, .. } = plan;
        self.store.with_rule(
            sight.packed,
            sight.word,
            now,
            #[inline(always)]
            |rule| match self.store.attempt(*sight, rule, now, cost, true) {
                Attempt::Admitted(word) => Some((
                    Receipt::new(cost, now, sight.word, word, sight.packed),
                    <Decision as Answer>::new(cost, Ok(()), rule, word, now).status,
                )),
                Attempt::Refused(_) | Attempt::LostRace(_) => None,
            },
        )?
    }
}
