//! The script in `lua/`, and the bytes that go to and from it.

use std::sync::LazyLock;

use redis::Cmd;

use super::{
    order::{Address, Call, Demand, Op, Order, Receipt, Reply},
    program::{Micros, NANOS_PER_MICRO, Program},
};
use crate::{
    algorithm::{LATE, Level},
    units::{Nanos, Units},
};

/// So many orders take the server about a millisecond at most, in which it serves nobody else.
pub(super) const MAX_ORDERS: usize = 64;

const BODY: &str = concat!(
    include_str!("lua/open.lua"),
    "if kind <= LEAKY then\n",
    include_str!("lua/bucket.lua"),
    "elseif kind <= MONTH then\n",
    include_str!("lua/edges.lua"),
    include_str!("lua/fixed_window.lua"),
    "elseif kind == FIRST then\n",
    include_str!("lua/first_window.lua"),
    "elseif kind == SLIDING then\n",
    include_str!("lua/sliding_window.lua"),
    "else\n",
    include_str!("lua/rolling_window.lua"),
    "end\n",
    include_str!("lua/close.lua"),
);

/// Its first line marks it as one that may write, so a replica or a full server refuses it before it runs.
pub(super) static USUAL: LazyLock<Script> =
    LazyLock::new(|| Script::new("#!lua\nlocal IS_FULL = false\n"));
/// For a server at its `maxmemory`. It makes no new key.
pub(super) static WHEN_FULL: LazyLock<Script> =
    LazyLock::new(|| Script::new("#!lua flags=allow-oom\nlocal IS_FULL = true\n"));

pub(super) struct Script {
    source: String,
    sha: String,
}

impl Script {
    fn new(head: &str) -> Self {
        let source = [head, BODY].concat();
        #[cfg(test)]
        let source = super::tests::substitute_time(source);
        Self { sha: sha1_smol::Sha1::from(&source).digest().to_string(), source }
    }

    /// A command that needs the script to be in the server's cache.
    pub(super) fn by_name(&self, input: &Input<'_>) -> Cmd {
        input.command("EVALSHA", &self.sha)
    }

    /// A command that also puts the script there.
    pub(super) fn in_full(&self, input: &Input<'_>) -> Cmd {
        input.command("EVAL", &self.source)
    }
}

/// The orders of one run. Numbers are doubles, which Lua reads without parsing and without rounding.
#[derive(Default)]
pub(super) struct Input<'a> {
    keys: Vec<&'a str>,
    bytes: Vec<u8>,
}

impl<'a> Input<'a> {
    /// The calls have [`MAX_ORDERS`] at most.
    pub(super) fn new(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        let mut input = Self::default();
        for Call { orders, is_joint } in calls {
            for (index, order) in orders.iter().enumerate() {
                let parts = if *is_joint && index == 0 { orders.len() as u8 } else { 0 };
                input.push(order, !is_joint && index > 0, parts);
            }
        }
        input
    }

    fn push(&mut self, Order { address, op }: &'a Order, follows: bool, parts: u8) {
        let Address { name, program: Program { policy, branch, count, span, is_own }, .. } =
            address;
        let key = self.keys.iter().position(|key| *key == &**name).unwrap_or_else(|| {
            self.keys.push(name);
            self.keys.len() - 1
        });
        let (code, cost, rest) = numbers(*op);
        let (own, follows) = (u8::from(*is_own), u8::from(follows));
        self.bytes.extend([key as u8 + 1, code, *branch as u8, branch.size(), own, follows, parts]);
        let head = [cost, policy.limit(), *count, *span].map(|number| number as f64);
        for number in head.iter().chain(if code == 0 { &[][..] } else { &rest }) {
            self.bytes.extend(number.to_be_bytes());
        }
    }

    fn command(&self, name: &str, script: &str) -> Cmd {
        let text: usize = self.keys.iter().map(|key| key.len()).sum();
        let mut command =
            Cmd::with_capacity(self.keys.len() + 4, 16 + script.len() + text + self.bytes.len());
        command.arg(name).arg(script).arg(self.keys.len()).arg(&self.keys).arg(&self.bytes);
        command
    }
}

/// The code, the cost and the further numbers of `op`, as `open.lua` reads them. Code 0 has none of those.
fn numbers(op: Op) -> (u8, Units, [f64; 7]) {
    let micros = |span: Nanos| (span.0 / NANOS_PER_MICRO) as f64;
    let asking = |Demand { most, max_wait, ahead, prepaid, .. }, late| {
        [most as f64, micros(max_wait), ahead as f64, prepaid as f64, micros(late), 0.0, 0.0]
    };
    let finding = |stamp| [0.0, 0.0, 0.0, 0.0, 0.0, micros(stamp), 0.0];
    let none = [0.0; 7];
    match op {
        Op::Take(Demand { cost, most, max_wait: Nanos::ZERO, ahead: 0, prepaid: 0 })
            if most == cost =>
        {
            (0, cost, none)
        }
        Op::Take(demand) => (1, demand.cost, asking(demand, Nanos::ZERO)),
        Op::Turn { cost, max_wait, late } => {
            (1, cost, asking(Demand { max_wait, ..Demand::now(cost) }, late))
        }
        Op::Peek(demand) => (2, demand.cost, asking(demand, Nanos::ZERO)),
        Op::Look | Op::Withdraw(Receipt::Fallback(_)) => (3, 0, none),
        Op::Charge(units) => (4, units, none),
        Op::ChargeMore(units) => (5, units, none),
        Op::Refund(units) => (6, units, none),
        Op::Surplus { units, stamp } => (7, units, finding(stamp)),
        Op::Undo { units, stamp } => (8, units, finding(stamp)),
        Op::Pause(span) => (9, span.0.div_ceil(NANOS_PER_MICRO), none),
        Op::Withdraw(Receipt::Redis { units, due, mark, is_for_queue }) => {
            (10, units, [0.0, 0.0, 0.0, u8::from(is_for_queue).into(), 0.0, micros(due), mark])
        }
        Op::Owe(units) => (11, units, asking(Demand::now(units), LATE)),
        Op::Reset => (12, 0, none),
    }
}

/// What one run has answered: the time, and seven numbers for each order that ran.
pub(super) struct Output<'a> {
    now: Nanos,
    numbers: &'a [[u8; 8]],
}

fn nanos(micros: f64) -> Nanos {
    Nanos(NANOS_PER_MICRO).times(micros as Micros)
}

impl<'a> Output<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Option<Self> {
        let (now, numbers) = bytes.as_chunks().0.split_first()?;
        Some(Self { now: nanos(f64::from_be_bytes(*now)), numbers })
    }

    /// The replies to the next call.
    pub(super) fn read(&mut self, call: &Call) -> Option<Vec<Reply>> {
        let mut replies = Vec::with_capacity(call.orders.len());
        for order in &call.orders {
            if !call.is_joint && replies.last().is_some_and(|last: &Reply| !last.went()) {
                break;
            }
            let (numbers, rest) = self.numbers.split_first_chunk()?;
            self.numbers = rest;
            replies.push(self.reply(order, numbers.map(f64::from_be_bytes)));
        }
        Some(replies)
    }

    fn reply(&self, order: &Order, numbers: [f64; 7]) -> Reply {
        let (program, is_for_queue) = (&order.address.program, matches!(order.op, Op::Turn { .. }));
        let [taken, wait, remaining, idle_in, more_in, pause, note] = numbers;
        let (taken, delay, remaining) = (taken as Units, nanos(wait), remaining as Units);
        let level = Level { remaining, more_in: nanos(more_in), reset_after: nanos(idle_in) };
        let is_reserved = taken > 0 && delay != Nanos::ZERO;
        let due = if is_reserved { self.now.plus(delay) } else { self.now };
        Reply {
            room_in: if taken == 0 { nanos(note) } else { Nanos::ZERO },
            paused_for: nanos(pause),
            receipt: is_reserved.then_some(Receipt::Redis {
                units: taken,
                due,
                mark: note,
                is_for_queue,
            }),
            is_outdated: taken == 0 && note < 0.0,
            ..Reply::new(taken, delay, program.status(due, level))
        }
    }
}
