//! Why a call has no replies, and what the errors of the `redis` crate mean.

use redis::ErrorKind;

use crate::redis::{RedisError, RedisErrorKind};

/// The kind of error for a script whose keys may lie on different servers. The script did not run.
pub(super) const CROSS_SLOT: ErrorKind = ErrorKind::Server(redis::ServerErrorKind::CrossSlot);

/// Why a call has no replies.
#[derive(Clone)]
pub(super) struct Failure {
    /// The error for the user.
    pub(super) error: RedisError,
    /// The error of the `redis` crate, which holds what the server said. There is none after a timeout,
    /// or if nothing was sent.
    pub(super) cause: Option<redis::RedisError>,
}

impl Failure {
    /// Whether the script was refused, or failed before it wrote, for a reason that may lie in one key.
    pub(super) fn may_be_one_keys_fault(&self) -> bool {
        let Some(cause) = &self.cause else { return false };
        if cause.kind() == CROSS_SLOT {
            return true;
        }
        match cause.code() {
            Some("WRONGTYPE" | "NOPERM" | "OOM") => true,
            Some("ERR") => mentions(cause, "user_script"),
            _ => false,
        }
    }

    /// Whether the fault is the connection's or the server's, and not this one call's.
    pub(super) fn needs_new_connection(&self) -> bool {
        let Some(cause) = &self.cause else { return false };
        cause.is_io_error()
            || cause.is_unrecoverable_error()
            || matches!(cause.code(), Some("READONLY" | "MASTERDOWN" | "NOAUTH"))
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        Self { error, cause: None }
    }
}

fn mentions(error: &redis::RedisError, words: &str) -> bool {
    error.detail().is_some_and(|detail| detail.contains(words))
}

/// Whether the server is older than Redis 7.0, where a script cannot begin with its flags.
pub(super) fn is_too_old(error: &redis::RedisError) -> bool {
    mentions(error, "unexpected symbol near '#'")
}

pub(super) fn kind_of(error: &redis::RedisError) -> RedisErrorKind {
    // A script's own commands, and the choice of a database, report a missing right only in words.
    let lacks_right = ["NOPERM", "no permissions", "can't run", "can't access"]
        .iter()
        .any(|words| mentions(error, words));
    if lacks_right || error.kind() == ErrorKind::AuthenticationFailed {
        return RedisErrorKind::PermissionDenied;
    }
    match error.code() {
        Some("NOAUTH" | "NOPERM" | "WRONGPASS") => RedisErrorKind::PermissionDenied,
        Some("OOM") => RedisErrorKind::OutOfMemory,
        Some(_) => RedisErrorKind::Server,
        None if error.is_timeout() => RedisErrorKind::TimedOut,
        None => RedisErrorKind::Connection,
    }
}
