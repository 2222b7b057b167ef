//! Carries out orders while Redis gives no answer, on a local table that the first outage allocates.

use std::{
    mem,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{
    RemoteLimiter,
    entries::Last,
    order::{Address, RemoteOp, RemoteReceipt, Reply, Request, Way},
};
use crate::{
    algorithm::{Kind, Op, State, Turn, Use},
    base::{Nanos, Owed},
    clock::{self, Clock},
    engine::{self, Store, Target, WhenFull, keys_for},
    policy::Policy,
    table::KeyHash,
    wait,
};

/// What decides while Redis gives no answer. Such a decision is
/// [degraded](crate::Decision::is_degraded), and Redis never hears of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenDown {
    /// The same policy, in each process by itself: `n` processes then admit up to `n` times it. A key
    /// starts from what this process last heard of it.
    #[default]
    Local,
    /// This policy, in each process by itself, such as one process's share of the limit. A key
    /// starts with the same part of it used as this process last heard.
    LocalPolicy(Policy),
    /// Admit everything that could ever fit.
    Allow,
    /// Refuse everything, with a retry time of 1 s.
    Refuse,
}

/// The wall clock, from an origin that is set once the table is built. Until then it reads zero, so the
/// table's windows count from that origin. Relaxed: the `OnceLock` publishes it.
struct FromAnEdge(AtomicU64);

impl Clock for FromAnEdge {
    fn now_nanos(&self) -> u64 {
        clock::system_time().0.saturating_sub(self.0.load(Relaxed))
    }
}

pub(super) struct Fallback {
    pub(super) when_down: WhenDown,
    max_keys: usize,
    keys: OnceLock<Store<FromAnEdge>>,
}

impl Fallback {
    pub(super) fn new(when_down: WhenDown, max_keys: usize) -> Self {
        Self { when_down, max_keys, keys: OnceLock::new() }
    }

    pub(super) fn reset(&self, key: KeyHash) {
        if let Some(keys) = self.keys.get() {
            wait::reset(keys.any().limit(Target::of(key)));
        }
    }

    /// The table, under the policy that stands in for the limiter's `usual` one.
    fn keys(&self, usual: Policy) -> &Store<FromAnEdge> {
        let policy = match self.when_down {
            WhenDown::Local => usual,
            WhenDown::LocalPolicy(local) => local,
            WhenDown::Allow => Policy::unlimited(),
            WhenDown::Refuse => Policy::closed(),
        };
        let keys = self.keys.get_or_init(|| {
            let clock = || FromAnEdge(u64::MAX.into());
            let with = |max_keys| keys_for(max_keys, policy, WhenFull::default(), false, clock());
            let keys = with(self.max_keys).or_else(|_| with(1)).expect("memory for one key");
            let period = policy.rate().map_or(1, |rate| Nanos::saturating_from(rate.period()).0);
            keys.clock().0.store(clock::system_time().0 / period * period, Relaxed);
            keys
        });
        if keys.any().policy() != policy {
            // By way of a switch, the algorithm can change too.
            _ = [Policy::closed(), policy].map(|policy| keys.any().set_policy(policy));
        }
        keys
    }
}

impl RemoteLimiter {
    #[cold]
    pub(super) fn fall_back(&self, address: &Address, op: RemoteOp) -> Reply {
        let (key, program) = (address.hash, &address.program);
        if let (RemoteOp::Request(request), true) = (op, program.counts_permits()) {
            return self.count_alone(address, request);
        }
        // Held until the table has caught up, or another caller could find the key in neither place.
        let mut stripe = self.entries.lock(key);
        let keys = self.fallback.keys(stripe.program.recording);
        let mut limit = keys.any().limit(Target::of(key));
        if program.is_own && self.fallback.when_down == WhenDown::Local {
            limit = limit.with_any_policy(&program.recording);
        }
        if let Some(entry) = stripe.entries.get_mut(&key) {
            catch_up(limit, mem::take(&mut entry.last), self.now());
            entry.has_lost_waiters = true;
        }
        drop(stripe);
        if program.rule.is_switch() {
            limit = limit.with_any_policy(&program.policy);
        }

        let (origin, state) = (Nanos(keys.clock().0.load(Relaxed)), &mut State::blank());
        let mut reply = Reply::new(0, Nanos::ZERO, program.idle());
        match op {
            RemoteOp::Request(request) => reply = ask(limit, request, state),
            RemoteOp::Look(_)
            | RemoteOp::Export
            | RemoteOp::Cancel(RemoteReceipt::Redis { .. }) => {}
            RemoteOp::Charge(units)
            | RemoteOp::Excess(units)
            | RemoteOp::UnlimitedExcess(units) => {
                _ = wait::apply(&limit, &Op::Charge(units), state)
            }
            RemoteOp::Refund(units) => _ = wait::give_back(limit, &Op::Refund(units)),
            RemoteOp::Surplus(units, stamp) | RemoteOp::Undo(units, stamp) => {
                let stamp =
                    if limit.look().rule.follows_wall() { stamp } else { stamp.since(origin) };
                wait::give_back(limit, &Op::Surplus(units, stamp));
            }
            RemoteOp::Cancel(RemoteReceipt::Fallback(receipt)) => {
                reply.taken = wait::give_back(limit, &Op::Cancel(receipt)).moved_word().into();
            }
            RemoteOp::Pause(span) => wait::pause(limit, span),
            RemoteOp::Reset => wait::reset(limit),
        }
        if !matches!(op, RemoteOp::Request(_)) {
            *state = limit.look();
        }
        let status = state.status().charged_at(origin.plus(state.now));
        Reply { status, paused_for: state.paused_for(), is_degraded: true, ..reply }
    }
}

/// Makes `limit` use at least the share of it that Redis `last` said, less what has been earned since.
fn catch_up(limit: engine::StoredLimit<'_>, last: Last, now: Nanos) {
    // A pause hides the use, unless that outlasts it.
    let (state, left) = (&mut limit.look(), last.idle_at.since(now.max(last.paused_until)));
    if left > Nanos::ZERO && !state.is_switched() {
        let (rule, lacks) =
            (state.rule, |used: u128, state: &State| Owed(used.saturating_sub(state.used().0)));
        let used = |share: u128| share * u128::from(rule.limit());
        match rule.kind() {
            Kind::Token | Kind::Leaky | Kind::Sliding => {
                let fading = Owed::whole(left.0).0 / u128::from(rule.window().0.max(left.0));
                state.adopt(lacks(used(last.share.min(fading)), state));
            }
            Kind::Fixed | Kind::Wall | Kind::Count | Kind::Switch => {
                state.adopt(lacks(used(last.share), state))
            }
            Kind::First | Kind::Rolling => {
                let all = Use { units: Owed(used(last.share)).rounded_up(), ends_in: left };
                state.recall(&[all], None, Nanos::ZERO);
            }
        }
        let _ = limit.run(&Op::Restore(state), &mut State::blank());
    }
    wait::pause(limit, last.paused_until.since(now));
}

/// The waiters are in this process's queue for Redis, which the local table does not know of.
fn ask(limit: engine::StoredLimit<'_>, request: Request, state: &mut State) -> Reply {
    let Request { way, cost, most, max_wait, ahead, late, .. } = request;
    let _ = limit.run(&Op::Follow, state);
    state.extras.queued = ahead;
    let since = if late == Nanos::ZERO || !state.rule.is_bucket() {
        Nanos::NEVER
    } else {
        state.now.since(late)
    };
    let most = most.min(state.available()).max(cost);
    let op = match way {
        Way::Reserve => Some(Op::Reserve { cost, max_wait }),
        Way::Take | Way::Join | Way::Turn | Way::Pass => {
            Some(Op::Turn(Turn { cost: most, beside: ahead, since, leaving: 0 }))
        }
        Way::Peek | Way::Stand | Way::Preview => None,
    };
    let taken = op.map(|op| limit.run(&op, state));
    state.extras.queued = ahead;
    match taken {
        Some(Ok(receipt)) => {
            let delay = receipt.due.since(state.now);
            let receipt = (delay != Nanos::ZERO).then_some(RemoteReceipt::Fallback(receipt));
            Reply { receipt, ..Reply::new(most, delay, state.status()) }
        }
        _ => {
            // Another caller may have taken some of what was there.
            let delay = state.due_in(cost).max(Nanos(taken.is_some().into()));
            let room_in = if way == Way::Join && delay != Nanos::NEVER {
                state.room_in(cost)
            } else {
                Nanos::ZERO
            };
            Reply {
                room_in,
                least: state.due_behind(0, cost),
                ..Reply::new(0, delay, state.status())
            }
        }
    }
}
