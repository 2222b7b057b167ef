//! How much a shard may spend without asking, and what that does to the limit.
//!
//! A lease is held, not prepaid: every decision leaves room for all that is held, and what was
//! spent is charged when the lease ends. So it can be spent at any time with no look at the clock.

use super::{Kind, Slack, State, slack::SHORTEST_EXPIRY};
use crate::base::{Nanos, Owed, Units};

/// A lease that has ended. The default is none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lease {
    pub(crate) size: Units,
    pub(crate) spent: Units,
    pub(crate) granted_at: Nanos,
}

/// The units that a thread has taken from the word, in calls of its own, since a time.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) units: Units,
    pub(crate) since: Nanos,
}

/// The request for a lease.
#[derive(Clone, Copy)]
pub(crate) struct Wish {
    pub(crate) slack: Slack,
    /// If the shard is a private one, this is how many of those there are. Each has an equal part
    /// of the budget.
    pub(crate) privates: Option<u64>,
    /// What a call costs. A lease that pays for fewer than two is of no use.
    pub(crate) cost: Units,
    /// The run of calls that shows the thread's need. Without one, the lease that has just ended
    /// shows it.
    pub(crate) run: Option<Run>,
    /// A thread that took longer than this for each of those calls is not busy, and gets no lease.
    pub(crate) pace: Nanos,
}

impl Wish {
    /// The largest lease that the thread has shown a need for at `now`: no more than it has taken since
    /// it got busy, nor than it would spend before the lease could expire.
    fn need(&self, ended: Lease, now: Nanos) -> Units {
        // Each lease is as large as all that came before it, so leases double. The time of one includes the
        // call that finds it spent.
        let (Run { units, since }, since_it_got_busy) = match self.run {
            Some(run) => (run, run.units),
            None => {
                let units = ended.spent.saturating_add(self.cost);
                (Run { units, since: ended.granted_at }, 2 * ended.spent)
            }
        };
        let took = now.since(since);
        if took.times(self.cost) > self.pace.times(units) {
            return 0;
        }
        let until_it_expires = u128::from(units) * u128::from(SHORTEST_EXPIRY.0);
        (until_it_expires / u128::from(took.0.max(1))).min(since_it_got_busy.into()) as Units
    }
}

impl State {
    /// Charges what was spent of `lease`, and frees the rest.
    pub(super) fn settle(&mut self, Lease { size, spent, granted_at }: Lease) {
        if size == 0 {
            return;
        }
        self.charge(spent);
        let extras = &mut self.extras;
        extras.leased -= size;
        extras.leases -= 1;
        if spent < size {
            extras.overdue_at = Nanos::ZERO;
        }
        // Spends of an earlier window are now in this one's count, where a refund must not reach them.
        let opened = || self.rule.window_start(self.now);
        if self.rule.kind() == Kind::Sliding && spent > 0 && granted_at < opened() {
            let closes_at = opened().plus(self.rule.window());
            self.set_aside(self.aside().plus(Owed::whole(spent)), closes_at);
        }
    }

    /// Holds a lease for a shard whose last one was `ended`, and returns its size, or 0.
    pub(super) fn grant(&mut self, wish: Wish, ended: Lease) -> Units {
        let Wish { slack, privates, cost, .. } = wish;
        if self.has_ahead() || self.is_overridden() {
            return 0;
        }
        let budget = slack.budget(&self.rule);
        let leased = self.extras.leased;
        // Threads that have a lease share the budget, and leave a part for the next.
        let part = budget / privates.unwrap_or(self.extras.leases + 2);
        let size = wish.need(ended, self.now).min(part).min(budget.saturating_sub(leased));
        // Near the limit, a lease would hide units that others need.
        if size < slack.shortest() || size / 2 < cost || self.available() < 2 * size {
            return 0;
        }
        self.extras.leased += size;
        self.extras.leases += 1;
        size
    }

    /// Whether so little is owed that revoking leases wastes nothing for long.
    pub(crate) fn is_nearly_idle(&self) -> bool {
        self.recorded().owed() <= Owed::whole(self.extras.leased)
    }

    /// Whether a `cost` would go through within `max_wait` if there were no leases, and never can
    /// beside those that there are.
    pub(crate) fn leases_block(&self, cost: Units, max_wait: Nanos) -> bool {
        let Some(spare) = self.rule.limit().checked_sub(cost) else { return false };
        if self.extras.leased <= spare || self.is_overridden() {
            return false;
        }
        // Revoking later would charge a later window. No lease follows while anyone waits.
        let patience = if self.extras.queued > 0 { Nanos::NEVER } else { max_wait };
        self.recorded().due_in(0, cost, 0).max(self.paused_for()) <= patience
    }

    /// Counts the leases as used, but for `unspent` units.
    pub(crate) fn count_leases(&mut self, unspent: Units) {
        let spent = std::mem::take(&mut self.extras.leased).saturating_sub(unspent);
        self.charge(spent);
    }
}
