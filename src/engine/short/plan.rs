//! One limit's part in a request on several. The request reads all their words, then the clock,
//! then plans each charge, and only then stores any.

use super::{attempt::Attempt, sight::Sight};
use crate::{
    algorithm::{Meter, Receipt, Rule, Status},
    clock::SharedReading,
    denied::Verdict,
    engine::{AnyStore, Limit, word::Cell},
    units::{Nanos, Units},
};

/// A cost, and the word that it is to be taken from.
pub(crate) struct Plan<'a> {
    store: &'a AnyStore<'a>,
    sight: Sight<'a>,
    cost: Units,
    /// The time as of which the cost was judged, and whether it fitted then.
    now: Nanos,
    fits: bool,
}

impl<'a> Plan<'a> {
    /// Reads `limit` into `place`, and says whether it has. It has not if the limit is a key with no slot,
    /// or its word is not all that decides. A plan that was returned would be copied, which takes as long.
    #[inline(always)]
    pub(crate) fn begin(place: &mut Option<Self>, limit: &Limit<'a>, cost: Units) -> bool {
        let store = limit.store;
        let sight = match store.keys() {
            None => store.see(store.cell(None)),
            Some(keys) => {
                let guess = keys.table.guess(limit.target.key);
                let Some(resident) = store.locate(guess) else { return false };
                store.see_under(Cell::of(resident), limit.target.own)
            }
        };
        let (Some(sight), 1..) = (sight, cost) else { return false };
        *place = Some(Self { store, sight, cost, now: Nanos::ZERO, fits: false });
        true
    }

    /// Works out whether the cost fits. The `reading` must not have been taken before the plan began.
    #[inline(always)]
    pub(crate) fn judge(&mut self, reading: &mut SharedReading) -> Option<Verdict> {
        self.now = self.store.uptime.now_by(reading);
        let verdict = self.with_rule(
            #[inline(always)]
            |rule| Meter::new(rule, self.sight.word, self.now).take(self.cost, 0).map(drop),
        )?;
        self.fits = verdict.is_ok();
        Some(verdict)
    }

    #[inline(always)]
    pub(crate) fn fits(&self) -> bool {
        self.fits
    }

    /// The limit's status with nothing charged.
    pub(crate) fn status_before(&self) -> Option<Status> {
        self.with_rule(|rule| Status::of(*rule, self.sight.word, self.now))
    }

    /// Charges the cost, unless another thread has changed the word since it was read.
    #[inline(always)]
    pub(crate) fn carry_out(&self) -> Option<(Receipt, Status)> {
        let Self { store, sight, cost, now, .. } = *self;
        self.with_rule(
            #[inline(always)]
            |rule| match store.attempt(sight, rule, now, cost, true) {
                Attempt::Admitted(word) => Some((
                    Receipt::new(cost, now, sight.word, word, sight.packed),
                    Status::after_a_charge(*rule, word, now),
                )),
                Attempt::Refused(_) | Attempt::LostRace(_) => None,
            },
        )?
    }

    #[inline(always)]
    fn with_rule<T>(&self, work: impl FnOnce(&Rule) -> T) -> Option<T> {
        self.store.with_rule(self.sight.packed, self.sight.word, self.now, work)
    }
}
