//! The algorithms, and what a policy's text calls them.

use std::fmt;

/// The way a [`Policy`](crate::Policy) decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// See [`Policy::token_bucket`](crate::Policy::token_bucket).
    TokenBucket,
    /// See [`Policy::leaky_bucket`](crate::Policy::leaky_bucket).
    LeakyBucket,
    /// See [`Policy::fixed_window`](crate::Policy::fixed_window).
    FixedWindow,
    /// See [`Policy::sliding_window`](crate::Policy::sliding_window).
    SlidingWindow,
    /// See [`Policy::unlimited`](crate::Policy::unlimited).
    Unlimited,
    /// See [`Policy::closed`](crate::Policy::closed).
    Closed,
    /// See [`Policy::rolling_window`](crate::Policy::rolling_window).
    RollingWindow,
    /// That of an [`InFlight`](crate::InFlight). No policy of the user's has it.
    #[doc(hidden)]
    InFlight,
}

/// The name of each algorithm that a policy's text can have, in the order of the variants.
pub(super) const NAMES: [(Algorithm, &str); Algorithm::RollingWindow as usize + 1] = [
    (Algorithm::TokenBucket, "token-bucket"),
    (Algorithm::LeakyBucket, "leaky-bucket"),
    (Algorithm::FixedWindow, "fixed-window"),
    (Algorithm::SlidingWindow, "sliding-window"),
    (Algorithm::Unlimited, "unlimited"),
    (Algorithm::Closed, "closed"),
    (Algorithm::RollingWindow, "rolling-window"),
];

impl Algorithm {
    /// What the text form calls a bucket's size.
    pub(super) fn size_option(self) -> Option<&'static str> {
        match self {
            Self::TokenBucket => Some("burst"),
            Self::LeakyBucket => Some("capacity"),
            Self::FixedWindow | Self::SlidingWindow | Self::RollingWindow => None,
            Self::Unlimited | Self::Closed | Self::InFlight => None,
        }
    }

    pub(crate) fn is_window(self) -> bool {
        match self {
            Self::FixedWindow | Self::SlidingWindow | Self::RollingWindow => true,
            Self::TokenBucket | Self::LeakyBucket | Self::Unlimited | Self::Closed => false,
            Self::InFlight => false,
        }
    }
}

impl fmt::Display for Algorithm {
    /// The name in a policy's text, such as `token-bucket`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES.get(*self as usize).map_or("in-flight", |(_, name)| name))
    }
}
