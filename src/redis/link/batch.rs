//! Calls that are ready together go to a server in one script.
//!
//! Nothing is sent again unless the server has said that it changed nothing.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures_util::future::{join, join_all};
use redis::{Cmd, RedisResult, Value, aio::MultiplexedConnection};
use tokio::{sync::oneshot, task::yield_now};

use super::node::{Failure, Node, SPLIT};
use crate::redis::{
    RedisError, RedisErrorKind, lock,
    order::{Call, Reply},
    script::{self, Input, MAX_ORDERS, USUAL, WHEN_FULL},
};

/// So many calls on different keys go in two halves, so that the server works on one while we do on the other.
const HALVED_FROM: usize = 24;

type Answer = Result<Vec<Reply>, Failure>;

struct Queued {
    call: Arc<Call>,
    answer: oneshot::Sender<Answer>,
}

#[derive(Default)]
pub(super) struct Outbox {
    /// While there are any, a task is on its way to take them.
    calls: Vec<Queued>,
    in_flight: usize,
    /// Whether the last call had company.
    was_busy: bool,
}

/// The duty to take the outbox's calls. `Drop` owes them an end, since a runtime that has shut down drops a
/// task unpolled.
struct Collection(Option<Arc<Node>>);

impl Drop for Collection {
    fn drop(&mut self) {
        let _ended = self.0.take().map(|node| mem::take(&mut lock(&node.outbox).calls));
    }
}

impl Node {
    pub(super) async fn run(self: &Arc<Self>, call: &Arc<Call>) -> Answer {
        if let Some(error) = self.outage() {
            // Under `block_on` on one thread, the task that reconnects runs only now.
            yield_now().await;
            return Err(error.into());
        }
        let (answer, answered) = oneshot::channel();
        let flush = {
            let mut outbox = lock(&self.outbox);
            outbox.calls.push(Queued { call: Arc::clone(call), answer });
            (outbox.calls.len() == 1).then(|| outbox.was_busy || outbox.in_flight > 0)
        };
        if let Some(expects_more) = flush {
            tokio::spawn(Self::flush(Collection(Some(Arc::clone(self))), expects_more));
        }
        let ended = || RedisError::new(RedisErrorKind::Connection, "the runtime is shutting down");
        answered.await.unwrap_or_else(|_| Err(ended().into()))
    }

    async fn flush(mut collection: Collection, expects_more: bool) {
        if expects_more {
            // A task that was just spawned may run before all the others that are ready.
            yield_now().await;
        }
        let Some(node) = collection.0.take() else { return };
        let (mut calls, is_alone) = {
            let mut outbox = lock(&node.outbox);
            (outbox.was_busy, outbox.in_flight) = (outbox.calls.len() > 1, outbox.in_flight + 1);
            (mem::take(&mut outbox.calls), outbox.in_flight == 1)
        };
        calls.retain(|queued| !queued.answer.is_closed());
        let (is_sharded, key) =
            (node.common.is_sharded.load(Relaxed), |it: &Queued| it.call.orders[0].address.hash);
        let is_one_script =
            !is_sharded && calls.iter().map(|it| it.call.orders.len()).sum::<usize>() <= MAX_ORDERS;
        if calls.len() > 1 && !is_one_script {
            join_all(batches(calls, is_sharded).map(|batch| node.send_batch(batch))).await;
        } else if is_alone && calls.len() >= HALVED_FROM && key(&calls[0]) != key(&calls[1]) {
            let later = calls.split_off(calls.len() / 2);
            // The connection's task writes the first half meanwhile.
            let later =
                async { (yield_now().await, yield_now().await, node.send_batch(later).await) };
            join(node.send_batch(calls), later).await;
        } else if !calls.is_empty() {
            node.send_batch(calls).await;
        }
        lock(&node.outbox).in_flight -= 1;
    }

    async fn send_batch(self: &Arc<Self>, batch: Vec<Queued>) {
        let calls: Vec<_> = batch.iter().map(|queued| &*queued.call).collect();
        match self.eval(&calls, false).await {
            Ok(all) => batch.into_iter().zip(all).for_each(|(to, it)| _ = to.answer.send(Ok(it))),
            Err(Failure { said: Some(said), .. })
                if batch.len() > 1 && is_one_keys_fault(&said) =>
            {
                let alone = batch.into_iter().map(|Queued { call, answer }| async move {
                    _ = answer.send(self.run_alone(&call, false).await);
                });
                Box::pin(join_all(alone)).await;
            }
            Err(failure) => {
                batch.into_iter().for_each(|to| _ = to.answer.send(Err(failure.clone())))
            }
        }
    }

    /// `is_asking` is for a slot that is on its way to this node.
    pub(super) async fn run_alone(self: &Arc<Self>, call: &Call, is_asking: bool) -> Answer {
        Ok(self.eval(&[call], is_asking).await?.swap_remove(0))
    }

    async fn eval(
        self: &Arc<Self>,
        calls: &[&Call],
        is_asking: bool,
    ) -> Result<Vec<Vec<Reply>>, Failure> {
        let input = &Input::new(calls.iter().copied());
        let talk = |mut connection| async move {
            let (mut script, mut is_full, mut is_cached) = (&*USUAL, false, true);
            loop {
                // A proxy would send all the keys to the server of the first.
                if input.keys.len() > 1 && self.common.is_sharded.load(Relaxed) {
                    return Err((SPLIT, "the keys may lie on different servers").into());
                }
                let result =
                    send(&mut connection, script.command(input, is_cached), is_asking).await;
                match result.as_ref().err().and_then(redis::RedisError::code) {
                    Some("NOSCRIPT") if is_cached => is_cached = false,
                    Some("OOM") if !is_full => {
                        (script, is_full, is_cached) = (&WHEN_FULL, true, true)
                    }
                    Some("CROSSSLOT") => {
                        // One address can stand for a cluster.
                        self.common.is_sharded.store(true, Relaxed);
                        return result;
                    }
                    _ => return result,
                }
            }
        };
        let replies = script::replies(self.exchange(talk).await?, calls);
        let problem = "Redis gave a reply that is not the script's";
        replies.ok_or_else(|| RedisError::new(RedisErrorKind::Server, problem).into())
    }
}

fn batches(calls: Vec<Queued>, is_sharded: bool) -> impl Iterator<Item = Vec<Queued>> {
    let (mut full, mut open) = (Vec::new(), BTreeMap::<_, (usize, Vec<Queued>)>::new());
    for queued in calls {
        let orders = &queued.call.orders;
        let key = is_sharded.then_some(&orders[0].address);
        let key = key.map(|it| (it.name.stored.clone(), it.program.prefix.clone()));
        let (size, batch) = open.entry(key).or_default();
        if *size + orders.len() > MAX_ORDERS {
            *size = 0;
            full.push(mem::take(batch));
        }
        *size += orders.len();
        batch.push(queued);
    }
    full.into_iter().chain(open.into_values().map(|(_, batch)| batch))
}

async fn send(
    connection: &mut MultiplexedConnection,
    command: Cmd,
    is_asking: bool,
) -> RedisResult<Value> {
    if !is_asking {
        return connection.send_packed_command(&command).await?.extract_error();
    }
    let both = redis::pipe().cmd("ASKING").add_command(command).clone();
    let replies = Box::pin(connection.send_packed_commands(&both, 0, 2)).await?;
    replies.into_iter().next_back().unwrap_or(Value::Nil).extract_error()
}

/// Whether the script was refused, or failed before it wrote, for a reason that may lie in one key.
fn is_one_keys_fault(said: &redis::RedisError) -> bool {
    match said.code() {
        _ if said.kind() == SPLIT => true,
        Some("WRONGTYPE" | "NOPERM" | "OOM") => true,
        Some("ERR") => said.detail().is_some_and(|detail| detail.contains("user_script")),
        _ => false,
    }
}
