//! A limit for each key.

mod builder;
mod inherited;
mod kept;
mod key;
mod limiter;
mod names;
mod parts;

pub use self::{builder::KeyedBuilder, key::Key, limiter::KeyedLimiter, parts::KeyParts};
