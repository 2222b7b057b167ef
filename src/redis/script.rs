//! The script in `lua/`, and the bytes that go to and from it.

use std::sync::LazyLock;

use redis::{Cmd, Value};

use super::{
    order::{Call, Order, Origin, RemoteOp, RemoteReceipt, Reply, Request, Way},
    program::{NANOS_PER_MICRO, Plain, status},
};
use crate::{
    algorithm::{Level, Rule},
    base::{Nanos, Units},
};

/// So many orders take the server about a millisecond at most, in which it serves nobody else.
pub(super) const MAX_ORDERS: usize = 64;

const BODY: &str = concat!(
    include_str!("lua/start.lua"),
    include_str!("lua/plain.lua"),
    include_str!("lua/steps.lua"),
    include_str!("lua/bucket.lua"),
    include_str!("lua/fixed_window.lua"),
    include_str!("lua/first_window.lua"),
    include_str!("lua/sliding_window.lua"),
    include_str!("lua/rolling_window.lua"),
    include_str!("lua/count.lua"),
    include_str!("lua/state.lua"),
    include_str!("lua/apply.lua"),
    include_str!("lua/run.lua"),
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

    /// If the script is not taken to be in the server's cache, the command puts it there.
    pub(super) fn command(&self, input: &Input<'_>, is_cached: bool) -> Cmd {
        let Input { keys, orders, arguments } = input;
        let (name, script) =
            if is_cached { ("EVALSHA", &self.sha) } else { ("EVAL", &self.source) };
        let size = script.len() + orders.len() + 64 * (keys.len() + arguments.len());
        let mut command = Cmd::with_capacity(keys.len() + arguments.len() + 4, size);
        command.arg(name).arg(script).arg(keys.len());
        let mut name = String::new();
        for (key, prefix) in keys {
            name.clear();
            name.extend([*prefix, key]);
            command.arg(&name);
        }
        command.arg(orders).arg(arguments);
        command
    }
}

/// The orders of one run. Numbers are doubles, which Lua reads without parsing and without rounding.
#[derive(Default)]
pub(super) struct Input<'a> {
    /// The end of each name, and its start.
    pub(super) keys: Vec<(&'a str, &'a str)>,
    orders: Vec<u8>,
    arguments: Vec<&'a [u8]>,
}

/// Where `item` is in `list`, counted from 1. It is added if it is not there.
fn number<T: PartialEq>(list: &mut Vec<T>, item: T) -> u8 {
    let at = list.iter().position(|other| *other == item).unwrap_or(list.len());
    list.extend((at == list.len()).then_some(item));
    at as u8 + 1
}

impl<'a> Input<'a> {
    /// The calls have [`MAX_ORDERS`] at most.
    pub(super) fn new(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        // The first byte says whether all are plain calls.
        let mut input = Self { orders: vec![1], ..Self::default() };
        for Call { orders, is_joint } in calls {
            for (index, order) in orders.iter().enumerate() {
                let parts = if *is_joint && index == 0 { orders.len() as u8 } else { 0 };
                input.push(order, !is_joint && index > 0, parts);
            }
        }
        input
    }

    fn push(&mut self, Order { address, op, origin }: &'a Order, follows: bool, parts: u8) {
        let (name, program) = (&address.name, &address.program);
        let key = number(&mut self.keys, (&name.stored, &program.prefix));
        let policy = 1 + number(&mut self.arguments, &program.argument);
        let (old, inherited) = match (origin, &name.old) {
            (Origin::OldName, Some(old)) => (number(&mut self.keys, (old, &program.prefix)), 0),
            (Origin::Bytes(bytes), _) => (0, 1 + number(&mut self.arguments, bytes)),
            (Origin::None | Origin::OldName, _) => (0, 0),
        };
        let (code, cost, more) = numbers(*op);
        let head =
            [key, code, policy, old, inherited, follows.into(), parts, more.is_some().into()];
        let is_plain = code == Way::Take as u8 && head[2..] == [2, 0, 0, 0, 0, 0];
        self.orders[0] &=
            u8::from(is_plain && program.plain.is_some() && cost <= program.policy.limit());
        self.orders.extend(head);
        for number in [cost as f64].iter().chain(more.iter().flatten()) {
            self.orders.extend(number.to_be_bytes());
        }
    }
}

/// The code, the cost and any further numbers of `op`, as `run.lua` reads them.
fn numbers(op: RemoteOp) -> (u8, Units, Option<[f64; 8]>) {
    let micros = |span: Nanos| (span.0 / NANOS_PER_MICRO) as f64;
    let finding = |stamp, [mark, other]: [f64; 2]| {
        Some([micros(stamp), mark, other, 0.0, 0.0, 0.0, 0.0, 0.0])
    };
    match op {
        RemoteOp::Request(it) if it == Request::new(it.way, it.cost) => {
            (it.way as u8, it.cost, None)
        }
        RemoteOp::Request(Request {
            way,
            cost,
            most,
            max_wait,
            ahead,
            age,
            late,
            held,
            queued,
        }) => {
            let [most, ahead, least, held] =
                [most, ahead, queued.0, held].map(|units| units as f64);
            let highest = queued.1.map_or(-1.0, |units| units as f64);
            (
                way as u8,
                cost,
                Some([
                    most,
                    micros(max_wait),
                    ahead,
                    micros(age),
                    micros(late),
                    least,
                    highest,
                    held,
                ]),
            )
        }
        RemoteOp::Look(queued) => (9, 0, queued.map(|units| [units as f64; 8])),
        RemoteOp::Cancel(RemoteReceipt::Fallback(_)) => (9, 0, None),
        RemoteOp::Charge(units) => (10, units, None),
        RemoteOp::Excess(units) => (11, units, None),
        RemoteOp::UnlimitedExcess(units) => (11, units, Some([0.0; 8])),
        RemoteOp::Refund(units) => (12, units, None),
        RemoteOp::Surplus(units, stamp) => (13, units, finding(stamp, [0.0; 2])),
        RemoteOp::Undo(units, stamp) => (14, units, finding(stamp, [0.0; 2])),
        RemoteOp::Pause(span) => (15, span.0.div_ceil(NANOS_PER_MICRO), None),
        RemoteOp::Cancel(RemoteReceipt::Redis { units, due, marks }) => {
            (16, units, finding(due, marks))
        }
        RemoteOp::Reset => (17, 0, None),
        RemoteOp::Export => (18, 0, None),
    }
}

/// The replies to each of `calls`, from what their run has answered.
pub(super) fn replies(answer: Value, calls: &[&Call]) -> Option<Vec<Vec<Reply>>> {
    match answer {
        Value::BulkString(bytes) => {
            let (clock, bytes) = bytes.split_first_chunk()?;
            let mut output = Output { clock: f64::from_be_bytes(*clock), bytes };
            calls.iter().map(|call| output.read(call)).collect()
        }
        Value::Array(numbers) => {
            let mut numbers = numbers
                .iter()
                .map(|it| if let Value::Int(number) = it { *number as u64 } else { 0 });
            let at = Nanos(NANOS_PER_MICRO).times(numbers.next()?);
            calls
                .iter()
                .map(|call| Some(vec![plain_reply(&call.orders[0], at, numbers.next()?)?]))
                .collect()
        }
        _ => None,
    }
}

/// `debt` is what the order has found owed, in parts of a unit.
fn plain_reply(Order { address, op, .. }: &Order, at: Nanos, debt: u64) -> Option<Reply> {
    let (RemoteOp::Request(Request { cost, .. }), Some(plain)) = (*op, address.program.plain)
    else {
        return None;
    };
    let micros_for = |parts: u64| match plain {
        Plain::Bucket { count, .. } => parts.div_ceil(count),
        Plain::Window { .. } if parts == 0 => 0,
        Plain::Window { span, shift } => {
            span - ((at.0 / NANOS_PER_MICRO) as i64 - shift).rem_euclid(span as i64) as u64
        }
    };
    let span = if let Plain::Bucket { span, .. } = plain { span } else { 1 };
    let (rule, time_for) =
        (address.program.rule, |parts| Nanos(NANOS_PER_MICRO).times(micros_for(parts)));
    let until_room = |debt: u64, units: Units| {
        time_for((debt + units * span).saturating_sub(rule.limit() * span))
    };
    let delay = until_room(debt, cost);
    let taken = if delay == Nanos::ZERO { cost } else { 0 };
    let debt = debt + taken * span;
    let remaining = rule.limit().saturating_sub(debt.div_ceil(span));
    let more_in = until_room(debt, (remaining + 1).min(rule.limit()));
    Some(Reply::new(
        taken,
        delay,
        status(rule, at, Level { remaining, more_in, reset_after: time_for(debt) }),
    ))
}

/// The time of a run, and the replies that are still to be read.
struct Output<'a> {
    clock: f64,
    bytes: &'a [u8],
}

fn nanos(micros: f64) -> Nanos {
    Nanos(NANOS_PER_MICRO).times(micros as u64)
}

impl Output<'_> {
    /// The replies to the next call.
    fn read(&mut self, call: &Call) -> Option<Vec<Reply>> {
        let mut replies = Vec::<Reply>::with_capacity(call.orders.len());
        for order in &call.orders {
            if call.is_joint || replies.last().is_none_or(|last| last.delay == Nanos::ZERO) {
                replies.push(self.reply(order)?);
            }
        }
        Some(replies)
    }

    fn reply(&mut self, order: &Order) -> Option<Reply> {
        let (numbers, rest) = self.bytes.split_first_chunk::<72>()?;
        let numbers: [[u8; 8]; 9] = *numbers.as_chunks().0.first_chunk()?;
        let [taken, due, remaining, more_at, idle_at, paused, mark, other, len] =
            numbers.map(f64::from_be_bytes);
        let (text, rest) = rest.split_at_checked(len as usize)?;
        self.bytes = rest;
        let until = |time: f64| {
            if time >= u64::MAX as f64 { Nanos::NEVER } else { nanos(time - self.clock) }
        };
        let (taken, delay, program) = (taken as Units, until(due), &order.address.program);
        let mut reply = Reply {
            paused_for: until(paused),
            text: text.to_vec(),
            ..Reply::new(taken, delay, program.idle())
        };
        let level = Level {
            remaining: remaining as Units,
            more_in: until(more_at),
            reset_after: until(idle_at),
        };
        let own = reply.own_policy().map(|policy| Rule::new(&policy));
        reply.status = status(own.unwrap_or(program.rule), nanos(self.clock), level);
        match (taken, delay) {
            (0, _) => (reply.room_in, reply.least) = (until(mark), until(other)),
            (_, Nanos::ZERO) => {}
            (units, _) => {
                reply.receipt =
                    Some(RemoteReceipt::Redis { units, due: nanos(due), marks: [mark, other] })
            }
        }
        Some(reply)
    }
}
