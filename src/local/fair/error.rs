//! Why a fair limiter cannot be built.

use std::{error::Error, fmt};

use crate::{
    engine::CapacityError,
    policy::{Algorithm, Policy, PolicyError},
};

/// A [`FairLimiter`](crate::FairLimiter) cannot be built: its policy cannot be shared, or its `max_keys` is out of range.
///
/// The message names the value at fault and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FairError(pub(super) Unbuildable);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Unbuildable {
    Policy(PolicyError),
    Capacity(CapacityError),
}

/// Refuses a policy that keys cannot share. A window gives out all its units at once, and a leaky bucket saves none
/// up, so neither can keep some back for a key that has yet to ask.
pub(super) fn check_can_be_shared(policy: &Policy) -> Result<(), PolicyError> {
    match policy.algorithm() {
        Algorithm::TokenBucket | Algorithm::Unlimited | Algorithm::Closed => Ok(()),
        _ => Err(PolicyError::new(format!(
            "`{policy}` cannot be shared fairly, since only a token bucket can keep units back for \
             quiet keys: use one, such as `1000/s`"
        ))),
    }
}

impl fmt::Display for FairError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Unbuildable::Policy(error) => error.fmt(f),
            Unbuildable::Capacity(error) => error.fmt(f),
        }
    }
}

impl Error for FairError {}
