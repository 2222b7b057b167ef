//! The short path of a request on a few different limits, each of which is one word.
//!
//! It reads all the words, then the clock once, and swaps the words only if all have room.

use std::array;

use super::claim::{Asker, Claims, Refusal, Statuses, longer};
use crate::{
    algorithm::Receipt,
    answer::Counted,
    clock::SharedReading,
    engine::{Algorithms, Plan},
};

/// The most limits that the short path takes.
const MOST: usize = 4;

/// What the short path has made of a request.
pub(super) enum Few {
    Taken,
    Refused(Refusal),
    /// It is left to a longer path. Nothing was charged or counted.
    Undecided,
}

/// Runs `step` for each index below `len`, until one gives `None`. It is no loop, so that each index is a
/// constant, and the compiler can keep an array's items in registers.
#[inline(always)]
fn for_each_below(len: usize, mut step: impl FnMut(usize) -> Option<()>) -> Option<()> {
    let [first, second, third, fourth]: [usize; MOST] = [0, 1, 2, 3];
    if first < len {
        step(first)?;
    }
    if second < len {
        step(second)?;
    }
    if third < len {
        step(third)?;
    }
    if fourth < len {
        step(fourth)?;
    }
    Some(())
}

/// A plan for each claim.
type Plans<'a> = [Option<Plan<'a>>; MOST];

impl<'a> Claims<'a> {
    /// Takes every cost, if the limits run those `algorithms`. `statuses` gets that of each claim, unless
    /// the request is undecided.
    #[inline(always)]
    pub(super) fn try_take_few(
        self,
        algorithms: Algorithms,
        asker: Asker,
        statuses: &mut impl Statuses,
    ) -> Few {
        let mut plans: Plans<'a> = [None; MOST];
        if self.0.len() > MOST || self.begin(&mut plans, algorithms).is_none() {
            return Few::Undecided;
        }
        let (reading, mut longest) = (&mut SharedReading::default(), None);
        let judged = for_each_below(
            self.0.len(),
            #[inline(always)]
            |index| {
                if let Err(denied) = plans[index].as_mut()?.judge(reading)? {
                    longest = Some(longer(longest, (index, denied)));
                }
                Some(())
            },
        );
        match (judged, longest) {
            (None, _) => Few::Undecided,
            (Some(()), None) => self.carry_out(&plans, asker, statuses),
            (Some(()), Some(refusal)) => {
                self.refuse(&plans, asker, statuses);
                Few::Refused(refusal)
            }
        }
    }

    /// Reads each limit's word, unless two claims are on the same limit.
    #[inline(always)]
    fn begin(self, plans: &mut Plans<'a>, algorithms: Algorithms) -> Option<()> {
        for_each_below(
            self.0.len(),
            #[inline(always)]
            |index| {
                let claim = self.0[index];
                if self.0[..index].iter().any(|earlier| claim.shares_limit(earlier)) {
                    return None;
                }
                plans[index] = Some(Plan::begin(claim.limit, claim.cost, algorithms)?);
                Some(())
            },
        )
    }

    #[inline(always)]
    fn refuse(self, plans: &Plans<'a>, asker: Asker, statuses: &mut impl Statuses) {
        for_each_below(
            self.0.len(),
            #[inline(always)]
            |index| {
                let (claim, plan) = (self.0[index], plans[index].as_ref()?);
                if !plan.fits() {
                    claim.count_refusal(asker);
                }
                statuses.add(|| plan.status_before().unwrap_or_else(|| claim.status()));
                Some(())
            },
        );
    }

    #[inline(always)]
    fn carry_out(self, plans: &Plans<'a>, asker: Asker, statuses: &mut impl Statuses) -> Few {
        let mut receipts = [None; MOST];
        let taken = for_each_below(
            self.0.len(),
            #[inline(always)]
            |index| {
                let (receipt, status) = plans[index].as_ref()?.carry_out()?;
                receipts[index] = Some(receipt);
                statuses.add(|| status);
                Some(())
            },
        );
        if taken.is_none() {
            // These are copies, so that the originals never have to be in memory.
            let claims: [_; MOST] = array::from_fn(|index| self.0[index.min(self.0.len() - 1)]);
            let receipts = receipts;
            return Claims(&claims[..self.0.len()]).finish(&receipts, asker, statuses);
        }
        for claim in self.0 {
            claim.limit.count(claim.cost, Counted::Admitted);
        }
        Few::Taken
    }

    /// After a lost race. The limits that have no receipt yet are asked by the general path, which undoes
    /// the others if one refuses.
    #[cold]
    #[inline(never)]
    fn finish(
        self,
        receipts: &[Option<Receipt>],
        asker: Asker,
        statuses: &mut impl Statuses,
    ) -> Few {
        let mut receipts = receipts.iter().flatten();
        let taken = self.take_and_count(asker, |claim| match receipts.next() {
            Some(receipt) => Ok(*receipt),
            None => claim.take(asker, statuses),
        });
        let Err(refusal) = taken else { return Few::Taken };
        statuses.clear();
        for claim in self.0 {
            statuses.add(|| claim.status());
        }
        Few::Refused(refusal)
    }
}
