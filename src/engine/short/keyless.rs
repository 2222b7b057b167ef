//! The plain call on a limiter without keys.

use super::attempt::ShortAnswer;
use crate::{
    algorithm::Packed,
    answer::Counted,
    base::{Units, Verdict},
    clock::Clock,
    engine::{DynStore, Store, shards::Shard},
};

impl<C: Clock> Store<C> {
    /// Pays from the lease of the caller's `shard`, or repeats a refusal, or decides on a token
    /// bucket's word. This is the part that ends up in the caller's code. An admission is counted.
    /// A refusal is not, since its caller may go on to wait.
    ///
    /// While any lease is held the word is a record. So a lease that has run out gives `None`, and
    /// the general path renews it.
    #[inline(always)]
    pub(crate) fn try_take(&self, shard: Option<&Shard>, cost: Units) -> Option<Verdict> {
        if let Some(shard) = shard
            && shard.spend(cost)
        {
            return Some(Ok(()));
        }
        out_of_line();
        if let Some(denied) = self.refuse_again(cost) {
            return Some(Err(denied));
        }
        let verdict: Verdict = self.as_dyn().take_from_bucket(self.cell(None), cost)?;
        if verdict.is_ok() {
            self.count_if_kept(Counted::Admitted);
        }
        self.as_dyn().follow_up(verdict, shard, cost);
        Some(verdict)
    }

    /// Decides on a token bucket's word, and counts an admission. It takes no lease, because a caller
    /// that wants the status needs the word and the clock anyway.
    #[inline(always)]
    pub(crate) fn try_take_word<A: ShortAnswer>(&self, cost: Units) -> Option<A> {
        self.as_dyn().take_from_bucket(self.cell(None), cost).map(|answer| self.counted(answer))
    }
}

impl DynStore<'_> {
    /// [`Store::try_take_word`], for any algorithm and for a refusal that a record has ready.
    #[inline(always)]
    pub(crate) fn try_take_any_word<A: ShortAnswer>(&self, cost: Units) -> Option<A> {
        self.take_in(self.cell(None), Packed::NONE, cost)
    }

    /// Call it after a plain call that no lease has paid for. Many admissions in a row lead to a lease,
    /// and many refusals to an answer that is repeated.
    #[inline(always)]
    pub(crate) fn follow_up(&self, verdict: Verdict, shard: Option<&Shard>, cost: Units) {
        match verdict {
            Ok(()) => self.heat_up(shard, cost),
            Err(denied) => self.watch_for_a_flood(denied, cost),
        }
    }
}

/// Makes the compiler lay out what follows elsewhere, so that a spend from a lease takes no jump.
#[cold]
#[inline(always)]
fn out_of_line() {}
