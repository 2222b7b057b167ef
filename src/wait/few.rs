//! The short path of a request on a few different limits, each of which is one word.
//!
//! It reads all the words, then the clock once, and swaps the words only if all have room.

use super::claim::{Asker, Claim, Claims, Refusal, Statuses, longer};
use crate::{clock::SharedReading, engine::Plan};

/// What the short path has made of a request.
pub(super) enum Few {
    Taken,
    Refused(Refusal),
    /// It is left to the general path. Nothing was charged or counted.
    Undecided,
}

impl<'a> Claims<'a> {
    /// `statuses` gets that of each claim, unless the request is undecided.
    #[inline(always)]
    pub(super) fn try_take_few(self, asker: Asker, statuses: &mut impl Statuses) -> Few {
        // With its length as a constant, a list needs no loop and little memory.
        match self.0.len() {
            1 => self.take_exactly::<1>(asker, statuses),
            2 => self.take_exactly::<2>(asker, statuses),
            3 => self.take_exactly::<3>(asker, statuses),
            4 => self.take_exactly::<4>(asker, statuses),
            _ => Few::Undecided,
        }
    }

    #[inline(never)]
    fn take_exactly<const N: usize>(self, asker: Asker, statuses: &mut impl Statuses) -> Few {
        let Some(claims): Option<&[Claim<'a>; N]> = self.0.first_chunk() else {
            return Few::Undecided;
        };
        let mut plans: [Option<Plan<'a>>; N] = [const { None }; N];
        for (index, claim) in claims.iter().enumerate() {
            let is_repeated = claims[..index].iter().any(|earlier| claim.shares_limit(earlier));
            if is_repeated || !Plan::begin(&mut plans[index], &claim.limit, claim.cost) {
                return Few::Undecided;
            }
        }

        let reading = &mut SharedReading::default();
        let mut longest = None;
        for (index, plan) in plans.iter_mut().flatten().enumerate() {
            match plan.judge(reading) {
                Some(Ok(())) => {}
                Some(Err(denied)) => longest = Some(longer(longest, (index, denied))),
                None => return Few::Undecided,
            }
        }

        let Some(refusal) = longest else { return self.carry_out(&plans, asker, statuses) };
        for (claim, plan) in claims.iter().zip(plans.iter().flatten()) {
            if !plan.fits() {
                claim.count_refusal(asker);
            }
            statuses.add(|| plan.status_before().unwrap_or_else(|| claim.status()));
        }
        Few::Refused(refusal)
    }

    /// A limit that another thread has changed meanwhile is asked again, by the general path.
    #[inline(never)]
    fn carry_out(
        self,
        plans: &[Option<Plan<'_>>],
        asker: Asker,
        statuses: &mut impl Statuses,
    ) -> Few {
        let mut plans = plans.iter().flatten();
        let taken = self.take_and_count(asker, |claim| {
            match plans.next().expect("each limit has a plan").carry_out() {
                Some((receipt, status)) => {
                    statuses.add(|| status);
                    Ok(receipt)
                }
                None => claim.take(asker, statuses),
            }
        });
        let Err(refusal) = taken else { return Few::Taken };
        statuses.clear();
        for claim in self.0 {
            statuses.add(|| claim.status());
        }
        Few::Refused(refusal)
    }
}
