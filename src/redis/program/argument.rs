//! The argument by which the script learns a policy.

use super::{numbers::PolicyNumbers, wire::WireWriter};
use crate::{algorithm::Kind, policy::Policy};

/// What `read_policy` in `wire.lua` reads, in the order of the wire.
pub(super) struct PolicyArgument {
    pub(super) numbers: PolicyNumbers,
    /// The number by which Redis knows this limiter's queue and permits.
    pub(super) process: u64,
    /// Whether the policy is one key's, and not the limiter's.
    pub(super) is_own: bool,
    /// Under a key's own policy, whether the limiter's is `unlimited` or `closed`.
    pub(super) is_limiter_off: bool,
    pub(super) algorithm: Kind,
    pub(super) mode: LimitMode,
    /// The policy that is stored with the key, as text.
    pub(super) own_policy: Option<Policy>,
}

/// Whether a policy goes by its numbers, or admits all or nothing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LimitMode {
    Limited,
    Unlimited,
    Closed,
}

impl LimitMode {
    pub(super) fn of(policy: &Policy) -> Self {
        if policy.rate().is_some() {
            Self::Limited
        } else if policy.limit() == 0 {
            Self::Closed
        } else {
            Self::Unlimited
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Limited => "limited",
            Self::Unlimited => "unlimited",
            Self::Closed => "closed",
        }
    }
}

impl PolicyArgument {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut wire = WireWriter::default();
        wire.number(self.numbers.limit as f64);
        wire.number(self.numbers.count as f64);
        wire.number(self.numbers.span as f64);
        wire.number(self.numbers.days as f64);
        wire.number(self.numbers.shift as f64);
        wire.number(self.process as f64);
        wire.flag(self.is_own);
        wire.flag(self.is_limiter_off);
        wire.name(algorithm_name(self.algorithm));
        wire.name(self.mode.name());
        let mut bytes = wire.as_bytes().to_vec();
        if let Some(policy) = self.own_policy {
            // The text is stored as it is sent: padded with spaces to whole words of 8 bytes.
            let text = policy.to_string();
            let width = text.len().next_multiple_of(8);
            bytes.extend(format!("{text:width$}").bytes());
        }
        bytes
    }
}

fn algorithm_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Token | Kind::Override => "token",
        Kind::Leaky => "leaky",
        Kind::Fixed => "fixed",
        Kind::Wall => "calendar",
        Kind::First => "first",
        Kind::Sliding => "sliding",
        Kind::Rolling => "rolling",
        Kind::Count => "permits",
    }
}
