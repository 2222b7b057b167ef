//! Carries out orders while Redis gives no answer, on a local table that the first outage allocates.

use std::sync::{
    Mutex, OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{
    WhenDown,
    last_known::LastKnown,
    lock,
    order::{Address, Demand, Op, Order, Receipt, Reply},
};
use crate::{
    algorithm::{Op as LocalOp, State, Turn},
    clock::{self, Clock},
    engine::{Limit, Store, Target, WhenFull},
    local::keyed::builder::keys_for,
    policy::Policy,
    units::{Nanos, Owed},
};

/// The wall clock, from an origin that is set once the table is built. Until then it reads zero, so the
/// table's windows count from that origin. Relaxed: the `OnceLock` publishes it.
struct FromAnEdge(AtomicU64);

impl Clock for FromAnEdge {
    fn now_nanos(&self) -> u64 {
        clock::system_time().0.saturating_sub(self.0.load(Relaxed))
    }
}

pub(super) struct Fallback {
    when_down: WhenDown,
    policy: Policy,
    max_keys: usize,
    keys: OnceLock<Store<FromAnEdge>>,
    last_known: Mutex<LastKnown>,
}

impl Fallback {
    pub(super) fn new(when_down: WhenDown, limiters: Policy, max_keys: usize) -> Self {
        let policy = match when_down {
            WhenDown::Local => limiters,
            WhenDown::LocalPolicy(local) => local,
            WhenDown::Allow => Policy::unlimited(),
            WhenDown::Refuse => Policy::closed(),
        };
        let last_known = LastKnown::new(max_keys).into();
        Self { when_down, policy, max_keys, keys: OnceLock::new(), last_known }
    }

    fn keeps_state(&self) -> bool {
        match self.when_down {
            WhenDown::Local | WhenDown::LocalPolicy(_) => true,
            WhenDown::Allow | WhenDown::Refuse => false,
        }
    }

    /// Notes what Redis has answered to `order`.
    pub(super) fn hear(&self, Order { address, op }: &Order, reply: &Reply) {
        if self.keeps_state() {
            lock(&self.last_known).note(address, reply, clock::system_time());
        }
        if let (Op::Reset, Some(keys)) = (op, self.keys.get()) {
            keys.any().limit(Target::of(address.hash)).reset();
        }
    }

    fn keys(&self) -> &Store<FromAnEdge> {
        self.keys.get_or_init(|| {
            let with = |max_keys| {
                keys_for(
                    max_keys,
                    self.policy,
                    WhenFull::default(),
                    false,
                    FromAnEdge(u64::MAX.into()),
                )
            };
            let wanted = if self.keeps_state() { self.max_keys } else { 1 };
            let keys = with(wanted).or_else(|_| with(1)).expect("memory for one key");
            let period =
                self.policy.rate().map_or(1, |rate| Nanos::saturating_from(rate.period()).0);
            let edge = clock::system_time().0 / period * period;
            keys.clock().0.store(edge, Relaxed);
            keys
        })
    }

    /// The key's limit, once it has used at least the share of it that Redis last said.
    fn caught_up(&self, &Address { hash, program, .. }: &Address) -> Limit<'_> {
        let plain = self.keys().any().limit(Target::of(hash));
        let own = (program.is_own && self.when_down == WhenDown::Local).then_some(program.policy);
        let limit = own.and_then(|own| plain.with_policy(&own).ok()).unwrap_or(plain);
        // Held throughout, or another caller could find the key in neither place.
        let mut last_known = lock(&self.last_known);
        if let Some((share, paused_for)) = last_known.take(hash, &program, clock::system_time()) {
            let state = &mut limit.look();
            let lacking = share.of(state.in_force().limit()).0.saturating_sub(state.used().0);
            if lacking > 0 && state.switch.is_none() {
                state.adopt(Owed(lacking));
                let _ = limit.run(&LocalOp::Restore(state), &mut State::blank());
            }
            limit.pause(paused_for);
        }
        limit
    }

    #[cold]
    pub(super) fn run(&self, Order { address, op }: &Order) -> Reply {
        let (limit, state) = (self.caught_up(address), &mut State::blank());
        let origin = Nanos(self.keys().clock().0.load(Relaxed));
        let mut looked = |taken| {
            *state = limit.look();
            Reply::new(taken, Nanos::ZERO, state.status())
        };
        let mut gave = |op| looked(limit.give_back(&op).moved_word().into());
        let reply = match *op {
            Op::Take(demand) => ask(limit, demand, true, state),
            Op::Peek(demand) => ask(limit, demand, false, state),
            // It reserves nothing, since Redis may be back before that would be due.
            Op::Turn { cost, late, .. } => {
                let turn =
                    Turn { cost, beside: 0, since: limit.store.now().since(late), leaving: 0 };
                let taken = limit.run(&LocalOp::Turn(turn), state);
                let (taken, delay) =
                    taken.map_or_else(|early| (0, early.wait), |_| (cost, Nanos::ZERO));
                Reply::new(taken, delay, state.status())
            }
            Op::Look | Op::Withdraw(Receipt::Redis { .. }) => looked(0),
            Op::Owe(units) => looked(units),
            Op::Charge(units) | Op::ChargeMore(units) => {
                limit.charge(units);
                looked(0)
            }
            Op::Refund(units) => gave(LocalOp::Refund(units)),
            Op::Surplus { units, stamp } | Op::Undo { units, stamp } => {
                let is_wall = limit.look().rule.follows_wall();
                gave(LocalOp::Surplus(units, if is_wall { stamp } else { stamp.since(origin) }))
            }
            Op::Withdraw(Receipt::Fallback(receipt)) => gave(LocalOp::Cancel(receipt)),
            Op::Pause(span) => {
                limit.pause(if self.keeps_state() { span } else { Nanos::ZERO });
                looked(0)
            }
            Op::Reset => {
                limit.reset();
                looked(0)
            }
        };
        let status = reply.status.charged_at(origin.plus(state.now).plus(reply.delay));
        Reply { status, paused_for: state.paused_for(), is_degraded: true, ..reply }
    }
}

/// The waiters that come first are in Redis's queue, which the local table does not know of.
fn ask(limit: Limit<'_>, demand: Demand, takes: bool, state: &mut State) -> Reply {
    let Demand { cost, most, max_wait, ahead, .. } = demand;
    let _ = limit.run(&LocalOp::Peek(0), state);
    let before = state.status();
    state.extras.queued = ahead;
    if takes && state.may_wait(cost, max_wait).is_ok() {
        // Another caller may take some of what is there meanwhile.
        for cost in [most.min(state.available()).max(cost), cost] {
            let reserved = limit.run(&LocalOp::Reserve { cost, max_wait }, state);
            state.extras.queued = ahead;
            if let Ok(receipt) = reserved {
                let delay = receipt.due.since(state.now);
                let receipt = (delay != Nanos::ZERO).then_some(Receipt::Fallback(receipt));
                return Reply { receipt, ..Reply::new(cost, delay, state.status()) };
            }
        }
    }
    let due_in = state.due_in(cost);
    let room_in = if due_in == Nanos::NEVER { due_in } else { state.room_in(cost) };
    Reply { room_in, ..Reply::new(0, due_in, before) }
}
