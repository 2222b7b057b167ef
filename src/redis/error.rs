use std::{error::Error, fmt, sync::Arc};

/// An option that is not valid, or a call that Redis did not answer. The message names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedisError(Arc<str>);

impl RedisError {
    pub(super) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string().into())
    }
}

impl fmt::Display for RedisError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for RedisError {}
