//! What has become of a request on any number of limits, and how that is counted.

use crate::{
    algorithm::Status,
    answer::{Counted, Decision},
    wait::{Claims, Refusal, Taken, WaitEnd},
};

/// Either all limits of the request were charged, or none was.
pub(crate) struct Outcome {
    /// There is one for each claim. Of a refused request, only the claim that the refusal names says so.
    pub(crate) decisions: Vec<Decision>,
    #[cfg_attr(not(feature = "tower"), expect(dead_code, reason = "only the layer counts by it"))]
    pub(crate) was_delayed: bool,
}

impl Outcome {
    pub(super) fn of_one(decision: Decision, was_delayed: bool) -> Self {
        Self { decisions: vec![decision], was_delayed }
    }

    /// The outcome of a request that did not wait, from its `refusal` and the status of each claim.
    pub(super) fn new(
        claims: Claims<'_>,
        statuses: impl IntoIterator<Item = Status>,
        refusal: Option<Refusal>,
    ) -> Self {
        let costs = claims.0.iter().map(|claim| claim.cost);
        let decisions = costs.zip(statuses).map(|(cost, it)| Decision::new(cost, Ok(()), it));
        Self { decisions: decisions.collect(), was_delayed: false }.with_refusal(refusal)
    }

    /// The same, from what the general path has `taken`.
    pub(super) fn of_taken(claims: Claims<'_>, taken: &Taken) -> Self {
        let statuses = claims.0.iter().map(|claim| {
            let position = claims.distinct().position(|(_, other)| claim.shares_limit(&other));
            match (taken, position) {
                (Ok(statuses), Some(position)) => statuses[position],
                _ => claim.status(),
            }
        });
        Self::new(claims, statuses, taken.as_ref().err().copied())
    }

    /// Counts a request whose wait has ended, and gives its outcome.
    pub(super) fn of_wait(claims: Claims<'_>, WaitEnd { taken, was_delayed }: WaitEnd) -> Self {
        count(claims, taken.as_ref().err().copied(), was_delayed);
        Self { was_delayed, ..Self::of_taken(claims, &taken) }
    }

    pub(super) fn with_refusal(mut self, refusal: Option<Refusal>) -> Self {
        if let Some(Refusal { index, denied }) = refusal {
            self.decisions[index].verdict = Err(denied);
        }
        self
    }

    pub(crate) fn verdict(&self) -> Result<(), Refusal> {
        for (index, decision) in self.decisions.iter().enumerate() {
            decision.verdict.map_err(|denied| Refusal { index, denied })?;
        }
        Ok(())
    }

    /// The decisions as a user gets them. Each has the verdict on the whole request, so that a correction
    /// by any of them does nothing after a refusal.
    pub(crate) fn into_decisions(mut self) -> Vec<Decision> {
        let verdict = self.verdict().map_err(|refusal| refusal.denied);
        for decision in &mut self.decisions {
            decision.verdict = verdict;
        }
        self.decisions
    }
}

/// Counts a request that has ended. One that passes counts on all its limits, and one that is refused
/// counts only on the limit that its `refusal` names.
pub(super) fn count(claims: Claims<'_>, refusal: Option<Refusal>, was_delayed: bool) {
    match refusal {
        Some(refusal) => count_refusal(claims, refusal),
        None => {
            for (_, claim) in claims.distinct() {
                claim.limit.count(claim.cost, Counted::of(true, was_delayed));
            }
        }
    }
}

#[inline(always)]
pub(super) fn count_refusal(claims: Claims<'_>, refusal: Refusal) {
    let limit = &claims.0[refusal.index].limit;
    limit.store.count_for(limit.target.key, Counted::Refused);
}
