//! The error for a policy that is not valid.

use std::{error::Error, fmt};

/// A policy that is not valid, or a change of policy that is not possible.
///
/// The message names the value at fault and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError {
    message: String,
}

impl PolicyError {
    pub(crate) fn new(message: String) -> Self {
        Self { message }
    }
}

/// An error that quotes `value`, a part of a text, and goes on with its `problem`.
pub(super) fn bad(value: &str, problem: &str) -> PolicyError {
    PolicyError::new(format!("`{}` {problem}", value.escape_debug()))
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for PolicyError {}
