//! Runs calls on one server, in one script.

use std::sync::Arc;

use redis::{Cmd, RedisResult, Value, aio::MultiplexedConnection};

use super::{
    common::Common,
    connector::Connector,
    failure::{CROSS_SLOT, Failure},
};
use crate::redis::{
    RedisError, RedisErrorKind,
    order::{Call, Reply},
    script::{self, Input, USUAL, WHEN_FULL},
};

/// The replies to one call, one for each of its orders, or why there are none.
pub(super) type CallResult = Result<Vec<Reply>, Failure>;

/// What is sent just before the script.
#[derive(Clone, Copy)]
pub(super) enum Preamble {
    None,
    /// `ASKING`, without which a node of a cluster refuses a slot that is still on its way there.
    Asking,
}

/// Runs `call` in a script of its own.
pub(super) async fn run_alone(
    connector: &Arc<Connector>,
    call: &Call,
    preamble: Preamble,
) -> CallResult {
    let mut replies_by_call = run_together(connector, &[call], preamble).await?;
    Ok(replies_by_call.swap_remove(0))
}

/// Runs `calls` in one script, and returns the replies to each.
pub(super) async fn run_together(
    connector: &Arc<Connector>,
    calls: &[&Call],
    preamble: Preamble,
) -> Result<Vec<Vec<Reply>>, Failure> {
    let input = Input::new(calls.iter().copied());
    let talk = |connection| run_script(connection, &input, preamble, &connector.common);
    let output = connector.exchange(talk).await?;
    script::replies(output, calls).ok_or_else(|| {
        let problem = "Redis gave a reply that is not the script's";
        RedisError::new(RedisErrorKind::Server, problem).into()
    })
}

/// Sends the script, and sends it again after the two refusals that another form of it can avoid.
async fn run_script(
    mut connection: MultiplexedConnection,
    input: &Input<'_>,
    preamble: Preamble,
    common: &Common,
) -> RedisResult<Value> {
    let mut is_server_full = false;
    let mut is_script_cached = true;
    loop {
        // A proxy would send all the keys to the server of the first.
        if input.keys.len() > 1 && common.has_several_servers() {
            return Err((CROSS_SLOT, "the keys may lie on different servers").into());
        }
        let script = if is_server_full { &*WHEN_FULL } else { &*USUAL };
        let result = send(&mut connection, script.command(input, is_script_cached), preamble).await;
        match result.as_ref().err().and_then(redis::RedisError::code) {
            // The server does not know the script by its hash, so it gets the whole text.
            Some("NOSCRIPT") if is_script_cached => is_script_cached = false,
            // The server is out of memory, so it gets the script that may run even then.
            Some("OOM") if !is_server_full => {
                is_server_full = true;
                is_script_cached = true;
            }
            Some("CROSSSLOT") => {
                // One address can stand for a cluster.
                common.set_sharded(true);
                return result;
            }
            _ => return result,
        }
    }
}

async fn send(
    connection: &mut MultiplexedConnection,
    command: Cmd,
    preamble: Preamble,
) -> RedisResult<Value> {
    match preamble {
        Preamble::None => connection.send_packed_command(&command).await?.extract_error(),
        Preamble::Asking => {
            let both = redis::pipe().cmd("ASKING").add_command(command).clone();
            let mut replies = Box::pin(connection.send_packed_commands(&both, 0, 2)).await?;
            replies.pop().unwrap_or(Value::Nil).extract_error()
        }
    }
}
