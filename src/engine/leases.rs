//! Leasing to shards: who gets a lease, and how one comes back.
//!
//! What is held lies in the limit's record, so a grant or a settlement is one swap like any other.
//! Whoever takes a lease out of its shard owes that settlement, so each is settled exactly once.

use std::ptr;

use super::{
    AnyStore, Leasing, Target,
    heat::{HOT_PACE, HOT_SPAN, Heat},
};
use crate::{
    algorithm::{LONG_RUN, Lease, Op, Rule, Run, Slack, State, Wish},
    base::{Nanos, Units, Verdict, sync, threads},
    engine::shards::{Shard, Shards},
};

/// A thread of a `ShardedLimiter` is busy if it takes no longer than this for each call. A `Limiter`'s must
/// be hot by itself.
const BUSY_PACE: Nanos = Nanos(100_000);

impl AnyStore<'_> {
    pub(super) fn start_leasing(&self, leasing: &Leasing, rule: &Rule) {
        if leasing.slack != Slack::EXACT {
            // The first call reads files, which is no work for a decision.
            threads::cores();
            self.heat.start(leasing.first_heat(rule));
        }
        if leasing.privates.is_some() {
            let busy = leasing.privates().count().max(threads::cores());
            self.shards.get_or_init(|| Shards::for_threads(busy));
        }
    }

    /// How far from exact its user lets answers be, in exchange for speed.
    #[inline]
    pub(super) fn slack(&self) -> Slack {
        if self.heat.is_never_on() {
            return Slack::EXACT;
        }
        self.rare.get().map_or(Leasing::AUTO.slack, |rare| rare.leasing.slack)
    }

    pub(crate) fn all_shards(&self) -> impl Iterator<Item = &Shard> + Clone {
        let privates = self.rare.get().into_iter().flat_map(|rare| rare.leasing.privates());
        self.shards.get().into_iter().flat_map(Shards::iter).chain(privates)
    }

    /// A shard that is no thread's, for the caller to own until [`Shard::give_back`].
    pub(crate) fn take_private(&self) -> Option<&Shard> {
        self.rare().leasing.privates().find(|shard| shard.take())
    }

    /// Call it after an admission that was paid from the word.
    #[inline(always)]
    pub(super) fn heat_up(&self, shard: Option<&Shard>, cost: Units) {
        match shard {
            _ if cost == 0 || !self.heat.is_on() => {}
            Some(shard) if shard.extend_run(cost) => self.ask_for_a_lease(shard, cost),
            None if self.heat.rise() => self.get_a_shard_if_hot(),
            Some(_) | None => {}
        }
    }

    #[cold]
    #[inline(never)]
    fn get_a_shard_if_hot(&self) {
        let since = self.heat.counting_since();
        let now = self.now();
        self.heat.count_from(now);
        if now.since(since) <= HOT_SPAN {
            threads::take_number();
            self.shards.get_or_init(Shards::default);
        }
    }

    /// Call it when a run of the caller's `shard` is over. It gets a lease if that run shows a need.
    #[cold]
    #[inline(never)]
    fn ask_for_a_lease(&self, shard: &Shard, cost: Units) {
        let (run, state) = (shard.run(), &mut State::blank());
        if shard.has_lease() || self.renew(shard, self.wish(shard, cost, Some(run)), state) {
            return shard.start_run(0);
        }
        // Asking often would slow a limit that is kept empty.
        shard.start_run(if run.units == 0 { self.slack().first_run() } else { LONG_RUN });
        // Threads that have gone idle may hold all that there is.
        let is_kept_out = run.units > 0 && state.extras.held > 0;
        if is_kept_out && !self.settle_idle() && state.is_nearly_idle() {
            self.revoke_expired(state);
        }
    }

    #[inline(always)]
    fn wish(&self, shard: &Shard, cost: Units, run: Option<Run>) -> Option<Wish> {
        let Leasing { slack, privates } = &self.rare().leasing;
        let is_private = !self.own_shard().is_some_and(|own| ptr::eq(own, shard));
        let pace = if privates.is_some() { BUSY_PACE } else { HOT_PACE };
        let privates = privates.as_ref().filter(|_| is_private).map(|it| it.iter().len() as u64);
        self.heat.is_on().then_some(Wish { slack: *slack, privates, cost, run, pace })
    }

    /// Pays `cost` from the caller's `shard`, and renews its lease for that if it must.
    #[inline]
    pub(crate) fn take_leased(&self, shard: Option<&Shard>, cost: Units) -> bool {
        let renew = |shard| self.renew(shard, self.wish(shard, cost, None), &mut State::blank());
        shard
            .filter(|shard| cost > 0 && shard.has_lease())
            .is_some_and(|shard| shard.spend(cost) || (renew(shard) && shard.spend(cost)))
    }

    /// Settles the lease of a shard that is the caller's, and returns whether it has a new one.
    #[inline(always)]
    fn renew(&self, shard: &Shard, wish: Option<Wish>, state: &mut State) -> bool {
        // The shard is marked before the word changes, so a pause or a change that comes after the
        // grant finds the mark, and stops the lease before it begins.
        let size = self.lease(shard.end(), wish, state);
        let has_begun = shard.begin(size, state.now);
        if !has_begun {
            self.lease(Lease { size, ..Lease::default() }, None, state);
        }
        has_begun && size > 0
    }

    /// Settles the lease of a shard that is the caller's.
    pub(crate) fn settle(&self, shard: &Shard) {
        self.renew(shard, None, &mut State::blank());
    }

    #[inline(always)]
    fn lease(&self, ended: Lease, wish: Option<Wish>, state: &mut State) -> Units {
        let verdict = self.run_on_word(&Op::Lease(ended, wish), state);
        state.reply(verdict).map_or(0, |receipt| receipt.units)
    }

    #[inline(always)]
    fn run_on_word(&self, op: &Op, state: &mut State) -> Verdict {
        self.update(None, &Target::KEYLESS, op, state).expect("a keyless word stays")
    }

    /// Settles the leases whose spends are known: this thread's, and those of threads that have
    /// ended. Returns whether there were any.
    pub(super) fn settle_idle(&self) -> bool {
        let shards = self.shards.get().into_iter().flat_map(Shards::iter).enumerate();
        // Reading the shard of a live thread would take its cache line away.
        let is_known = |number| number == threads::number() || threads::numbers().is_free(number);
        shards.filter(|(number, shard)| is_known(*number) && shard.has_lease()).fold(
            false,
            |any, (number, shard)| {
                let is_own = number == threads::number();
                if is_own {
                    self.settle(shard);
                }
                is_own || threads::numbers().borrow(number, || self.settle(shard)) || any
            },
        )
    }

    /// Charges the leases that were granted by `time` whole. Returns whether there were any.
    fn revoke(&self, time: Nanos) -> bool {
        let old = self.all_shards().filter(|shard| shard.has_lease() && shard.granted_at() <= time);
        let mut any = false;
        for lease in old.filter_map(Shard::revoke) {
            self.lease(lease, None, &mut State::blank());
            any = true;
        }
        any
    }

    fn revoke_expired(&self, state: &State) -> bool {
        let expiry = self.rare().leasing.slack.expiry(&state.rule);
        state.now >= expiry && self.revoke(state.now.since(expiry))
    }

    /// Applies `op` to a store without keys, and does what that calls for to its leases.
    pub(super) fn run_keyless(&self, op: &Op, state: &mut State) -> Verdict {
        // What is given back may have been spent from a lease, and not be charged yet. `TakeUpTo`
        // and `Reserve` would succeed with a worse answer, where others are refused and try again.
        let needs_all = matches!(op, Op::Refund(_) | Op::Surplus(..) | Op::Pause(_) | Op::Reset)
            || matches!(op, Op::Restore(_) | Op::TakeUpTo(_) | Op::Reserve { .. });
        if needs_all && self.cell(None).load().is_some_and(|stored| !stored.is_usual()) {
            self.settle_idle();
        }
        let mut verdict = self.run_on_word(op, state);
        if state.extras.held == 0 {
            return verdict;
        }
        if verdict.is_err_and(|denied| denied.wait != Nanos::NEVER) {
            if self.settle_idle() {
                verdict = self.run_on_word(op, state);
            }
            let revoke = |state: &State| match state.leases_block(op.needs(), op.max_wait()) {
                true => self.revoke(Nanos::NEVER),
                false => state.extras.held > 0 && self.revoke_expired(state),
            };
            if verdict.is_err() && revoke(state) {
                verdict = self.run_on_word(op, state);
            }
        } else if matches!(op, Op::Restore(_) | Op::Pause(_) | Op::Charge(_) | Op::Excess(_))
            && state.available() == 0
        {
            // It has taken the room that the leases were counting on.
            self.all_shards().for_each(Shard::stop);
        }
        verdict
    }

    /// Takes what leases have spent for used, and the rest for free.
    pub(crate) fn count_leases(&self, state: &mut State) {
        if state.extras.held > 0 {
            state.count_leases(self.all_shards().map(Shard::unspent).sum());
        }
    }

    /// Whether the leases in `state` are within the slack of the `next` rule. If not, they would block
    /// it while they are idle, so this revokes them and waits for any that are being renewed.
    pub(super) fn leases_suit(&self, state: &State, next: &Rule) -> bool {
        let suit = state.extras.held <= self.rare().leasing.slack.budget(next);
        if !suit {
            self.heat.set(Heat::OFF);
            self.all_shards().for_each(Shard::stop);
            if !self.revoke(Nanos::NEVER) {
                sync::yield_now();
            }
        }
        suit
    }

    /// Call it after a change. No lease that was granted under the old policy can be spent then.
    pub(super) fn resume_leasing(&self, rule: &Rule) {
        self.all_shards().for_each(Shard::stop);
        self.heat.set(self.rare().leasing.first_heat(rule));
    }
}
