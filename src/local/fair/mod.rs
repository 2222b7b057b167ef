//! One total that keys share fairly.

mod builder;
mod error;
mod key;
mod limiter;

pub use self::{builder::FairBuilder, error::FairError, key::FairKey, limiter::FairLimiter};
