//! Which algorithm a rule runs.

use crate::policy::{Algorithm, Policy, WindowStart};

/// A policy's algorithm, with a variant of its own for each way in which a fixed window can start.
/// It takes 64 bits so that a [`Rule`](super::Rule) has no padding.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Kind {
    /// A token bucket.
    Token,
    /// A leaky bucket.
    Leaky,
    /// A fixed window that counts from the limiter's creation.
    Fixed,
    /// A sliding window, which weighs the counts of two fixed ones.
    Sliding,
    /// A fixed window with `start=first`.
    First,
    /// A fixed window on the wall clock.
    Wall,
    /// A rolling window, which keeps a log of its uses.
    Rolling,
    /// A count of the permits that are out.
    Count,
    /// An [`Override`](super::Override), such as `unlimited` or `closed`. It records nothing.
    Override,
}

impl Kind {
    /// The inverse of `kind as u64`. A table would put a load before every decision's jump.
    #[inline(always)]
    pub(super) fn from_code(code: u64) -> Self {
        match code {
            0 => Self::Token,
            1 => Self::Leaky,
            2 => Self::Fixed,
            3 => Self::Sliding,
            4 => Self::First,
            5 => Self::Wall,
            6 => Self::Rolling,
            7 => Self::Count,
            8.. => Self::Override,
        }
    }

    #[inline]
    pub(super) fn of(policy: &Policy) -> Self {
        match (policy.algorithm(), policy.edges().start) {
            (Algorithm::TokenBucket, _) => Self::Token,
            (Algorithm::LeakyBucket, _) => Self::Leaky,
            (Algorithm::FixedWindow, WindowStart::Creation) => Self::Fixed,
            (Algorithm::FixedWindow, WindowStart::First) => Self::First,
            (Algorithm::FixedWindow, WindowStart::Utc | WindowStart::Date(_)) => Self::Wall,
            (Algorithm::SlidingWindow, _) => Self::Sliding,
            (Algorithm::RollingWindow, _) => Self::Rolling,
            (Algorithm::InFlight, _) => Self::Count,
            (Algorithm::Unlimited | Algorithm::Closed, _) => Self::Override,
        }
    }
}
